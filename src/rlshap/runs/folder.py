"""Reading a run folder. The format is described in docs/run-format.md."""

import html
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from rlshap.errors import RlshapError
from rlshap.file_kinds import as_path
from rlshap.runs.files import sha256
from rlshap.runs.migrations import from_version_1

FORMAT_VERSION = 2
MANIFEST = "run.json"
ANSWERS = "answers.json"  # the top of the report, as pairs of a question and its answer
SECTIONS = ("agent", "settings", "results", "not_run", "versions")
AGENT_KEYS = {"name", "algorithm", "env", "sha256", "notes"}


class Run(Mapping[str, xr.Dataset]):
    """A run's results by name, as `run["importance"]` or `run.importance`. `info` is the content of its run.json."""

    def __init__(self, folder: Path, info: dict[str, Any]) -> None:
        self.folder = folder
        self.info = info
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
                    f"{self.path_of(name)} is missing or has changed since it was written. Run the command that made "
                    "it again to restore it."
                )
            dataset = xr.load_dataset(self.path_of(name), engine="h5netcdf")
            if self.info["format_version"] == 1:
                dataset = from_version_1(name, dataset, self)
            self._loaded[name] = dataset
        return self._loaded[name]

    def __getattr__(self, name: str) -> xr.Dataset:
        if name.startswith("_") or name == "info":
            raise AttributeError(name)
        if name not in self:
            raise AttributeError(f"The run in {self.folder} has no {name}. It has: {', '.join(self)}.")
        return self[name]

    def __repr__(self) -> str:
        return f"<Run {self.folder}: {', '.join(self)}>"

    def _repr_html_(self) -> str | None:
        """A notebook shows the answers from the top of the report, if that has been written."""
        try:
            answers = json.loads((self.folder / ANSWERS).read_bytes())
            items = [f"<dt>{html.escape(question)}</dt><dd>{html.escape(text)}</dd>" for question, text in answers]
        except OSError, ValueError, TypeError, AttributeError:
            return None
        # Without these classes, a notebook would read the text between two dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore"><dl>{"".join(items)}</dl>{html.escape(repr(self))}</div>'

    def path_of(self, name: str) -> Path:
        return self.folder / f"{name}.nc"

    def intact(self, name: str) -> bool:
        """Whether the run has this result, and its file is as it was written."""
        path = self.path_of(name)
        return name in self and path.is_file() and sha256(path) == self.info["results"][name]["sha256"]


def open_run(folder: str | os.PathLike[str]) -> Run:
    """Open the results stored in a run folder. This needs neither the agent, nor torch, nor the simulator."""
    path = as_path(folder, "The run folder") / MANIFEST
    if not path.is_file():
        raise RlshapError(f"{folder} is not a run folder: it has no {MANIFEST}. Give the folder that -o named.")
    try:
        info = json.loads(path.read_bytes())
        if info["format_version"] > FORMAT_VERSION:
            raise RlshapError(
                f"{folder} has format version {info['format_version']}, and this rlshap reads up to "
                f"{FORMAT_VERSION}. Upgrade rlshap."
            )
        _check_complete(info)
    except (ValueError, KeyError, TypeError) as error:
        raise RlshapError(f"{path} is damaged ({error}). Restore it, or run again into a new folder.") from error
    return Run(path.parent, info)


def _check_complete(info: dict[str, Any]) -> None:
    if not all(isinstance(info[key], dict) for key in SECTIONS) or not isinstance(info["commands"], list):
        raise ValueError("a section is of the wrong kind")
    if not info["agent"].keys() >= AGENT_KEYS:
        raise ValueError("the agent's description is incomplete")
    for name, entry in info["results"].items():
        if not re.fullmatch(r"\w+", name) or not {"sha256", "seconds"} <= set(entry):
            raise ValueError(f"the entry for {name} is incomplete")
