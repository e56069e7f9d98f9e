import numpy as np
import pytest
import xarray as xr
from gymnasium import spaces
from toys import Polynomial, normal, toy_agent

import rlshap
from rlshap.studies.closed_loop.agreement import is_bimodal

WEIGHTS = np.array([3.0, 1.0, 0.0])


def gaussian_agent(policy, width=3, steps=100, drift=0.0):
    """Each episode has its own mean, of standard deviation `drift`."""

    def observe(rng, t):
        means[id(rng)] = drift * rng.standard_normal(width) if t == 0 else means[id(rng)]
        return means[id(rng)] + rng.standard_normal(width)

    means = {}
    return toy_agent(
        policy, width, observe=observe, steps=steps, actions=spaces.Box(-99, 99, (1,)), reward=lambda x, a: 0.0
    )


def test_importance_is_equations_3_and_4():
    result = rlshap.explain(Polynomial(4, 0), normal(0, 30, 4), background=normal(1, 10, 4))
    ranking = rlshap.importance(result)
    np.testing.assert_allclose(ranking.output_importance, abs(result.shap).mean("state"))
    np.testing.assert_allclose(ranking.importance, (abs(result.shap).mean("state") / result.scale).mean("output"))


def test_scale_is_over_all_steps_of_the_explained_episodes():
    agent = gaussian_agent(lambda x: x @ WEIGHTS)
    episodes, pool = rlshap.collect(agent, episodes=2), 5 * normal(0, 50, 3)
    assert rlshap.explain(agent, episodes, background=pool, n_states=3).scale.item() == pytest.approx(
        episodes.action.std().item()
    )
    assert rlshap.explain(agent, episodes.observation.values, background=pool).scale.item() == pytest.approx(
        (pool @ WEIGHTS).std()
    )


def test_noise_does_not_lift_an_ignored_feature():
    function, states, background = Polynomial(8, 0), normal(0, 300, 16), normal(1, 500, 16)
    naive, corrected, covered = [], [], []
    for seed in range(5):  # all states share one design's luck
        result = rlshap.explain(lambda x: function(x[:, :8]), states, background=background, tolerance=0.05, seed=seed)
        ranking = rlshap.importance(result).isel(feature=slice(8, None))
        naive.append((abs(result.shap) / result.scale)[:, 8:].mean())
        corrected.append(ranking.importance.mean())
        covered.append((ranking.low == 0).mean())
        assert (ranking.best_rank < ranking.worst_rank).all()
    assert np.mean(covered) >= 0.9
    assert np.mean(naive) > 0.02
    assert np.mean(corrected) < np.mean(naive) / 4


def test_intervals_cover_other_episodes_and_other_backgrounds():
    agent, covered, ties = gaussian_agent(lambda x: x @ [1, 1, 0.2], steps=20, drift=1), [], []
    truth = np.array([1, 1, 0.2]) * np.sqrt(2 / np.pi) / np.sqrt(2.04)
    for seed in range(0, 60, 2):
        pool, episodes = (rlshap.collect(agent, seed=seed + offset) for offset in (0, 1))
        ranking = rlshap.importance(rlshap.explain(agent, episodes, background=pool))
        covered.append(((ranking.low <= truth) & (truth <= ranking.high)).values)
        ties.append(ranking.best_rank[:2].values.tolist() == [1, 1] and ranking.best_rank[2] == 3)
    assert np.mean(covered) > 0.9
    assert np.mean(ties) > 0.8


def test_the_backgrounds_error_is_that_between_backgrounds():
    agent = gaussian_agent(lambda x: x @ WEIGHTS, steps=20, drift=1)
    states = 4 + normal(0, 50, 3)
    results = [rlshap.explain(agent, states, background=rlshap.collect(agent, seed=seed)) for seed in range(30)]
    spread = np.std([abs(result.shap[:, 0]).mean() for result in results])
    assert np.mean([result.background_error[0] * result.scale[0] for result in results]) == pytest.approx(
        spread, rel=0.35
    )


def test_background_study_finds_the_law_of_large_numbers():
    agent = gaussian_agent(lambda x: x.sum(1), 12, steps=300)
    study = rlshap.background_study(agent, rlshap.collect(agent, episodes=2), sizes=[1, 5, 20, 100], n_states=10)
    sample, kmeans = study.sel({"method": "sample"}), study.sel({"method": "kmeans"})
    assert sample.exponent == pytest.approx(-0.5, abs=0.1)
    assert sample.coefficient == pytest.approx(12**-0.5, rel=0.25)  # each value is off by a sample mean's error
    assert len(np.unique(sample.rmse.sel(size=5))) == 5
    assert (
        kmeans.rmse.mean("repeat") < sample.rmse.mean("repeat") / 3
    ).all()  # centres keep the mean, all that is linear needs
    assert study.tolerance_line == pytest.approx(12**-0.5, rel=0.25)
    assert study.episode_error == pytest.approx((12 * 3000) ** -0.5, abs=0.003)
    assert sample.sufficient_size in (5, 20)


def test_blinding_finds_the_ignored_and_the_critical_feature():
    def reward(x, a):  # x2 hardly moves the action, but nothing works without it
        return float(x[:2] * a[:2] @ [2, 1]) * (x[2] * a[2] > 0.005)

    agent = toy_agent(lambda x: np.c_[x[:, :2], 0.01 * x[:, 2] + 0 * x[:, 3], x[:, 0] + x[:, 1]], 4, reward=reward)
    episodes = rlshap.collect(agent)
    blinded = rlshap.blind(agent, reference=np.zeros((1, 4)), episodes=30)
    np.testing.assert_allclose(blinded.episode_return.mean("episode"), [10, 20, 0, 30], atol=1e-3)
    assert (blinded.episode_return.sel(feature="x3") == blinded.full_return).all()
    ranking = rlshap.importance(rlshap.explain(agent, episodes, background=episodes))
    ranking["importance"] = ranking.importance * [1, 1, 0.01, 1]
    found = rlshap.agreement(ranking, blinded)
    assert found.surprise.values.tolist() == [False, False, True, False]
    assert found.pearson_r == pytest.approx(np.corrcoef(ranking.importance, [10, 20, 0, 30])[0, 1], abs=1e-4)
    assert found.pearson_r_low < found.pearson_r < found.pearson_r_high
    together = rlshap.blind(agent, reference=np.zeros((1, 4)), episodes=2, features=[["x0", "x1"], "x3"])
    np.testing.assert_allclose(together.episode_return.sel(feature="x0 + x1"), 0, atol=1e-3)


def test_correlation_is_void_where_every_feature_is_critical():
    agent = toy_agent(reward=lambda x, a: float((abs(x - a) < 0.5).all()))
    episodes = rlshap.collect(agent)
    ranking = rlshap.importance(rlshap.explain(agent, episodes, background=episodes))
    found = rlshap.agreement(ranking, rlshap.blind(agent, reference=episodes, episodes=5))
    assert found.all_critical
    assert not found.surprise.any()


def test_only_two_separate_modes_are_bimodal():
    rng = np.random.default_rng(0)
    assert is_bimodal(np.r_[rng.normal(0, 10, 30), rng.normal(300, 10, 70)], 300)
    for draw in (rng.standard_normal, rng.random, rng.standard_exponential):
        assert not any(is_bimodal(100 * draw(size=100), 300) for _ in range(30))


def test_an_action_that_jumps_while_its_shares_do_not():
    sign = np.where(np.arange(40) // 10 % 2, -1.0, 1.0)
    states = np.outer(sign, np.ones(3))
    states[25:30] = [4, 0, 0]  # the same action, now from x0 alone
    line = rlshap.timeline(lambda x: x @ [1, 2, 1], states, background=[[1.0] * 3, [-1.0] * 3]).isel(output=0)
    assert np.flatnonzero(line.jump.any("feature")).tolist() == [10, 20, 25, 30]
    assert np.flatnonzero(line["shift"].any("feature")).tolist() == [25, 30]
    np.testing.assert_allclose(line.share[:25], np.tile([0.25, 0.5, 0.25], (25, 1)))


def test_shares_are_stable_where_the_deviation_is_near_zero():
    states = np.c_[np.ones(41), np.linspace(-1.1, -0.9, 41)]
    line = rlshap.timeline(lambda x: x.sum(1), states, background=[[1.0, 1], [-1, -1]])
    assert abs(line.share).max() <= 1
    assert abs(line.share.diff("state")).max() < 0.02


def test_mixed_queries_are_off_distribution_and_conditional_ones_less():
    def tied(seed):
        return normal(seed, 1500, 1) + 0.05 * normal(seed + 9, 1500, 4)

    share = rlshap.off_distribution(np.tanh, tied(0), background=tied(1)).off_share.to_series()
    assert share["marginal"] > 0.6
    assert share["conditional"] < 0.1
    assert rlshap.off_distribution(np.tanh, normal(0, 1500, 4), background=normal(1, 1500, 4)).off_share.max() < 0.05


def test_comparison_says_where_agents_really_differ():
    def ranking(weights, seed):
        return rlshap.importance(
            rlshap.explain(lambda x: x @ weights, normal(seed, 400, 3), background=normal(9, 200, 3))
        )

    compared = rlshap.compare({"a": ranking([3, 1, 0.0], 0), "b": ranking([3, 0, 1.0], 1)})
    assert compared.differs.values.tolist() == [False, True, True]
    assert isinstance(compared, xr.Dataset)
