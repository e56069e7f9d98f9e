"""Features. A feature is one input, or a group of inputs that is present, absent or faulty as a whole."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlshap.errors import RlshapError, check_choice
from rlshap.spaces import regions
from rlshap.spaces.discrete import one_hot_blocks
from rlshap.spaces.images import Image, images_of, matrices_of
from rlshap.spaces.layout import Layout, channel_move
from rlshap.spaces.names import some_names

MOST_FEATURES = 1024
RULES = ("auto", "none", "onehot", "key", "sensor", "term", "joint", *regions.RULES)

Members = str | int | slice | Sequence[str | int]
"""Some inputs or features, by name or by index."""
type GroupsLike = Groups | str | Path | Mapping[str, Members] | Sequence[Any] | np.ndarray | None
"""What `groups=` takes: a rule, a mapping from names to inputs, lists of inputs, one label per input or
per pixel, or a file of such labels."""


@dataclass(frozen=True)
class Groups:
    """The names of the features, and for each input the index of the feature that it belongs to.

    `coarser` has ever larger blocks of an image's regions, each as one label per feature. An explanation may leave
    the regions of a block together where their values are small.
    """

    names: tuple[str, ...]
    feature_of_input: np.ndarray
    coarser: tuple[np.ndarray, ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    @property
    def one_input_each(self) -> bool:
        return len(self.names) == len(self.feature_of_input)

    def summarise(self, rows: np.ndarray) -> np.ndarray:
        """One number per feature: its input, the mean of its inputs, or the position of a one-hot block's 1."""
        if self.one_input_each:
            return rows
        columns = []
        for feature in range(len(self)):
            block = rows[:, self.feature_of_input == feature]
            one_hot = block.shape[1] > 1 and np.isin(block, (0, 1)).all() and (block.sum(1) == 1).all()
            columns.append(block.argmax(1) if one_hot else block.mean(1))
        return np.stack(columns, axis=1)

    def all_inputs(self, flags: np.ndarray) -> np.ndarray:
        """For each feature, whether the flag is set for every one of its inputs."""
        return np.bincount(self.feature_of_input, ~flags) == 0

    def mask(self, features: Members, kind: str = "feature") -> np.ndarray:
        """For each feature, whether it is among those named. `kind` is what a message calls them."""
        chosen = np.zeros(len(self), bool)
        chosen[_indices(features, self.names, kind)] = True
        return chosen


def resolve_groups(groups: GroupsLike, layout: Layout, rows: np.ndarray) -> Groups:
    """The features that `groups=` asks for. One-hot blocks are found in the observations `rows`."""
    if isinstance(groups, Groups):
        return groups
    groups = loaded_groups(groups)
    if groups is None or isinstance(groups, str):
        labels = _by_rule(groups or "auto", layout, rows)
    elif isinstance(groups, Mapping):
        labels = _by_mapping(groups, layout, rows)
    elif isinstance(groups, list) and layout.is_flat and any(isinstance(item, list | tuple | range) for item in groups):
        named = {" + ".join(layout.names[i] for i in _indices(item, layout.names)): item for item in groups}
        labels = _by_mapping(named, layout, rows)
    else:
        labels = _by_labels(np.asarray(groups), layout)
    index = {name: position for position, name in enumerate(dict.fromkeys(labels))}
    if len(index) > MOST_FEATURES:
        raise RlshapError(
            f"There are {len(index):,} features; the limit is {MOST_FEATURES:,}. Join inputs with groups= (--groups)."
        )
    feature_of_input = np.array([index[label] for label in labels])
    coarser = _coarser(groups or "auto", layout, feature_of_input) if groups is None or isinstance(groups, str) else ()
    return Groups(tuple(index), feature_of_input, coarser)


def loaded_groups(groups: GroupsLike) -> GroupsLike:
    """With a label map in place of its file's name."""
    if isinstance(groups, str | Path) and Path(groups).suffix.lower() in regions.LABEL_FILES:
        return regions.read_label_map(Path(groups))
    return str(groups) if isinstance(groups, Path) else groups


def _region_rule(rule: str, image: Image) -> str:
    return regions.default_rule(image) if rule == "auto" else rule


def _coarser(rule: str, layout: Layout, feature_of_input: np.ndarray) -> tuple[np.ndarray, ...]:
    levels: list[np.ndarray] = []
    for image in images_of(layout):
        for depth, blocks in enumerate(regions.coarser_regions(_region_rule(rule, image), image)):
            if depth == len(levels):
                levels.append(levels[-1].copy() if levels else np.arange(feature_of_input.max() + 1))
            for level in levels[depth:]:
                level[feature_of_input[image.where]] = layout.width + image.where.start + blocks
    return tuple(levels)


def _by_labels(labels: np.ndarray, layout: Layout) -> list[str]:
    """Labels in the observation's shape, or flat. An image's labels may have their channels on either side."""
    shape = layout.parts[0].shape if len(layout.parts) == 1 else (layout.width,)
    if fitting := [image for image in images_of(layout) if image.size == labels.shape]:
        names = list(layout.names)
        for image in fitting:
            names[image.where] = regions.own_labels(labels, image).tolist()
        return names
    if labels.ndim == 2 and labels.size != layout.width and layout.has_image:
        sizes = " and ".join(str(image.size) for image in images_of(layout))
        raise RlshapError(f"The label map has shape {labels.shape}, but the image has {sizes} pixels. Make them equal.")
    if axes := channel_move(labels.shape, shape):
        labels = labels.transpose(axes)
    if labels.size != layout.width:
        raise RlshapError(f"groups has {labels.size} labels for {layout.width} inputs. Give one label per input.")
    if labels.squeeze().ndim > 1 and not layout.is_flat and labels.squeeze().shape != np.empty(shape).squeeze().shape:
        raise RlshapError(
            f"The labels in groups have shape {labels.shape}, but the observation has shape {shape}. "
            "Give them in the observation's shape."
        )
    return [str(label) for label in labels.ravel()]


def _by_rule(rule: str, layout: Layout, rows: np.ndarray) -> list[str]:
    if not regions.is_region_rule(rule):
        check_choice("groups", rule, RULES)
    if rule == "none" and any(not image.part.grid for image in images_of(layout)):
        raise RlshapError("The observation holds an image, and single pixels explain nothing. Leave out groups.")
    if rule == "none":
        return list(layout.names)
    if rule == "sensor":
        return _known(layout.sensors, rule, "Declare the stack with frames= (--frames).")
    if rule == "term":
        return _known(layout.terms, rule, "Give the terms with layout= (--layout).")
    if rule == "joint":
        return _known(layout.joints, rule, "List the groups by name.")

    labels = _names_with_one_hot_blocks(layout, rows, least_width=2 if rule == "onehot" else 3)
    if rule == "key":
        if not layout.is_nested:
            raise RlshapError("groups='key' needs a Dict or Tuple observation. Choose another rule.")
        return [part.key for part in layout.parts for _ in range(part.size)]
    if regions.is_region_rule(rule):
        if not matrices_of(layout):
            raise RlshapError(f"groups={rule!r} needs an image or a matrix observation. Choose another rule.")
        cut = matrices_of(layout) if rule in ("row", "column") else images_of(layout) or matrices_of(layout)
    else:
        cut = images_of(layout) if rule == "auto" else []
    for image in cut:
        labels[image.where] = regions.region_labels(_region_rule(rule, image), image).tolist()
        if len(image.part.shape) == 2 and layout.matrix_names and rule in ("row", "column"):
            row_names, column_names = layout.matrix_names
            labels[image.where] = [row if rule == "row" else column for row in row_names for column in column_names]
    return labels


def _known(labels: Sequence[str] | None, rule: str, remedy: str) -> list[str]:
    if labels is None:
        raise RlshapError(f"It is not known which {rule} each input belongs to. {remedy}")
    return list(labels)


def _names_with_one_hot_blocks(layout: Layout, rows: np.ndarray, least_width: int) -> list[str]:
    """The inputs' names, except that the inputs of a one-hot block share one."""
    labels = list(layout.names)
    if not layout.has_image:
        for block in one_hot_blocks(rows, least_width):
            labels[block] = [f"{labels[block.start]} … {labels[block.stop - 1]}"] * (block.stop - block.start)
    return labels


def _by_mapping(groups: Mapping[str, Members], layout: Layout, rows: np.ndarray) -> list[str]:
    """Inputs that the mapping leaves out stay features of their own."""
    group_of: dict[int, str] = {}
    for name, members in groups.items():
        for index in _indices(members, layout.names):
            if group_of.setdefault(index, str(name)) != str(name):
                raise RlshapError(
                    f"{layout.names[index]} is in the groups {group_of[index]} and {name}. Keep it in one."
                )
    labels = _names_with_one_hot_blocks(layout, rows, least_width=3)
    broken_blocks = {labels[index] for index in group_of}
    labels = [name if label in broken_blocks else label for name, label in zip(layout.names, labels, strict=True)]
    ungrouped = {label for index, label in enumerate(labels) if index not in group_of}
    if clashes := ungrouped & set(group_of.values()):
        raise RlshapError(f"The group {clashes.pop()} has the name of an input outside it. Rename the group.")
    return [group_of.get(index, label) for index, label in enumerate(labels)]


def _indices(members: Members, names: Sequence[str], kind: str = "feature") -> list[int]:
    if isinstance(members, slice):
        return list(range(len(names))[members])
    indices = []
    for member in [members] if isinstance(members, str | int | np.integer) else members:
        if member in names:
            indices.append(names.index(member))
        elif str(member).isdigit() and int(member) < len(names):
            indices.append(int(member))
        else:
            raise RlshapError(f"There is no {kind} {member!r}. Give an index, or one of: {some_names(names)}.")
    return indices
