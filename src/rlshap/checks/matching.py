"""When a logged action counts as the one that the policy gives."""

from dataclasses import dataclass

import numpy as np

from rlshap.agent import Agent
from rlshap.spaces.actions import Actions

TOLERANCE = 0.02  # of each action's own standard deviation


def replayed_actions(agent: Agent, states: np.ndarray) -> np.ndarray:
    return agent.actor.actions.decide(agent.actor.policy.in_batches(states))


@dataclass(frozen=True)
class Matcher:
    """For each action, `slack` is what another machine's arithmetic may change, and `rounding` what the log may."""

    space: Actions
    slack: np.ndarray
    rounding: np.ndarray

    @classmethod
    def of(cls, space: Actions, replayed: np.ndarray, rounding: np.ndarray) -> Matcher:
        if not space.continuous:
            return cls(space, np.full(space.count, 1e-3), np.zeros(space.count))
        return cls(space, TOLERANCE * replayed.std(0) + 1e-5 * np.abs(replayed).max(0) + 1e-9, rounding)

    @property
    def tolerance(self) -> np.ndarray:
        return self.slack + self.rounding

    def errors(self, replayed: np.ndarray, logged: np.ndarray) -> np.ndarray:
        """A log may hold commands from before the actuator's limit."""
        return np.abs(replayed - (logged.clip(self.space.low, self.space.high) if self.space.continuous else logged))

    def matches(self, replayed: np.ndarray, logged: np.ndarray) -> np.ndarray:
        """One flag per row."""
        return np.all(self.errors(replayed, logged) <= self.tolerance, axis=1)
