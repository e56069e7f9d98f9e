"""Reading and writing a run folder. The format is described in docs/run-format.md."""

import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import metadata
from itertools import islice
from pathlib import Path
from typing import Any

import filelock
import xarray as xr

from rlshap.errors import RlshapError
from rlshap.execution.resources import compute
from rlshap.runs.files import PARTIAL, replacing, sha256, write_text
from rlshap.runs.tasks import TaskStore

FORMAT_VERSION = 1
MANIFEST, LOCK, TASKS = "run.json", ".lock", ".tasks"
LIBRARIES = ("rlshap", "numpy", "torch", "onnxruntime", "gymnasium", "mujoco", "stable_baselines3", "sb3_contrib")
Settings = Mapping[str, Any]


class Run(Mapping[str, xr.Dataset]):
    """A run's results by name: `run["importance"]` or `run.importance`. `info` is its run.json."""

    def __init__(self, folder: Path, info: dict[str, Any]) -> None:
        self.folder, self.info = folder, info
        self._loaded: dict[str, xr.Dataset] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self.info["results"])

    def __len__(self) -> int:
        return len(self.info["results"])

    def __contains__(self, name: object) -> bool:
        return name in self.info["results"]

    def __getitem__(self, name: str) -> xr.Dataset:
        if name not in self:
            raise KeyError(name)
        if name not in self._loaded:
            if not self.intact(name):
                raise RlshapError(
                    f"{self.folder / name}.nc is missing or has changed since it was written. Run the command "
                    "that made it again to restore it."
                )
            self._loaded[name] = xr.load_dataset(self.folder / f"{name}.nc", engine="h5netcdf")
        return self._loaded[name]

    def __getattr__(self, name: str) -> xr.Dataset:
        if name.startswith("_") or name == "info":
            raise AttributeError(name)
        if name not in self:
            raise AttributeError(f"The run in {self.folder} has no {name}. It has: {', '.join(self)}.")
        return self[name]

    def __repr__(self) -> str:
        return f"<Run {self.folder}: {', '.join(self)}>"

    def intact(self, name: str) -> bool:
        """Whether the run has this result, and its file is as it was written."""
        path = self.folder / f"{name}.nc"
        return name in self and path.is_file() and sha256(path) == self.info["results"][name]["sha256"]


def open_run(folder: str | os.PathLike[str]) -> Run:
    """The results stored in a run folder. Needs neither the agent, nor torch, nor the simulator."""
    path = Path(folder) / MANIFEST
    if not path.is_file():
        raise RlshapError(f"{folder} is not a run folder: it has no {MANIFEST}. Give the folder that -o named.")
    try:
        info = json.loads(path.read_bytes())
        if info["format_version"] > FORMAT_VERSION:
            raise RlshapError(
                f"{folder} has format version {info['format_version']}, and this rlshap reads up to "
                f"{FORMAT_VERSION}. Upgrade rlshap."
            )
        parts = [info[key] for key in ("agent", "settings", "results", "not_run", "versions")]
        sound = all(isinstance(part, dict) for part in parts) and isinstance(info["commands"], list)
        sound &= all(
            re.fullmatch(r"\w+", name) and {"sha256", "seconds"} <= set(info["results"][name]) for name in parts[2]
        )
        if not sound or not {"name", "algorithm", "env", "sha256", "notes"} <= set(info["agent"]):
            raise ValueError("a part is missing")
    except (ValueError, KeyError, TypeError) as error:
        raise RlshapError(f"{path} is damaged ({error}). Restore it, or run again into a new folder.") from error
    return Run(path.parent, info)


class RunWriter(Run):
    """A run that this process holds the lock of."""

    def result(self, name: str, make: Callable[[], xr.Dataset]) -> xr.Dataset:
        """The stored result, or `make()`, which then resumes from its finished tasks and is stored."""
        if self.intact(name):
            return self[name]
        start = time.perf_counter()
        try:
            with compute(store=TaskStore(self.folder / TASKS / name)):
                dataset = make()
        except RlshapError:  # the remedy may be other settings, which the folder must then take
            self.info["settings"].pop(name, None)
            with suppress(RlshapError):
                self.save()
            raise
        with replacing(self.folder / f"{name}.nc") as scratch:
            dataset.drop_encoding().to_netcdf(scratch, engine="h5netcdf")
            entry = {"sha256": sha256(scratch), "seconds": round(time.perf_counter() - start, 2)}
        self.info["results"][name], self._loaded[name] = entry, dataset
        self.info["not_run"].pop(name, None)
        self.save()
        shutil.rmtree(self.folder / TASKS / name, ignore_errors=True)
        with suppress(OSError):
            (self.folder / TASKS).rmdir()
        return dataset

    def skip(self, name: str, reason: str) -> None:
        if name not in self:
            self.info["not_run"][name] = reason
            self.save()

    def save(self) -> None:
        write_text(self.folder / MANIFEST, json.dumps(self.info, indent=1, ensure_ascii=False))


def claim(folder: Path, agent: Settings, settings: Mapping[str, Settings]) -> dict[str, Any]:
    """The run.json that this job would continue or start. Refuses a folder that holds anything else."""
    wanted = json.loads(json.dumps(settings))
    if not (folder / MANIFEST).exists():
        if folder.is_file() or any(p.name != LOCK and not p.name.startswith(PARTIAL) for p in folder.glob("*")):
            raise RlshapError(f"{folder} exists and is not a run folder. Choose a new or an empty folder.")
        versions = {name: found.version for name in LIBRARIES for found in islice(metadata.distributions(name=name), 1)}
        start = {"format_version": FORMAT_VERSION, "agent": dict(agent), "settings": wanted, "versions": versions}
        return start | {"commands": [], "results": {}, "not_run": {}}
    info = open_run(folder).info
    compared = ("sha256", "env", "features")
    begun = {"data", *info["results"], *(path.name for path in (folder / TASKS).glob("*"))}
    stored = {section: values for section, values in info["settings"].items() if section in begun}
    stored["agent"] = {key: info["agent"].get(key) for key in compared}

    def shown(value: Any) -> str:
        return "not set" if value is None else str(value)[:40]

    differences = [
        f"{'agent ' * (section == 'agent')}{key} is {shown(stored[section].get(key))} there and {shown(value)} here"
        for section, values in ({"agent": {key: agent[key] for key in compared}} | wanted).items()
        for key, value in values.items()
        if section in stored and stored[section].get(key) != value
    ]
    if differences:
        then = "".join(f" ({command})" for command in info["commands"][-1:])
        raise RlshapError(
            f"{folder} holds another run: {'; '.join(differences[:3])}. Give the same options as then{then}, "
            "or choose another folder."
        )
    return info | {"settings": info["settings"] | wanted}


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes from writing to this folder."""
    lock = filelock.FileLock(folder / LOCK, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout as error:
        raise RlshapError(f"Another process is writing to {folder}. Wait for it, or choose another folder.") from error
    except OSError as error:
        raise RlshapError(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def writing(folder: Path, agent: Settings, settings: Mapping[str, Settings], command: str) -> Iterator[RunWriter]:
    """Start or continue a run. `settings` has a section a study; that of a study which has begun must be matched."""
    claim(folder, agent, settings)  # before the lock file is left in a stranger's folder
    with locked(folder):
        for leftover in folder.rglob(f"{PARTIAL}*"):
            leftover.unlink()
        run = RunWriter(folder, claim(folder, agent, settings))
        if command not in run.info["commands"]:
            run.info["commands"].append(command)
        run.save()
        yield run
