"""Checks of the data that is explained: its logged actions, its column names and its background."""

import numpy as np

from rlshap.agent import Agent
from rlshap.checks.verdicts import Verdict
from rlshap.phrases import counted, listed
from rlshap.rollouts.steps import Steps

REPLAY = "logged actions replay"
COLUMNS = "column names"
COVERAGE = "background covers states"

REPLAY_TOLERANCE = 0.02  # of each action's own standard deviation
RARE_MISMATCH = 0.002  # the share of rows up to which unexplained mismatches are a doubt and not a failure
MOST_DECIMALS = 7
MOST_JITTERED_ROWS = 2000
JITTERS = 32


def features_are(agent: Agent, which: np.ndarray) -> str:
    """The start of a sentence, such as "x0 and x3 are"."""
    return f"{listed(np.array(agent.feature_names)[which])} {'are' if which.sum() > 1 else 'is'}"


def check_replay(agent: Agent, states: np.ndarray, logged: np.ndarray | None) -> Verdict:
    """`states` have their context."""
    if logged is None:
        return Verdict(REPLAY, "not run", "No logged actions were given.")
    space = agent.actor.actions
    replayed = _actions(agent, states)
    if replayed.shape != logged.shape:
        detail = (
            f"The log has {logged.shape[1]} action columns, but the policy gives {replayed.shape[1]}. Check "
            f"--action-columns. If the policy scores discrete actions, pass --discrete {replayed.shape[1]} (discrete=)."
        )
        return Verdict(REPLAY, "fails", detail)
    tolerance = np.zeros(space.count)
    if space.continuous:
        tolerance = REPLAY_TOLERANCE * replayed.std(0) + 1e-5 * np.abs(replayed).max(0) + _rounding(logged) + 1e-9
        logged = logged.clip(space.low, space.high)  # a log may hold commands from before the actuator's limit
    errors = np.abs(replayed - logged)
    mismatched = np.flatnonzero((errors > tolerance).any(1))
    if 0 < len(mismatched) <= MOST_JITTERED_ROWS:
        mismatched = mismatched[~_within_rounding(agent, states, mismatched, logged[mismatched], tolerance)]
    if not len(mismatched):
        return Verdict(REPLAY, "holds", "The policy reproduces the logged actions, to within the log's rounding.")

    excess = errors[mismatched] / np.maximum(tolerance, 1e-12)
    position, column = np.unravel_index(excess.argmax(), excess.shape)
    row = mismatched[position]
    worst = (
        f"The worst is row {row}, where it gives {replayed[row, column]:.4g} for {agent.action_names[column]} and the "
        f"log has {logged[row, column]:.4g}."
    )
    found = f"The policy does not reproduce the logged actions in {len(mismatched):,} of {counted(len(logged), 'row')}."
    if len(mismatched) <= RARE_MISMATCH * len(logged):
        return Verdict(REPLAY, "doubtful", f"{found} {worst} Something else may have acted there.")
    causes = (
        "The log may be from another policy or a sampling one. Or the columns' order (--columns), the normalisation "
        "or the actuator's limits (--action-bounds) may differ."
    )
    return Verdict(REPLAY, "fails", f"{found} {worst} {causes}")


def _actions(agent: Agent, states: np.ndarray) -> np.ndarray:
    return agent.actor.actions.decide(agent.actor.policy.in_batches(states))


def _rounding(columns: np.ndarray) -> np.ndarray:
    """For each column, half of its last decimal place. It is zero for whole numbers and for unrounded ones."""
    some = columns[:: 1 + len(columns) // 2000].astype(float)
    half_place = np.zeros(columns.shape[1])
    for decimals in range(MOST_DECIMALS, -1, -1):
        rounded = (np.abs(some.round(decimals) - some) <= 1e-12 * np.abs(some)).all(0)
        half_place[rounded] = 0.5 * 10.0**-decimals if decimals else 0
    # A column of a few levels, such as 0, 0.5 and 1, is not rounded but exact.
    levels = np.array([len(np.unique(column)) for column in some.T])
    return np.where(levels > 10, half_place, 0)


def _within_rounding(
    agent: Agent, states: np.ndarray, rows: np.ndarray, logged: np.ndarray, tolerance: np.ndarray
) -> np.ndarray:
    """For each of these rows, whether readings that round to the logged ones could give the logged action.

    Near a switch or a steep part of the policy, the last digit of a reading decides the action.
    """
    rng = np.random.default_rng(0)
    chosen = states[rows]
    whole = chosen == chosen.round()
    reach = np.maximum(_rounding(states), 5e-6 * np.abs(chosen) * ~whole)  # six significant digits are common too
    reach[:, agent.layout.width :] = 0
    nearby = np.array([_actions(agent, chosen + reach * rng.choice([-1, 1], chosen.shape)) for _ in range(JITTERS)])
    if not agent.actor.actions.continuous:
        return (nearby == logged).any(0).all(1)
    return ((nearby.min(0) - tolerance <= logged) & (logged <= nearby.max(0) + tolerance)).all(1)


def check_columns(agent: Agent, steps: Steps) -> list[Verdict]:
    """This check is only listed where it has a doubt."""
    if steps.foreign_header is None:
        return []
    pairs = [f"{column} as {name}" for column, name in zip(steps.foreign_header, agent.feature_names, strict=True)]
    detail = (
        f"The columns' names are not the agent's, so they are taken in order: {', '.join(pairs[:6])}. "
        "If that is wrong, order them with --columns (columns=)."
    )
    return [Verdict(COLUMNS, "doubtful", detail)]


def check_coverage(agent: Agent, states: np.ndarray, pool: np.ndarray) -> Verdict:
    low = pool.min(0)
    high = pool.max(0)
    margin = 0.1 * (high - low) + 1e-9
    share_outside = ((states < low - margin) | (states > high + margin)).mean(0)
    if share_outside.max() <= 0.1:
        return Verdict(COVERAGE, "holds", "The states lie within the background's range.")
    detail = (
        f"{features_are(agent, share_outside > 0.1)} outside the background's range, in as many as "
        f"{share_outside.max():.0%} of the states. The background should be whole episodes of this agent. If it is, "
        "use more of them (--episodes)."
    )
    return Verdict(COVERAGE, "doubtful", detail)
