"""All set-up checks: those of the policy and the data, and those that play episodes."""

from typing import Any

import numpy as np
import xarray as xr

from rlshap.agent import Agent
from rlshap.checks.policy import FIND_STATISTICS, check_policy, mixed_rows, unfamiliar_last_input
from rlshap.checks.verdicts import Verdict, as_dataset
from rlshap.errors import RlshapError
from rlshap.rollouts.collect import collect
from rlshap.rollouts.play import episode_seeds, play, repeats_itself
from rlshap.rollouts.steps import agent_and_steps, as_steps
from rlshap.spaces.groups import MOST_FEATURES, resolve_groups

MOST_STEPS = 200_000
CLOSED_LOOP = ("environment repeats", "beats random play", "near training return", "sampling gap")


def check(agent: Any, states: Any = None, *, background: Any = None, episodes: int = 10, seed: int = 0) -> xr.Dataset:
    """Test whether explaining this agent would explain the one that was trained.

    Gives `status(check)`, which is "holds", "doubtful", "fails" or "not run", and `detail(check)`. Without
    `states`, `episodes` are played for them and as many for the background.
    """
    if states is None:
        if not isinstance(agent, Agent):
            raise RlshapError("There is nothing to check with. Pass a loaded agent with its environment, or states.")
        background = collect(agent, episodes=episodes, seed=seed) if background is None else background
        states = collect(agent, episodes=episodes, seed=seed + 1)
    return as_dataset(run_checks(agent, states, background, seed))


def run_checks(source: Any, states: Any, background: Any, seed: int, groups: Any = None) -> list[Verdict]:
    agent, steps = agent_and_steps(source, states, "states")
    pool = steps.rows if background is None else as_steps(agent, background, "background rows").rows
    inputs = agent.with_context(steps.rows, steps.context)
    if groups is None and (agent.layout.width > MOST_FEATURES or any(part.image for part in agent.layout.parts)):
        groups = np.arange(agent.layout.width) % 16  # any mix will do for probing
    owner = resolve_groups(groups, agent.layout, pool).owner
    probes = mixed_rows(inputs, pool, owner, np.random.default_rng(seed))
    verdicts = check_policy(agent, next(iter(agent.targets.values())), inputs, steps, pool, probes)
    if agent.env is None:
        return [
            *verdicts,
            *(Verdict(name, "not run", f"There is no simulator. {agent.no_env}") for name in CLOSED_LOOP),
        ]
    played = [data for data in (states, background) if isinstance(data, xr.Dataset) and "seed" in data]
    known = [data["episode_return"].values for data in played if data.attrs.get("policy") != "stochastic"]
    returns, random, sampled = _returns(agent, np.concatenate(known) if known else None, seed)
    suspect = agent.training.lost_normaliser or unfamiliar_last_input(agent, steps.rows)
    cause = (
        f"Its VecNormalize statistics are most likely missing. {FIND_STATISTICS}"
        if suspect
        else (
            "Likely causes: observation statistics (VecNormalize) that were never saved, a missing wrapper, another "
            "version of the environment, or an untrained checkpoint."
        )
    )
    if other := agent.training.other_env:
        suspect, cause = True, f"It was trained on {other}. Name that environment, or leave out env (--env)."
    best = returns if sampled is None or returns.mean() > sampled.mean() else sampled
    closed = [_beats_random(best, random, cause), _near_training(agent, best, random, cause, bool(suspect))]
    return [*verdicts, _repeats(agent, seed), *closed, _sampling_gap(returns, sampled, random)]


def _returns(agent: Agent, known: np.ndarray | None, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Of the agent, of random play and of the sampling agent. A lead that is unclear gets more episodes."""
    seeds = episode_seeds(seed, 20, stream=1)
    returns = play(agent, seeds)["return"] if known is None else known
    sampled = play(agent, seeds[:10], policy="stochastic")["return"] if agent.actor.sample else None
    random = play(agent, seeds, policy="random", label="Playing at random")
    steps = random["length"].sum()
    while (
        abs((found := _difference(returns, random["return"]))[0]) < 3 * found[1]
        and 4 * steps < MOST_STEPS
        and len(seeds) < 1000
    ):
        seeds = episode_seeds(seed, 4 * len(seeds), stream=1)
        own, random = play(agent, seeds), play(agent, seeds, policy="random", label="Playing at random")
        returns, steps = own["return"], own["length"].sum() + random["length"].sum()
    return returns, random["return"], sampled


def _repeats(agent: Agent, seed: int) -> Verdict:
    if repeats_itself(agent, seed):
        return Verdict(CLOSED_LOOP[0], "holds", "The same seed gives the same episode.")
    detail = "The same seed gives different episodes, so comparisons are unpaired and seeds do not replay."
    return Verdict(CLOSED_LOOP[0], "doubtful", f"{detail} Draw the environment's randomness from self.np_random.")


def _difference(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    error = np.sqrt(sum(values.var(ddof=1) / len(values) for values in (first, second) if len(values) > 1))
    return float(first.mean() - second.mean()), float(error)


def _beats_random(returns: np.ndarray, random: np.ndarray, cause: str) -> Verdict:
    (lead, error), figures = _difference(returns, random), f"{returns.mean():.4g} against {random.mean():.4g}"
    if lead > 2 * error:
        return Verdict(CLOSED_LOOP[1], "holds", f"The agent beats random play: {figures}.")
    if not np.ptp(np.concatenate([returns, random])):
        return Verdict(
            CLOSED_LOOP[1], "doubtful", f"Every episode returns {returns[0]:.4g}, whatever is played. Check the reward."
        )
    if lead > error:
        return Verdict(CLOSED_LOOP[1], "doubtful", f"The agent hardly beats random play: {figures}. {cause}")
    return Verdict(CLOSED_LOOP[1], "fails", f"The agent plays no better than chance: {figures}. {cause}")


def _near_training(agent: Agent, best: np.ndarray, random: np.ndarray, cause: str, suspect: bool) -> Verdict:
    trained = agent.training.returns
    if trained is None:
        return Verdict(CLOSED_LOOP[2], "not run", "The policy stores no training returns.")
    (loss, error), span = _difference(trained, best), trained.mean() - random.mean()
    figures = f"{best.mean():.4g} here, {trained.mean():.4g} at the end of training"
    if loss - 2 * error <= 0.3 * abs(span):
        return Verdict(CLOSED_LOOP[2], "holds", f"The return is {figures}.")
    grave = suspect or loss - 2 * error > 0.75 * span > 0
    return Verdict(
        CLOSED_LOOP[2], "fails" if grave else "doubtful", f"The return is far below training: {figures}. {cause}"
    )


def _sampling_gap(returns: np.ndarray, sampled: np.ndarray | None, random: np.ndarray) -> Verdict:
    if sampled is None:
        return Verdict(CLOSED_LOOP[3], "not run", "The policy has no action distribution.")
    gap, error = _difference(sampled, returns)
    figures = (
        f"The return is {sampled.mean():.4g} when the agent samples and {returns.mean():.4g} when it is deterministic."
    )
    if gap > max(2 * error, 0.2 * (sampled.mean() - random.mean())):
        return Verdict(
            CLOSED_LOOP[3], "doubtful", f"{figures} If it is deployed sampling, pass --stochastic (stochastic=True)."
        )
    return Verdict(CLOSED_LOOP[3], "holds", figures)
