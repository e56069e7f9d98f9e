"""The rough background study on a network that multiplies in bfloat16."""

import numpy as np
import pytest
import torch
from torch import nn

import rlshap
from rlshap.runtime import bfloat16

pytestmark = pytest.mark.skipif(not bfloat16.is_fast_here(), reason="this processor has no bfloat16")


def study_in_both_precisions(monkeypatch, offset):
    """A large `offset` of the outputs leaves bfloat16 too few digits for their variation."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(4, 192), nn.Tanh(), nn.Linear(192, 192), nn.Tanh(), nn.Linear(192, 2))
    nn.init.constant_(network[-1].bias, offset)
    rows = np.random.default_rng(0).standard_normal((40, 4)).astype(np.float32)  # so few that no game is sampled
    options = {"background": rows, "sizes": (1, 5, 20), "repeats": 2, "n_states": 20, "rough": True}
    with rlshap.compute(device="cpu"):
        rounded = rlshap.background_study(network, rows, **options)
        monkeypatch.setattr(bfloat16, "is_fast_here", lambda: False)
        return rounded, rlshap.background_study(network, rows, **options)


def test_rounding_changes_no_error_that_matters(monkeypatch):
    rounded, unrounded = study_in_both_precisions(monkeypatch, offset=0)
    assert not rounded["shap"].equals(unrounded["shap"])
    np.testing.assert_allclose(rounded["rmse"], unrounded["rmse"], atol=0.003)
    np.testing.assert_array_equal(rounded["sufficient_size"], unrounded["sufficient_size"])


def test_a_network_that_rounding_would_change_is_not_rounded(monkeypatch):
    rounded, unrounded = study_in_both_precisions(monkeypatch, offset=10)
    assert rounded["shap"].equals(unrounded["shap"])
