"""Observations of any structure as flat rows of named inputs."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rlshap.errors import RlshapError, check_choice, check_count

MOST_INPUTS = 2**20


@dataclass(frozen=True)
class Part:
    """One array of an observation. `path` leads to it through Dicts (keys) and Tuples (indices)."""

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    integer: bool = False
    image: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def key(self) -> str:
        return (
            ".".join(map(str, self.path))
            if self.path and isinstance(self.path[0], str)
            else "x" + ".".join(map(str, self.path))
        )

    def names(self) -> list[str]:
        if self.size == 1 and self.path:
            return [self.key]
        if len(self.shape) <= 1 and not self.path:
            return [f"x{index}" for index in range(self.size)]
        return [f"{self.key}[{','.join(map(str, index))}]" for index in np.ndindex(self.shape)]

    def pick(self, observation: Any) -> Any:
        for step in self.path:
            observation = observation[step]
        return observation


@dataclass(frozen=True)
class Layout:
    """The parts of an observation, and for each input its name and, where known, its sensor and joint."""

    parts: tuple[Part, ...]
    names: tuple[str, ...]
    sensors: tuple[str, ...] | None = None
    joints: tuple[str, ...] | None = None
    named: bool = False  # the names mean something, so a log's header is matched against them

    @classmethod
    def of(cls, parts: Sequence[Part]) -> "Layout":
        if (width := sum(part.size for part in parts)) > MOST_INPUTS:
            raise RlshapError(f"The observation has {width:,} entries; the limit is {MOST_INPUTS:,}. Shrink it.")
        return cls(tuple(parts), tuple(name for part in parts for name in part.names()))

    @classmethod
    def of_space(cls, space: Any) -> "Layout":
        return cls.of(list(_parts(space, ())))

    @classmethod
    def of_batch(cls, batch: Any) -> "Layout":
        """The layout that a batch of observations shows by its shapes alone."""
        if isinstance(batch, Mapping):
            return cls.of([Part((key,), _numbers(value).shape[1:]) for key, value in batch.items()])
        array = _numbers(batch)
        shape = array.shape[1:] if array.ndim > 1 else array.shape
        return cls.of([Part((), shape, image=len(shape) >= 2 and math.prod(shape) > 1024)])

    @property
    def width(self) -> int:
        return len(self.names)

    @cached_property
    def slices(self) -> list[slice]:
        ends = np.cumsum([part.size for part in self.parts]).tolist()
        return [slice(end - part.size, end) for part, end in zip(self.parts, ends, strict=True)]

    @cached_property
    def is_flat(self) -> bool:
        return len(self.parts) == 1 and not self.parts[0].path and len(self.parts[0].shape) == 1

    @property
    def integer(self) -> np.ndarray:
        return np.repeat([part.integer for part in self.parts], [part.size for part in self.parts])

    def row(self, observation: Any) -> np.ndarray:
        """One observation from the environment."""
        return observation if self.is_flat else np.concatenate([np.ravel(p.pick(observation)) for p in self.parts])

    def rows(self, batch: Any, what: str = "observations") -> np.ndarray:
        """A batch in the observation's own structure, or already flat, as floats (row, input)."""
        if isinstance(batch, list) and batch and isinstance(batch[0], Mapping):
            batch = {key: [item[key] for item in batch] for key in batch[0]}
        if self.parts[0].path and isinstance(batch, Mapping | tuple):
            try:
                return np.hstack([_numbers(part.pick(batch)).reshape(-1, part.size) for part in self.parts])
            except (LookupError, ValueError) as error:
                wanted = ", ".join(f"{part.key} {part.shape}" for part in self.parts)
                raise RlshapError(f"The {what} do not have the agent's parts. Give batches of: {wanted}.") from error
        array = _numbers(batch)
        shapes = [(self.width,), *([self.parts[0].shape] if len(self.parts) == 1 else [])]
        if array.size and array.shape not in shapes and array.shape[1:] not in shapes:
            raise RlshapError(
                f"The {what} have shape {array.shape}, but the agent takes {self.width} inputs. "
                f"Give an array of shape (rows, {', '.join(map(str, shapes[-1] or shapes[0]))})."
            )
        return array.reshape(-1, self.width)

    def structure(self, rows: Any) -> Any:
        """The inverse of `rows`, for NumPy arrays and tensors alike."""
        if self.is_flat:
            return rows
        pieces = [rows[:, where].reshape(-1, *part.shape) for part, where in zip(self.parts, self.slices, strict=True)]
        if isinstance(rows, np.ndarray):  # a Discrete part may serve as an index
            pieces = [
                x.astype(int) if p.integer and not p.image else x for p, x in zip(self.parts, pieces, strict=True)
            ]
        return _nest([(part.path, piece) for part, piece in zip(self.parts, pieces, strict=True)])

    def renamed(self, names: Sequence[str]) -> "Layout":
        return replace(self, names=checked_names(names, self.width, "feature"), named=True)

    def stacked(self, frames: int, order: str, sensors: Sequence[str] | None) -> "Layout":
        """Declare the inputs to be `frames` readings of each sensor, oldest first."""
        check_count("frames", frames)
        check_choice("frame_order", order, ("time", "sensor"))
        if self.width % frames:
            raise RlshapError(f"{self.width} inputs are not {frames} frames of equal size. Check `frames`.")
        count = self.width // frames
        named = checked_names([f"x{index}" for index in range(count)] if sensors is None else sensors, count, "sensor")
        cells = [(lag, sensor) for lag in reversed(range(frames)) for sensor in range(count)]
        if order == "sensor":
            cells.sort(key=lambda cell: cell[1])
        names = tuple(lagged(named[sensor], lag) for lag, sensor in cells)
        return replace(self, names=names, sensors=tuple(named[s] for _, s in cells), named=sensors is not None)


def lagged(sensor: str, lag: int) -> str:
    return f"{sensor} t-{lag}" if lag else f"{sensor} t"


def checked_names(names: Sequence[str], count: int, kind: str) -> tuple[str, ...]:
    given = tuple(map(str, names.split(",") if isinstance(names, str) else names))
    given = tuple(name.strip() for name in given)
    if len(given) != count:
        raise RlshapError(f"{len(given)} {kind} names were given for {count} {kind}s. Give one name for each.")
    if repeated := [name for name, times in Counter(given).items() if times > 1 or not name]:
        raise RlshapError(f"The {kind} name {repeated[0]!r} is empty or repeated. Give each {kind} its own name.")
    return given


def _numbers(values: Any) -> np.ndarray:
    """Floats: float32 stays, and integers become float64 so that they truncate nothing."""
    try:
        array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
        return array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise RlshapError(f"The observations are not an array of numbers ({error}). Give one row a step.") from error


def _parts(space: Any, path: tuple[str | int, ...]) -> Iterator[Part]:
    from gymnasium import spaces

    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _parts(inner, (*path, key))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        shape = tuple(map(int, space.shape or ()))
        image = len(shape) >= 2 and (math.prod(shape) > 1024 or (len(shape) == 3 and space.dtype == np.uint8))
        yield Part(path, shape, np.dtype(space.dtype).kind in "iub", image)
    else:
        raise RlshapError(f"{type(space).__name__} observations have no fixed features. Wrap them into a Box.")


def _nest(leaves: list[tuple[tuple[str | int, ...], Any]]) -> Any:
    if not leaves[0][0]:
        return leaves[0][1]
    heads = dict.fromkeys(path[0] for path, _ in leaves)
    nested = {head: _nest([(path[1:], leaf) for path, leaf in leaves if path[0] == head]) for head in heads}
    return tuple(nested.values()) if isinstance(leaves[0][0][0], int) else nested
