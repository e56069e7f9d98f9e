"""The two ways to blind an agent to a feature: hold it at a fixed value, or draw it given the other features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rlshap.faults.base import Fault
from rlshap.shapley.conditional import Conditioning, Mixture


@dataclass(frozen=True)
class Held(Fault):
    """The paper's blinding: each affected input reads its entry of `values`."""

    values: np.ndarray

    def transform(self, readings: np.ndarray, steps: np.ndarray, memories: Sequence[Any]) -> np.ndarray:
        return self.values[None].repeat(len(readings), axis=0)  # for a few rows, faster than broadcasting

    def describe(self) -> str:
        return "blinding"


class _Episode(NamedTuple):
    conditioning: Conditioning
    rng: np.random.Generator


@dataclass(frozen=True)
class ConditionalDraw(Fault):
    """At every step, the affected inputs are drawn anew from `mixture`, given the other inputs."""

    mixture: Mixture

    def start_episode(self, inputs: np.ndarray, rng: np.random.Generator) -> _Episode:
        return _Episode(self.mixture.condition_on(~inputs[None]), rng)

    def transform(self, readings: np.ndarray, steps: np.ndarray, memories: Sequence[_Episode]) -> np.ndarray:
        conditioning = Conditioning.joined([memory.conditioning for memory in memories])
        quantiles = np.array([memory.rng.random() for memory in memories])
        return self.mixture.draw(readings[:, None], conditioning, quantiles)[:, 0]

    def describe(self) -> str:
        return "conditional blinding"
