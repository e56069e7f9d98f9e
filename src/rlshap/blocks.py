"""Blocks of consecutive steps. The steps of an episode are not independent, so errors come from whole blocks."""

import numpy as np

DEFAULT_BLOCKS = 10  # these stand in for episodes where rows come without any, or from only one


def consecutive_blocks(n_rows: int) -> np.ndarray:
    """For each row, the label of its block."""
    return np.arange(n_rows) * min(DEFAULT_BLOCKS, n_rows) // n_rows


def rows_by_block(labels: np.ndarray, most: int | None = None) -> list[np.ndarray]:
    """The rows of each block. If there are more than `most` blocks, every `most`-th one is joined."""
    _, sizes = np.unique(labels, return_counts=True)
    blocks = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])
    if most is None or len(blocks) <= most:
        return blocks
    return [np.concatenate(blocks[first::most]) for first in range(most)]


def position_in_episode(labels: np.ndarray) -> np.ndarray:
    """For each row, how many earlier rows have the same label."""
    positions = np.empty(len(labels), int)
    for rows in rows_by_block(labels):
        positions[rows] = np.arange(len(rows))
    return positions
