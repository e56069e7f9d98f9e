"""Splitting episodes into tasks, and gathering what they return."""

from contextlib import closing
from typing import Any

import numpy as np

from rlshap.agent import Agent
from rlshap.errors import RlshapError, check_count, check_seed
from rlshap.execution.parallel import run_tasks, workers_are_up
from rlshap.execution.resources import Arrays
from rlshap.rollouts.loop import Blindfold, Episodes, Stage

MOST_EPISODES = 10**6
LONG = 100  # episodes of a simulator that surely repay starting workers
SIMULATORS = ("Hopper", "Walker2d", "HalfCheetah", "Ant", "Swimmer", "Humanoid", "LunarLander", "BipedalWalker")


def episode_seeds(seed: int, count: int, stream: int = 0) -> np.ndarray:
    """Seeds of `count` episodes. A longer list starts with the shorter; other streams are unrelated."""
    check_seed(seed)
    check_count("episodes", count, 1, MOST_EPISODES)
    return (np.random.SeedSequence([seed, stream]).generate_state(count) >> 1).astype(np.int64)


def policy_name(stochastic: bool) -> str:
    return "stochastic" if stochastic else "deterministic"


def check_playable(agent: Any) -> None:
    if not isinstance(agent, Agent):
        raise RlshapError(f"agent is a {type(agent).__name__}. Pass what rlshap.load_agent(source, env=...) returns.")
    agent.environment()


def stage_for(agent: Agent, fold: Blindfold | None, policy: str) -> Stage:
    maker, actor = agent.environment(), agent.actor
    if policy == "stochastic":
        if actor.sample is None:
            raise RlshapError(
                f"This {agent.algorithm} agent has no action distribution to sample from. Leave out stochastic."
            )
        if actor.actions.continuous:
            width = actor.layout.width + actor.context + actor.actions.count
            actor.sample.tune(np.random.default_rng(0).random((8, width), np.float32))
    else:
        actor = actor.deterministic()
    return Stage(actor, maker, fold)


def play(
    agent: Agent,
    seeds: np.ndarray,
    hidden: np.ndarray | None = None,
    fold: Blindfold | None = None,
    *,
    policy: str = "deterministic",
    record: bool = False,
    label: str = "Playing episodes",
) -> Arrays:
    """`return`, `length` and `terminated` of one episode a seed; with `record`, also every step."""
    size = int(np.clip(-(-len(seeds) // 4), 5, 32))
    pieces = np.array_split(np.arange(len(seeds)), -(-len(seeds) // size))
    tasks = [Episodes(seeds[i], None if hidden is None else hidden[i], policy, record) for i in pieces]
    with closing(stage_for(agent, fold, policy)) as stage:
        long = (len(seeds) >= LONG or workers_are_up()) and stage.maker.label.startswith(SIMULATORS)
        results = run_tasks(stage, tasks, label=label, identity=(agent.sha256, stage.maker.label, fold), long=long)
    return {key: np.concatenate([result[key] for result in results]) for key in results[0]}


def repeats_itself(agent: Agent, seed: int) -> bool:
    """Whether one seed gives one episode: in a new environment, and in one that has been used."""
    seeds = episode_seeds(seed, 2, stream=2)
    with closing(stage_for(agent, None, "random")) as stage:
        first, second = (stage(Episodes(order, policy="random", record=True)) for order in (seeds, seeds[::-1]))
    shift = first["length"][0]
    same = (np.array_equal(np.roll(first[key], -shift, axis=0), second[key]) for key in ("rows", "reward"))
    return all(same)


def play_conditions(
    agent: Agent, fold: Blindfold, hidden: np.ndarray, seeds: np.ndarray, *, policy: str = "deterministic", label: str
) -> Arrays:
    """Each set of hidden features (condition, feature) on the same seeds; results are (condition, episode)."""
    distinct, which = np.unique(hidden, axis=0, return_inverse=True)
    crossed = np.tile(seeds, len(distinct)), np.repeat(distinct, len(seeds), axis=0)
    result = play(agent, *crossed, fold, policy=policy, label=label)
    return {key: values.reshape(len(distinct), -1)[which.ravel()] for key, values in result.items()}
