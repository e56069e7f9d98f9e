"""An SB3 zip or model, and VecNormalize statistics, as plain data and a policy."""

import base64
import hashlib
import io
import json
import pickle
import re
import warnings
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rlshap.errors import RlshapError, reading
from rlshap.loaders.sb3.pickles import Inert, read_inert, revive, revive_space, settle
from rlshap.runtime.modules import probing

MOST_BYTES = 2**31  # unpacked


@dataclass(frozen=True)
class Checkpoint:
    policy: Any
    algorithm: str
    sha256: str
    returns: np.ndarray | None
    last_input: Any
    last_raw: Any


@dataclass(frozen=True)
class Normaliser:
    """Frozen VecNormalize statistics: clip((x − mean) / spread, ±clip), by Dict key or under None."""

    mean: dict[str | None, np.ndarray]
    spread: dict[str | None, np.ndarray]
    clip: float

    @classmethod
    def of(cls, state: Mapping[str, Any]) -> "Normaliser":
        """From the attributes of a VecNormalize, live or inert."""
        running = state["obs_rms"] if state["norm_obs"] else {}
        moments = {
            key: settle(item.state) if isinstance(item, Inert) else vars(item)
            for key, item in (running.items() if isinstance(running, dict) else [(None, running)])
        }
        mean = {key: np.array(item["mean"], float) for key, item in moments.items()}
        variance = {key: np.array(item["var"], float) + float(state["epsilon"]) for key, item in moments.items()}
        sound = [np.isfinite(mean[key] + variance[key]).all() and (variance[key] > 0).all() for key in moments]
        if not all(sound) or not float(state["clip_obs"]) > 0:
            raise ValueError("its numbers are not statistics")
        return cls(mean, {key: np.sqrt(value) for key, value in variance.items()}, float(state["clip_obs"]))


def read_normaliser(path: Path) -> Normaliser:
    if not path.is_file():
        raise RlshapError(f"The statistics file {path} does not exist. Give the file that VecNormalize.save wrote.")
    with reading(path, "VecNormalize statistics"):
        return Normaliser.of(read_inert(path.read_bytes()).state)


def read_checkpoint(path: Path, *, trust_code: bool) -> Checkpoint:
    """Rebuild the policy from its class, its arguments, the spaces and the weights; nothing else is needed."""
    with reading(path, "a Stable-Baselines3 checkpoint"), zipfile.ZipFile(path) as archive:
        if (size := sum(archive.getinfo(name).file_size for name in ("data", "policy.pth"))) > MOST_BYTES:
            raise RlshapError(f"{path} unpacks to {size:,} bytes; the limit is {MOST_BYTES:,}. Export the actor alone.")
        data, weights = json.loads(archive.read("data")), archive.read("policy.pth")

        def inert(key: str) -> Any:
            entry = data.get(key)
            return read_inert(base64.b64decode(entry[":serialized:"])) if _pickled(entry) else entry

        def alive(key: str) -> Any:
            try:
                return revive(_for_inference(inert(key)))
            except RlshapError:
                if not trust_code:
                    raise
            try:
                return _for_inference(pickle.loads(base64.b64decode(data[key][":serialized:"])))
            except (ImportError, AttributeError) as error:
                raise RlshapError(f"{path} needs code that is not here ({error}). Put it on PYTHONPATH.") from error

        options = alive("policy_kwargs") or {}
        if data.get("use_sde"):
            options["use_sde"] = True
        spaces = revive_space(inert("observation_space")), revive_space(inert("action_space"))
        policy = _build(alive("policy_class"), spaces, options, weights)
        episodes = getattr(inert("ep_info_buffer"), "args", ())
        returns = [float(settle(item["r"])) for item in episodes if isinstance(item, dict)]
        return Checkpoint(
            policy,
            _algorithm(policy, data),
            hashlib.sha256(weights).hexdigest(),
            np.array(returns) if returns else None,
            settle(inert("_last_obs")),
            settle(inert("_last_original_obs")),
        )


def checkpoint_of(model: Any) -> Checkpoint:
    """A model in memory, by way of a copy of its policy: the model is left as it was."""
    weights = io.BytesIO()
    torch.save(model.policy.state_dict(), weights)
    spaces = model.observation_space, model.action_space
    options = _for_inference(model.policy_kwargs) | ({"use_sde": True} if model.use_sde else {})
    policy = _build(type(model.policy), spaces, options, weights.getvalue())
    returns = np.array([item["r"] for item in model.ep_info_buffer]) if model.ep_info_buffer else None
    digest = hashlib.sha256(weights.getvalue()).hexdigest()
    return Checkpoint(
        policy, _algorithm(policy, vars(model)), digest, returns, model._last_obs, model._last_original_obs
    )


def _pickled(entry: Any) -> bool:
    return isinstance(entry, dict) and ":serialized:" in entry


def _for_inference(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    unused = ("optimizer_class", "optimizer_kwargs", "sde_net_arch", "device")
    return {key: item for key, item in value.items() if key not in unused}


def _build(kind: Any, spaces: tuple[Any, Any], options: dict[str, Any], weights: bytes) -> Any:
    from sb3_contrib.ars.policies import ARSPolicy

    state = torch.load(io.BytesIO(weights), map_location="cpu", weights_only=True)
    layers = options.get("net_arch")
    shared = []
    if isinstance(layers, list) and any(".shared_net." in key for key in state):  # before SB3 1.8
        shared = [width for width in layers if isinstance(width, int)]
        own = layers[-1] if isinstance(layers[-1], dict) else {}
        options["net_arch"] = {side: shared + own.get(side, []) for side in ("pi", "vf")}
        state = _unshared(state, 2 * len(shared))
    if not issubclass(kind, ARSPolicy):  # a real optimiser would import torch's compiler, which takes seconds
        options |= {"lr_schedule": lambda _: 0.0, "optimizer_class": lambda *args, **kwargs: None}
    with probing(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        policy = kind(*spaces, **options)
    if issubclass(kind, ARSPolicy):  # the linear policy became a Sequential in 1.7
        state = {re.sub(r"^action_net\.(?=[wb])", "action_net.0.", key): value for key, value in state.items()}
    for key in [key for key in state if key.startswith("features_extractor.")]:  # SB3 1.7 added two aliases
        state |= {f"{side}_{key}": state[key] for side in ("pi", "vf") if f"{side}_{key}" not in state}
    missing = policy.load_state_dict(state, strict=False).missing_keys
    if missing:
        raise ValueError(f"it has no weights for {missing[0]}")
    if not all(value.isfinite().all() for value in state.values()):
        raise RlshapError("The checkpoint's weights hold NaN or infinity: training diverged. Use an earlier one.")
    policy.set_training_mode(False)
    return policy.requires_grad_(False)


def _unshared(state: dict[str, torch.Tensor], offset: int) -> dict[str, torch.Tensor]:
    """Give the actor and the critic each their own copy of the shared layers."""
    moved = {key: value for key, value in state.items() if not key.startswith("mlp_extractor.")}
    for key in state.keys() - moved.keys():
        _, net, index, kind = key.split(".")
        for side in ("policy_net", "value_net") if net == "shared_net" else (net,):
            moved[f"mlp_extractor.{side}.{int(index) + offset * (net != 'shared_net')}.{kind}"] = state[key]
    return moved


def _algorithm(policy: Any, data: Mapping[str, Any]) -> str:
    families = {base.__module__.removesuffix(".policies").rpartition(".")[2] for base in type(policy).__mro__}
    names = {"recurrent": "RecurrentPPO", "maskable": "MaskablePPO", "crossq": "CrossQ", "qrdqn": "QR-DQN"}
    names |= {family: family.upper() for family in ("tqc", "sac", "td3", "dqn", "ars")}
    name = next((name for family, name in names.items() if family in families), None)
    if name == "TD3" and data.get("policy_delay") == 1 and data.get("target_noise_clip") == 0:
        return "DDPG"
    return name or ("TRPO" if "cg_max_steps" in data else "PPO" if "clip_range" in data else "A2C")
