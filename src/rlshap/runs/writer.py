"""Starting a run folder or continuing it, with one writer at a time."""

import hashlib
import io
import json
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import xarray as xr

from rlshap.errors import RlshapError
from rlshap.execution.resources import using
from rlshap.runs.files import PARTIAL, write_bytes, write_text
from rlshap.runs.folder import FORMAT_VERSION, MANIFEST, Run, open_run
from rlshap.runs.tasks import TaskStore

LOCK = ".lock"
TASKS = ".tasks"
LIBRARIES = ("rlshap", "numpy", "torch", "onnxruntime", "gymnasium", "mujoco", "stable_baselines3", "sb3_contrib")
AGENT_IDENTITY = ("sha256", "env", "features")

Section = Mapping[str, Any]


class RunWriter(Run):
    """A run whose lock this process holds."""

    def result(self, name: str, make: Callable[[], xr.Dataset]) -> xr.Dataset:
        """The stored result, or else that of `make`, which resumes from its finished tasks."""
        if self.intact(name):
            return self[name]
        start = time.perf_counter()
        store = self.tasks_of(name)
        try:
            with using(store=store):
                dataset = make()
        except RlshapError:  # the remedy may be other settings, which the folder must then take
            self.info["settings"].pop(name, None)
            with suppress(RlshapError):
                self.save()
            raise
        self.replace(name, dataset, time.perf_counter() - start)
        shutil.rmtree(store.folder, ignore_errors=True)
        with suppress(OSError):
            store.folder.parent.rmdir()
        return dataset

    def tasks_of(self, name: str) -> TaskStore:
        return TaskStore(self.folder / TASKS / name)

    def replace(self, name: str, dataset: xr.Dataset, seconds: float = 0) -> None:
        """Store this result, whether or not the run has one of its name."""
        content = _as_netcdf(dataset)
        write_bytes(self.path_of(name), content)
        self.info["results"][name] = {"sha256": hashlib.sha256(content).hexdigest(), "seconds": round(seconds, 2)}
        self._forget_why_not(name)
        self._loaded[name] = dataset
        self.save()

    def skip(self, name: str, reason: str, *, failed: bool = False) -> None:
        if name not in self:
            self._forget_why_not(name)
            self.info["not_run"][name] = reason
            if failed:
                self.info["failed"].append(name)
            self.save()

    def _forget_why_not(self, name: str) -> None:
        self.info["not_run"].pop(name, None)
        self.info["failed"] = [other for other in self.info.get("failed", []) if other != name]

    def finished(self) -> Run:
        """The run for reading, with the results that are in memory already."""
        run = open_run(self.folder)
        run._loaded = self._loaded
        return run

    def save(self) -> None:
        write_text(self.folder / MANIFEST, json.dumps(self.info, indent=1, ensure_ascii=False))


def _holds_images(values: xr.DataArray) -> bool:
    """These mostly shrink to a few percent, where other numbers would hardly shrink at all."""
    return values.ndim > 1 and (values.dtype == "uint8" or (values.name == "observation" and values.shape[1] > 1024))


def _as_netcdf(dataset: xr.Dataset) -> memoryview:
    """The file is made in memory, because HDF5 can crash the process when a write to disk fails."""
    import h5netcdf

    encoding = {name: {"zlib": True, "complevel": 1} for name in dataset if _holds_images(dataset[name])}
    buffer = io.BytesIO()
    # `to_netcdf` would ask a connected Dask cluster for a lock on the buffer, which it cannot give.
    with h5netcdf.File(buffer, "w") as file:
        dataset.drop_encoding().dump_to_store(xr.backends.H5NetCDFStore(file, mode="w", lock=False), encoding=encoding)
    return buffer.getbuffer()


def claim(folder: Path, agent: Section, settings: Mapping[str, Section]) -> dict[str, Any]:
    """The run.json that this job would start or continue. A folder that holds anything else is refused."""
    wanted = json.loads(json.dumps(settings))  # as it would be read back, with lists for tuples
    if not (folder / MANIFEST).exists():
        if folder.is_file() or any(
            path.name != LOCK and not path.name.startswith(PARTIAL) for path in folder.glob("*")
        ):
            raise RlshapError(f"{folder} exists and is not a run folder. Choose a new or an empty folder.")
        return {
            "format_version": FORMAT_VERSION,
            "agent": dict(agent),
            "settings": wanted,
            "versions": _versions(),
            "commands": [],
            "results": {},
            "not_run": {},
            "failed": [],
        }
    info = open_run(folder).info
    if info["format_version"] < FORMAT_VERSION:
        raise RlshapError(
            f"{folder} holds another run: an earlier release wrote it, whose results must not be mixed with this "
            "one's. It is left as it is, and `rlshap report` still opens it. Choose another folder."
        )
    if differences := _differences(folder, info, agent, wanted):
        earlier_command = f" ({info['commands'][-1]})" if info["commands"] else ""
        raise RlshapError(
            f"{folder} holds another run: {'; '.join(differences[:3])}. Give the same options as then"
            f"{earlier_command}, or choose another folder."
        )
    return info | {"settings": info["settings"] | wanted}


def _versions() -> dict[str, str]:
    versions = {}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _differences(folder: Path, info: Section, agent: Section, wanted: Mapping[str, Section]) -> list[str]:
    """Only the settings of a study that has begun must be the same."""
    begun = {"data", *info["results"], *(path.name for path in (folder / TASKS).glob("*"))}
    compared = [(f"agent {key}", info["agent"].get(key), agent[key]) for key in AGENT_IDENTITY]
    for section, values in wanted.items():
        if section in begun and section in info["settings"]:
            compared += [(key, info["settings"][section].get(key), value) for key, value in values.items()]

    def shown(value: object) -> str:
        return "not set" if value is None else str(value)[:40]

    return [f"{name} is {shown(there)} there and {shown(here)} here" for name, there, here in compared if there != here]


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
def writing(folder: Path, agent: Section, settings: Mapping[str, Section], command: str) -> Iterator[RunWriter]:
    """Start or continue a run. `settings` has one section per study."""
    claim(folder, agent, settings)  # first, so that no lock file is left in a stranger's folder
    with locked(folder):
        for leftover in folder.rglob(f"{PARTIAL}*"):
            leftover.unlink()
        run = RunWriter(folder, claim(folder, agent, settings))
        if command not in run.info["commands"]:
            run.info["commands"].append(command)
        run.save()
        yield run
