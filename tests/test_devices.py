"""The code for a GPU, on a stand-in that needs none. test_gpu.py has the tests on a real one."""

import numpy as np
import pytest
import torch
from mock_device import MockDevice
from placed_modules import NamesItsDevice, Normalising, ThroughNumpy, exact_values, network
from torch import nn
from toys import normal

import rlshap


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with rlshap.compute(workers=1):
        yield MockDevice()


def test_the_stand_in_refuses_what_a_gpu_would(device):
    with device:
        there = torch.ones(3).to("cuda")
        assert (there + torch.ones(3, device=there.device)).cpu().numpy().tolist() == [2, 2, 2]
        with pytest.raises(RuntimeError, match="mixes devices"):
            there + torch.ones(3)
        with pytest.raises(TypeError, match="read as an array"):
            np.asarray(2 * there)


def vectors():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(10, 16), nn.ReLU(), nn.Linear(16, 2), nn.Tanh())
    background = normal(1, 200, 10)
    background[0, 0] = 500  # a rare row
    return rlshap.load_agent(network, action_bounds=(-0.8, 0.8)), normal(0, 12, 10), background


def images():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 2, 8, 8), nn.Flatten(), nn.Linear(50, 2))
    frames = np.random.default_rng(0).integers(256, size=(12, 3, 40, 40), dtype=np.uint8)
    return rlshap.load_agent(network), frames[:2], frames[2:]


@pytest.mark.parametrize(
    ("case", "function", "options"),
    [
        (vectors, "explain", {"tolerance": 0.03}),
        (vectors, "explain", {"method": "exact", "reduce": "sample", "background_size": 5}),
        (vectors, "explain", {"removal": "conditional", "tolerance": 0.1, "n_states": 2}),
        (vectors, "interactions", {"n_states": 1}),
        (images, "explain", {"tolerance": 0.1}),
        (images, "explain", {"removal": "blur", "tolerance": 0.1}),
    ],
)
def test_no_tensor_is_on_the_wrong_device(device, case, function, options):
    agent, states, background = case()
    with rlshap.compute(device="cpu"):
        expected = getattr(rlshap, function)(agent, states, background=background, **options)
    with device:
        result = getattr(rlshap, function)(agent, states, background=background, **options)
    assert device.n_operations > 0
    name = "shap" if function == "explain" else "interaction"
    errors = np.hypot(result["stderr"], expected["stderr"])
    assert (abs(result[name] - expected[name]) <= 5 * errors + 1e-4 * abs(expected[name]).max()).all()


@pytest.mark.parametrize("module", [Normalising, lambda: NamesItsDevice("cpu")])
def test_a_module_moves_with_its_plain_tensors_and_its_device(device, module, recwarn):
    expected = exact_values(network(), "cpu")
    agent = rlshap.load_agent(module()).bound(normal(0, 5, 4))
    with device:
        values = exact_values(agent, None)
    assert device.n_operations > 100
    assert not [warning for warning in recwarn if "GPU" in str(warning.message)]
    np.testing.assert_allclose(values, expected, atol=1e-5)


def test_a_module_that_cannot_run_on_the_gpu_is_explained_on_the_cpu(device):
    agent = rlshap.load_agent(ThroughNumpy()).bound(normal(0, 5, 4))
    with device, pytest.warns(rlshap.RlshapWarning, match="does not run on the GPU .*read as an array"):
        values = exact_values(agent, None)
    np.testing.assert_allclose(values, exact_values(network(), "cpu"), atol=1e-5)


def test_the_users_choice_of_tf32_is_kept(device):
    agent = rlshap.load_agent(network()).bound(normal(0, 5, 4))
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        with device:
            exact_values(agent, None)
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    finally:
        torch.backends.cuda.matmul.fp32_precision = "none"


def test_a_module_that_keeps_its_last_distribution_loads():
    class Actor(Normalising):
        def forward(self, observations):
            self.distribution = torch.distributions.Normal(self.inner(observations), 1)
            return self.distribution.mean

    actor = Actor()
    actor(torch.ones(1, 4))
    np.testing.assert_allclose(exact_values(actor, "cpu"), exact_values(network(), "cpu"), atol=1e-5)
