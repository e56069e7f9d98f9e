"""Finished tasks of a study that is still running."""

from pathlib import Path

import numpy as np

from rlshap.execution.resources import Arrays
from rlshap.runs.files import replacing


class TaskStore:
    """One NumPy archive per task. A damaged one fails its checksums, and then counts as not done."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get(self, key: str) -> Arrays | None:
        try:
            with np.load(self.folder / f"{key}.npz") as archive:
                return {str(name): archive[name] for name in archive["_names"]}
        except Exception:
            return None

    def put(self, key: str, result: Arrays) -> None:
        with replacing(self.folder / f"{key}.npz") as scratch:
            np.savez(scratch, _names=list(result), **result)  # type: ignore[arg-type]
