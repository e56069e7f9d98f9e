"""Telling a table's clock from the sensors. A clock that is taken for an input shifts all the others."""

import re

import numpy as np
import pandas as pd

WITH_UNIT = r"[ _.]?[(\[]?(s|sec|secs|seconds|ms|msec|us|µs|ns|min|h)[)\]]?"
# These always mean a time. A bare "t" may also be a temperature.
TIME_NAME = re.compile(rf"(?P<qualifier>\w+[ _.])?(time|timestamp|stamp|clock|elapsed)({WITH_UNIT})?|t{WITH_UNIT}")
INSPECTED_ROWS = 10_000
LEAST_ROWS = 10


def has_time_name(name: str) -> bool:
    return bool(TIME_NAME.fullmatch(name.strip().lower()))


def _increments(column: pd.Series) -> np.ndarray:
    return np.diff(pd.to_numeric(column[:INSPECTED_ROWS], errors="coerce").to_numpy(float))


def counts_up(column: pd.Series) -> bool:
    """Whether the values rise or repeat, apart from an occasional restart."""
    increments = _increments(column)
    rises = (increments > 0).sum()
    falls = (increments < 0).sum()
    return bool(rises > 0 and falls <= rises / 4)


def is_clock(name: str, column: pd.Series) -> bool:
    """Whether the column is simply called "time", or has a name like "air time" and behaves like a clock."""
    match = TIME_NAME.fullmatch(name.strip().lower())
    if match and not match["qualifier"]:
        return True
    return (has_time_name(name) or name.strip().lower() == "t") and counts_up(column)


def might_be_clock(column: pd.Series, *, first: bool) -> bool:
    """Whether a column of any name ticks evenly. The first column need only never fall."""
    increments = _increments(column)
    if len(increments) < LEAST_ROWS:
        return False
    tick = np.median(increments)
    even = tick > 0 and (np.abs(increments - tick) <= 0.3 * tick).mean() >= 0.9
    return bool(even or (first and (increments > 0).mean() > 0.1 and (increments >= 0).all()))
