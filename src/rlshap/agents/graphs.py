"""The tuned forward pass on a CPU: an ONNX graph in ONNX Runtime, one thread a call."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime

from rlshap.agents.functions import Function

if TYPE_CHECKING:
    import onnx

DTYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}
MARGIN = 0.02  # a unit counts as silent if it stays this far below zero, relative to its range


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

    def narrowed(self, probes: np.ndarray) -> Function:
        """Drops ReLU units that stay clearly silent on all probes: often most of a trained actor's last layer."""
        import onnx
        from onnx import numpy_helper

        model = onnx.load_from_string(self.model)
        layers = list(_relu_layers(model.graph))
        if not layers:
            return self
        tensors = {tensor.name: tensor for tensor in model.graph.initializer}
        for (_, uses), peaks in zip(layers, self._peaks(model, [name for name, _ in layers], probes), strict=True):
            high, low = peaks.max(0), peaks.min(0)
            alive = np.flatnonzero((high > -MARGIN * (high - low)) | (high == high.max()))
            for name, axis in uses:
                tensors[name].CopyFrom(
                    numpy_helper.from_array(numpy_helper.to_array(tensors[name]).take(alive, axis), name)
                )
        del model.graph.value_info[:]
        return GraphFunction(model.SerializeToString(), self.shape, self.output)

    def _peaks(self, model: "onnx.ModelProto", names: list[str], probes: np.ndarray) -> list[np.ndarray]:
        """For each named tensor, the maxima over each batch of probes and the first batch's minima."""
        import onnx

        exposed = onnx.ModelProto()
        exposed.CopyFrom(model)
        exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        session = open_session(exposed.SerializeToString())
        peaks: list[list[np.ndarray]] = [[] for _ in names]
        for start in range(0, len(probes), 1024):
            for found, values in zip(peaks, session.run(names, self._feed(probes[start : start + 1024])), strict=True):
                values = values.reshape(-1, values.shape[-1])
                found.extend([values.max(0)] if start else [values.max(0), values.min(0)])
        return [np.array(found) for found in peaks]


def _relu_layers(graph: "onnx.GraphProto") -> Iterator[tuple[str, list[tuple[str, int]]]]:
    """Each linear → ReLU → linear stretch: the ReLU's input, and the (weights, axis) that index its units."""
    dims = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    maker = {name: node for node in graph.node for name in node.output}
    users: dict[str, list[Any]] = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            users[name].append(node)
    for port in (*graph.output, *graph.input):
        users[port.name].append(None)

    def units_axis(node: Any) -> int | None:
        if node is None or node.op_type not in ("Gemm", "MatMul") or len(dims.get(node.input[1], ())) != 2:
            return None
        flags = {attribute.name: attribute.i for attribute in node.attribute}
        return None if flags.get("transA") else 1 - flags.get("transB", 0)

    for relu in (node for node in graph.node if node.op_type == "Relu"):
        before, biases, private = maker.get(relu.input[0]), [], [relu.input[0], relu.output[0]]
        if before is not None and before.op_type == "Add":
            bias, product = sorted(before.input, key=lambda name: name not in dims)
            before, biases, private = maker.get(product), [bias], [*private, product]
        after = next(iter(users[relu.output[0]]), None)
        out, into = units_axis(before), units_axis(after)
        if before is None or after is None or out is None or into is None:
            continue
        uses = [(before.input[1], out), (after.input[1], 1 - into), *((b, -1) for b in (*biases, *before.input[2:]))]
        units = dims[before.input[1]][out]
        sized = all(dims.get(name) and dims[name][axis] == units for name, axis in uses)
        if sized and all(len(users[name]) == 1 for name in (*private, *(name for name, _ in uses))):
            yield relu.input[0], uses
