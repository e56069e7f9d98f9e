"""Tests on a real GPU: `pytest -m gpu`."""

import numpy as np
import pytest
import torch
from placed_modules import NamesItsDevice, Normalising, ThroughNumpy, exact_values, exported, network, traced
from torch import nn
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


def function_on_the_card(folder):
    module = network().cuda()
    return lambda observations: module(torch.as_tensor(observations, dtype=torch.float32, device="cuda"))


SOURCES = {
    "a module on the card": lambda folder: network().cuda(),
    "a plain attribute": lambda folder: Normalising(),
    "a plain attribute on the card": lambda folder: Normalising("cuda"),
    "a module that uses NumPy": lambda folder: ThroughNumpy(),
    "a module that names the CPU": lambda folder: NamesItsDevice("cpu"),
    "a module that names the card": lambda folder: NamesItsDevice("cuda"),
    "traced": lambda folder: traced(Normalising(), "cpu", folder),
    "traced on the card": lambda folder: traced(Normalising("cuda"), "cuda", folder),
    "traced with the card's name": lambda folder: traced(NamesItsDevice("cuda"), "cuda", folder),
    "exported": lambda folder: exported(Normalising(), "cpu", folder),
    "exported on the card": lambda folder: exported(Normalising("cuda"), "cuda", folder),
    "exported with the card's name": lambda folder: exported(NamesItsDevice("cuda"), "cuda", folder),
    "a function that gives tensors on the card": function_on_the_card,
}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("source", SOURCES)
def test_a_policy_is_explained_wherever_it_was_made(source, device, tmp_path):
    np.testing.assert_allclose(
        exact_values(SOURCES[source](tmp_path), device), exact_values(network(), "cpu"), atol=1e-5
    )


@pytest.mark.parametrize(
    "setting",
    [
        "torch.set_float32_matmul_precision('high')",
        "torch.backends.cuda.matmul.allow_tf32 = True",
        "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
        "torch.backends.fp32_precision = 'tf32'",
        "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
    ],
)
def test_the_users_tf32_neither_rounds_the_values_nor_is_changed(python, setting):
    python(f"""
import numpy as np, torch
from placed_modules import exact_values, network
{setting}
backends = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn
before = [backend.fp32_precision for backend in backends]
on_cpu, on_card = (exact_values(network(), device) for device in ("cpu", "cuda"))
np.testing.assert_allclose(on_card, on_cpu, atol=2e-6)
assert before == [backend.fp32_precision for backend in backends]
""")


@pytest.mark.parametrize("algorithm", ["PPO", "SAC", "RecurrentPPO"])
def test_a_model_that_trains_on_the_card_stays_there(algorithm, tmp_path):
    import sb3_contrib
    import stable_baselines3

    kind = getattr(stable_baselines3, algorithm, None) or getattr(sb3_contrib, algorithm)
    options = {} if algorithm == "SAC" else {"n_steps": 64}
    model = kind(
        "MlpLstmPolicy" if algorithm == "RecurrentPPO" else "MlpPolicy", "Pendulum-v1", device="cuda", **options
    )
    model.learn(192, callback=rlshap.ImportanceCallback(every=64))
    model.save(tmp_path / "agent.zip")
    from_memory, from_file = (rlshap.load_agent(each, env="Pendulum-v1") for each in (model, tmp_path / "agent.zip"))
    steps = rlshap.collect(from_file, episodes=2)
    on_card = rlshap.explain(from_memory, steps, background=steps, n_states=3, method="exact", device="cuda")
    on_cpu = rlshap.explain(from_file, steps, background=steps, n_states=3, method="exact", device="cpu")
    np.testing.assert_allclose(on_card.shap, on_cpu.shap, atol=1e-5)
    assert all(parameter.is_cuda for parameter in model.policy.parameters())
    model.learn(64)


def test_a_wide_network_fits_on_a_small_card():
    torch.manual_seed(0)
    wide = nn.Sequential(nn.Linear(12, 1024), nn.ELU(), nn.Linear(1024, 1024), nn.ELU(), nn.Linear(1024, 3))
    torch.cuda.reset_peak_memory_stats()
    rlshap.explain(wide, 3 * normal(0, 1000, 12), background=3 * normal(1, 5000, 12), device="cuda")
    assert torch.cuda.max_memory_allocated() < 2e9
