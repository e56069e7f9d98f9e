"""Pausing MuJoCo's profiler while rlshap steps a simulator.

MuJoCo's Python package has it read the clock around every stage of every step, which takes a fifth to two fifths of
a small robot's physics. The readings go into `MjData.timer` and nowhere else, so episodes are the same without them.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

LIBRARY_NAMES = ("libmujoco.*", "mujoco.dll")


@contextmanager
def mujoco_profiler_paused() -> Iterator[None]:
    clock = _clock_pointer() if "mujoco" in sys.modules else None
    if not clock:  # there is none, or another thread has paused it
        yield
        return
    address = clock.value
    clock.value = None
    try:
        yield
    finally:
        clock.value = address


@cache
def _clock_pointer() -> ctypes.c_void_p | None:
    """`mjcb_time` of MuJoCo's C interface. In Python, `set_mjcb_time(None)` only brings back the default clock."""
    for folder in getattr(sys.modules["mujoco"], "__path__", ()):
        for name in LIBRARY_NAMES:
            for library in Path(folder).glob(name):
                with suppress(OSError, ValueError):  # a later MuJoCo may have no such pointer
                    return ctypes.c_void_p.in_dll(ctypes.CDLL(str(library)), "mjcb_time")
    return None
