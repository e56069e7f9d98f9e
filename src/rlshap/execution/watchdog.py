"""Noticing when users' code hangs or crashes the process, so that neither happens without a message."""

import atexit
import faulthandler
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO

from rlshap.execution.resources import resources

IF_SLOW = "If it is only slow, raise --step-timeout (step_timeout= in rlshap.compute)."
TICKS = 10  # the watchdog looks this often within one timeout; counting ticks ignores a suspended laptop

# A crashed process can only write its stack to a file. This program reads that file through a pipe and explains it.
CRASH_REPORTER = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
activity = ""
stack = []
for line in sys.stdin:
    if line.startswith("> "):
        activity = line[2:].strip()
    else:
        stack.append(line)
if stack:
    text = "".join(stack).partition("Extension modules")[0]
    sys.stderr.write(
        f"{text}Error: The environment or the policy crashed the process while rlshap was {activity}. "
        "The first file listed above is where. Mend that code, then run the same command again.\\n"
    )
"""


class Hung(BaseException):
    """Raised inside code that has not returned in time. It is no Exception, so that this code cannot swallow it."""


def not_answering() -> str:
    """What to say of code that was interrupted with `Hung`."""
    return f"has not answered for {resources().step_timeout:g} s"


class Heartbeat:
    """The watched code calls `beat` whenever it makes progress."""

    def __init__(self) -> None:
        self.count = 0

    def beat(self) -> None:
        self.count += 1


heartbeat = Heartbeat()


@contextmanager
def watching(activity: str) -> Iterator[None]:
    """Raise `Hung` in this block when the step timeout passes without a heartbeat, and explain a crash.

    `activity` completes "while rlshap was ...". Only the main thread can be interrupted, and not on Windows.
    """
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "pthread_kill"):
        yield
        return
    with _crash_explained(activity), _hang_interrupted(resources().step_timeout):
        yield


@contextmanager
def _hang_interrupted(timeout: float) -> Iterator[None]:
    finished = threading.Event()
    watched_thread = threading.get_ident()

    def watch() -> None:
        last_count = heartbeat.count
        silent_ticks = 0
        while not finished.wait(timeout / TICKS):
            silent_ticks = silent_ticks + 1 if heartbeat.count == last_count else 0
            last_count = heartbeat.count
            if silent_ticks >= TICKS:
                signal.pthread_kill(watched_thread, signal.SIGUSR2)
                silent_ticks = 0

    def interrupt(number: int, frame: object) -> None:
        if not finished.is_set():
            raise Hung

    previous_handler = signal.signal(signal.SIGUSR2, interrupt)
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
        signal.signal(signal.SIGUSR2, previous_handler or signal.SIG_DFL)


@contextmanager
def _crash_explained(activity: str) -> Iterator[None]:
    if faulthandler.is_enabled():  # a worker's pool or a test runner reports crashes already
        yield
        return
    pipe = _pipe_to_reporter(os.getpid())
    with suppress(OSError):
        pipe.write(f"> {activity}\n".encode("ascii", "backslashreplace"))
    faulthandler.enable(pipe, all_threads=False)
    try:
        yield
    finally:
        faulthandler.disable()


@cache
def _pipe_to_reporter(process_id: int) -> IO[bytes]:
    """Each process starts one reporter, which exits when the pipe closes."""
    reporter = subprocess.Popen([sys.executable, "-I", "-S", "-c", CRASH_REPORTER], stdin=subprocess.PIPE, bufsize=0)
    assert reporter.stdin is not None
    atexit.register(reporter.stdin.close)
    atexit.register(reporter.poll)
    return reporter.stdin
