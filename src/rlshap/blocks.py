"""Steps of one episode are not independent, so errors come from whole blocks of them."""

import numpy as np

BLOCKS = 10  # stand in for episodes where rows come without any, or from only one


def stretches(count: int) -> np.ndarray:
    """Labels that cut so many rows into consecutive blocks."""
    return np.arange(count) * min(BLOCKS, count) // count


def members_of(labels: np.ndarray) -> list[np.ndarray]:
    """The rows of each block."""
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.unique(labels, return_counts=True)[1])[:-1])
