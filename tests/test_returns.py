import itertools
import math

import numpy as np
import pytest
from toys import Polynomial, normal, seen, toy_agent

import rlshap

GAMES = {  # the reward of the signals that are seen; Shapley values of the return; I(x0, x1); the sensors to keep
    "additive": (lambda s: s @ [3, 2, 0], [30, 20, 0], 0, [[1, 1, 0]]),
    "all needed": (lambda s: 3 * s.all(), [10, 10, 10], 15, [[1, 1, 1]]),
    "redundant copies": (lambda s: 2 * (s[0] or s[1]), [10, 10, 0], -20, [[1, 0, 0], [0, 1, 0]]),
}


def agent_for(game, width=3, **options):
    # Random actions earn nothing: a signal counts only if it is passed on as it is.
    return toy_agent(width=width, reward=lambda x, a: float(game(seen(x, a) & (abs(x - a) < 1e-3))), **options)


@pytest.mark.parametrize("name", GAMES)
def test_closed_forms(name):
    game, values, interaction, sets = GAMES[name]
    agent, reference = agent_for(game), np.zeros((1, 3))
    result = rlshap.explain_return(agent, reference=reference)
    np.testing.assert_allclose(result.shap, values, atol=1e-9)
    assert result.interaction.sel(feature="x0", partner="x1") == pytest.approx(interaction, abs=1e-9)
    assert not result.survival_shap.values.round(9).any()
    assert (result.unexplained.sel(order=1) < 1e-9) == (name == "additive")
    assert (result.unexplained.sel(order=2) < 1e-9) == (name != "all needed")
    sensors = rlshap.select_sensors(agent, reference=reference, episodes=10)
    assert sensors.keep.values.astype(int).tolist() in sets
    assert ("Nothing can be dropped" in sensors.verdict) == (name == "all needed")


@pytest.mark.parametrize("width", [4, 9])
def test_intervals_cover_with_noisy_episodes(width):
    agent = agent_for(lambda s: 2 * s[0] + 3 * s[1:3].all() + s[1:4].all(), width, noise=0.3, steps=1)
    values, pairs = np.r_[2, 1.5 + 1 / 3, 1.5 + 1 / 3, 1 / 3, np.zeros(width - 4)], np.zeros((width, width))
    pairs[1, 2], pairs[1, 3], pairs[2, 3] = 3.5, 0.5, 0.5
    covered, pairs_covered = [], []
    for seed in range(12):
        result = rlshap.explain_return(agent, reference=np.zeros((1, width)), seed=seed)
        assert result.method == ("exact" if width == 4 else "sampled")
        covered.append(abs(result.shap - values) <= 2 * result.stderr + 1e-9)
        pairs_covered.append(
            (abs(result.interaction - pairs - pairs.T) <= 2 * result.interaction_stderr + 1e-9).values[
                np.triu_indices(width, 1)
            ]
        )
        assert result.interaction[1, 2] > 4 * result.interaction_stderr[1, 2]
        assert result.shap.sum() == pytest.approx(result.full - result.base)
    assert np.mean(covered) >= 0.88
    assert np.mean(pairs_covered) >= 0.88


def test_a_budget_of_steps_is_kept_and_groups_play_as_one():
    agent, reference = agent_for(lambda s: s[[0, 5, 7]].all() + 2 * s[1], 10, noise=0.5), np.zeros((1, 10))
    assert (
        0.5 * 8000
        < rlshap.explain_return(agent, reference=reference, max_steps=8000, tolerance=1e-4).steps
        <= 1.1 * 8000
    )
    with pytest.raises(rlshap.RlshapError, match="too few"):
        rlshap.explain_return(agent, reference=reference, max_steps=100)
    grouped = rlshap.explain_return(agent, reference=reference, groups=list("abcccacacc"))
    assert grouped.feature.values.tolist() == ["a", "b", "c"]
    assert abs(grouped.interaction).max() < 1e-9


def test_the_greedy_search_keeps_one_of_each_redundant_pair():
    agent = agent_for(lambda s: (s[0] or s[1]) * (s[2] or s[3]) * s[4], 9, noise=0.1)
    result = rlshap.select_sensors(agent, reference=np.zeros((1, 9)), episodes=20)
    keep = result.keep.values
    assert [keep[:2].sum(), keep[2:4].sum(), keep[4], keep[5:].sum()] == [1, 1, 1, 0]
    assert result.kept_low >= 0.95
    assert result.failure_rate == 0


def test_a_set_that_only_passed_by_luck_is_not_confirmed():
    from rlshap.execution.seeds import episode_seeds

    searched = {np.random.default_rng(int(seed)).random() for seed in episode_seeds(0, 24, stream=5)}

    def lucky(x, a):  # x1 does not matter on the seeds that the search uses
        return float(abs(x[0] - a[0]) < 1e-3 and (abs(x[1] - a[1]) < 1e-3 or x[2] in searched))

    def observe(rng, t):
        return np.array([1, 1, np.random.default_rng(rng.bit_generator.seed_seq.entropy).random()])

    result = rlshap.select_sensors(
        toy_agent(reward=lucky, observe=observe, steps=1), reference=np.zeros((1, 3)), episodes=20
    )
    assert not result.attempt_keep[0, 1]
    assert result.keep.values.tolist() == [True, True, False]


def test_deletion_curves_prefer_the_true_ranking():
    import xarray as xr

    agent = agent_for(lambda s: s @ [8, 4, 2, 1], 4)
    true = xr.DataArray([4, 3, 2, 1], {"feature": list(agent.feature_names)})
    curves = rlshap.deletion_curves(agent, {"true": true, "reversed": -true}, reference=np.zeros((1, 4)), episodes=40)
    np.testing.assert_allclose(
        curves.kept.sel(ranking="true", first="least important") * 15, [15, 14, 12, 8, 0], atol=0.02
    )
    assert curves.area.sel(ranking="true") == pytest.approx((7 + 9 + 7) / 4 / 15, abs=1e-3)
    assert curves.area.sel(ranking="reversed") == pytest.approx(-curves.area.sel(ranking="true"))
    assert curves.area_low.sel(ranking="random") < 0 < curves.area_high.sel(ranking="random")


def interaction_index(worth, count, i, j):
    """The definition of Grabisch and Roubens, term by term."""
    others, total = [k for k in range(count) if k not in (i, j)], 0
    for size in range(count - 1):
        for rest in itertools.combinations(others, size):
            second = worth({*rest, i, j}) - worth({*rest, i}) - worth({*rest, j}) + worth({*rest})
            total += second / (math.comb(count - 2, size) * (count - 1))
    return total


@pytest.mark.parametrize("width", [2, 3, 5])
def test_exact_action_interactions_equal_the_definition(width):
    function, state, background = Polynomial(width, 1), normal(0, 1, width), normal(1, 7, width)
    result = rlshap.interactions(function, state, background=background)

    def worth(present):
        return function(np.where(np.isin(range(width), list(present)), state, background)).mean(0)

    for i, j in itertools.permutations(range(width), 2):
        np.testing.assert_allclose(result.interaction[0, i, j], interaction_index(worth, width, i, j), atol=1e-10)


def test_interactions_agree_with_shapiq():
    shapiq = pytest.importorskip("shapiq")
    function, state, background = Polynomial(6, 1, outputs=1), normal(0, 1, 6), normal(1, 7, 6)
    computer = shapiq.ExactComputer(
        n_players=6, game=lambda masks: np.array([function(np.where(m, state, background)).mean() for m in masks])
    )
    theirs, ours = computer("SII", order=2), rlshap.interactions(function, state, background=background).interaction
    for pair in itertools.combinations(range(6), 2):
        assert ours[0, *pair, 0] == pytest.approx(theirs[pair], abs=1e-9)


def test_sampled_action_interactions_cover_the_exact_ones():
    function, states, background = Polynomial(8, 1), normal(0, 6, 8), normal(1, 200, 8)
    exact, covered = rlshap.interactions(function, states, background=background), []
    for seed in range(6):  # all states share one design's luck
        sampled = rlshap.interactions(function, states, background=background, evaluations=2**13, seed=seed)
        covered.append((abs(sampled.interaction - exact.interaction) <= 1.96 * sampled.stderr).mean())
    assert (exact.method, sampled.method) == ("exact", "sampled")
    assert 0.92 < np.mean(covered) < 0.995
    np.testing.assert_allclose(sampled.unexplained, exact.unexplained, atol=0.1)
