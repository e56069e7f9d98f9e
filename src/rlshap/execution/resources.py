"""Where work is done: the workers, cluster, device and store that `compute` sets."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, Protocol

import numpy as np

from rlshap.errors import RlshapError, check_count, require

THREADS = "rlshap"  # how the names of our threads start

Arrays = dict[str, np.ndarray]
Spread = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""A `map`, perhaps over threads."""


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


@cache
def _cores() -> int:
    import loky

    return loky.cpu_count()


_resources: ContextVar[Resources] = ContextVar("resources")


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


@contextmanager
def at_home(*, alone: bool) -> Iterator[None]:
    """For work on this machine's files: no cluster and no store, and if `alone` no workers either."""
    here = resources()
    token = _resources.set(replace(here, cluster=None, store=None, workers=1 if alone else here.workers))
    try:
        yield
    finally:
        _resources.reset(token)


def on_threads(work: Callable[[Any], Any], items: Sequence[Any]) -> Iterable[Any]:
    """A `map` over a thread a core. Whichever level first has several items spreads them; those within it do not."""
    alone = len(items) < 2 or threading.current_thread().name.startswith(THREADS) or resources().cores == 1
    return (map if alone else _thread_pool(resources().cores, os.getpid()).map)(work, items)


@lru_cache(maxsize=1)
def _thread_pool(cores: int, process: int) -> ThreadPoolExecutor:
    """Kept between calls, because starting threads shows in the time for one state. A fork needs its own."""
    return ThreadPoolExecutor(cores, THREADS)
