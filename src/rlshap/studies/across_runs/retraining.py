"""Can a new agent learn to do without a feature? This is Figure 6 of the paper."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from rlshap.agent import Agent
from rlshap.execution.seeds import episode_seeds
from rlshap.rollouts.play import play


def retrained_returns(full: Agent, without: Mapping[str, Agent], *, episodes: int = 100, seed: int = 0) -> xr.Dataset:
    """Return `episode_return` and `terminated` (feature, episode) of the agents trained without each feature.

    `full` was trained in the same way with all features. Its `full_return(episode)` is the fair yardstick where the
    algorithm or the budget of retraining is not the explained agent's.
    """
    seeds = episode_seeds(seed, episodes)
    intact, *others = (play(agent, seeds, label="Evaluating") for agent in (full, *without.values()))
    return xr.Dataset(
        {
            "episode_return": (("feature", "episode"), np.array([played["return"] for played in others])),
            "terminated": (("feature", "episode"), np.array([played["terminated"] for played in others])),
            "full_return": ("episode", intact["return"]),
            "full_terminated": ("episode", intact["terminated"]),
            "seed": ("episode", seeds),
        },
        {"feature": list(without)},
        {"algorithm": full.algorithm},
    )
