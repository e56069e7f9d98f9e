"""The estimator's two main parts, each on its own: one design's regression, and the sharing between states."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import Polynomial, normal

from rlshap import RlshapError
from rlshap.shapley.design import draw_design
from rlshap.shapley.estimate import Estimate
from rlshap.shapley.estimators import sampled
from rlshap.shapley.masking import MaskingGame, Model
from rlshap.shapley.regression import Regression
from rlshap.shapley.sampler import Precision
from rlshap.shapley.scheduler import Scheduler
from rlshap.shapley.sharing import covariance_of, decompose

seeds = st.integers(0, 10_000)


def game_of(function, states, rows):
    model = Model(lambda x: torch.from_numpy(function(x.numpy())), batch_size=10_000)
    weights = np.full(len(rows), 1 / len(rows))
    return MaskingGame(model, torch.from_numpy(states), torch.from_numpy(rows), weights, np.arange(rows.shape[1]))


def one_estimate(game, n_pairs, seed):
    design = draw_design(game, n_pairs, np.random.default_rng(seed))
    return Regression(game, design)(np.arange(game.n_states)).adding_up_to(game.totals())


@given(seeds, st.integers(3, 30))
def test_one_small_design_is_exact_up_to_interactions_of_two_players(seed, width):
    matrix = normal(seed, width, width)
    states = normal(seed + 1, 2, width)
    row = normal(seed + 2, 1, width)
    estimate = one_estimate(game_of(lambda x: ((x @ matrix) * x).sum(1, keepdims=True), states, row), 6 * width, seed)
    expected = (states - row) * ((states + row) / 2 @ (matrix + matrix.T))  # the gradient halfway, times the way
    np.testing.assert_allclose(estimate.values[..., 0], expected, atol=1e-8)
    assert estimate.stderr.max() < 1e-8


@pytest.mark.parametrize(("width", "n_rows", "n_pairs"), [(12, 1, 60), (12, 200, 100), (6, 50, 400)])
def test_a_design_has_no_bias_and_its_replicates_give_its_variance(width, n_rows, n_pairs):
    function = Polynomial(width, 0)
    states = normal(1, 1, width)
    rows = normal(2, n_rows, width)
    estimates = [one_estimate(game_of(function, states, rows), n_pairs, seed) for seed in range(400)]
    errors = np.array([estimate.values.numpy() for estimate in estimates]) - function.shapley(states, rows)
    z = errors.mean(0) / (errors.std(0) / 20)
    assert np.sqrt((z**2).mean()) < 1.5
    claimed = np.mean([estimate.stderr.square().numpy() for estimate in estimates])
    assert 0.85 < claimed / errors.var(0).mean() < 1.6


def smooth_errors(seed, n_states, n_samples):
    """Errors that change slowly from state to state, as those of one design along an episode do."""
    waves = np.cos(np.linspace(0, 3, n_states)[:, None] * np.arange(6))
    return torch.from_numpy(waves @ normal(seed, 6, n_samples) + 0.01 * normal(seed + 1, n_states, n_samples))


@given(seeds, st.integers(2, 300))
def test_innovations_give_back_the_states(seed, n_states):
    errors = smooth_errors(seed, n_states, 256)
    decomposition = decompose(errors @ errors.T, 256, map)
    positions = np.arange(n_states)
    assert sorted(decomposition.order) == list(positions)
    assert (decomposition.terms <= positions[:, None]).all()
    values = torch.from_numpy(normal(seed, n_states, 4, 2))
    innovations = decomposition.innovations(Estimate(values, errors.view(-1, 32, 4, 2)), positions, positions)
    np.testing.assert_allclose(innovations.combine_states(decomposition.inverse.mm).values, values, atol=1e-9)


def test_innovations_have_little_variance_on_errors_that_they_were_not_fitted_to():
    fitted, fresh = (smooth_errors(seed, 200, 256) for seed in (0, 5))
    decomposition = decompose(fitted @ fitted.T, 256, map)
    states = Estimate(torch.zeros(200, 4, 2).double(), fresh.view(-1, 32, 4, 2))
    innovations = decomposition.innovations(states, np.argsort(decomposition.order), np.arange(200))
    assert innovations.stderr.square().sum() < states.stderr.square().sum() / 20


def test_a_budget_is_kept_where_rare_rows_are_sampled_apart():
    rows = normal(0, 4000, 10)
    rows[:, 0] = np.arange(4000) == 7
    game = game_of(
        lambda x: np.tanh(x).prod(1, keepdims=True) + 50 * x[:, :1] * x[:, 1:2] + np.sin(x[:, 1:4].prod(1))[:, None],
        normal(1, 4, 10),
        rows,
    )
    scheduler = Scheduler()
    sampled(game, Precision(torch.ones(1), 1e-5, budget=40_000), np.random.default_rng(0), scheduler)
    assert 30_000 < scheduler.queries_done / 4 < 41_000


def test_a_tolerance_out_of_reach_is_called_so():
    game = game_of(Polynomial(20, 0), normal(0, 1, 20), normal(1, 20_000, 20))
    with pytest.raises(RlshapError, match="tolerance is too small"):
        sampled(game, Precision(torch.ones(2), 1e-9), np.random.default_rng(0), Scheduler())


@pytest.mark.parametrize("n_states", [5, 128, 300])
def test_the_products_in_blocks_equal_the_whole_ones(n_states):
    errors = torch.from_numpy(np.random.default_rng(0).standard_normal((n_states, 200))).cumsum(0)
    covariance = covariance_of(errors, map)
    torch.testing.assert_close(covariance, errors @ errors.T)
    decomposition = decompose(covariance, 200, map)
    torch.testing.assert_close(decomposition.states(errors), decomposition.inverse @ errors)
