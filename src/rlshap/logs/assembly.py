"""From the arrays of a log to its Dataset: segments, rows that are left out, and the actions in the policy's terms."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rlshap.blocks import position_in_episode, previous_rows, shifted_rows
from rlshap.errors import RlshapError, RlshapWarning, check_count
from rlshap.execution.progress import announce
from rlshap.logs.rounding import rounding_of
from rlshap.logs.times import runs_backwards, starts_segment
from rlshap.phrases import counted, listed

MOST_LEFT_OUT = 0.5  # of the rows
MOST_SHIFT = 100
ROWS_PER_MOVE = 2**16


@dataclass(frozen=True)
class Log:
    """A log as it was written, with one entry per row in each array. A missing number is NaN."""

    rows: np.ndarray
    names: Sequence[str] | None = None
    actions: np.ndarray | None = None
    action_names: Sequence[str] | None = None
    episode: np.ndarray | None = None
    times: np.ndarray | None = None
    lines: np.ndarray | None = None  # of its file

    def reversed(self) -> Log:
        arrays: dict[str, Any] = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **{name: array[::-1].copy() for name, array in arrays.items()})


@dataclass(frozen=True)
class ActionCoding:
    """The log holds `scale` × action + `offset`, `shift` rows after the readings that the action was chosen for."""

    shift: int = 0
    scale: Any = None
    offset: Any = None

    def __post_init__(self) -> None:
        check_count("action_shift", self.shift, -MOST_SHIFT, MOST_SHIFT)

    @property
    def is_plain(self) -> bool:
        return not self.shift and self.scale is None and self.offset is None

    def factors(self, n_actions: int) -> tuple[np.ndarray, np.ndarray]:
        scale = _per_action(1 if self.scale is None else self.scale, "action_scale", n_actions)
        if not scale.all():
            raise RlshapError("action_scale has a zero, which cannot be undone. Give other numbers.")
        return scale, _per_action(0 if self.offset is None else self.offset, "action_offset", n_actions)


def _per_action(given: Any, name: str, n_actions: int) -> np.ndarray:
    try:
        values = np.array(given.split(",") if isinstance(given, str) else given, float)
        if np.isfinite(values).all():
            return np.broadcast_to(values, n_actions).copy()
    except TypeError, ValueError:
        pass
    raise RlshapError(f"{name} is {given!r}. Give one number, or one for each of the {counted(n_actions, 'action')}.")


def as_dataset(log: Log, source: str, coding: ActionCoding) -> xr.Dataset:
    """`log.rows` is used up."""
    _check_lengths(log, source)
    if log.times is not None and runs_backwards(log.times):
        announce(f"{source} starts with its newest row, so the rows are put into the order of time.")
        log = log.reversed()
    labels = None if log.episode is None else _episode_numbers(log.episode)
    segment = _segments(labels, log.times, len(log.rows))
    time = position_in_episode(segment if labels is None else labels)

    left_out, causes = _incomplete_rows(log, labels)
    _report_left_out(log, left_out, causes, source)
    is_kept = np.ones(len(log.rows), bool)
    is_kept[left_out] = False
    variables: dict[str, Any] = {}
    if log.actions is not None:
        actions, rounding = _decoded_actions(log.actions, coding, segment, time)
        is_kept &= np.isfinite(actions).all(1)  # a shift leaves the ends of the segments without an action
        variables["logged_action"] = ("step", "output"), _compacted(actions, is_kept)
        scale, offset = coding.factors(actions.shape[1])
        variables |= {"action_rounding": ("output", rounding), "action_shift": coding.shift}
        variables |= {"action_scale": ("output", scale), "action_offset": ("output", offset)}
    elif not coding.is_plain:
        raise RlshapError(f"{source} has no actions to shift or scale. Name them with --action-columns.")
    if not is_kept.any():
        raise RlshapError(f"No row of {source} has both its readings and its action. Check --action-shift.")
    variables["observation"] = ("step", "feature"), _compacted(log.rows, is_kept)

    per_row = {"time": time, "row": np.arange(len(time)), "timestamp": log.times}
    coords: dict[str, Any] = {name: ("step", values[is_kept]) for name, values in per_row.items() if values is not None}
    coords["segment"] = "step", pd.factorize(segment[is_kept])[0]
    if labels is not None:
        kept_labels = pd.factorize(labels[is_kept])[0]
        variables["length"] = "episode", np.bincount(kept_labels)
        coords |= {"episode": np.arange(kept_labels.max() + 1), "episode_index": ("step", kept_labels)}
    for dim, names in (("feature", log.names), ("output", log.action_names)):
        if names:
            coords[dim] = list(names)
    variables |= {"left_out_row": ("left_out", left_out), "left_out_column": ("left_out", causes)}
    for name, values in (("line", log.lines), ("timestamp", log.times)):
        if values is not None:
            variables[f"left_out_{name}"] = "left_out", values[left_out]
    return xr.Dataset(variables, coords)


def _check_lengths(log: Log, source: str) -> None:
    if not log.rows.size:
        raise RlshapError(f"{source} holds no steps or no features. Give one row per step and one column per feature.")
    for name, values in (("actions", log.actions), ("episode labels", log.episode), ("times", log.times)):
        if values is not None and len(values) != len(log.rows):
            raise RlshapError(
                f"{source} has {len(log.rows):,} observations but {len(values):,} {name}. Give one per step."
            )


def _episode_numbers(labels: np.ndarray) -> np.ndarray:
    """From 0 in the order of their first rows, and −1 for a missing label."""
    column = pd.Series(np.ravel(labels))
    return pd.factorize(column if column.dtype.kind in "iuf" else column.mask(column == ""))[0]


def _segments(labels: np.ndarray | None, times: np.ndarray | None, n_rows: int) -> np.ndarray:
    """Numbers the runs of rows that no gap in time and no change of episode interrupts."""
    order = np.arange(n_rows) if labels is None else np.argsort(labels, kind="stable")
    starts = np.zeros(n_rows - 1, bool) if times is None else starts_segment(times[order])
    if labels is not None:
        starts |= np.diff(labels[order]) != 0
    segment = np.empty(n_rows, int)
    segment[order] = np.r_[0, starts.cumsum()]
    return segment


def _incomplete_rows(log: Log, labels: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Those rows, and for each the name of the first column that it lacks."""
    blocks = [(log.rows, log.names, "feature {}")]
    if log.actions is not None:
        blocks.append((log.actions, log.action_names, "action {}"))
    if labels is not None:
        blocks.append((np.where(labels < 0, np.nan, 0)[:, None], ["the episode"], ""))
    cause_of: dict[int, str] = {}
    for values, names, pattern in reversed(blocks):
        with np.errstate(invalid="ignore", over="ignore"):
            suspects = np.flatnonzero(~np.isfinite(np.einsum("rc->r", values)))  # this needs no array of flags
        is_missing = ~np.isfinite(values[suspects])
        for row, column in zip(suspects[is_missing.any(1)], is_missing[is_missing.any(1)].argmax(1), strict=True):
            cause_of[int(row)] = names[column] if names else pattern.format(column)
    rows = sorted(cause_of)
    return np.array(rows, int), np.array([cause_of[row] for row in rows], str)


def _report_left_out(log: Log, rows: np.ndarray, causes: np.ndarray, source: str) -> None:
    if not len(rows):
        return

    def place(row: int) -> str:
        return f"row {row}" if log.lines is None else f"line {log.lines[row]}"

    if len(rows) > MOST_LEFT_OUT * len(log.rows):
        counts = pd.Series(causes).value_counts()
        column = counts.index[0]
        raise RlshapError(
            f"In {source}, {place(rows[causes == column][0])}, column {column} is missing, infinite or not a plain "
            f"number. That holds for {counts.iloc[0]:,} of its {len(log.rows):,} rows, and nothing is filled in. Mend "
            "the column, or choose the columns with --columns (columns=)."
        )
    places = [f"{place(row)} ({cause})" for row, cause in zip(rows[:8], causes, strict=False)]
    warnings.warn(
        f"In {source}, {len(rows):,} of {len(log.rows):,} rows lack a number and are left out: "
        f"{listed([*places, *rows[8:]], most=8)}.",
        RlshapWarning,
        stacklevel=4,
    )


def _decoded_actions(
    logged: np.ndarray, coding: ActionCoding, segment: np.ndarray, time: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The action for each row's readings, or NaN where the log has none, and the rounding of each action."""
    scale, offset = coding.factors(logged.shape[1])
    some = logged[:: 1 + len(logged) // 2000]
    rounding = rounding_of(some[np.isfinite(some).all(1)]) / np.abs(scale)
    if coding.is_plain:
        return logged, rounding
    source = shifted_rows(previous_rows(segment, time), coding.shift)
    return np.where(source[:, None] >= 0, (logged[source] - offset) / scale, np.nan), rounding


def _compacted(values: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    """The kept rows, moved to the front of the same array, because a copy could take gigabytes."""
    kept = np.flatnonzero(is_kept)
    if len(kept) == len(values):
        return values
    for start in range(0, len(kept), ROWS_PER_MOVE):
        some = kept[start : start + ROWS_PER_MOVE]
        values[start : start + len(some)] = values[some]
    return values[: len(kept)]
