"""What the studies that blind an agent share: the checked agent, its features, and what it reads in their place."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rlshap.agent import Agent, UnboundAgent, playable
from rlshap.checks.gate import gate_for_play
from rlshap.checks.verdicts import Verdict, as_attributes
from rlshap.errors import check_choice
from rlshap.execution.resources import Arrays
from rlshap.execution.seeds import EpisodeStream, episode_seeds
from rlshap.faults.base import Condition, Fault, Injection
from rlshap.faults.blinding import ConditionalDraw, Held
from rlshap.phrases import listed
from rlshap.rollouts.loop import Episodes, PolicyMode, Runner
from rlshap.rollouts.play import play, play_together, policy_mode, runner_for
from rlshap.rollouts.recorder import steps_to_sample
from rlshap.rollouts.steps import Data, agent_and_steps
from rlshap.shapley.conditional import REMOVALS, Mixture, Removal
from rlshap.spaces.discrete import discrete_inputs, typical_row
from rlshap.spaces.groups import Groups, GroupsLike, resolve_groups
from rlshap.studies.protocol import PROTOCOLS, Protocol

EPISODES_FOR_CONSTANCY = 10


@dataclass(frozen=True)
class BlindingOptions:
    """The options that all these studies share. `blind` documents them."""

    groups: GroupsLike = None
    removal: Removal = "marginal"
    stochastic: bool = False
    ignore_checks: bool = False
    protocol: Protocol = "default"


@dataclass(frozen=True)
class Experiment:
    """`hidden` is always an array of booleans whose last axis runs over the features."""

    agent: Agent
    groups: Groups
    fault: Fault
    reference: np.ndarray
    options: BlindingOptions
    verdicts: list[Verdict]
    runner: Runner | None = None

    @classmethod
    def set_up(cls, agent: Agent | UnboundAgent, reference: Data, options: BlindingOptions) -> Experiment:
        """Under the paper's protocol, discrete inputs take their mean too, and one-hot blocks are not grouped."""
        check_choice("removal", options.removal, REMOVALS)
        check_choice("protocol", options.protocol, PROTOCOLS)
        agent, steps = agent_and_steps(playable(agent), reference, "reference rows")
        follows_paper = options.protocol == "paper"
        rule = "none" if follows_paper and options.groups is None else options.groups
        groups = resolve_groups(rule, agent.layout, steps.rows)
        verdicts = gate_for_play(agent, ignore_checks=options.ignore_checks, reference=steps)
        discrete = discrete_inputs(agent.layout, steps.rows) & (not follows_paper)
        if options.removal == "conditional":
            fault: Fault = ConditionalDraw(Mixture.fit(steps.rows, discrete, seed=0))
        else:
            fault = Held(typical_row(steps.rows, discrete, groups.feature_of_input))
        return cls(agent, groups, fault, steps.rows, options, verdicts)

    @property
    def policy(self) -> PolicyMode:
        return policy_mode(self.options.stochastic)

    @contextmanager
    def in_rounds(self) -> Iterator[Experiment]:
        """This experiment, with environments that are made once for all calls of `play_with_baselines`."""
        with closing(runner_for(self.agent, self.policy)) as runner:
            yield replace(self, runner=runner)

    def condition(self, hidden: np.ndarray) -> Condition:
        """The condition in which these features are blinded."""
        if not hidden.any():
            return ()
        target = listed([self.groups.names[index] for index in np.flatnonzero(hidden)], most=30)
        return (Injection(self.fault, "inputs", hidden[self.groups.feature_of_input], target, "fault blinding"),)

    @property
    def attributes(self) -> dict[str, str]:
        """What every result records of its experiment."""
        described = {"removal": self.options.removal, "policy": self.policy, "protocol": self.options.protocol}
        return described | as_attributes(self.verdicts)

    def play(self, seeds: np.ndarray, hidden: np.ndarray, label: str) -> Arrays:
        """One episode per seed, each blinded to its row of `hidden`."""
        distinct, which = np.unique(hidden, axis=0, return_inverse=True)
        conditions = [self.condition(row) for row in distinct]
        each = [conditions[index] for index in which.ravel()]
        return play(self.agent, seeds, policy=self.policy, conditions=each, label=label)

    def play_conditions(self, seeds: np.ndarray, hidden: np.ndarray, label: str) -> Arrays:
        """Each row of `hidden` on every seed. The results are (condition, episode)."""
        return self.play_with_baselines(seeds, hidden, (), label)[0]

    @property
    def baselines(self) -> tuple[PolicyMode, ...]:
        """Random play, and doing nothing if there is such an action."""
        return ("random",) if self.agent.idle_outputs is None else ("random", "idle")

    def play_with_baselines(
        self, seeds: np.ndarray, hidden: np.ndarray, baselines: Sequence[PolicyMode], label: str
    ) -> tuple[Arrays, dict[str, Arrays]]:
        """What `play_conditions` returns, and the episodes of these baselines on the same seeds."""
        distinct, which = np.unique(hidden, axis=0, return_inverse=True)
        conditions = tuple(condition for condition in map(self.condition, distinct) for _ in seeds)
        sets = [Episodes(np.tile(seeds, len(distinct)), conditions, self.policy)]
        sets += [Episodes(seeds, policy=policy) for policy in baselines]
        played, *others = play_together(self.agent, sets, label, self.runner)
        by_condition = {key: values.reshape(len(distinct), -1)[which.ravel()] for key, values in played.items()}
        return by_condition, dict(zip(baselines, others, strict=True))

    def play_randomly(self, seeds: np.ndarray) -> Arrays:
        return play(self.agent, seeds, policy="random", label="Playing at random")

    def play_idle(self, seeds: np.ndarray) -> Arrays | None:
        """With the action that does nothing, or None if there is no such action."""
        if self.agent.idle_outputs is None:
            return None
        return play(self.agent, seeds, policy="idle", label="Doing nothing")

    @property
    def held_values(self) -> np.ndarray:
        """What each input reads when it is blinded. It is NaN where that is drawn anew at every step."""
        return self.fault.values if isinstance(self.fault, Held) else np.full(self.agent.layout.width, np.nan)

    def held_at(self, hidden: np.ndarray) -> np.ndarray:
        """For each row of `hidden` that blinds a single input, its physical value. For other rows it is NaN."""
        inputs = hidden[:, self.groups.feature_of_input]
        return np.where(
            inputs.sum(1) == 1, (self.held_values / self.agent.layout.input_scales)[inputs.argmax(1)], np.nan
        )

    @cached_property
    def constant(self) -> np.ndarray:
        """For each feature, whether it has one value in the reference and in play. Blinding it then tests nothing."""
        value = self.reference[0].astype(self.agent.layout.row_dtype)
        unchanging = (self.reference == self.reference[0]).all(0)
        if self.groups.all_inputs(unchanging).any():  # the reference may be made up, so the agent's episodes decide
            seeds = episode_seeds(0, EPISODES_FOR_CONSTANCY, EpisodeStream.CHECKS)
            most = steps_to_sample(self.agent.layout, len(seeds))
            rows = play(self.agent, seeds, policy=self.policy, record=True, most_recorded=most)["rows"]
            unchanging &= (rows[:, : len(value)] == value).all(0)
        return self.groups.all_inputs(unchanging)
