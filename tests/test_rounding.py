"""Products in bfloat16: how a graph is cut for them, and that their error is counted or refused."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from toys import normal

import rlshap
from rlshap.runtime import bfloat16
from rlshap.runtime.dense_layers import cut_at_dense_layers
from rlshap.runtime.export import to_onnx
from rlshap.runtime.graphs import GraphFunction, open_session
from rlshap.shapley.estimators import exact, sampled
from rlshap.shapley.masking import MaskingGame, Model
from rlshap.shapley.sampler import Precision
from rlshap.shapley.scheduler import Scheduler

needs_bfloat16 = pytest.mark.skipif(not bfloat16.is_fast_here(), reason="this processor has no bfloat16 products")
ACTIVATIONS = {"Relu": nn.ReLU, "Tanh": nn.Tanh, "Elu": nn.ELU, "Swish": nn.SiLU}


def network(activation=nn.ReLU, width=192, bias=True):
    torch.manual_seed(0)
    hidden = nn.Linear(8, width, bias), activation(), nn.Linear(width, width, bias), activation()
    return nn.Sequential(*hidden, nn.Linear(width, 2, bias), nn.Tanh()).requires_grad_(False)


class Around(nn.Module):
    def __init__(self, compute):
        super().__init__()
        self.layers = network()
        self.compute = compute

    def forward(self, rows):
        return self.compute(self.layers, rows)


def graph_of(module, dtype=torch.float32):
    return GraphFunction(to_onnx(module, torch.zeros(3, 8, dtype=dtype)), (8,))


def with_a_branch(layers, rows):
    hidden = layers[:2](rows)
    return layers[2:](hidden) + hidden[:, :2]


NETWORKS = {
    **{name: (network(kind), 3) for name, kind in ACTIVATIONS.items()},
    "no bias": (network(bias=False), 3),
    "no last activation": (network()[:-1], 3),
    "normalised and clipped": (Around(lambda layers, rows: layers((rows - 1) / 3).clamp(-0.05, 1)), 3),
    "input added to the output": (Around(lambda layers, rows: layers(rows) + rows[:, :2]), 3),
    "three axes": (Around(lambda layers, rows: layers(torch.stack([rows, -rows], 1)).flatten(1)), 3),
    "a branch": (Around(with_a_branch), 2),
    "a scaled ELU": (network(lambda: nn.ELU(0.5)), 1),
    "another activation": (network(nn.Softplus), 1),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_the_parts_of_a_cut_graph_compute_the_whole(name):
    module, n_layers = NETWORKS[name]
    graph = graph_of(module)
    cut = cut_at_dense_layers(graph.model)
    assert len(cut.layers) == n_layers
    feed = graph.feed(normal(0, 50, 8))
    values = torch.from_numpy(open_session(cut.before).run(None, feed)[0])
    for layer in cut.layers:
        values = values @ torch.tensor(layer.weight).T + torch.tensor(layer.bias)
        values = ACTIVATIONS.get(layer.activation, nn.Identity)()(values)
    outputs = open_session(cut.after).run(None, feed | {cut.layers[-1].output_name: values.numpy()})[0]
    np.testing.assert_allclose(outputs, graph(normal(0, 50, 8)), atol=1e-5)


def test_a_graph_in_float64_or_with_branches_is_not_cut():
    assert cut_at_dense_layers(graph_of(network().double(), torch.float64).model) is None
    model = onnx.load_from_string(graph_of(network()).model)
    branch = onnx.helper.make_graph([], "branch", [], [])
    model.graph.node.append(onnx.helper.make_node("If", ["flag"], ["chosen"], then_branch=branch, else_branch=branch))
    assert cut_at_dense_layers(model.SerializeToString()) is None


@needs_bfloat16
@pytest.mark.parametrize("name", [name for name, (_, n_layers) in NETWORKS.items() if n_layers == 3])
def test_rounded_outputs_are_near_the_exact_ones_for_any_number_of_rows(name):
    graph = graph_of(NETWORKS[name][0])
    rows = 3 * normal(0, 300, 8)
    expected = graph(rows)
    for count in (1, 128, 300):
        misses = (graph.rounded(rows)(rows[:count]) - expected[:count]) / expected.std(0)
        assert 0 < np.sqrt(np.mean(misses**2)) < 0.02


@needs_bfloat16
def test_a_large_reading_that_varies_little_keeps_its_digits():
    module = network()
    module[0].bias -= module[0].weight[:, 0] * 300
    rows = 3 * normal(0, 300, 8) + np.eye(8)[0] * 300
    graph = graph_of(module)
    assert np.std(graph.rounded(rows)(rows) - graph(rows)) < 0.02 * graph(rows).std()


def test_two_terms_keep_15_bits_of_numbers_of_any_size():
    values = (normal(0, 200, 5) * np.logspace(-20, 20, 5)).astype(np.float32)
    sums = bfloat16._in_two_terms(values).float().unflatten(1, (5, 2)).sum(2).numpy()
    np.testing.assert_allclose(sums[:200], values, rtol=2**-15)
    assert len(sums) == 256 and not sums[200:].any()


def test_rounding_is_left_out_where_it_would_be_slower(monkeypatch):
    assert graph_of(network(width=64)).rounded(normal(0, 3, 8)) is None
    assert graph_of(network(nn.Softplus)).rounded(normal(0, 3, 8)) is None
    monkeypatch.setattr(bfloat16, "is_fast_here", lambda: False)
    assert graph_of(network()).rounded(normal(0, 3, 8)) is None


def sampled_with_a_rounded_model(forward, rounding):
    """The estimate, the exact values, and the share of the rows that the rounded model was given."""
    counts = np.zeros(2)

    def counted(index, function):
        def call(rows):
            counts[index] += len(rows)
            return function(rows)

        return Model(call, 2048, cost=10**6)

    model = replace(counted(0, forward), rounded=lambda: counted(1, lambda rows: forward(rows) + rounding(rows)))
    states, rows = (torch.from_numpy(normal(seed, count, 8)) for seed, count in ((0, 400), (1, 40)))
    game = MaskingGame(model, states, rows, np.full(40, 1 / 40), np.arange(8))
    estimate = sampled(game, Precision(torch.ones(1), 0.01), np.random.default_rng(0), Scheduler())
    rounded_share = counts[1] / counts.sum()
    game.use_exact_model()
    return estimate, exact(game, Scheduler()).values, rounded_share


def additive(rows):
    return rows.sin().sum(1, keepdim=True)


def interacting(rows):
    return (rows.sum(1, keepdim=True) / 2).sin()


@pytest.mark.parametrize("forward", [additive, interacting])
def test_the_error_of_rounding_is_in_the_standard_error_and_in_the_tolerance(forward):
    estimate, truth, rounded_share = sampled_with_a_rounded_model(
        forward, lambda rows: 0.002 * rows.sum(1, keepdim=True) + 5e-4
    )
    assert rounded_share > 0.8
    assert estimate.stderr.square().mean().sqrt() <= 0.01
    assert 0.92 < ((estimate.values - truth).abs() < 1.96 * estimate.stderr).double().mean() < 0.99
    torch.testing.assert_close(estimate.values.sum(1), truth.sum(1))


def test_rounding_that_is_only_noise_is_counted_once():
    """The residuals count it. Taken for a bias, it would be too large to allow."""
    estimate, truth, rounded_share = sampled_with_a_rounded_model(
        interacting, lambda rows: 0.03 * (1000 * rows.prod(1, keepdim=True).abs() ** (1 / 8)).sin()
    )
    assert rounded_share > 0.8
    assert 0.92 < ((estimate.values - truth).abs() < 1.96 * estimate.stderr).double().mean() < 0.99


@pytest.mark.parametrize("size", [0.005, np.nan])
def test_rounding_that_would_show_is_refused(size):
    estimate, truth, rounded_share = sampled_with_a_rounded_model(
        additive, lambda rows: size * rows.sum(1, keepdim=True)
    )
    assert 0 < rounded_share < 0.1
    assert (estimate.values - truth).square().mean().sqrt() < 1e-4 + 2 * estimate.stderr.square().mean().sqrt()


@needs_bfloat16
@pytest.mark.parametrize("activation", [nn.ReLU, nn.ELU])
def test_rounded_values_cover_the_exact_ones_on_any_number_of_cores(activation, monkeypatch):
    rows_rounded = []
    call = bfloat16.RoundedGraph.__call__
    monkeypatch.setattr(
        bfloat16.RoundedGraph, "__call__", lambda self, rows: rows_rounded.append(len(rows)) or call(self, rows)
    )
    agent = rlshap.load_agent(network(activation))
    states, options = 4 * normal(0, 1000, 8), {"background": 4 * normal(1, 60, 8), "device": "cpu"}
    values = rlshap.explain(agent, states, **options)
    assert sum(rows_rounded) > 0.9 * values.attrs["evaluations"]
    with rlshap.compute(workers=1):
        assert values.identical(rlshap.explain(agent, states, **options))

    rows_rounded.clear()
    truth = rlshap.explain(agent, states[::20], method="exact", **options)
    assert not rows_rounded
    some = values.isel(state=slice(None, None, 20))
    np.testing.assert_allclose(some.prediction, truth.prediction, atol=1e-6)
    assert 0.92 < (abs(some.shap.values - truth.shap.values) < 1.96 * some.stderr.values).mean() < 0.99
