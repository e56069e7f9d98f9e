"""Running a list of tasks in this process, in worker processes or on a Dask cluster, and resuming it from a store."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, as_completed, wait
from contextlib import ExitStack, suppress
from itertools import chain
from typing import TYPE_CHECKING

import loky
from threadpoolctl import ThreadpoolController

from rlshap.errors import RlshapError
from rlshap.execution.hashing import fingerprint
from rlshap.execution.head_start import FirstTasks, stop_if_looking_ahead, take_if_begun
from rlshap.execution.imports import import_postponed, safe_child_processes
from rlshap.execution.progress import bar
from rlshap.execution.resources import Arrays, resources
from rlshap.execution.workers import ahead_of_the_queue, executor_in_use, pack, pool, queue_for_workers, run_packed

if TYPE_CHECKING:
    from distributed import Client

# Work goes to workers if it would take longer than this here. Starting them costs far more than using running ones.
WORTH_STARTING_WORKERS = 1.5
WORTH_RUNNING_WORKERS = 0.1

Finished = Iterator[tuple[int, Arrays]]
"""The index and the result of each task, in the order in which they finish."""


def run_tasks[Task](
    work: Callable[[Task], Arrays],
    tasks: Sequence[Task],
    *,
    label: str,
    identity: object,
    threaded: bool = False,
    expected_seconds: float = 0,
    takes_part: bool = False,
) -> list[Arrays]:
    """Return `work(task)` for each task, in order.

    Args:
        work: Carries what the tasks share, and is sent to each worker once.
        label: The text beside the progress bar.
        identity: Together with a task, this names the task's stored result.
        threaded: The work uses all cores and advances the progress bar by itself.
        expected_seconds: How long all tasks would take in this process, if that is known. Otherwise the first
            task is timed to decide whether workers pay.
        takes_part: If the running workers leave a core idle, this process does its share instead of starting more.
    """
    here = resources()
    results: dict[int, Arrays] = {}
    begun: dict[int, Future[Arrays]] = {}
    if here.store:
        prefix = fingerprint(identity)
        keys = [fingerprint(prefix, task) for task in tasks]
        stored = {index: here.store.get(key) for index, key in enumerate(keys)}
        results = {index: result for index, result in stored.items() if result is not None}
        stop_if_looking_ahead(
            FirstTasks(work, {keys[index]: tasks[index] for index in sorted(stored.keys() - results)})
        )
        begun = {index: future for index, key in enumerate(keys) if (future := take_if_begun(key))}
    pending = {index: task for index, task in enumerate(tasks) if index not in results and index not in begun}

    with bar(label, len(pending) + len(begun), show=here.progress) as advance, ExitStack() as cleanup:
        if here.cluster is not None:
            finished = _on_cluster(work, pending, here.cluster, cleanup)
        elif threaded:
            finished = ((index, work(task)) for index, task in pending.items())
        elif takes_part and pool.leaves_a_core:
            finished = _beside_workers(work, pack(work), pending, cleanup, is_patient=True)
        else:
            finished = _on_this_machine(work, pending, expected_seconds, cleanup)
        for index, result in chain(finished, _awaited(work, tasks, begun)):
            results[index] = result
            if here.store:
                here.store.put(keys[index], result)
            if here.cluster is not None or not threaded:
                advance(1)
    return [results[index] for index in range(len(tasks))]


def in_early_worker[Result](call: Callable[[], Result]) -> Callable[[], Result]:
    """Begin `call` in a worker that shares the cores with this process, and return a function that gives its result.

    If there is no such worker, or the call fails there, that function makes the call itself.
    """
    if not pool.leaves_one_core:
        return call
    future = ahead_of_the_queue(call)
    return lambda: future.result() if future.exception() is None else call()


def _awaited[Task](work: Callable[[Task], Arrays], tasks: Sequence[Task], begun: dict[int, Future[Arrays]]) -> Finished:
    """The tasks that had a head start. One that failed in its worker is done here, so that any error is raised here."""
    for index, future in begun.items():
        yield index, future.result() if future.exception() is None else work(tasks[index])


def _on_this_machine[Task](
    work: Callable[[Task], Arrays], pending: dict[int, Task], expected_seconds: float, cleanup: ExitStack
) -> Finished:
    """Run tasks in this process until those that are left repay workers."""
    workers_requested = resources().workers is not None
    may_use_workers = resources().cores > 1
    is_short = expected_seconds <= WORTH_STARTING_WORKERS if expected_seconds else len(pending) <= pool.size + 1
    shares_work = pool.leaves_one_core or (is_short and pool.leaves_a_core)
    if shares_work and len(pending) > 1 and not workers_requested:
        packed = None
        with suppress(RlshapError):
            packed = pack(work)
        if packed:
            yield from _beside_workers(work, packed, pending, cleanup, is_patient=False)
            return
    while pending:
        threshold = WORTH_RUNNING_WORKERS if pool.running and pool.size > 1 else WORTH_STARTING_WORKERS
        if may_use_workers and len(pending) > 1 and (workers_requested or expected_seconds > threshold):
            try:
                packed = pack(work)
            except RlshapError:
                if workers_requested:
                    raise
                may_use_workers = False
            else:
                yield from _in_workers(packed, pending, cleanup)
                return
        index = next(iter(pending))
        start = time.perf_counter()
        result = work(pending.pop(index))
        expected_seconds = (time.perf_counter() - start) * len(pending)
        yield index, result


def _in_workers[Task](packed: bytes, pending: dict[int, Task], cleanup: ExitStack) -> Finished:
    n_workers = resources().cores
    with safe_child_processes():
        executor = executor_in_use(n_workers, cleanup)
        timeout = resources().step_timeout
        futures = {
            executor.submit(run_packed, packed, task, timeout, sys.path): index for index, task in pending.items()
        }
    import_postponed()
    try:
        for future in as_completed(futures):
            result = future.result()
            del pending[futures[future]]
            yield futures[future], result
    except loky.BrokenProcessPool as error:
        raise _worker_died(list(pending.values())[:n_workers]) from error


def _beside_workers[Task](
    work: Callable[[Task], Arrays], packed: bytes, pending: dict[int, Task], cleanup: ExitStack, *, is_patient: bool
) -> Finished:
    """This process and the running workers each take the next task when they are free.

    This process also does a task that failed in a worker, so that any error is raised here. Unless it `is_patient`, it
    does one that a worker is late with too, because that worker may first have to import torch.
    """
    futures = queue_for_workers(packed, pending, cleanup)
    thread_pools = ThreadpoolController()

    def here(index: int) -> Arrays:
        with thread_pools.limit(limits=1):  # the other cores are the workers'
            return work(pending[index])

    def result_of(index: int) -> Arrays:
        future = futures.pop(index)
        return future.result() if future.done() and future.exception() is None else here(index)

    import_postponed()
    start = time.perf_counter()
    while True:
        for index in [index for index, future in futures.items() if future.done()]:
            yield index, result_of(index)
        taken = next((index for index, future in futures.items() if future.cancel()), None)
        if taken is None:
            break
        del futures[taken]
        yield taken, here(taken)
    wait(futures.values(), None if is_patient else time.perf_counter() - start)
    for index in list(futures):
        yield index, result_of(index)


def _on_cluster[Task](
    work: Callable[[Task], Arrays], pending: dict[int, Task], client: Client, cleanup: ExitStack
) -> Finished:
    import distributed

    packed = client.submit(bytes, pack(work), pure=False)  # as a task, so that a lost worker's copy is made again
    timeout = resources().step_timeout
    futures = {client.submit(run_packed, packed, task, timeout, pure=False): index for index, task in pending.items()}
    cleanup.callback(client.cancel, list(futures))
    for future in distributed.as_completed(futures):
        try:
            yield futures[future], future.result()
        except distributed.KilledWorker as error:
            raise _worker_died([pending[futures[future]]]) from error


def _worker_died(suspects: Sequence[object]) -> RlshapError:
    return RlshapError(
        f"A worker died while it ran {' or '.join(map(str, suspects))}. The environment or the policy crashed, "
        "or memory ran out. Run again with one worker to see where."
    )
