"""Can a new agent learn to do without a feature? Figure 6 of the paper."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from rlshap.agent import Agent
from rlshap.rollouts.play import episode_seeds, play


def retrained_returns(full: Agent, without: Mapping[str, Agent], *, episodes: int = 100, seed: int = 0) -> xr.Dataset:
    """`episode_return(feature, episode)` of the agents trained without each feature.

    `full_return(episode)` is that of an agent trained the same way with all features: the fair yardstick
    where the retrained agents' algorithm or budget is not the explained agent's.
    """
    seeds = episode_seeds(seed, episodes)
    returns = np.array([play(agent, seeds, label="Evaluating")["return"] for agent in (full, *without.values())])
    return xr.Dataset(
        {
            "episode_return": (("feature", "episode"), returns[1:]),
            "full_return": ("episode", returns[0]),
            "seed": ("episode", seeds),
        },
        {"feature": list(without)},
        {"algorithm": full.algorithm},
    )
