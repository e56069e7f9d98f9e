"""An SB3 checkpoint, its statistics and its environment, fitted together into an Agent."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from rlshap.agent import Actor, Agent, Training
from rlshap.errors import RlshapError
from rlshap.execution.hashing import fingerprint
from rlshap.loaders.sb3.checkpoints import Checkpoint, Normaliser
from rlshap.loaders.sb3.heads import Head, memory_size
from rlshap.runtime.functions import Function, agree
from rlshap.runtime.modules import TorchFunction
from rlshap.simulators.environments import EnvMaker
from rlshap.simulators.names import describe
from rlshap.simulators.wrappers import FrameStack
from rlshap.spaces.actions import Actions
from rlshap.spaces.layout import Layout

ANT_CONTACTS = np.arange(27, 111)
ON_POLICY = ("PPO", "A2C", "TRPO", "ARS", "MaskablePPO", "RecurrentPPO")


def sb3_agent(
    checkpoint: Checkpoint,
    normaliser: Normaliser | None,
    maker: EnvMaker | None,
    *,
    name: str,
    frames: int | None,
    normalised: bool | None,
) -> Agent:
    """`frames` is the size of a VecFrameStack; `normalised` is what the Zoo's files say, if anything."""
    policy, notes = checkpoint.policy, list[str]()
    actions = Actions.of_space(policy.action_space)
    layout, output_names = Layout.of_space(policy.observation_space), None
    stored = _stored_rows(layout, checkpoint, normaliser)
    if maker is not None:
        maker, dropped = _fit_environment(maker, policy, stored, frames, notes)
        with maker() as env:
            _check_spaces(maker, env, policy, len(dropped))
            saved, (layout, output_names) = layout, describe(env, actions.outputs)
        if len(dropped):
            _fold_inputs(policy, dropped, stored)
            stored = {key: np.delete(row, dropped) for key, row in stored.items()}
        elif saved.parts != layout.parts:  # Dict keys in another order, or a transposed image
            stored = (
                {}
                if saved.parts[0].image
                else {key: layout.rows(saved.structure(row[None]))[0] for key, row in stored.items()}
            )

    frozen = (stored["mean"], 1 / stored["spread"], stored["clip"]) if "mean" in stored else None
    masked = checkpoint.algorithm == "MaskablePPO"
    if masked and actions.kind == "multibinary":
        raise RlshapError(
            "MaskablePPO with MultiBinary actions is not supported. Pass a callable that gives its logits."
        )

    def head(kind: str) -> Function:
        return TorchFunction(Head(kind, policy, layout, frozen, masked))

    stochastic = checkpoint.algorithm not in ("TD3", "DDPG", "ARS", "DQN", "QR-DQN")
    decisive = head("action" if actions.continuous else "legal_score")
    sample = None if not stochastic else head("sample") if actions.continuous else decisive
    memory = memory_size(policy)
    actor = Actor(layout, actions, decisive, masked, memory, head("remember") if memory else None, sample)
    if actions.continuous:
        targets = {"action": decisive}
    elif stochastic:
        targets = {"probability": head("probability"), "logit": head("score")}
    else:
        targets = {"score" if checkpoint.algorithm == "ARS" else "q": decisive}
    if checkpoint.algorithm != "ARS" and not memory:
        targets["value"] = head("value")
    _verify(actor, Head("action", policy, layout, frozen, masked), stored)

    lost = "" if normaliser else _proof_of_normaliser(checkpoint, normalised)
    training = Training(
        checkpoint.returns, stored.get("input"), stored.get("raw"), stored.get("mean"), stored.get("spread"), lost
    )
    digest = fingerprint(checkpoint.sha256, frozen) if frozen else checkpoint.sha256
    names = output_names or actions.output_names()
    return Agent(
        name, checkpoint.algorithm, digest, actor, targets, names, maker, training=training, notes=tuple(notes)
    )


def _stored_rows(layout: Layout, checkpoint: Checkpoint, normaliser: Normaliser | None) -> dict[str, np.ndarray]:
    """The last observation and the statistics, as flat rows of the network's inputs."""
    rows = {}
    for key, batch in (("input", checkpoint.last_input), ("raw", checkpoint.last_raw)):
        try:
            rows[key] = layout.rows(batch)[0] if batch is not None else None
        except (RlshapError, IndexError):  # stored before frames were stacked: it is only a clue
            rows[key] = None
    if normaliser and normaliser.mean:
        clips = {key: np.full(mean.shape, normaliser.clip) for key, mean in normaliser.mean.items()}
        for key, table, neutral in (
            ("mean", normaliser.mean, 0),
            ("spread", normaliser.spread, 1),
            ("clip", clips, np.inf),
        ):
            rows[key] = np.concatenate([_spread_over(part, table, neutral) for part in layout.parts])
    return {key: row for key, row in rows.items() if row is not None}


def _spread_over(part: Any, table: dict[str | None, np.ndarray], neutral: float) -> np.ndarray:
    values = table.get(part.path[0] if part.path else None)
    if values is None and part.path and None not in table:
        return np.full(part.size, neutral, float)
    if values is None or values.shape[:-1] != part.shape[:-1] or part.size % values.size:
        raise RlshapError(
            f"The VecNormalize statistics do not fit this checkpoint, whose inputs have shape {part.shape}. "
            "They belong to another agent: name the right file with --vecnormalize (vecnormalize=)."
        )
    return np.tile(values, part.size // values.size).ravel()  # once for each stacked frame


def _fit_environment(
    maker: EnvMaker, policy: Any, stored: dict[str, np.ndarray], frames: int | None, notes: list[str]
) -> tuple[EnvMaker, np.ndarray]:
    """Add frame stacking or Ant's contact forces, and give the inputs that the environment lacks."""
    with maker() as env:
        shape, robot = env.observation_space.shape or (0,), type(env.unwrapped).__name__
    wanted, dropped = policy.observation_space.shape or (0,), np.arange(0)
    if frames and np.prod(wanted) == frames * np.prod(shape) > np.prod(shape):
        padding = stored["mean"].reshape(wanted)[..., : shape[-1]] if "mean" in stored else None
        maker = replace(maker, wrappers=(*maker.wrappers, (FrameStack, {"frames": frames, "padding": padding})))
    elif robot == "AntEnv" and wanted[0] - shape[0] == len(ANT_CONTACTS):
        if _never_moved(stored, ANT_CONTACTS):
            dropped = ANT_CONTACTS
            notes.append("84 contact inputs were always zero in training; they are held at zero.")
        elif maker.source == "Ant-v4":
            maker = replace(maker, kwargs={**maker.kwargs, "use_contact_forces": True})
            notes.append("The agent was trained with contact forces, so Ant-v4 runs with use_contact_forces=True.")
    elif robot == "HumanoidEnv" and wanted == shape and shape[0] >= 376 and "mean" in stored:
        contacts = np.arange(292, 376)
        if _never_moved(stored, contacts):
            stored["spread"][contacts] = np.inf
            notes.append("84 contact inputs were always zero in training; the agent is kept from seeing them.")
    return maker, dropped


def _never_moved(stored: dict[str, np.ndarray], columns: np.ndarray) -> bool:
    if "spread" in stored:
        return bool((stored["spread"][columns] < 1e-3).all())
    return not stored.get("raw", stored.get("input", np.zeros(columns[-1] + 1)))[columns].any()


def _fold_inputs(policy: Any, columns: np.ndarray, stored: dict[str, np.ndarray]) -> None:
    """Take inputs that are always zero out of the first layers, and into their biases."""
    space = policy.observation_space
    zeros = -stored["mean"] / stored["spread"] if "mean" in stored else np.zeros(space.shape)
    for layer in policy.modules():
        first = (space.shape[0], space.shape[0] + policy.action_space.shape[0])  # of the actor, of a critic
        if isinstance(layer, torch.nn.Linear) and layer.in_features in first:
            shift = layer.weight[:, columns] @ torch.tensor(zeros[columns], dtype=torch.float32)
            kept = layer.weight[:, np.delete(np.arange(layer.in_features), columns)].contiguous()
            layer.bias = torch.nn.Parameter(shift if layer.bias is None else shift + layer.bias, requires_grad=False)
            layer.weight = torch.nn.Parameter(kept, requires_grad=False)
    policy.observation_space = spaces.Box(
        np.delete(space.low, columns), np.delete(space.high, columns), dtype=space.dtype
    )


def _check_spaces(maker: EnvMaker, env: Any, policy: Any, dropped: int) -> None:
    saved, live = Layout.of_space(policy.observation_space), Layout.of_space(env.observation_space)

    def shapes(layout: Layout) -> dict[Any, tuple[int, ...]]:
        return {part.path: tuple(sorted(part.shape)) if part.image else part.shape for part in layout.parts}

    if shapes(saved) != shapes(live) and not dropped:
        stacked = saved.width > live.width and saved.width % live.width == 0
        hint = f" If frames were stacked, pass --frames {saved.width // live.width} (frames=)." if stacked else ""
        detail = f" ({shapes(saved)} against {shapes(live)})" if saved.width == live.width else ""
        raise RlshapError(
            f"The agent takes {saved.width} inputs, but {maker.label} gives {live.width}{detail}. "
            "Name the environment, "
            f"version and wrappers that it was trained on.{hint}"
        )
    ours, theirs = Actions.of_space(policy.action_space), Actions.of_space(env.action_space)
    if (ours.kind, ours.outputs) != (theirs.kind, theirs.outputs) or not np.allclose(
        [ours.low, ours.high], [theirs.low, theirs.high]
    ):
        raise RlshapError(
            f"The agent's actions are {policy.action_space}, but {maker.label} takes {env.action_space}. "
            "Name the environment and wrappers that it was trained on."
        )


def _verify(actor: Actor, head: Head, stored: dict[str, np.ndarray]) -> None:
    """Compare with the policy's own `predict`, which a subclass may have changed, then tune."""
    layout, rng = actor.layout, np.random.default_rng(0)
    spread = np.nan_to_num(stored.get("spread", 1), posinf=1)
    rows = stored.get("mean", 0) + spread * rng.standard_normal((16, layout.width))
    rows = np.where(layout.integer, 0, rows).astype(np.float32)
    full = np.hstack([rows, np.ones((16, head.masks)), np.zeros((16, head.memory))]).astype(np.float32)
    inputs = head.inputs(torch.from_numpy(full))
    inputs = {key: part.numpy() for key, part in inputs.items()} if isinstance(inputs, dict) else inputs.numpy()
    expected = head.policy.predict(inputs, deterministic=True)[0].reshape(16, -1).astype(float)
    actor.policy.tune(full)
    if actor.remember:
        actor.remember.tune(full)
    if not agree(
        actor.actions.decide(actor.outputs(full)) - (0 if actor.actions.continuous else actor.actions.low), expected
    ):
        raise RlshapError(
            f"{type(head.policy).__name__} does not act as the SB3 policy it derives from. Pass a function that "
            "maps a batch of raw observations to its actions instead."
        )


def _proof_of_normaliser(checkpoint: Checkpoint, configured: bool | None) -> str:
    if configured is not None:
        return "its config.yml has normalize on" * configured
    stored = checkpoint.last_raw is not None and checkpoint.algorithm in ON_POLICY  # off-policy ones always store it
    return "the checkpoint holds an unnormalised observation, which SB3 stores only then" * stored
