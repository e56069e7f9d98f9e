"""A policy as a function from rows to outputs, whatever computes it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rlshap.errors import RlshapError
from rlshap.execution.resources import ParallelMap, thread_map

if TYPE_CHECKING:
    import torch

TensorFunction = Callable[["torch.Tensor"], "torch.Tensor"]
MOST_ENTRIES_PER_CALL = 2**20  # of the rows, which gives images smaller batches
WORTH_THREADS = 1.5e7  # multiplications in a call, from which on several threads are faster than one


class Function(ABC):
    """Maps a NumPy array (row, input) to one of shape (row, output)."""

    @abstractmethod
    def __call__(self, rows: np.ndarray) -> np.ndarray: ...

    @property
    def dtype(self) -> type[np.floating] | None:
        """The float type that it takes its rows in, or None if it takes any."""
        return None

    @property
    def batch_size(self) -> int:
        """The number of rows per call at which a layer's activations still fit in the processor's cache."""
        return 2048

    @property
    def thread_safe(self) -> bool:
        return True

    @property
    def cost(self) -> int:
        """Roughly how many multiplications a row takes. It steers the sampling, so it must not come from a clock."""
        return 50_000

    @property
    def prunable(self) -> bool:
        """Whether `pruned` can give a cheaper function."""
        return False

    def pruned(self, probes: np.ndarray, parallel_map: ParallelMap = map) -> Function:
        """A cheaper function that has the same outputs on the rows `probes`."""
        return self

    def rounded(self, examples: np.ndarray) -> Function | None:
        """A faster function for rows like these, which multiplies with fewer bits. None if this processor has none."""
        return None

    def shuffled(self, rng: np.random.Generator) -> Function | None:
        """The same network with the weights of each layer shuffled, or None if its weights are not known."""
        return None

    def tune(self, rows: np.ndarray) -> None:  # noqa: B027
        """Prepare a faster forward pass, and keep it only if it agrees with the original on these rows."""

    def on_gpu(self, device: torch.device) -> TensorFunction | None:
        """The same function on tensors of this device, or None if it runs on the CPU only."""
        return None

    def in_batches(self, rows: np.ndarray) -> np.ndarray:
        """The outputs for any number of rows. The function may change its argument, or reuse its result."""
        threaded = self.thread_safe and len(rows) > 1 and len(rows) * self.cost > WORTH_THREADS
        batch_size = max(1, min(self.batch_size, MOST_ENTRIES_PER_CALL // rows.shape[1]))
        n_batches = max(math.ceil(len(rows) / batch_size), 2 if threaded else 1)
        dtype = np.float32 if rows.dtype == np.uint8 else rows.dtype
        apply: ParallelMap = thread_map if threaded else map
        return np.concatenate(
            list(apply(lambda batch: self(batch.astype(dtype)).copy(), np.array_split(rows, n_batches)))
        )


class PythonFunction(Function):
    """A user's callable. It is never called from two threads, and its exceptions become messages."""

    def __init__(self, call: Callable[[np.ndarray], np.ndarray]) -> None:
        self.call = call

    @property
    def batch_size(self) -> int:
        return 4096

    @property
    def thread_safe(self) -> bool:
        return False

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        with policy_errors(rows):
            return self.call(rows)


class PolicyError(RlshapError):
    """The user's policy raised an exception."""


@contextmanager
def policy_errors(rows: np.ndarray) -> Iterator[None]:
    """Turn an exception of the user's policy on these rows into a message."""
    try:
        yield
    except RlshapError:
        raise
    except Exception as error:
        remedy = "Check that these are the observations that it was made for."
        if isinstance(error, NotImplementedError):
            remedy = "Wrap it in a module whose forward method maps observations to actions."
        if isinstance(error, MemoryError):
            remedy = "Memory ran out: close other programs, or pass --one-row (one_row=True)."
        raise PolicyError(
            f"The policy raised {type(error).__name__} on {len(rows)} observations of {rows.shape[1]} inputs: "
            f"{error}. {remedy}"
        ) from error


@dataclass
class FunctionWrapper(Function):
    """Cheap work before or after another function, which decides how the whole may be run."""

    inner: Function

    def inner_rows(self, rows: Any) -> Any:
        """What `inner` is given, for an array or a tensor of rows."""
        return rows

    @property
    def dtype(self) -> type[np.floating] | None:
        return self.inner.dtype

    @property
    def batch_size(self) -> int:
        return self.inner.batch_size

    @property
    def thread_safe(self) -> bool:
        return self.inner.thread_safe

    @property
    def cost(self) -> int:
        return self.inner.cost

    @property
    def prunable(self) -> bool:
        return self.inner.prunable

    def pruned(self, probes: np.ndarray, parallel_map: ParallelMap = map) -> Function:
        return replace(self, inner=self.inner.pruned(self.inner_rows(probes), parallel_map))

    def rounded(self, examples: np.ndarray) -> Function | None:
        inner = self.inner.rounded(self.inner_rows(examples))
        return None if inner is None else replace(self, inner=inner)

    def shuffled(self, rng: np.random.Generator) -> Function | None:
        inner = self.inner.shuffled(rng)
        return None if inner is None else replace(self, inner=inner)

    def tune(self, rows: np.ndarray) -> None:
        self.inner.tune(self.inner_rows(rows))


@dataclass
class Postprocessed(FunctionWrapper):
    """`inner` followed by `step`, which must work on arrays and on tensors."""

    step: Callable[[Any], Any]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.step(self.inner(rows))

    def on_gpu(self, device: torch.device) -> TensorFunction | None:
        inner = self.inner.on_gpu(device)
        if inner is None:
            return None
        return lambda rows: self.step(inner(rows))


@dataclass
class Reordered(FunctionWrapper):
    """`inner`, which takes its inputs in another order: its input i is the column `columns[i]`."""

    columns: np.ndarray

    def inner_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows.take(self.columns, axis=1)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.inner(self.inner_rows(rows))


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays (row, output) differ only by float32 rounding. Each output is judged by its own size."""
    if first.shape != second.shape:
        return False
    finite = np.nan_to_num(second.astype(float), posinf=0, neginf=0)
    size = np.abs(finite).max(0)
    # An output that is large but moves little, such as 3,000 ± 1 rpm, gets a narrower tolerance than its size gives.
    tolerance = np.clip(0.02 * np.ptp(finite, axis=0), 3e-5 * size, 2e-4 * size)
    near_zero = 2e-6 * min(size.max(), 1) + 1e-12
    return bool(np.isclose(first, second, rtol=0, atol=tolerance + near_zero).all())
