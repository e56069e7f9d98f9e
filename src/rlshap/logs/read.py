"""`read_log`: a file of logged steps as the Dataset that `collect` would have made."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rlshap.agent import Agent
from rlshap.errors import RlshapError, reading
from rlshap.logs.arrays import is_minari, read_minari, read_numpy, read_parquet
from rlshap.logs.delimited import read_delimited
from rlshap.logs.tables import Table, Wanted
from rlshap.spaces.layout import Layout

MOST_BYTES = 2**32


def read_log(
    path: str | os.PathLike[str],
    *,
    agent: Agent | None = None,
    columns: Sequence[str] | None = None,
    episode_column: str | None = None,
    action_columns: Sequence[str] | None = None,
) -> xr.Dataset:
    """Read CSV, Parquet, .npy, .npz or a Minari dataset.

    In a table, `episode`, `action...`, `reward`, `done`, `step` and index columns are known by their names
    and the rest are features, unless the arguments say otherwise. With `agent`, columns that bear its
    features' names are taken in its order, and a Dict observation's keys are too.

    Returns:
        `observation(step, feature)`, and if the log has them `logged_action` and `episode_index(step)`.
    """
    file = Path(path).expanduser()
    if not file.exists():
        raise RlshapError(f"The log {file} does not exist. Check the path.")
    if file.stat().st_size > MOST_BYTES:
        raise RlshapError(f"{file} is larger than the limit of {MOST_BYTES:,} bytes. Cut it to a few hundred episodes.")
    layout, suffix = agent.layout if agent and not agent.bind else None, file.suffix.lower()
    keys = {part.path[0] for part in layout.parts if part.path} if layout else set()
    wanted = Wanted(columns, episode_column, action_columns)
    with reading(file, "a log"):
        if is_minari(file) or suffix in (".npy", ".npz"):
            if any(names is not None for names in vars(wanted).values()):
                raise RlshapError(f"{file} holds arrays, which have no named columns. Leave out the column options.")
            observations, actions, episode = read_minari(file) if is_minari(file) else read_numpy(file, keys)
            rows, names = _from_arrays(observations, layout, file)
        elif suffix in (".parquet", ".pq", ".csv", ".tsv", ".txt", ".dat", ".log"):
            table = read_parquet(file) if suffix in (".parquet", ".pq") else read_delimited(file)
            rows, names, actions, episode = Table(table, file, agent, wanted).read()
        else:
            raise RlshapError(
                f"{file} is not a kind of log that rlshap reads. Give .csv, .parquet, .npy, .npz or a Minari folder."
            )
        dataset = xr.Dataset({"observation": (("step", "feature"), rows)}, {"feature": list(names)} if names else {})
        if actions is not None:
            dataset["logged_action"] = ("step", "output"), np.reshape(actions, (len(rows), -1)).astype(float)
        if episode is not None:
            dataset.coords["episode_index"] = "step", (labels := pd.factorize(np.ravel(episode))[0])
            dataset["length"] = "episode", np.bincount(labels)
            dataset.coords["episode"] = np.arange(labels.max() + 1)
    for name, values in dataset.data_vars.items():
        if not values.size:
            raise RlshapError(f"{file} holds no steps or no features. Give one row a step, and one column a feature.")
        if not np.isfinite(values.values).all():
            row, column = np.argwhere(~np.isfinite(values.values))[0]
            raise RlshapError(
                f"Row {row}, column {column} of the {name}s in {file} is missing or infinite. Mend or drop that row."
            )
    return dataset


def _from_arrays(observations: Any, layout: Layout | None, file: Path) -> tuple[np.ndarray, Sequence[str] | None]:
    if isinstance(observations, dict) and not (layout and layout.parts[0].path):
        raise RlshapError(
            f"{file} holds the arrays {', '.join(observations) or '(none)'}. Call the one with the observations "
            "`observations`, or pass the agent whose Dict keys they are."
        )
    return (layout or Layout.of_batch(observations)).rows(observations, f"observations in {file}"), None
