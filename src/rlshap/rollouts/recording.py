"""Recorded episodes as a Dataset."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from rlshap.agent import Agent
from rlshap.execution.resources import Arrays
from rlshap.execution.seeds import episode_seeds
from rlshap.rollouts.loop import Episodes, PolicyMode
from rlshap.rollouts.play import play_together
from rlshap.rollouts.recorder import steps_to_sample


def record(
    agent: Agent, episodes: int, seed: int, policy: PolicyMode = "deterministic", *, sampled: bool = False
) -> xr.Dataset:
    """What `collect` returns, without its checks. If `sampled`, long episodes of images keep only some steps."""
    return record_sets(agent, episodes, [seed], policy, sampled=sampled)[0]


def record_sets(
    agent: Agent, episodes: int, seeds: Sequence[int], policy: PolicyMode, *, sampled: bool
) -> list[xr.Dataset]:
    """`record` for each seed. No core waits between them."""
    if not seeds:
        return []
    most = steps_to_sample(agent.layout, episodes) if sampled else None
    sets = [Episodes(episode_seeds(seed, episodes), policy=policy, record=True, most_recorded=most) for seed in seeds]
    played = play_together(agent, sets, "Playing episodes")
    return [episodes_dataset(agent, task.seeds, own, policy) for task, own in zip(sets, played, strict=True)]


def _observations(agent: Agent, rows: np.ndarray) -> np.ndarray:
    """Images of uint8 are kept as such, unless a fault has given them other values."""
    rows = rows[:, : agent.layout.width]
    if agent.layout.holds_bytes and np.array_equal(as_bytes := rows.astype(np.uint8, copy=False), rows):
        return as_bytes
    return rows


def episodes_dataset(agent: Agent, seeds: np.ndarray, played: Arrays, policy: PolicyMode) -> xr.Dataset:
    width = agent.layout.width
    lengths = played["length"]
    dataset = xr.Dataset(
        {
            "observation": (("step", "feature"), _observations(agent, played["rows"])),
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
            "episode": np.arange(len(seeds)),
            "episode_index": ("step", np.repeat(np.arange(len(seeds)), played["n_recorded"])),
            "time": ("step", played["time"]),
        },
        {"policy": policy, "agent_sha256": agent.sha256, "env": agent.environment().label},
    )
    if "healthy_rows" in played:
        dataset["healthy_observation"] = ("step", "feature"), played["healthy_rows"]
    if "executed_action" in played:
        dataset["executed_action"] = ("step", "output"), played["executed_action"]
    if agent.actor.context_size:
        dataset["context"] = ("step", "context_item"), played["rows"][:, width:].copy()
    return dataset
