"""Minari datasets, read by Minari itself."""

import json
from pathlib import Path

import numpy as np

from rlshap.errors import RlshapError, require
from rlshap.logs.arrays import ArrayLog
from rlshap.spaces.layout import Layout, Observation


def minari_folder(path: Path) -> Path | None:
    """The folder with the dataset's metadata.json, if the path is a Minari dataset or its HDF5 file."""
    candidates = (path / "data", path) if path.is_dir() else (path.parent,) if path.suffix == ".hdf5" else ()
    return next((folder for folder in candidates if (folder / "metadata.json").is_file()), None)


def read_minari(folder: Path) -> ArrayLog:
    """An episode has one more observation than actions. The last one, on which nothing was done, is left out."""
    from minari.dataset.minari_storage import MinariStorage

    metadata = json.loads((folder / "metadata.json").read_bytes())
    if not {"observation_space", "action_space"} <= metadata.keys():
        # Minari would make the environment that the file names, and so run whatever code that is.
        raise RlshapError(f"{folder} does not store its spaces. Save the dataset again with a current Minari.")
    if metadata.get("data_format") != "hdf5":
        require("pyarrow", "logs")
    storage = MinariStorage.read(folder)
    episodes = list(storage.get_episodes(range(storage.total_episodes)))
    if not episodes:
        raise RlshapError(f"The Minari dataset in {folder} has no episodes. Give one that has some.")
    lengths = [len(episode["rewards"]) for episode in episodes]

    def joined(name: str, layout: Layout) -> list[np.ndarray]:
        """One array per part of the space."""
        return [
            np.concatenate(
                [part.pick(episode[name])[:length] for episode, length in zip(episodes, lengths, strict=True)]
            )
            for part in layout.parts
        ]

    layout = Layout.of_space(storage.observation_space)
    observations: Observation = layout.nest(joined("observations", layout))
    actions = np.hstack(
        [part.reshape(len(part), -1) for part in joined("actions", Layout.of_space(storage.action_space))]
    )
    return ArrayLog(observations, actions, np.repeat(np.arange(len(lengths)), lengths))
