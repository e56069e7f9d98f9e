"""States, backgrounds and results in the forms that users really pass."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from gymnasium import spaces
from toys import normal, toy_agent

import rlshap
from rlshap import RlshapError, explain

TABLE = pd.DataFrame(normal(0, 50, 3) + np.array([0, 10, 100]), columns=list("abc"))


def linear(x):
    return x @ np.array([[3.0, 0], [1, 0], [0, 1]])


def test_named_columns_are_matched_by_name():
    expected, backwards = explain(linear, TABLE[:2].values, background=TABLE.values).shap.values, TABLE[list("cba")]
    for background in (backwards, backwards.rename(columns=str.upper)):
        np.testing.assert_allclose(
            explain(linear, TABLE[:2], background=background, feature_names=list("xyz")).shap, expected
        )
    for names, message in ((["z", "b", "a"], "another place"), (list("xyz"), "different column names")):
        with pytest.raises(RlshapError, match=message):
            explain(linear, TABLE[:2], background=TABLE.set_axis(names, axis=1))
    with pytest.warns(rlshap.RlshapWarning, match="a as cos θ"):
        explain(rlshap.load_agent(lambda x: x[:, :1], env="Pendulum-v1"), TABLE, background=TABLE)


def test_an_unrepresentative_background_is_warned_of():
    with pytest.warns(rlshap.RlshapWarning, match="outside the background's range"):
        assert explain(linear, normal(0, 20, 3), background=np.zeros((5, 3))).doubts


def test_selected_episodes_are_whole_but_selected_steps_are_not():
    agent = toy_agent(observe=lambda rng, t: np.full(3, t / 2), steps=20)
    episodes = rlshap.collect(agent, episodes=3)
    assert explain(agent, episodes.sel(episode=1), background=episodes).episode_index.values.tolist() == [1] * 20
    np.testing.assert_allclose(
        explain(agent, episodes.isel(step=[4, 5]), background=episodes).scale, episodes.action.std("step")
    )


def test_one_structured_observation_is_one_state():
    background = {"position": normal(0, 30, 2), "speed": normal(1, 30, 2)}
    result = explain(
        lambda o: o["position"][:, 0] * o["speed"][:, 1],
        {key: rows[0] for key, rows in background.items()},
        background=background,
    )
    assert result.shap.shape == (1, 4, 1)


@pytest.mark.parametrize("options", [{}, {"reduce": "kmeans"}, {"reduce": "sample"}, {"removal": "conditional"}])
def test_every_background_has_an_error(options):
    result = explain(linear, [[2.0, 2, 2]], background=normal(0, 200, 3), tolerance=0.05, **options)
    assert (rlshap.importance(result).background_error > 0).all()


def test_selections_from_an_explanation_are_taken():
    result = explain(linear, normal(1, 20, 3), background=normal(0, 50, 3))
    expected = rlshap.importance(result.isel(state=slice(11, None))).importance
    xr.testing.assert_allclose(rlshap.importance(result.where(result.step > 10)).importance, expected)
    xr.testing.assert_allclose(
        rlshap.importance(xr.concat([result] * 2, "state", data_vars="all")).importance,
        rlshap.importance(result).importance,
    )
    assert rlshap.importance(result.sel(output="a1")).importance.argmax("feature") == 2
    assert rlshap.plots.waterfall(result.sel(state=3, output="a1")).get_xlabel() == "a1"
    assert rlshap.plots.beeswarm(result.sel(output="a1")).axes[0].get_title() == "a1"
    plt.close("all")
    for call in (
        lambda: rlshap.plots.importance(result),
        lambda: rlshap.importance(result.isel(state=[])),
        lambda: rlshap.compare([result] * 2),
    ):
        with pytest.raises(RlshapError):
            call()


def test_float64_modules_and_embeddings():
    class Offset(torch.nn.Module):
        def forward(self, x):
            return x[:, :1] - 1e8

    np.testing.assert_allclose(explain(Offset(), [[1e8 + 0.5]], background=[[1e8]]).shap, 0.5)
    table = torch.nn.Embedding(16, 4)
    assert rlshap.load_agent(table, env="FrozenLake-v1").act(np.arange(16)).tolist() == table.weight.argmax(1).tolist()


def test_what_the_user_says_of_a_policy_is_followed():
    def softmax(observation):
        return np.exp(observation) / np.exp(observation).sum()

    log = xr.Dataset(
        {"observation": (("step", "feature"), normal(0, 20, 3)), "logged_action": ("step", normal(0, 20, 3).argmax(1))}
    )
    result = explain(rlshap.load_agent(softmax, one_row=True, discrete=3), log, background=log, target="margin")
    assert (result.prediction > 0).all()


def test_integer_actions_and_lists_of_groups():
    agent = toy_agent(
        lambda x: (x > 0).astype(int), actions=spaces.Box(0, 5, (3,), np.int64), reward=lambda x, a: [0.0, 1][a[0]]
    )
    episodes = rlshap.collect(agent, episodes=2)
    assert explain(agent, episodes, background=episodes, groups=[[0, 1], [2]]).feature.values.tolist() == [
        "x0 + x1",
        "x2",
    ]


def test_a_noisy_return_gets_more_episodes_before_it_is_judged():
    agent = rlshap.load_agent(lambda hand: (hand[0] < 17).astype(int), env="Blackjack-v1")
    assert [rlshap.check(agent, seed=seed).status.sel(check="beats random play").item() for seed in range(4)] == [
        "holds"
    ] * 4
