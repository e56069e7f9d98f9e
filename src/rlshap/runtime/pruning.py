"""Removing from an ONNX graph the ReLU units that never fire. In a trained actor these are often most of a layer."""

import math
from collections.abc import Callable, Iterator
from functools import partial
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
ByLayer = dict[str, np.ndarray]
"""A layer goes by the name of its ReLU's input."""


class UnitAxis(NamedTuple):
    """An axis of a weight tensor that has one entry per unit of a layer."""

    tensor: str
    axis: int


class Pruner:
    """A unit's peak is the largest input that it gets. It is silent if that is not positive."""

    def __init__(self, model: bytes, open_session: Callable[[bytes], InferenceSession]) -> None:
        self.model = onnx.load_from_string(model)
        self.layers = dict(_relu_layers(self.model.graph))
        self.open_session = open_session
        self.session = self._session_with({}) if self.layers else None

    def without_silent_units(self, feeds: list[Feed], parallel_map: ParallelMap) -> bytes | None:
        """A graph with the same outputs for these inputs, or None if it would be no smaller."""
        if self.session is None:
            return None
        peaks = self._peaks(self.session, feeds[0])
        # A few inputs are enough to show that nearly all units fire, as they do in many PPO actors.
        if _kept_units(peaks) and len(feeds) > 1:
            self._raise_peaks(peaks, feeds[1:], parallel_map)
        kept = _kept_units(peaks)
        return self._with_units(kept).SerializeToString() if kept else None

    def _raise_peaks(self, peaks: ByLayer, feeds: list[Feed], parallel_map: ParallelMap) -> None:
        """No other layer reads the last one, so only those of its units are computed that have been silent so far."""
        last = next(reversed(self.layers))
        watched = {last: np.argsort(peaks[last])[: max(1, np.sum(peaks[last] <= 0))]}
        for found in parallel_map(partial(self._peaks, self._session_with(watched)), feeds):
            for layer, new_peaks in found.items():
                units = watched.get(layer, slice(None))
                peaks[layer][units] = np.maximum(peaks[layer][units], new_peaks)

    def _peaks(self, session: InferenceSession, feed: Feed) -> ByLayer:
        inputs = zip(self.layers, session.run(list(self.layers), feed), strict=True)
        return {layer: np.nan_to_num(own.reshape(-1, own.shape[-1]).max(0), nan=np.inf) for layer, own in inputs}

    def _session_with(self, units: ByLayer) -> InferenceSession:
        """It also gives out the input of each layer's ReLU."""
        model = self._with_units(units)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self.layers)
        return self.open_session(model.SerializeToString())

    def _with_units(self, units: ByLayer) -> onnx.ModelProto:
        """A copy of the model, in which these layers have only these units."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        del model.graph.value_info[:]
        tensors = {tensor.name: tensor for tensor in model.graph.initializer}
        for layer, kept in units.items():
            for name, axis in self.layers[layer]:
                weights = numpy_helper.to_array(tensors[name]).take(kept, axis)
                tensors[name].CopyFrom(numpy_helper.from_array(weights, name))
        return model


def _kept_units(peaks: ByLayer) -> ByLayer:
    """For each layer that would shrink."""
    kept = {layer: np.sort(np.argsort(-own)[: _units_to_keep(own)]) for layer, own in peaks.items()}
    return {layer: units for layer, units in kept.items() if len(units) < len(peaks[layer])}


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
