"""Keeping discrete inputs valid under a fault: a contact flag stays 0 or 1, and a one-hot block keeps a single 1."""

from dataclasses import dataclass

import numpy as np

from rlshap.spaces.discrete import discrete_inputs, one_hot_blocks
from rlshap.spaces.layout import Layout

# A float input with more whole values than this is treated as a quantity, which a fault may move between them.
MOST_LEVELS = 8


@dataclass(frozen=True)
class Categories:
    """What some inputs may read. Each index is a column of the observation.

    The space says that the `integers` are whole numbers from `low` to `high`. `levels` has the few values that the
    data shows for some float inputs. Each of `one_hot` lists the columns of one block.
    """

    integers: np.ndarray
    low: np.ndarray
    high: np.ndarray
    levels: dict[int, np.ndarray]
    one_hot: list[np.ndarray]

    @classmethod
    def find(cls, layout: Layout, rows: np.ndarray) -> Categories:
        unbounded = [(np.full(part.size, -np.inf), np.full(part.size, np.inf)) for part in layout.parts]
        bounds = [part.bounds or default for part, default in zip(layout.parts, unbounded, strict=True)]
        low, high = (np.concatenate(side).astype(float) for side in zip(*bounds, strict=True))
        integers = np.flatnonzero(layout.integer)
        if layout.has_image:
            return cls(integers, low[integers], high[integers], {}, [])
        levels = {}
        for column in np.flatnonzero(discrete_inputs(layout, rows) & ~layout.integer).tolist():
            values = np.unique(rows[:, column])
            if 1 < len(values) <= MOST_LEVELS:  # a constant, such as a fixed command, shows nothing of its kind
                levels[column] = values
        blocks = [np.arange(block.start, block.stop) for block in one_hot_blocks(rows, least_width=3)]
        return cls(integers, low[integers], high[integers], levels, blocks)

    def among(self, inputs: np.ndarray) -> Categories | None:
        """Those that concern the inputs with a true entry, or None if all of these are continuous."""
        chosen = inputs[self.integers]
        levels = {column: values for column, values in self.levels.items() if inputs[column]}
        blocks = [block for block in self.one_hot if inputs[block].all()]
        if not (chosen.any() or levels or blocks):
            return None
        return Categories(self.integers[chosen], self.low[chosen], self.high[chosen], levels, blocks)

    def make_valid(self, rows: np.ndarray) -> None:
        """Replace each value by the nearest valid one, in place."""
        for block in self.one_hot:
            rows[:, block] = rows[:, block].argmax(1)[:, None] == np.arange(len(block))
        if len(self.integers):
            rows[:, self.integers] = rows[:, self.integers].round().clip(self.low, self.high)
        for column, values in self.levels.items():
            rows[:, column] = values[np.abs(rows[:, [column]] - values).argmin(1)]
