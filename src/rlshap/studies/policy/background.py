"""How much background is enough? Section 4 of the paper."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from rlshap.blocks import members_of
from rlshap.errors import RlshapError, check_choice, check_count
from rlshap.execution.parallel import run_tasks
from rlshap.execution.progress import bar
from rlshap.execution.resources import Arrays, resources
from rlshap.explanation.backgrounds import REDUCTIONS, reduce_rows
from rlshap.explanation.engine import Problem
from rlshap.explanation.question import Question, pose
from rlshap.rollouts.blindfolds import PROTOCOLS
from rlshap.rollouts.collect import collect
from rlshap.rollouts.steps import as_steps
from rlshap.spaces.groups import discrete_inputs

SIZES = (1, 5, 10, 20, 50, 100, 1000)
SUFFICES = 0.5  # of the tolerance line: our reading of the paper's "substantially smaller"
NOISE_KNOWN_TO = 0.2  # the estimator's variance is itself estimated, so less than this share of it is lost in it
GOAL = 0.01  # for the error that comes from having only these episodes

Cell = tuple[int, int, int]  # method, size and repeat
Values = dict[str, Any]


def check_settings(sizes: Sequence[int], repeats: int, protocol: str) -> None:
    check_choice("protocol", protocol, PROTOCOLS)
    check_count("repeats", repeats, 2, 100)
    for size in list(sizes) or [0]:
        check_count("a background size", size)


def background_study(
    agent: Any,
    states: Any,
    *,
    background: Any = None,
    sizes: Sequence[int] = SIZES,
    repeats: int = 5,
    episodes: int = 10,
    n_states: int = 50,
    protocol: str = "default",
    seed: int = 0,
    stochastic: bool = False,
    target: str | None = None,
    groups: Any = None,
    ignore_checks: bool = False,
) -> xr.Dataset:
    """`rmse(method, size, repeat)` of the values from a reduced background, in units of σ_a.

    Each repeat plays its own `episodes`; if `background` is a log or an array, it resamples that. The
    reference is the repeat's whole pool, or with `protocol="paper"` the largest size of the same method,
    and then centres may hold fractions of discrete inputs. The estimator's variance is subtracted; errors
    below `resolution` are lost in its noise. The other options are as in `explain` and `collect`.
    """
    check_settings(sizes, repeats, protocol)
    sizes = sorted(set(map(int, sizes)))
    question = pose(
        agent,
        states,
        states if background is None else background,
        seed=seed,
        n_states=n_states,
        target=target,
        groups=groups,
        ignore_checks=ignore_checks,
    )
    pools, episodes = _pools(question, background, repeats, episodes, seed, stochastic)
    cells = [(m, size, repeat) for m in range(len(REDUCTIONS)) for size in sizes for repeat in range(repeats)]
    shape, (runs, whole) = (len(REDUCTIONS), len(sizes), repeats), _measure(question, pools, cells, seed, protocol)
    references = [runs[m, sizes[-1], repeat] if protocol == "paper" else whole[repeat] for m, _, repeat in cells]
    squared, noise = np.array([_squared_error(runs[c], r) for c, r in zip(cells, references, strict=True)]).T.reshape(
        2, *shape
    )
    rmse, resolution = np.sqrt(squared.clip(0)), np.sqrt(NOISE_KNOWN_TO * noise.mean(2))
    apart, blur = np.mean([_squared_error(whole[i], whole[j]) for i in range(repeats) for j in range(i)], axis=0) / 2
    between = max(apart, NOISE_KNOWN_TO * blur)
    line = np.mean([np.sqrt((run["shap"].var(0) - (run["stderr"] ** 2).mean(0)).clip(0)).mean() for run in whole])
    typical = np.sqrt(squared.mean(2).clip(0))
    fits = np.array(
        [_power_law(np.array(sizes), row, row > floor) for row, floor in zip(typical, resolution, strict=True)]
    )
    enough = [next((size for i, size in enumerate(sizes) if (row[i:] <= SUFFICES * line).all()), 0) for row in typical]
    shown = sizes[-2] if protocol == "paper" and len(sizes) > 1 else sizes[-1]
    grid, by_method = ("method", "size", "repeat"), ("method", "size")
    return xr.Dataset(
        {
            "rmse": (grid, rmse),
            "resolution": (by_method, resolution),
            "seconds": (grid, np.reshape([runs[cell]["seconds"] for cell in cells], shape)),
            "reduction_seconds": (grid, np.reshape([runs[cell]["reduction_seconds"] for cell in cells], shape)),
            "kernel_seconds": ("size", _kernel_seconds(question, pools[0], sizes)),
            "exponent": ("method", fits[:, 0]),
            "coefficient": ("method", fits[:, 1]),
            "sufficient_size": ("method", enough),
            "tolerance_line": line,
            "episode_error": np.sqrt(between),
            "episodes_needed": max(episodes, int(np.ceil(episodes * between / GOAL**2))),
            "shap": (
                ("size", "state", "feature", "output"),
                np.array([runs[0, size, 0]["shap"] * question.unit for size in sizes], "f4"),
            ),
            "observation": (("state", "feature"), question.groups.means(question.steps.rows[question.chosen])),
        },
        {
            "method": list(REDUCTIONS),
            "size": sizes,
            "feature": list(question.groups.names),
            "output": list(question.target.outputs),
        },
        {
            "protocol": protocol,
            "episodes": episodes,
            "states": len(question.chosen),
            "largest_compared": shown,
            "goal": GOAL,
            "episode_error_is_bound": int(between > apart),
        },
    )


def _measure(
    question: Question, pools: list[np.ndarray], cells: list[Cell], seed: int, protocol: str
) -> tuple[dict[Cell, Values], list[Values]]:
    """The values under each reduced background, and under each whole pool."""
    discrete = discrete_inputs(question.agent.layout, pools[0]) & (protocol != "paper")

    def reduce(cell: Cell) -> Arrays:
        import sklearn.cluster  # noqa: F401 (not part of the time)

        (method, size, repeat), rng, start = cell, np.random.default_rng([seed, *cell]), time.perf_counter()
        rows, weights = reduce_rows(pools[repeat], REDUCTIONS[method], size, discrete, rng)
        return {"rows": rows, "weights": weights, "seconds": np.array(time.perf_counter() - start)}

    reduced, runs, whole = run_tasks(reduce, cells, label="Clustering", identity=(pools, seed, protocol)), {}, []
    with bar("Background study", len(cells) + len(pools), show=resources().progress) as advance:
        for cell, given in zip(cells, reduced, strict=True):
            values = _values(question, given["rows"], given["weights"], (seed, 3, *cell))
            runs[cell] = values | {"reduction_seconds": given["seconds"]}
            advance(1)
        for repeat, pool in enumerate(pools):
            whole.append(_values(question, pool, np.full(len(pool), 1 / len(pool)), (seed, 4, repeat)))
            advance(1)
    return runs, whole


def _pools(
    question: Question, background: Any, repeats: int, episodes: int, seed: int, stochastic: bool
) -> tuple[list[np.ndarray], int]:
    agent, rng = question.agent, np.random.default_rng([seed, 3])
    if agent.env is not None and (background is None or (isinstance(background, xr.Dataset) and "seed" in background)):
        collected = collect(agent, episodes=episodes * repeats, seed=int(rng.integers(2**31)), stochastic=stochastic)
        played = as_steps(agent, collected, "episodes")
        return [played.rows[played.episode // episodes == repeat] for repeat in range(repeats)], episodes
    if background is None:
        raise RlshapError("This agent has no environment to play episodes in. Pass background= to resample a log.")
    rows, members = question.pool.rows, members_of(question.pool.blocks)
    draws = rng.integers(len(members), size=(repeats, len(members)))
    return [rows[np.concatenate([members[index] for index in draw])] for draw in draws], len(members)


def budget_for(rows: int, states: int, features: int) -> float:
    """Policy evaluations a state. Larger backgrounds have smaller errors to measure, and few states share little."""
    return float(np.clip(40 * rows, 1000, 6000)) * max(1, (1000 / states) ** 0.4) * max(1, features / 100)


def _values(question: Question, rows: np.ndarray, weights: np.ndarray, seed: tuple[int, ...]) -> Values:
    """Values in units of σ_a, about as precise as a background of this size deserves."""
    budget = budget_for(len(rows), len(question.chosen), len(question.groups))
    tolerance = max(0.004, 0.05 / np.sqrt(len(rows)))
    problem = Problem(
        question.target.function, rows, weights, question.groups.owner, question.unit, seed, tolerance, budget
    )
    start = time.perf_counter()
    solved = problem.solve(question.inputs, question.identity)
    scaled = {key: (solved[key] / question.unit).astype(np.float32) for key in ("shap", "stderr")}
    return scaled | {"seconds": time.perf_counter() - start}


def _squared_error(run: Values, reference: Values) -> tuple[float, float]:
    """The mean squared difference without the estimator's variance, and that variance."""
    if run is reference:
        return 0.0, 0.0
    noise = float((run["stderr"] ** 2 + reference["stderr"] ** 2).mean())
    return float(((run["shap"] - reference["shap"]) ** 2).mean()) - noise, noise


def _power_law(sizes: np.ndarray, errors: np.ndarray, usable: np.ndarray) -> tuple[float, float]:
    """Exponent and coefficient of error = coefficient · size ** exponent."""
    if (usable := usable & (errors > 1e-7)).sum() < 2:
        return np.nan, np.nan
    slope, intercept = np.polyfit(np.log(sizes[usable]), np.log(errors[usable]), 1)
    return slope, np.exp(intercept)


def _kernel_seconds(question: Question, pool: np.ndarray, sizes: Sequence[int]) -> list[float]:
    """What plain KernelSHAP would take for all the states; timed on a few states and at most 100 rows."""
    plain, seconds = replace(question.problem((0, 4)), method="kernel"), []
    for size in np.minimum(sizes, len(pool)):
        rows, states = (
            pool[:: max(1, len(pool) // min(size, 100))][: min(size, 100)],
            question.inputs[: max(2, 60 // size)],
        )
        problem, start = replace(plain, background=rows, weights=np.full(len(rows), 1 / len(rows))), time.perf_counter()
        problem.solve_batch(0, states)
        seconds.append((time.perf_counter() - start) * size / len(rows) * len(question.inputs) / len(states))
    return seconds
