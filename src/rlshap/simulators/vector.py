"""A Gymnasium VectorEnv as a simulator. It may give torch tensors and a Dict of observation groups."""

import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from rlshap.errors import RlshapError
from rlshap.execution.watchdog import heartbeat
from rlshap.simulators.base import Environment, Interface, NoMasks, Simulator, SlotError, Transitions
from rlshap.simulators.layers import simulated_seconds_per_step
from rlshap.simulators.names import describe
from rlshap.simulators.wrappers import space_under
from rlshap.spaces.actions import Actions
from rlshap.spaces.layout import Layout, as_array, parts_of


def is_vector_env(env: Any) -> bool:
    """Isaac Lab's environments have the interface, but not the base class."""
    if isinstance(env, gym.vector.VectorEnv):
        return True
    core = getattr(env, "unwrapped", None)
    return hasattr(core, "num_envs") and hasattr(core, "single_observation_space")


def _attribute(envs: Any, name: str) -> Any:
    """A plain Gymnasium wrapper does not pass on the attributes of a batch."""
    return getattr(envs if hasattr(envs, name) else envs.unwrapped, name)


class BatchReader:
    """Turns a batch of observations into flat rows."""

    def __init__(self, space: gym.Space, key: str | None) -> None:
        self.key = key
        self.layout = Layout(tuple(parts_of(space if key is None else space_under(space, key))), names=())
        self.dtype = self.layout.row_dtype

    def rows(self, batch: Any) -> np.ndarray:
        chosen = batch if self.key is None else batch[self.key]
        arrays = [as_array(part.pick(chosen)).reshape(-1, part.size) for part in self.layout.parts]
        return np.concatenate(arrays, axis=1, dtype=self.dtype)


@contextmanager
def slot_errors(slots: Sequence[int], when: str = "") -> Iterator[None]:
    """A batch does not say which of its environments raised an exception, so the first is named."""
    try:
        yield
    except RlshapError:
        raise
    except Exception as error:
        what = f"raised {type(error).__name__}{when}: {error}"
        raise SlotError(slots[0], what, "It may have been another episode of the same batch.") from error
    heartbeat.beat()


@dataclass(frozen=True)
class VectorEnvironment(Environment):
    """The user's batch of environments. It is used for all episodes, and never closed."""

    envs: Any
    name: str
    key: str | None = None

    stays_in_process = True

    @property
    def label(self) -> str:
        return self.name if self.key is None else f"{self.name} with the observation {self.key}"

    @property
    def slots(self) -> int:  # type: ignore[override]
        return int(_attribute(self.envs, "num_envs"))

    def inside(self, wrapper: Callable[..., Any]) -> VectorEnvironment:
        name = getattr(wrapper, "__name__", "a wrapper")
        try:
            return replace(self, envs=wrapper(self.envs), name=f"{self.name} inside {name}")
        except Exception as error:
            raise RlshapError(
                f"{name} cannot wrap a VectorEnv ({type(error).__name__}: {error}). Give one of Gymnasium's vector "
                "wrappers, or wrap each environment in the factory."
            ) from error

    def reading(self, key: str) -> VectorEnvironment:
        return replace(self, key=key)

    @property
    def _single_env(self) -> gym.Env | None:
        """One of the batch, if its observations reach the policy as they are."""
        return self.envs.envs[0] if isinstance(self.envs, gym.vector.SyncVectorEnv) and self.key is None else None

    def interface(self) -> Interface:
        if self._single_env is not None:
            return describe(self._single_env)
        reader = BatchReader(_attribute(self.envs, "single_observation_space"), self.key)
        terms = getattr(self.envs, "observation_terms", None)
        return Interface(
            Layout.of(reader.layout.parts), Actions.of_space(_attribute(self.envs, "single_action_space")), terms=terms
        )

    def open(self, n_slots: int, *, render: bool = False) -> Simulator:
        return VectorSimulator(self.envs, self.key, self.seeds_each_episode)

    @cached_property
    def seeds_each_episode(self) -> bool:
        """Whether one environment of the batch can be reset with a seed of its own, while the others go on."""
        reader = BatchReader(_attribute(self.envs, "single_observation_space"), self.key)
        count = self.slots
        last = np.arange(count) == count - 1
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                before = reader.rows(self.envs.reset(seed=list(range(count)))[0])
                after = reader.rows(self.envs.reset(seed=[0] * count, options={"reset_mask": last})[0])
        except Exception:  # it takes one seed for all, or cannot reset a part
            return False
        if after.shape != before.shape:  # EnvPool gives only the environments that were reset
            return False
        is_gymnasiums = isinstance(self.envs.unwrapped, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv)
        seed_shows = count > 1 and not np.array_equal(before[0], before[-1])
        others_went_on = np.array_equal(after[~last], before[~last])
        return bool(others_went_on and np.array_equal(after[-1], before[0]) and (seed_shows or is_gymnasiums))

    def step_seconds(self) -> float | None:
        if self._single_env is not None:
            return simulated_seconds_per_step(self._single_env)
        return getattr(self.envs.unwrapped, "step_dt", None)  # Isaac Lab's name

    def why_episodes_differ(self) -> str:
        if self.seeds_each_episode:
            return super().why_episodes_differ()
        return (
            "This batch takes at most one seed for all its environments. The intervals allow for that, and are wider."
        )


class VectorSimulator(Simulator):
    """All environments are stepped at once. Those whose episodes are over go on with episodes that do not count.

    No episode is ever started by an autoreset, so every autoreset mode gives the same results.
    """

    def __init__(self, envs: Any, key: str | None, seeds_each_episode: bool) -> None:
        self.envs = envs
        self.resets_together = not seeds_each_episode
        self.count = int(_attribute(envs, "num_envs"))
        self.reader = BatchReader(_attribute(envs, "single_observation_space"), key)
        space = _attribute(envs, "single_action_space")
        actions = Actions.of_space(space)
        resting = np.zeros(actions.count).clip(actions.low, actions.high).reshape(actions.shape)
        self.actions = np.array([resting] * self.count, space.dtype)
        mode = getattr(envs, "metadata", {}).get("autoreset_mode")
        self.resets_by_itself = str(getattr(mode, "value", mode)) != "Disabled"
        self.ended = np.zeros(self.count, bool)
        self.has_started = False
        self.device: Any = None  # of its tensors, if it gives any
        self.masks: np.ndarray | None = None

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> np.ndarray:
        chosen = np.isin(np.arange(self.count), slots)
        each_seed = np.zeros(self.count, int)
        each_seed[list(slots)] = seeds
        with slot_errors(slots, " on reset"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "EnvPool seeds are fixed")
            if self.resets_together:
                observations, info = self.envs.reset(seed=zlib.crc32(each_seed.tobytes()) >> 1)
            else:
                options = {"reset_mask": chosen} if self.has_started else None
                observations, info = self.envs.reset(seed=each_seed.tolist(), options=options)
        self.ended &= ~chosen if self.has_started and not self.resets_together else False
        self._keep_masks(info, chosen)
        self.has_started = True
        first = next(iter(observations.values())) if isinstance(observations, Mapping) else observations
        self.device = first.device if hasattr(first, "detach") else None
        return self.reader.rows(observations)[list(slots)]

    def step(self, slots: Sequence[int], actions: np.ndarray) -> Transitions:
        chosen = list(slots)
        self.actions[chosen] = actions.reshape(len(chosen), *self.actions.shape[1:])
        with slot_errors(slots):
            if self.ended.any() and not self.resets_by_itself:
                self.envs.reset(options={"reset_mask": self.ended})
            observations, rewards, terminated, truncated, info = self.envs.step(self._as_given(self.actions.copy()))
            terminated, truncated = (as_array(flags).ravel().astype(bool) for flags in (terminated, truncated))
            rows = self.reader.rows(observations)
        self.ended = terminated | truncated
        self._keep_masks(info, np.ones(self.count, bool))
        return Transitions(rows[chosen], as_array(rewards).ravel()[chosen], terminated[chosen], truncated[chosen])

    def _as_given(self, actions: np.ndarray) -> Any:
        if self.device is None:
            return actions
        import torch

        return torch.as_tensor(actions, device=self.device)

    def _keep_masks(self, info: Any, chosen: np.ndarray) -> None:
        if isinstance(info, Mapping) and "action_mask" in info:
            masks = as_array(info["action_mask"]).reshape(self.count, -1)
            self.masks = np.where(chosen[:, None], masks, masks if self.masks is None else self.masks)

    def action_masks(self, slots: Sequence[int]) -> np.ndarray:
        if self.masks is not None:
            return self.masks[list(slots)]
        try:
            return np.array(self.envs.unwrapped.call("action_masks")).reshape(self.count, -1)[list(slots)]
        except AttributeError as error:
            raise NoMasks("This agent needs the legal actions, but the VectorEnv gives no action_mask.") from error
