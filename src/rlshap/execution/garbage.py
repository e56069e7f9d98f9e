"""Settings of the garbage collector, for the processes that rlshap owns."""

import atexit
import gc
import sys


def collect_less_garbage() -> None:
    """Collections would take a fifth of the time of importing and drawing, and a second when the process ends."""
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    """Not after `torch.export` has imported Triton, which would report its uncollected objects as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()
