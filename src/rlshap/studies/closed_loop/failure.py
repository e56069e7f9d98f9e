"""Why did this episode fail? It is replayed, and the agent goes on from its earlier steps in many branches."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import xarray as xr

from rlshap.agent import Agent, UnboundAgent, playable
from rlshap.checks.gate import gate_for_play
from rlshap.checks.verdicts import as_attributes
from rlshap.errors import NotApplicable, RlshapError, RlshapWarning, check_count
from rlshap.execution.resources import Arrays, compute
from rlshap.execution.seeds import given_seeds
from rlshap.faults.base import Condition, describe, labels_of
from rlshap.faults.branches import Branch, ending_at, start_of
from rlshap.faults.injector import Faults
from rlshap.phrases import four_digits
from rlshap.rollouts.loop import PolicyMode
from rlshap.rollouts.play import play, policy_mode
from rlshap.spaces.groups import GroupsLike
from rlshap.studies.closed_loop.injection import condition_for, reference_or_default
from rlshap.studies.statistics import rate_interval

LEAST_HORIZON = 100  # steps after a fall, which a branch must survive to count as a recovery
LEAST_SHORTFALL = 0.1  # of the usual return
EARLIER_STEPS = 3  # that are tried too, to show whether the agent was in trouble long before
EPISODES_PER_FAULT = 60
TOLERANCE = 0.1


def why_failed(
    agent: Agent | UnboundAgent,
    *,
    seed: int,
    faults: Mapping[str, Faults] | None = None,
    action_faults: Mapping[str, Faults] | Faults | None = None,
    groups: GroupsLike = None,
    reference: xr.Dataset | None = None,
    branches: int = 20,
    stochastic: bool = False,
    ignore_checks: bool = False,
    workers: int | None = None,
) -> xr.Dataset:
    """Find the last step from which the agent usually recovers, and the fault that caused the failure.

    An episode has failed if it ends early where healthy ones mostly do not, or else if its return is far below theirs.

    Args:
        seed: The episode's seed. It and the faults are as in `collect(agent, seeds=[seed], ...)`.
        reference: Healthy episodes from `collect`. By default 10 are played.
        branches: How often the agent goes on from each step that is tried.

    Returns:
        `recovery(branch_step)` with its interval, the share of the branches that recover if all faults end at that
        step. `last_recoverable` is the last step found at which over half do, or −1. With faults, `shap(fault)` and
        `stderr` share the chance of the failure out among them, `cause(fault)` marks those with a clear part, and
        `start(fault)` is when each began. If `exact` is false, the seed does not replay the episode, and no step is
        tried.
    """
    agent = playable(agent)
    policy = policy_mode(stochastic)
    with compute(workers=workers):
        healthy = reference_or_default(agent, reference, policy)
        if not isinstance(healthy, xr.Dataset) or "episode_return" not in healthy:
            raise RlshapError("reference must show how healthy episodes end. Give what collect returns.")
        verdicts = gate_for_play(agent, ignore_checks=ignore_checks, played=healthy)
        condition = condition_for(agent, faults, action_faults, groups, healthy, policy)
        result = trace_failure(agent, seed, condition, healthy, policy, branches)
    return result.assign_attrs(as_attributes(verdicts))


def trace_failure(
    agent: Agent, seed: int, condition: Condition, healthy: xr.Dataset, policy: PolicyMode, branches: int = 20
) -> xr.Dataset:
    check_count("branches", branches, 4, 1000)
    played = play(agent, given_seeds([seed]), policy=policy, conditions=[condition], record=True)
    failure = Failure.of(agent, seed, condition, policy, played, healthy)
    parted_at = failure.first_difference()
    if parted_at is not None:
        warnings.warn(
            f"The replay of the episode with seed {seed} differs from step {parted_at} on, so no branch can start "
            "from its steps. Let the environment draw all its randomness from its seed.",
            RlshapWarning,
            stacklevel=3,
        )
        failure = replace(failure, is_exact=False)
    recovered = _search(failure, branches) if failure.is_exact else {}
    tried = sorted(recovered)
    intervals = np.reshape([rate_interval(recovered[step], branches) for step in tried], (-1, 3))
    variables = {f"recovery{end}": ("branch_step", intervals[:, i]) for i, end in enumerate(("", "_low", "_high"))}
    scalars = {
        "last_recoverable": max((step for step in tried if 2 * recovered[step] > branches), default=-1),
        "exact": failure.is_exact,
        "parted_at": -1 if parted_at is None else parted_at,
        "seed": seed,
        "length": failure.length,
        "episode_return": played["return"][0],
        "usual_return": float(healthy["episode_return"].median()),
        "is_fall": failure.horizon is not None,
    }
    attrs = {"branches": branches, "horizon": failure.horizon or 0, "faults": describe(condition), "policy": policy}
    result = xr.Dataset(variables | scalars, {"branch_step": np.array(tried, int)}, attrs)
    return result.merge(_blame(failure)) if condition else result


@dataclass(frozen=True)
class Failure:
    """A failed episode. After a fall, a branch must last until `horizon`. Otherwise it must reach `least_return`."""

    agent: Agent
    seed: int
    condition: Condition
    policy: PolicyMode
    played: Arrays
    action_std: np.ndarray
    horizon: int | None
    least_return: float
    is_exact: bool = True

    @classmethod
    def of(
        cls, agent: Agent, seed: int, condition: Condition, policy: PolicyMode, played: Arrays, healthy: xr.Dataset
    ) -> Failure:
        returns = healthy["episode_return"].values
        usual = float(np.median(returns))
        own = float(played["return"][0])
        length = int(played["length"][0])
        is_fall = played["terminated"][0] and healthy["terminated"].mean() < 0.5 and own <= usual
        robust_std = 1.48 * np.median(np.abs(returns - usual))
        if not is_fall and usual - own <= max(3 * robust_std, LEAST_SHORTFALL * abs(usual)):
            raise NotApplicable(
                f"The episode with seed {seed} did not fail: it returns {four_digits(own)} in {length:,} steps, and "
                f"healthy episodes typically return {four_digits(usual)}. "
                "Give the seed and the faults of one that did."
            )
        horizon = length + max(LEAST_HORIZON, length // 2) if is_fall else None
        return cls(agent, seed, condition, policy, played, healthy["action"].values.std(0), horizon, (usual + own) / 2)

    @property
    def length(self) -> int:
        return int(self.played["length"][0])

    def branch_at(self, step: int) -> Branch:
        """The recorded actions are executed again, because a policy's rounding may depend on its batch."""
        executed = self.played.get("executed_action", self.played["action"])
        return Branch(executed[: step if self.is_exact else 0], step, self.agent.actor.actions, self.action_std)

    def play(self, conditions: Sequence[Condition], label: str, **options: Any) -> Arrays:
        seeds = np.full(len(conditions), self.seed)
        return play(self.agent, seeds, policy=self.policy, conditions=conditions, label=label, **options)

    def recovers(self, played: Arrays) -> np.ndarray:
        return played["return"] > self.least_return if self.horizon is None else ~played["terminated"]

    def first_difference(self) -> int | None:
        """The first step at which one of two replays reads or earns something else than the episode did."""
        condition = (*self.condition, self.branch_at(self.length).injection(0))
        again = self.play([condition] * 2, "Replaying the episode", record=True, most_steps=self.length)
        original = self._trace(self.played)
        differences = []
        for trace in np.split(self._trace(again), again["length"][:1]):
            is_same = np.isclose(trace, original[: len(trace)], rtol=1e-6, atol=1e-9).all(1)
            if len(trace) < self.length or not is_same.all():
                differences.append(int(np.r_[is_same, False].argmin()))
        return min(differences, default=None)

    def _trace(self, played: Arrays) -> np.ndarray:
        return np.c_[played.get("healthy_rows", played["rows"][:, : self.agent.layout.width]), played["reward"]]


def _search(failure: Failure, branches: int) -> dict[int, int]:
    """How many branches recover from each step tried: back from the end in growing strides, and then by halving."""
    recovered = {}

    def usually_recovers(step: int) -> bool:
        faults, branch = ending_at(failure.condition, step), failure.branch_at(step)
        conditions = [(*faults, branch.injection(number)) for number in range(branches)]
        played = failure.play(conditions, f"Branching at step {step}", most_steps=failure.horizon)
        recovered[step] = int(failure.recovers(played).sum())
        return 2 * recovered[step] > branches

    too_late = failure.length
    stride = 8
    while not usually_recovers(in_time := max(0, failure.length - stride)):
        if in_time == 0:
            return recovered
        too_late = in_time
        stride *= 2
    while too_late - in_time > 1:
        middle = (in_time + too_late) // 2
        if usually_recovers(middle):
            in_time = middle
        else:
            too_late = middle
    first = min((start_of(injection) for injection in failure.condition if start_of(injection)), default=0)
    for step in set(np.linspace(min(first, in_time), in_time, EARLIER_STEPS + 1).astype(int).tolist()) - set(recovered):
        usually_recovers(step)
    return recovered


def _blame(failure: Failure) -> xr.Dataset:
    """Shapley values of the game in which a coalition is the faults that are fixed, and its worth the recovery rate."""
    from rlshap.studies.closed_loop.return_values import MOST_PLAYERS, return_game, solve

    condition = failure.condition
    starts = np.array([start_of(injection) for injection in condition])
    acted = tuple(compress(condition, starts < failure.length))
    if len(acted) > MOST_PLAYERS:
        raise RlshapError(f"There are {len(acted)} faults; the limit is {MOST_PLAYERS}. Join sensors with groups=.")
    shap, stderr = np.zeros((2, len(condition)))
    without_faults, with_faults = np.nan, np.nan
    if acted:
        branch = failure.branch_at(int(starts.min()))

        def play_branches(numbers: np.ndarray, unfixed: np.ndarray, label: str) -> Arrays:
            pairs = zip(numbers.tolist(), unfixed, strict=True)
            conditions = [(*compress(acted, row), branch.injection(number)) for number, row in pairs]
            played = failure.play(conditions, label, most_steps=failure.horizon)
            return played | {"return": failure.recovers(played).astype(float)}

        game = return_game(play_branches, len(acted), failure.seed)
        values = solve(game, TOLERANCE, failure.seed, episodes_per_player=EPISODES_PER_FAULT)
        shap[starts < failure.length], stderr[starts < failure.length] = values.shap[:, 0], values.stderr[:, 0]
        ends = game.ends(values.n_seeds if values.is_exact else None)  # so that the values add up to their difference
        with_faults, without_faults = 1 - ends[..., 0].mean(1)
    per_fault = {"shap": shap, "stderr": stderr, "cause": shap > 2.5 * stderr, "start": starts}
    variables = {name: ("fault", values) for name, values in per_fault.items()}
    rates = {"failure_rate": with_faults, "healthy_failure_rate": without_faults}
    coords = {"fault": labels_of(condition), "target": ("fault", [injection.target for injection in condition])}
    blame = xr.Dataset(variables | rates, coords)
    return blame.sortby(-blame["shap"])
