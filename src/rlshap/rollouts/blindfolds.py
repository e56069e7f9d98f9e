"""What an agent sees in place of a hidden feature."""

from typing import Any

from rlshap.agent import Agent
from rlshap.errors import check_choice
from rlshap.rollouts.loop import Blindfold
from rlshap.rollouts.play import check_playable
from rlshap.rollouts.steps import agent_and_steps
from rlshap.shapley.conditional import REMOVALS, Mixture
from rlshap.spaces.groups import discrete_inputs, resolve_groups, typical_row

PROTOCOLS = ("default", "paper")


def blindfold_for(agent: Agent, reference: Any, groups: Any, removal: str, *, paper: bool = False) -> Blindfold:
    """What replaces hidden features. With `paper`, discrete inputs take their mean too, and none are grouped."""
    check_choice("removal", removal, REMOVALS)
    check_playable(agent)
    agent, steps = agent_and_steps(agent, reference, "reference rows")
    grouping = resolve_groups("none" if paper and groups is None else groups, agent.layout, steps.rows)
    discrete = discrete_inputs(agent.layout, steps.rows) & (not paper)
    if removal == "conditional":
        return Blindfold(grouping, Mixture.fit(steps.rows, discrete, 0))
    return Blindfold(grouping, typical_row(steps.rows, discrete, grouping.owner))
