"""How much background is enough? This is Section 4 of the paper."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from rlshap.blocks import rows_by_block
from rlshap.checks.gate import gate_for_play
from rlshap.errors import RlshapError, check_choice, check_count
from rlshap.execution import workers
from rlshap.execution.imports import postpone_import
from rlshap.execution.seeds import Stream, generator
from rlshap.explanation.backgrounds import REDUCTIONS, Background
from rlshap.explanation.memory import MemoryOption
from rlshap.explanation.question import Options, Question, pose
from rlshap.explanation.targets import TargetName
from rlshap.rollouts.play import policy_mode
from rlshap.rollouts.recording import record
from rlshap.rollouts.steps import Data
from rlshap.spaces.discrete import discrete_inputs
from rlshap.spaces.groups import GroupsLike
from rlshap.studies.policy.background_reductions import Cell, Reducer
from rlshap.studies.policy.background_values import Explainer, Values, kernel_seconds, runs_on_any_core
from rlshap.studies.protocol import PROTOCOLS, Protocol

SIZES = (1, 5, 10, 20, 50, 100, 1000)
SUFFICIENT = 0.5  # of the tolerance line; this is our reading of the paper's "substantially smaller"
RESOLUTION = 0.2  # of the estimator's variance, which is itself estimated, so a smaller excess over it is lost
GOAL = 0.01  # for the error that comes from having only these episodes
MOST_POOL_ROWS = 10_000  # unless the protocol is the paper's


def check_settings(sizes: Sequence[int], repeats: int, protocol: str) -> None:
    check_choice("protocol", protocol, PROTOCOLS)
    check_count("repeats", repeats, 2, 100)
    check_count("the number of background sizes", len(sizes))
    for size in sizes:
        check_count("a background size", size)


def background_study(
    agent: Any,
    states: Data,
    *,
    background: Data = None,
    sizes: Sequence[int] = SIZES,
    repeats: int = 5,
    episodes: int = 10,
    n_states: int = 50,
    protocol: Protocol = "default",
    rough: bool = False,
    seed: int = 0,
    stochastic: bool = False,
    target: TargetName | None = None,
    groups: GroupsLike = None,
    memory: MemoryOption = None,
    ignore_checks: bool = False,
) -> xr.Dataset:
    """Measure how the error of the values falls with the size of a reduced background.

    Args:
        background: If this is a log or an array, each repeat resamples it. Otherwise each repeat plays its own
            `episodes`.
        sizes: The numbers of rows to reduce the background to, by sampling and by KMeans.
        protocol: By default the reference is the repeat's whole background. With "paper" it is the largest size of
            the same method, and KMeans centres may hold fractions of discrete inputs.
        rough: Measure each error only as well as choosing a size takes, which is several times as fast. An audit does.

    The other options are as in `explain` and `collect`.

    Returns:
        `rmse(method, size, repeat)` in standard deviations of the output. The estimator's own variance is
        subtracted, and errors below `resolution` are lost in its noise. docs/reference.md lists the rest.
    """
    check_settings(sizes, repeats, protocol)
    if not workers.pool.leaves_one_core:  # or else a worker does the clustering
        postpone_import("sklearn.cluster")
    sizes = sorted(set(map(int, sizes)))
    options = Options(seed, target, groups, ignore_checks, memory)
    question = pose(agent, states, states if background is None else background, options, n_states=n_states)
    was_played = background is None or (isinstance(background, xr.Dataset) and "seed" in background)
    if was_played and question.agent.env is not None:
        gate_for_play(question.agent, ignore_checks=ignore_checks)
        pools = _played_pools(question, repeats, episodes, stochastic)
    elif background is None:
        raise RlshapError("This agent has no environment to play episodes in. Pass background= to resample a log.")
    else:
        pools, episodes = _resampled_pools(question, repeats)

    if protocol != "paper":
        pools = [_thinned(pool, max(MOST_POOL_ROWS, 10 * sizes[-1]), seed) for pool in pools]
    cells = [Cell(*cell) for cell in itertools.product(range(len(REDUCTIONS)), sizes, range(repeats))]
    discrete = discrete_inputs(question.layout, pools[0]) & (protocol != "paper")
    wait_for_reductions = Reducer(pools, discrete, question.seed, protocol).begin(cells)
    side_by_side = protocol != "paper" and runs_on_any_core(question)
    explainer = Explainer.set_up(question, pools, rough=rough, side_by_side=side_by_side)
    of_pool = explainer.with_pools(largest_size=sizes[-1])
    seconds_of_kernel = kernel_seconds(question, pools[0], sizes, side_by_side=side_by_side)
    reductions = wait_for_reductions()
    smaller = {cell: Background(own["rows"], own["weights"]) for cell, own in zip(cells, reductions, strict=True)}
    of_cell = explainer.with_reduced(smaller, shares_states=protocol != "paper")

    def reference(cell: Cell) -> Values:
        return of_cell[cell._replace(size=sizes[-1])] if protocol == "paper" else of_pool[cell.repeat]

    def on_grid(values: Sequence[Any]) -> tuple[tuple[str, ...], np.ndarray]:
        return ("method", "size", "repeat"), np.reshape(values, (len(REDUCTIONS), len(sizes), repeats))

    squared_errors, noises = zip(*(of_cell[cell].squared_error(reference(cell)) for cell in cells), strict=True)
    sampled_values = [of_cell[Cell(0, size, 0)].shap * question.unit for size in sizes]
    dataset = xr.Dataset(
        {
            "seconds": on_grid([of_cell[cell].seconds for cell in cells]),
            "reduction_seconds": on_grid([reduction["seconds"] for reduction in reductions]),
            "kernel_seconds": ("size", seconds_of_kernel),
            "shap": (("size", "state", "feature", "output"), np.array(sampled_values, np.float32)),
            "observation": (("state", "feature"), question.readings()),
        },
        {
            "method": list(REDUCTIONS),
            "size": sizes,
            "feature": list(question.groups.names),
            "output": list(question.target.output_names),
        },
        {
            "protocol": protocol,
            "episodes": episodes,
            "states": len(question.chosen),
            "largest_compared": sizes[-2] if protocol == "paper" and len(sizes) > 1 else sizes[-1],
            "goal": GOAL,
        },
    )
    tolerance_line = float(np.mean([values.spread_over_states() for values in of_pool]))
    dataset = dataset.assign(_errors_by_size(on_grid(squared_errors)[1], on_grid(noises)[1], sizes, tolerance_line))
    return _with_episode_error(dataset, of_pool, episodes)


def _played_pools(question: Question, repeats: int, episodes: int, stochastic: bool) -> list[np.ndarray]:
    seed = int(generator(question.seed, Stream.BACKGROUND_STUDY).integers(2**31))
    recorded = record(question.agent, episodes * repeats, seed, policy_mode(stochastic))
    steps = question.as_pool(recorded)
    return [steps.rows[steps.episode_or_block // episodes == repeat] for repeat in range(repeats)]


def _resampled_pools(question: Question, repeats: int) -> tuple[list[np.ndarray], int]:
    """Bootstrap samples of the background's episodes, and how many episodes each has."""
    blocks = rows_by_block(question.pool.blocks)
    draws = generator(question.seed, Stream.BACKGROUND_STUDY).integers(len(blocks), size=(repeats, len(blocks)))
    return [question.pool.rows[np.concatenate([blocks[index] for index in draw])] for draw in draws], len(blocks)


def _thinned(pool: np.ndarray, most: int, seed: int) -> np.ndarray:
    """One row from each of `most` equal stretches, so that every episode keeps its share."""
    if len(pool) <= most:
        return pool
    places = (np.arange(most) + generator(seed, Stream.BACKGROUND_STUDY).random(most)) / most
    return pool[(places * len(pool)).astype(int)]


def _errors_by_size(
    squared_errors: np.ndarray, noises: np.ndarray, sizes: list[int], tolerance_line: float
) -> dict[str, Any]:
    """From arrays (method, size, repeat)."""
    resolution = np.sqrt(RESOLUTION * noises.mean(2))
    typical = np.sqrt(squared_errors.mean(2).clip(0))
    measurable = (typical > resolution) & (typical > 1e-7)
    laws = [_power_law(np.array(sizes)[own], errors[own]) for errors, own in zip(typical, measurable, strict=True)]

    def sufficient_size(errors: np.ndarray) -> int:
        """The smallest size from which on all are good enough, or 0 if there is none."""
        good = errors <= SUFFICIENT * tolerance_line
        return next((size for index, size in enumerate(sizes) if good[index:].all()), 0)

    return {
        "rmse": (("method", "size", "repeat"), np.sqrt(squared_errors.clip(0))),
        "resolution": (("method", "size"), resolution),
        "exponent": ("method", [exponent for exponent, _ in laws]),
        "coefficient": ("method", [coefficient for _, coefficient in laws]),
        "sufficient_size": ("method", [sufficient_size(errors) for errors in typical]),
        "tolerance_line": tolerance_line,
    }


def _power_law(sizes: np.ndarray, errors: np.ndarray) -> tuple[float, float]:
    """The exponent and the coefficient of error = coefficient · size ** exponent."""
    if len(sizes) < 2:
        return np.nan, np.nan
    slope, intercept = np.polyfit(np.log(sizes), np.log(errors), 1)
    return slope, np.exp(intercept)


def _with_episode_error(dataset: xr.Dataset, of_pool: list[Values], episodes: int) -> xr.Dataset:
    """Each of two independent backgrounds has half of the variance of their difference."""
    pairs = [first.squared_error(second) for first, second in itertools.combinations(of_pool, 2)]
    measured, noise = np.mean(pairs, axis=0) / 2
    variance = max(measured, RESOLUTION * noise)
    needed = max(episodes, int(np.ceil(episodes * variance / GOAL**2)))
    dataset = dataset.assign(episode_error=np.sqrt(variance), episodes_needed=needed)
    return dataset.assign_attrs(episode_error_is_bound=int(variance > measured))
