"""The interface between rlshap and any simulator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlshap.errors import RlshapError
from rlshap.spaces.actions import Actions
from rlshap.spaces.layout import Layout


@dataclass(frozen=True)
class Interface:
    """What an environment gives and takes.

    `output_names` names the policy's outputs, if that is known. `no_op` is the discrete choice that does nothing.
    `terms` are the observation's terms, in the form that `load_agent` takes as `layout`.
    """

    layout: Layout
    actions: Actions
    output_names: tuple[str, ...] | None = None
    no_op: int | None = None
    terms: Mapping[str, Any] | None = None


class Transitions(NamedTuple):
    """What one step gives, with one entry per stepped slot. The row of an episode that has ended is not read."""

    rows: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class SlotError(Exception):
    """The episode in one slot failed. `what` completes the sentence "The environment ..."."""

    def __init__(self, slot: int, what: str, remedy: str = "Reset it with that seed to find the cause.") -> None:
        super().__init__(what)
        self.slot = slot
        self.what = what
        self.remedy = remedy


class NoMasks(RlshapError):
    """The simulator does not say which actions are legal."""


class Simulator(ABC):
    """Runs several episodes side by side, each in a numbered slot. Observations are flat rows (slot, input)."""

    resets_together = False
    """True if it can only start episodes when none is running. It is then given the slots 0, 1, 2 and so on."""

    @abstractmethod
    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> np.ndarray:
        """Start a new episode in each of these slots, and return their first observations."""

    @abstractmethod
    def step(self, slots: Sequence[int], actions: np.ndarray) -> Transitions:
        """Advance these slots by one step, with actions of shape (slot, action). The other slots wait."""

    def action_masks(self, slots: Sequence[int]) -> np.ndarray:
        """Which actions are legal now, as booleans (slot, output)."""
        raise NoMasks("This agent needs the legal actions, but its simulator does not give them.")

    def render(self, slot: int) -> np.ndarray:
        """A picture (row, column, colour) of this slot."""
        raise RlshapError("This simulator renders no pictures. Leave out the videos.")

    @property
    def frames_per_second(self) -> float | None:
        return None

    @property
    def time_limit(self) -> int | None:
        """The number of steps after which an episode is truncated, if that is known."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release whatever the slots hold."""


class Environment(ABC):
    """A recipe for a simulator. It is sent to worker processes, so it must be possible to pickle it."""

    slots = 16
    """How many episodes are best stepped together."""
    stays_in_process = False
    """True if it cannot be made again in a worker, so that all its episodes are played in this process."""

    @property
    @abstractmethod
    def label(self) -> str:
        """A name for messages and reports. A stored run is only continued under the same label."""

    @abstractmethod
    def interface(self) -> Interface: ...

    @abstractmethod
    def open(self, n_slots: int, *, render: bool = False) -> Simulator:
        """A new simulator with the slots 0 to `n_slots` − 1. Pictures will be asked for if `render` is set."""

    def inside(self, wrapper: Callable[..., Any]) -> Environment:
        """This environment inside one more wrapper."""
        raise RlshapError(f"{self.label} takes no wrappers. Leave them out.")

    def reading(self, key: str) -> Environment:
        """This environment with one entry of its Dict observation as the whole observation."""
        raise RlshapError(f"{self.label} takes no observation_key. Leave it out.")

    def step_seconds(self) -> float | None:
        """The simulated time from one action to the next, if that is known."""
        return None

    def why_episodes_differ(self) -> str:
        """The likely cause, and its remedy, if one seed gives different episodes."""
        return "Make each episode depend on its seed alone."
