"""Which ranking should be believed? The return as features are blinded one after another."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from rlshap.agent import Agent
from rlshap.errors import RlshapError, check_count
from rlshap.results import aligned
from rlshap.rollouts.blindfolds import blindfold_for
from rlshap.rollouts.play import episode_seeds, play, policy_name
from rlshap.studies.statistics import mean_interval, with_interval

LEVELS = 12  # points of a curve, at most


def deletion_curves(
    agent: Agent,
    rankings: Mapping[str, xr.Dataset | xr.DataArray],
    *,
    reference: Any,
    episodes: int = 16,
    seed: int = 0,
    groups: Any = None,
    removal: str = "marginal",
    stochastic: bool = False,
) -> xr.Dataset:
    """Blind features cumulatively, least and most important first, by each ranking and at random.

    A ranking is what `importance`, `explain_return` or `blind` returns, or any score by feature. The seeds
    are of a stream that no other study uses. `kept(ranking, first, blinded)` is the share of the return
    above random play. `area(ranking)` lies between its two curves: larger is better, and a random order
    has zero. `behind(ranking)` is the paired difference from the best. Each has `_low` and `_high`.
    """
    check_count("episodes", episodes, 2)
    fold = blindfold_for(agent, reference, groups, removal)
    features = xr.DataArray(list(fold.groups.names), dims="feature")
    count, seeds = len(features), episode_seeds(seed, episodes, stream=4)
    places = [np.tile(_places(name, ranking, features), (episodes, 1)) for name, ranking in rankings.items()]
    places.append(np.random.default_rng([seed, 9]).permuted(np.tile(np.arange(count), (episodes, 1)), axis=1))
    levels = np.unique(np.linspace(0, count, min(count, LEVELS) + 1).round().astype(int))
    both_ways = np.array([[place, count - 1 - place] for place in places])
    hidden = both_ways[:, :, None] < levels[:, None, None]  # ranking, first, level, episode, feature
    jobs = np.hstack([np.tile(np.arange(episodes), hidden[..., 0, 0].size)[:, None], hidden.reshape(-1, count)])
    distinct, which = np.unique(jobs, axis=0, return_inverse=True)
    policy = policy_name(stochastic)
    played = play(agent, seeds[distinct[:, 0]], distinct[:, 1:] > 0, fold, policy=policy, label="Deletion curves")
    returns = played["return"][which.ravel()].reshape(hidden.shape[:-1])
    random = play(agent, seeds, policy="random")["return"].mean()
    kept = (returns - random) / ((returns[0, 0, 0].mean() - random) or np.nan)
    gaps = kept[:, 0] - kept[:, 1]
    areas = ((gaps[:, 1:] + gaps[:, :-1]) / 2 * (np.diff(levels) / count)[:, None]).sum(1)
    curves = ("ranking", "first", "blinded")
    return xr.Dataset(
        {"episode_return": ((*curves, "episode"), returns), "seed": ("episode", seeds), "random_return": ((), random)}
        | with_interval("kept", curves, mean_interval(kept))
        | with_interval("area", "ranking", mean_interval(areas))
        | with_interval("behind", "ranking", mean_interval(areas[areas.mean(1).argmax()] - areas)),
        {"ranking": [*rankings, "random"], "first": ["least important", "most important"], "blinded": levels},
    )


def _places(name: str, ranking: xr.Dataset | xr.DataArray, features: xr.DataArray) -> np.ndarray:
    """Each feature's place, from the least important."""
    dataset = aligned(
        ranking.to_dataset(name="importance") if isinstance(ranking, xr.DataArray) else ranking, features, name
    )
    if "importance" in dataset or "shap" in dataset:
        score = dataset["importance" if "importance" in dataset else "shap"]
    elif "episode_return" in dataset:
        score = -dataset["episode_return"].mean("episode")
    else:
        score = xr.DataArray()
    if score.dims != ("feature",):
        raise RlshapError(f"{name} is not a ranking. Give what importance, explain_return or blind returns.")
    return np.argsort(np.argsort(score.values, kind="stable"))
