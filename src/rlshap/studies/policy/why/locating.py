"""From the way in which a user names a moment to the steps that it may mean."""

import datetime
import numbers
import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rlshap.errors import RlshapError, check_count
from rlshap.logs.times import DAY, TIME_OF_DAY, as_numbers, parse_times
from rlshap.phrases import listed, time_text
from rlshap.rollouts.steps import Data, Steps

type At = int | float | str | datetime.datetime | datetime.time | np.datetime64
"""A whole number is a step. Any other number, a date or a time of day is read from the log's timestamps."""
HOW = "Give a step as a whole number, or a time such as 14:30:20, 2027-01-04 14:30:20 or 12.5."


def episode_steps(data: Data, steps: Steps, episode: int | None, episode_seed: int | None) -> np.ndarray | None:
    """For each step, whether it is in the episode that is named. None if none is."""
    if episode_seed is not None:
        seeds = data["seed"].values.tolist() if isinstance(data, xr.Dataset) and "seed" in data else []
        if episode is not None or episode_seed not in np.ravel(seeds):
            raise RlshapError(
                f"These steps have no episode with the seed {episode_seed}, or episode is given too. Leave out the "
                "steps and episode to play it, or pass what collect(agent, seeds=[...]) returns."
            )
        episode = int(np.argmax(np.ravel(seeds) == episode_seed))
    if episode is None:
        return None
    labels = np.unique(steps.sequence)
    check_count("episode", episode, 0, len(labels) - 1)
    return steps.sequence == labels[episode]


def steps_at(steps: Steps, at: At, in_episode: np.ndarray | None) -> np.ndarray:
    """One step, or all those within the second or the minute that is named."""
    if isinstance(at, str) and re.fullmatch(r"\s*\d+\s*", at):
        at = int(at)
    among = np.arange(len(steps.rows)) if in_episode is None else np.flatnonzero(in_episode)
    if isinstance(at, numbers.Integral) and not isinstance(at, bool):
        own_numbers = (steps.row_numbers if in_episode is None else steps.step_numbers)[among]
        return _numbered(int(at), own_numbers, among)
    if steps.timestamp is None:
        raise RlshapError(
            f"at is {at!r}, but these steps have no timestamps. Give a step as a whole number, or name the log's "
            "column of times with --time-column."
        )
    times = steps.timestamp[among]
    starts, duration = _times_meant(at, times)
    seconds = as_numbers(times)
    found = [near for start in starts if len(near := _near(start, duration, seconds, steps.previous[among] >= 0))]
    if len(found) == 1 and len(np.unique(steps.sequence[among[found[0]]])) == 1:
        return among[found[0]]
    if found:
        rows = among[np.concatenate(found)]
        firsts = rows[np.unique(steps.segment_or_episode[rows], return_index=True)[1]]
        firsts = np.unique(np.r_[firsts, [among[near[0]] for near in found]])
        raise RlshapError(
            f"The log has {at} more than once: in {listed(map(steps.place, firsts))}. Give the date too, the episode, "
            "or the number of the row."
        )
    distances = np.nan_to_num(np.abs(seconds[:, None] - starts).min(1), nan=np.inf)
    raise RlshapError(
        f"The log has no row at {at}. It runs from {time_text(np.nanmin(times))} to {time_text(np.nanmax(times))}, and "
        f"the nearest is {steps.place(among[distances.argmin()])}. A row there may have been left out."
    )


def _numbered(number: int, own_numbers: np.ndarray, among: np.ndarray) -> np.ndarray:
    if number in own_numbers:
        return among[own_numbers == number][:1]
    if own_numbers.min() < number < own_numbers.max():
        nearest = own_numbers[np.abs(own_numbers - number).argmin()]
        raise RlshapError(f"Step {number} was left out, because it lacks a number. The nearest is {nearest}.")
    raise RlshapError(f"There is no step {number}: they run from {own_numbers.min()} to {own_numbers.max()}. {HOW}")


def _times_meant(at: Any, times: np.ndarray) -> tuple[np.ndarray, float]:
    """When the named time starts, once for each day if it has no date, and for how long it lasts."""
    text = str(at).strip().replace("T", " ")
    if re.search(r":\d\d(\.\d+)?\s*(Z|UTC|[-+]\d\d:?\d\d)$", str(at).strip()):
        raise RlshapError(f"at is {at!r}. Leave out the time zone, and give the time as the log's clock shows it.")
    if isinstance(at, numbers.Real) or re.fullmatch(r"[-+]?\d*\.?\d+(e[-+]?\d+)?\s*s?", text):
        parsed = parse_times(pd.Series([float(text.removesuffix("s"))]))
    else:
        parsed = parse_times(pd.Series([text]))
    if parsed is None or pd.isna(parsed[0]):
        raise RlshapError(f"at is {at!r}. {HOW}")
    if parsed.dtype.kind != times.dtype.kind:
        raise RlshapError(
            f"at is {at!r}, but the log's times are like {time_text(np.nanmin(times))}. Give one like that."
        )
    if parsed.dtype.kind != "M":
        return parsed, 0.0
    days = np.unique(times[~np.isnat(times)].astype("M8[D]"))
    if parsed[0] < np.datetime64(0, "D") + DAY or days[0] == np.datetime64(0, "D"):  # one of the two has no date
        parsed = days + (parsed[0] - parsed[0].astype("M8[D]"))
    clock = re.search(TIME_OF_DAY, text)
    if clock is None:
        return as_numbers(parsed), 0.0
    return as_numbers(parsed), 60.0 if clock[2] is None else float(len(clock[2]) == len(":00"))


def _near(start: float, duration: float, times: np.ndarray, has_previous: np.ndarray) -> np.ndarray:
    """The rows within the duration. If there are none, the nearest, unless a row is missing in between."""
    within = np.flatnonzero((times >= start) & (times < start + duration))
    if len(within):
        return within
    intervals = np.diff(times)[has_previous[1:]]
    intervals = intervals[intervals > 0]
    distances = np.nan_to_num(np.abs(times - start), nan=np.inf)
    reach = 0.75 * np.median(intervals) if len(intervals) else 0
    return np.flatnonzero((distances == distances.min()) & (distances <= reach))
