"""Cutting ReLU units that never fire out of an ONNX graph."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from rlshap.execution.resources import Spread

BLOCK = 8  # units that a matrix product computes at once: those nearest to firing fill up the last block
SPARE = 2  # of these are kept in any case


class Narrower:
    def __init__(self, model: bytes, open_session: Callable[[bytes], Any]) -> None:
        self.model = onnx.load_from_string(model)
        self.layers = dict(_relu_layers(self.model.graph))
        exposed = onnx.ModelProto()
        exposed.CopyFrom(self.model)
        exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self.layers)
        self.session = open_session(exposed.SerializeToString()) if self.layers else None

    def without_silent_units(self, feeds: list[dict[str, np.ndarray]], spread: Spread) -> bytes | None:
        """A graph with the same outputs for these inputs; None if it would be no smaller."""
        if (session := self.session) is None:
            return None

        def peaks(feed: dict[str, np.ndarray]) -> list[np.ndarray]:
            return [units.reshape(-1, units.shape[-1]).max(0) for units in session.run(list(self.layers), feed)]

        narrow, changed = onnx.ModelProto(), False
        narrow.CopyFrom(self.model)
        del narrow.graph.value_info[:]
        tensors = {tensor.name: tensor for tensor in narrow.graph.initializer}
        for uses, found in zip(self.layers.values(), zip(*spread(peaks, feeds), strict=True), strict=True):
            high = np.nan_to_num(np.max(found, axis=0), nan=np.inf)
            count = -(-(int((high > 0).sum()) + SPARE) // BLOCK) * BLOCK
            for name, axis in uses if count < len(high) else ():
                kept = numpy_helper.to_array(tensors[name]).take(np.sort(np.argsort(-high)[:count]), axis)
                tensors[name].CopyFrom(numpy_helper.from_array(kept, name))
                changed = True
        return narrow.SerializeToString() if changed else None


def _relu_layers(graph: onnx.GraphProto) -> Iterator[tuple[str, list[tuple[str, int]]]]:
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
