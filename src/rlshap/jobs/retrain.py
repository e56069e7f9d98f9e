"""Training one new agent without each feature, and adding their returns to a run."""

import io
import math
import os
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from rlshap.agent import Agent, playable
from rlshap.errors import RlshapError, check_count, untrusted
from rlshap.execution.parallel import run_tasks
from rlshap.execution.progress import announce
from rlshap.execution.resources import Arrays, compute, resources
from rlshap.jobs.identity import call_text
from rlshap.loaders.load import load_agent
from rlshap.loaders.sb3.zoo_wrappers import zoo_wrappers
from rlshap.phrases import counted, duration
from rlshap.report.page import write_report
from rlshap.runs.folder import Run, open_run
from rlshap.runs.writer import claim, writing
from rlshap.studies.across_runs.retraining import retrained_returns
from rlshap.training import Recipe, allow_modules_named_in


@dataclass(frozen=True)
class Training:
    """A task. `folder` is the agent's place within the run's `retrained`."""

    folder: str
    recipe: Recipe

    def __str__(self) -> str:
        return f"the training of {self.folder}"


def retrain(
    run: str | os.PathLike[str],
    *,
    algorithm: str | None = None,
    steps: int | None = None,
    hyperparameters: Mapping[str, Any] | None = None,
    episodes: int = 100,
    seed: int = 0,
    trust_code: bool = False,
    workers: int | None = None,
    cluster: Any = None,
    dry_run: bool = False,
    command: str | None = None,
) -> Run:
    """Train an agent without each feature of an audited run, which it sees as zero, and one with all features.

    They are trained in the explained agent's environment and wrappers, with RL Zoo's hyperparameters. `algorithm`
    defaults to the explained agent's. The agents go to `retrained/` in the run folder, and their returns on
    `episodes` episodes to `retraining.nc` and the report. A second call keeps the agents that are finished.
    `trust_code` allows wrappers that are not known to be harmless.
    """
    check_count("episodes", episodes, 2)
    stored = open_run(run)
    claim(stored.folder, stored.info["agent"], {})
    env_id, env_settings = _environment_of(stored, trust_code)
    allow_modules_named_in(hyperparameters or {})
    algorithm = algorithm or stored.info["agent"]["algorithm"]
    recipe = Recipe.of(algorithm, env_id, steps, seed, env_settings | dict(hyperparameters or {}))

    names = stored.explanation["feature"].values.tolist()
    feature_of_input = stored.explanation["group"].values if "group" in stored.explanation.coords else np.array(names)
    trainings = [Training("full", recipe)]
    for index, name in enumerate(names):
        trainings.append(
            Training(f"without-{index}", recipe.with_zeroed(np.flatnonzero(feature_of_input == name).tolist()))
        )
    home = stored.folder / "retrained"
    pending = [training for training in trainings if not training.recipe.is_trained_in(home / training.folder)]

    def load(training: Training) -> Agent:
        return playable(load_agent(home / training.folder, trust_code=trust_code or bool(hyperparameters)))

    def train_and_evaluate() -> xr.Dataset:
        archives = run_tasks(_train, pending, label="Training", identity="retrain", expected_seconds=math.inf)
        for training, archive in zip(pending, archives, strict=True):
            _unpack(archive, home / training.folder)
        full, *without = map(load, trainings)
        return retrained_returns(full, dict(zip(names, without, strict=True)), episodes=episodes, seed=seed + 2)

    with compute(workers=workers, cluster=cluster):
        _announce_forecast(recipe, len(pending))
        if dry_run:
            return stored
        given = {"algorithm": algorithm, "steps": steps, "hyperparameters": hyperparameters, "episodes": episodes}
        command = command or call_text("retrain", repr(os.fspath(run)), **given, seed=seed)
        settings = {"retraining": {"recipe": recipe.text, "episodes": episodes}}
        with writing(stored.folder, stored.info["agent"], settings, command) as writer:
            writer.result("retraining", train_and_evaluate)
            write_report(writer)
    return open_run(run)


def _environment_of(run: Run, trust_code: bool) -> tuple[str, dict[str, Any]]:
    """The explained agent's environment: its id, and the Zoo's settings that build it."""
    recipe = run.info["agent"].get("env_recipe")
    if "agreement" not in run or recipe is None:
        raise RlshapError(
            "Retraining needs an audit of an agent in a registered environment whose arguments are plain values, "
            f"and {run.folder} is none. Run `rlshap audit` with such an id first."
        )
    if ":" in recipe["id"] and not trust_code:
        raise untrusted(recipe["id"].partition(":")[0])
    zoo_wrappers(recipe, trust_code=trust_code)  # a run folder may come from anywhere, and training runs what it names
    settings = {"env_kwargs": recipe["env_kwargs"], "env_wrapper": recipe["env_wrapper"]}
    return recipe["id"], settings | {"frame_stack": None, "vec_env_wrapper": None}


def _announce_forecast(recipe: Recipe, n_pending: int) -> None:
    if not n_pending:
        announce("All agents are trained already.")
        return
    cores = resources().cores
    seconds = recipe.forecast() * math.ceil(n_pending / cores)
    announce(
        f"Training {counted(n_pending, 'agent')} takes up to about {duration(seconds)} with {counted(cores, 'worker')}."
    )


def _train(training: Training) -> Arrays:
    """The agent travels back as an archive, because a worker may share no file system with this process."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = training.recipe.train(Path(scratch) / "agent")
        archive = shutil.make_archive(str(Path(scratch) / "archive"), "zip", folder)
        return {"zip": np.fromfile(archive, np.uint8)}


def _unpack(result: Arrays, folder: Path) -> None:
    """The folder appears whole or not at all."""
    folder.parent.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=folder.parent) as scratch,
        zipfile.ZipFile(io.BytesIO(result["zip"].tobytes())) as archive,
    ):
        archive.extractall(Path(scratch) / "agent")
        (Path(scratch) / "agent").replace(folder)
