"""Where work is done: the workers, cluster, device and store that `compute` sets."""

from __future__ import annotations  # so that inspect.signature works without the imports for type checking

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from rlshap.errors import RlshapError, check_count, check_positive, require

if TYPE_CHECKING:
    from distributed import Client

THREAD_PREFIX = "rlshap"

Arrays = dict[str, np.ndarray]
ParallelMap = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""A function like the built-in `map`, which may use several threads."""


class Store(Protocol):
    """Keeps the results of finished tasks, so that an interrupted job can resume."""

    def get(self, key: str) -> Arrays | None: ...
    def put(self, key: str, result: Arrays) -> None: ...


@dataclass(frozen=True)
class Resources:
    workers: int | None = None
    cluster: Client | None = None
    device: str | None = None
    progress: bool = True
    step_timeout: float = 60
    store: Store | None = None

    @property
    def cores(self) -> int:
        return self.workers or _available_cores()


@cache
def _available_cores() -> int:
    import loky

    return loky.cpu_count()


_resources: ContextVar[Resources] = ContextVar("resources")


def resources() -> Resources:
    return _resources.get(Resources())


@contextmanager
def using(**changes: Any) -> Iterator[None]:
    """Replace fields of the current `Resources` within this block."""
    token = _resources.set(replace(resources(), **changes))
    try:
        yield
    finally:
        _resources.reset(token)


@contextmanager
def compute(
    *,
    workers: int | None = None,
    cluster: Client | str | None = None,
    device: str | None = None,
    progress: bool | None = None,
    step_timeout: float | None = None,
) -> Iterator[None]:
    """Set where the calls inside this block do their work. An option that is left out stays as it is.

    Args:
        workers: How many cores to use; by default all. Results do not depend on it.
        cluster: A `dask.distributed` client, or the address of a scheduler. Results do not depend on it.
        device: "cpu" or "cuda"; by default "cuda" where there is one.
        progress: Whether to draw progress bars on a terminal.
        step_timeout: The seconds after which a simulator that does not answer counts as hung; by default 60.
    """
    if workers is not None:
        check_count("workers", workers, 1, 4096)
    if step_timeout is not None:
        check_positive("step_timeout", step_timeout)
    with ExitStack() as stack:
        if isinstance(cluster, str):
            cluster = stack.enter_context(_connect(cluster))
        given = {
            "workers": workers,
            "cluster": cluster,
            "device": device,
            "progress": progress,
            "step_timeout": step_timeout,
        }
        with using(**{key: value for key, value in given.items() if value is not None}):
            yield


def _connect(address: str) -> Client:
    try:
        return require("distributed", "cluster").Client(address, timeout=15)
    except (OSError, ValueError) as error:
        raise RlshapError(f"No Dask scheduler answers at {address} ({error}). Check the address.") from error


def thread_map[Item, Result](work: Callable[[Item], Result], items: Sequence[Item]) -> Iterable[Result]:
    """`map` on one thread per core. Within such a thread it is the plain `map`, so calls can be nested."""
    nested = threading.current_thread().name.startswith(THREAD_PREFIX)
    if len(items) < 2 or nested or resources().cores == 1:
        return map(work, items)
    return _thread_pool(resources().cores, os.getpid()).map(work, items)


@lru_cache(maxsize=1)
def _thread_pool(cores: int, process_id: int) -> ThreadPoolExecutor:
    """The pool is kept, because starting threads shows in the time for one state. A forked process needs its own."""
    return ThreadPoolExecutor(cores, THREAD_PREFIX)
