"""A graph whose dense layers multiply in bfloat16, which is nearly twice as fast on processors that have it.

bfloat16 keeps 8 bits of each weight and activation. Sums stay in float32. ONNX Runtime has no such products on x86, so
they run in oneDNN, through the operators that `torch.compile` uses for them.
"""

from collections.abc import Mapping
from functools import cache

import numpy as np
import torch
from torch import Tensor

from rlshap.runtime.dense_layers import CutGraph, DenseLayer, cut_at_dense_layers, n_weights
from rlshap.runtime.functions import Function
from rlshap.runtime.graphs import GraphFunction, open_session

LEAST_COST = 20_000  # in smaller networks the products are not what takes the time
LEAST_SHARE = 0.25  # of the graph's multiplications, whose time must be halved
BATCH_SIZE = 4096
ROWS_PER_BLOCK = 128  # oneDNN compiles code for each number of rows, so there should be few such numbers
FUSED = {"Relu": "relu", "Tanh": "tanh", "Swish": "swish"}


@cache
def is_fast_here() -> bool:
    capabilities: Mapping[str, object] = getattr(torch.cpu, "get_capabilities", dict)()  # torch 2.10 lacks it
    operators = "_linear_pointwise", "_reorder_linear_weight"
    return bool(capabilities.get("avx512_bf16")) and all(hasattr(torch.ops.mkldnn, name) for name in operators)


def in_bfloat16(graph: GraphFunction) -> Function | None:
    """None unless that would be faster."""
    if not is_fast_here() or graph.fixed_batch or graph.cost < LEAST_COST:
        return None
    cut = cut_at_dense_layers(graph.model)
    # The first layer takes three times the products, which are each twice as fast.
    if cut is None or n_weights(cut.layers[1:]) - n_weights(cut.layers[:1]) < LEAST_SHARE * graph.cost:
        return None
    return RoundedGraph(graph, cut)


def _in_two_terms(values: Tensor) -> tuple[Tensor, Tensor]:
    """The values in bfloat16, and what that lacks of them. Together they keep 16 bits."""
    high = values.bfloat16()
    return high, (values - high).bfloat16()


class _Layer:
    def __init__(self, weight: Tensor, layer: DenseLayer) -> None:
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16().contiguous(), BATCH_SIZE)
        self.bias = torch.tensor(layer.bias)
        self.activation = layer.activation

    def __call__(self, inputs: Tensor) -> Tensor:
        fused = FUSED.get(self.activation or "", "none")
        outputs = torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, fused, [], "")
        if self.activation == "Elu":  # torch's own ELU takes ten times as long
            return torch.maximum(outputs, outputs.clamp(max=0).exp_().sub_(1))
        return outputs


class RoundedGraph(Function):
    """The first layer keeps 16 bits, because a raw reading can be large and vary little."""

    def __init__(self, graph: GraphFunction, cut: CutGraph) -> None:
        self.graph = graph
        self.before = open_session(cut.before)
        self.after = open_session(cut.after)
        self.result_name = cut.layers[-1].output_name
        weights = [torch.tensor(layer.weight) for layer in cut.layers]
        high, low = _in_two_terms(weights[0])
        weights[0] = torch.cat([high, low, high], 1)
        self.layers = [_Layer(weight, layer) for weight, layer in zip(weights, cut.layers, strict=True)]

    @property
    def cost(self) -> int:
        return self.graph.cost // 2

    @property
    def batch_size(self) -> int:
        return BATCH_SIZE

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        feed = self.graph.feed(rows)
        inputs = torch.from_numpy(self.before.run(None, feed)[0])
        high, low = _in_two_terms(inputs.reshape(-1, inputs.shape[-1]))
        values = torch.nn.functional.pad(torch.cat([high, high, low], 1), (0, 0, 0, -len(high) % ROWS_PER_BLOCK))
        for layer in self.layers:
            values = layer(values)
        result = values[: len(high)].float().numpy().reshape(*inputs.shape[:-1], -1)
        return self.after.run(None, feed | {self.result_name: result})[0].reshape(len(rows), -1)
