"""Recorded episodes as a Dataset, and whatever users give in its place as rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from rlshap.agents.agent import Agent
from rlshap.agents.groups import discrete_inputs, resolve_groups, typical_row
from rlshap.agents.load import as_agent
from rlshap.errors import RlshapError, check_choice
from rlshap.parallel import compute
from rlshap.rollouts.loop import Blindfold
from rlshap.rollouts.play import REMOVALS, episode_seeds, play
from rlshap.shapley.conditional import Mixture

MOST_ROWS = 20_000_000
BLOCKS = 10  # stand in for episodes where rows come without any


def collect(
    agent: Agent, *, episodes: int = 10, seed: int = 0, stochastic: bool = False, workers: int | None = None
) -> xr.Dataset:
    """Play whole episodes and record every step. Different seeds give different episodes.

    Gives `observation(step, feature)`, `action(step, output)` and `reward(step)`, with the coordinates
    `episode_index(step)` and `time(step)`; and `episode_return`, `length`, `terminated` and `seed` of each
    episode. `context(step, context_item)` holds the masks or memory of an agent that has them.
    """
    _needs_environment(agent)
    seeds = episode_seeds(seed, episodes)
    with compute(workers=workers):
        played = play(agent, seeds, policy="stochastic" if stochastic else "deterministic", record=True)
    width, lengths = agent.layout.width, played["length"]
    dataset = xr.Dataset(
        {
            "observation": (("step", "feature"), played["rows"][:, :width]),
            "action": (("step", "output"), played["action"]),
            "reward": ("step", played["reward"]),
            "episode_return": ("episode", played["return"]),
            "length": ("episode", lengths),
            "terminated": ("episode", played["terminated"]),
            "seed": ("episode", seeds),
        },
        {
            "feature": list(agent.feature_names),
            "output": list(agent.action_names),
            "episode": np.arange(episodes),
            "episode_index": ("step", np.repeat(np.arange(episodes), lengths)),
            "time": ("step", np.concatenate([np.arange(length) for length in lengths])),
        },
    )
    if agent.actor.context:
        dataset["context"] = ("step", "context_item"), played["rows"][:, width:]
    return dataset


@dataclass(frozen=True)
class Steps:
    """Checked rows (step, input). `episode` labels whole episodes if `whole`, else blocks of rows."""

    rows: np.ndarray
    episode: np.ndarray
    whole: bool
    context: np.ndarray | None = None
    header: tuple[str, ...] | None = None
    logged_actions: np.ndarray | None = None


def agent_and_steps(source: Any, data: Any, what: str) -> tuple[Agent, Steps]:
    agent = as_agent(source, _unwrap(data, what)[0])
    return agent, as_steps(agent, data, what)


def as_steps(agent: Agent, data: Any, what: str) -> Steps:
    """From `collect`, `read_log`, a DataFrame or an array. Named columns are put in the agent's order."""
    values, header = _unwrap(data, what)
    rows = agent.layout.rows(values, what)
    if len(rows) > MOST_ROWS:
        raise RlshapError(f"There are {len(rows):,} {what}; the limit is {MOST_ROWS:,}. Take some of the episodes.")
    if header and header != agent.feature_names and sorted(header) == sorted(agent.feature_names):
        rows, header = rows[:, [header.index(name) for name in agent.feature_names]], agent.feature_names
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise RlshapError(
            f"The {what} hold {rows[row, column]} in row {row}, column {(header or agent.feature_names)[column]}. "
            "Mend or drop that row; nothing is filled in."
        )
    recorded = data.variables if isinstance(data, xr.Dataset) else {}
    context = np.atleast_2d(recorded["context"].values) if "context" in recorded else None
    logged = recorded["logged_action"].values.reshape(len(rows), -1) if "logged_action" in recorded else None
    whole = "episode_index" in recorded
    blocks = np.arange(len(rows)) * min(BLOCKS, len(rows)) // len(rows)
    episode = np.atleast_1d(recorded["episode_index"].values) if whole else blocks
    return Steps(rows, episode, whole, context, header, logged)


def blindfold_for(agent: Agent, reference: Any, groups: Any, removal: str, *, paper: bool = False) -> Blindfold:
    """What replaces hidden features. With `paper`, discrete inputs take their mean too, and none are grouped."""
    check_choice("removal", removal, REMOVALS)
    _needs_environment(agent)
    rows = as_steps(agent, reference, "reference rows").rows
    grouping = resolve_groups("none" if paper and groups is None else groups, agent.layout, rows)
    discrete = discrete_inputs(agent.layout, rows) & (not paper)
    fill = Mixture.fit(rows, discrete, 0) if removal == "conditional" else typical_row(rows, discrete, grouping.owner)
    return Blindfold(grouping, fill)


def _needs_environment(agent: Any) -> None:
    if not isinstance(agent, Agent):
        raise RlshapError(f"agent is a {type(agent).__name__}. Pass what rlshap.load_agent(source, env=...) returns.")
    agent.environment()


def _unwrap(data: Any, what: str) -> tuple[Any, tuple[str, ...] | None]:
    if isinstance(data, xr.Dataset):
        if "observation" not in data:
            raise RlshapError(f"The Dataset of {what} has no `observation`. Give what collect or read_log returns.")
        data = data["observation"]
    if data is None or 0 in getattr(data, "shape", ()) or (isinstance(data, list) and not data):
        raise RlshapError(f"There are no {what}: the array is empty. Give at least one observation.")
    if isinstance(data, xr.DataArray) and "feature" in data.dims:
        header = tuple(map(str, data["feature"].values)) if "feature" in data.coords else None
        return data.transpose(..., "feature").values, header
    if hasattr(data, "columns") and all(isinstance(name, str) for name in data.columns):
        return data.to_numpy(), tuple(data.columns)
    return data.detach().cpu().numpy() if hasattr(data, "detach") else data, None
