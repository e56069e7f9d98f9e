"""Training with RL Zoo's hyperparameters, through rl_zoo3's own command."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Recipe:
    """All that decides a training run, as the JSON that its folder keeps."""

    text: str

    @classmethod
    def of(
        cls,
        algorithm: str,
        env: str,
        steps: int | None,
        seed: int,
        overrides: Mapping[str, Any] | None,
        zeroed: Sequence[int],
    ) -> "Recipe":
        check_seed(seed)
        algorithm = algorithm.lower().replace("-", "").replace("recurrentppo", "ppo_lstm")
        settings = zoo_hyperparameters(algorithm, env) | dict(overrides or {})
        if steps is not None:
            check_count("steps", steps)
            settings["n_timesteps"] = steps
        if zeroed:
            inner = settings.get("env_wrapper") or []
            zeroing = {"rlshap.simulators.wrappers.ZeroFeatures": {"columns": [int(column) for column in zeroed]}}
            settings["env_wrapper"] = [*(inner if isinstance(inner, list) else [inner]), zeroing]
        return cls(json.dumps({"algorithm": algorithm, "env": env, "seed": seed, **settings}, indent=1, sort_keys=True))

    def is_in(self, folder: Path) -> bool:
        """Whether the folder holds this run, finished. Refuses one that holds anything else."""
        if (folder / RECIPE).is_file() and (folder / RECIPE).read_text("utf-8") == self.text:
            return True
        if folder.is_file() or any(folder.glob("*")):
            raise RlshapError(
                f"{folder} holds something other than this training run. Move it, or choose another folder."
            )
        return False

    def train(self, folder: Path, device: str = "cpu") -> Path:
        if not self.is_in(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".training-") as scratch:
                trained, _ = _run_zoo(json.loads(self.text), device, Path(scratch))
                (trained / RECIPE).write_text(self.text, "utf-8")
                trained.replace(folder)
        return folder

    def forecast(self) -> float:
        """Seconds on one core, from a short run of the same settings."""
        settings = json.loads(self.text)
        replays = settings["algorithm"] not in ("a2c", "ars", "ppo", "ppo_lstm", "trpo")
        brief = {"n_timesteps": 300, "learning_starts": 0} if replays else {"n_timesteps": 6000}
        with tempfile.TemporaryDirectory() as scratch:
            return settings["n_timesteps"] * _run_zoo(settings | brief, "cpu", Path(scratch))[1]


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
    return Recipe.of(algorithm, env, steps, seed, hyperparameters, zeroed).train(Path(out), device)


def _run_zoo(settings: dict[str, Any], device: str, logs: Path) -> tuple[Path, float]:
    """The folder that the Zoo wrote, and the seconds that a step took."""
    algorithm, env, seed = (settings.pop(key) for key in ("algorithm", "env", "seed"))
    config = logs / "hyperparameters.yml"
    config.write_text(yaml.safe_dump({env: settings}), "utf-8")
    options = {"algo": algorithm, "env": env, "conf-file": config.name, "log-folder": ".", "seed": seed}
    options |= {"device": device, "num-threads": 1, "eval-freq": -1, "verbose": 0}
    command = [sys.executable, "-m", "rl_zoo3.train", *(f"--{key}={value}" for key, value in options.items())]
    path = os.pathsep.join([os.getcwd(), *map(os.path.abspath, sys.path)])
    done = subprocess.run(
        command, cwd=logs, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, check=False
    )
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
        raise RlshapError(f"Training {algorithm} on {env} failed ({cause}). Check the id and the hyperparameters.")
    (checkpoint,) = (logs / algorithm).glob("*/*.zip")
    with zipfile.ZipFile(checkpoint) as archive:
        data = json.loads(archive.read("data"))
    if data["num_timesteps"] < settings["n_timesteps"]:  # the Zoo saves, and reports success, on Ctrl-C
        raise RlshapError(f"Training {algorithm} on {env} was interrupted. Run the same command again.")
    return checkpoint.parent, (checkpoint.stat().st_mtime - data["start_time"] / 1e9) / data["num_timesteps"]
