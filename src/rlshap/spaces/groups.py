"""Groups of inputs that play, and are blinded, as one feature."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlshap.errors import RlshapError, check_choice
from rlshap.spaces.layout import Layout

MOST_FEATURES = 1024
RULES = ("auto", "none", "onehot", "key", "sensor", "joint", "row", "column", "patch")
PATCHES = 4  # along each side of an image


@dataclass(frozen=True)
class Groups:
    """The features' names, and for each input the index of its feature."""

    names: tuple[str, ...]
    owner: np.ndarray

    def __len__(self) -> int:
        return len(self.names)

    @property
    def trivial(self) -> bool:
        return len(self.names) == len(self.owner)

    def means(self, rows: np.ndarray) -> np.ndarray:
        """One number a feature: its input, the mean of its inputs, or the place of a one-hot block's 1."""
        if self.trivial:
            return rows
        blocks = [rows[:, self.owner == j] for j in range(len(self))]
        hot = [block.shape[1] > 1 and np.isin(block, (0, 1)).all() and (block.sum(1) == 1).all() for block in blocks]
        return np.stack([block.argmax(1) if one else block.mean(1) for block, one in zip(blocks, hot, strict=True)], 1)

    def mask(self, features: Any) -> np.ndarray:
        """Which features are meant by a name, an index, or several of these."""
        chosen = np.zeros(len(self), bool)
        chosen[_indices(features, self.names)] = True
        return chosen


def resolve_groups(groups: Any, layout: Layout, rows: np.ndarray) -> Groups:
    """Groups from a rule, a mapping of names to inputs, or one label an input. See docs/agents.md."""
    if isinstance(groups, Groups):
        return groups
    if isinstance(groups, list) and layout.is_flat and any(isinstance(entry, list | tuple | range) for entry in groups):
        groups = {" + ".join(layout.names[i] for i in _indices(entry, layout.names)): entry for entry in groups}
    if groups is None or isinstance(groups, str):
        labels = _by_rule(groups or "auto", layout, rows)
    elif isinstance(groups, Mapping):
        labels = _by_mapping(groups, layout, rows)
    else:
        labels = [str(label) for label in np.ravel(groups)]
        if len(labels) != layout.width:
            raise RlshapError(f"groups has {len(labels)} labels for {layout.width} inputs. Give one label an input.")
    index = {name: place for place, name in enumerate(dict.fromkeys(labels))}
    if len(index) > MOST_FEATURES:
        raise RlshapError(
            f"There are {len(index):,} features; the limit is {MOST_FEATURES:,}. Join inputs with groups= (--groups)."
        )
    return Groups(tuple(index), np.array([index[label] for label in labels]))


def _by_rule(rule: str, layout: Layout, rows: np.ndarray) -> list[str]:
    check_choice("groups", rule, RULES)
    if rule in ("auto", "none") and any(part.image for part in layout.parts):
        raise RlshapError(
            "The observation is an image, and single pixels explain nothing. Give groups='patch' (--groups patch) "
            f"for a {PATCHES}×{PATCHES} grid, or an array of the image's shape that labels each pixel's region."
        )
    if rule in ("sensor", "joint"):
        known = layout.sensors if rule == "sensor" else layout.joints
        if known is None:
            remedy = "Declare the stack with frames= (--frames)" if rule == "sensor" else "List the groups by name"
            raise RlshapError(f"It is not known which {rule} each input belongs to. {remedy}.")
        return list(known)
    labels = list(layout.names) if rule == "none" else _with_blocks(layout, rows, 2 if rule == "onehot" else 3)
    fitting = [
        (part, where)
        for part, where in zip(layout.parts, layout.slices, strict=True)
        if (part.path if rule == "key" else len(part.shape) >= 2)
    ]
    if rule in ("key", "row", "column", "patch"):
        if not fitting:
            raise RlshapError(f"groups={rule!r} needs a {'Dict or Tuple' if rule == 'key' else 'matrix'} observation.")
        for part, where in fitting:
            labels[where] = (
                [part.key] * part.size if rule == "key" else _cells(rule, part.shape, f"{part.key} " * bool(part.path))
            )
    return labels


def _with_blocks(layout: Layout, rows: np.ndarray, least: int) -> list[str]:
    """The inputs' names, but one name for each one-hot block."""
    labels = list(layout.names)
    for block in [] if any(part.image for part in layout.parts) else one_hot_blocks(rows, least):
        labels[block] = [f"{labels[block.start]} … {labels[block.stop - 1]}"] * (block.stop - block.start)
    return labels


def _cells(rule: str, shape: tuple[int, ...], prefix: str) -> list[str]:
    first = int(len(shape) == 3 and shape[0] < shape[2])  # channels come first
    row, column = np.indices(shape).reshape(len(shape), -1)[first : first + 2]
    if rule == "patch":
        row, column = row * PATCHES // shape[first], column * PATCHES // shape[first + 1]
        return [f"{prefix}patch {i},{j}" for i, j in zip(row, column, strict=True)]
    return [f"{prefix}{rule} {i}" for i in (row if rule == "row" else column)]


def _by_mapping(groups: Mapping[str, Any], layout: Layout, rows: np.ndarray) -> list[str]:
    labels, taken = _with_blocks(layout, rows, 3), dict[int, str]()
    for name, members in groups.items():
        for index in _indices(members, layout.names):
            if taken.setdefault(index, str(name)) != str(name):
                raise RlshapError(f"{layout.names[index]} is in the groups {taken[index]} and {name}. Keep it in one.")
    split = {labels[index] for index in taken}
    labels = [name if label in split else label for name, label in zip(layout.names, labels, strict=True)]
    if clash := {labels[index] for index in range(layout.width) if index not in taken} & set(taken.values()):
        raise RlshapError(f"The group {clash.pop()} has the name of an input outside it. Rename the group.")
    return [taken.get(index, label) for index, label in enumerate(labels)]


def _indices(members: Any, names: Sequence[str]) -> list[int]:
    found, members = [], range(len(names))[members] if isinstance(members, slice) else members
    for member in [members] if isinstance(members, str | int | np.integer) else members:
        if member in names:
            found.append(names.index(member))
        elif str(member).isdigit() and int(member) < len(names):
            found.append(int(member))
        else:
            listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
            raise RlshapError(f"There is no feature {member!r}. Give an index, or one of: {listed}.")
    return found


def one_hot_blocks(rows: np.ndarray, least: int) -> list[slice]:
    """Runs of at least `least` inputs of which exactly one is 1, and the others 0, in every row."""
    binary = ((rows == 0) | (rows == 1)).all(0) & (len(rows) >= 16)
    blocks, start = [], 0
    while start < len(binary):
        stop, total = start, np.zeros(len(rows))
        while stop < len(binary) and binary[stop] and total.min() == 0 and total.max() <= 1:
            total, stop = total + rows[:, stop], stop + 1
        if stop - start >= least and (total == 1).all() and np.ptp(rows[:, start]) and rows[:, stop - 1].min() == 0:
            blocks.append(slice(start, stop))
            start = stop
        else:
            start += 1
    return blocks


def discrete_inputs(layout: Layout, rows: np.ndarray) -> np.ndarray:
    """Inputs that the space calls integers, or that only ever take a few whole values."""
    discrete = layout.integer
    for column in np.flatnonzero((rows == rows.round()).all(0) & ~discrete):
        discrete[column] = len(np.unique(rows[:, column])) <= min(32, len(rows) // 4)
    return discrete


def typical_row(rows: np.ndarray, discrete: np.ndarray, owner: np.ndarray | None = None) -> np.ndarray:
    """Means, but for discrete inputs the most frequent combination: within each feature, or of them all."""
    typical = rows.mean(0, dtype=float)
    owner = np.zeros(len(discrete), int) if owner is None else owner
    for feature in np.unique(owner[discrete]):
        columns = discrete & (owner == feature)
        values, counts = np.unique(rows[:, columns], axis=0, return_counts=True)
        typical[columns] = values[counts.argmax()]
    return typical
