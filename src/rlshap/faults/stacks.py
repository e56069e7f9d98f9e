"""A fault acts on a sensor before frames are stacked, so one bad reading moves through all frames of the history."""

from dataclasses import dataclass

import numpy as np

from rlshap.errors import RlshapError
from rlshap.spaces.layout import Layout


@dataclass(frozen=True)
class Stack:
    """For each input, `newest` is the input with the same sensor's latest reading.

    `older` lists the inputs that hold earlier readings, and `newer` the input that each of them was one step before.
    """

    newest: np.ndarray
    older: np.ndarray
    newer: np.ndarray

    @classmethod
    def of(cls, layout: Layout) -> Stack | None:
        if layout.sensors is None or layout.ages is None:
            return None
        readings = list(zip(layout.sensors, layout.ages, strict=True))
        input_of = {reading: index for index, reading in enumerate(readings)}
        newest_of = {sensor: input_of[sensor, age] for sensor, age in readings if (sensor, age - 1) not in input_of}
        older = [index for index, (sensor, _) in enumerate(readings) if newest_of[sensor] != index]
        newer = [input_of[readings[index][0], readings[index][1] - 1] for index in older]
        newest = [newest_of[sensor] for sensor in layout.sensors]
        return cls(np.array(newest), np.array(older, int), np.array(newer, int))


class FaultyHistory:
    """Rebuilds the earlier frames of some episodes from their faulty readings."""

    def __init__(self, stack: Stack, n_episodes: int) -> None:
        self.stack = stack
        self.healthy_before = np.full((n_episodes, len(stack.older)), np.nan)
        self.faulty_before = self.healthy_before.copy()

    def restack(self, faulty: np.ndarray, healthy: np.ndarray, episodes: np.ndarray, steps: np.ndarray) -> None:
        """Overwrite the earlier frames of `faulty`, whose newest frame has its faults already."""
        older = self.stack.older
        moved_on = (healthy[:, older] == self.healthy_before[episodes]).all(1)
        if (~moved_on & (steps == 1)).any():
            raise RlshapError(
                "The environment's frames do not move through its observation as declared, so a sensor's fault cannot "
                "be placed. Check frames=, frame_order= and newest_first= (--frames, --frame-order, --newest-first)."
            )
        faulty[:, older] = self.faulty_before[episodes]
        for position in np.flatnonzero(~moved_on):
            # A new stack is filled with copies of its first reading, or with a padding that no sensor gave.
            first_readings = self.stack.newest[older]
            is_copied = (healthy[position, older] == healthy[position, first_readings]).all()
            faulty[position, older] = faulty[position, first_readings] if is_copied else healthy[position, older]
        self.healthy_before[episodes] = healthy[:, self.stack.newer]
        self.faulty_before[episodes] = faulty[:, self.stack.newer]
