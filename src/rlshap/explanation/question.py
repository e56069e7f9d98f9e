"""From what a user passes to the arrays that the engine takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rlshap.agent import Agent
from rlshap.checks.policy import check_policy, mixed_rows
from rlshap.checks.verdicts import Verdict, enforce
from rlshap.errors import RlshapError, check_choice, check_count, check_seed
from rlshap.explanation.engine import Problem, not_finite
from rlshap.explanation.targets import Target, target_of
from rlshap.rollouts.steps import Steps, agent_and_steps, as_steps
from rlshap.shapley.conditional import REMOVALS, Mixture
from rlshap.spaces.groups import Groups, discrete_inputs, resolve_groups

MOST_VALUES = 2**29  # states × features × outputs
QUIET = 0.05  # an output that moves less than this share of what mixing moves it is practically constant


@dataclass(frozen=True)
class Question:
    """`everything` is all `steps` with their context, and `chosen` says which of them are asked about."""

    agent: Agent
    target: Target
    groups: Groups
    steps: Steps
    pool: Steps
    chosen: np.ndarray
    everything: np.ndarray
    scale: np.ndarray
    unit: np.ndarray
    saturated: np.ndarray
    verdicts: list[Verdict]
    at_pool: np.ndarray | None

    @property
    def identity(self) -> tuple[str, str]:
        return self.agent.sha256, self.target.name

    @property
    def inputs(self) -> np.ndarray:
        return self.everything[self.chosen]

    def problem(self, seed: tuple[int, ...], removal: str = "marginal", **options: Any) -> Problem:
        """Against the whole pool."""
        check_choice("removal", removal, REMOVALS)
        rows, mixture = self.pool.rows, None
        if removal == "conditional":
            mixture = Mixture.fit(rows, discrete_inputs(self.agent.layout, rows), seed[0])
            rows = mixture.rows
        weights = np.full(len(rows), 1 / len(rows))
        problem = Problem(self.target.function, rows, weights, self.groups.owner, self.unit, seed, **options)
        problem.mixture, problem.at_rows = mixture, None if mixture else self.at_pool
        return problem


def pose(
    source: Any,
    states: Any,
    background: Any,
    *,
    seed: int,
    n_states: int | None = None,
    target: str | None = None,
    groups: Any = None,
    context: Any = None,
    feature_names: Any = None,
    ignore_checks: bool = False,
) -> Question:
    check_seed(seed)
    agent, steps = agent_and_steps(source, states, "states", others=background)
    pool = as_steps(agent, background, "background rows")
    if pool.header and steps.header:  # neither has the agent's names, but they can be matched with each other
        pool = as_steps(agent.renamed(steps.header), background, "background rows")
    if pool.header and isinstance(states, pd.DataFrame | pd.Series):
        raise RlshapError("The states and the background have different column names. Give both the same.")
    if feature_names is not None:
        agent = agent.renamed(feature_names)
    rng, aim = np.random.default_rng([seed, 0]), target_of(agent, target)
    everything = agent.with_context(steps.rows, steps.context if context is None else context)
    everything = aim.inputs(agent, everything.astype(np.result_type(everything, pool.rows), copy=False))
    chosen = np.arange(len(everything))
    if n_states is not None:
        check_count("n_states", n_states)
        chosen = np.sort(rng.permutation(chosen)[:n_states])
    grouping = resolve_groups(groups, agent.layout, np.vstack([_thinned(steps.rows), _thinned(pool.rows)]))
    if (count := len(chosen) * len(grouping) * len(aim.outputs)) > MOST_VALUES:
        raise RlshapError(f"This asks for {count:,} values; the limit is {MOST_VALUES:,}. Lower n_states (--states).")

    probes = mixed_rows(everything, pool.rows, grouping.owner, rng)
    verdicts = check_policy(agent, aim.function, everything, steps, pool.rows, probes)
    enforce(verdicts, ignore_checks)
    real = everything if steps.whole else _in_contexts(pool.rows, everything)
    outputs, mixed = aim.function.in_batches(real), aim.function.in_batches(probes)
    if not (np.isfinite(outputs).all() and np.isfinite(mixed).all()):
        raise not_finite()
    scale, moved = outputs.std(0, dtype=float), mixed.std(0, dtype=float)
    floor = 1e-5 * np.abs(mixed).max(0) if mixed.dtype == np.float32 else 1e-12 * np.abs(mixed).max(0)
    unit = np.where(
        scale > np.maximum(QUIET * moved, floor), scale, np.where(moved > floor, moved, np.maximum(1, 1e5 * floor))
    )
    actions, saturated = agent.actor.actions, np.zeros(len(scale))
    if aim.name == "action" and np.isfinite(actions.high - actions.low).any():
        executed = outputs if steps.whole else aim.function.in_batches(everything)
        slack = 0.005 * np.nan_to_num(actions.high - actions.low, posinf=0)
        saturated = ((executed <= actions.low + slack) | (executed >= actions.high - slack)).mean(0)
    reusable = not steps.whole and aim.function.thread_safe and everything.shape[1] == pool.rows.shape[1]
    at_pool = outputs if reusable else None
    return Question(agent, aim, grouping, steps, pool, chosen, everything, scale, unit, saturated, verdicts, at_pool)


def _thinned(rows: np.ndarray) -> np.ndarray:
    return rows[:: 1 + rows.size // 2**24]


def _in_contexts(rows: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Background rows, each in some state's context."""
    return np.hstack([rows, states[np.arange(len(rows)) % len(states), rows.shape[1] :]])
