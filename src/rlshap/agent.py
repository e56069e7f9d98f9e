"""The Agent: a policy as it is executed, with what is known of its inputs, its outputs and its environment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from rlshap.errors import RlshapError
from rlshap.runtime.functions import Function
from rlshap.simulators.base import Environment
from rlshap.spaces.actions import Actions
from rlshap.spaces.layout import Layout, Observation
from rlshap.spaces.names import Names
from rlshap.spaces.terms import DeclaredTerms

NO_ENVIRONMENT = "Name the agent's environment with --env (env=)."
WITH_A_LOG = "Without one, `explain` can still work on a log (--data)."

Normalisation = Literal["applied", "absent", "lost", "foreign", "likely", "possible", "unrecorded"]
"""What a checkpoint shows about the normalisation of its observations.

applied: its statistics were found, and the agent uses them.
absent: it was trained on raw observations.
lost: it was trained on normalised observations, and its statistics were not found.
foreign: it was trained on raw observations, and yet the user named statistics.
likely: it was trained inside a normaliser, which may have scaled only the rewards.
possible: its algorithm stores the same things with and without a normaliser.
unrecorded: it stores nothing of its training.
"""


@dataclass(frozen=True)
class Training:
    """What a checkpoint remembers of its training. The set-up checks compare the present set-up with it."""

    normalisation: Normalisation = "unrecorded"
    evidence: str = ""  # how `normalisation` is known, as a clause for a message
    returns: np.ndarray | None = None  # of the last training episodes
    last_input: np.ndarray | None = None  # the last observation, as the network saw it
    last_raw: np.ndarray | None = None  # an observation from before any normaliser
    mean: np.ndarray | None = None  # of each input, by the normaliser that is applied
    std: np.ndarray | None = None
    other_env: str = ""  # the environment that its files name, if it is now played in another


@dataclass(frozen=True)
class Actor:
    """What a rollout needs of an agent. It is light enough to send to workers.

    Each function takes rows of [observation | legal actions | memory]. What follows the observation is called its
    context. For continuous actions, `sample` takes standard normal noise after the context.
    """

    layout: Layout
    actions: Actions
    policy: Function
    mask_size: int = 0
    memory_size: int = 0
    next_memory: Function | None = None
    sample: Function | None = None
    masks_are_optional: bool = False  # all actions count as legal where nothing says otherwise

    @property
    def masked(self) -> bool:
        return self.mask_size > 0

    @property
    def context_size(self) -> int:
        return self.mask_size + self.memory_size

    def outputs(self, rows: np.ndarray, noise: np.ndarray | None = None) -> np.ndarray:
        """What `Actions.decide` turns into actions. With `noise`, those are samples from the policy."""
        if noise is None or self.sample is None:
            return self.policy(rows)
        if self.actions.continuous:
            return self.sample(np.hstack([rows, noise]))
        return self.sample(rows) + noise


@dataclass(frozen=True, repr=False)
class Agent:
    """A policy as it is executed. `load_agent` makes one."""

    name: str
    algorithm: str
    sha256: str
    actor: Actor
    targets: Mapping[str, Function]  # what can be explained, with the default first
    output_names: tuple[str, ...]
    env: Environment | None = None
    no_op: int | None = None  # the discrete choice that does nothing, if the environment has one
    terms: DeclaredTerms | None = None  # the observation's terms, as its environment or its file declares them
    why_no_env: str = NO_ENVIRONMENT
    withheld_targets: Mapping[str, str] = field(default_factory=dict)  # each with the reason
    action_value: Function | None = None  # a critic's Q(s, a), of rows [observation | continuous action]
    training: Training = field(default_factory=Training)
    notes: tuple[str, ...] = ()  # what the loader decided, for the user to read
    doubts: Mapping[str, str] = field(default_factory=dict)  # the loader's, by the name of their set-up check
    cache: dict[str, Any] = field(default_factory=dict, compare=False)  # costly checks and timings, each made once

    def __repr__(self) -> str:
        return f"<Agent {self.name}: {self.algorithm}, {self.env.label if self.env else 'no environment'}>"

    @property
    def layout(self) -> Layout:
        return self.actor.layout

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.output_names if self.actor.actions.continuous else self.actor.actions.names()

    @property
    def idle_outputs(self) -> np.ndarray | None:
        """The outputs that do nothing, if there are any."""
        return self.actor.actions.idle_outputs(self.no_op)

    def bound(self, observations: Observation) -> Agent:
        """This agent, whose inputs are known already. See `UnboundAgent`."""
        return self

    def with_layout(self, layout: Layout) -> Agent:
        return replace(self, actor=replace(self.actor, layout=layout))

    def renamed(self, names: Names | Mapping[str, str]) -> Agent:
        return self.with_layout(self.layout.renamed(names))

    def environment(self) -> Environment:
        if self.env is None:
            raise RlshapError(f"This needs the agent's environment. {self.why_no_env} {WITH_A_LOG}")
        return self.env

    def with_context(self, rows: np.ndarray, context: Any) -> np.ndarray:
        """Rows as the agent's functions take them. A memory is never made up."""
        size = self.actor.context_size
        if not size:
            if context is not None:
                raise RlshapError(
                    "A context was given, but this agent has neither action masks nor a memory. Leave it out. "
                    "To give a function further inputs, add them to its observations."
                )
            return rows
        if context is None and self.actor.masks_are_optional and not self.actor.memory_size:
            context = np.ones((len(rows), size))
        if context is None or np.size(context) != len(rows) * size:
            needs = "the mask of legal actions" if self.actor.masked and not self.actor.memory_size else "its memory"
            raise RlshapError(
                f"This {self.algorithm} agent needs {needs} with each observation ({size} numbers). Use the "
                "episodes that `collect` returns, or pass context=. A log from `read_log` must hold its episodes from "
                "their first steps on, and if rows are missing, also the actions."
            )
        return np.hstack([rows, np.reshape(context, (len(rows), size))], dtype=np.result_type(rows, np.float32))

    def act(self, observations: Observation, *, context: Any = None) -> np.ndarray:
        """The actions that are executed for a batch of raw observations."""
        actions = self.actor.actions
        rows = self.with_context(self.layout.rows(observations), context)
        if not len(rows):
            return np.empty((0, *actions.shape))
        return actions.decide(self.actor.policy.in_batches(rows)).reshape(len(rows), *actions.shape)


@dataclass(frozen=True)
class UnboundAgent:
    """A function or a module that was loaded without an environment, so that only data can show its inputs."""

    name: str
    bound: Callable[[Observation], Agent] = field(repr=False)
    """Makes the Agent that takes observations like those of this batch."""
    feature_names: tuple[str, ...] = ()  # these two are empty unless the user has given all names
    action_names: tuple[str, ...] = ()

    def act(self, observations: Observation, *, context: Any = None) -> np.ndarray:
        return self.bound(observations).act(observations, context=context)


def playable(agent: object) -> Agent:
    """The argument `agent` of a function that plays episodes, checked."""
    if isinstance(agent, UnboundAgent):
        raise RlshapError(f"This needs the agent's environment. {NO_ENVIRONMENT} {WITH_A_LOG}")
    if not isinstance(agent, Agent):
        raise RlshapError(f"agent is a {type(agent).__name__}. Pass what rlshap.load_agent(source, env=...) returns.")
    agent.environment()
    return agent
