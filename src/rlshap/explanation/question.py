"""From what a user passes to the arrays that the engine takes. The set-up checks run on the way."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rlshap.agent import Agent
from rlshap.checks.gate import Evidence, gate_for_data
from rlshap.checks.policy import mixed_rows
from rlshap.checks.replay import REPLAY
from rlshap.checks.verdicts import Verdict
from rlshap.errors import RlshapError, check_choice, check_count, check_seed
from rlshap.execution.seeds import Stream, generator
from rlshap.explanation.backgrounds import IMAGE_REMOVALS, Background, ImageRemoval
from rlshap.explanation.engine import not_finite
from rlshap.explanation.games import GameFactory
from rlshap.explanation.memory import MemoryOption, Window, window_length
from rlshap.explanation.targets import Target, target_of
from rlshap.rollouts.steps import Data, Steps, agent_and_steps, as_steps
from rlshap.runtime.functions import Function
from rlshap.shapley.conditional import Mixture
from rlshap.spaces.discrete import discrete_inputs, typical_row
from rlshap.spaces.groups import Groups, GroupsLike, resolve_groups
from rlshap.spaces.images import images_of
from rlshap.spaces.layout import Layout, float_rows
from rlshap.spaces.names import Names

MOST_VALUES = 2**29  # states × features × outputs
MIXED_PROBES = 256
FRAMES_FOR_SCALE = 1000
NEARLY_CONSTANT = 0.02  # an output's σ over real states, as a share of its σ over mixed ones
AT_LIMIT = 0.005  # of an action's range


@dataclass(frozen=True)
class Options:
    """The options that all studies of the policy share. `explain` documents them."""

    seed: int = 0
    target: str | None = None
    groups: GroupsLike = None
    ignore_checks: bool = False
    memory: MemoryOption = None
    removal: ImageRemoval = "marginal"
    runs_checks: bool = True
    """False for a policy in training, whose set-up is checked on another checkpoint or cannot be wrong."""


@dataclass(frozen=True)
class Question:
    """What is to be explained, checked and as arrays."""

    agent: Agent
    target: Target
    window: Window | None
    """How the memory of a recurrent agent takes part. The fields below are then of the window's longer rows."""
    own_groups: Groups
    """The features of one observation, without any memory."""
    groups: Groups
    steps: Steps
    pool: Steps
    """The whole background, before any reduction."""
    with_context: np.ndarray
    """The observations of `steps` as the agent's own policy takes them."""
    all_inputs: np.ndarray
    """The rows of `steps` as the target's function takes them."""
    chosen: np.ndarray
    """The indices of the steps that are explained."""
    scale: np.ndarray
    """Each output's standard deviation σ over real states."""
    unit: np.ndarray
    """What each output's tolerance and importance are measured in. It is σ unless the output is nearly constant."""
    saturated: np.ndarray
    pool_outputs: np.ndarray | None
    seed: int
    removal: ImageRemoval
    verdicts: list[Verdict]

    @property
    def identity(self) -> tuple[str, str]:
        return self.agent.sha256, self.target.name

    @property
    def layout(self) -> Layout:
        return self.window.layout if self.window else self.agent.layout

    def as_pool(self, data: Data) -> Steps:
        """Further episodes, in the form of `pool`."""
        steps = as_steps(self.agent, data, "episodes")
        return self.window.pool(steps) if self.window else steps

    def readings(self) -> np.ndarray:
        """One number for each explained state and feature, in physical units."""
        rows = self.steps.rows[self.chosen]
        return self.groups.summarise(rows if self.layout.scales is None else rows / self.layout.input_scales)

    @property
    def states(self) -> np.ndarray:
        return self.all_inputs[self.chosen]

    @property
    def constant(self) -> np.ndarray:
        """For each feature, whether it has one value throughout the steps and the pool."""
        ends = np.array([end(0) for rows in (self.pool.rows, self.steps.rows) for end in (rows.min, rows.max)])
        return self.groups.all_inputs((ends == ends[0]).all(0))

    def of_function(self, function: Function, output_names: tuple[str, ...]) -> Question:
        """The same question about other outputs. `function` takes the rows that the target's does."""
        probes = mixed_rows(
            self.all_inputs,
            self.pool.rows,
            self.groups.feature_of_input,
            generator(self.seed, Stream.STATES),
            MIXED_PROBES,
        )
        scale = function.in_batches(_in_contexts(_thinned(self.pool.rows), self.states)).std(0, dtype=float)
        return replace(
            self,
            target=Target(f"{self.target.name}: {', '.join(output_names)}", function, output_names),
            scale=scale,
            unit=_unit(scale, function.in_batches(probes)),
            saturated=np.zeros(len(output_names)),
            pool_outputs=None,
        )

    def whole_pool(self, removal: ImageRemoval = "marginal") -> Background:
        check_choice("removal", removal, IMAGE_REMOVALS)
        rows = self.pool.rows
        if removal == "marginal":
            return Background.uniform(rows, outputs=self.pool_outputs)
        if removal == "blur":
            return self._blurred_pool()
        rows = float_rows(rows)
        return Background.uniform(rows, Mixture.fit(rows, discrete_inputs(self.layout, rows), self.seed))

    def _blurred_pool(self) -> Background:
        """The inputs outside the images take their typical values."""
        images = tuple(images_of(self.layout))
        if not images:
            raise RlshapError("removal is 'blur', but the observation holds no image. Leave it out.")
        rows = float_rows(_thinned(self.pool.rows))
        discrete = self.layout.integer
        for image in images:
            discrete[image.where] = False
        row = typical_row(rows, discrete, self.groups.feature_of_input).astype(rows.dtype)
        return Background(row[None], np.ones(1), blurred=images)

    def games(self, background: Background, stream: Stream, *keys: int) -> GameFactory:
        seed = (self.seed, int(stream), *keys)
        coarser = self.groups.coarser if self.layout.has_image else None
        return GameFactory(self.target.function, background, self.groups.feature_of_input, self.unit, seed, coarser)


def pose(
    source: Any,
    states: Data,
    background: Data,
    options: Options,
    *,
    n_states: int | None = None,
    context: Any = None,
    feature_names: Names | None = None,
    keep_bytes: bool = False,
) -> Question:
    """With `keep_bytes`, the rows of images may be uint8."""
    check_seed(options.seed)
    agent, steps = agent_and_steps(source, states, "states", background=background, keep_bytes=keep_bytes)
    named_columns = isinstance(states, pd.DataFrame | pd.Series)
    pool = steps if background is states else _pool_for(agent, steps, background, named_columns, keep_bytes)
    if feature_names is not None:
        agent = agent.renamed(feature_names)
    with_context = agent.with_context(steps.rows, steps.context if context is None else context)
    with_context = with_context.astype(np.result_type(with_context, pool.rows), copy=False)
    groups = resolve_groups(options.groups, agent.layout, np.vstack([_thinned(steps.rows), _thinned(pool.rows)]))

    if n_states is not None:
        check_count("n_states", n_states)
    n_values = min(n_states or len(with_context), len(with_context)) * len(groups) * len(agent.output_names)
    if n_values > MOST_VALUES:
        raise RlshapError(
            f"This asks for {n_values:,} values; the limit is {MOST_VALUES:,}. Lower n_states (--states)."
        )

    verdicts = []
    if options.runs_checks:
        evidence = Evidence(steps, with_context, pool.rows, groups)
        verdicts = gate_for_data(agent, evidence, options.seed, ignore_checks=options.ignore_checks)
        steps = replace(steps, overridden=next(verdict.overridden for verdict in verdicts if verdict.check == REPLAY))
    if background is states:
        pool = steps
    rng = generator(options.seed, Stream.STATES)
    chosen = np.flatnonzero(steps.by_policy)
    if n_states is not None:
        chosen = np.sort(rng.permutation(chosen)[:n_states])

    target = target_of(agent, options.target, _in_contexts(_thinned(pool.rows), with_context))
    inputs = target.inputs(agent, with_context)
    own_groups = groups
    # A mixture cannot be fitted to so many inputs, and a bare array of background rows has no memories.
    can_vary = options.removal != "conditional" and pool.context is not None
    length = window_length(options.memory, agent, memory_can_vary=can_vary)
    window = Window(agent, length) if length else None
    if window:
        held = inputs[:, with_context.shape[1] :]
        groups = window.groups(groups)
        steps = window.states(steps, with_context)
        pool = window.pool(pool)
        inputs = np.hstack([steps.rows, steps.context, held]).astype(inputs.dtype)  # type: ignore[list-item]
        target = replace(target, function=window.function(target.function, held.shape[1]))
    if pool.overridden is not None:
        pool = pool.take(pool.by_policy)
    probes = mixed_rows(inputs, pool.rows, groups.feature_of_input, rng, MIXED_PROBES)
    target.function.tune(probes[:64])
    own_inputs = inputs if steps.overridden is None else inputs[steps.by_policy]
    if agent.layout.has_image:  # a sample shows the outputs' spread, and each frame is costly
        own_inputs = own_inputs[:: 1 + len(own_inputs) // FRAMES_FOR_SCALE]
    real_outputs = target.function.in_batches(own_inputs if steps.whole_episodes else _in_contexts(pool.rows, inputs))
    mixed_outputs = target.function.in_batches(probes)
    if not (np.isfinite(real_outputs).all() and np.isfinite(mixed_outputs).all()):
        raise not_finite()
    scale = real_outputs.std(0, dtype=float)
    are_pool_outputs = (
        not steps.whole_episodes and target.function.thread_safe and inputs.shape[1] == pool.rows.shape[1]
    )
    return Question(
        agent=agent,
        target=target,
        window=window,
        own_groups=own_groups,
        groups=groups,
        steps=steps,
        pool=pool,
        with_context=with_context,
        all_inputs=inputs,
        chosen=chosen,
        scale=scale,
        unit=_unit(scale, mixed_outputs),
        saturated=_saturated(agent, target, own_inputs, real_outputs if steps.whole_episodes else None),
        pool_outputs=real_outputs if are_pool_outputs else None,
        seed=options.seed,
        removal=options.removal,
        verdicts=verdicts,
    )


def _pool_for(agent: Agent, steps: Steps, background: Data, named_columns: bool, keep_bytes: bool) -> Steps:
    pool = as_steps(agent, background, "background rows", keep_bytes=keep_bytes)
    if pool.foreign_header and steps.foreign_header:  # neither has the agent's names, but they may have each other's
        like_the_states = agent.with_layout(agent.layout.with_names(steps.foreign_header))
        pool = as_steps(like_the_states, background, "background rows")
    if pool.foreign_header and named_columns:
        raise RlshapError("The states and the background have different column names. Give both the same.")
    return pool


def _unit(scale: np.ndarray, mixed_outputs: np.ndarray) -> np.ndarray:
    """σ, unless that is so small beside the output's spread over mixed states that dividing by it would mislead.

    Below the share NEARLY_CONSTANT of that spread, the unit rises again as σ falls, until it is the spread itself.
    It is thus continuous in σ. An output that only rounding moves has the unit 1.
    """
    mixed_std = mixed_outputs.std(0, dtype=float)
    rounding = (1e-5 if mixed_outputs.dtype == np.float32 else 1e-12) * np.abs(mixed_outputs).max(0)
    threshold = NEARLY_CONSTANT * mixed_std
    mirrored = threshold**2 / np.maximum(scale, NEARLY_CONSTANT * threshold + 1e-300)
    unit = np.maximum(np.maximum(scale, mirrored), rounding)
    return np.where(np.maximum(scale, mixed_std) > rounding, unit, np.maximum(1, 1e5 * rounding))


def _saturated(agent: Agent, target: Target, inputs: np.ndarray, outputs: np.ndarray | None) -> np.ndarray:
    """For each output, the share of the steps in which it is an action at one of its limits."""
    actions = agent.actor.actions
    if target.name != "action" or not np.isfinite(actions.high - actions.low).any():
        return np.zeros(len(target.output_names))
    executed = target.function.in_batches(inputs) if outputs is None else outputs
    slack = AT_LIMIT * np.nan_to_num(actions.high - actions.low, posinf=0)
    return ((executed <= actions.low + slack) | (executed >= actions.high - slack)).mean(0)


def _thinned(rows: np.ndarray) -> np.ndarray:
    return rows[:: 1 + rows.size // 2**24]


def _in_contexts(rows: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Background rows, each in the context of some state."""
    if states.shape[1] == rows.shape[1]:
        return rows.astype(states.dtype, copy=False)
    return np.hstack([rows, states[np.arange(len(rows)) % len(states), rows.shape[1] :]])
