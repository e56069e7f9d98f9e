"""Runs a list of tasks here, in worker processes or on a Dask cluster, and resumes it from a store."""

import gc
import os
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import ExitStack
from typing import Any

import cloudpickle
import loky

from rlshap.errors import RlshapError
from rlshap.execution.hashing import fingerprint
from rlshap.execution.progress import bar
from rlshap.execution.resources import Arrays, compute, resources

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
IDLE = 30  # seconds after which workers leave
WORTH_A_POOL = 2.0  # seconds of remaining work that repay starting worker processes


_pool_used: deque[float] = deque(maxlen=1)


def workers_are_up() -> bool:
    return any(time.monotonic() - last < IDLE for last in _pool_used)


def run_tasks(
    work: Callable[[Any], Arrays],
    tasks: Sequence[Any],
    *,
    label: str,
    identity: Any,
    threaded: bool = False,
    long: bool = False,
) -> list[Arrays]:
    """`work(task)` for each task, in order. `work` carries what the tasks share, and travels once.

    `identity` and a task name its stored result. `threaded` work uses all cores by itself and advances the
    bar by itself; `long` work goes to worker processes at once, without a trial in this one.
    """
    here = resources()
    prefix = fingerprint(identity) if here.store else ""
    keys = [fingerprint(prefix, task) if here.store else "" for task in tasks]
    results = {i: found for i, key in enumerate(keys) if here.store and (found := here.store.get(key)) is not None}
    left = {index: task for index, task in enumerate(tasks) if index not in results}
    with bar(label, len(left), show=here.progress) as advance, ExitStack() as stack:
        if here.cluster is not None:
            finished = _on_cluster(work, left, here.cluster, stack)
        elif threaded:
            finished = ((index, work(task)) for index, task in left.items())
        else:
            finished = _locally(work, left, here.cores, long or here.workers is not None, stack)
        for index, result in finished:
            results[index] = result
            if here.store:
                here.store.put(keys[index], result)
            if here.cluster is not None or not threaded:
                advance(1)
    return [results[index] for index in range(len(tasks))]


def _locally(
    work: Callable[[Any], Arrays], left: dict[int, Any], cores: int, at_once: bool, stack: ExitStack
) -> Iterator[tuple[int, Arrays]]:
    packed = b""
    while left and not packed:
        if cores > 1 and len(left) > 1 and at_once:
            try:
                packed = pack(work)
                break
            except RlshapError:
                if resources().workers:
                    raise
                cores = 1  # no one asked for workers
        index, start = next(iter(left)), time.perf_counter()
        result = work(left.pop(index))
        at_once = (time.perf_counter() - start) * len(left) > WORTH_A_POOL
        yield index, result
    if not left:
        return
    warnings.filterwarnings(
        "ignore", "A worker (was restarted|stopped)", module="loky"
    )  # it is replaced, and no task is lost
    pool = loky.get_reusable_executor(
        cores, timeout=IDLE, initializer=_start_worker, initargs=((os.getcwd(), *sys.path),), env=ONE_THREAD
    )
    stack.push(lambda kind, error, trace: pool.shutdown(kill_workers=True) if error else None)
    stack.callback(lambda: _pool_used.append(time.monotonic()))
    futures = {pool.submit(_run_packed, packed, task): index for index, task in left.items()}
    try:
        for future in as_completed(futures):
            result = future.result()
            del left[futures[future]]
            yield futures[future], result
    except loky.BrokenProcessPool as error:
        raise _died([left[index] for index in list(left)[:cores]]) from error


def _on_cluster(
    work: Callable[[Any], Arrays], left: dict[int, Any], client: Any, stack: ExitStack
) -> Iterator[tuple[int, Arrays]]:
    import distributed

    packed = client.submit(bytes, pack(work), pure=False)  # a task, so a lost worker's copy is made again
    futures = {client.submit(_run_packed, packed, task, pure=False): index for index, task in left.items()}
    stack.callback(client.cancel, list(futures))
    for future in distributed.as_completed(futures):
        try:
            yield futures[future], future.result()
        except distributed.KilledWorker as error:
            raise _died([left[futures[future]]]) from error


def _died(suspects: list[Any]) -> RlshapError:
    return RlshapError(
        f"A worker died while it ran {' or '.join(map(str, suspects))}. The environment or the policy crashed, "
        "or memory ran out. Run again with one worker to see the crash."
    )


def pack(work: Any) -> bytes:
    try:
        return cloudpickle.dumps(work)
    except Exception as error:
        raise RlshapError(
            f"The policy or the environment cannot be sent to workers ({error}). Create what it holds inside "
            "the environment factory, or use one worker."
        ) from error


def _start_worker(place: tuple[str, ...]) -> None:
    """Leave Ctrl-C to the parent, and do not outlive a parent that is killed.

    `place` is the parent's folder and import path: when they change, loky starts new workers that know it.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(100_000)
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


_unpacked = threading.local()  # a Dask worker runs tasks on several threads, and work may hold environments


def _run_packed(packed: bytes, task: Any) -> Arrays:
    if getattr(_unpacked, "source", None) != packed:
        _unpacked.work, _unpacked.source = cloudpickle.loads(packed), packed
    with compute(workers=1, device="cpu", progress=False):
        return _unpacked.work(task)
