"""The reduced backgrounds of the background study. A worker may make them, so nothing here may import torch."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from rlshap.execution.parallel import in_early_worker, run_tasks
from rlshap.execution.resources import Arrays
from rlshap.explanation.backgrounds import REDUCTIONS, reduced
from rlshap.studies.protocol import Protocol

CLUSTERED_ROWS = 2000  # or three for each centre, unless the protocol is the paper's


class Cell(NamedTuple):
    """One reduced background. `method` is an index into REDUCTIONS."""

    method: int
    size: int
    repeat: int


@dataclass(frozen=True)
class Reducer:
    """`pools` has the rows of each repeat, and `discrete` says which inputs must keep values that really occur."""

    pools: list[np.ndarray]
    discrete: np.ndarray
    seed: int
    protocol: Protocol

    def begin(self, cells: list[Cell]) -> Callable[[], list[Arrays]]:
        """Return a function that gives the `rows`, `weights` and `seconds` of each cell."""
        if self.protocol == "paper":
            identity = self.pools, self.seed, self.protocol
            return partial(run_tasks, self.reduce, cells, label="Clustering", identity=identity)
        # On few rows, all clusterings together take less time than importing scikit-learn in each worker would.
        return in_early_worker(lambda: [self.reduce(cell) for cell in cells])

    def reduce(self, cell: Cell) -> Arrays:
        import sklearn.cluster  # noqa: F401 (so that the import is not timed)

        start = time.thread_time()  # it keeps to one thread, and other processes may be busy beside it
        rng = np.random.default_rng([self.seed, *cell])
        most_fitted = None if self.protocol == "paper" else max(CLUSTERED_ROWS, 3 * cell.size)
        smaller = reduced(self.pools[cell.repeat], REDUCTIONS[cell.method], cell.size, self.discrete, rng, most_fitted)
        return {"rows": smaller.rows, "weights": smaller.weights, "seconds": np.array(time.thread_time() - start)}
