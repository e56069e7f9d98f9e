"""Which features earn the return? This gives Shapley values and interactions of the closed loop."""

import time
from typing import Any, NamedTuple

import numpy as np
import torch
import xarray as xr

from rlshap.agent import Agent, UnboundAgent
from rlshap.errors import RlshapError, check_count, check_positive
from rlshap.execution.progress import announce
from rlshap.execution.resources import compute
from rlshap.execution.seeds import EpisodeStream, Stream, episode_seeds, generator
from rlshap.phrases import duration
from rlshap.rollouts.steps import Data
from rlshap.shapley.conditional import Removal
from rlshap.shapley.estimators import all_coalitions, sampled, shapley_matrix
from rlshap.shapley.interactions import pair_indices, unexplained_shares
from rlshap.shapley.sampler import Precision
from rlshap.shapley.scheduler import Scheduler
from rlshap.spaces.groups import GroupsLike
from rlshap.studies.closed_loop.experiment import BlindingOptions, Experiment
from rlshap.studies.closed_loop.return_game import Played, ReturnGame
from rlshap.studies.statistics import mean_interval, unseen_rate

END_SEEDS = 40  # episodes of the empty and of the full coalition
LEAST_COMMON_SEEDS = 20  # for enumerating all coalitions
AVAILABLE_SEEDS = 2**18
EPISODES_PER_FEATURE = 130  # the default budget, which is about what blinding takes
MOST_FEATURES = 100
CLUSTERS = 64  # independent parts of a sample, whose spread gives the interactions' standard errors


class Values(NamedTuple):
    """Arrays (feature, output), and the number of seeds on which each feature's effect was seen."""

    shap: np.ndarray
    stderr: np.ndarray
    n_seeds: int


def explain_return(
    agent: Agent | UnboundAgent,
    *,
    reference: Data,
    seed: int = 0,
    tolerance: float = 0.01,
    max_steps: int | None = None,
    groups: GroupsLike = None,
    removal: Removal = "marginal",
    stochastic: bool = False,
    ignore_checks: bool = False,
    workers: int | None = None,
) -> xr.Dataset:
    """Share the mean return out among the features, by playing with many sets of them blinded.

    Args:
        tolerance: Sampling stops when the RMS standard error is within this share of the return's range, from no
            features to all.
        max_steps: It also stops after about this many simulator steps; by default those of 130 episodes per feature.

    The other options are as in `blind`.

    Returns:
        `shap(feature)` and `stderr`, which includes the variation between episodes. `interaction(feature, partner)`
        is positive where two features are needed together, and negative where one stands in for the other; it has
        `interaction_stderr`. `base` and `full` are the returns with no features and with all, and `base_ended_early`
        and `full_ended_early` the shares of those episodes that ended early. The same values for the number of steps
        survived carry the prefix `survival_`. `attrs["unseen_rate"]` is how frequent a failure could have been missed.
    """
    check_positive("tolerance", tolerance)
    if max_steps is not None:
        check_count("max_steps", max_steps, most=10**13)
    with compute(workers=workers):
        experiment = Experiment.set_up(agent, reference, BlindingOptions(groups, removal, stochastic, ignore_checks))
        n_features = len(experiment.groups)
        if n_features > MOST_FEATURES:
            raise RlshapError(
                f"The return game takes at most {MOST_FEATURES} features, not {n_features}. Join them with groups= "
                "(--groups joint)."
            )
        game = ReturnGame(experiment, episode_seeds(seed, AVAILABLE_SEEDS, EpisodeStream.RETURN_GAME), END_SEEDS)
        start = time.perf_counter()
        unit = _unit(game)
        budget = EPISODES_PER_FEATURE * n_features if max_steps is None else _affordable_episodes(game, max_steps, seed)
        seconds = (time.perf_counter() - start) / game.n_episodes * budget
        announce(f"The return game plays up to {budget:,} episodes, which takes about {duration(seconds)} or less.")
        is_exact = 2**n_features * LEAST_COMMON_SEEDS <= max(budget, 4 * END_SEEDS)
        values = (
            _enumerated(game, unit, tolerance, budget) if is_exact else _sampled(game, unit, tolerance, budget, seed)
        )
        constant = experiment.constant & (np.abs(values.shap[:, 0]) <= 2 * values.stderr[:, 0])

    played = game.played()
    if is_exact:  # keep only the seeds that every coalition has played
        played = Played(*(array[played.rows < values.n_seeds] for array in played))
    masks, rows, payoffs = played
    index, index_stderr = pair_indices(masks, payoffs, rows if is_exact else rows % CLUSTERS, complete=is_exact)
    index_stderr = np.maximum(
        index_stderr, _least_stderr(unit, values.n_seeds) * ~np.eye(n_features, dtype=bool)[..., None]
    )
    unexplained = unexplained_shares(masks, payoffs, _variance_between_episodes(played))

    empty_ended, full_ended = game.ends()[..., 2].mean(1)
    variables: dict[str, Any] = {
        "constant": ("feature", constant),
        "held_at": ("feature", experiment.held_at(np.eye(n_features, dtype=bool))),
        "base_ended_early": empty_ended,
        "full_ended_early": full_ended,
    }
    for output, prefix in enumerate(("", "survival_")):
        variables |= {
            f"{prefix}shap": ("feature", values.shap[:, output]),
            f"{prefix}stderr": ("feature", values.stderr[:, output]),
            f"{prefix}interaction": (("feature", "partner"), index[..., output]),
            f"{prefix}interaction_stderr": (("feature", "partner"), index_stderr[..., output]),
            f"{prefix}unexplained": ("order", unexplained[:, output]),
            f"{prefix}base": payoffs[~masks.any(1), output].mean(),
            f"{prefix}full": payoffs[masks.all(1), output].mean(),
        }
    names = list(experiment.groups.names)
    attributes = {
        "method": "exact" if is_exact else "sampled",
        "episodes": game.n_episodes,
        "steps": game.n_steps,
        "error": float(np.sqrt((values.stderr[:, 0] ** 2).mean()) / unit[0]),
        "unseen_rate": unseen_rate(values.n_seeds),
    }
    return xr.Dataset(
        variables, {"feature": names, "partner": names, "order": [1, 2]}, experiment.attributes | attributes
    )


def _unit(game: ReturnGame) -> np.ndarray:
    """The unit of each output's errors: its range from no features to all, or its noise if that is larger."""
    ends = game.ends()[..., : game.n_outputs]
    empty, full = ends.mean(1)
    unit = np.maximum(np.abs(full - empty), ends.std(1).max(0))
    return np.where(unit > 0, unit, np.maximum(np.abs(full), 1))


def _least_stderr(unit: np.ndarray, n_seeds: int) -> np.ndarray:
    """So that ±1.96 stderr holds the effect of a failure that costs the whole range, and was too rare to be met."""
    return unit * unseen_rate(n_seeds) / 1.96


def _affordable_episodes(game: ReturnGame, max_steps: int, seed: int) -> int:
    """How many more episodes the steps buy. A few coalitions and their complements show how long an episode is."""
    n_pairs = 12
    rng = generator(seed, Stream.RETURN_BUDGET)
    sizes = rng.integers(1, max(2, game.n_players), (n_pairs, 1))
    masks = rng.permuted(np.arange(game.n_players) < sizes, axis=1)
    length = game.outcomes(np.vstack([masks, ~masks]), np.tile(END_SEEDS + np.arange(n_pairs), 2))[:, 1].mean()
    episodes = int((max_steps - game.n_steps) / length)
    least = 10 * game.n_players
    if episodes < least:
        needed = game.n_steps + least * length
        raise RlshapError(
            f"max_steps={max_steps:,} is too few for {game.n_players} features. Give at least {1.1 * needed:,.0f}."
        )
    return episodes


def _enumerated(game: ReturnGame, unit: np.ndarray, tolerance: float, budget: int) -> Values:
    """Play every coalition on the same seeds, and add seeds until the error between them is small enough."""
    masks = all_coalitions(game.n_players)
    most_seeds = max(LEAST_COMMON_SEEDS, min(AVAILABLE_SEEDS, budget // len(masks)))
    n_seeds = LEAST_COMMON_SEEDS
    while True:
        payoffs = game.on_first_seeds(masks, n_seeds)[..., : game.n_outputs]
        shap, low, high = mean_interval(np.einsum("pc,cso->pos", shapley_matrix(masks), payoffs))
        # A single stderr has to serve both sides of a skewed interval, so it is taken from the longer one.
        stderr = np.maximum(np.maximum(shap - low, high - shap) / 1.96, _least_stderr(unit, n_seeds))
        excess_variance = ((stderr / unit) ** 2).mean(0).max() / tolerance**2
        if excess_variance <= 1 or n_seeds == most_seeds:
            return Values(shap, stderr, n_seeds)
        n_seeds = min(most_seeds, 8 * n_seeds, int(np.ceil(1.2 * n_seeds * excess_variance)))


def _sampled(game: ReturnGame, unit: np.ndarray, tolerance: float, budget: int, seed: int) -> Values:
    # The pilot takes most of a small budget, because the interactions need its coalitions too.
    pilot_pairs = min(budget // 2, 30 * game.n_players)
    precision = Precision(torch.from_numpy(unit), tolerance, budget)
    scheduler = Scheduler()
    estimate = sampled(game, precision, generator(seed, Stream.RETURN_DESIGN), scheduler, pilot_pairs=pilot_pairs)
    empty, full = game.ends()[..., : game.n_outputs]
    variance_of_total = (full - empty).var(0, ddof=1) / END_SEEDS
    stderr = np.sqrt(estimate.stderr[0].numpy() ** 2 + variance_of_total / game.n_players**2)
    n_seeds = scheduler.queries_done // 2
    # Each value holds an equal share of the total, which is measured on fewer seeds.
    least = np.hypot(_least_stderr(unit, n_seeds), _least_stderr(unit, END_SEEDS) / game.n_players)
    return Values(estimate.values[0].numpy(), np.maximum(stderr, least), n_seeds)


def _variance_between_episodes(played: Played) -> np.ndarray:
    """The variance of one coalition's payoffs, averaged over the sizes. It is known where a coalition was repeated."""
    masks, _, payoffs = played
    distinct, coalition, counts = np.unique(masks, axis=0, return_inverse=True, return_counts=True)
    coalition = coalition.ravel()
    freedom = np.bincount(distinct.sum(1), counts - 1)
    known = np.flatnonzero(freedom)
    variances = []
    for column in payoffs.T:
        deviations = column - (np.bincount(coalition, column) / counts)[coalition]
        squares_by_size = np.bincount(masks.sum(1), deviations**2)
        variances.append(np.interp(np.arange(len(freedom)), known, squares_by_size[known] / freedom[known]).mean())
    return np.array(variances)
