"""From the names of features and actions to the places where their faults act."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rlshap.errors import RlshapError
from rlshap.faults.base import Condition, Fault, Injection
from rlshap.faults.categories import Categories
from rlshap.faults.echo import Echo
from rlshap.faults.kinds import Fade, TimedFault
from rlshap.faults.stacks import Stack
from rlshap.spaces.actions import Actions
from rlshap.spaces.discrete import discrete_inputs, typical_row
from rlshap.spaces.groups import Groups, GroupsLike, resolve_groups
from rlshap.spaces.layout import Layout

ALL_ACTIONS = "actions"

type Faults = Fault | Sequence[Fault]
"""A fault, or several that act in order."""


@dataclass(frozen=True)
class OnSensor(Fault):
    """Lets `fault` work in physical units, and keeps discrete inputs valid."""

    fault: Fault
    scales: np.ndarray
    categories: Categories | None

    def start_episode(self, inputs: np.ndarray, rng: np.random.Generator) -> Any:
        return self.fault.start_episode(inputs, rng)

    def transform(self, readings: np.ndarray, steps: np.ndarray, memories: Sequence[Any]) -> np.ndarray:
        faulty = checked_transform(self.fault, readings / self.scales, steps, memories) * self.scales
        if self.categories:
            self.categories.make_valid(faulty)
        return faulty

    def describe(self) -> str:
        return self.fault.describe()


def checked_transform(fault: Fault, readings: np.ndarray, steps: np.ndarray, memories: Sequence[Any]) -> np.ndarray:
    faulty = fault.transform(readings, steps, memories)
    if np.shape(faulty) != readings.shape:
        raise RlshapError(
            f"{type(fault).__name__}.transform must return an array like its readings, of shape "
            f"{readings.shape}. It returned {'None' if faulty is None else f'shape {np.shape(faulty)}'}."
        )
    return faulty


def sensor_groups(groups: GroupsLike, layout: Layout) -> GroupsLike:
    """The features that faults act on by default: in a stack of frames, each is a sensor with its whole history."""
    if groups is not None:
        return groups
    if layout.has_image:
        return "key" if layout.is_nested else np.full(layout.width, "image")
    return None if layout.sensors is None else "sensor"


@dataclass(frozen=True)
class Injector:
    """Makes the conditions of one agent. `rows` are healthy observations, and `taken` its actions if they are known."""

    layout: Layout
    actions: Actions
    action_names: tuple[str, ...]
    groups: Groups
    rows: np.ndarray
    taken: np.ndarray | None
    episode_lengths: np.ndarray  # of the episodes in `rows`, in their order

    def condition(
        self, faults: Mapping[str, Faults] | None = None, action_faults: Mapping[str, Faults] | Faults | None = None
    ) -> Condition:
        """`action_faults` without names act on all actions."""
        if faults is not None and not isinstance(faults, Mapping):
            raise RlshapError(f"faults is a {type(faults).__name__}. Give a mapping from feature names to faults.")
        if action_faults is not None and not isinstance(action_faults, Mapping):
            action_faults = {ALL_ACTIONS: action_faults}
        injections = []
        for named, place in ((faults, self.on_feature), (action_faults, self.on_action)):
            for name, given in (named or {}).items():
                for fault in given if isinstance(given, list | tuple) else [given]:
                    if not isinstance(fault, Fault):
                        raise RlshapError(
                            f"The fault of {name} is {fault!r}. Give an instance of a subclass of Fault, such as "
                            "rlshap.faults.Noise(0.1)."
                        )
                    injections.append(place(name, fault))
        return with_distinct_streams(injections)

    def on_feature(self, feature: str | int, fault: Fault) -> Injection:
        name, inputs = self.feature_inputs(feature)
        stream = f"{type(fault).__name__} on input {inputs.argmax()}"
        scales = self.layout.input_scales
        if isinstance(fault, Fade) and fault.mean is None:
            fault = replace(fault, mean=(self._typical_row / scales)[inputs])
        if isinstance(fault, TimedFault):
            fault.check_width(int(inputs.sum()), name)
        categories = self._categories.among(inputs)
        if categories or (scales[inputs] != 1).any():
            fault = OnSensor(fault, scales, categories)
        return Injection(fault, "sensors", inputs, name, stream)

    def on_action(self, action: str | int, fault: Fault) -> Injection:
        columns = np.ones(self.actions.count, bool)
        name = "the actions"
        if action != ALL_ACTIONS:
            columns = Groups(self.action_names, np.arange(self.actions.count)).mask(action, kind="action")
            name = f"the action {self.action_names[columns.argmax()]}"
        if isinstance(fault, Fade) and fault.mean is None:
            discrete = np.full(self.actions.count, not self.actions.continuous)
            fault = replace(fault, mean=typical_row(self.taken_actions(), discrete)[columns])
        if isinstance(fault, TimedFault):
            fault.check_width(int(columns.sum()), name)
        stream = f"{type(fault).__name__} on action {columns.argmax()}"
        return Injection(fault, "actions", columns, name, stream, self.echo)

    @property
    def longest_episode(self) -> int:
        return int(self.episode_lengths.max())

    def taken_actions(self) -> np.ndarray:
        if self.taken is None:
            raise RlshapError("This needs the agent's actions. Give the episodes that `collect` returns as reference.")
        return self.taken

    def feature_inputs(self, feature: str | int) -> tuple[str, np.ndarray]:
        """The feature's name, and for each input whether it is one of the feature's newest readings."""
        index = int(self.groups.mask(feature).argmax())
        name = self.groups.names[index]
        inputs = self.groups.feature_of_input == index
        if self.stack is None:
            return name, inputs
        if (inputs != inputs[self.stack.newest]).any():
            raise RlshapError(
                f"The feature {name} holds only some frames of a sensor, but a fault acts before frames are stacked. "
                "Use groups that keep each sensor's frames together, such as groups='sensor' (--groups sensor)."
            )
        return name, inputs & (self.stack.newest == np.arange(len(inputs)))

    @cached_property
    def stack(self) -> Stack | None:
        return Stack.of(self.layout)

    @cached_property
    def echo(self) -> Echo | None:
        if self.taken is None:
            return None
        first_episode = slice(int(self.episode_lengths[0]))
        return Echo.find(self.layout, self.groups, self.rows[first_episode], self.taken[first_episode])

    @cached_property
    def _categories(self) -> Categories:
        return Categories.find(self.layout, self.rows)

    @cached_property
    def _typical_row(self) -> np.ndarray:
        return typical_row(self.rows, discrete_inputs(self.layout, self.rows), self.groups.feature_of_input)


def fault_groups(groups: GroupsLike, layout: Layout, rows: np.ndarray) -> Groups:
    return resolve_groups(sensor_groups(groups, layout), layout, rows)


def with_distinct_streams(injections: list[Injection]) -> Condition:
    """Two faults of one kind on one feature must not draw the same numbers."""
    seen: Counter[str] = Counter()
    condition = []
    for injection in injections:
        repeats = seen[injection.stream]
        seen[injection.stream] += 1
        condition.append(replace(injection, stream=f"{injection.stream} again {repeats}") if repeats else injection)
    return tuple(condition)
