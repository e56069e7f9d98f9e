"""Every value carries the name of what it belongs to."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import toys
import xarray as xr
from gymnasium import spaces
from toys import Toy, normal

import rlshap
from rlshap import RlshapError, load_agent


def names_in(env, width=2):
    agent = load_agent(lambda x: 0 * x[:, :width], env=env)
    return list(agent.feature_names), list(agent.output_names)


def test_the_landers_legs_are_on_the_sides_that_their_names_say():
    pytest.importorskip("Box2D")
    names, _ = names_in("LunarLanderContinuous-v3")
    env = gym.make("LunarLanderContinuous-v3")
    env.reset(seed=0)
    for _ in range(15):  # the legs spread
        env.step(np.zeros(2, np.float32))
    for index, leg in enumerate(env.unwrapped.legs):
        side = "right" if leg.worldCenter.x > env.unwrapped.lander.position.x else "left"
        assert names[6 + index] == f"{side} leg contact"


def test_the_landers_engines_push_as_their_names_say():
    pytest.importorskip("Box2D")
    _, outputs = names_in("LunarLander-v3", 4)

    def velocity_after(action):
        env = gym.make("LunarLander-v3")
        env.reset(seed=0)
        return np.array([env.step(action)[0][2:4] for _ in range(5)])[-1]

    pushes = {name: velocity_after(action) - velocity_after(0) for action, name in enumerate(outputs)}
    (left, right, main) = (
        next(push for name, push in pushes.items() if word in name) for word in ("left", "right", "main")
    )
    assert left[0] < 0 < right[0]
    assert main[1] > 0


def two_keys():
    space = spaces.Dict({"speed": spaces.Box(-9, 9, (1,)), "angle": spaces.Box(-9, 9, (1,))})
    return Toy(
        1,
        space=space,
        observe=lambda rng, t: {key: rng.random(1, np.float32) for key in space},
        reward=lambda x, a: a[0],
    )


def speed_only(observation):
    return observation["speed"]


def test_names_for_a_dict_can_be_given_as_old_and_new(cli):
    options = ["test_names:speed_only", "--env", "test_names:two_keys", "--feature-names"]
    assert "angle is v, speed is θ" in cli("check", *options, "v,θ")[1]
    agent = load_agent(speed_only, env=two_keys, feature_names="speed=v,angle=θ")
    episodes = rlshap.collect(agent, episodes=2)
    ranking = rlshap.importance(rlshap.explain(agent, episodes, background=episodes))
    assert ranking.importance.idxmax().item() == "v"


def bright_corner(shape):
    """A policy that reads the top left pixel, and images for it."""
    images = np.random.default_rng(0).integers(0, 256, (6, *shape), np.uint8)
    return (lambda x: x.reshape(len(x), -1)[:, :1] / 255), images


def test_group_labels_in_another_axis_order_mark_the_same_regions():
    policy, images = bright_corner((84, 84, 4))
    labels = np.broadcast_to(np.where(np.arange(84) < 42, "left", "right"), (4, 84, 84))
    result = rlshap.explain(policy, images, background=images, groups=labels)
    np.testing.assert_array_equal(result.group.values.reshape(84, 84, 4), labels.transpose(1, 2, 0))


def test_patches_of_stacked_colour_frames_are_regions_of_the_picture():
    policy, images = bright_corner((4, 32, 48, 3))
    group = rlshap.explain(policy, images, background=images, groups="patch", tolerance=1).group.values.reshape(
        4, 32, 48, 3
    )
    assert (group == group[:1, :, :, :1]).all()
    rows, columns = np.nonzero(group[0, :, :, 0] == group[0, 0, 0, 0])
    assert rows.max() < 16
    assert columns.max() < 24


TIMES = {
    "uneven": np.cumsum(np.random.default_rng(0).exponential(0.02, 60)),
    "repeating": np.tile(0.02 * np.arange(20), 3),
    "newest first": 0.02 * np.arange(60)[::-1],
    "two steps per episode": np.tile([0, 0.02], 30),
    "even": 0.02 * np.arange(60),
}


@pytest.mark.parametrize("kind", TIMES)
def test_a_time_column_is_not_a_feature(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("rlshap.report.page.write_report", lambda run: None)
    path = tmp_path / "log.csv"
    pd.DataFrame({"time": TIMES[kind], "speed": normal(0, 60), "angle": normal(1, 60)}).to_csv(path, index=False)
    assert rlshap.read_log(path).feature.values.tolist() == ["speed", "angle"]
    assert rlshap.read_log(path, agent=load_agent(np.tanh)).feature.values.tolist() == ["speed", "angle"]
    run = rlshap.audit(
        np.tanh, data=path, out=tmp_path / "run", repeats=2, background_sizes=(1, 2), background_states=2
    )
    assert run.importance.feature.values.tolist() == ["speed", "angle"]


@pytest.mark.parametrize("column", [[""] * 1100 + ["0.5"] * 100, ["12.5 %"] * 1200], ids=["empty at first", "percent"])
def test_a_column_of_readings_is_never_dropped_silently(tmp_path, column):
    table = pd.DataFrame({"speed": normal(0, 1200), "charge": column, "angle": normal(1, 1200)})
    table.to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(RlshapError, match="charge"):
        rlshap.read_log(tmp_path / "log.csv")


def test_a_timeline_keeps_the_numbers_of_its_steps():
    agent = toys.toy_agent(steps=600)
    episodes = rlshap.collect(agent, episodes=1)
    selected = rlshap.timeline(agent, episodes.isel(step=slice(499, 559)), background=episodes)
    sliced = rlshap.timeline(agent, episodes, background=episodes, steps=slice(499, 559))
    assert selected.time.values.tolist() == sliced.time.values.tolist() == list(range(499, 559))
    for draw in (rlshap.plots.timeline, rlshap.plots.shares, rlshap.plots.rl_shap):
        assert draw(sliced, steps=slice(510, 520)).axes[0].lines[0].get_xdata().tolist() == list(range(510, 520))


def test_means_and_spreads_are_not_taken_for_twice_as_many_actions():
    def policy(x):
        return np.stack([x, np.ones_like(x)], axis=1)

    rows = normal(0, 10, 12)
    with pytest.raises(RlshapError, match="output="):
        rlshap.explain(policy, rows, background=rows)
    np.testing.assert_allclose(rlshap.explain(load_agent(policy, output=0), rows, background=rows).prediction, rows)


def test_a_context_is_refused_for_a_policy_that_has_none():
    with pytest.raises(RlshapError, match="context"):
        rlshap.explain(np.tanh, normal(0, 4, 3), background=normal(1, 9, 3), context=np.ones((4, 2)))


def test_explanations_joined_along_a_new_dimension_are_refused():
    parts = [rlshap.explain(np.tanh, normal(seed, 4, 3), background=normal(9, 9, 3)) for seed in (0, 1)]
    with pytest.raises(RlshapError, match="dimension 'run'"):
        rlshap.importance(xr.concat(parts, "run", data_vars="all"))


def test_the_critic_is_in_the_units_of_the_reward():
    pytest.importorskip("mujoco")
    agent = load_agent("demo")
    episode = rlshap.collect(agent, episodes=1)
    discounted = episode.reward.values[300:] @ 0.995 ** np.arange(episode.sizes["step"] - 300)  # its gamma
    value = rlshap.explain(agent, episode.isel(step=[300]), background=episode, target="value").prediction
    assert value.item() == pytest.approx(discounted, rel=0.1)
