"""Splitting episodes into tasks, and gathering what they return."""

import math
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace

import numpy as np

from rlshap.agent import Agent
from rlshap.errors import RlshapError
from rlshap.execution.parallel import run_tasks
from rlshap.execution.resources import Arrays, using
from rlshap.execution.seeds import EpisodeStream, episode_seeds
from rlshap.faults.base import Condition
from rlshap.rollouts.loop import Episodes, PolicyMode, Runner
from rlshap.simulators.base import Environment

# A task's size must not depend on the number of workers, because stored tasks are reused with any number.
LEAST_TASK_SIZE = 5
MOST_TASK_SIZE = 32
TASK_MULTIPLE = 4  # so that no core of two or four waits for the others at the end
WAVES_PER_TASK = 4
COMPARED_STEPS = 300  # of two episodes that should be the same


def policy_mode(stochastic: bool) -> PolicyMode:
    return "stochastic" if stochastic else "deterministic"


def runner_for(agent: Agent, policy: PolicyMode) -> Runner:
    actor = agent.actor
    if policy != "stochastic":
        actor = replace(actor, sample=None)  # so that workers need not import torch for it
    elif actor.sample is None:
        raise RlshapError(
            f"This {agent.algorithm} agent has no action distribution to sample from. Leave out stochastic."
        )
    elif actor.actions.continuous:
        rows = np.random.default_rng(0).random((8, actor.layout.width + actor.context_size + actor.actions.count))
        actor.sample.tune(rows.astype(np.float32))
    return Runner(actor, agent.environment(), agent.idle_outputs)


def play(
    agent: Agent,
    seeds: np.ndarray,
    *,
    policy: PolicyMode = "deterministic",
    conditions: Sequence[Condition] | None = None,
    record: bool = False,
    measure_jitter: bool = False,
    most_steps: int | None = None,
    most_recorded: int | None = None,
    label: str = "Playing episodes",
) -> Arrays:
    """Play one episode per seed, and return the `return`, `length` and `terminated` of each.

    `conditions` has the faults of each episode. With `record`, the result also has the `rows` that the agent saw,
    its `action` and the `reward` of every step.
    """
    own_conditions = None if conditions is None else tuple(conditions)
    episodes = Episodes(seeds, own_conditions, policy, record, measure_jitter, most_steps, most_recorded)
    return play_together(agent, [episodes], label)[0]


def play_together(agent: Agent, sets: Sequence[Episodes], label: str, kept: Runner | None = None) -> list[Arrays]:
    """`play` for each set of episodes. No core waits between the sets, which may have different policies.

    A `kept` runner is the caller's to close, so that its environments can serve the next call too.
    """
    env = agent.environment()
    tasks_by_set = [_as_tasks(episodes, env) for episodes in sets]
    samples = any(episodes.policy == "stochastic" for episodes in sets)
    here = using(workers=1, cluster=None) if env.stays_in_process else nullcontext()
    opened = nullcontext(kept) if kept else closing(runner_for(agent, policy_mode(samples)))
    with here, opened as runner:
        results = run_tasks(
            runner,
            [task for tasks in tasks_by_set for task in tasks],
            label=label,
            identity=(agent.sha256, runner.env.label),
            expected_seconds=sum(len(each.seeds) * seconds_per_episode(agent, each.policy) for each in sets),
        )
    played = []
    for episodes, tasks in zip(sets, tasks_by_set, strict=True):
        own, results = results[: len(tasks)], results[len(tasks) :]
        joined = {key: np.concatenate([result[key] for result in own]) for key in own[0]}
        seconds, finished = joined.pop("seconds"), joined.pop("finished")
        if episodes.most_steps is None:
            _remember_speed(agent, episodes.policy, seconds.sum(), finished)
        played.append(joined)
    return played


def _as_tasks(episodes: Episodes, env: Environment) -> list[Episodes]:
    n_episodes = len(episodes.seeds)
    tasks = []
    for indices in np.array_split(np.arange(n_episodes), _number_of_tasks(n_episodes, env)):
        conditions = None if episodes.conditions is None else tuple(episodes.conditions[index] for index in indices)
        tasks.append(replace(episodes, seeds=episodes.seeds[indices], conditions=conditions))
    return tasks


def _number_of_tasks(n_episodes: int, env: Environment) -> int:
    if env.stays_in_process:  # its batch is its parallelism, and each task ends with idle slots
        return math.ceil(n_episodes / (WAVES_PER_TASK * env.slots))
    balanced = TASK_MULTIPLE * math.ceil(n_episodes / MOST_TASK_SIZE / TASK_MULTIPLE)
    return min(balanced, math.ceil(n_episodes / LEAST_TASK_SIZE))


def play_until(agent: Agent, task: Episodes, deadline: float, on_step: Callable[[], None]) -> Arrays:
    """Play in this process, and abandon the episodes not `finished` when `time.monotonic` passes `deadline`."""
    n_steps = 0

    def in_time(simulator: object) -> bool:
        nonlocal n_steps
        n_steps += 1
        on_step()
        return n_steps == 1 or time.monotonic() < deadline  # the first step gives at least some observations

    with closing(runner_for(agent, task.policy)) as runner:
        result = runner(task, in_time)
    _remember_speed(agent, task.policy, result.pop("seconds").sum(), result["finished"])
    return result


def seconds_per_episode(agent: Agent, policy: PolicyMode) -> float:
    """As it was last measured, or zero. It decides where episodes are played, and never what they give."""
    return agent.cache.get(f"seconds per {policy} episode", 0.0)


def _remember_speed(agent: Agent, policy: PolicyMode, seconds: float, finished: np.ndarray) -> None:
    agent.cache[f"seconds per {policy} episode"] = seconds / max(1, finished.sum())


def repeats_itself(agent: Agent, deadline: float = math.inf) -> bool:
    """Whether one seed gives one episode of random play, in a new environment and in one that has been used."""
    if "repeats itself" not in agent.cache:
        seeds = episode_seeds(0, 2, EpisodeStream.REPEATABILITY)
        with closing(runner_for(agent, "random")) as runner:
            first, second = (_first_steps(runner, order, deadline) for order in (seeds, seeds[::-1]))
        pairs = zip(first, second[::-1], strict=True)
        agent.cache["repeats itself"] = all(np.array_equal(a[: len(b)], b[: len(a)]) for a, b in pairs)
    return agent.cache["repeats itself"]


def _first_steps(runner: Runner, seeds: np.ndarray, deadline: float) -> list[np.ndarray]:
    """For each episode, its first observations and rewards as (step, input and reward)."""
    steps = iter(range(COMPARED_STEPS))

    def go_on(simulator: object) -> bool:
        step = next(steps, None)
        return step is not None and (step < 3 or time.monotonic() < deadline)

    result = runner(Episodes(seeds, policy="random", record=True), go_on)
    rows = result["rows"]
    if runner.actor.layout.has_image:
        rows = np.array([zlib.crc32(row.tobytes()) for row in rows])
    return np.split(np.c_[rows, result["reward"]], np.cumsum(result["length"])[:-1])
