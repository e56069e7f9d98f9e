"""The tuned forward pass on a CPU: an ONNX graph in ONNX Runtime, one thread a call."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime

from rlshap.execution.resources import Spread
from rlshap.runtime.functions import Function

if TYPE_CHECKING:
    from rlshap.runtime.narrowing import Narrower

DTYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}


def open_session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_mem_pattern = False  # it would plan anew for every batch size
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class GraphFunction(Function):
    """A graph with one input, of shape (batch, *shape). `output` is the place of the output to return."""

    def __init__(self, model: bytes, shape: tuple[int, ...], output: int = 0, rows_a_call: int | None = None) -> None:
        self.model, self.shape, self.output, self.rows_a_call = model, shape, output, rows_a_call
        self.dtype = DTYPES.get(self.session.get_inputs()[0].type, np.float32)  # type: ignore[assignment]
        self.narrows = b"Relu" in model and rows_a_call is None

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphFunction, (self.model, self.shape, self.output, self.rows_a_call)

    @property
    def effort(self) -> int:
        return 5000 + len(self.model) // 4

    @cached_property
    def session(self) -> onnxruntime.InferenceSession:
        return open_session(self.model)

    @cached_property
    def _names(self) -> tuple[str, list[str]]:
        return self.session.get_inputs()[0].name, [self.session.get_outputs()[self.output].name]

    def _feed(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {self._names[0]: np.ascontiguousarray(rows, self.dtype).reshape(-1, *self.shape)}

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if (size := self.rows_a_call) is None:
            return self.session.run(self._names[1], self._feed(rows))[0].reshape(len(rows), -1)
        padded = np.pad(rows, ((0, -len(rows) % size), (0, 0)), mode="edge").reshape(-1, size, rows.shape[1])
        outputs = [self.session.run(self._names[1], self._feed(part))[0].reshape(size, -1) for part in padded]
        return np.concatenate(outputs)[: len(rows)]

    def narrowed(self, probes: np.ndarray, spread: Spread = map) -> Function:
        """Drops ReLU units that stay silent on all probes: often most of a trained actor's last layer."""
        feeds = [self._feed(part) for part in np.array_split(probes, 1 + len(probes) // 600)]
        narrow = self._narrower.without_silent_units(feeds, spread)
        return GraphFunction(narrow, self.shape, self.output) if narrow else self

    @cached_property
    def _narrower(self) -> "Narrower":
        from rlshap.runtime.narrowing import Narrower

        return Narrower(self.model, open_session)
