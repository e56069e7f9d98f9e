"""Discrete inputs: finding them in data, and choosing a typical value that they can really take."""

import numpy as np

from rlshap.spaces.layout import Layout

MOST_CATEGORIES = 32  # whole numbers with more distinct values than this are quantities, such as counts or pixels
LEAST_ROWS_FOR_ONE_HOT = 16


def one_hot_blocks(rows: np.ndarray, least_width: int) -> list[slice]:
    """Runs of at least `least_width` inputs of which exactly one is 1, and the others 0, in every row."""
    if len(rows) < LEAST_ROWS_FOR_ONE_HOT:
        return []
    binary = ((rows == 0) | (rows == 1)).all(0)
    blocks = []
    start = 0
    while start < len(binary):
        stop = start
        ones = np.zeros(len(rows))
        while stop < len(binary) and binary[stop] and ones.min() == 0 and ones.max() <= 1:
            ones += rows[:, stop]
            stop += 1
        complete = stop - start >= least_width and (ones == 1).all()
        if complete and np.ptp(rows[:, start]) > 0 and rows[:, stop - 1].min() == 0:
            blocks.append(slice(start, stop))
            start = stop
        else:
            start += 1
    return blocks


def discrete_inputs(layout: Layout, rows: np.ndarray) -> np.ndarray:
    """For each input, whether its space holds integers or it only ever takes a few whole values."""
    discrete = layout.integer
    whole = (rows == rows.round()).all(0)
    for column in np.flatnonzero(whole & ~discrete):
        discrete[column] = len(np.unique(rows[:, column])) <= min(MOST_CATEGORIES, len(rows) // 4)
    return discrete


def typical_row(rows: np.ndarray, discrete: np.ndarray, feature_of_input: np.ndarray | None = None) -> np.ndarray:
    """The mean of each continuous input, and a combination that really occurs for the discrete inputs.

    With `feature_of_input`, each feature's discrete inputs get a combination of their own.
    """
    typical = np.where(np.ptp(rows, axis=0) == 0, rows[0], rows.mean(0, dtype=float))
    if feature_of_input is None:
        feature_of_input = np.zeros(len(discrete), int)
    for feature in np.unique(feature_of_input[discrete]):
        columns = discrete & (feature_of_input == feature)
        typical[columns] = _typical_combination(rows[:, columns], typical[columns])
    return typical


def _typical_combination(rows: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Of a few categories, the most frequent. Of many values, or among ties, the one nearest to the mean."""
    whole_rows = np.ascontiguousarray(rows).view(np.dtype((np.void, rows.itemsize * rows.shape[1])))
    _, first, counts = np.unique(whole_rows.ravel(), return_index=True, return_counts=True)
    candidates = rows[first[counts == counts.max()] if len(counts) <= MOST_CATEGORIES else first]
    return candidates[np.square(candidates - mean).sum(1).argmin()]
