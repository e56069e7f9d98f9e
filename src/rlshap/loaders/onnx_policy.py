"""An ONNX file as a policy, at full batch speed wherever its graph allows."""

import math
from pathlib import Path

import numpy as np
import onnx

from rlshap.errors import RlshapError
from rlshap.file_kinds import FileKind, kind_of, reading
from rlshap.loaders.bare import PROBE_ROWS, BarePolicy
from rlshap.loaders.outputs import RawPolicy, Selection
from rlshap.runs.files import sha256
from rlshap.runtime.functions import Function, Reordered, agree, policy_errors
from rlshap.runtime.graphs import GraphFunction, input_dtype, open_session
from rlshap.spaces.layout import Layout, Part, channel_move

MOST_BYTES = 2**31


class OnnxPolicy(BarePolicy):
    """`shape` is that of one observation. `fixed_batch` is the batch size that the graph declares, if any."""

    algorithm = "ONNX"

    def __init__(self, path: Path) -> None:
        if path.stat().st_size >= MOST_BYTES:
            raise RlshapError(f"{path} is larger than the limit of {MOST_BYTES:,} bytes. Export the actor alone.")
        self.path = path
        with reading(path, "an ONNX model", FileKind.PROTOBUF):
            self.model = _read_model(path)
            self.serialised = self.model.SerializeToString()
            session = open_session(self.serialised)
        inputs = session.get_inputs()
        if len(inputs) != 1:
            listed = ", ".join(f"{port.name} {port.shape}" for port in inputs)
            raise RlshapError(
                f"{path} has {len(inputs)} inputs ({listed}). Export a graph whose only input is the observation, "
                "or wrap this one in a function."
            )
        self.input_dtype = input_dtype(session)
        batch, *shape = inputs[0].shape or [None]
        takes_one_index = not shape and self.input_dtype.kind in "iu"
        if not takes_one_index and not (shape and all(isinstance(size, int) for size in shape)):
            raise RlshapError(f"{path} takes shape {inputs[0].shape}. Export it with the shape (batch, fixed sizes).")
        self.shape = tuple(shape)
        self.fixed_batch = batch if isinstance(batch, int) else None
        self.output_names = [port.name for port in session.get_outputs()]

    def own_inputs(self) -> tuple[Layout, np.ndarray]:
        rows = np.random.default_rng(0).standard_normal((PROBE_ROWS, math.prod(self.shape)))
        if self.input_dtype.kind == "f":
            return Layout.of([Part((), self.shape)]), rows
        return Layout.of([Part((), self.shape, self.input_dtype)]), (rows > 0).astype(float)

    def identity(self, function: Function, probe: np.ndarray) -> object:
        return sha256(self.path)

    def adapt(self, layout: Layout, probe: np.ndarray, selection: Selection, one_row: bool) -> RawPolicy:
        columns = self._input_columns(layout)
        rows = probe if columns is None else probe[:, columns]
        size = self.fixed_batch or 1
        as_exported = [
            GraphFunction(self.serialised, self.shape, index, size) for index in range(len(self.output_names))
        ]
        with policy_errors(probe):
            one_batch = np.resize(rows, (size, rows.shape[1]))
            outputs = {
                name: graph.raw_output(one_batch) for name, graph in zip(self.output_names, as_exported, strict=True)
            }
        name = selection.key(outputs)
        function: Function = as_exported[self.output_names.index(name)]
        if not one_row:
            function = self._batched(as_exported[self.output_names.index(name)], rows)
        if columns is not None:
            function = Reordered(function, columns)
        shape = outputs[name].shape[1:] if outputs[name].shape[:1] == (size,) else (outputs[name].size // size,)
        return RawPolicy(function, shape, selection.remainder(outputs))

    def _input_columns(self, layout: Layout) -> np.ndarray | None:
        """Which column of a row each of the graph's inputs takes, or None if they are in the same order."""
        if layout.width != math.prod(self.shape):
            raise RlshapError(
                f"{self.path.name} takes {math.prod(self.shape)} inputs, but the environment gives {layout.width}. "
                "Name the environment and the wrappers that it was trained on."
            )
        positions = np.arange(layout.width).reshape(layout.parts[0].shape if len(layout.parts) == 1 else -1)
        if axes := channel_move(positions.shape, self.shape):
            return positions.transpose(axes).ravel()
        given = positions.squeeze().shape
        wanted = tuple(size for size in self.shape if size != 1)
        if len(given) > 1 and len(wanted) > 1 and given != wanted:
            raise RlshapError(
                f"{self.path.name} takes shape {self.shape}, but the environment gives {positions.shape}. "
                "Give a factory that wraps the environment as it was in training."
            )
        return None

    def _batched(self, as_exported: GraphFunction, rows: np.ndarray) -> GraphFunction:
        """The graph for batches of any size, if that gives the same outputs."""
        try:
            model = _with_free_batch(self.model, self.fixed_batch).SerializeToString()
            batched = GraphFunction(model, self.shape, as_exported.output)
            return batched if agree(batched(rows), as_exported(rows)) else as_exported
        except Exception:  # the graph has its batch size built in
            return as_exported


def _read_model(path: Path) -> onnx.ModelProto:
    if kind_of(path) is not FileKind.PROTOBUF:
        raise ValueError("it does not start as an ONNX model does")
    model = onnx.load(path, format="protobuf", load_external_data=False)
    entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
    for name in {entry.value for entry in entries if entry.key == "location"}:
        if not (path.parent / name).is_file():
            raise RlshapError(f"{path} keeps its weights in {name}, which is missing. Copy that beside it.")
    onnx.load_external_data_for_model(model, str(path.parent))
    _drop_unused_inputs(model.graph)
    return model


def _drop_unused_inputs(graph: onnx.GraphProto) -> None:
    """Such as weights that are listed as inputs, and the `state_ins` that RLlib gives a feed-forward network."""
    identities = [node for node in graph.node if node.op_type == "Identity"]
    used = {name for node in graph.node if node.op_type != "Identity" for name in node.input}
    used |= {node.input[0] for node in identities if node.output[0] in used}
    unused = {port.name for port in graph.input} - used
    weights = {tensor.name for tensor in graph.initializer}
    passed_through = unused | {node.output[0] for node in identities if node.input[0] in unused}
    for port in [port for port in graph.input if port.name in unused | weights]:
        graph.input.remove(port)
    for port in [port for port in graph.output if port.name in passed_through]:
        graph.output.remove(port)
    for node in [node for node in identities if node.output[0] in passed_through]:
        graph.node.remove(node)


def _with_free_batch(model: onnx.ModelProto, fixed_batch: int | None) -> onnx.ModelProto:
    """A copy whose batch dimension is symbolic, in its ports and in reshapes to a constant shape."""
    freed = onnx.ModelProto()
    freed.CopyFrom(model)
    graph = freed.graph
    del graph.value_info[:]
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    for port in graph.output:
        port.type.tensor_type.ClearField("shape")
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    for node in graph.node:
        if node.op_type == "Reshape" and (tensor := constants.get(node.input[1])):
            shape = onnx.numpy_helper.to_array(tensor).copy()
            if len(shape) and shape[0] == fixed_batch:
                shape[0] = 0 if -1 in shape else -1  # 0 copies the input's size
                tensor.CopyFrom(onnx.numpy_helper.from_array(shape, tensor.name))
                del node.attribute[:]
    return freed
