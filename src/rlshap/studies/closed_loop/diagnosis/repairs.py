"""The repairs that the diagnosis tries, and how each turns logged values into what they should have been."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

Kind = Literal["sign", "order", "scale", "offset", "offsets", "rotation", "delay", "dead", "plant"]
"""The last two only describe: a sensor that never changes, and a change of the plant itself."""
Channel = tuple[int, ...]
"""Columns that a repair treats alike: one column, a joint's angle and speed, or one axis of two sensors."""


@dataclass(frozen=True)
class Wiring:
    """The true values are `matrix` @ the logged ones + `offset`. Each logged column is `shift` steps behind."""

    matrix: np.ndarray
    offset: np.ndarray
    shift: np.ndarray

    @classmethod
    def as_logged(cls, n_columns: int) -> Wiring:
        return cls(np.eye(n_columns), np.zeros(n_columns), np.zeros(n_columns, int))

    def mixed(self, columns: Sequence[int], matrix: np.ndarray) -> Wiring:
        """With the true values of these columns multiplied by a matrix."""
        rows = list(columns)
        whole, offset = self.matrix.copy(), self.offset.copy()
        whole[rows], offset[rows] = matrix @ whole[rows], matrix @ offset[rows]
        return replace(self, matrix=whole, offset=offset)


@dataclass(frozen=True)
class Repair:
    """A change to some `channels`.

    `values` has for a sign the factor of each channel, for an order the channel that each should be taken from, and
    for a rotation its vector in degrees. "offsets" has one for each channel. A scale, an offset and a delay have one
    number for all channels.
    """

    kind: Kind
    channels: tuple[Channel, ...]
    values: tuple[float, ...]
    may_be_larger: bool = False  # because no longer delay could be tried

    @property
    def columns(self) -> list[int]:
        """Those that it changes."""
        changed = self.channels
        if self.kind in ("sign", "order"):
            unchanged = range(len(changed)) if self.kind == "order" else [1] * len(changed)
            changed = tuple(
                each for each, value, same in zip(changed, self.values, unchanged, strict=True) if value != same
            )
        return [column for channel in changed for column in channel]

    def applied_to(self, wiring: Wiring, n_sensors: int) -> Wiring:
        columns = [column for channel in self.channels for column in channel]
        is_changed = np.isin(np.arange(len(wiring.offset)), columns)
        if self.kind in ("offset", "offsets"):
            offset = wiring.offset.copy()
            offset[columns] += self.values
            return replace(wiring, offset=offset)
        if self.kind == "delay":  # a late sensor shows the truth later, and a late actuator executes an earlier action
            direction = np.where(np.arange(len(is_changed)) < n_sensors, 1, -1)
            is_source = wiring.matrix[is_changed].any(0)
            return replace(wiring, shift=wiring.shift + is_source * direction * int(self.values[0]))
        return wiring.mixed(columns, np.kron(self._between_channels(), np.eye(len(self.channels[0]))))

    def _between_channels(self) -> np.ndarray:
        from scipy.spatial.transform import Rotation

        if self.kind == "order":
            return np.eye(len(self.values))[list(map(int, self.values))]
        if self.kind == "rotation":
            return Rotation.from_rotvec(self.values, degrees=True).as_matrix()
        return np.eye(len(self.channels)) * self.values
