"""Spreading evaluations over threads, and reporting their progress."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np
from torch import Tensor

from rlshap.execution.resources import ParallelMap
from rlshap.shapley.games import Game

GPU_QUERIES_PER_TASK = 2**23
CACHED_ENTRIES = 2**18


def cached_chunks(matrix: Tensor) -> list[slice]:
    """Chunks of its rows, whose intermediate results stay in the processor's cache. A GPU takes all rows at once."""
    n_rows = 1 + (CACHED_ENTRIES // max(1, matrix.shape[1]) if matrix.device.type == "cpu" else len(matrix))
    return [slice(start, start + n_rows) for start in range(0, len(matrix), n_rows)]


class Job[Result](NamedTuple):
    """`evaluate` is to be called on `states`, a chunk at a time."""

    evaluate: Callable[[np.ndarray], Result]
    states: np.ndarray
    queries_per_state: int


@dataclass
class Scheduler:
    """Runs jobs through `map`, counts their queries, and tells `report` what share of the expected ones is done."""

    map: ParallelMap = map
    report: Callable[[float], None] = lambda share: None
    queries_done: int = 0
    queries_expected: float = 1

    def expect(self, further_queries: float) -> None:
        self.queries_expected = self.queries_done + further_queries

    def run[Result](self, jobs: Sequence[Job[Result]], game: Game) -> Iterator[list[Result]]:
        """For each job, yield the results of its chunks of states, in order.

        The chunks depend on the device, but never on the number of threads. So neither do the results.
        """
        task_size = game.queries_per_task if game.device.type == "cpu" else GPU_QUERIES_PER_TASK
        chunks_by_job = []
        for job in jobs:
            n_chunks = min(len(job.states), ceil(len(job.states) * job.queries_per_state / task_size))
            chunks_by_job.append(np.array_split(job.states, n_chunks))
        tasks = [(job.evaluate, chunk) for job, chunks in zip(jobs, chunks_by_job, strict=True) for chunk in chunks]
        results = iter(self.map(lambda task: task[0](task[1]), tasks))
        for job, chunks in zip(jobs, chunks_by_job, strict=True):
            finished = []
            for chunk in chunks:
                finished.append(next(results))
                self.queries_done += job.queries_per_state * len(chunk)
                self.report(min(1, self.queries_done / self.queries_expected))
            yield finished
