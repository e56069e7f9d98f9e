"""`read_log`: a file of logged steps as the Dataset that `collect` would have made."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rlshap.agents.agent import Agent
from rlshap.agents.layout import Layout, checked_names
from rlshap.errors import RlshapError, reading
from rlshap.logs.arrays import ENDS, EPISODES, is_minari, read_minari, read_numpy, read_parquet
from rlshap.logs.delimited import read_delimited
from rlshap.progress import announce

MOST_BYTES = 2**32
ACTION = re.compile(r"(action|act)s?([_ .\[]+\w+\]?|\d+)?|a_?\d+")
BOOKKEEPING = re.compile(rf"|unnamed: ?\d+|index|#|steps?|time_?step|timestamp|date(time)?|rewards?|{'|'.join(ENDS)}")
CLOCKS = ("t", "time")  # left out only if the agent has no room for them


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
    with reading(file, "a log"):
        if is_minari(file) or suffix in (".npy", ".npz"):
            observations, actions, episode = read_minari(file) if is_minari(file) else read_numpy(file, keys)
            rows, names = _from_arrays(observations, layout, file)
        elif suffix in (".parquet", ".pq", ".csv", ".tsv", ".txt", ".dat", ".log"):
            table = read_parquet(file) if suffix in (".parquet", ".pq") else read_delimited(file)
            rows, names, actions, episode = _from_table(
                table, agent if layout else None, columns, episode_column, action_columns, file
            )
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


def _from_table(
    table: pd.DataFrame, agent: Agent | None, columns: Any, episode_column: str | None, action_columns: Any, file: Path
) -> tuple[np.ndarray, Sequence[str] | None, np.ndarray | None, np.ndarray | None]:
    header = [str(name) for name in table.columns]
    plain = [" ".join(name.lower().split()) for name in header]

    def find(names: Sequence[str]) -> list[int]:
        places = []
        for name in names.split(",") if isinstance(names, str) else names:
            exact = [place for place, found in enumerate(header) if found == name.strip()]
            places += (
                matches := exact or [place for place, found in enumerate(plain) if found == name.strip().lower()]
            )
            if len(matches) != 1:
                raise RlshapError(
                    f"{file} has {len(matches)} columns called {name!r}. Its columns are: {', '.join(header)}."
                )
        return places

    episodes = (
        find([episode_column])
        if episode_column
        else [i for i, name in enumerate(plain) if name.replace(" ", "_") in (*EPISODES, "ep")][:1]
    )
    if columns is None and agent and all(name.lower() in plain for name in agent.feature_names):
        columns = agent.feature_names
    features = find(columns) if columns is not None else None
    spare = [place for place in range(len(header)) if place not in [*episodes, *(features or [])]]
    spare = [place for place in spare if not _is_text(table.iloc[:, place])]
    actions = find(action_columns) if action_columns is not None else [i for i in spare if ACTION.fullmatch(plain[i])]
    if features is None:
        features = [place for place in spare if not _is_bookkeeping(plain[place], plain)]
        if agent and len(features) == agent.layout.width and action_columns is None:
            actions = [place for place in actions if plain[place].startswith("act")]  # a1 is a feature after all
        features = [place for place in features if place not in actions]
        if agent and len(features) > agent.layout.width:
            features = [place for place in features if plain[place] not in CLOCKS]
        if features[:1] == [0] and _counts(table.iloc[:, 0]) and not (agent and len(features) == agent.layout.width):
            features = features[1:]
    roles = {
        "actions": actions,
        "episode": episodes,
        "left out": sorted({*range(len(header))} - {*features, *actions, *episodes}),
    }
    told = "".join(
        f"; {role}: {', '.join(header[i] or 'the index' for i in places)}" for role, places in roles.items() if places
    )
    announce(f"{file.name} has {len(table):,} steps of {len(features)} features{told}.")
    if agent and len(features) != agent.layout.width:
        raise RlshapError(
            f"The agent takes {agent.layout.width} inputs, but {file} has {len(features)} feature columns "
            f"({', '.join(header[place] for place in features[:40])}). Name them in the agent's order with "
            "--columns (columns=)."
        )
    numbers = table.iloc[:, [*features, *actions]].apply(pd.to_numeric, errors="coerce").to_numpy(float)
    missing = np.hstack([~np.isfinite(numbers), table.iloc[:, episodes].replace("", np.nan).isna().to_numpy(bool)])
    if missing.any():
        row, place = np.argwhere(missing)[0]
        where = f"row {row}" if table.index[0] == 0 else f"line {table.index[row]} (data row {row})"
        raise RlshapError(
            f"In {file}, {where}, column {header[[*features, *actions, *episodes][place]]} is missing, "
            "infinite or not a number. "
            "Mend or drop that row, or choose the columns with --columns (columns=); nothing is filled in."
        )
    episode = table.iloc[:, episodes[0]].to_numpy() if episodes else None
    if episode is None and (ends := [place for place in spare if plain[place] in ENDS]):
        episode = np.concatenate(
            [[0], (table.iloc[:-1, ends].apply(pd.to_numeric, errors="coerce") > 0).any(axis=1).cumsum()]
        )
    names = [header[place] for place in features]
    named = None if all(name.isdigit() for name in names) else checked_names(names, len(names), "column")
    return numbers[:, : len(features)], named, numbers[:, len(features) :] if actions else None, episode


def _is_text(column: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(column) and bool(
        pd.to_numeric(column[:1000], errors="coerce").isna().all()
    )


def _is_bookkeeping(name: str, header: list[str]) -> bool:
    return bool(BOOKKEEPING.fullmatch(name)) or (name.startswith("next_") and name[5:] in header)


def _counts(column: pd.Series) -> bool:
    values = pd.to_numeric(column, errors="coerce").to_numpy(float)
    return len(values) > 2 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())
