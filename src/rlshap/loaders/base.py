"""What a loader is, and the options that it is given."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal

from rlshap.errors import RlshapError
from rlshap.execution.imports import IMPORT_PATH, import_object
from rlshap.simulators.base import Environment

if TYPE_CHECKING:
    import gymnasium as gym
    from stable_baselines3.common.vec_env import VecNormalize

type EnvLike = str | Callable[..., gym.Env | gym.vector.VectorEnv] | gym.vector.VectorEnv | Environment
type StatisticsLike = str | os.PathLike[str] | VecNormalize | Literal[False]
OutputChoice = int | str | slice


@dataclass(frozen=True)
class LoadOptions:
    """The options of `load_agent` that a loader acts on. `name` is what the agent will be called."""

    name: str
    env: EnvLike | None = None
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[Any, ...] = ()
    observation_key: str | None = None
    vecnormalize: StatisticsLike | None = None
    activation: str | None = None
    frames: int | None = None
    output: OutputChoice | None = None
    action_bounds: tuple[Any, Any] | None = None
    discrete: int | Sequence[int] | None = None
    one_row: bool = False
    trust_code: bool = False

    def check_no_env_options(self) -> None:
        """For an agent that has no environment."""
        for name in ("env_kwargs", "wrappers", "observation_key"):
            if getattr(self, name):
                raise RlshapError(f"{name} is an option for an environment. Name that with env= (--env).")

    def refuse(self, *names: str, because: str) -> None:
        """Stop if one of these options is set, so that none is silently ignored."""
        for option in fields(self):
            if option.name in names and getattr(self, option.name) is not option.default:
                raise RlshapError(f"{option.name} does not apply here, because {because}. Leave it out.")


class Loader(ABC):
    """Opens one kind of source. A source is an existing `Path`, or any Python object."""

    description: str
    """What it opens, for the list in the message about a source that no loader recognises."""

    @abstractmethod
    def recognises(self, source: Any) -> bool: ...

    @abstractmethod
    def load(self, source: Any, options: LoadOptions) -> Any:
        """Return an Agent, or else a source for another loader, such as a function or a torch module."""


def environment_from(env: EnvLike, kwargs: Mapping[str, Any]) -> tuple[Environment, tuple[str, ...]]:
    """The environment that `env=` names, and a note if a retired id had to be replaced."""
    from rlshap.simulators.envpools import PREFIX, EnvPoolEnvironment
    from rlshap.simulators.gym import GymEnvironment, MadeVectorEnv
    from rlshap.simulators.ids import successor
    from rlshap.simulators.vector import VectorEnvironment, is_vector_env

    if isinstance(env, str) and env.startswith(PREFIX):
        return EnvPoolEnvironment(env.removeprefix(PREFIX), kwargs), ()
    label = env if isinstance(env, str) else type(env).__name__
    if isinstance(env, str) and IMPORT_PATH.fullmatch(env):
        with suppress(RlshapError):  # it may also be an id that the module registers
            named = import_object(env, local=True)
            env = named if isinstance(named, Environment) or is_vector_env(named) else env
    if isinstance(env, Environment) or is_vector_env(env):
        if kwargs:
            raise RlshapError("env_kwargs applies to Gymnasium ids and factories only. Leave it out.")
        return env if isinstance(env, Environment) else VectorEnvironment(env, label), ()
    if isinstance(env, str) and not env.strip():
        raise RlshapError("env is empty. Give a Gymnasium id or package.module:factory, or leave it out.")
    if not isinstance(env, str) and not callable(env):
        raise RlshapError(f"env is a {type(env).__name__}. Give an id, or a function that makes a new environment.")
    environment = GymEnvironment(env, kwargs)
    if (env_id := environment.registered_id) and (newer := successor(env_id)) != env_id:
        return GymEnvironment(newer, kwargs), (f"{env_id} is retired; using {newer}, its nearest successor.",)
    if not env_id:
        try:
            with environment.inspected():
                pass
        except MadeVectorEnv as made:
            return VectorEnvironment(made.envs, environment.label), ()
    return environment, ()


def with_user_layers(env: Environment, options: LoadOptions) -> Environment:
    """With the wrappers and the observation key that the user names."""
    for wrapper in options.wrappers:
        make = import_object(wrapper, local=True) if isinstance(wrapper, str) else wrapper
        if not callable(make):
            raise RlshapError(f"The wrapper {wrapper!r} cannot be called. Give a class, or package.module:Class.")
        env = env.inside(make)
    return env if options.observation_key is None else env.reading(options.observation_key)
