"""The Shapley values of the background study, each only as precise as its background deserves."""

import time
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from rlshap.checks.policy import mixed_rows
from rlshap.execution.progress import bar
from rlshap.execution.resources import resources, thread_map, using
from rlshap.execution.seeds import Stream
from rlshap.explanation.backgrounds import REDUCTIONS, Background
from rlshap.explanation.engine import Batch, Problem, solve, solve_batch
from rlshap.explanation.hardware import chosen_device
from rlshap.explanation.question import Question
from rlshap.runtime.modules import torch_threads
from rlshap.studies.policy.background_reductions import Cell

LEAST_TOLERANCE = 0.004
STATES_PER_REPEAT = 10  # at least, where the repeats share the states out
ROUGH_TOLERANCE = 0.1  # of the first values, from which their spread is known
SMALL_SPREAD = 0.05  # stands in for the spread unless the study is rough; that of the paper's agents is larger
# A rough tolerance is the spread over √rows, times this. A sample's error is about twice that, and KMeans' is less.
TOLERANCE_FACTORS = {"sample": 2, "kmeans": 1.3}
POOL_FACTOR = 1.5  # with the rows of the largest size
LEAST_RESOLVED_ROWS = 100
MOST_POOL_TOLERANCE = 0.02  # which still shows whether the episodes' error is under 0.01
MOST_TIMED_ROWS = 20
ROUNDING_PROBES = 2048
MOST_ROUNDING_ERROR = 0.01  # of one output, in standard deviations; that of a Shapley value is several times smaller


@dataclass(frozen=True)
class Values:
    """Shapley values from one background, in standard deviations of the output."""

    shap: np.ndarray
    stderr: np.ndarray
    states: np.ndarray
    """Their positions among the study's states. A reference has all."""
    seconds: float = 0
    """What all the study's states would take."""

    def squared_error(self, reference: Values) -> tuple[float, float]:
        """The mean squared difference without the estimator's variance, and that variance."""
        if self is reference:
            return 0.0, 0.0
        noise = float((self.stderr**2 + reference.stderr[self.states] ** 2).mean())
        return float(((self.shap - reference.shap[self.states]) ** 2).mean()) - noise, noise

    def spread_over_states(self) -> float:
        """The paper's tolerance line: the values' standard deviation over the states, averaged, without the noise."""
        return float(np.sqrt((self.shap.var(0) - (self.stderr**2).mean(0)).clip(0)).mean())


def runs_on_any_core(question: Question) -> bool:
    return question.target.function.thread_safe and resources().cluster is None and chosen_device().type == "cpu"


@dataclass(frozen=True)
class Explainer:
    """Explains the study's states with each background. `spread` is that of the values over the states.

    If `rough`, the precision follows the measured spread. Jobs that run `side_by_side` take one thread each.
    """

    question: Question
    pools: list[np.ndarray]
    spread: float
    rough: bool
    side_by_side: bool

    @classmethod
    def set_up(cls, question: Question, pools: list[np.ndarray], *, rough: bool, side_by_side: bool) -> Explainer:
        spread = SMALL_SPREAD
        if rough and side_by_side:
            question = _with_fewer_bits(question, pools[0])
        if rough:
            everyone = np.arange(len(question.chosen))
            whole = Background.uniform(pools[0])
            first_values = _values(question, whole, everyone, ROUGH_TOLERANCE, Stream.WHOLE_POOL, len(pools))
            spread = first_values.spread_over_states()
        return cls(question, pools, spread, rough, side_by_side)

    @property
    def everyone(self) -> np.ndarray:
        return np.arange(len(self.question.chosen))

    def with_pools(self, largest_size: int) -> list[Values]:
        """The values with each whole pool, which must be precise enough to show the error of `largest_size` rows."""
        tolerance = self.spread / np.sqrt(len(self.pools[0]))
        if self.rough:
            resolved_rows = max(LEAST_RESOLVED_ROWS, largest_size)
            tolerance = min(MOST_POOL_TOLERANCE, POOL_FACTOR * self.spread / np.sqrt(resolved_rows))
        tasks = [
            partial(_values, self.question, whole, self.everyone, tolerance, Stream.WHOLE_POOL, repeat)
            for repeat, whole in enumerate(map(Background.uniform, self.pools))
        ]
        return self._timed_values(tasks, "Whole backgrounds")

    def with_reduced(self, smaller: dict[Cell, Background], *, shares_states: bool) -> dict[Cell, Values]:
        """The values with each reduced background. With `shares_states`, the repeats share the states out."""
        n_states = len(self.everyone)
        n_own = min(n_states, max(STATES_PER_REPEAT, n_states // len(self.pools)))
        tasks = []
        for cell, background in smaller.items():
            states = self.everyone
            tolerance = self.spread / np.sqrt(len(background.rows))
            if self.rough:
                tolerance *= TOLERANCE_FACTORS[REDUCTIONS[cell.method]]
            if shares_states and (cell.method or cell.repeat):  # the first samples keep all states, for their figure
                states = np.roll(states, -cell.repeat * n_own)[:n_own]
            tasks.append(partial(_values, self.question, background, states, tolerance, Stream.BACKGROUND_STUDY, *cell))
        return dict(zip(smaller, self._timed_values(tasks, "Reduced backgrounds"), strict=True))

    def _timed_values(self, tasks: list[partial[Values]], label: str) -> list[Values]:
        timed = _run_all(tasks, label, side_by_side=self.side_by_side)
        return [replace(own, seconds=seconds * len(self.everyone) / len(own.states)) for own, seconds in timed]


def _with_fewer_bits(question: Question, pool: np.ndarray) -> Question:
    """The question of a network that multiplies in bfloat16, if that hardly changes its outputs.

    No single job of the study would repay building that network. But all can share one, and since they are only
    compared with each other, most of its error cancels.
    """
    function = question.target.function
    faster = function.rounded(question.states)
    if faster is None:
        return question
    rng = np.random.default_rng(question.seed)
    rows = mixed_rows(question.states, pool, question.groups.feature_of_input, rng, ROUNDING_PROBES)
    errors = (faster.in_batches(rows) - function.in_batches(rows)) / question.unit
    if not np.sqrt(np.mean(errors**2)) <= MOST_ROUNDING_ERROR:
        return question
    return replace(question, target=replace(question.target, function=faster))


def kernel_seconds(question: Question, pool: np.ndarray, sizes: list[int], *, side_by_side: bool) -> np.ndarray:
    """What plain KernelSHAP would take for all the states. It is timed on a few states and rows, and scaled up."""
    all_rows = np.minimum(sizes, len(pool))
    timed_rows, which = np.unique(np.minimum(all_rows, MOST_TIMED_ROWS), return_inverse=True)

    def explain_few(n_rows: int) -> int:
        """Return how many pairs of a state and a row that took."""
        rows = pool[:: len(pool) // n_rows][:n_rows]
        states = question.states[: MOST_TIMED_ROWS // n_rows]
        problem = Problem(question.games(Background.uniform(rows), Stream.WHOLE_POOL), method="kernel")
        solve_batch(problem, Batch(0, states))
        return len(states) * n_rows

    tasks = [partial(explain_few, n_rows) for n_rows in timed_rows.tolist()]
    timed = _run_all(tasks, "Timing KernelSHAP", side_by_side=side_by_side)
    seconds_per_pair = np.array([seconds / n_pairs for n_pairs, seconds in timed])
    return seconds_per_pair[which] * all_rows * len(question.chosen)


def _run_all[Result](tasks: list[partial[Result]], label: str, *, side_by_side: bool) -> list[tuple[Result, float]]:
    """Each task's result and its seconds.

    Tasks of a few states keep the cores busy only if they run `side_by_side`, each on a thread of its own. They are
    then timed by that thread's clock, which stands still while other work has the core.
    """
    apply: Callable = thread_map if side_by_side else map
    clock = time.thread_time if side_by_side else time.perf_counter
    n_threads = 1 if side_by_side else torch.get_num_threads()  # so that no task restores another number

    def timed(task: Callable[[], Result]) -> tuple[Result, float]:
        start = clock()
        return task(), clock() - start

    results = []
    with bar(label, len(tasks), show=resources().progress) as advance, torch_threads(n_threads):
        with using(progress=False, workers=1 if side_by_side else resources().workers):
            in_context = [partial(copy_context().run, task) for task in tasks]
        for result in apply(timed, in_context):
            results.append(result)
            advance(1)
    return results


def budget_for(n_rows: int, n_states: int, n_features: int) -> float:
    """Policy evaluations per state. A larger background has a smaller error to measure, and few states share little."""
    for_rows = float(np.clip(40 * n_rows, 1000, 6000))
    return for_rows * max(1, (1000 / n_states) ** 0.4) * max(1, n_features / 100)


def _values(
    question: Question, background: Background, states: np.ndarray, tolerance: float, stream: Stream, *keys: int
) -> Values:
    problem = Problem(
        question.games(background, stream, *keys),
        tolerance=max(LEAST_TOLERANCE, tolerance),
        budget=budget_for(len(background.rows), len(question.chosen), len(question.groups)),
    )
    solution = solve(problem, question.states[states], question.identity)
    shap, stderr = ((array / question.unit).astype(np.float32) for array in (solution.shap, solution.stderr))
    return Values(shap, stderr, states)
