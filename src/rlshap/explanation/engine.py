"""Running an estimator on any number of states, one batch at a time."""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

import numpy as np
import torch

from rlshap.errors import RlshapError
from rlshap.execution.parallel import run_tasks
from rlshap.execution.progress import share_reporter
from rlshap.execution.resources import Arrays
from rlshap.explanation.games import GameFactory, OpenGame
from rlshap.quantiles import student_quantile
from rlshap.runtime.modules import torch_threads
from rlshap.shapley.background_error import MOST_BLOCKS, BlockShifts, measure_block_shifts, variance_between_blocks
from rlshap.shapley.conditional_game import ConditionalGame, jackknife_shifts
from rlshap.shapley.estimate import Estimate
from rlshap.shapley.estimators import exact, kernel_shap, sampled
from rlshap.shapley.games import Game
from rlshap.shapley.sampler import Precision, exact_queries
from rlshap.shapley.scheduler import Scheduler
from rlshap.shapley.strata import similarity_order
from rlshap.shapley.tuning import TUNING
from rlshap.shapley.walk_sampler import WalkResult, sampled_by_walks

Method = Literal["auto", "exact", "kernel"]
METHODS = get_args(Method)

MOST_STATES = 1024  # in a batch, within which states share their work
MOST_IMAGES = 64  # in a batch, which is what an interrupted run loses at most
FEW_IMAGE_QUERIES = 512  # for one state, up to which all coalitions are evaluated on all rows
MOST_REPLICATE_ENTRIES = 2**24  # in a batch
BACKGROUND_ERROR_SHARE = 1 / 32  # of the estimator's queries, that are spent again on the background's error
MOST_BACKGROUND_ERROR_QUERIES = 2**18


@dataclass(frozen=True)
class Population:
    """The rows that the background stands for, and the block that each was drawn in. They give its error."""

    games: GameFactory
    blocks: np.ndarray


@dataclass(frozen=True)
class Problem:
    """What to estimate, and how precisely. `tolerance` is in the unit of `games`, and `budget` in queries per state."""

    games: GameFactory
    method: Method = "auto"
    tolerance: float = 0.01
    budget: float = math.inf
    population: Population | None = None


@dataclass(frozen=True)
class Solution:
    shap: np.ndarray  # (state, feature, output)
    stderr: np.ndarray
    base: np.ndarray  # (state, output)
    prediction: np.ndarray
    estimator_variance: np.ndarray  # of each feature's importance
    background_variance: np.ndarray
    evaluations: float
    exact: bool
    cell: np.ndarray  # (state, feature): the first of the features that shared their value with this one


@dataclass(frozen=True)
class Batch:
    index: int
    states: np.ndarray

    def __str__(self) -> str:
        return f"batch {self.index} of the states"


def solve(problem: Problem, states: np.ndarray, identity: object) -> Solution:
    """`identity` names the function, for the store of finished batches."""
    games = problem.games
    entries_per_state = (1 + TUNING.replicates) * (games.feature_of_input.max() + 1) * len(games.unit)
    batch_size = int(np.clip(MOST_REPLICATE_ENTRIES // entries_per_state, 1, MOST_STATES))
    if games.coarser is not None:
        batch_size = 1 if games.background.blurred else min(batch_size, MOST_IMAGES)
    order = np.arange(len(states))
    if len(states) > batch_size and games.coarser is None:
        with torch_threads(1):
            order = similarity_order(torch.from_numpy(states))  # similar states share more work
    members = np.array_split(order, math.ceil(len(states) / batch_size))
    batches = [Batch(index, states[own]) for index, own in enumerate(members)]
    question = games.background.rows, games.background.weights, games.feature_of_input, games.unit, games.seed
    results = run_tasks(
        partial(solve_batch, problem),
        batches,
        label="Explaining",
        identity=(identity, question, problem.tolerance, problem.method, games.background.removal, games.coarser),
        threaded=True,
    )

    def by_state(key: str) -> np.ndarray:
        return np.concatenate([result[key] for result in results])[np.argsort(order)]

    def weighted_sum(key: str, power: int) -> np.ndarray:
        weights = np.array([len(own) / len(states) for own in members]) ** power
        return np.tensordot(weights, [result[key] for result in results], axes=1)

    # The batches have designs of their own, but one background, whose shifts may cancel between them.
    shifts = BlockShifts(weighted_sum("block_shift", 1), weighted_sum("block_noise", 2))
    return Solution(
        shap=by_state("shap"),
        stderr=by_state("stderr"),
        base=by_state("base"),
        prediction=by_state("prediction"),
        estimator_variance=weighted_sum("estimator_variance", 2),
        background_variance=variance_between_blocks(shifts),
        evaluations=math.fsum(result["evaluations"] for result in results),
        exact=all(result["exact"] for result in results),
        cell=by_state("cell"),
    )


def solve_batch(problem: Problem, batch: Batch) -> Arrays:
    games = problem.games
    rng = np.random.default_rng([*games.seed, batch.index])
    players = games.varying_features(batch.states)
    n_blocks = min(MOST_BLOCKS, len(np.unique(problem.population.blocks))) if problem.population else 1
    shape = len(batch.states), len(players), len(games.unit)
    result = {
        "shap": np.zeros(shape),
        "stderr": np.zeros(shape),
        "estimator_variance": np.zeros(len(players)),
        "block_shift": np.zeros((n_blocks, len(players))),
        "block_noise": np.zeros((n_blocks, len(players))),
        "exact": np.array(True),
        "cell": np.tile(np.arange(len(players)), (len(batch.states), 1)),
    }
    with games.open(batch.states, players) as opened:
        game = opened.game
        scheduler = Scheduler(game.model.parallel_map, share_reporter())
        if players.any():
            walked = _walked(problem, opened, players, rng, scheduler)
            estimate = walked.estimate if walked else _estimate(problem, game, rng, scheduler)
            if not estimate.is_finite:
                raise not_finite()
            # Importance is a mean of |φ| / unit, so to first order it is linear in φ, with these coefficients.
            coefficients = estimate.values.sign() / estimate.values.new_tensor(games.unit * len(games.unit))
            stderr = estimate.stderr.cpu().numpy()
            if problem.population and isinstance(game, ConditionalGame):
                shifts, fit_stderr = _mixture_errors(game, problem.population.blocks, coefficients, rng)
                stderr = np.hypot(stderr, fit_stderr)
            elif walked and (problem.population is None or problem.population.games is games):
                shifts = walked.shifts
            else:
                shifts = _background_shifts(problem, opened, batch.states, players, coefficients, scheduler, rng)
            if walked:
                first_in_cell = (walked.cell_of_player[:, :, None] == walked.cell_of_player[:, None]).argmax(2)
                result["cell"][:, players] = np.flatnonzero(players)[first_in_cell]
            result["shap"][:, players] = estimate.values.cpu().numpy()
            result["stderr"][:, players] = stderr
            result["estimator_variance"][players] = _importance_variance(estimate, coefficients)
            result["block_shift"][:, players], result["block_noise"][:, players] = shifts
            result["exact"] = np.array(estimate.is_exact)
        scheduler.report(1)
        return result | {
            "base": game.base.cpu().numpy(),
            "prediction": game.prediction.double().cpu().numpy(),
            "evaluations": np.array(scheduler.queries_done),
        }


def _walked(
    problem: Problem, opened: OpenGame, players: np.ndarray, rng: np.random.Generator, scheduler: Scheduler
) -> WalkResult | None:
    """The estimate for images, or None if another estimator is asked for or is cheaper."""
    games, game = problem.games, opened.game
    is_sampled = problem.method == "auto" and problem.tolerance > 0 and games.background.mixture is None
    if games.coarser is None or not is_sampled or game.n_players < 2 or exact_queries(game) <= FEW_IMAGE_QUERIES:
        return None
    precision = Precision(torch.as_tensor(games.unit, device=game.device), problem.tolerance, problem.budget)
    has_blocks = problem.population is not None and problem.population.games is games
    blocks = problem.population.blocks if problem.population and has_blocks else None
    return sampled_by_walks(game, precision, rng, scheduler, [level[players] for level in games.coarser], blocks)


def _estimate(problem: Problem, game: Game, rng: np.random.Generator, scheduler: Scheduler) -> Estimate:
    if problem.method == "exact" or problem.tolerance == 0:
        return exact(game, scheduler)
    if problem.method == "kernel":
        return kernel_shap(game, rng, scheduler)
    unit = torch.as_tensor(problem.games.unit, device=game.device)
    return sampled(game, Precision(unit, problem.tolerance, problem.budget), rng, scheduler)


def _importance_variance(estimate: Estimate, coefficients: torch.Tensor) -> np.ndarray:
    """The sampling variance of mean_state Σ_output coefficient · φ, for each player."""
    replicates = (estimate.errors * coefficients[:, None].to(estimate.errors.dtype)).sum(3).mean(0)
    return replicates.square().sum(0).cpu().numpy()


def _background_shifts(
    problem: Problem,
    opened: OpenGame,
    states: np.ndarray,
    players: np.ndarray,
    coefficients: torch.Tensor,
    scheduler: Scheduler,
    rng: np.random.Generator,
) -> BlockShifts:
    population = problem.population
    if population is None:
        return BlockShifts(np.zeros(1), np.zeros(1))
    n_queries = min(int(BACKGROUND_ERROR_SHARE * scheduler.queries_done), MOST_BACKGROUND_ERROR_QUERIES)
    same_rows = population.games is problem.games
    with nullcontext(opened) if same_rows else population.games.open(states, players) as (game, row_order):
        return measure_block_shifts(game, coefficients, population.blocks[row_order], n_queries, rng)


def _mixture_errors(
    game: ConditionalGame, blocks: np.ndarray, coefficients: torch.Tensor, rng: np.random.Generator
) -> tuple[BlockShifts, np.ndarray]:
    """What fitting the mixture to other episodes would change: the shifts of importance, and each value's error."""
    shifts = jackknife_shifts(game, blocks, rng)
    of_importance = BlockShifts(
        np.array([(shift.values * coefficients).sum(2).mean(0).cpu().numpy() for shift in shifts]),
        np.array([_importance_variance(shift, coefficients) for shift in shifts]),
    )
    of_values = BlockShifts(
        np.array([shift.values.cpu().numpy() for shift in shifts]),
        np.array([shift.stderr.square().cpu().numpy() for shift in shifts]),
    )
    # This error is itself estimated from few blocks. It is widened so that ±1.96 stderr covers 95% all the same.
    widening = student_quantile(max(1, len(shifts) - 1), 0.975) / 1.96
    return of_importance, widening * np.sqrt(variance_between_blocks(of_values))


def not_finite() -> RlshapError:
    return RlshapError(
        "The policy gave NaN or infinity for some mix of a state and a background row. Make it safe for every "
        "combination of feature values, or group the features that only make sense together (groups=)."
    )
