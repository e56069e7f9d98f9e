"""Which features earn the return? Shapley values and interactions of the closed loop."""

import time
from typing import Any

import numpy as np
import torch
import xarray as xr

from rlshap.agent import Agent
from rlshap.errors import RlshapError, check_count, check_positive
from rlshap.execution.progress import announce, duration
from rlshap.execution.resources import compute
from rlshap.rollouts.blindfolds import blindfold_for
from rlshap.rollouts.game import ReturnGame
from rlshap.rollouts.play import episode_seeds, policy_name
from rlshap.shapley.estimate import Crew, all_coalitions, shapley_matrix
from rlshap.shapley.pairs import pair_indices, unexplained_shares
from rlshap.shapley.sampling import sample

ENDS = 40  # episodes of the empty and of the full coalition
SEEDS = 2**18
EPISODES_PER_FEATURE = 130  # the default budget: about what blinding takes
MOST_FEATURES = 100


def explain_return(
    agent: Agent,
    *,
    reference: Any,
    seed: int = 0,
    tolerance: float = 0.01,
    max_steps: int | None = None,
    groups: Any = None,
    removal: str = "marginal",
    stochastic: bool = False,
    workers: int | None = None,
) -> xr.Dataset:
    """Shapley values of the mean return, where a coalition is blinded to all other features.

    It samples until the RMS standard error is within `tolerance` of the return's range (from no features to
    all), or about `max_steps` simulator steps are spent; by default those of 130 episodes a feature.

    Returns:
        `shap(feature)` and `stderr`, which includes the variation between episodes; `interaction(feature,
        partner)`, positive where two are needed together and negative where one stands in for the other,
        with `interaction_stderr`; `unexplained(order)`; `base` and `full`. The same for the number of steps
        survived carry the prefix `survival_`.
    """
    check_positive("tolerance", tolerance)
    if max_steps is not None:
        check_count("max_steps", max_steps, most=10**13)
    fold = blindfold_for(agent, reference, groups, removal)
    players = len(fold.groups)
    if players > MOST_FEATURES:
        raise RlshapError(
            f"The return game takes at most {MOST_FEATURES} features, not {players}. Use groups= (--groups joint)."
        )
    game = ReturnGame(agent, fold, episode_seeds(seed, SEEDS, stream=3), ENDS, policy_name(stochastic))
    with compute(workers=workers):
        start, ends = time.perf_counter(), game.extremes()
        scale = np.maximum(np.abs(ends[1].mean(0) - ends[0].mean(0)), ends.std(1).max(0))
        scale = np.where(scale > 0, scale, [1, np.inf])
        episodes = EPISODES_PER_FEATURE * players if max_steps is None else _affordable(game, max_steps, seed)
        seconds = (time.perf_counter() - start) / len(game.played) * episodes
        announce(f"The return game plays up to {episodes:,} episodes, in about {duration(seconds)} or less.")
        exact = 2**players * ENDS // 2 <= max(episodes, 4 * ENDS)
        goal = game, scale, tolerance, episodes
        values, stderr = _enumerated(*goal) if exact else _sampled(*goal, seed)

    masks, rows, payoffs = game.record()
    if exact:  # only the seeds that every coalition has played
        masks, rows, payoffs = (array[np.bincount(rows)[rows] == 2**players] for array in (masks, rows, payoffs))
    index, index_error = pair_indices(masks, payoffs, rows if exact else rows % 64, complete=exact)
    unexplained = unexplained_shares(masks, payoffs, _seed_variance(masks, payoffs))
    variables: dict[str, Any] = {}
    for k, prefix in enumerate(("", "survival_")):
        variables |= {
            f"{prefix}shap": ("feature", values[:, k]),
            f"{prefix}stderr": ("feature", stderr[:, k]),
            f"{prefix}interaction": (("feature", "partner"), index[..., k]),
            f"{prefix}interaction_stderr": (("feature", "partner"), index_error[..., k]),
            f"{prefix}unexplained": ("order", unexplained[:, k]),
            f"{prefix}base": payoffs[~masks.any(1), k].mean(),
            f"{prefix}full": payoffs[masks.all(1), k].mean(),
        }
    names = list(fold.groups.names)
    spent = {
        "method": "exact" if exact else "sampled",
        "episodes": len(game.played),
        "steps": game.steps,
        "removal": removal,
    }
    reached = float(np.sqrt((stderr[:, 0] ** 2).mean()) / scale[0])
    return xr.Dataset(variables, {"feature": names, "partner": names, "order": [1, 2]}, spent | {"error": reached})


def _affordable(game: ReturnGame, steps: int, seed: int) -> int:
    """How many more episodes the budget buys, judging their length by a few coalitions and complements."""
    rng = np.random.default_rng([seed, 6])
    masks = rng.permuted(np.arange(game.players) < rng.integers(1, max(2, game.players), (12, 1)), axis=1)
    lengths = game.payoffs(np.vstack([masks, ~masks]), np.tile(ENDS + np.arange(12), 2))[:, 1]
    episodes, least = int((steps - game.steps) / lengths.mean()), 10 * game.players
    if episodes < least:
        needed = game.steps + least * lengths.mean()
        raise RlshapError(
            f"max_steps={steps:,} is too few for {game.players} features. Give at least {1.1 * needed:,.0f}."
        )
    return episodes


def _enumerated(game: ReturnGame, scale: np.ndarray, tolerance: float, episodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Every coalition on the same seeds, and more seeds until the error between them is small enough."""
    masks, seeds, most = (
        all_coalitions(game.players),
        ENDS // 2,
        max(ENDS // 2, min(SEEDS, episodes // 2**game.players)),
    )
    while True:
        per_seed = np.tensordot(shapley_matrix(masks), game.crossed(masks, seeds), 1)
        stderr = per_seed.std(1, ddof=1) / np.sqrt(seeds)
        excess = ((stderr / scale) ** 2).mean(0).max() / tolerance**2
        if excess <= 1 or seeds == most:
            return per_seed.mean(1), stderr
        seeds = min(most, int(np.ceil(1.2 * seeds * excess)))


def _sampled(
    game: ReturnGame, scale: np.ndarray, tolerance: float, episodes: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    # The pilot is most of the budget if that is small: the interactions need its coalitions too.
    pilot, rng = min(episodes // 2, 30 * game.players), np.random.default_rng([seed, 7])
    estimate = sample(game, torch.from_numpy(scale), tolerance, rng, Crew(), budget=episodes, pilot=pilot)
    total_variance = np.diff(game.extremes(), axis=0)[0].var(0, ddof=1) / ENDS
    return estimate.values[0].numpy(), np.sqrt(estimate.stderr[0].numpy() ** 2 + total_variance / game.players**2)


def _seed_variance(masks: np.ndarray, payoffs: np.ndarray) -> np.ndarray:
    """The variance between episodes of one coalition, averaged over the sizes at which one was repeated."""
    distinct, which, counts = np.unique(masks, axis=0, return_inverse=True, return_counts=True)
    means = np.stack([np.bincount(which.ravel(), column) for column in payoffs.T], 1) / counts[:, None]
    squares = np.stack([np.bincount(masks.sum(1), column) for column in ((payoffs - means[which.ravel()]) ** 2).T])
    freedom = np.bincount(distinct.sum(1), counts - 1)
    known = np.flatnonzero(freedom)
    return np.array([np.interp(np.arange(len(freedom)), known, row[known] / freedom[known]).mean() for row in squares])
