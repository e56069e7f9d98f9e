"""The faults of the episodes that are running. Each fault transforms all the episodes that have it in one call."""

from typing import Any, NamedTuple

import numpy as np

from rlshap.errors import RlshapError
from rlshap.execution.seeds import episode_generator
from rlshap.faults.base import Fault, FaultSet


class _Batch(NamedTuple):
    fault: Fault
    positions: np.ndarray | slice  # of its episodes among the running ones
    inputs: np.ndarray  # booleans (episode, input)
    memories: list[Any]


class ActiveFaults:
    """`affected` (episode, fault, feature) says which faults the episode of each seed has."""

    def __init__(self, fault_set: FaultSet, seeds: np.ndarray, affected: np.ndarray) -> None:
        self.fault_set = fault_set
        self.seeds = seeds
        self.affected = affected
        self.has_fault = np.asarray(affected.any(2))  # (episode, fault)
        self.faults = list(fault_set.faults.items())
        self.memories: dict[tuple[int, int], Any] = {}  # by episode and fault
        self.batches: list[_Batch] = []

    def _inputs(self, episodes: np.ndarray | int, fault: int) -> np.ndarray:
        return self.affected[episodes, fault][..., self.fault_set.groups.feature_of_input]

    def start(self, episodes: np.ndarray, running: np.ndarray) -> None:
        for episode in episodes.tolist():
            for index in np.flatnonzero(self.has_fault[episode]).tolist():
                name, fault = self.faults[index]
                rng = episode_generator(int(self.seeds[episode]), f"fault {name}")
                self.memories[episode, index] = fault.start_episode(self._inputs(episode, index), rng)
        self.regroup(running)

    def regroup(self, running: np.ndarray) -> None:
        """Take note of which episodes are running now, in the order of their readings."""
        self.batches = []
        for index in np.flatnonzero(self.has_fault[running].any(0)).tolist():
            positions = np.flatnonzero(self.has_fault[running, index])
            episodes = running[positions]
            memories = [self.memories[episode, index] for episode in episodes.tolist()]
            where = slice(None) if len(positions) == len(running) else positions
            self.batches.append(_Batch(self.faults[index][1], where, self._inputs(episodes, index), memories))

    def apply(self, readings: np.ndarray, steps: np.ndarray) -> None:
        """Change the readings of the running episodes in place."""
        for fault, where, inputs, memories in self.batches:
            healthy = readings[where]
            faulty = fault.transform(healthy.copy(), steps[where].copy(), memories)  # it may keep or change its arrays
            if np.shape(faulty) != healthy.shape:
                raise RlshapError(
                    f"{type(fault).__name__}.transform must return an array like its readings, of shape "
                    f"{healthy.shape}. It returned {'None' if faulty is None else f'shape {np.shape(faulty)}'}."
                )
            readings[where] = np.where(inputs, faulty, healthy)

    def describe(self, episode: int) -> str:
        return self.fault_set.describe(self.affected[episode])
