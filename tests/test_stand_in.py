"""The process that draws in a command's place."""

import os
import time
from concurrent.futures import Future
from contextlib import closing

import numpy as np
import psutil
import pytest

from rlshap.execution.stand_in import StandIn


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return result


@pytest.fixture
def where():
    return lambda task: {"process": np.array(os.getpid())}


def test_it_takes_tasks_once_the_workers_are_ready_and_ends_when_closed(where):
    workers_ready = Future()
    with closing(StandIn()) as stand_in:
        stand_in.start_after(workers_ready, "os:getpid")
        assert stand_in.result_of(where, 0) is None
        workers_ready.set_result(None)
        process = int(eventually(lambda: stand_in.result_of(where, 0))["process"])
        assert process != os.getpid()
    assert eventually(lambda: not psutil.pid_exists(process))
    assert stand_in.result_of(where, 0) is None


@pytest.mark.parametrize("fail", [lambda task: 1 / 0, lambda task: os._exit(1)], ids=["error", "crash"])
def test_a_task_that_fails_there_is_left_to_the_caller(where, fail):
    workers_ready = Future()
    workers_ready.set_result(None)
    with closing(StandIn()) as stand_in:
        stand_in.start_after(workers_ready, "os:getpid")
        assert eventually(lambda: stand_in.result_of(where, 0))
        assert stand_in.result_of(fail, 0) is None


def test_it_does_not_start_after_the_command_has_ended():
    workers_ready = Future()
    with closing(StandIn()) as stand_in:
        stand_in.start_after(workers_ready, "os:getpid")
    children = set(psutil.Process().children())
    workers_ready.set_result(None)
    assert set(psutil.Process().children()) <= children
