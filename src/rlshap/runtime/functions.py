"""A policy as a function from rows to outputs, whatever computes it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from rlshap.errors import RlshapError
from rlshap.execution.resources import Spread, on_threads

if TYPE_CHECKING:
    import torch


class Function(ABC):
    """Maps a NumPy array (row, input) to one of (row, output)."""

    dtype: type[np.floating] | None = None  # what it computes in; None if it follows its input
    batch = 2048  # rows a call, such that a layer's activations stay in the cache
    thread_safe = True
    narrows = False  # whether `narrowed` can do anything

    @abstractmethod
    def __call__(self, rows: np.ndarray) -> np.ndarray: ...

    @property
    def effort(self) -> int:
        """Roughly what a row costs, in multiplications. It is never timed, because it steers the sampling."""
        return 50_000

    def tune(self, rows: np.ndarray) -> None:  # noqa: B027
        """Prepare a faster forward pass, and keep it only if it agrees with the original on these rows."""

    def narrowed(self, probes: np.ndarray, spread: Spread = map) -> "Function":
        """A cheaper function with the same outputs on the probes."""
        return self

    def on_gpu(self, device: "torch.device") -> "Callable[[torch.Tensor], torch.Tensor] | None":
        return None

    def in_batches(self, rows: np.ndarray) -> np.ndarray:
        worth_threads = self.thread_safe and len(rows) * self.effort > 1.5e7
        parts = np.array_split(rows, max(-(-len(rows) // self.batch), min(len(rows), 2) * worth_threads))
        spread: Spread = on_threads if worth_threads else map
        return np.concatenate(list(spread(lambda part: self(part.copy()).copy(), parts)))


class PythonFunction(Function):
    """A user's callable. It is never called from two threads, and its exceptions become messages."""

    batch = 4096
    thread_safe = False

    def __init__(self, call: Callable[[np.ndarray], np.ndarray]) -> None:
        self.call = call

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        with blaming_the_policy(rows):
            return self.call(rows)


@contextmanager
def blaming_the_policy(rows: np.ndarray) -> Iterator[None]:
    try:
        yield
    except RlshapError:
        raise
    except Exception as error:
        remedy = "Check that these are the observations it was made for."
        if isinstance(error, NotImplementedError):
            remedy = "Wrap it in a module whose forward method maps observations to actions."
        raise RlshapError(
            f"The policy raised {type(error).__name__} on {len(rows)} observations of {rows.shape[1]} inputs: "
            f"{error}. {remedy}"
        ) from error


@dataclass
class Around(Function):
    """Cheap work around another function, which decides how it may be run."""

    inner: Function

    def __post_init__(self) -> None:
        self.dtype, self.batch = self.inner.dtype, self.inner.batch

    @property
    def thread_safe(self) -> bool:  # type: ignore[override]
        return self.inner.thread_safe

    @property
    def narrows(self) -> bool:  # type: ignore[override]
        return self.inner.narrows

    @property
    def effort(self) -> int:
        return self.inner.effort

    def inner_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def tune(self, rows: np.ndarray) -> None:
        self.inner.tune(self.inner_rows(rows))

    def narrowed(self, probes: np.ndarray, spread: Spread = map) -> Function:
        return replace(self, inner=self.inner.narrowed(self.inner_rows(probes), spread))


@dataclass
class Finished(Around):
    """A function, then `finish`: indexing and clipping that work on arrays and on tensors."""

    finish: Callable[[Any], Any]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.finish(self.inner(rows))

    def on_gpu(self, device: "torch.device") -> "Callable[[torch.Tensor], torch.Tensor] | None":
        inner = self.inner.on_gpu(device)
        return None if inner is None else lambda rows: self.finish(inner(rows))


def agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Equal but for float32 rounding, judged for each output by its own size."""
    if first.shape != second.shape:
        return False
    size = np.abs(second).max(0)
    return bool(np.allclose(first, second, rtol=0, atol=2e-4 * size + 2e-6 * size.max() + 1e-12))
