"""The Agent: a policy as it is executed, with what is known of its inputs, outputs and environment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rlshap.errors import RlshapError
from rlshap.runtime.functions import Function
from rlshap.spaces.actions import Actions
from rlshap.spaces.layout import Layout

if TYPE_CHECKING:
    from rlshap.simulators.environments import EnvMaker


@dataclass(frozen=True)
class Training:
    """What a checkpoint remembers of its training, as flat rows. The set-up checks compare with it."""

    returns: np.ndarray | None = None
    last_input: np.ndarray | None = None  # as the network saw it
    last_raw: np.ndarray | None = None
    mean: np.ndarray | None = None  # of the normaliser that was found
    spread: np.ndarray | None = None
    lost_normaliser: str = ""  # proof that there was one, where none was found
    other_env: str = ""  # the one that its files name, if it is played in another


@dataclass(frozen=True)
class Actor:
    """What a rollout needs of an agent, light enough to send to workers.

    Each function takes rows of [observation | legal actions | memory]; what follows the observation is
    its *context*. `sample` takes standard normal noise after that, for continuous actions.
    """

    layout: Layout
    actions: Actions
    policy: Function
    masked: bool = False
    memory: int = 0
    remember: Function | None = None
    sample: Function | None = None

    @property
    def context(self) -> int:
        return self.masked * self.actions.outputs + self.memory

    def deterministic(self) -> "Actor":
        return replace(self, sample=None)

    def outputs(self, rows: np.ndarray, noise: np.ndarray | None = None) -> np.ndarray:
        """What `Actions.decide` turns into actions."""
        if noise is None or self.sample is None:
            return self.policy(rows)
        return self.sample(np.hstack([rows, noise])) if self.actions.continuous else self.sample(rows) + noise


@dataclass(frozen=True, repr=False)
class Agent:
    """Made by `load_agent`. `targets` holds what can be explained, the default first."""

    name: str
    algorithm: str
    sha256: str
    _actor: Actor | None = None
    targets: Mapping[str, Function] = field(default_factory=dict)
    output_names: tuple[str, ...] = ()
    env: "EnvMaker | None" = None
    no_env: str = "It was loaded without one: name it with --env (env=)."
    training: Training = field(default_factory=Training)
    notes: tuple[str, ...] = ()
    bind: Callable[[Any], "Agent"] | None = None  # for a policy whose inputs only data can show

    def __repr__(self) -> str:
        return f"<Agent {self.name}: {self.algorithm}, {self.env.label if self.env else 'no environment'}>"

    @property
    def actor(self) -> Actor:
        if self._actor is None:
            raise RlshapError("This policy's inputs are not known yet. Load it with an environment (env=, --env).")
        return self._actor

    @property
    def layout(self) -> Layout:
        return self.actor.layout

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.output_names if self.actor.actions.continuous else self.actor.actions.names()

    def bound(self, observations: Any) -> "Agent":
        """This agent, with its inputs taken from the observations if they were not known."""
        return self.bind(observations) if self.bind else self

    def renamed(self, names: Sequence[str]) -> "Agent":
        return replace(self, _actor=replace(self.actor, layout=self.layout.renamed(names)))

    def environment(self) -> "EnvMaker":
        if self.env is None:
            raise RlshapError(f"This needs the agent's environment. {self.no_env} Or explain a log (--data).")
        return self.env

    def with_context(self, rows: np.ndarray, context: Any) -> np.ndarray:
        """Rows as the functions take them. Masks and memory are never made up."""
        width = self.actor.context
        if not width:
            return rows
        if context is None or np.size(context) != len(rows) * width:
            needs = "the mask of legal actions" if self.actor.masked else "its memory"
            raise RlshapError(
                f"This {self.algorithm} agent needs {needs} with each observation ({width} numbers). Use the "
                "episodes that `collect` returns, which record it, or pass context=."
            )
        return np.hstack([rows, np.reshape(context, (len(rows), width)).astype(rows.dtype)])

    def act(self, observations: Any, *, context: Any = None) -> np.ndarray:
        """The actions that are executed for a batch of raw observations."""
        agent = self.bound(observations)
        actions = agent.actor.actions
        rows = agent.with_context(agent.layout.rows(observations), context)
        if not len(rows):
            return np.empty((0, *actions.shape))
        return actions.decide(agent.actor.policy.in_batches(rows)).reshape(len(rows), *actions.shape)
