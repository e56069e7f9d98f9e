"""Checks that need no simulator: the policy, its checkpoint and the data."""

import numpy as np

from rlshap.agent import Agent
from rlshap.checks.verdicts import Verdict
from rlshap.errors import RlshapError
from rlshap.rollouts.steps import Steps
from rlshap.runtime.functions import Function, agree
from rlshap.runtime.modules import probing

REPLAY_TOLERANCE = 0.02  # of an action's standard deviation; logs are often rounded
FAR = 8  # standard deviations
FIND_STATISTICS = "Put its vecnormalize.pkl beside the checkpoint, or name it with --vecnormalize (vecnormalize=)."


def mixed_rows(
    states: np.ndarray, pool: np.ndarray, owner: np.ndarray, rng: np.random.Generator, count: int = 256
) -> np.ndarray:
    """Rows such as the estimator will ask about."""
    mixed = states[rng.integers(len(states), size=count)].astype(np.result_type(states, pool))
    absent = (rng.random((count, owner.max() + 1)) < rng.random((count, 1)))[:, owner]
    np.copyto(mixed[:, : len(owner)], pool[rng.integers(len(pool), size=count)], where=absent)
    return mixed


def check_policy(
    agent: Agent, function: Function, states: np.ndarray, steps: Steps, pool: np.ndarray, probes: np.ndarray
) -> list[Verdict]:
    """`states` are the rows of `steps` as `function` takes them; `probes` are mixed rows."""
    with probing():
        function.tune(probes[:64])
        consistent = _consistency(function, probes[:32])
    logged = _replay(agent, states[:, : agent.layout.width + agent.actor.context], steps)
    return [
        *consistent,
        _normaliser(agent),
        _familiarity(agent, steps.rows, pool),
        logged,
        _coverage(agent, steps.rows, pool),
        *_columns(agent, steps),
    ]


def _consistency(function: Function, probes: np.ndarray) -> list[Verdict]:
    first, second = (function(probes.copy()).copy() for _ in range(2))
    if not np.isfinite(first).all():
        return [
            Verdict(name, "not run", "The policy gave NaN.") for name in ("same answer twice", "batch and single row")
        ]
    if not agree(first, second):
        cause = (
            "The policy gives different answers for the same observation: it samples, has dropout on, or keeps state."
        )
        remedy = "Make it deterministic (call .eval(), or return the distribution's mean)."
        return [
            Verdict("same answer twice", "fails", f"{cause} {remedy}"),
            Verdict("batch and single row", "not run", "The policy is not deterministic."),
        ]
    repeats = Verdict("same answer twice", "holds", "The same observation gives the same answer.")
    try:
        alone = np.concatenate([function(row[None].copy()).copy() for row in probes[:4]])
        same = alone.shape == first[:4].shape and agree(np.vstack([alone, first[4:]]), first)
    except RlshapError:
        same = False
    if same:
        return [repeats, Verdict("batch and single row", "holds", "A row alone and in a batch give the same answer.")]
    cause = (
        "The policy's answer for one row differs from its answer in a batch: batch norm is in training mode, "
        "or it normalises or filters across rows."
    )
    return [
        repeats,
        Verdict(
            "batch and single row",
            "fails",
            f"{cause} Call .eval() and freeze any statistics; if it is written for one observation, "
            "pass --one-row (one_row=True).",
        ),
    ]


def _normaliser(agent: Agent) -> Verdict:
    name, training = "normalisation", agent.training
    if training.lost_normaliser:
        cause = (
            f"This agent was trained with VecNormalize ({training.lost_normaliser}), but its statistics were not found."
        )
        return Verdict(name, "fails", f"{cause} {FIND_STATISTICS}")
    if training.mean is None or training.spread is None:
        known = training.last_input is not None
        return Verdict(
            name,
            "holds" if known else "not run",
            "No sign of a lost normaliser." if known else "The policy stores no training data.",
        )
    return Verdict(name, "holds", "VecNormalize statistics were found, frozen and applied.")


def unfamiliar_last_input(agent: Agent, rows: np.ndarray) -> bool:
    """Whether an off-policy checkpoint's last input looks normalised, beside its last raw observation."""
    training = agent.training
    if training.mean is not None or training.last_input is None or training.last_raw is None or len(rows) < 2:
        return False
    stride = np.abs(np.diff(rows, axis=0)).max(0) + rows.std(0)
    return bool((np.abs(training.last_input - training.last_raw) > 2 * stride + 1e-6).any())


def _familiarity(agent: Agent, states: np.ndarray, pool: np.ndarray) -> Verdict:
    name, training, rows = "observations fit training", agent.training, np.vstack([states[:50_000], pool[:50_000]])
    if training.mean is not None and training.spread is not None:
        far = (np.abs(rows - training.mean) > FAR * training.spread + 1e-3).mean(0) > 0.25
        basis, grave = "the statistics stored in training", far.mean() > 0.25
    elif (last := training.last_input if training.last_raw is None else training.last_raw) is not None:
        span = np.ptp(rows, axis=0)
        far = (np.maximum(rows.min(0) - last, last - rows.max(0)) > 3 * span) & (span > 0)
        far &= far.mean() > 0.3  # one stored step may be from a fall that the finished agent never has
        basis, grave = "the checkpoint's last observation", False
    else:
        return Verdict(name, "not run", "The policy stores no training data.")
    if not far.any():
        if unfamiliar_last_input(agent, rows):
            return Verdict(
                name, "doubtful", f"The checkpoint's last input looks normalised by VecNormalize. {FIND_STATISTICS}"
            )
        return Verdict(name, "holds", f"The observations fit {basis}.")
    detail = (
        f"{_listed(agent, far)} far from {basis}. The environment's version, wrappers or units may differ, "
        "or the statistics be another agent's."
    )
    return Verdict(name, "fails" if grave else "doubtful", detail)


def _replay(agent: Agent, states: np.ndarray, steps: Steps) -> Verdict:
    name, logged = "logged actions replay", steps.logged_actions
    if logged is None:
        return Verdict(name, "not run", "No logged actions were given.")
    actions = agent.actor.actions.decide(agent.actor.policy.in_batches(states))
    if actions.shape != logged.shape:
        return Verdict(
            name,
            "fails",
            f"The log has {logged.shape[1]} action columns, but the policy gives {actions.shape[1]}. "
            "Check --action-columns; if the policy scores discrete actions, "
            f"pass --discrete {actions.shape[1]} (discrete=).",
        )
    if agent.actor.actions.continuous:  # a log may hold commands from before the actuator's limit
        error = np.abs(actions - logged.clip(agent.actor.actions.low, agent.actor.actions.high))
        fine = (error <= REPLAY_TOLERANCE * actions.std(0) + 1e-4 * np.abs(actions).max() + 1e-9).all()
    else:
        error = np.abs(actions - logged)
        fine = (error > 0).mean() <= 0.002  # rounding may tip a near tie
    worst = ", ".join(
        f"{action} {e.max():.3g} (row {e.argmax()})" for action, e in zip(agent.action_names, error.T, strict=True)
    )
    if fine:
        return Verdict(name, "holds", f"The policy reproduces the logged actions. Worst errors: {worst}.")
    causes = (
        "The log is from another policy or a sampling one, or the columns' order, normalisation or clipping differ."
    )
    return Verdict(name, "fails", f"The policy does not reproduce the logged actions. Worst errors: {worst}. {causes}")


def _columns(agent: Agent, steps: Steps) -> list[Verdict]:
    if steps.header is None:
        return []
    pairs = ", ".join(
        f"{column} as {name}" for column, name in list(zip(steps.header, agent.feature_names, strict=True))[:6]
    )
    detail = f"The columns' names are not the agent's, so they are taken in order: {pairs}."
    return [Verdict("column names", "doubtful", f"{detail} If that is wrong, order them with --columns (columns=).")]


def _coverage(agent: Agent, states: np.ndarray, pool: np.ndarray) -> Verdict:
    name, low, high = "background covers states", pool.min(0), pool.max(0)
    margin = 0.1 * (high - low) + 1e-9
    outside = ((states < low - margin) | (states > high + margin)).mean(0)
    if outside.max() <= 0.1:
        return Verdict(name, "holds", "The states lie within the background's range.")
    detail = (
        f"{_listed(agent, outside > 0.1)} outside the background's range in up to {outside.max():.0%} of the states."
    )
    return Verdict(name, "doubtful", f"{detail} Use whole episodes of this agent as the background.")


def _listed(agent: Agent, which: np.ndarray) -> str:
    names = [name for name, chosen in zip(agent.feature_names, which, strict=True) if chosen]
    return (
        ", ".join(names[:4])
        + (f" and {len(names) - 4} more" if len(names) > 4 else "")
        + (" are" if len(names) > 1 else " is")
    )
