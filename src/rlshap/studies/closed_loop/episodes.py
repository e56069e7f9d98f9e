"""`collect`: recorded episodes, with or without faults."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from rlshap.agent import Agent, UnboundAgent, playable
from rlshap.checks.gate import gate_for_play, stop_if_known_faulty
from rlshap.errors import RlshapError
from rlshap.execution.resources import compute
from rlshap.execution.seeds import episode_seeds, given_seeds
from rlshap.faults.base import Fault, FaultSet
from rlshap.rollouts.play import play, policy_mode
from rlshap.rollouts.recording import episodes_dataset
from rlshap.spaces.groups import GroupsLike, resolve_groups


def collect(
    agent: Agent | UnboundAgent,
    *,
    episodes: int = 10,
    seed: int = 0,
    seeds: Sequence[int] | None = None,
    faults: Mapping[str, Fault | Sequence[Fault]] | None = None,
    groups: GroupsLike = None,
    stochastic: bool = False,
    ignore_checks: bool = False,
    workers: int | None = None,
) -> xr.Dataset:
    """Play whole episodes, and record every step.

    Args:
        episodes: How many episodes to play. Their seeds are drawn from `seed`.
        seeds: Play exactly these episode seeds instead, such as one that a report prints.
        faults: Maps the name of a feature to its fault, or to several that act in order.
        groups: The features that `faults` names, as in `explain`. By default they are the single inputs, or the
            keys of an observation that holds an image.
        stochastic: The agent samples its actions.
        ignore_checks: Go on although a set-up check fails.

    Returns:
        `observation(step, feature)` as the agent saw it, `action(step, output)` and `reward(step)`, with the
        coordinates `episode_index(step)` and `time(step)`. Each episode has its `episode_return`, `length` and
        `seed`, and `terminated` if it ended before its time limit. `context(step, context_item)` holds the action
        masks or the memory of an agent that has them.
    """
    agent = playable(agent)
    starts = episode_seeds(seed, episodes) if seeds is None else given_seeds(seeds)
    policy = policy_mode(stochastic)
    fault_set, affected = _faults_by_feature(agent, faults, groups) if faults else (None, None)
    stop_if_known_faulty(agent, ignore_checks=ignore_checks)
    with compute(workers=workers):
        each = None if affected is None else np.tile(affected, (len(starts), 1, 1))
        played = play(agent, starts, policy=policy, faults=fault_set, affected=each, record=True)
        dataset = episodes_dataset(agent, starts, played, policy)
        if fault_set is not None and affected is not None:
            dataset.attrs["faults"] = fault_set.describe(affected)
        # Chosen seeds are often the worst ones, which are no fair sample to judge the agent by.
        gate_for_play(agent, ignore_checks=ignore_checks, played=dataset if seeds is None else None)
    return dataset


def _faults_by_feature(
    agent: Agent, faults: Mapping[str, Fault | Sequence[Fault]], groups: GroupsLike
) -> tuple[FaultSet, np.ndarray]:
    """The faults, and for each the features that it affects: (fault, feature)."""
    if not isinstance(faults, Mapping):
        raise RlshapError(f"faults is a {type(faults).__name__}. Give a mapping from feature names to faults.")
    if groups is None and agent.layout.has_image and agent.layout.is_nested:
        groups = "key"
    grouping = resolve_groups(groups, agent.layout, np.empty((0, agent.layout.width)))
    named: dict[str, Fault] = {}
    affected = []
    for feature, given in faults.items():
        for position, fault in enumerate(given if isinstance(given, list | tuple) else [given]):
            if not isinstance(fault, Fault):
                raise RlshapError(f"The fault of {feature} is {fault!r}. Give an instance of a subclass of Fault.")
            named[f"{position} of {feature}"] = fault
            affected.append(grouping.mask(feature))
    return FaultSet(grouping, named), np.array(affected, bool).reshape(len(named), len(grouping))
