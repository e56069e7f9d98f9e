"""Environment wrappers that a trained agent's folder may name."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class ZeroFeatures(gym.ObservationWrapper):
    """Sets some entries of the flattened observation to zero: the paper's retraining condition."""

    def __init__(self, env: gym.Env, columns: Sequence[int]) -> None:
        super().__init__(env)
        self.columns = list(columns)

    def observation(self, observation: Any) -> Any:
        flat = np.array(spaces.flatten(self.observation_space, observation))
        flat[self.columns] = 0
        return spaces.unflatten(self.observation_space, flat)


class FrameStack(gym.Wrapper):
    """SB3's VecFrameStack for one environment: frames side by side on the last axis, oldest first.

    SB3 pads with zeros after normalising, so `padding` is the raw observation that normalises to zero.
    """

    def __init__(self, env: gym.Env, frames: int, padding: np.ndarray | None = None) -> None:
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, spaces.Box):
            raise TypeError("frames can be stacked for Box observations only")
        self.frames, self.padding = frames, np.zeros(space.shape, space.dtype) if padding is None else padding
        low, high = np.tile(space.low, frames), np.tile(space.high, frames)
        self.observation_space = spaces.Box(low, high, dtype=low.dtype.type)

    def _push(self, observation: np.ndarray) -> np.ndarray:
        self.stack: np.ndarray = np.concatenate([self.stack[..., observation.shape[-1] :], observation], axis=-1)
        return self.stack

    def reset(self, **options: Any) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        self.stack = np.tile(self.padding, self.frames)
        return self._push(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, *rest = self.env.step(action)
        return self._push(observation), *rest  # type: ignore[return-value]
