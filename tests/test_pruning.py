"""Removing the ReLU units that never fire."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from toys import normal

from rlshap.runtime.export import to_onnx
from rlshap.runtime.graphs import GraphFunction

WIDTH = 64
N_PROBES = 3000


def network_with_silent_units(n_silent_by_layer):
    torch.manual_seed(0)
    hidden = nn.Linear(4, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()
    network = nn.Sequential(*hidden, nn.Linear(WIDTH, 2)).requires_grad_(False)
    for layer, n_silent in zip(network[:4:2], n_silent_by_layer, strict=True):
        layer.bias[:] = 1
        layer.bias[:n_silent] = -100
    return network


def graph_of(network):
    return GraphFunction(to_onnx(network, torch.zeros(3, 4)), (4,))


def hidden_widths(graph):
    biases = [tensor for tensor in onnx.load_from_string(graph.model).graph.initializer if len(tensor.dims) == 1]
    return [bias.dims[0] for bias in biases[:2]]


@pytest.mark.parametrize(
    ("n_silent", "widths"), [((0, 0), [64, 64]), ((34, 0), [32, 64]), ((0, 50), [64, 16]), ((34, 50), [32, 16])]
)
def test_silent_units_go_and_the_outputs_stay(n_silent, widths):
    graph = graph_of(network_with_silent_units(n_silent))
    probes = normal(0, N_PROBES, 4)
    pruned = graph.pruned(probes)
    assert hidden_widths(pruned) == widths
    np.testing.assert_allclose(pruned(probes), graph(probes), atol=1e-5)


@pytest.mark.parametrize("row", [0, N_PROBES // 2, N_PROBES - 1])
def test_units_that_fire_on_a_single_probe_stay(row):
    """In each layer, eight units are far from firing on all other probes. The second eight read the first."""
    network = network_with_silent_units((34, 50))
    network[0].weight[:8] = torch.tensor([1.0, 0, 0, 0])
    network[0].bias[:8] = -200
    network[0].weight[8:, 0] = 0
    network[2].weight[:, :8] = 0
    network[2].weight[:8, :8] = 1
    network[2].bias[:8] = -200
    graph = graph_of(network)
    probes = normal(0, N_PROBES, 4)
    probes[row, 0] = 300
    pruned = graph.pruned(probes)
    assert hidden_widths(pruned) == [40, 24]
    np.testing.assert_allclose(pruned(probes), graph(probes), atol=1e-4)
