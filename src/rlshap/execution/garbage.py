"""Settings of the garbage collector, for the processes that rlshap owns."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

YOUNG_OBJECTS = 100_000  # between two collections


def collect_less_garbage() -> None:
    """Collections would take a fifth of the time of importing and drawing, and a second when the process ends."""
    gc.set_threshold(YOUNG_OBJECTS)
    atexit.register(_skip_last_collection)


@contextmanager
def lasting_objects() -> Iterator[None]:
    """For large imports. What they make is never searched for garbage, unless this is a user's own process."""
    if gc.get_threshold()[0] != YOUNG_OBJECTS or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _skip_last_collection() -> None:
    """Not after `torch.export` has imported Triton, which would report its uncollected objects as leaks."""
    if "triton" in sys.modules:
        gc.unfreeze()
    else:
        gc.freeze()
