"""An ONNX file as a Function, at full batch speed wherever its graph allows."""

from pathlib import Path

import numpy as np
import onnx

from rlshap.errors import RlshapError, reading
from rlshap.runtime.functions import agree
from rlshap.runtime.graphs import GraphFunction, open_session

MOST_BYTES = 2**31


class OnnxFile:
    """`shape` is one observation's; `outputs` gives each output's shape for one observation, by name."""

    def __init__(self, path: Path) -> None:
        if path.stat().st_size >= MOST_BYTES:
            raise RlshapError(f"{path} is larger than the limit of {MOST_BYTES:,} bytes. Export the actor alone.")
        with reading(path, "an ONNX model"):
            self.model = onnx.load(path, format="protobuf", load_external_data=False)
            entries = (entry for tensor in self.model.graph.initializer for entry in tensor.external_data)
            for name in {entry.value for entry in entries if entry.key == "location"}:
                if not (path.parent / name).is_file():
                    raise RlshapError(f"{path} keeps its weights in {name}, which is missing. Copy that beside it.")
            onnx.load_external_data_for_model(self.model, str(path.parent))
            _drop_unused_inputs(self.model.graph)
            self.data = self.model.SerializeToString()
            session = open_session(self.data)
            inputs = session.get_inputs()
            if len(inputs) != 1:
                listed = ", ".join(f"{port.name} {port.shape}" for port in inputs)
                raise RlshapError(
                    f"{path} has {len(inputs)} inputs ({listed}). Export a graph whose only input is the "
                    "observation, or wrap this one in a function."
                )
            batch, *shape = inputs[0].shape
            if not shape or not all(isinstance(size, int) for size in shape):
                raise RlshapError(f"{path} takes shape {inputs[0].shape}. Export it as (batch, fixed sizes...).")
            self.shape, self.fixed = tuple(shape), batch if isinstance(batch, int) else None
            self.probe = np.random.default_rng(0).standard_normal((7, int(np.prod(shape))))
            self.outputs = {
                port.name: GraphFunction(self.data, self.shape, index, self.fixed or 1)(self.probe[:1])
                for index, port in enumerate(session.get_outputs())
            }

    def function(self, output: int) -> GraphFunction:
        given = GraphFunction(self.data, self.shape, output, self.fixed or 1)
        try:
            freed = GraphFunction(_free_batch(self.model, self.fixed).SerializeToString(), self.shape, output)
            if agree(freed(self.probe), given(self.probe)):
                return freed
        except Exception:  # the graph has its batch size built in
            return given
        return given if self.fixed else GraphFunction(self.data, self.shape, output)


def _drop_unused_inputs(graph: onnx.GraphProto) -> None:
    """Such as weights that are listed as inputs, and the `state_ins` that RLlib gives a feed-forward net."""
    used = {name for node in graph.node if node.op_type != "Identity" for name in node.input}
    used |= {node.input[0] for node in graph.node if node.op_type == "Identity" and node.output[0] in used}
    weights = {tensor.name for tensor in graph.initializer}
    unused = {port.name for port in graph.input} - used
    echoes = unused | {node.output[0] for node in graph.node if node.op_type == "Identity" and node.input[0] in unused}
    for items, gone in ((graph.input, unused | weights), (graph.output, echoes)):
        for item in [item for item in items if item.name in gone]:
            items.remove(item)
    for node in [node for node in graph.node if node.output[0] in echoes]:
        graph.node.remove(node)


def _free_batch(model: onnx.ModelProto, fixed: int | None) -> onnx.ModelProto:
    """Make the batch dimension symbolic, in the ports and in reshapes to a constant shape."""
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
            if len(shape) and shape[0] == fixed:
                shape[0] = 0 if -1 in shape else -1  # 0 copies the input's size
                tensor.CopyFrom(onnx.numpy_helper.from_array(shape, tensor.name))
                del node.attribute[:]
    return freed
