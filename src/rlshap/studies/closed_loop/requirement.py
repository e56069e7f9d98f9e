"""What an agent must still achieve under a fault, and the sequential test of whether it does."""

import math
import numbers
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from rlshap.agent import Agent, UnboundAgent, playable
from rlshap.checks.gate import gate_for_play
from rlshap.checks.verdicts import Verdict, as_attributes
from rlshap.errors import NotApplicable, RlshapError, RlshapWarning
from rlshap.execution.resources import Arrays
from rlshap.faults.base import Condition
from rlshap.faults.injector import Injector
from rlshap.phrases import four_digits
from rlshap.rollouts.loop import PolicyMode
from rlshap.rollouts.play import play, policy_mode
from rlshap.rollouts.steps import Data, Steps
from rlshap.spaces.groups import GroupsLike
from rlshap.studies.closed_loop.injection import injector_for, reference_or_default
from rlshap.studies.statistics import ALPHA, Interval, kept_interval, mean_interval, rate_interval

LEAST_ALLOWED_LOSS = 0.001
FIRST_LOOK = 8  # episodes, which suffice where a fault is ruinous
LOOK_GROWTH = 4
UNSEEN_SHARE = 0.8  # of the allowed loss, which failures too rare to have been met may take up at the second look
NO_FALLS = (
    "No episode ended early, not even with random actions, so counting falls says nothing here. Judge by the return, "
    "or let the environment report a fall as terminated, not as truncated."
)

Outcome = Literal["pass", "fail", "undecided"]


@dataclass(frozen=True)
class Requirement:
    """Keep `share` of the return above random play, or if `max_falls` is set, end early in no more episodes."""

    share: float = 0.9
    max_falls: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("share", self.share), ("max_falls", 0.5 if self.max_falls is None else self.max_falls)):
            if not isinstance(value, numbers.Real) or not LEAST_ALLOWED_LOSS <= float(value) <= 1 - LEAST_ALLOWED_LOSS:
                raise RlshapError(
                    f"{name} is {value!r}. Give a fraction from {LEAST_ALLOWED_LOSS} to {1 - LEAST_ALLOWED_LOSS}, "
                    "such as 0.9 for 90%. No number of episodes can show that nothing at all is lost."
                )

    @property
    def allowed_loss(self) -> float:
        return 1 - self.share if self.max_falls is None else self.max_falls

    @property
    def attributes(self) -> dict[str, float]:
        return {"share": self.share} if self.max_falls is None else {"max_falls": self.max_falls}

    def check_intact(self, full: Arrays, random: Arrays) -> None:
        """Stop if the agent does not meet this even without a fault."""
        if self.max_falls is not None:
            if full["terminated"].mean() >= self.max_falls:
                raise NotApplicable(
                    f"Without any fault, {full['terminated'].mean():.0%} of the episodes end early, which is not under "
                    f"max_falls={self.max_falls:g}. Allow more, or judge by the return. An episode that reaches its "
                    "goal ends early too."
                )
        elif mean_interval(full["return"]).low <= mean_interval(random["return"]).high:
            raise NotApplicable(
                f"Without any fault, the agent returns {four_digits(full['return'].mean())} and random actions return "
                f"{four_digits(random['return'].mean())}, so there is no clear lead to keep a share of. "
                "Check the agent and the reward, or judge by falls with max_falls= (--max-falls)."
            )


class Judgement(NamedTuple):
    """`played` has the episodes of one condition, on `seeds`. `full` and `random` are those of the baselines."""

    outcome: Outcome
    kept: Interval
    ended_early: Interval
    seeds: np.ndarray
    played: Arrays
    full: Arrays
    random: Arrays


@dataclass(frozen=True)
class FaultExperiment:
    """What the studies of faults share: the checked agent, where its faults act, and what is required of it."""

    agent: Agent
    steps: Steps
    reference: Data
    injector: Injector
    requirement: Requirement
    policy: PolicyMode
    verdicts: list[Verdict]

    @classmethod
    def set_up(
        cls,
        agent: Agent | UnboundAgent,
        reference: Data,
        groups: GroupsLike,
        requirement: Requirement,
        *,
        stochastic: bool,
        ignore_checks: bool,
    ) -> FaultExperiment:
        policy = policy_mode(stochastic)
        reference = reference_or_default(playable(agent), reference, policy)
        agent, steps, injector = injector_for(playable(agent), reference, groups)
        verdicts = gate_for_play(agent, ignore_checks=ignore_checks, reference=steps)
        return cls(agent, steps, reference, injector, requirement, policy, verdicts)

    @property
    def attributes(self) -> dict[str, object]:
        identity = {"agent_sha256": self.agent.sha256, "env": self.agent.environment().label}
        return {"policy": self.policy, **identity, **self.requirement.attributes, **as_attributes(self.verdicts)}

    def play(self, seeds: np.ndarray, conditions: Sequence[Condition], label: str) -> Arrays:
        """One episode per seed, each in its own condition."""
        return play(self.agent, seeds, policy=self.policy, conditions=conditions, measure_jitter=True, label=label)

    def play_randomly(self, seeds: np.ndarray) -> Arrays:
        return play(self.agent, seeds, policy="random", label="Playing at random")

    def looks(self, count: int, alpha: float = ALPHA) -> list[int]:
        """After how many episodes a sequential test looks. The second look is the first at which a pass is possible."""
        unseen_loss = UNSEEN_SHARE * self.requirement.allowed_loss
        enough = max(2 * FIRST_LOOK, math.ceil(math.log(alpha / count / 2) / math.log(1 - unseen_loss)))
        return [FIRST_LOOK, *(enough * LOOK_GROWTH**index for index in range(count - 1))]

    def judge(
        self, conditions: Sequence[Condition], seeds: np.ndarray, looks: list[int], label: str, alpha: float = ALPHA
    ) -> list[Judgement]:
        """Play each condition until its interval lies on one side of the requirement, or the last look is reached.

        The looks share `alpha`, so stopping early does not make a wrong verdict more likely.
        """
        judgements: dict[int, Judgement] = {}
        episodes: dict[int | str, list[Arrays]] = {}
        undecided = list(range(len(conditions)))
        for start, stop in zip([0, *looks], looks, strict=False):
            new_seeds = seeds[start:stop]
            active: dict[int | str, Condition] = {"full": ()} | {index: conditions[index] for index in undecided}
            each = [condition for condition in active.values() for _ in new_seeds]
            played = self.play(np.tile(new_seeds, len(active)), each, label)
            for row, key in enumerate(active):
                episodes.setdefault(key, []).append({name: _row(played[name], row, len(active)) for name in played})
            episodes.setdefault("random", []).append(self.play_randomly(new_seeds))
            full = joined(episodes["full"])
            random = joined(episodes["random"])
            for index in undecided:
                own = joined(episodes[index])
                judgements[index] = self._judged(seeds[:stop], own, full, random, alpha / len(looks))
            undecided = [index for index in undecided if judgements[index].outcome == "undecided"]
            if not undecided:
                break
        if self.requirement.max_falls is None and undecided:
            self.requirement.check_intact(full, random)
        return [judgements[index] for index in range(len(conditions))]

    def _judged(self, seeds: np.ndarray, played: Arrays, full: Arrays, random: Arrays, alpha: float) -> Judgement:
        kept = kept_interval(played["return"], full["return"], random["return"], alpha)
        ended_early = rate_interval(int(played["terminated"].sum()), len(seeds), alpha)
        if (max_falls := self.requirement.max_falls) is not None:
            passes = ended_early.high <= max_falls
            fails = ended_early.low > max_falls
        else:
            has_lead = mean_interval(full["return"] - random["return"], alpha).low > 0
            passes = has_lead and kept.low >= self.requirement.share
            fails = has_lead and kept.high < self.requirement.share
        outcome: Outcome = "pass" if passes else "fail" if fails else "undecided"
        return Judgement(outcome, kept, ended_early, seeds, played, full, random)


def _row(values: np.ndarray, row: int, n_rows: int) -> np.ndarray:
    return values.reshape(n_rows, -1)[row]


def joined(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def warn_if_nothing_fell(requirement: Requirement, judgements: Sequence[Judgement]) -> None:
    episodes = [part for judgement in judgements for part in (judgement.played, judgement.random)]
    if requirement.max_falls is not None and not any(part["terminated"].any() for part in episodes):
        warnings.warn(NO_FALLS, RlshapWarning, stacklevel=3)


def summary(judgement: Judgement) -> dict[str, object]:
    """What a result keeps of a judgement. The worst episode is the one that lost most against its intact twin."""
    played = judgement.played
    worst = int((played["return"] - judgement.full["return"]).argmin())
    numbers_by_name = {
        f"{name}{suffix}": float(value)
        for name in ("kept", "ended_early")
        for suffix, value in zip(("", "_low", "_high"), getattr(judgement, name), strict=True)
    }
    return numbers_by_name | {
        "verdict": judgement.outcome,
        "episodes": len(judgement.seeds),
        "mean_return": played["return"].mean(),
        "full_return": judgement.full["return"].mean(),
        "jitter": played["jitter"].mean(),
        "full_jitter": judgement.full["jitter"].mean(),
        "failure_seed": judgement.seeds[worst],
        "failure_return": played["return"][worst],
        "failure_length": played["length"][worst],
    }
