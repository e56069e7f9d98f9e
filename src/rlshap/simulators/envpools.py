"""EnvPool's environments by id. A pool takes its seeds when it is made, so each batch of episodes gets a new one."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rlshap.errors import RlshapError, require
from rlshap.simulators.base import Environment, Interface, Simulator, Transitions
from rlshap.simulators.gym import with_arguments
from rlshap.simulators.vector import BatchReader, slot_errors
from rlshap.spaces.actions import Actions
from rlshap.spaces.layout import Layout

PREFIX = "envpool:"
OWN_ARGUMENTS = ("num_envs", "batch_size", "num_threads", "seed", "env_seed")


@dataclass(frozen=True)
class EnvPoolEnvironment(Environment):
    task: str
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    key: str | None = None

    @property
    def label(self) -> str:
        name = with_arguments(PREFIX + self.task, self.kwargs)
        return name if self.key is None else f"{name} with the observation {self.key}"

    def reading(self, key: str) -> EnvPoolEnvironment:
        return replace(self, key=key)

    def _made(self, maker: str, **arguments: Any) -> Any:
        envpool = require("envpool", "envpool")
        if taken := [name for name in OWN_ARGUMENTS if name in self.kwargs]:
            raise RlshapError(
                f"rlshap sets EnvPool's {taken[0]} by itself. Leave it out, and use --seed and --workers."
            )
        if self.task not in envpool.list_all_envs():
            raise RlshapError(f"EnvPool has no task {self.task}. Choose one of those in envpool.list_all_envs().")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return getattr(envpool, maker)(self.task, **self.kwargs, **arguments)
        except Exception as error:
            raise RlshapError(
                f"{self.label} could not be made ({type(error).__name__}: {error}). Check its arguments."
            ) from error

    def specification(self) -> Any:
        return self._made("make_spec")

    def pool(self, seeds: Sequence[int]) -> Any:
        """With one thread, because rlshap's workers take the other cores."""
        signed_seeds = np.array(seeds, np.uint32).view(np.int32).tolist()
        return self._made("make_gymnasium", num_envs=len(seeds), num_threads=1, env_seed=signed_seeds)

    def spaces(self) -> tuple[Any, Any]:
        specification = self.specification()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return specification.gymnasium_observation_space, specification.gymnasium_action_space

    def interface(self) -> Interface:
        observation_space, action_space = self.spaces()
        return Interface(
            Layout.of(BatchReader(observation_space, self.key).layout.parts), Actions.of_space(action_space)
        )

    def open(self, n_slots: int, *, render: bool = False) -> Simulator:
        return EnvPoolSimulator(self)

    def step_seconds(self) -> float | None:
        return getattr(self.specification().config, "ctrl_dt", None)  # MuJoCo Playground's robots have this


class EnvPoolSimulator(Simulator):
    """Only the environments whose episodes are running are stepped."""

    resets_together = True

    def __init__(self, environment: EnvPoolEnvironment) -> None:
        self.environment = environment
        observation_space, self.action_space = environment.spaces()
        self.reader = BatchReader(observation_space, environment.key)
        self.pool: Any = None

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> np.ndarray:
        self.close()
        self.pool = self.environment.pool(seeds)
        with slot_errors(slots, " on reset"):
            return self.reader.rows(self.pool.reset()[0])

    def step(self, slots: Sequence[int], actions: np.ndarray) -> Transitions:
        actions = np.ascontiguousarray(actions, self.action_space.dtype).reshape(-1, *self.action_space.shape)
        with slot_errors(slots):
            observations, rewards, terminated, truncated, _ = self.pool.step(actions, np.array(slots, np.int32))
        return Transitions(self.reader.rows(observations), rewards, terminated, truncated)

    def close(self) -> None:
        if self.pool is not None:
            self.pool.close()
            self.pool = None
