"""Needs only torch and xarray beside the package: `pytest -m gpu`."""

import numpy as np
import pytest
import torch
from toys import normal

import rlshap

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")]


@pytest.fixture(scope="module")
def problem():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(10, 64), torch.nn.ReLU(), torch.nn.Linear(64, 3), torch.nn.Tanh())
    return rlshap.load_agent(network, action_bounds=(-0.8, 0.8)), 3 * normal(0, 100, 10), 3 * normal(1, 300, 10)


def test_the_device_meets_the_same_tolerance(problem):
    agent, states, background = problem
    exact = rlshap.explain(agent, states, background=background, method="exact", device="cpu")
    torch.cuda.reset_peak_memory_stats()
    sampled = rlshap.explain(agent, states, background=background)
    assert torch.cuda.max_memory_allocated() > 10**7
    assert np.sqrt((((sampled.shap - exact.shap) / exact.scale) ** 2).mean()) < 0.011
    assert 0.92 < (abs(sampled.shap - exact.shap) < 1.96 * sampled.stderr).mean() < 0.99
    assert sampled.identical(rlshap.explain(agent, states, background=background))


@pytest.mark.parametrize(
    "options", [{"method": "exact"}, {"method": "kernel"}, {"removal": "conditional", "method": "exact"}]
)
def test_the_device_agrees_with_the_cpu(problem, options):
    agent, states, background = problem
    cpu, gpu = (
        rlshap.explain(agent, states[:2], background=background[:50], device=device, **options)
        for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(gpu.shap, cpu.shap, atol=1e-5)


def test_other_studies_run_on_the_device(problem):
    agent, states, background = problem
    with rlshap.compute(device="cpu"):
        expected = rlshap.interactions(agent, states[:2], background=background[:20])
    np.testing.assert_allclose(
        rlshap.interactions(agent, states[:2], background=background[:20]).interaction, expected.interaction, atol=1e-5
    )
    assert rlshap.off_distribution(agent, states, background=background).off_share.max() < 0.2
