"""Recorded episodes as a Dataset."""

import numpy as np
import xarray as xr

from rlshap.agent import Agent
from rlshap.execution.resources import compute
from rlshap.rollouts.play import check_playable, episode_seeds, play, policy_name


def collect(
    agent: Agent, *, episodes: int = 10, seed: int = 0, stochastic: bool = False, workers: int | None = None
) -> xr.Dataset:
    """Play whole episodes and record every step. Different seeds give different episodes.

    Gives `observation(step, feature)`, `action(step, output)` and `reward(step)`, with the coordinates
    `episode_index(step)` and `time(step)`; and `episode_return`, `length`, `terminated` and `seed` of each
    episode. `context(step, context_item)` holds the masks or memory of an agent that has them.
    """
    check_playable(agent)
    seeds = episode_seeds(seed, episodes)
    with compute(workers=workers):
        played = play(agent, seeds, policy=policy_name(stochastic), record=True)
    width, lengths = agent.layout.width, played["length"]
    dataset = xr.Dataset(
        {
            "observation": (("step", "feature"), played["rows"][:, :width]),
            "action": (("step", "output"), played["action"]),
            "reward": ("step", played["reward"]),
            "episode_return": ("episode", played["return"]),
            "length": ("episode", lengths),
            "terminated": ("episode", played["terminated"]),
            "seed": ("episode", seeds),
        },
        {
            "feature": list(agent.feature_names),
            "output": list(agent.action_names),
            "episode": np.arange(episodes),
            "episode_index": ("step", np.repeat(np.arange(episodes), lengths)),
            "time": ("step", np.concatenate([np.arange(length) for length in lengths])),
        },
        {"policy": policy_name(stochastic)},
    )
    if agent.actor.context:
        dataset["context"] = ("step", "context_item"), played["rows"][:, width:]
    return dataset
