"""Training with RL Zoo's hyperparameters, through rl_zoo3's own command."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from rlshap.errors import RlshapError, check_choice, check_count, check_seed, how_to_install
from rlshap.execution.imports import SAFE_PATH, allow_local_module
from rlshap.file_kinds import as_path
from rlshap.simulators.ids import split_id

ON_POLICY = ("a2c", "ars", "ppo", "ppo_lstm", "trpo")
ALGORITHMS = tuple(sorted((*ON_POLICY, "crossq", "ddpg", "dqn", "qrdqn", "sac", "td3", "tqc")))
RECIPE_FILE = "training.json"
ZERO_FEATURES = "rlshap.simulators.wrappers.ZeroFeatures"


class Trained(NamedTuple):
    folder: Path
    seconds_per_step: float


def zoo_hyperparameters(algorithm: str, env: str) -> dict[str, Any]:
    """What RL Zoo has tuned for this environment or another version of it, or else its defaults for the algorithm."""
    check_choice("algorithm", algorithm, ALGORITHMS)
    zoo = importlib.util.find_spec("rl_zoo3")  # it is not imported, because that loads every simulator it can find
    if zoo is None or zoo.origin is None:
        raise RlshapError(f"Training needs the package rl_zoo3. {how_to_install('train')}")
    table = yaml.safe_load((Path(zoo.origin).parent / "hyperparams" / f"{algorithm}.yml").read_text("utf-8"))
    other_versions = sorted((name for name in table if split_id(name)[0] == split_id(env)[0]), reverse=True)
    for name in (env, *other_versions, "default"):
        if name in table:
            return dict(table[name])
    raise RlshapError(f"RL Zoo has no {algorithm} hyperparameters for {env}. Choose another algorithm.")


@dataclass(frozen=True)
class Recipe:
    """All that decides a training run. Its folder keeps it as JSON."""

    algorithm: str
    env: str
    seed: int
    hyperparameters: Mapping[str, Any]

    @classmethod
    def of(cls, algorithm: str, env: str, steps: int | None, seed: int, overrides: Mapping[str, Any]) -> Recipe:
        """RL Zoo's recipe with some changes. An override of None removes the Zoo's setting."""
        check_seed(seed)
        algorithm = algorithm.lower().replace("-", "").replace("recurrentppo", "ppo_lstm")
        settings = zoo_hyperparameters(algorithm, env) | dict(overrides)
        for key in ("env_wrapper", "env_kwargs", "frame_stack", "vec_env_wrapper"):
            if not settings.get(key):
                settings.pop(key, None)
        if steps is not None:
            check_count("steps", steps)
            settings["n_timesteps"] = steps
        return cls(algorithm, env, seed, settings)

    def with_zeroed(self, columns: Sequence[int]) -> Recipe:
        """The same, for an agent that sees zeros in these inputs."""
        if not len(columns):
            return self
        wrappers = self.hyperparameters.get("env_wrapper", [])
        wrappers = wrappers if isinstance(wrappers, list) else [wrappers]
        zeroing = {ZERO_FEATURES: {"columns": [int(column) for column in columns]}}
        return replace(self, hyperparameters={**self.hyperparameters, "env_wrapper": [*wrappers, zeroing]})

    @property
    def text(self) -> str:
        fields = {"algorithm": self.algorithm, "env": self.env, "seed": self.seed, **self.hyperparameters}
        try:
            return json.dumps(fields, indent=1, sort_keys=True)
        except TypeError as error:
            raise RlshapError(f"A hyperparameter cannot be written down ({error}). Give plain values.") from error

    def is_trained_in(self, folder: Path) -> bool:
        """Whether the folder holds this run, finished. One that holds anything else is refused."""
        if (folder / RECIPE_FILE).is_file() and (folder / RECIPE_FILE).read_text("utf-8") == self.text:
            return True
        if folder.is_file() or any(folder.glob("*")):
            raise RlshapError(
                f"{folder} holds something other than this training run. Move it, or choose another folder."
            )
        return False

    def train(self, folder: Path, device: str = "cpu") -> Path:
        if not self.is_trained_in(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".training-") as scratch:
                trained = _run_zoo(self, device, Path(scratch)).folder
                (trained / RECIPE_FILE).write_text(self.text, "utf-8")
                trained.replace(folder)
        return folder

    def forecast(self) -> float:
        """The seconds that training takes on one core, from a short run with the same settings."""
        brief = {"n_timesteps": 6000} if self.algorithm in ON_POLICY else {"n_timesteps": 300, "learning_starts": 0}
        with tempfile.TemporaryDirectory() as scratch:
            trial = _run_zoo(replace(self, hyperparameters={**self.hyperparameters, **brief}), "cpu", Path(scratch))
        return self.hyperparameters["n_timesteps"] * trial.seconds_per_step


def allow_modules_named_in(hyperparameters: Mapping[str, Any]) -> None:
    """The user's own hyperparameters may name a wrapper or a callback in the working folder."""
    for dotted_name in re.findall(r"[A-Za-z_]\w*\.[A-Za-z_][\w.]*", repr(dict(hyperparameters))):
        allow_local_module(dotted_name)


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

    `steps` and `hyperparameters` override RL Zoo's. `zeroed` lists the indices of inputs that the agent never sees.
    The folder appears only when training has finished, and is kept as it is if the same call made it.
    """
    allow_modules_named_in(hyperparameters or {})
    recipe = Recipe.of(algorithm, env, steps, seed, hyperparameters or {}).with_zeroed(zeroed)
    return recipe.train(as_path(out, "out"), device)


def _run_zoo(recipe: Recipe, device: str, logs: Path) -> Trained:
    config = logs / "hyperparameters.yml"
    config.write_text(yaml.safe_dump({recipe.env: json.loads(json.dumps(recipe.hyperparameters))}), "utf-8")
    options = {
        "algo": recipe.algorithm,
        "env": recipe.env,
        "conf-file": config.name,
        "log-folder": ".",
        "seed": recipe.seed,
        "device": device,
        "num-threads": 1,
        "eval-freq": -1,
        "verbose": 0,
    }
    done = subprocess.run(
        [sys.executable, "-m", "rl_zoo3.train", *(f"--{key}={value}" for key, value in options.items())],
        cwd=logs,
        env=os.environ | SAFE_PATH | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    job = f"Training {recipe.algorithm} on {recipe.env}"
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1]
        raise RlshapError(f"{job} failed ({cause}). Check the id and the hyperparameters.")
    (checkpoint,) = (logs / recipe.algorithm).glob("*/*.zip")
    with zipfile.ZipFile(checkpoint) as archive:
        data = json.loads(archive.read("data"))
    if data["num_timesteps"] < recipe.hyperparameters["n_timesteps"]:  # on Ctrl-C the Zoo saves, and reports success
        raise RlshapError(f"{job} was interrupted. Run the same command again.")
    seconds = checkpoint.stat().st_mtime - data["start_time"] / 1e9
    return Trained(checkpoint.parent, seconds / data["num_timesteps"])
