"""Whatever users give as states, background or reference, as checked rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rlshap.agent import Agent
from rlshap.blocks import stretches
from rlshap.errors import RlshapError
from rlshap.loaders.load import as_agent

MOST_ROWS = 20_000_000


@dataclass(frozen=True)
class Steps:
    """Rows (step, input). `episode` labels episodes if `labelled`, else blocks of rows.

    `whole` says that no step of those episodes is missing. `header` is None unless the columns came with
    names that are not the agent's.
    """

    rows: np.ndarray
    episode: np.ndarray
    labelled: bool
    whole: bool
    context: np.ndarray | None = None
    header: tuple[str, ...] | None = None
    logged_actions: np.ndarray | None = None

    @property
    def blocks(self) -> np.ndarray:
        """What to resample: episodes, or the stretches of a single one."""
        return self.episode if np.ptp(self.episode) else stretches(len(self.rows))


def agent_and_steps(source: Any, data: Any, what: str, *, others: Any = None) -> tuple[Agent, Steps]:
    """An agent without names of its own takes the data's. `others` shows the shape if `data` is one observation."""
    values, header = _unwrap(data, what)
    example = _unwrap(others, "background rows")[0] if others is not None else values
    agent = as_agent(source, example if _depth(values) == _depth(example) - 1 and _is_one(values, example) else values)
    if (
        header
        and not agent.layout.named
        and len(header) == agent.layout.width
        and set(header) != set(agent.feature_names)
    ):
        agent = agent.renamed(header)
    return agent, as_steps(agent, data, what)


def _first(values: Any) -> Any:
    return next(iter(values.values()), ()) if isinstance(values, dict) else values


def _depth(values: Any) -> int:
    first = _first(values)
    return 1 + _depth(first[0]) if isinstance(first, list | tuple) and first else getattr(first, "ndim", 0)


def _is_one(values: Any, batch: Any) -> bool:
    return isinstance(values, dict) == isinstance(batch, dict) and np.shape(_first(values)) == np.shape(
        _first(batch)[0]
    )


def as_steps(agent: Agent, data: Any, what: str) -> Steps:
    """From `collect`, `read_log`, a DataFrame or an array. Named columns are put in the agent's order."""
    if (
        isinstance(data, xr.Dataset)
        and "episode" in data.coords
        and "step" in data.dims
        and "episode_index" in data.variables
    ):
        kept = np.isin(data["episode_index"], data["episode"])  # selecting episodes selects their steps
        data = data if kept.all() else data.isel(step=kept)
    values, header = _unwrap(data, what)
    rows = agent.layout.rows(values, what)
    if len(rows) > MOST_ROWS:
        raise RlshapError(f"There are {len(rows):,} {what}; the limit is {MOST_ROWS:,}. Take some of the episodes.")
    if header and (order := _matched(header, agent.feature_names, what)):
        rows, header = rows if order == sorted(order) else rows[:, order], None
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise RlshapError(
            f"The {what} hold {rows[row, column]} in row {row}, column {(header or agent.feature_names)[column]}. "
            "Mend or drop that row; nothing is filled in."
        )
    recorded = data.variables if isinstance(data, xr.Dataset) else {}
    context = np.atleast_2d(recorded["context"].values) if "context" in recorded else None
    logged = recorded["logged_action"].values.reshape(len(rows), -1) if "logged_action" in recorded else None
    if "episode_index" not in recorded:
        return Steps(rows, stretches(len(rows)), False, False, context, header, logged)
    episode = np.atleast_1d(recorded["episode_index"].values)
    whole = (
        "length" not in recorded or np.isin(np.unique(episode, return_counts=True)[1], recorded["length"].values).all()
    )
    return Steps(rows, episode, True, bool(whole), context, header, logged)


def _matched(header: tuple[str, ...], names: tuple[str, ...], what: str) -> list[int] | None:
    """The column of each name; None if the header is unrelated, so that only positions can tell."""
    if set(header) != set(names):
        header, names = (tuple(name.casefold() for name in side) for side in (header, names))
    place = {name: index for index, name in enumerate(header)}
    if len(place) == len(names) and place.keys() == set(names):
        return [place[name] for name in names]
    if moved := [name for index, name in enumerate(names) if place.get(name, index) != index]:
        raise RlshapError(
            f"The columns of the {what} ({', '.join(header[:12])}) have {moved[0]} in another place than the features "
            f"({', '.join(names[:12])}), and not all names match. Rename or reorder them."
        )
    return None


def _unwrap(data: Any, what: str) -> tuple[Any, tuple[str, ...] | None]:
    if isinstance(data, xr.Dataset):
        if "observation" not in data:
            raise RlshapError(f"The Dataset of {what} has no `observation`. Give what collect or read_log returns.")
        data = data["observation"]
    if data is None or 0 in getattr(data, "shape", ()) or (isinstance(data, list) and not data):
        raise RlshapError(f"There are no {what}: the array is empty. Give at least one observation.")
    if isinstance(data, xr.DataArray) and "feature" in data.dims:
        header = tuple(map(str, data["feature"].values)) if "feature" in data.coords else None
        return data.transpose(..., "feature").values, header
    if isinstance(data, pd.DataFrame | pd.Series):
        names = tuple(data.columns if isinstance(data, pd.DataFrame) else data.index)
        return data.to_numpy(), names if all(isinstance(name, str) for name in names) else None
    return data.detach().cpu().numpy() if hasattr(data, "detach") else data, None
