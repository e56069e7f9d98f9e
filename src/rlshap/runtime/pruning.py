"""Removing from an ONNX graph the ReLU units that never fire. In a trained actor these are often most of a layer."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import InferenceSession

from rlshap.execution.resources import ParallelMap
from rlshap.runtime.graph_index import GraphIndex

UNITS_PER_BLOCK = 8  # a matrix product computes this many at once, so those nearest to firing fill the last block
SPARE_UNITS = 2  # this many of the silent units are kept in any case

Feed = dict[str, np.ndarray]


class UnitAxis(NamedTuple):
    """An axis of a weight tensor that has one entry per unit of a layer."""

    tensor: str
    axis: int


class Pruner:
    def __init__(self, model: bytes, open_session: Callable[[bytes], InferenceSession]) -> None:
        self.model = onnx.load_from_string(model)
        self.layers = dict(_relu_layers(self.model.graph))
        exposed = onnx.ModelProto()
        exposed.CopyFrom(self.model)
        exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self.layers)
        self.session = open_session(exposed.SerializeToString()) if self.layers else None

    def without_silent_units(self, feeds: list[Feed], parallel_map: ParallelMap) -> bytes | None:
        """A graph with the same outputs for these inputs, or None if it would be no smaller."""
        if not self.layers or not self._may_shrink(feeds[0]):
            return None
        pruned = onnx.ModelProto()
        pruned.CopyFrom(self.model)
        del pruned.graph.value_info[:]
        tensors = {tensor.name: tensor for tensor in pruned.graph.initializer}
        changed = False
        peaks_by_layer = zip(*parallel_map(self._peak_activations, feeds), strict=True)
        for unit_axes, peaks_by_feed in zip(self.layers.values(), peaks_by_layer, strict=True):
            peaks = np.nan_to_num(np.max(peaks_by_feed, axis=0), nan=np.inf)
            n_kept = _units_to_keep(peaks)
            if n_kept >= len(peaks):
                continue
            kept = np.sort(np.argsort(-peaks)[:n_kept])
            for name, axis in unit_axes:
                weights = numpy_helper.to_array(tensors[name]).take(kept, axis)
                tensors[name].CopyFrom(numpy_helper.from_array(weights, name))
            changed = True
        return pruned.SerializeToString() if changed else None

    def _may_shrink(self, feed: Feed) -> bool:
        """A few inputs are enough to show that nearly all units fire, as they do in many PPO actors."""
        peaks_by_layer = self._peak_activations(feed)
        return any(_units_to_keep(peaks) < len(peaks) for peaks in peaks_by_layer)

    def _peak_activations(self, feed: Feed) -> list[np.ndarray]:
        """For each layer, the largest input that each of its units gets."""
        assert self.session is not None
        return [units.reshape(-1, units.shape[-1]).max(0) for units in self.session.run(list(self.layers), feed)]


def _units_to_keep(peaks: np.ndarray) -> int:
    return math.ceil(((peaks > 0).sum() + SPARE_UNITS) / UNITS_PER_BLOCK) * UNITS_PER_BLOCK


def _relu_layers(graph: onnx.GraphProto) -> Iterator[tuple[str, list[UnitAxis]]]:
    """For each ReLU between two linear layers, the name of its input and the weights that belong to its units."""
    index = GraphIndex(graph)
    shapes, producer, consumers = index.shapes, index.producer, index.consumers
    for relu in (node for node in graph.node if node.op_type == "Relu"):
        intermediates = [relu.input[0], relu.output[0]]
        before = producer.get(relu.input[0])
        after = next(iter(consumers[relu.output[0]]), None)
        biases = []
        if before is not None and before.op_type == "Add":  # a MatMul's bias is a node of its own
            bias, product = sorted(before.input, key=lambda name: name not in shapes)
            biases.append(bias)
            intermediates.append(product)
            before = producer.get(product)
        axis_before = index.output_axis(before)
        axis_after = index.output_axis(after)
        if before is None or after is None or axis_before is None or axis_after is None:
            continue
        unit_axes = [UnitAxis(before.input[1], axis_before), UnitAxis(after.input[1], 1 - axis_after)]
        unit_axes += [UnitAxis(bias, -1) for bias in (*biases, *before.input[2:])]
        n_units = shapes[before.input[1]][axis_before]
        one_entry_per_unit = all(shapes.get(name) and shapes[name][axis] == n_units for name, axis in unit_axes)
        touched = [*intermediates, *(name for name, _ in unit_axes)]
        if one_entry_per_unit and all(len(consumers[name]) == 1 for name in touched):
            yield relu.input[0], unit_axes
