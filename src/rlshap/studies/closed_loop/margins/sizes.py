"""The faults that have a size, and the sizes that are tried on a sensor or on the actuators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rlshap.errors import RlshapError, check_choice, check_count, check_positive
from rlshap.faults.base import Condition, Fault
from rlshap.faults.injector import Injector
from rlshap.faults.kinds import Bias, Delay, Drift, Dropout, Fade, Gain, Noise, Quantise
from rlshap.faults.sheets import ACTUATORS, fault_name
from rlshap.studies.closed_loop.margins.curve import Ladder
from rlshap.studies.closed_loop.margins.search import LEAST_EPISODES

SMALLEST = 1e-3  # of a sensor's standard deviation, or as a share
LARGEST = 50  # standard deviations
LARGEST_OF_MAGNITUDE = 4  # times a sensor's RMS value, if that is more
LARGEST_GAIN_ERROR = 10
MOST_DELAY = 1000  # steps
MOST_EPISODES = 10_000  # for one margin
DEFAULT_FAULTS = ("noise", "bias", "delay")

Unit = Literal["own units", "own units per step", "steps", "share"]


@dataclass(frozen=True)
class Kind:
    """`make` takes a size with one of the `signs`. `typical` is a usual margin, in standard deviations if it can be."""

    make: Callable[[float], Fault]
    unit: Unit
    typical: float
    signs: tuple[int, ...] = (1,)


KINDS = {
    "noise": Kind(Noise, "own units", 0.5),
    "bias": Kind(Bias, "own units", 0.5, signs=(1, -1)),
    "delay": Kind(lambda steps: Delay(int(steps)), "steps", 2),
    "drift": Kind(Drift, "own units per step", 1, signs=(1, -1)),
    "gain": Kind(lambda error: Gain(round(1 + error, 12)), "share", 0.3, signs=(1, -1)),
    "dropout": Kind(Dropout, "share", 0.1),
    "quantise": Kind(Quantise, "own units", 1.5),
    "fade": Kind(Fade, "share", 0.4),
}


def kind_names(given: Sequence[str] | str, option: str) -> list[str]:
    """From a list of names, or one string of names separated by commas."""
    if not isinstance(given, str | list | tuple):
        raise RlshapError(f"{option} is a {type(given).__name__}. Give a list of names, such as ['noise', 'delay'].")
    entries = [entry for entry in given.split(",") if entry.strip()] if isinstance(given, str) else given
    names = [fault_name(entry) if isinstance(entry, str) else entry for entry in entries]
    for name in names:
        check_choice(f"An entry of {option}", name, KINDS)
    return list(dict.fromkeys(names))


def check_options(kinds: Sequence[str], episodes: int | None, step_seconds: float | None) -> None:
    if not kinds:
        raise RlshapError(f"No fault was named. Give some of: {', '.join(KINDS)}.")
    if step_seconds is not None:
        check_positive("step_seconds", step_seconds)
    if episodes is not None:
        check_count("The number of episodes for a margin", episodes, LEAST_EPISODES, MOST_EPISODES)


@dataclass(frozen=True)
class Target:
    """A feature, or the actuators. `std` and `magnitude` are RMS values over its inputs, in physical units."""

    name: str
    std: float
    magnitude: float
    episode_length: float

    @classmethod
    def of(cls, name: str, values: np.ndarray, episode_length: float) -> Target:
        values = values.astype(float)
        std = float(np.sqrt(values.var(0).mean())) if np.ptp(values, axis=0).any() else 0.0
        return cls(name, std, float(np.sqrt((values**2).mean())), episode_length)

    def unit_size(self, kind: Kind) -> float:
        """The size that counts as one standard deviation. For a constant, its own value stands in."""
        spread = self.std or self.magnitude or 1.0
        return {"own units": spread, "own units per step": spread / self.episode_length}.get(kind.unit, 1.0)

    def ladder(self, kind: Kind) -> Ladder:
        if kind.unit == "steps":
            return Ladder(1, min(max(round(self.episode_length), 1), MOST_DELAY), whole=True)
        if kind.unit == "share":
            return Ladder(SMALLEST, LARGEST_GAIN_ERROR if len(kind.signs) > 1 else 1)
        largest = max(LARGEST, LARGEST_OF_MAGNITUDE * self.magnitude / (self.std or self.magnitude or 1.0))
        return Ladder(SMALLEST * self.unit_size(kind), largest * self.unit_size(kind))


def feature_targets(injector: Injector, episode_length: float) -> list[Target]:
    targets = []
    for name in injector.groups.names:
        _, inputs = injector.feature_inputs(name)
        targets.append(Target.of(name, injector.rows[:, inputs] / injector.layout.input_scales[inputs], episode_length))
    return targets


def actuator_target(injector: Injector, episode_length: float) -> Target:
    if ACTUATORS in injector.groups.names:
        raise RlshapError(f"A feature is called {ACTUATORS}, which is also the name of the actions' row. Rename it.")
    return Target.of(ACTUATORS, injector.taken_actions(), episode_length)


def single_fault(injector: Injector, name: str, kind: str, size: float) -> Condition:
    """The condition in which this feature, or the actuators, have one fault of this signed size."""
    fault = KINDS[kind].make(size)
    if name == ACTUATORS and name not in injector.groups.names:
        return injector.condition(action_faults=fault)
    return injector.condition({name: fault})
