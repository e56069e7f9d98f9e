"""What a fault is, and how faults are assigned to the features of episodes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlshap.phrases import listed
from rlshap.spaces.groups import Groups


class Fault(ABC):
    """Changes what the agent reads. One object serves many episodes at once, so it keeps no state of its own."""

    def start_episode(self, inputs: np.ndarray, rng: np.random.Generator) -> Any:
        """Return whatever this fault must remember during one episode. By default that is `rng`.

        `inputs` says for each input whether the fault affects it. `rng` belongs to this fault and this episode.
        """
        return rng

    @abstractmethod
    def transform(self, readings: np.ndarray, steps: np.ndarray, memories: Sequence[Any]) -> np.ndarray:
        """The faulty readings (episode, input). Only the entries of affected inputs are used.

        `readings` is a copy, which may be kept or changed. For each episode, `steps` has the number of the
        present step, and `memories` what `start_episode` returned.
        """

    @abstractmethod
    def describe(self) -> str:
        """A few words for messages and reports, such as "a delay of 3 steps"."""


@dataclass(frozen=True)
class FaultSet:
    """The faults that some episodes may have, in the order in which they act, and the features that they act on.

    A fault's name selects its random stream. Episodes say which faults they have with booleans (fault, feature).
    """

    groups: Groups
    faults: Mapping[str, Fault]

    def describe(self, affected: np.ndarray) -> str:
        """Such as "blinding of x1 and x2", for the booleans (fault, feature) of one episode."""
        phrases = [
            f"{fault.describe()} of {listed(np.array(self.groups.names)[features], most=30)}"
            for fault, features in zip(self.faults.values(), affected, strict=True)
            if features.any()
        ]
        return "; ".join(phrases)
