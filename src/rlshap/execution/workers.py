"""The worker processes on this machine: starting them, what each does with a task, and letting them go."""

import math
import os
import pkgutil
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from typing import Any

import cloudpickle
import loky

from rlshap.errors import RlshapError
from rlshap.execution.garbage import collect_less_garbage, lasting_objects
from rlshap.execution.imports import SAFE_PATH, safe_child_processes
from rlshap.execution.resources import Arrays, compute, resources

WORKER_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1") | SAFE_PATH
IDLE_SECONDS = 30  # workers exit after waiting this long for a task
MOST_EARLY_WORKERS = 4  # with this process, as many as the smallest report has figures


@dataclass
class _PoolState:
    last_used: float = -math.inf
    size: int = 0

    @property
    def running(self) -> bool:
        return time.monotonic() - self.last_used < IDLE_SECONDS

    @property
    def leaves_a_core(self) -> bool:
        """As the workers do that a command starts early."""
        return self.running and self.size < resources().cores

    @property
    def leaves_one_core(self) -> bool:
        """Another worker would only repeat this process's imports, so this process shares the work instead."""
        return self.running and self.size + 1 == resources().cores


pool = _PoolState()


def start_workers(preparation: str) -> list[Future[None]]:
    """Start workers on the idle cores, while this process imports. Each calls `preparation`, as module:function."""
    n_workers = min(resources().cores - 1, MOST_EARLY_WORKERS)
    if not n_workers or pool.running:
        return []
    with safe_child_processes():
        executor = _executor(n_workers)
        preparations = [executor.submit(prepare, preparation) for _ in range(n_workers)]
    pool.last_used = time.monotonic()
    return preparations


def prepare(preparation: str) -> None:
    with lasting_objects():
        pkgutil.resolve_name(preparation)()


def _executor(n_workers: int) -> Any:
    warnings.filterwarnings(
        "ignore", "A worker (was restarted|stopped)|Trying to resize", module="loky"
    )  # no task is lost
    pool.size = n_workers
    return loky.get_reusable_executor(
        n_workers, timeout=IDLE_SECONDS, initializer=set_up_worker, initargs=(os.getcwd(),), env=WORKER_ENVIRONMENT
    )


def executor_in_use(n_workers: int, cleanup: ExitStack) -> Any:
    """The workers are killed if `cleanup` ends with an error."""
    executor = _executor(n_workers)

    def finish(kind: object, error: BaseException | None, traceback: object) -> None:
        if error:
            executor.shutdown(kill_workers=True)
        pool.last_used = -math.inf if error else time.monotonic()

    cleanup.push(finish)
    return executor


def queue_for_workers[Key](packed: bytes, tasks: Mapping[Key, Any], cleanup: ExitStack) -> dict[Key, Future[Arrays]]:
    """Have the running workers take these tasks in turn. Unlike loky, this lets go of any task that has not begun."""
    with safe_child_processes():
        executor = executor_in_use(pool.size, cleanup)
    timeout = resources().step_timeout

    def in_worker(task: Any) -> Arrays:
        return executor.submit(run_packed, packed, task, timeout, sys.path).result()

    futures = {key: _queue(pool.size).submit(in_worker, task) for key, task in tasks.items()}
    for future in futures.values():
        cleanup.callback(future.cancel)
    return futures


def ahead_of_the_queue[Result](call: Callable[[], Result]) -> Future[Result]:
    """Have the next running worker that is free make this call."""
    with safe_child_processes():
        return _executor(pool.size).submit(call)


@cache
def _queue(n_workers: int) -> ThreadPoolExecutor:
    """One queue serves all callers. With two, a task could count as begun while its worker is busy with another."""
    return ThreadPoolExecutor(n_workers)


def pack(work: object) -> bytes:
    try:
        return cloudpickle.dumps(work)
    except Exception as error:
        raise RlshapError(
            f"The policy or the environment cannot be sent to workers ({error}). Create what it holds inside "
            "the environment factory, or use one worker."
        ) from error


def set_up_worker(folder: str) -> None:
    """Leave Ctrl-C to the parent process, and exit if the parent is killed.

    `folder` is not read. When it changes, loky starts new workers, which inherit the parent's working folder.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    collect_less_garbage()
    parent = os.getppid()

    def watch_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()


_unpacked = threading.local()  # a Dask worker runs tasks on several threads, which must not share environments


def run_packed(packed: bytes, task: Any, step_timeout: float, import_path: list[str] | None = None) -> Arrays:
    if import_path is not None:
        sys.path[:] = import_path
    if getattr(_unpacked, "source", None) != packed:
        _unpacked.work = cloudpickle.loads(packed)
        _unpacked.source = packed
    with compute(workers=1, device="cpu", progress=False, step_timeout=step_timeout):
        return _unpacked.work(task)


def dismiss_workers() -> None:
    """Let the workers exit now, so that this process need not wait for them when it ends."""
    if pool.running:
        _executor(pool.size).shutdown(wait=False)
        pool.last_used = -math.inf
