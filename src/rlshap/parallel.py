"""Runs a list of tasks here, in worker processes or on a Dask cluster, and resumes it from a store."""

import hashlib
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import lru_cache
from typing import Any, Protocol

import cloudpickle
import loky
import numpy as np

from rlshap.errors import RlshapError, check_count, require
from rlshap.progress import bar

Arrays = dict[str, np.ndarray]
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
IDLE = 30  # seconds after which workers leave
WORTH_A_POOL = 2.0  # seconds of remaining work that repay starting worker processes


class Store(Protocol):
    def get(self, key: str) -> Arrays | None: ...
    def put(self, key: str, result: Arrays) -> None: ...


@dataclass(frozen=True)
class Resources:
    workers: int | None = None
    cluster: Any = None
    device: str | None = None
    progress: bool = True
    store: Store | None = None

    @property
    def cores(self) -> int:
        return self.workers or _cores()


_cores = lru_cache(loky.cpu_count)
_resources: ContextVar[Resources] = ContextVar("resources")


_pool_used: deque[float] = deque(maxlen=1)


def workers_are_up() -> bool:
    return any(time.monotonic() - last < IDLE for last in _pool_used)


def resources() -> Resources:
    return _resources.get(Resources())


@contextmanager
def compute(
    *,
    workers: int | None = None,
    cluster: Any = None,
    device: str | None = None,
    progress: bool | None = None,
    store: Store | None = None,
) -> Iterator[None]:
    """Set where the calls inside this block do their work. What is left out stays as it is.

    `workers` defaults to all cores, `cluster` is a `dask.distributed` client or a scheduler's address, and
    `device` is "cpu" or "cuda" (the default where there is one). Results do not depend on the first two.
    """
    if workers is not None:
        check_count("workers", workers, 1, 4096)
    with ExitStack() as stack:
        if isinstance(cluster, str):
            try:
                cluster = stack.enter_context(require("distributed", "cluster").Client(cluster, timeout=15))
            except (OSError, ValueError) as error:
                raise RlshapError(f"No Dask scheduler answers at {cluster} ({error}). Check the address.") from error
        given = {"workers": workers, "cluster": cluster, "device": device, "progress": progress, "store": store}
        changes: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
        stack.callback(_resources.reset, _resources.set(replace(resources(), **changes)))
        yield


def fingerprint(*parts: Any) -> str:
    """A hash of arrays, dataclasses and plain values that is the same in every process."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode() + np.ascontiguousarray(part).tobytes())
        elif is_dataclass(part):
            digest.update(fingerprint(*(getattr(part, field.name) for field in fields(part))).encode())
        elif isinstance(part, list | tuple):
            digest.update(fingerprint(*part).encode())
        else:
            digest.update(part if isinstance(part, bytes) else f"{part!r};".encode())
    return digest.hexdigest()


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
