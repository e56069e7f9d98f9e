"""A file of weights as a policy, or else its refusal with a recipe."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy
import torch
from torch import nn

from rlshap.errors import RlshapError
from rlshap.file_kinds import FileKind, kind_of
from rlshap.loaders.bare import PROBE_ROWS, Adaptation
from rlshap.loaders.base import LoadOptions
from rlshap.loaders.checkpoints import rl_games, rsl_rl, skrl
from rlshap.loaders.checkpoints.networks import Networks, RecurrentNetwork, UnknownNetwork, rescaling
from rlshap.loaders.module_policy import ModulePolicy
from rlshap.loaders.outputs import RawPolicy
from rlshap.loaders.recipes import MODULE_RECIPE
from rlshap.loaders.weights import read_torch_file
from rlshap.runtime.functions import Function, Postprocessed
from rlshap.runtime.modules import TorchFunction
from rlshap.spaces.actions import Actions
from rlshap.spaces.layout import Layout, Part

# What a key of the weights shows about the program that wrote them
SIGNS = {
    "preprocess.model": "Tianshou",
    "mlp_extractor.": "Stable-Baselines3, whose .zip file rlshap opens",
    "actor_mean.": "CleanRL's PPO, which does not save its observation statistics",
    "fc_mu.": "CleanRL",
    "fc_mean.": "CleanRL",
    "_container.": "skrl, whose agent_N.pt or best_agent.pt rlshap opens",
    "a2c_network.": "rl_games",
    "sac_network.": "rl_games' SAC",
}


def checkpoint_policy(path: Path, options: LoadOptions) -> CheckpointPolicy:
    saved = read_torch_file(path)
    for library in (rsl_rl, rl_games, skrl):
        if isinstance(saved, Mapping) and library.recognises(saved):
            try:
                return CheckpointPolicy(library.NAME, library.networks(saved, path, options.activation), path, options)
            except UnknownNetwork as cause:
                raise RlshapError(
                    f"{path} is a checkpoint of {library.NAME}, but not of a network that rlshap can rebuild: {cause}. "
                    f"Give its ONNX export instead. Or build it yourself: {MODULE_RECIPE}"
                ) from cause
    keys = list(_keys(saved))
    writer = next((name for sign, name in SIGNS.items() if any(sign in key for key in keys)), None)
    origin = f"It seems to be from {writer}." if writer else "It is from no library that rlshap knows."
    legacy = " in its legacy format" if kind_of(path) is FileKind.LEGACY_TORCH else ""
    raise RlshapError(
        f"{path} was written by torch.save{legacy}, and does not say how its weights are used. {origin} "
        f"Build the network yourself: {MODULE_RECIPE}"
    )


def _keys(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from map(str, value)
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _keys(item)


class CheckpointPolicy(ModulePolicy):
    def __init__(self, library: str, networks: Networks, path: Path, options: LoadOptions) -> None:
        super().__init__(networks.actor.eval())
        self.algorithm = library
        self.networks = networks
        self.path = path
        self.action_bounds = options.action_bounds

    def own_inputs(self) -> tuple[Layout, np.ndarray]:
        width = self.networks.width
        return Layout.of([Part((), (width,))]), np.random.default_rng(0).standard_normal((PROBE_ROWS, width))

    def notes(self) -> tuple[str, ...]:
        return self.networks.notes

    def identity(self, function: Function, probe: np.ndarray) -> object:
        """The activation and the clipping are not in the weights."""
        return super().identity(function, probe), repr(self.module)

    def adapt(self, request: Adaptation) -> RawPolicy:
        if request.layout.width != self.networks.width:
            raise RlshapError(
                f"{self.path.name} takes {self.networks.width} inputs, but the environment gives "
                f"{request.layout.width}. Name the environment and the wrappers that it was trained on."
            )
        if self.networks.rescaled:
            self._stretch_over(request.actions)
        flat = Layout.of([Part((), (self.networks.width,))])
        raw = super().adapt(replace(request, layout=flat, probe=request.probe.astype(np.float32)))
        if self.networks.critic is not None:
            raw = raw._replace(value=TorchFunction(self.networks.critic.eval()))
        if self.networks.sizes == ():
            return raw._replace(actions=Actions.unbounded(math.prod(raw.shape)))
        actions = Actions.branches(self.networks.sizes) if self.networks.sizes else request.actions
        if actions is None or not actions.sizes:
            raise RlshapError(
                f"{self.path.name} has several branches of discrete actions, but does not store their sizes. Give its "
                "environment, or the sizes as in --discrete 3,2 (discrete=)."
            )
        probability = Postprocessed(raw.function, _Softmax(actions))
        return raw._replace(actions=actions, targets={"probability": probability, "logit": raw.function})

    def _stretch_over(self, actions: Actions | None) -> None:
        """From ±1 to the actuators' range, where that is known and finite."""
        bounds = self.action_bounds or (actions and (actions.low, actions.high))
        if not bounds or not all(np.isfinite(side).all() for side in bounds):
            return
        owner: Any = self.module.after if isinstance(self.module, RecurrentNetwork) else self.module
        n_actions = [layer for layer in owner.modules() if isinstance(layer, nn.Linear)][-1].out_features
        if all(np.size(side) in (1, n_actions) for side in bounds):
            low, high = (torch.tensor(np.broadcast_to(side, n_actions)) for side in bounds)
            owner.append(rescaling((high - low) / 2, (high + low) / 2))


class _Softmax:
    """Within each discrete action, for arrays and for tensors."""

    def __init__(self, actions: Actions) -> None:
        self.blocks = actions.blocks

    def __call__(self, logits: Any) -> Any:
        if not isinstance(logits, np.ndarray):
            return torch.cat([logits[:, block].softmax(1) for block in self.blocks], dim=1)
        return np.hstack([scipy.special.softmax(logits[:, block], axis=1) for block in self.blocks])
