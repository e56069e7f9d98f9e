"""Gymnasium environments as a simulator, with one environment object per slot."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rlshap.errors import RlshapError, how_to_install
from rlshap.execution.imports import IMPORT_PATH, import_object
from rlshap.execution.watchdog import IF_SLOW, Hung, heartbeat, not_answering, watching
from rlshap.simulators.atari import with_whole_games
from rlshap.simulators.base import Environment, Interface, NoMasks, Simulator, SlotError, Transitions
from rlshap.simulators.cameras import following_the_robot
from rlshap.simulators.ids import make_registered
from rlshap.simulators.layers import first_unrepeatable_layer, simulated_seconds_per_step
from rlshap.simulators.names import describe
from rlshap.simulators.vector import is_vector_env
from rlshap.simulators.wrappers import OneKey
from rlshap.spaces.layout import Layout, parts_of

SMALL_ENVIRONMENT_SLOTS = 32


def with_arguments(name: str, kwargs: Mapping[str, Any]) -> str:
    arguments = ", ".join(f"{key}={value!r}" for key, value in kwargs.items())
    return f"{name}({' '.join(arguments.split())})" if kwargs else name


class MadeVectorEnv(RlshapError):
    """A factory made a batch of environments. Some of those can be made only once, so it is handed on."""

    def __init__(self, envs: Any) -> None:
        super().__init__("The factory makes a batch of environments, where one environment is needed.")
        self.envs = envs


class Wrapper(NamedTuple):
    make: Callable[..., gym.Env]
    options: Mapping[str, Any]


@dataclass(frozen=True)
class GymEnvironment(Environment):
    """`source` is a registered id, a factory, or `package.module:factory`. Calling this makes one environment."""

    source: str | Callable[..., Any]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[Wrapper, ...] = ()
    added: tuple[str, ...] = ()  # what the user asked for beyond the environment, for its label

    @property
    def label(self) -> str:
        name = self.source if isinstance(self.source, str) else getattr(self.source, "__qualname__", "a factory")
        return " ".join([with_arguments(name, self.kwargs), *self.added])

    @property
    def registered_id(self) -> str | None:
        if isinstance(self.source, str) and not IMPORT_PATH.fullmatch(self.source):
            return self.source
        return None

    @property
    def slots(self) -> int:  # type: ignore[override]
        """Gymnasium's own environments are known to be small, so more of them share each call of the policy."""
        spec = gym.registry.get(self.registered_id or "")
        is_gymnasiums = spec is not None and str(spec.entry_point).startswith("gymnasium.envs.")
        return SMALL_ENVIRONMENT_SLOTS if is_gymnasiums and not self.kwargs else super().slots

    def wrapped(self, wrapper: Callable[..., gym.Env], **options: Any) -> GymEnvironment:
        return replace(self, wrappers=(*self.wrappers, Wrapper(wrapper, options)))

    def inside(self, wrapper: Callable[..., Any]) -> GymEnvironment:
        return replace(
            self.wrapped(wrapper), added=(*self.added, f"inside {getattr(wrapper, '__name__', 'a wrapper')}")
        )

    def reading(self, key: str) -> GymEnvironment:
        return replace(self.wrapped(OneKey, key=key), added=(*self.added, f"with the observation {key}"))

    def __reduce__(self) -> tuple[Any, ...]:
        """An id that the user's script registered travels to workers with its specification."""
        spec = gym.registry.get(self.registered_id or "")
        if spec and isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
            spec = replace(spec, entry_point=import_object(spec.entry_point, local=False))
        return _unpickle, (spec, self.source, self.kwargs, self.wrappers, self.added)

    def __call__(self, *, render: bool = False) -> gym.Env:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                env = self._unwrapped(render)
                for wrapper, options in self.wrappers:
                    env = _wrap(env, wrapper, options)
                return with_whole_games(env)
        except RlshapError:
            raise
        except gym.error.DependencyNotInstalled as error:
            raise RlshapError(f"{self.label} needs a package that is missing. {_how_to_get(error)}") from error
        except Exception as error:
            remedy = "Give a Gymnasium id or package.module:factory"
            if self.kwargs:
                remedy += ", and check its arguments"
            raise RlshapError(
                f"The environment {self.label} could not be made ({type(error).__name__}: {error}). {remedy}."
            ) from error

    def _unwrapped(self, render: bool) -> gym.Env:
        if self.registered_id:
            return make_registered(
                self.registered_id, {**self.kwargs, **({"render_mode": "rgb_array"} if render else {})}
            )
        factory = import_object(self.source, local=True) if isinstance(self.source, str) else self.source
        env = factory(**self.kwargs)
        if is_vector_env(env):
            raise MadeVectorEnv(env)
        if not isinstance(env, gym.Env):
            raise RlshapError(
                f"{self.label} returned a {type(env).__name__}. It must return a Gymnasium Env or VectorEnv."
            )
        return env

    @contextmanager
    def inspected(self) -> Iterator[gym.Env]:
        """One environment to look at, closed afterwards. A hang in it becomes an error."""
        try:
            with watching(f"inspecting {self.label}"), self() as env:
                yield env
        except Hung:
            raise RlshapError(f"The environment {self.label} {not_answering()}. {IF_SLOW}") from None

    def interface(self) -> Interface:
        with self.inspected() as env:
            return describe(env)

    def open(self, n_slots: int, *, render: bool = False) -> Simulator:
        return GymSimulator(lambda: self(render=render))

    def step_seconds(self) -> float | None:
        with self.inspected() as env:
            return simulated_seconds_per_step(env)

    def why_episodes_differ(self) -> str:
        with self.inspected() as env:
            layer = first_unrepeatable_layer(env)
        if not isinstance(layer, gym.Wrapper):
            return "Draw the environment's randomness from self.np_random, and clear all its state in reset."
        cause = f"The wrapper {type(layer).__name__} carries state from one episode to the next."
        if hasattr(layer, "update_running_mean"):
            return (
                f"{cause} Its running statistics start anew here, so they are not those of training. Load the "
                "trained statistics into it, and set update_running_mean to False."
            )
        return f"{cause} Make it clear that state in reset, and draw its randomness from self.np_random."


def _wrap(env: gym.Env, wrapper: Callable[..., gym.Env], options: Mapping[str, Any]) -> gym.Env:
    try:
        return wrapper(env, **options)
    except TypeError as error:
        raise RlshapError(
            f"The wrapper {getattr(wrapper, '__name__', wrapper)} could not be applied (TypeError: {error}). A wrapper "
            "is called with the environment alone. For other arguments, name a function that supplies them."
        ) from error


def _how_to_get(error: Exception) -> str:
    for word, extra in (("box2d", "box2d"), ("mujoco", "mujoco"), ("opencv", "atari")):
        if word in str(error).lower():
            return how_to_install(extra)
    return str(error)


def _unpickle(spec: EnvSpec | None, *fields: Any) -> GymEnvironment:
    if spec is not None:
        gym.registry[spec.id] = spec
    return GymEnvironment(*fields)


class GymSimulator(Simulator):
    """A slot's environment is made when the slot is first used."""

    def __init__(self, make: Callable[[], gym.Env]) -> None:
        self._make = make
        first = make()
        self._envs = [first]
        self._infos: dict[int, Any] = {}
        parts = tuple(parts_of(first.observation_space))
        self._layout = Layout(parts, names=())  # only its structure is used, and naming an image's pixels is slow
        self._width = sum(part.size for part in parts)
        self._row_dtype = self._layout.row_dtype
        self._action_shape = first.action_space.shape or ()

    def _env(self, slot: int) -> gym.Env:
        while len(self._envs) <= slot:
            self._envs.append(self._make())
            heartbeat.beat()
            if self._envs[-1].unwrapped is self._envs[0].unwrapped:
                raise RlshapError("The environment factory returns the same object twice. Make it create a new one.")
        return self._envs[slot]

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> np.ndarray:
        rows = np.empty((len(slots), self._width), self._row_dtype)
        for index, (slot, seed) in enumerate(zip(slots, seeds, strict=True)):
            env = self._env(slot)
            try:
                observation, self._infos[slot] = env.reset(seed=seed)
                rows[index] = self._layout.row(observation)
            except (Exception, Hung) as error:
                raise _slot_error(slot, error, " on reset") from error
            heartbeat.beat()
        return rows

    def step(self, slots: Sequence[int], actions: np.ndarray) -> Transitions:
        rows = np.empty((len(slots), self._width), self._row_dtype)
        outcomes = []
        actions = actions.reshape(-1, *self._action_shape).copy()  # an environment may change its action in place
        for index, slot in enumerate(slots):
            try:
                observation, reward, terminated, truncated, self._infos[slot] = self._envs[slot].step(actions[index])
                outcomes.append((float(reward), bool(terminated), bool(truncated)))
                if not (terminated or truncated):
                    rows[index] = self._layout.row(observation)
            except (Exception, Hung) as error:
                raise _slot_error(slot, error) from error
            heartbeat.beat()
        return Transitions(rows, *map(np.array, zip(*outcomes, strict=True)))

    def action_masks(self, slots: Sequence[int]) -> np.ndarray:
        try:
            methods = [self._envs[slot].get_wrapper_attr("action_masks") for slot in slots]
        except AttributeError as error:
            if all("action_mask" in self._infos[slot] for slot in slots):
                return np.array([np.ravel(self._infos[slot]["action_mask"]) for slot in slots])
            raise NoMasks(
                "This agent needs the legal actions, but the environment has no action_masks method. "
                "Give a factory that wraps it in sb3_contrib's ActionMasker."
            ) from error
        return np.array([np.ravel(method()) for method in methods])

    def render(self, slot: int) -> np.ndarray:
        with following_the_robot(self._envs[slot].unwrapped):
            picture: Any = self._envs[slot].render()
        if not isinstance(picture, np.ndarray):
            raise RlshapError("The environment renders no pictures. Make its factory pass render_mode='rgb_array'.")
        return picture

    @property
    def frames_per_second(self) -> float | None:
        return self._envs[0].metadata.get("render_fps")

    @property
    def time_limit(self) -> int | None:
        return getattr(self._envs[0].spec, "max_episode_steps", None)

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()


def _slot_error(slot: int, error: BaseException, when: str = "") -> SlotError:
    if isinstance(error, Hung):
        return SlotError(slot, f"{not_answering()}{when}", IF_SLOW)
    return SlotError(slot, f"raised {type(error).__name__}{when}: {error}")
