"""`track`: importance through training, into a run folder if one is named."""

import inspect
import os
from annotationlib import Format
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import xarray as xr

from rlshap.checks.verdicts import as_dataset
from rlshap.errors import RlshapError
from rlshap.execution.hashing import fingerprint
from rlshap.execution.resources import compute
from rlshap.explanation.targets import TargetName
from rlshap.file_kinds import as_path
from rlshap.jobs.identity import call_text, groups_identity, identity_of
from rlshap.loaders.load import load_agent
from rlshap.loaders.series import checkpoints_in
from rlshap.runs.tasks import TaskStore
from rlshap.runs.writer import writing
from rlshap.spaces.groups import GroupsLike, loaded_groups
from rlshap.studies.across_runs.tracking import Series, States, Tracker, TrackSettings

Folder = str | os.PathLike[str]
Folders = Folder | Sequence[Folder] | Mapping[str, Folder]


def track(
    folders: Folders,
    *,
    env: Any = None,
    out: Folder | None = None,
    states: States = "shared",
    episodes: int = 10,
    n_states: int | None = None,
    tolerance: float = 0.02,
    blind_episodes: int = 0,
    groups: GroupsLike = None,
    target: TargetName | None = None,
    seed: int = 0,
    stochastic: bool = False,
    ignore_checks: bool = False,
    workers: int | None = None,
    cluster: Any = None,
    device: str | None = None,
    command: str | None = None,
    **loading: Any,
) -> xr.Dataset:
    """Explain every checkpoint of some training runs, to see what the agent learns to rely on, and when.

    All checkpoints are explained on the same states, against the same background, and on one scale. These come from
    the last checkpoint of each run. So a change in a curve is a change in the policy.

    Args:
        folders: One folder of checkpoints for each training run, or a mapping from names to such folders.
        env: As in `load_agent`, which also takes any further keyword, such as `activation`.
        out: A run folder to write, with a report. A later call with it explains only the new checkpoints, and keeps
            the states and the scale of the first.
        states: "own" explains each checkpoint on the states that it meets itself. The scale stays the same.
        episodes: For each checkpoint's return. About as many make the shared states, and the background.
        n_states: How many states are explained for each checkpoint; by default 300, or 32 images.
        blind_episodes: If it is not 0, each checkpoint also plays so many episodes without each feature.
        command: What the report gives as the way to repeat the run.

    The other options are as in `explain` and `audit`.

    Returns:
        `importance`, `low` and `high` (run, training_step, feature), in standard deviations of the last checkpoints'
        outputs, and `blinded_return` if it was asked for. `episode_return(run, training_step)` has `_low` and `_high`.
        `spread` is the outputs' standard deviation on that scale, and `own_statistics` is false where a checkpoint
        had to use the final VecNormalize statistics. `begins` and `ends` (run, feature) are the steps at which
        importance first reaches half of its peak, and at which it falls below that for good, or NaN.
        `runs_differ(feature)` compares the runs' last checkpoints. A run has NaN at steps that only others have.
    """
    known = inspect.signature(load_agent, annotation_format=Format.FORWARDREF).parameters
    if unknown := sorted(loading.keys() - known.keys()):
        raise RlshapError(f"Neither track nor load_agent has an option {unknown[0]!r}. Check its spelling.")
    settings = TrackSettings(
        states, episodes, n_states, tolerance, blind_episodes, loaded_groups(groups), target, seed, stochastic
    )
    tracker = Tracker(_series(folders), settings, loading | {"env": env}, ignore_checks)
    with compute(workers=workers, cluster=cluster, device=device):
        if out is not None:
            return _into_folder(tracker, as_path(out, "out"), command or _call(tracker, out))
        tracker.checks()
        pool, explained = tracker.shared_steps(seed), tracker.shared_steps(seed + 1)
        return tracker.run(explained, pool, tracker.footing(explained, pool), store=None)


def _series(folders: Folders) -> Series:
    """Runs are called by their folder's name, or by its path if names repeat."""
    if isinstance(folders, Mapping):
        paths = {str(name): as_path(folder, "A folder") for name, folder in folders.items()}
    else:
        given = [as_path(each, "A folder") for each in (folders if isinstance(folders, list | tuple) else [folders])]
        if len({path.resolve() for path in given}) < len(given):
            raise RlshapError("A folder is named twice. Give each training run once.")
        paths = {path.resolve().name: path for path in given}
        paths = paths if len(paths) == len(given) else {str(path): path for path in given}
    if not paths:
        raise RlshapError("There is nothing to track. Give one folder of checkpoints for each training run.")
    return {name: checkpoints_in(path) for name, path in paths.items()}


def _call(tracker: Tracker, out: Folder) -> str:
    defaults = asdict(TrackSettings())
    options = asdict(replace(tracker.settings, groups=None)) | dict(tracker.loading)
    shown = {key: value for key, value in options.items() if isinstance(value, str | float | int)}
    return call_text("track", "folders", out=os.fspath(out), **{k: v for k, v in shown.items() if v != defaults.get(k)})


def _into_folder(tracker: Tracker, out: Path, command: str) -> xr.Dataset:
    from rlshap.report.page import write_report

    settings = tracker.settings
    checks = as_dataset(tracker.checks())
    identity = identity_of(tracker.last_agents[0]) | {"sha256": fingerprint("a series of checkpoints"), "notes": []}
    shared = {key: getattr(settings, key) for key in ("seed", "episodes", "stochastic", "target")}
    data = shared | {"log": None, "groups": groups_identity(settings.groups)}
    with writing(out, identity, {"data": data}, command) as run:
        run.info["agent"]["name"] = ", ".join(tracker.series)
        pool = run.result("pool", lambda: tracker.shared_steps(settings.seed))
        explained = run.result("episodes", lambda: tracker.shared_steps(settings.seed + 1))
        footing = run.result("footing", lambda: tracker.footing(explained, pool))
        tracked = tracker.run(explained, pool, footing, TaskStore(out / "checkpoints"))
        run.replace("checks", checks)
        run.replace("tracking", tracked)
        write_report(run)
    return tracked
