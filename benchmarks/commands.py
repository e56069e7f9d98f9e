"""Whole commands and large jobs, each in a new process: time, peak memory and the forecast.

python benchmarks/commands.py [PART ...]     parts: start, small, size, audit

A process inherits its parent's peak memory, so `audit`, which ends by running shap in this one, comes last.
"""

import os
import re
import subprocess
import sys
import tempfile
import time

from common import SIX, folder, load, machine, reference, timed

import rlshap

EXPLAIN = """
import sys, time, rlshap
agent, episodes, states = rlshap.load_agent(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
pool, played = (rlshap.collect(agent, episodes=episodes, seed=seed) for seed in (0, 1))
start = time.perf_counter()
rlshap.importance(rlshap.explain(agent, played, background=pool, n_states=states))
print(time.perf_counter() - start)
"""


def run(*arguments):
    """What it printed, its seconds, and its peak memory in GB."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return printed, time.perf_counter() - start, usage.ru_maxrss / 1e6


def start(scratch):
    torch, helping = (
        min(run(*arguments)[1] for _ in range(3)) for arguments in (("-c", "import torch"), ("-m", "rlshap", "--help"))
    )
    demo = run("-m", "rlshap", "demo", "-o", f"{scratch}/demo")[1]
    print(
        f"import torch {torch:.2f} s; --help {helping:.2f} s ({helping / torch:.2f}×); "
        f"demo {demo:.0f} s ({demo / torch:.0f}×)"
    )


def small(scratch):
    agent, out = folder("ppo", "CartPole"), f"{scratch}/cart"
    for command in (["check", agent], ["explain", agent, "-o", out], ["audit", agent, "-o", out], ["report", out]):
        print(f"CartPole, {command[0]}: {run('-m', 'rlshap', *command)[1]:.1f} s", flush=True)


def audit(scratch):
    import shap
    import torch
    from threadpoolctl import threadpool_limits

    agent, out, total = folder(*SIX["HalfCheetah"]), f"{scratch}/cheetah", 0
    for command in (["explain"], ["audit"], ["audit", "--deep"]):
        forecast = run("-m", "rlshap", *command, agent, "-o", out, "--dry-run")[0]
        _, seconds, memory = run("-m", "rlshap", *command, agent, "-o", out)
        total += seconds  # each continues the one before, and so starts up and reports once more than it needs to
        print(
            f"{' '.join(command)}: {total:.0f} s, {memory:.2f} GB; forecast "
            f"{re.search('about (.*GB)', forecast.splitlines()[-1])[1]}",
            flush=True,
        )
    print({name: entry["seconds"] for name, entry in rlshap.open_run(out).info["results"].items()})
    known = reference("HalfCheetah")
    torch.set_num_threads(1)
    with threadpool_limits(1):
        explainer = shap.KernelExplainer(
            load("HalfCheetah").actor.policy.original, shap.sample(known["background"], 1000)
        )
        seconds = timed(lambda: explainer.shap_values(known["states"][:2], l1_reg=False, silent=True))[1]
    print(f"KernelExplainer on one core, 20 states (scaled from 2): {10 * seconds:.0f} s")


def size(scratch):
    for name, source, episodes, states in (
        ("Ant, 1,000 states, 10,000 rows", folder(*SIX["Ant"]), 10, 1000),
        ("Ant, 10,000 states, 100,000 rows", folder(*SIX["Ant"]), 100, 10_000),
        ("Humanoid, 376 features, 200 states", folder("a2c", "Humanoid"), 10, 200),
    ):
        printed, _, memory = run("-c", EXPLAIN, source, episodes, states)
        print(f"{name}: {float(printed):.1f} s, {memory:.2f} GB", flush=True)


if __name__ == "__main__":
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or ["start", "small", "size", "audit"]:
            globals()[part](scratch)
