"""Looking up how the nodes of an ONNX graph are connected."""

from collections import defaultdict

import onnx


class GraphIndex:
    """Each mapping is by the name of a value. Among the `consumers`, None stands for whoever runs the graph."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.weights = {tensor.name: tensor for tensor in graph.initializer}
        self.shapes = {name: tuple(tensor.dims) for name, tensor in self.weights.items()}
        self.producer = {name: node for node in graph.node for name in node.output}
        self.consumers: dict[str, list[onnx.NodeProto | None]] = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self.consumers[name].append(node)
        for port in (*graph.output, *graph.input):
            self.consumers[port.name].append(None)

    def output_axis(self, node: onnx.NodeProto | None) -> int | None:
        """The axis of a linear layer's weights that runs over its outputs. None for any other node."""
        if node is None or node.op_type not in ("Gemm", "MatMul") or len(self.shapes.get(node.input[1], ())) != 2:
            return None
        flags = {attribute.name: attribute.i for attribute in node.attribute}
        return None if flags.get("transA") else 1 - flags.get("transB", 0)

    def only_consumer(self, name: str) -> onnx.NodeProto | None:
        consumers = self.consumers[name]
        return consumers[0] if len(consumers) == 1 else None
