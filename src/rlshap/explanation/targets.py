"""What is explained: actions, probabilities, Q-values, the chosen action's margin, or the critic."""

from dataclasses import dataclass

import numpy as np

from rlshap.agent import Agent
from rlshap.errors import check_choice
from rlshap.runtime.functions import Around, Function
from rlshap.spaces.actions import Actions

DESCRIPTIONS = {
    "action": "the executed actions",
    "probability": "the probabilities of the actions",
    "logit": "the logits of the actions",
    "q": "the Q-values of the actions",
    "score": "the scores of the actions",
    "choice": "whether each action is chosen (0 or 1)",
    "margin": "the chosen action's lead over the best other one",
    "value": "the critic's value",
}


@dataclass(frozen=True)
class Target:
    name: str
    function: Function
    outputs: tuple[str, ...]

    def inputs(self, agent: Agent, rows: np.ndarray) -> np.ndarray:
        """Rows with their context, extended by what this target holds fixed."""
        if self.name != "margin":
            return rows
        actions = agent.actor.actions
        return np.hstack([rows, actions.decide(agent.actor.policy.in_batches(rows)) - actions.low]).astype(rows.dtype)


def target_of(agent: Agent, name: str | None) -> Target:
    default, actions = next(iter(agent.targets)), agent.actor.actions
    name = name or default
    check_choice("target", name, [*agent.targets, *([] if actions.continuous else ["margin"])])
    if name == "margin":
        names = ("margin",) if actions.count == 1 else tuple(f"{action} margin" for action in actions.names())
        return Target(name, Margin(agent.targets[default], actions, default in ("probability", "choice")), names)
    return Target(name, agent.targets[name], ("value",) if name == "value" else agent.output_names)


@dataclass
class Margin(Around):
    """Of the scores `inner`. The last inputs say which action was chosen in the real state; that is held fixed."""

    actions: Actions
    probabilities: bool

    def inner_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, : -self.actions.count]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        scores, chosen = self.inner(self.inner_rows(rows)), rows[:, -self.actions.count :]
        if self.actions.kind == "multibinary":
            return (2 * scores - 1 if self.probabilities else scores) * (2 * chosen - 1)
        margins = []
        for block, choice in zip(self.actions.blocks, chosen.T, strict=True):
            columns = np.ascontiguousarray(scores[:, block].T)
            picked = np.arange(len(columns))[:, None] == choice
            others = np.where(picked & (len(columns) > 1), -np.inf, columns).max(0)
            margins.append((columns * picked).sum(0) - others)
        return np.stack(margins, 1)
