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
HALF_BITS = 16  # a bfloat16 is the upper half of a float32
UPPER_HALF = np.uint32(0xFFFF0000)
FUSED = {"Relu": "relu", "Tanh": "tanh", "Swish": "swish"}


@cache
def is_fast_here() -> bool:
    capabilities: Mapping[str, object] = getattr(torch.cpu, "get_capabilities", dict)()  # torch 2.10 lacks it
    operators = "_linear_pointwise", "_reorder_linear_weight"
    return bool(capabilities.get("avx512_bf16")) and all(hasattr(torch.ops.mkldnn, name) for name in operators)


def in_bfloat16(graph: GraphFunction, examples: np.ndarray) -> Function | None:
    """None unless that would be faster. It is most precise for rows that are like the `examples`."""
    if not is_fast_here() or graph.fixed_batch or graph.cost < LEAST_COST:
        return None
    cut = cut_at_dense_layers(graph.model)
    # The first layer gains nothing, because it takes twice the products.
    if cut is None or n_weights(cut.layers[1:]) < LEAST_SHARE * graph.cost:
        return None
    return RoundedGraph(graph, cut, examples)


def _in_two_terms(values: np.ndarray) -> Tensor:
    """Each float32 as two adjacent bfloat16 that add up to its first 16 bits, and rows of zeros to fill the last block.

    The pair takes the place of the float32, so every step runs over contiguous memory.
    """
    n_rows = len(values) + -len(values) % ROWS_PER_BLOCK
    padded = np.empty((n_rows, values.shape[1]), np.uint32)
    padded[len(values) :] = 0
    pairs = padded[: len(values)]
    leading = values.view(np.uint32) & UPPER_HALF
    with np.errstate(invalid="ignore"):  # infinity becomes NaN, which the caller reports
        np.subtract(values, leading.view(np.float32), out=pairs.view(np.float32))
    pairs >>= HALF_BITS
    pairs |= leading
    return torch.from_numpy(padded).view(torch.bfloat16)


def _for_two_terms(layer: DenseLayer, typical_input: np.ndarray) -> DenseLayer:
    """The layer with each weight twice. Its bias makes up for what rounding the weights does to a typical input."""
    rounded = torch.tensor(layer.weight).bfloat16().float().numpy()
    bias = layer.bias + (layer.weight - rounded) @ typical_input
    return layer._replace(weight=rounded.repeat(2, axis=1), bias=bias)


class _Layer:
    def __init__(self, layer: DenseLayer) -> None:
        weight = torch.tensor(layer.weight).bfloat16().contiguous()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight, BATCH_SIZE)
        self.bias = torch.tensor(layer.bias)
        self.activation = layer.activation

    def __call__(self, inputs: Tensor) -> Tensor:
        fused = FUSED.get(self.activation or "", "none")
        outputs = torch.ops.mkldnn._linear_pointwise.default(inputs, self.weight, self.bias, fused, [], "")
        if self.activation == "Elu":  # torch's own ELU takes ten times as long
            return torch.maximum(outputs, outputs.clamp(max=0).exp_().sub_(1))
        return outputs


class RoundedGraph(Function):
    """The first layer's inputs keep 16 bits, because a raw reading can be large and vary little."""

    def __init__(self, graph: GraphFunction, cut: CutGraph, examples: np.ndarray) -> None:
        self.graph = graph
        self.before = open_session(cut.before)
        self.after = open_session(cut.after)
        self.result_name = cut.layers[-1].output_name
        first, *others = cut.layers
        inputs = self.before.run(None, graph.feed(examples))[0]
        typical_input = inputs.reshape(-1, inputs.shape[-1]).mean(0)
        self.layers = [_Layer(layer) for layer in (_for_two_terms(first, typical_input), *others)]

    @property
    def cost(self) -> int:
        return self.graph.cost // 2

    @property
    def batch_size(self) -> int:
        return BATCH_SIZE

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        feed = self.graph.feed(rows)
        inputs = self.before.run(None, feed)[0]
        matrix = inputs.reshape(-1, inputs.shape[-1])
        values = _in_two_terms(matrix)
        for layer in self.layers:
            values = layer(values)
        result = values.float().numpy()[: len(matrix)].reshape(*inputs.shape[:-1], -1)
        return self.after.run(None, feed | {self.result_name: result})[0].reshape(len(rows), -1)
