"""Cutting an ONNX graph into its largest run of dense layers, and what comes before and after that."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rlshap.runtime.graph_index import GraphIndex

ACTIVATIONS = ("Relu", "Tanh", "Elu", "Swish")  # most exporters write the last as x · sigmoid(x)


class DenseLayer(NamedTuple):
    """`weight` is (output, input), and `activation` one of ACTIVATIONS or None. The names are of its values."""

    weight: np.ndarray
    bias: np.ndarray
    sum_name: str
    activation: str | None
    output_name: str


class CutGraph(NamedTuple):
    """`before` gives the layers' input. `after` takes their output, and the whole graph's input too."""

    before: bytes
    layers: list[DenseLayer]
    after: bytes


def n_weights(layers: list[DenseLayer]) -> int:
    return sum(layer.weight.size for layer in layers)


def cut_at_dense_layers(model: bytes) -> CutGraph | None:
    """None if there are no such layers. The last one's activation is left to `after`."""
    proto = onnx.load_from_string(model)
    graph = proto.graph
    if any(attribute.type == attribute.GRAPH for node in graph.node for attribute in node.attribute):
        return None  # a branch or a loop reads values that its inputs do not list
    index = GraphIndex(graph)
    runs = [(node.input[0], layers) for node in graph.node if (layers := _layers_from(node, index))]
    if not runs:
        return None
    start, layers = max(runs, key=lambda run: n_weights(run[1]))
    layers[-1] = layers[-1]._replace(activation=None, output_name=layers[-1].sum_name)
    given = helper.make_tensor_value_info(layers[-1].output_name, onnx.TensorProto.FLOAT, None)
    return CutGraph(_part(proto, start, []), layers, _part(proto, graph.output[0].name, [given]))


def _layers_from(first: onnx.NodeProto, index: GraphIndex) -> list[DenseLayer]:
    """Those that follow each other from this node on, with nothing else reading what lies between them."""
    layers = []
    node: onnx.NodeProto | None = first
    while node is not None and (layer := _layer_at(node, index)):
        layers.append(layer)
        node = index.only_consumer(layer.output_name)
    return layers


def _layer_at(node: onnx.NodeProto, index: GraphIndex) -> DenseLayer | None:
    axis = index.output_axis(node)
    if axis is None or not _is_unscaled(node):
        return None
    weight = np.moveaxis(numpy_helper.to_array(index.weights[node.input[1]]), axis, 0)
    result = node.output[0]
    biases = [name for name in node.input[2:] if name]
    following = index.only_consumer(result)
    if following is not None and following.op_type == "Add" and set(following.input) & set(index.weights):
        biases += [name for name in following.input if name != result]  # a MatMul's bias is a node of its own
        result = following.output[0]
    if weight.dtype != np.float32 or any(index.shapes.get(name) != (len(weight),) for name in biases):
        return None
    bias = sum((numpy_helper.to_array(index.weights[name]) for name in biases), np.zeros(len(weight), np.float32))
    return DenseLayer(weight, bias, result, *_activation_of(result, index))


def _activation_of(value: str, index: GraphIndex) -> tuple[str | None, str]:
    """The kind of activation that alone reads this value, and the name of its output."""
    match index.consumers[value]:
        case [onnx.NodeProto() as node] if node.op_type in ACTIVATIONS and _is_unscaled(node):
            return node.op_type, node.output[0]
        case [onnx.NodeProto(op_type="Sigmoid") as gate, onnx.NodeProto(op_type="Mul") as product]:
            if index.only_consumer(gate.output[0]) is product:
                return "Swish", product.output[0]
    return None, value


def _is_unscaled(node: onnx.NodeProto) -> bool:
    return all(attribute.f == 1 for attribute in node.attribute if attribute.name in ("alpha", "beta"))


def _part(model: onnx.ModelProto, result: str, given: list[onnx.ValueInfoProto]) -> bytes:
    """The graph that computes `result` from the model's input and the `given` values."""
    graph = model.graph
    known = {value.name for value in given}
    needed = {result}
    nodes = [helper.make_node("Identity", [result], [f"{result} returned"])]
    for node in reversed(graph.node):
        if needed.intersection(node.output) - known:
            nodes.append(node)
            needed.update(node.input)
    weights = [tensor for tensor in graph.initializer if tensor.name in needed]
    all_weights = {tensor.name for tensor in graph.initializer}
    inputs = [port for port in graph.input if port.name not in all_weights]
    outputs = [onnx.ValueInfoProto(name=nodes[0].output[0])]
    part = helper.make_graph(nodes[::-1], graph.name, [*inputs, *given], outputs, weights)
    part.sparse_initializer.extend(graph.sparse_initializer)
    options = {"opset_imports": model.opset_import, "functions": model.functions}
    return helper.make_model(part, ir_version=max(4, model.ir_version), **options).SerializeToString()
