"""The fast forward pass on a CPU: an ONNX graph in ONNX Runtime, with one thread per call."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime

from rlshap.execution.resources import ParallelMap
from rlshap.runtime.functions import Function

if TYPE_CHECKING:
    from rlshap.runtime.operations import Work
    from rlshap.runtime.pruning import Pruner

CALL_OVERHEAD = 5000  # what mixing a row and passing it to the graph costs, in multiplications
LEAST_INPUTS_FOR_COUNTING = 1024
CACHED_ACTIVATIONS = 2**18  # of one layer, for all rows of a call
LEAST_BATCH_SIZE = 4
PRUNING_ROWS = 600  # probes per call while looking for silent units


def open_session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # only fatal errors
    options.enable_mem_pattern = False  # it would plan anew for every batch size
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _input_dtype(session: onnxruntime.InferenceSession) -> np.dtype:
    name = session.get_inputs()[0].type.removeprefix("tensor(").removesuffix(")")
    return np.dtype("float32" if name == "float" else name)


def _has_operator(model: bytes, name: str) -> bool:
    """This looks for the field `op_type` in the bytes, because importing onnx would slow down every worker."""
    return b"\x22" + bytes([len(name)]) + name.encode() in model


class GraphFunction(Function):
    """A graph with one output, and one input of floats with the shape (batch, *shape).

    `fixed_batch` is the number of rows that the graph must be given at a time, if it cannot take any.
    """

    def __init__(self, model: bytes, shape: tuple[int, ...], fixed_batch: int | None = None) -> None:
        if _has_operator(model, "Conv") and _has_operator(model, "Elu"):
            from rlshap.runtime.operations import with_faster_elu

            model = with_faster_elu(model)
        self.model = model
        self.shape = shape
        self.fixed_batch = fixed_batch
        self.session = open_session(model)
        self._input_dtype = _input_dtype(self.session)
        self._input_name = self.session.get_inputs()[0].name

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphFunction, (self.model, self.shape, self.fixed_batch)

    @property
    def dtype(self) -> type[np.floating]:
        return self._input_dtype.type

    @property
    def cost(self) -> int:
        """Each float32 weight takes one multiplication, unless it is used at many places, as in a convolution."""
        return CALL_OVERHEAD + max(len(self.model) // 4, self._work.multiplications if self._work else 0)

    @property
    def batch_size(self) -> int:
        if self._work is None or self.fixed_batch:
            return super().batch_size
        return int(np.clip(CACHED_ACTIVATIONS // self._work.largest_output, LEAST_BATCH_SIZE, super().batch_size))

    @cached_property
    def _work(self) -> Work | None:
        """None for a few inputs and no convolution, where the layers are taken to be plain ones."""
        if math.prod(self.shape) < LEAST_INPUTS_FOR_COUNTING and not _has_operator(self.model, "Conv"):
            return None
        from rlshap.runtime.operations import count_work

        n_rows = self.fixed_batch or 1
        feed = self.feed(np.zeros((n_rows, *self.shape)))
        return count_work(self.model, lambda model: open_session(model).run(None, feed), n_rows)

    def shuffled(self, rng: np.random.Generator) -> Function | None:
        from rlshap.runtime.operations import with_shuffled_weights

        model = with_shuffled_weights(self.model, rng)
        return None if model is None else GraphFunction(model, self.shape, self.fixed_batch)

    @cached_property
    def prunable(self) -> bool:
        return b"Relu" in self.model and self.fixed_batch is None

    def feed(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {self._input_name: np.ascontiguousarray(rows, self._input_dtype).reshape(-1, *self.shape)}

    def raw_output(self, rows: np.ndarray) -> np.ndarray:
        """The output of one call, in the shape that the graph gives it."""
        return self.session.run(None, self.feed(rows))[0]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        size = self.fixed_batch
        if size is None:
            return self.raw_output(rows).reshape(len(rows), -1)
        padded = np.pad(rows, ((0, -len(rows) % size), (0, 0)), mode="edge")
        outputs = [self.raw_output(batch).reshape(size, -1) for batch in padded.reshape(-1, size, rows.shape[1])]
        return np.concatenate(outputs)[: len(rows)]

    def pruned(self, probes: np.ndarray, parallel_map: ParallelMap = map) -> Function:
        """Without the ReLU units that stay silent on all probes."""
        feeds = [self.feed(batch) for batch in np.array_split(probes, 1 + len(probes) // PRUNING_ROWS)]
        model = self._pruner.without_silent_units(feeds, parallel_map)
        return GraphFunction(model, self.shape) if model else self

    def rounded(self, examples: np.ndarray) -> Function | None:
        from rlshap.runtime.bfloat16 import in_bfloat16

        return in_bfloat16(self, examples)

    @cached_property
    def _pruner(self) -> Pruner:
        from rlshap.runtime.pruning import Pruner

        return Pruner(self.model, open_session)
