"""Logs that hold arrays: NumPy files and Minari datasets."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlshap.errors import RlshapError, require

OBSERVATIONS = ("observations", "observation", "obs", "states", "state")
ACTIONS = ("actions", "action", "acts")
EPISODES = ("episode", "episodes", "episode_id", "episode_index", "episode_ids")
ENDS = ("terminals", "timeouts", "dones", "done", "terminated", "truncated", "terminations", "truncations")
Log = tuple[Any, np.ndarray | None, np.ndarray | None]
"""Observations (an array, or a dict of arrays), actions, and each step's episode."""


def read_numpy(path: Path, keys: Collection[object] = ()) -> Log:
    """`keys` are those of the agent's Dict observation, of which one may well be called `observation`."""
    loaded = np.load(path)
    if isinstance(loaded, np.ndarray):
        return loaded, None, None
    with loaded:
        arrays = {name.lower(): loaded[name] for name in loaded.files}
        original = {name.lower(): name for name in loaded.files}
        parts = {name: loaded[name] for name in loaded.files if name in keys}
    observations, actions, episode = (
        next((arrays.pop(name) for name in names if name in arrays), None)
        for names in (OBSERVATIONS, ACTIONS, EPISODES)
    )
    if episode is None:
        episode = episodes_from_ends(np.array([arrays[name].ravel() for name in ENDS if name in arrays]))
    if observations is None:  # one array, or one for each key of a Dict observation
        rest = {original[name]: array for name, array in arrays.items() if name not in (*ENDS, "reward", "rewards")}
        observations = next(iter(rest.values())) if len(rest) == 1 else rest
    return parts if keys and len(parts) == len(keys) else observations, actions, episode


def episodes_from_ends(ends: np.ndarray) -> np.ndarray | None:
    """Each step's episode, from flags (kind, step) that mark last steps."""
    return np.r_[0, (ends > 0).any(0).cumsum()[:-1]] if len(ends) else None


def is_minari(path: Path) -> bool:
    return any((folder / "metadata.json").is_file() for folder in (path / "data", path, path.parent)) and (
        path.is_dir() or path.suffix == ".hdf5"
    )


def read_minari(path: Path) -> Log:
    """Each episode has one more observation than actions; the last one, on which nothing was done, is left out."""
    folder = next(folder for folder in (path / "data", path, path.parent) if (folder / "metadata.json").is_file())
    episodes = _hdf5_episodes(folder) if (folder / "main_data.hdf5").is_file() else _arrow_episodes(folder)
    if not episodes:
        raise RlshapError(f"The Minari dataset {path} has no episodes. Give the folder that holds data/metadata.json.")
    lengths = [len(actions) for _, actions in episodes]

    def join(parts: list[Any]) -> Any:
        if isinstance(parts[0], Mapping):
            return {key: join([part[key] for part in parts]) for key in parts[0]}
        return np.concatenate([part[:length] for part, length in zip(parts, lengths, strict=True)])

    return join([e[0] for e in episodes]), join([e[1] for e in episodes]), np.repeat(np.arange(len(lengths)), lengths)


def _hdf5_episodes(folder: Path) -> list[tuple[Any, np.ndarray]]:
    import h5py

    def read(node: Any) -> Any:
        return {key: read(item) for key, item in node.items()} if isinstance(node, h5py.Group) else node[()]

    with h5py.File(folder / "main_data.hdf5") as file:
        names = sorted(file, key=lambda name: int(name.rpartition("_")[2]))
        return [(read(file[name]["observations"]), read(file[name]["actions"])) for name in names]


def _arrow_episodes(folder: Path) -> list[tuple[Any, np.ndarray]]:
    datasets, episodes = require("pyarrow.dataset", "logs"), []

    def read(cells: list[Any]) -> Any:
        return (
            {key: read([cell[key] for cell in cells]) for key in cells[0]}
            if isinstance(cells[0], dict)
            else np.array(cells)
        )

    for episode in sorted((path for path in folder.iterdir() if path.name.isdigit()), key=lambda path: int(path.name)):
        file = next(path for path in episode.iterdir() if path.suffix in (".arrow", ".parquet"))
        table = datasets.dataset(file, format=file.suffix[1:]).to_table().to_pydict()
        episodes.append((read(table["observations"]), read(table["actions"])[:-1]))  # the last action is padding
    return episodes


def read_parquet(path: Path) -> pd.DataFrame:
    """A column of vectors becomes one column an entry."""
    require("pyarrow", "logs")
    table = pd.read_parquet(path).reset_index(drop=True)
    columns: dict[str, np.ndarray] = {}
    for name, column in table.items():
        if len(column) and isinstance(column.iloc[0], np.ndarray):
            columns |= {f"{name}[{index}]": values for index, values in enumerate(np.stack(column.to_list()).T)}
        else:
            columns[str(name)] = column.to_numpy()
    return pd.DataFrame(columns)
