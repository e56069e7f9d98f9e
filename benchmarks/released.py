"""Commands beside those of an earlier release, in turns.

git worktree add ../released 180476f     and install plotly, which that version needs
RLSHAP_RELEASED=../released/src python benchmarks/released.py [PART ...]     parts: explain, audit, long, track
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import folder, machine, released, seconds_of_command

import rlshap

CHECKPOINTS = 30
TIMED_CHECKPOINTS = 5  # of the released command, which takes the same time for each


def in_turns(scratch, command, agent, rounds):
    """Print the medians of the times and of each round's ratio, and return the last folder of each version.

    The machine's speed drifts, so a ratio is taken of neighbouring runs, and the versions go first alternately.
    """
    sources = released(), None
    times = np.empty((rounds, 2))
    for turn in range(rounds):
        outs = [tempfile.mkdtemp(dir=scratch) for _ in sources]
        for version in (0, 1) if turn % 2 else (1, 0):
            times[turn, version] = seconds_of_command(command, agent, "-o", outs[version], source=sources[version])
    before, now = np.median(times, axis=0)
    ratios = times[:, 0] / times[:, 1]
    print(
        f"{command} {agent.parent.name} {agent.name}: {before:.1f} s, now {now:.1f} s, {np.median(ratios):.2f}×; "
        f"round by round {np.sort(ratios).round(2).tolist()}",
        flush=True,
    )
    return outs


def explain(scratch):
    for algorithm, env, rounds in (
        ("ppo", "CartPole", 11),
        ("a2c", "Pendulum", 11),  # version 0.1 cannot read the SAC agent's old weights under torch 2.16
        ("tqc", "HalfCheetah", 7),
        ("ppo", "HalfCheetah", 7),
    ):
        in_turns(scratch, "explain", folder(algorithm, env), rounds)


def verdicts(run, blinded):
    """Both versions' results are judged by today's rules, so that only the episodes and the values differ."""
    from rlshap.studies.closed_loop.agreement import predicts

    found = rlshap.agreement(run.importance, blinded)
    flags = {name: found[name].values.nonzero()[0].tolist() for name in ("critical", "surprise", "bimodal")}
    is_steady = bool(run.background["episode_error"] <= 0.25 * run.background["tolerance_line"])
    return flags | {"importance predicts": predicts(found), "enough background": is_steady}


def audit(scratch):
    """The versions play other seeds, which can turn a close verdict. So today's blinding also replays the old ones."""
    for algorithm in ("tqc", "ppo"):
        source = folder(algorithm, "HalfCheetah")
        old, new = map(rlshap.open_run, in_turns(scratch, "audit", source, rounds=7))
        seeds = old.blinding["seed"].values.tolist()
        replayed = rlshap.blind(rlshap.load_agent(source), reference=old.episodes, seeds=seeds, stop_early=True)
        before = verdicts(old, old.blinding)
        for name, blinded in (("its own seeds", new.blinding), ("the same seeds", replayed)):
            now = verdicts(new, blinded)
            changes = {key: (before[key], now[key]) for key in now if now[key] != before[key]}
            print(f"  On {name}, these verdicts changed: {changes or 'none'}", flush=True)


def long(scratch):
    command = "audit", folder("sac", "Pendulum"), "--ignore-checks"  # its return is no longer that of its training
    short, tenfold = (
        seconds_of_command(*command, "--env-kwarg", f"max_episode_steps={steps}", "-o", f"{scratch}/{steps}")
        for steps in (1000, 10_000)
    )
    print(f"Audits with episodes of 1,000 and 10,000 steps: {short:.0f} s and {tenfold:.0f} s, {tenfold / short:.1f}×")


def track(scratch):
    """The checkpoints are those of a real training of PPO on Hopper, with their statistics."""
    train = (
        "from stable_baselines3 import PPO; from stable_baselines3.common import callbacks, env_util, vec_env;"
        "env = vec_env.VecNormalize(env_util.make_vec_env('Hopper-v4', seed=0));"
        f"saving = callbacks.CheckpointCallback(2048, {scratch!r} + '/checkpoints', save_vecnormalize=True);"
        f"PPO('MlpPolicy', env, seed=0).learn({CHECKPOINTS} * 2048, saving)"
    )
    subprocess.run([sys.executable, "-c", train], check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    series = Path(scratch, "checkpoints")
    now = seconds_of_command("track", series, "--env", "Hopper-v4", "-o", f"{scratch}/track")
    times = []
    for step in 2048 * np.linspace(1, CHECKPOINTS, TIMED_CHECKPOINTS).astype(int):
        files = (
            series / f"rl_model_{step}_steps.zip",
            "--vecnormalize",
            series / f"rl_model_vecnormalize_{step}_steps.pkl",
        )
        options = "--env", "Hopper-v4", "--ignore-checks", "-o", f"{scratch}/{step}"
        times.append(seconds_of_command("explain", *files, *options, source=released()))
    before = CHECKPOINTS * np.mean(times)
    print(f"track of {CHECKPOINTS} checkpoints: {now:.1f} s, which is {now / before:.2f} of {before:.0f} s")


if __name__ == "__main__":
    print(machine())
    for part in sys.argv[1:] or ["explain", "audit", "long", "track"]:
        with tempfile.TemporaryDirectory() as scratch:
            {"explain": explain, "audit": audit, "long": long, "track": track}[part](scratch)
