"""Rollouts against the simulator's own limit, and the return game against permutation sampling.

python benchmarks/rollouts.py
"""

import os

import gymnasium as gym
import numpy as np
from common import load, machine, timed

import rlshap
from rlshap.execution.seeds import episode_seeds
from rlshap.shapley.estimators import all_coalitions, shapley_matrix
from rlshap.studies.closed_loop.experiment import BlindingOptions, Experiment


def bare_step(agent, blinded, reference):
    """Seconds per `env.step`, replaying actions recorded under each blinding: their physics differs in cost."""
    env, fill, seconds, steps = gym.make(agent.env.label), reference.observation.values.mean(0), 0, 0
    for feature in range(len(fill)):
        observation, actions, done = env.reset(seed=feature)[0], [], False
        while not done:
            actions.append(agent.act([np.where(np.arange(len(fill)) == feature, fill, observation)])[0])
            observation, _, *ends, _ = env.step(actions[-1])
            done = any(ends)
        env.reset(seed=feature)
        each = timed(lambda: [env.step(action) for action in actions])[1] / len(actions)
        seconds, steps = seconds + each * int(blinded.length[feature].sum()), steps + int(blinded.length[feature].sum())
    return seconds / steps


def predict_loop(agent):
    policy, env = agent.actor.policy.module.policy, gym.make(agent.env.label)
    observation = env.reset(seed=0)[0]
    for _ in range(1000):
        observation = env.step(policy.predict(observation, deterministic=True)[0])[0]


def blinding(name, episodes, alone=False):
    agent = load(name)
    reference = rlshap.collect(agent, seed=1)
    blinded, seconds = timed(lambda: rlshap.blind(agent, reference=reference, episodes=episodes))
    steps = int(sum(blinded[key].sum() for key in ("length", "full_length", "random_length", "idle_length")))
    bare = bare_step(agent, blinded, reference)
    print(
        f"{name}: blinding {steps:,} steps in {seconds:.1f} s, {seconds / (steps * bare / os.cpu_count()):.2f}× "
        f"bare env.step ({bare * 1e6:.0f} µs) over the cores"
    )
    if alone:
        print(
            f"  {timed(lambda: predict_loop(agent), 3)[1] / 1000 * steps / seconds:.1f}× a loop with one "
            "predict call per step"
        )
        one = timed(lambda: rlshap.blind(agent, reference=reference, episodes=episodes, workers=1))[1]
        print(f"  {one / seconds:.2f}× one worker")
    return seconds / steps


def return_game(per_step):
    """The enumerated answer has 8 seeds a coalition, and 200 for the full one, whose noise weighs most."""
    agent = load("Hopper")
    reference = rlshap.collect(agent, seed=1)
    experiment = Experiment.set_up(agent, reference, BlindingOptions())
    masks = all_coalitions(11)
    played = experiment.play_conditions(episode_seeds(7, 8), ~masks, "Enumerating")
    near = masks.sum(1) >= 10
    more = experiment.play_conditions(episode_seeds(8, 200), ~masks[near], "Enumerating")["return"]
    episodes = [*played["return"]]
    for index, row in zip(np.flatnonzero(near), more, strict=True):
        episodes[index] = row
    truth, lengths = shapley_matrix(masks) @ [row.mean() for row in episodes], played["length"].mean(1)

    runs = [timed(lambda: rlshap.explain_return(agent, reference=reference, seed=seed)) for seed in range(3)]
    steps, squared = np.mean([run.steps for run, _ in runs]), np.mean([(run.shap - truth) ** 2 for run, _ in runs])
    # Permutation sampling is replayed from the enumerated episodes; the two ends are played only once.
    rng, errors, costs = np.random.default_rng(0), [], []
    for _ in range(200):
        orders, values = [rng.permutation(11) for _ in range(100)], np.zeros(11)
        ends = [rng.choice(episodes[index], 10).mean() for index in (0, -1)]
        for order in orders:
            chain = np.cumsum(2**order)[:-1]
            values[order] += np.diff([ends[0], *(rng.choice(episodes[i], 10).mean() for i in chain), ends[1]]) / len(
                orders
            )
        costs.append(10 * sum(lengths[np.cumsum(2**order)[:-1]].sum() for order in orders))
        errors.append(((values - truth) ** 2).mean())
    ratio = np.mean(costs) * np.mean(errors) / (steps * squared)
    print(
        f"Hopper's return game: error {squared**0.5:.0f} with {steps:,.0f} steps; permutations "
        f"{np.mean(errors) ** 0.5:.0f} with {np.mean(costs):,.0f}: {ratio:.0f}× fewer steps at equal error"
    )
    print(f"  {sum(seconds for _, seconds in runs) / (3 * steps) / per_step:.2f}× blinding's time a step")


if __name__ == "__main__":
    print(machine())
    blinding("HalfCheetah", 100, alone=True)
    return_game(blinding("Hopper", 100))
