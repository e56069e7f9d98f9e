"""A process that does the command's own share of some tasks, having made their slow imports on an idle core.

It starts when the early workers are ready. Sooner, it would compete with the command's imports for a core.
"""

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import loky

from rlshap.execution.resources import Arrays, resources
from rlshap.execution.workers import WORKER_ENVIRONMENT, pack, prepare, run_packed, set_up_worker


class StandIn:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_wanted = False
        self._executor: Any = None
        self._prepared: Future[None] | None = None

    def start_after(self, earlier: Future[None], preparation: str) -> None:
        """When `earlier` is done, start the process and have it call `preparation`, as module:function."""
        self._is_wanted = True
        earlier.add_done_callback(lambda _: self._start(preparation))

    def _start(self, preparation: str) -> None:
        with self._lock, suppress(RuntimeError, OSError):  # the command may be ending, and does not depend on it
            if self._is_wanted:
                self._executor = loky.ProcessPoolExecutor(
                    1, initializer=set_up_worker, initargs=(os.getcwd(),), env=WORKER_ENVIRONMENT
                )
                self._prepared = self._executor.submit(prepare, preparation)

    def result_of[Task](self, work: Callable[[Task], Arrays], task: Task) -> Arrays | None:
        """None if the process is not ready or the task fails there. The caller then does the task itself."""
        if self._prepared is not None and self._prepared.done():
            with suppress(Exception):
                return self._executor.submit(run_packed, pack(work), task, resources().step_timeout, sys.path).result()
        return None

    def close(self) -> None:
        with self._lock:
            self._is_wanted = False
            self._prepared = None
            if self._executor is not None:
                self._executor.shutdown(wait=False, kill_workers=True)


stand_in = StandIn()
