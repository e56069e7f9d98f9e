"""Letting idle workers begin a later study's first tasks, while this process is busy with earlier studies.

A head start decides only when and where a task is done. Its tasks are known by the same keys as stored ones.
"""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from rlshap.execution.resources import Arrays, Store, resources, using
from rlshap.execution.workers import pack, pool, queue_for_workers

_is_looking_ahead: ContextVar[bool] = ContextVar("a call is made only to learn its first tasks", default=False)
_queued: dict[str, Future[Arrays]] = {}


class FirstTasks(NamedTuple):
    work: Callable[[Any], Arrays]
    by_key: Mapping[str, Any]


class _Reached(BaseException):
    """Ends a call at its first tasks. It is no Exception, so that the call cannot swallow it."""

    def __init__(self, tasks: FirstTasks | None) -> None:
        self.tasks = tasks


@contextmanager
def head_start(call: Callable[[], object], store: Store) -> Iterator[None]:
    """Give the first tasks of `call` to the running workers, for when it is really made within this block.

    `call` is made up to those tasks and then abandoned, so it must be cheap and harmless that far. Tasks that
    are in `store` are left out.
    """
    with ExitStack() as cleanup:
        cleanup.callback(_queued.clear)
        if pool.leaves_a_core and resources().cluster is None:
            with suppress(Exception):  # the real call meets the same error, and reports it
                if first := _first_tasks(call, store):
                    _queued.update(queue_for_workers(pack(first.work), first.by_key, cleanup))
        yield


def _first_tasks(call: Callable[[], object], store: Store) -> FirstTasks | None:
    token = _is_looking_ahead.set(True)
    try:
        with using(progress=False, store=store):
            call()
    except _Reached as reached:
        return reached.tasks
    finally:
        _is_looking_ahead.reset(token)
    return None


def stop_if_looking_ahead(tasks: FirstTasks) -> None:
    if _is_looking_ahead.get():
        raise _Reached(tasks if resources().cores > 1 else None)  # some simulators must stay in this process


def take_if_begun(key: str) -> Future[Arrays] | None:
    """The task with this key if a worker has begun it. If it is still in the queue, it is withdrawn."""
    future = _queued.pop(key, None)
    return None if future is None or future.cancel() else future
