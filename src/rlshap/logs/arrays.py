"""Logs in NumPy's files."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlshap.errors import RlshapError
from rlshap.spaces.layout import Observation

OBSERVATION_NAMES = ("observations", "observation", "obs", "states", "state")
ACTION_NAMES = ("actions", "action", "acts")
EPISODE_NAMES = ("episode", "episodes", "episode_id", "episode_index", "episode_ids")
END_NAMES = ("terminals", "timeouts", "dones", "done", "terminated", "truncated", "terminations", "truncations")
REWARD_NAMES = ("reward", "rewards")


class ArrayLog(NamedTuple):
    observations: Observation
    actions: np.ndarray | None = None
    episode: np.ndarray | None = None  # a label for each step


def read_numpy(path: Path, dict_keys: Collection[object] = ()) -> ArrayLog:
    """`dict_keys` are those of the agent's Dict observation, one of which may well be called "observation"."""
    try:
        loaded = np.load(path)
        if isinstance(loaded, np.ndarray):
            return ArrayLog(loaded)
        with loaded:
            arrays = dict(loaded)
    except ValueError as error:
        if "pickle" not in str(error).lower():
            raise
        raise RlshapError(f"{path} holds Python objects, and not arrays of numbers. Save plain arrays.") from error
    by_lower_name = {name.lower(): name for name in arrays}

    def first_of(names: tuple[str, ...]) -> np.ndarray | None:
        return next((arrays[by_lower_name[name]] for name in names if name in by_lower_name), None)

    observations: Observation = first_of(OBSERVATION_NAMES)
    if dict_keys and all(key in arrays for key in dict_keys):
        observations = {key: arrays[key] for key in dict_keys}
    elif observations is None:
        known = (*ACTION_NAMES, *EPISODE_NAMES, *END_NAMES, *REWARD_NAMES)
        others = {name: array for name, array in arrays.items() if name.lower() not in known}
        observations = next(iter(others.values())) if len(others) == 1 else others
    episode = first_of(EPISODE_NAMES)
    if episode is None:
        ends = [arrays[by_lower_name[name]].ravel() for name in END_NAMES if name in by_lower_name]
        episode = episodes_from_ends(np.array(ends))
    return ArrayLog(observations, first_of(ACTION_NAMES), episode)


def episodes_from_ends(ends: np.ndarray) -> np.ndarray | None:
    """Each step's episode, from flags (kind, step) that mark last steps. None if there are no flags."""
    if not len(ends):
        return None
    return np.r_[0, (ends > 0).any(0).cumsum()[:-1]]
