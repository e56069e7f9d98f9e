"""The three ways to get Shapley values: by enumeration, by KernelSHAP, and by sampling to a tolerance."""

import math
from dataclasses import replace

import numpy as np
import torch

from rlshap.errors import RlshapError
from rlshap.shapley.budgets import is_precise
from rlshap.shapley.design import draw_design
from rlshap.shapley.estimate import Estimate
from rlshap.shapley.games import Averaged, Game, RowSubset
from rlshap.shapley.regression import Regression
from rlshap.shapley.sampler import (
    MOST_EXACT_PLAYERS,
    MOST_QUERIES,
    EnumerationIsCheaper,
    Precision,
    Sampler,
    exact_queries,
)
from rlshap.shapley.scheduler import Job, Scheduler
from rlshap.shapley.shared_sampler import sample_together
from rlshap.shapley.tuning import TUNING

NEGLIGIBLE_QUERIES = 2**14  # a game that takes no more than this to enumerate, over all states, is never sampled
TYPICAL_PILOTS_PER_JOB = 30  # only for the progress bar, until the pilot has been evaluated


def all_coalitions(n_players: int) -> np.ndarray:
    """(coalition, player): coalition i holds the players whose bits are set in i."""
    return (np.arange(2**n_players)[:, None] >> np.arange(n_players) & 1).astype(bool)


def shapley_matrix(masks: np.ndarray) -> np.ndarray:
    """(player, coalition): the matrix that maps the values v(S) of all coalitions to the Shapley values."""
    n_players = masks.shape[1]
    size = masks.sum(1, keepdims=True)
    # v(S) is added for a member, who joins |S| − 1 others, and subtracted for an outsider, who would join |S|.
    by_others = [1 / (n_players * math.comb(n_players - 1, others)) for others in range(n_players)]
    for_member = np.array([0, *by_others])
    for_outsider = np.array([*by_others, 0])
    return np.where(masks, for_member[size], -for_outsider[size]).T


def exact(game: Game, scheduler: Scheduler) -> Estimate:
    """Evaluate every coalition on every row, as the definition of the Shapley value says."""
    queries = exact_queries(game)
    if queries > MOST_QUERIES:
        raise RlshapError(
            f"Exact values for {game.n_players} features and {len(game.weights):,} rows are out of reach: the limits "
            f"are {MOST_EXACT_PLAYERS} features and {MOST_QUERIES:.0e} evaluations per state. Sample to a tolerance."
        )
    masks = all_coalitions(game.n_players)
    matrix = torch.as_tensor(shapley_matrix(masks), device=game.device)
    coalition_values = Averaged(game).payoff_function(masks, np.zeros(len(masks), int))
    scheduler.expect(game.n_states * queries)
    job = Job(lambda states: matrix @ coalition_values(states), np.arange(game.n_states), int(queries))
    (chunks,) = scheduler.run([job], game)
    values = torch.cat(chunks)
    # Rounding in float32 leaves a little of the total over. It goes to each value by its size, so zeros stay zero.
    shares = values.abs() / values.abs().sum(1, keepdim=True).clamp(min=1e-300)
    return Estimate.without_error(values + (game.totals() - values.sum(1))[:, None] * shares)


def kernel_shap(game: Game, rng: np.random.Generator, scheduler: Scheduler) -> Estimate:
    """KernelSHAP (Lundberg and Lee 2017) at the shap package's default cost: 2d + 2048 coalitions, on every row.

    The coalitions come from `draw_design`, and are at least 8d. The fit has the bias correction of `Regression`.
    """
    n_pairs = game.n_players + 1024
    if 2**game.n_players <= 2 * n_pairs + 2:
        return exact(game, scheduler)
    averaged = Averaged(game)
    regression = Regression(averaged, draw_design(averaged, max(n_pairs, 4 * game.n_players), rng))
    queries = 2 * regression.n_pairs * len(game.weights)
    scheduler.expect(game.n_states * queries)
    (chunks,) = scheduler.run([Job(regression, np.arange(game.n_states), queries)], game)
    return Estimate.concatenate(chunks).adding_up_to(game.totals())


def sampled(
    game: Game, precision: Precision, rng: np.random.Generator, scheduler: Scheduler, *, pilot_pairs: int | None = None
) -> Estimate:
    """The default. Sample until the states are precise enough, or enumerate if that costs less.

    Enumeration is for all states or none. It is chosen at once if it is tiny or costs no more than two pilots, and
    later if a plan would cost more. Sampling may prune the game's model (see `tuning`), and leaves it so.

    A sample that misses a rare row does not show that it is missing anything. So rare rows that act unlike the
    others form a game of their own, which is sampled apart, and the two results are added by their weights.
    """
    rare_rows = game.rare_rows()
    needs_split = len(rare_rows) and not _should_enumerate(game, _pilot_pairs(game, precision))
    if not (needs_split and _act_differently(game, rare_rows)):
        estimate = _sample(game, precision, rng, scheduler, pilot_pairs)
        return estimate if estimate.is_exact else estimate.adding_up_to(game.totals())
    rare = RowSubset(game, rare_rows, may_prune=False)  # these rows may wake units that all others leave off
    common = RowSubset(game, np.delete(np.arange(len(game.weights)), rare_rows), may_prune=True)

    tolerance = precision.tolerance
    rare_precision = replace(
        precision,
        tolerance=TUNING.rare_error_share * tolerance / rare.mass,
        budget=TUNING.rare_budget_share * precision.budget,
    )
    rare_estimate = _sample(rare, rare_precision, rng, scheduler, None)
    variance_spent = (rare.mass * rare_estimate.stderr / precision.unit).square().mean((1, 2)).max().nan_to_num()
    variance_left = tolerance**2 - min(float(variance_spent), (TUNING.rare_error_share * tolerance) ** 2)
    common_precision = replace(
        precision,
        tolerance=math.sqrt(variance_left) / common.mass,
        budget=(1 - TUNING.rare_budget_share) * precision.budget,
    )
    common_estimate = _sample(common, common_precision, rng, scheduler, pilot_pairs)
    both = Estimate.weighted_sum([common.mass, rare.mass], [common_estimate, rare_estimate])
    return both if both.is_exact else both.adding_up_to(game.totals())


def _act_differently(game: Game, rare_rows: np.ndarray) -> bool:
    """Whether the total, or the interactions, are much larger on these rows than on the others, in a few states.

    The interactions are measured by v(S) + v(not S) − v(all) − v(none), which is zero in an additive game.
    """
    rng = np.random.default_rng(0)  # this only chooses between two estimators of the same values
    states = np.unique(np.linspace(0, game.n_states - 1, TUNING.rare_probe_states).astype(int))
    n_pairs = max(TUNING.least_rare_probes, len(rare_rows))
    masks = rng.random((n_pairs, game.n_players)) < 0.5

    def mean_squares(rows: np.ndarray) -> torch.Tensor:
        """(total or interactions, output)"""
        everyone = np.ones_like(masks)
        part, rest, full, empty = (game.payoff_function(m, rows)(states) for m in (masks, ~masks, everyone, ~everyone))
        total = full - empty - game.totals()[states, None]
        return torch.stack([total, part + rest - full - empty]).square().mean((1, 2))

    on_rare = mean_squares(np.resize(rare_rows, n_pairs))
    on_others = mean_squares(rng.choice(np.delete(np.arange(len(game.weights)), rare_rows), n_pairs))
    rounding = 1e-10 * on_others[0]
    return not (on_rare <= TUNING.rare_variance_ratio * on_others + rounding).all()


def _sample(
    game: Game,
    precision: Precision,
    rng: np.random.Generator,
    scheduler: Scheduler,
    pilot_pairs: int | None,
) -> Estimate:
    """Unless they are exact, the values lack a term that is the same for all players."""
    pilot_pairs = max(TUNING.least_pairs_per_player * game.n_players, pilot_pairs or _pilot_pairs(game, precision))
    if _should_enumerate(game, pilot_pairs):
        return exact(game, scheduler)
    scheduler.expect(TYPICAL_PILOTS_PER_JOB * 2 * pilot_pairs * game.n_states)
    sampler = Sampler(game, precision, rng, scheduler)
    try:
        mean = sampler.run_pilot(pilot_pairs)
        variance = sampler.relative_variance(mean.estimate)
        if game.n_states > 1 and variance.isfinite().all() and not is_precise(variance):
            mean = sample_together(sampler, mean, pilot_pairs)
        sampler.top_up(mean)
    except EnumerationIsCheaper:
        game.use_exact_model()
        return exact(game, scheduler)
    return mean.estimate if sampler.rounding_error is None else mean.estimate.with_error(sampler.rounding_error)


def _pilot_pairs(game: Game, precision: Precision) -> int:
    """In pairs. The pilot must be large enough to measure the variance, and to meet unusual rows."""
    n_rows = len(game.weights)
    for_unusual_rows = game.draws_to_meet_outliers(np.arange(n_rows), precision.unit * precision.tolerance)
    return int(
        max(
            TUNING.least_pilot,
            min(TUNING.pilot_per_player * game.n_players, TUNING.most_pilot_for_players),
            TUNING.least_pilot_in_all // game.n_states,
            min(for_unusual_rows, n_rows * game.n_players, precision.budget / 4),
        )
    )


def _should_enumerate(game: Game, pilot_pairs: int) -> bool:
    """Whether there is only one player, or enumeration is tiny, or it costs no more than two pilots do."""
    return game.n_players < 2 or exact_queries(game) <= max(4 * pilot_pairs, NEGLIGIBLE_QUERIES // game.n_states)
