"""Training with RL Zoo's hyperparameters, through rl_zoo3's own command."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from rlshap.errors import RlshapError, check_choice, check_count, check_seed

ALGORITHMS = ("a2c", "ars", "crossq", "ddpg", "dqn", "ppo", "ppo_lstm", "qrdqn", "sac", "td3", "tqc", "trpo")
RECIPE = "training.json"


def zoo_hyperparameters(algorithm: str, env: str) -> dict[str, Any]:
    """What RL Zoo has tuned for this pair, or its defaults for the algorithm."""
    check_choice("algorithm", algorithm, ALGORITHMS)
    zoo = importlib.util.find_spec("rl_zoo3")  # not imported: that loads every simulator it can find
    if zoo is None or zoo.origin is None:
        raise RlshapError("Training needs the package rl_zoo3. Install rlshap with its [train] extra.")
    table = yaml.safe_load((Path(zoo.origin).parent / "hyperparams" / f"{algorithm}.yml").read_text("utf-8"))
    stem = env.rpartition("-v")[0]
    versions = sorted(name for name in table if name.rpartition("-v")[0] == stem)
    for name in (env, *reversed(versions), "default"):
        if name in table:
            return dict(table[name])
    raise RlshapError(f"RL Zoo has no {algorithm} hyperparameters for {env}. Choose another algorithm.")


def train(
    algorithm: str,
    env: str,
    *,
    out: str | os.PathLike[str],
    steps: int | None = None,
    seed: int = 0,
    hyperparameters: Mapping[str, Any] | None = None,
    zeroed: Sequence[int] = (),
    device: str = "cpu",
) -> Path:
    """Train an agent into the folder `out`, which `load_agent` opens.

    `steps` and `hyperparameters` override RL Zoo's; `zeroed` lists observation entries that the agent
    never sees. The folder appears only when training has finished, and is kept if the same call made it.
    """
    check_seed(seed)
    algorithm, folder = algorithm.lower().replace("-", ""), Path(out)
    settings = zoo_hyperparameters(algorithm, env) | dict(hyperparameters or {})
    if steps is not None:
        check_count("steps", steps)
        settings["n_timesteps"] = steps
    if zeroed:
        inner = settings.get("env_wrapper") or []
        zeroing = {"rlshap.agents.wrappers.ZeroFeatures": {"columns": [int(column) for column in zeroed]}}
        settings["env_wrapper"] = [*(inner if isinstance(inner, list) else [inner]), zeroing]
    recipe = json.dumps({"algorithm": algorithm, "env": env, "seed": seed, **settings}, indent=1, sort_keys=True)

    if (folder / RECIPE).is_file() and (folder / RECIPE).read_text("utf-8") == recipe:
        return folder
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise RlshapError(f"{folder} holds something other than this training run. Choose another folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".training-") as scratch:
        trained = _run_zoo(algorithm, env, settings, seed, device, Path(scratch))
        (trained / RECIPE).write_text(recipe, "utf-8")
        trained.replace(folder)
    return folder


def _run_zoo(algorithm: str, env: str, settings: dict[str, Any], seed: int, device: str, logs: Path) -> Path:
    config = logs / "hyperparameters.yml"
    config.write_text(yaml.safe_dump({env: settings}), "utf-8")
    options = {"algo": algorithm, "env": env, "conf-file": config, "log-folder": logs, "seed": seed}
    options |= {"device": device, "num-threads": 1, "eval-freq": -1, "verbose": 0}
    command = [sys.executable, "-m", "rl_zoo3.train", *(f"--{key}={value}" for key, value in options.items())]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
        raise RlshapError(f"Training {algorithm} on {env} failed: {cause} Check the id and the hyperparameters.")
    return next((logs / algorithm).iterdir())
