"""Whatever users give as states, background or reference, as checked rows."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from rlshap.agent import Agent, UnboundAgent
from rlshap.blocks import consecutive_blocks, position_in_episode, previous_rows, rows_by_block
from rlshap.errors import RlshapError
from rlshap.loaders.load import as_agent
from rlshap.phrases import place_text
from rlshap.spaces.clocks import is_clock
from rlshap.spaces.layout import Observation

MOST_ROWS = 20_000_000
PER_STEP = ("rows", "episode", "context", "logged_actions", "segment", "row", "timestamp", "overridden")

Data = Any
"""What `collect` or `read_log` returns, a DataFrame with one column per input, or a batch of observations."""


@dataclass(frozen=True)
class Steps:
    """Observations as `rows` (step, input), with what else the data says about each step."""

    rows: np.ndarray
    episode: np.ndarray | None = None  # the label of each step's episode
    whole_episodes: bool = False  # whether no step of those episodes is missing
    time: np.ndarray | None = None  # each step's number within its episode
    context: np.ndarray | None = None
    foreign_header: tuple[str, ...] | None = None  # the columns' names, if they are not the agent's
    logged_actions: np.ndarray | None = None
    header: tuple[str, ...] | None = None  # the data's own names for the inputs, in the agent's order
    action_columns: ActionColumns | None = None
    segment: np.ndarray | None = None  # the label of each step's run of steps, which a gap in time or an episode ends
    row: np.ndarray | None = None  # each step's row in its log
    timestamp: np.ndarray | None = None
    overridden: np.ndarray | None = None  # whether something other than the policy acted in each step

    @property
    def episode_or_block(self) -> np.ndarray:
        """Each step's episode. Where the data has no episodes, blocks of consecutive rows stand in for them."""
        return consecutive_blocks(len(self.rows)) if self.episode is None else self.episode

    @property
    def blocks(self) -> np.ndarray:
        """What to resample: episodes if there are several, and otherwise blocks of consecutive rows."""
        several = self.episode is not None and np.ptp(self.episode) > 0
        return self.episode_or_block if several else consecutive_blocks(len(self.rows))

    @property
    def step_numbers(self) -> np.ndarray:
        if self.time is not None:
            return self.time
        return position_in_episode(self.sequence)

    @property
    def sequence(self) -> np.ndarray:
        """The label of the steps within which `step_numbers` count: the episode, or else the segment."""
        return self.segment_or_episode if self.episode is None else self.episode

    @property
    def segment_or_episode(self) -> np.ndarray:
        known = self.episode if self.segment is None else self.segment
        return np.zeros(len(self.rows), int) if known is None else known

    @cached_property
    def previous(self) -> np.ndarray:
        """For each step, the index of the step just before it, or −1 if the data lacks that."""
        return previous_rows(self.segment_or_episode, self.step_numbers)

    @property
    def row_numbers(self) -> np.ndarray:
        return np.arange(len(self.rows)) if self.row is None else self.row

    @property
    def by_policy(self) -> np.ndarray:
        """For each step, whether the policy acted in it, as far as is known."""
        return np.ones(len(self.rows), bool) if self.overridden is None else ~self.overridden

    def place(self, index: int) -> str:
        """Such as "row 812 (14:30:20)", for a message."""
        return place_text(self.row_numbers[index], None if self.timestamp is None else self.timestamp[index])

    def take(self, chosen: np.ndarray) -> Steps:
        """Only these steps."""
        per_step: dict[str, Any] = {name: getattr(self, name) for name in PER_STEP} | {"time": self.step_numbers}
        return replace(self, **{name: values[chosen] for name, values in per_step.items() if values is not None})


class ActionColumns(NamedTuple):
    """How a log's actions were written, and which `shift`, `scale` and `offset` have been undone."""

    names: tuple[str, ...] | None
    rounding: np.ndarray
    shift: np.ndarray
    scale: np.ndarray
    offset: np.ndarray


class _Table(NamedTuple):
    values: Observation
    header: tuple[str, ...] | None


def agent_and_steps(
    source: Any, data: Data, what: str, *, background: Data = None, keep_bytes: bool = False
) -> tuple[Agent, Steps]:
    """The agent, bound to this data if need be, and the data as Steps. `what` names the data in messages.

    An agent without names of its own takes the data's. If `data` is a single observation, `background` shows
    what a batch looks like.
    """
    values, header = _unwrap(data, what)
    loaded = as_agent(source)
    if isinstance(loaded, UnboundAgent):
        if isinstance(data, pd.DataFrame):
            _refuse_clocks(data, what)
        if background is not None and _is_one_of(values, batch := _unwrap(background, "background rows").values):
            values = batch
    agent = loaded.bound(values)
    takes_names = header and not agent.layout.named and len(header) == agent.layout.width
    if header and takes_names and set(header) != set(agent.feature_names):
        agent = agent.with_layout(agent.layout.with_names(header))
    if isinstance(data, xr.Dataset) and "logged_action" in data and "output" in data.coords:
        agent = _with_action_names(agent, tuple(map(str, np.atleast_1d(data["output"]))))
    return agent, as_steps(agent, data, what, keep_bytes=keep_bytes)


def _with_action_names(agent: Agent, names: tuple[str, ...]) -> Agent:
    """Only continuous actions that have no names of their own take those of a log's columns."""
    actions = agent.actor.actions
    takes_names = actions.continuous and agent.output_names == actions.names() and len(names) == actions.count
    return replace(agent, output_names=names) if takes_names and set(names) != set(actions.names()) else agent


def _refuse_clocks(table: pd.DataFrame, what: str) -> None:
    for name, column in table.items():
        if is_clock(str(name), column):
            raise RlshapError(
                f"The column {name} of the {what} is a clock, and this policy does not say how many inputs it takes. "
                "Drop that column, or pass the values as an array if the policy reads it."
            )


def _is_one_of(values: Observation, batch: Observation) -> bool:
    """Whether `values` is a single observation like those of the batch."""
    if isinstance(values, dict) != isinstance(batch, dict):
        return False
    if isinstance(values, dict):
        values, batch = (next(iter(arrays.values()), ()) for arrays in (values, batch))
    try:
        return np.ndim(batch) > 0 and np.shape(values) == np.shape(batch)[1:]
    except ValueError:  # ragged lists, which are refused later
        return False


def as_steps(agent: Agent, data: Data, what: str, *, keep_bytes: bool = False) -> Steps:
    """Named columns are put into the agent's order. The rows are floats, unless images may `keep_bytes`."""
    variables = {}
    if isinstance(data, xr.Dataset):
        data = _without_unselected_episodes(data)
        variables = {name: variable.values for name, variable in data.variables.items()}
    values, header = _unwrap(data, what)
    rows = agent.layout.rows(values, what, keep_bytes=keep_bytes)
    if len(rows) > MOST_ROWS:
        raise RlshapError(f"There are {len(rows):,} {what}; the limit is {MOST_ROWS:,}. Take some of the episodes.")
    optional: dict[str, Any] = {"header": header}
    if header and (order := _columns_by_name(header, agent.feature_names, what)):
        rows = rows if order == sorted(order) else rows[:, order]
        optional["header"] = tuple(header[column] for column in order)
        header = None
    if rows.dtype != np.uint8 and not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise RlshapError(
            f"The {what} hold {rows[row, column]} in row {row}, column {(header or agent.feature_names)[column]}. "
            "Mend or drop that row, or let rlshap.read_log leave it out; nothing is filled in."
        )

    def per_step(name: str) -> np.ndarray | None:
        return variables[name].reshape(len(rows), -1) if name in variables else None

    episode = np.atleast_1d(variables["episode_index"]) if "episode_index" in variables else None
    whole = episode is not None
    if episode is not None and "length" in variables:
        whole = bool(np.isin(np.unique(episode, return_counts=True)[1], variables["length"]).all())
    time = np.atleast_1d(variables["time"]) if "time" in variables and variables["time"].dtype.kind == "i" else None
    for name in {"segment", "row", "timestamp"} & variables.keys():
        optional[name] = np.atleast_1d(variables[name])
    if "action_rounding" in variables:
        names = tuple(map(str, np.atleast_1d(variables["output"]))) if "output" in variables else None
        coding = (np.atleast_1d(variables[f"action_{name}"]) for name in ActionColumns._fields[1:])
        optional["action_columns"] = ActionColumns(names, *coding)
    steps = Steps(rows, episode, whole, time, per_step("context"), header, per_step("logged_action"), **optional)
    if steps.context is None and time is not None and agent.actor.memory_size:
        return replace(steps, context=_replayed_context(agent, steps))
    return steps


def _replayed_context(agent: Agent, steps: Steps) -> np.ndarray | None:
    """The memory at each step of a log, from replaying its episodes side by side. None if steps are missing.

    Logged actions show whether the memory is right, so with them it may run on over a row that was left out.
    """
    actor = agent.actor
    assert actor.next_memory is not None
    labels = np.unique(steps.sequence, return_inverse=True)[1]
    position = position_in_episode(labels)
    compared = position == 0 if steps.logged_actions is not None else slice(None)
    if not np.array_equal(steps.step_numbers[compared], position[compared]):
        return None
    dtype = np.result_type(steps.rows, np.float32)
    context = np.ones((len(labels), actor.context_size), dtype)  # all actions are legal
    memories = np.zeros((labels.max() + 1, actor.memory_size), dtype)
    for now in rows_by_block(position):
        context[now, actor.mask_size :] = memories[labels[now]]
        memories[labels[now]] = actor.next_memory(np.hstack([steps.rows[now], context[now]]))
    return context


def _without_unselected_episodes(data: xr.Dataset) -> xr.Dataset:
    """Selecting episodes from a Dataset selects their steps."""
    if "episode" not in data.coords or "step" not in data.dims or "episode_index" not in data.variables:
        return data
    selected = np.isin(data["episode_index"], data["episode"])
    return data if selected.all() else data.isel(step=selected)


def _columns_by_name(header: tuple[str, ...], names: tuple[str, ...], what: str) -> list[int] | None:
    """The column of each name. None if the header is unrelated to the names, so that only positions can tell."""
    if set(header) != set(names):
        header, names = (tuple(name.casefold() for name in side) for side in (header, names))
    column_of = {name: column for column, name in enumerate(header)}
    if len(column_of) == len(names) and column_of.keys() == set(names):
        return [column_of[name] for name in names]
    for position, name in enumerate(names):
        if column_of.get(name, position) != position:
            raise RlshapError(
                f"The columns of the {what} ({', '.join(header[:12])}) have {name} in another place than the "
                f"features ({', '.join(names[:12])}), and not all names match. Rename or reorder them."
            )
    return None


def _unwrap(data: Data, what: str) -> _Table:
    if isinstance(data, xr.Dataset):
        if "observation" not in data:
            raise RlshapError(f"The Dataset of {what} has no `observation`. Give what collect or read_log returns.")
        data = data["observation"]
    if isinstance(data, str | os.PathLike):
        raise RlshapError(f"The {what} are given as a path. Read it first, with rlshap.read_log(path, agent=agent).")
    if data is None or 0 in getattr(data, "shape", ()) or (isinstance(data, list) and not data):
        raise RlshapError(f"There are no {what}: the array is empty. Give at least one observation.")
    if isinstance(data, xr.DataArray) and "feature" in data.dims:
        header = tuple(map(str, data["feature"].values)) if "feature" in data.coords else None
        return _Table(data.transpose(..., "feature").values, header)
    if isinstance(data, pd.DataFrame | pd.Series):
        names = tuple(data.columns if isinstance(data, pd.DataFrame) else data.index)
        return _Table(data.to_numpy(), names if all(isinstance(name, str) for name in names) else None)
    return _Table(data.detach().cpu().numpy() if hasattr(data, "detach") else data, None)
