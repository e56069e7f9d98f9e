"""Training one agent for each feature without it, and adding their returns to a run."""

import io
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

from rlshap.errors import RlshapError, check_count
from rlshap.execution.parallel import run_tasks
from rlshap.execution.progress import announce, duration
from rlshap.execution.resources import Arrays, compute, resources
from rlshap.jobs.identity import call_text
from rlshap.loaders.load import load_agent
from rlshap.report.page import write_report
from rlshap.runs.folder import Run, open_run, writing
from rlshap.studies.across_runs.retraining import retrained_returns
from rlshap.training import Recipe


@dataclass(frozen=True)
class Trainee:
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
    workers: int | None = None,
    cluster: Any = None,
    dry_run: bool = False,
    command: str | None = None,
) -> Run:
    """Train an agent without each feature of an audited run (set to zero), and one with all of them.

    `algorithm` defaults to the explained agent's, with RL Zoo's hyperparameters. The agents go to
    `retrained/` in the run folder, and their returns to `retraining.nc` and the report. A second call keeps
    those that are finished.
    """
    check_count("episodes", episodes, 2)
    stored = open_run(run)
    env = stored.info["agent"]["env"]
    if "agreement" not in stored or not env.replace("-", "").replace("/", "").replace("_", "").isalnum():
        raise RlshapError(
            "Retraining needs an audit of an agent in a registered environment without arguments, "
            f"and {run} is none. Run `rlshap audit` first."
        )
    algorithm = algorithm or stored.info["agent"]["algorithm"]
    names = stored.explanation["feature"].values.tolist()
    group_of = stored.explanation["group"].values if "group" in stored.explanation.coords else np.array(names)
    columns = {"full": list[int]()} | {
        f"without-{index}": np.flatnonzero(group_of == name).tolist() for index, name in enumerate(names)
    }
    trainees = [
        Trainee(name, Recipe.of(algorithm, env, steps, seed, hyperparameters, zeroed))
        for name, zeroed in columns.items()
    ]
    home = stored.folder / "retrained"
    left = [trainee for trainee in trainees if not trainee.recipe.is_in(home / trainee.folder)]
    settings = {"retraining": {"recipe": trainees[0].recipe.text, "episodes": episodes}}

    def make() -> xr.Dataset:
        for trainee, result in zip(
            left, run_tasks(_train, left, label="Training", identity="retrain", long=True), strict=True
        ):
            with (
                tempfile.TemporaryDirectory(dir=stored.folder) as scratch,
                zipfile.ZipFile(io.BytesIO(result["zip"].tobytes())) as archive,
            ):
                archive.extractall(Path(scratch) / "agent")
                home.mkdir(exist_ok=True)
                (Path(scratch) / "agent").replace(home / trainee.folder)
        full, *without = (load_agent(home / trainee.folder) for trainee in trainees)
        return retrained_returns(full, dict(zip(names, without, strict=True)), episodes=episodes, seed=seed + 2)

    with compute(workers=workers, cluster=cluster):
        if left:
            seconds = trainees[0].recipe.forecast() * -(-len(left) // resources().cores)
            announce(
                f"Training {len(left)} agents takes up to about {duration(seconds)} with {resources().cores} workers."
            )
        else:
            announce("All agents are trained already.")
        if dry_run:
            return stored
        given = {"algorithm": algorithm, "steps": steps, "hyperparameters": hyperparameters, "episodes": episodes}
        command = command or call_text("retrain", repr(os.fspath(run)), **given, seed=seed)
        with writing(stored.folder, stored.info["agent"], settings, command) as writer:
            writer.result("retraining", make)
            write_report(writer)
    return open_run(run)


def _train(trainee: Trainee) -> Arrays:
    """The agent travels back as an archive, because a worker may share no file system."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = trainee.recipe.train(Path(scratch) / "agent")
        archive = shutil.make_archive(str(Path(scratch) / "archive"), "zip", folder)
        return {"zip": np.fromfile(archive, np.uint8)}
