"""Observations of any structure as flat rows of named inputs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rlshap.errors import RlshapError
from rlshap.spaces.names import Names, checked_names, is_renaming, old_and_new, some_names, split_names

if TYPE_CHECKING:
    from gymnasium import Space

MOST_INPUTS = 2**20
LEAST_IMAGE_SIZE = 1025  # a smaller array of two or more dimensions is a matrix, unless it is uint8 with channels
MOST_GRID_CELLS = 400

KeyPath = tuple[str | int, ...]
"""Leads to one array of an observation: through Dicts by key, and through Tuples by index."""
Observation = Any
"""An array or a tensor, or a dict or tuple of observations. A batch has one more leading axis in each array."""


@dataclass(frozen=True)
class Part:
    """One array of an observation. `dtype` and `bounds` are None where only data, and no space, has shown it."""

    path: KeyPath
    shape: tuple[int, ...]
    dtype: np.dtype | None = None
    bounds: tuple[np.ndarray, np.ndarray] | None = field(default=None, compare=False, repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def integer(self) -> bool:
        return self.dtype is not None and self.dtype.kind in "iub"

    @property
    def image(self) -> bool:
        if self.grid or (len(self.shape) == 3 and self.dtype == np.uint8):
            return True
        return len(self.shape) >= 2 and self.size >= LEAST_IMAGE_SIZE

    @property
    def grid(self) -> bool:
        """Whether it is a small image of symbols, such as MiniGrid's, in which each cell is a feature."""
        has_small_numbers = self.dtype is not None and self.integer and self.dtype.itemsize == 1
        return has_small_numbers and len(self.shape) == 3 and self.size // min(self.shape) <= MOST_GRID_CELLS

    @property
    def key(self) -> str:
        dotted = ".".join(map(str, self.path))
        return dotted if self.path and isinstance(self.path[0], str) else f"x{dotted}"

    def names(self) -> list[str]:
        if self.size == 1 and self.path:
            return [self.key]
        if len(self.shape) <= 1 and not self.path:
            return [f"x{index}" for index in range(self.size)]
        key = self.key
        return [f"{key}[{','.join(map(str, index))}]" for index in np.ndindex(self.shape)]

    def pick(self, observation: Observation) -> Any:
        for step in self.path:
            observation = observation[step]
        return observation

    def cast(self, values: np.ndarray) -> np.ndarray:
        """The values in the dtype that the environment gives them in."""
        if self.dtype is None:
            return values
        return (values.round() if self.integer else values).astype(self.dtype, copy=False)

    def flattened(self, batch: np.ndarray) -> np.ndarray | None:
        """A batch of this part, or a single one, as (row, input). None if its shape is not this part's."""
        for leading in (1, 0):
            shape = batch.shape[leading:]
            if batch.ndim >= leading and (_squeezed(shape) == _squeezed(self.shape) or shape == (self.size,)):
                return batch.reshape(-1, self.size)
            if axes := channel_move(shape, self.shape):
                return batch.reshape(-1, *shape).transpose(0, *np.add(axes, 1)).reshape(-1, self.size)
        return None


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def channel_move(source: tuple[int, ...], target: tuple[int, ...]) -> tuple[int, ...] | None:
    """The transposition that gives an image of shape `source` the shape `target` by moving its channels.

    The channels go from the last axis to the first, or back. None if neither move fits.
    """
    if len(source) != 3 or source == target:
        return None
    for axes in ((2, 0, 1), (1, 2, 0)):
        if tuple(source[axis] for axis in axes) == target:
            return axes
    return None


@dataclass(frozen=True)
class Layout:
    """The parts of an observation, and the name of each input. An input is one number of the flattened observation.

    `named` says that the names mean something, so a log's header is matched with them. The other fields have one
    entry per input, or are None if that is not known. Where frames are stacked, `sensors` has the input's name
    without its time lag, and `ages` that lag in steps. `joints` is for a MuJoCo robot. `terms` names the input's
    observation term, and `scales` has the factor by which its physical value was multiplied.
    """

    parts: tuple[Part, ...]
    names: tuple[str, ...]
    sensors: tuple[str, ...] | None = None
    joints: tuple[str, ...] | None = None
    named: bool = False
    ages: tuple[int, ...] | None = None
    terms: tuple[str, ...] | None = None
    scales: tuple[float, ...] | None = None
    matrix_names: tuple[tuple[str, ...], tuple[str, ...]] | None = None  # of the rows and columns of its one matrix

    @classmethod
    def of(cls, parts: Sequence[Part]) -> Layout:
        width = sum(part.size for part in parts)
        if width > MOST_INPUTS:
            raise RlshapError(f"The observation has {width:,} entries; the limit is {MOST_INPUTS:,}. Shrink it.")
        return cls(tuple(parts), tuple(name for part in parts for name in part.names()))

    @classmethod
    def of_space(cls, space: Space) -> Layout:
        return cls.of(list(parts_of(space)))

    @classmethod
    def of_batch(cls, batch: Observation) -> Layout:
        """The layout that a batch of observations shows by itself."""
        if isinstance(batch, Mapping):
            return cls.of([_part_of_batch((key,), values) for key, values in batch.items()])
        if as_floats(batch).ndim < 2:  # a single observation
            batch = as_floats(batch)[None]
        return cls.of([_part_of_batch((), batch)])

    @property
    def width(self) -> int:
        return len(self.names)

    @cached_property
    def slices(self) -> list[slice]:
        """Where each part lies in a row."""
        ends = np.cumsum([part.size for part in self.parts]).tolist()
        return [slice(end - part.size, end) for part, end in zip(self.parts, ends, strict=True)]

    @cached_property
    def is_flat(self) -> bool:
        return not self.is_nested and len(self.parts[0].shape) == 1

    @property
    def is_nested(self) -> bool:
        return bool(self.parts[0].path)

    @property
    def has_image(self) -> bool:
        return any(part.image for part in self.parts)

    @property
    def holds_bytes(self) -> bool:
        """Whether it is all images of uint8, whose rows are then kept as such to save memory."""
        return all(part.image and part.dtype == np.uint8 for part in self.parts)

    @property
    def integer(self) -> np.ndarray:
        """For each input, whether its space holds whole numbers."""
        return np.repeat([part.integer for part in self.parts], [part.size for part in self.parts])

    @cached_property
    def input_scales(self) -> np.ndarray:
        """Dividing a row by these gives physical units."""
        return np.ones(self.width) if self.scales is None else np.array(self.scales)

    @property
    def row_dtype(self) -> np.dtype:
        """The smallest float type that holds every part exactly."""
        return np.result_type(np.float32, *(np.dtype(part.dtype) for part in self.parts))

    def row(self, observation: Observation) -> np.ndarray:
        """One observation from the environment, flattened."""
        if self.is_flat:
            return observation
        return np.concatenate([np.asarray(part.pick(observation), part.dtype).ravel() for part in self.parts])

    def rows(self, batch: Observation, what: str = "observations", *, keep_bytes: bool = False) -> np.ndarray:
        """A batch as floats (row, input). It may have the observation's structure, or be flat already.

        An image whose channels are on the other side is transposed. With `keep_bytes`, images of uint8 stay so.
        """
        if isinstance(batch, list) and batch and isinstance(batch[0], Mapping):
            batch = {key: [item[key] for item in batch] for key in batch[0]}
        if self.is_nested and isinstance(batch, Mapping | tuple):
            return self._nested_rows(batch, what)
        if self.holds_bytes and isinstance(batch, np.ndarray) and batch.dtype == np.uint8:
            array = batch if keep_bytes else batch.astype(np.float32)
        else:
            array = as_floats(batch)
        whole = Part((), (self.width,)) if len(self.parts) > 1 else self.parts[0]
        rows = whole.flattened(array) if array.size else array.reshape(0, self.width)
        if rows is None:
            raise RlshapError(
                f"The {what} have shape {array.shape}, but the agent takes {self.width} inputs. "
                f"Give an array of shape (rows, {', '.join(map(str, whole.shape or (1,)))})."
            )
        return rows

    def _nested_rows(self, batch: Observation, what: str) -> np.ndarray:
        with_shapes = ", ".join(f"{part.key} {part.shape}" for part in self.parts)
        mismatch = RlshapError(f"The {what} do not have the agent's parts. Give batches of: {with_shapes}.")
        blocks: list[np.ndarray] = []
        for part in self.parts:
            try:
                block = part.flattened(as_floats(part.pick(batch)))
            except (LookupError, TypeError) as error:
                raise mismatch from error
            if block is None or (blocks and len(block) != len(blocks[0])):
                raise mismatch
            blocks.append(block)
        return np.hstack(blocks)

    def pieces(self, rows: Any) -> list[Any]:
        """Each part of a batch of rows in its own shape, for NumPy arrays and tensors alike."""
        if self.is_flat:
            return [rows]
        return [rows[:, where].reshape(-1, *part.shape) for part, where in zip(self.parts, self.slices, strict=True)]

    def nest(self, pieces: Sequence[Any]) -> Observation:
        """One array per part, put into the observation's dicts and tuples."""
        return _nest([(part.path, piece) for part, piece in zip(self.parts, pieces, strict=True)])

    def structure(self, rows: np.ndarray) -> Observation:
        """The inverse of `rows`: a batch with the structure and the dtypes that the environment gives."""
        return self.nest([part.cast(piece) for part, piece in zip(self.parts, self.pieces(rows), strict=True)])

    def single(self, row: np.ndarray) -> Observation:
        """One row as the observation that the environment would give."""
        pieces = self.pieces(row[None])
        return self.nest([part.cast(piece)[0] for part, piece in zip(self.parts, pieces, strict=True)])

    def renamed(self, names: Names | Mapping[str, str]) -> Layout:
        """With one name per input, or with some names changed by a mapping or by entries "old=new"."""
        if isinstance(names, Mapping):
            new_names = self._mapped_names(names)
        elif is_renaming(names):
            new_names = self._mapped_names(dict(old_and_new(entry) for entry in split_names(names)))
        elif len(self.parts) > 1:
            new_names = self._keys_kept_in_place(checked_names(names, self.width, "feature"))
        else:
            new_names = split_names(names)
        return self.with_names(new_names)

    def with_names(self, names: Sequence[str]) -> Layout:
        """With exactly these names, in this order."""
        return replace(self, names=checked_names(names, self.width, "feature"), named=True)

    def _mapped_names(self, mapping: Mapping[str, str]) -> list[str]:
        for old in mapping:
            if old not in self.names:
                raise RlshapError(f"There is no input {old!r} to rename. The inputs are: {some_names(self.names)}.")
        return [mapping.get(name, name) for name in self.names]

    def _keys_kept_in_place(self, given: Sequence[str]) -> list[str]:
        """Gymnasium sorts a Dict's keys, so a name that spells a key goes to that key wherever it was listed."""
        spelling = {name.casefold(): name for name in given}
        matched = [spelling.get(name.casefold()) for name in self.names]
        others = iter(name for name in given if name not in matched)
        return [name or next(others) for name in matched]


def as_array(values: Any) -> np.ndarray:
    """An array from anything like one, torch tensors included."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def as_floats(values: Any) -> np.ndarray:
    """float32 stays, and so does everything that it holds exactly. The rest becomes float64."""
    try:
        array = as_array(values)
        exact_in_float32 = array.dtype == np.float32 or (array.dtype == np.uint8 and array.ndim > 2)
        return array.astype(np.float32 if exact_in_float32 else np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise RlshapError(f"The observations are not an array of numbers ({error}). Give one row per step.") from error


def float_rows(rows: np.ndarray) -> np.ndarray:
    """Rows that may have been kept as bytes, for arithmetic."""
    return rows.astype(np.float32) if rows.dtype == np.uint8 else rows


def _part_of_batch(path: KeyPath, batch: Any) -> Part:
    """Only an image keeps its dtype. Other whole numbers may be mixed with fractions from the background."""
    shape = as_floats(batch).shape[1:]
    is_image = len(shape) >= 2 and as_array(batch).dtype == np.uint8
    return Part(path, shape, np.dtype(np.uint8) if is_image else None)


def parts_of(space: Space, path: KeyPath = ()) -> Iterator[Part]:
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        for key, inner in space.spaces.items():
            yield from parts_of(inner, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, inner in enumerate(space.spaces):
            yield from parts_of(inner, (*path, index))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield Part(path, tuple(map(int, space.shape or ())), np.dtype(space.dtype), _bounds(space))
    else:
        raise RlshapError(f"{type(space).__name__} observations have no fixed features. Wrap them into a Box.")


def _bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest value of each input."""
    from gymnasium import spaces

    if isinstance(space, spaces.Box):
        return space.low.ravel(), space.high.ravel()
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape).ravel(), np.ones(space.shape).ravel()
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(space.start), np.ravel(space.start + sizes - 1)


def _nest(leaves: list[tuple[KeyPath, Any]]) -> Observation:
    first_path, first_leaf = leaves[0]
    if not first_path:
        return first_leaf
    nested = {}
    for head in dict.fromkeys(path[0] for path, _ in leaves):
        nested[head] = _nest([(path[1:], leaf) for path, leaf in leaves if path[0] == head])
    return tuple(nested.values()) if isinstance(first_path[0], int) else nested
