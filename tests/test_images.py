"""Agents that see images: regions, the estimator that walks, maps, and the tests of maps."""

import itertools
import math
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
import xarray as xr
from gymnasium import spaces
from PIL import Image
from torch import nn

import rlshap
from rlshap import RlshapError
from rlshap.report import judgements
from rlshap.rollouts.recording import record
from rlshap.runtime.export import to_onnx
from rlshap.runtime.graphs import GraphFunction
from rlshap.spaces.groups import resolve_groups
from rlshap.spaces.layout import Layout, Part

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
import cue_game


def layout_of(*shapes, dtype=np.uint8):
    paths = [()] if len(shapes) == 1 else [("camera",), ("speed",)]
    return Layout.of([Part(path, shape, np.dtype(dtype)) for path, shape in zip(paths, shapes, strict=True)])


def labels_of(groups, layout):
    found = resolve_groups(groups, layout, np.zeros((1, layout.width)))
    return np.array(found.names)[found.feature_of_input]


@pytest.mark.parametrize("shape", [(84, 84, 4), (4, 84, 84), (84, 84), (4, 84, 84, 3), (2, 3, 84, 84)])
def test_patches_cover_the_same_pixels_in_every_layer(shape):
    labels = labels_of("patch:8", layout_of(shape)).reshape(shape)
    axis = shape.index(84)
    by_pixel = np.moveaxis(labels, (axis, axis + 1), (0, 1)).reshape(84, 84, -1)
    assert (by_pixel[16:24, 80:] == "patch 2,10").all()
    assert (labels == "patch 2,10").sum() == 8 * 4 * by_pixel.shape[2]
    np.testing.assert_array_equal(labels_of(None, layout_of(shape)), labels.ravel())


def test_frames_and_channels():
    assert labels_of("frame", layout_of((84, 84, 4)))[:4].tolist() == ["frame t-3", "frame t-2", "frame t-1", "frame t"]
    assert labels_of("channel", layout_of((3, 40, 40)))[[0, -1]].tolist() == ["channel 0", "channel 2"]
    stack = layout_of((2, 40, 40, 3))
    assert labels_of("frame", stack)[[0, 2, -1]].tolist() == ["frame t-1", "frame t-1", "frame t"]
    assert labels_of("channel", stack)[[0, 2, -1]].tolist() == ["channel 0", "channel 2", "channel 2"]
    with pytest.raises(RlshapError, match="declare that with frames="):
        labels_of("frame", layout_of((40, 40, 6)))


def test_a_label_map_may_be_an_array_or_a_file(tmp_path):
    labels = np.zeros((36, 40), np.uint8)
    labels[:10] = 255
    np.save(tmp_path / "map.npy", labels)
    Image.fromarray(labels).save(tmp_path / "grey.PNG")
    Image.fromarray(np.dstack([labels, 0 * labels, 0 * labels])).save(tmp_path / "colour.png")
    for source, top in ((labels, "255"), ("map.npy", "255"), ("grey.PNG", "255"), ("colour.png", "#ff0000")):
        source = tmp_path / source if isinstance(source, str) else source
        assert ((labels_of(source, layout_of((3, 36, 40))).reshape(3, 36, 40) == top) == (labels > 0)).all()
    assert set(labels_of(labels, layout_of((36, 40, 3), (2,)))) == {"camera 0", "camera 255", "speed[0]", "speed[1]"}
    with pytest.raises(RlshapError, match=r"\(40, 36\), but the image has \(36, 40\)"):
        labels_of(labels.T, layout_of((36, 40, 3)))
    (tmp_path / "text.png").write_text("no picture")
    with pytest.raises(RlshapError, match="is a text file"):
        labels_of(tmp_path / "text.png", layout_of((36, 40, 3)))


@pytest.mark.parametrize(
    ("rule", "message"), [("patch:0", "side of a patch"), ("patch:x", "side of a patch"), ("patch:1", "limit is 1,024")]
)
def test_a_bad_patch_size_is_refused(rule, message):
    with pytest.raises(RlshapError, match=message):
        labels_of(rule, layout_of((84, 84, 4)))


def test_a_small_grid_of_symbols_is_explained_by_its_cells():
    grids = np.random.default_rng(0).integers(0, 4, (30, 7, 7, 3), np.uint8)

    def policy(cells):
        return (cells[:, 2, 5, :1] == 3) * 1.0

    values = rlshap.explain(policy, grids, background=grids)
    assert values.sizes["feature"] == 49
    expected = policy(grids) - policy(grids).mean()
    np.testing.assert_allclose(values.shap.sel(feature="cell 2,5"), expected, atol=1e-9)
    with pytest.raises(RlshapError, match="cannot be blurred"):
        rlshap.explain(policy, grids, background=grids, removal="blur")


def enumerated(function, state, rows, feature_of_input):
    """Shapley values by their definition, row by row. A feature that is the same in the row has none there."""
    values = np.zeros((feature_of_input.max() + 1, function(state[None]).shape[1]))
    cases = []
    for row in rows:
        players = np.unique(feature_of_input[row != state])
        for present in itertools.product([False, True], repeat=len(players)):
            is_present = np.zeros(len(values), bool)
            is_present[players] = present
            cases.append((players, np.array(present, bool), np.where(is_present[feature_of_input], state, row)))
    for (players, present, _), outputs in zip(cases, function(np.array([case[2] for case in cases])), strict=True):
        for player, is_member in zip(players, present, strict=True):
            weight = 1 / (len(players) * math.comb(len(players) - 1, present.sum() - is_member))
            values[player] += (weight if is_member else -weight) * outputs / len(rows)
    return values


@pytest.fixture(scope="module")
def cue_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("cue") / "cue.zip"
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    cue_game.train(path)
    torch.set_num_threads(threads)
    return path


@pytest.fixture(scope="module")
def cue(cue_file):
    agent = rlshap.load_agent(cue_file, env=cue_game.CueGame)
    return agent, rlshap.collect(agent, episodes=25)


def test_the_standard_errors_cover_the_enumerated_values(cue):
    agent, episodes = cue
    states = episodes.isel(step=slice(None, None, 42))
    results = [rlshap.explain(agent, states, background=episodes, groups="patch:8", seed=seed) for seed in range(4)]
    features = results[0].indexes["feature"].get_indexer(results[0].group.values)
    function = agent.targets["probability"].in_batches
    truth = [enumerated(function, state, episodes.observation.values, features) for state in states.observation.values]
    covered = np.mean([abs(result.shap - truth) <= 1.96 * result.stderr for result in results])
    assert 0.92 <= covered <= 0.99
    for result in results:
        assert ((result.shap - truth) ** 2 / result.unit**2).mean() ** 0.5 < 0.012
        np.testing.assert_allclose(result.shap.sum("feature"), result.prediction - result.base, atol=1e-9)


def test_the_command_finds_the_cue_and_not_the_brighter_decoy(cue_file, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("rlshap.studies.closed_loop.hiding.MOST_EPISODES", 8)
    options = "--env", "cue_game:CueGame", "--groups", "patch:8", "--states", 24, "--workers", 1
    status, printed = cli("audit", cue_file, *options, "--videos", "-o", "run")
    assert status == 0, printed
    assert "Does the map show what the agent needs? yes" in printed
    assert "Does the map mark what a decision rests on? yes" in printed
    run = rlshap.open_run(tmp_path / "run")
    assert run.episodes.observation.dtype == np.uint8
    assert run.path_of("episodes").stat().st_size < run.episodes.observation.size
    maps = rlshap.saliency(run.explanation)
    is_cue = (maps.frame[..., 0] == 0) & (maps.frame.max("colour") > 0)
    assert (maps.support.where(is_cue).max(["row", "column"]) == maps.support.max(["row", "column"])).mean() > 0.9
    assert run.hiding.kept.sel(hidden="salient") < 0.3
    assert run.hiding.kept.sel(hidden="others") > 0.8
    assert abs(run.saliency_checks.shuffled_correlation) < 0.5
    assert (run.folder / "videos/saliency.mp4").stat().st_size > 1000
    no_lead = run.hiding.assign(full_return=run.hiding.random_return, cost=0.0, cost_low=0.0, cost_high=0.0)
    assert judgements.judge_hiding(SimpleNamespace(hiding=no_lead))[1] == "cannot tell"
    assert {"saliency", "mean_saliency", "saliency_curves", "hiding"} == {
        path.stem for path in (run.folder / "figures").glob("*.png")
    }


def dense_images(seed, count):
    return np.random.default_rng(seed).integers(0, 256, (count, 44, 44, 3), np.uint8)


def two_spots(images):
    first, second = (images[:, row, column, 0] / 255 for row, column in ((5, 9), (30, 41)))
    return np.c_[first * second + first]


def test_refinement_splits_where_the_values_are_and_keeps_the_sum():
    states, pool = dense_images(0, 3), dense_images(1, 200)
    refined, plain = (rlshap.explain(two_spots, states, background=pool, groups=rule) for rule in (None, "patch:4"))
    assert refined.attrs["evaluations"] < plain.attrs["evaluations"] / 3
    np.testing.assert_allclose(refined.shap.sum("feature"), refined.prediction - refined.base, atol=1e-9)
    assert len(np.unique(refined.cell[0])) <= 40
    features = refined.indexes["feature"].get_indexer(refined.group.values)
    spots = np.ravel_multi_index(([5, 30], [9, 41], [0, 0]), (44, 44, 3))
    for index, state in enumerate(states.reshape(3, -1)):
        rows = np.tile(state, (len(pool), 1))
        rows[:, spots] = pool.reshape(len(pool), -1)[:, spots]
        truth = enumerated(lambda rows: two_spots(rows.reshape(-1, 44, 44, 3)), state, rows, features)
        assert (abs(refined.shap[index] - truth) <= 4 * refined.stderr[index] + 1e-9).all()


def test_regions_that_equal_the_background_cost_nothing():
    frames = np.zeros((60, 80, 80), np.uint8)
    frames[np.arange(60), 10 + np.arange(60), 70 - np.arange(60)] = 255

    def policy(images):
        return np.c_[images[:, :40].max((1, 2)) / 255]

    values = rlshap.explain(policy, frames[:4], background=frames, groups="patch:8", tolerance=1)
    assert values.attrs["evaluations"] <= 4 * 64  # the pilot's walks, each with two regions and so one query
    assert values.constant.sum() > 70
    assert not values.shap.where(values.constant, 0).any()


def test_a_blur_compares_each_region_with_its_blurred_self():
    from scipy.ndimage import gaussian_filter

    states = dense_images(0, 2)
    values = rlshap.explain(lambda x: x[:, 5, 9, :1] / 255, states, background=dense_images(1, 9), removal="blur")
    blurred = gaussian_filter(states.astype(float), (0, 3, 3, 0)).round()
    np.testing.assert_allclose(values.shap.sel(feature="patch 1,2"), (states - blurred)[:, 5, 9, :1] / 255, atol=1e-6)
    assert values.attrs["removal"] == "blur"
    with pytest.raises(RlshapError, match="holds no image"):
        rlshap.explain(lambda x: x, np.eye(3), background=np.eye(3), removal="blur")


@pytest.fixture(scope="module")
def in_a_dict():
    batch = {"camera": dense_images(0, 20), "speed": np.random.default_rng(0).normal(size=(20, 2))}

    def policy(observations):
        return two_spots(observations["camera"]) + observations["speed"]

    return rlshap.explain(policy, batch, background=batch, groups="patch:11", n_states=3)


def test_a_map_adds_up_with_what_lies_outside_the_image(in_a_dict):
    maps = rlshap.saliency(in_a_dict, image="camera")
    assert maps.saliency.dims == ("state", "output", "row", "column")
    total = maps.saliency.sum(["row", "column"]) + maps.outside
    np.testing.assert_allclose(total, in_a_dict.prediction - in_a_dict.base, atol=1e-5)
    assert (maps.importance[:11, :11] == maps.importance.max()).all()
    np.testing.assert_array_equal(maps.frame, dense_images(0, 20)[in_a_dict.step])
    with pytest.raises(RlshapError, match="Give one of: camera"):
        rlshap.saliency(in_a_dict, image="speed")


def test_maps_are_made_and_drawn_from_selections(in_a_dict):
    whole = rlshap.saliency(in_a_dict)
    one = rlshap.saliency(in_a_dict.isel(state=1, output=0, feature=slice(None, None, -1)))
    np.testing.assert_allclose(one.saliency[0, 0], whole.saliency[1, 0])
    joined = xr.concat([in_a_dict.isel(state=[0]), in_a_dict.isel(state=[1, 2])], "state", data_vars="all")
    np.testing.assert_allclose(rlshap.saliency(joined).saliency, whole.saliency)
    drawn = [rlshap.plots.saliency(source, state=1, output=0) for source in (whole, whole.sel(state=1), in_a_dict)]
    assert all(np.allclose(ax.images[0].get_array(), drawn[0].images[0].get_array()) for ax in drawn)


def test_values_within_their_noise_are_faded_out(in_a_dict):
    maps = rlshap.saliency(in_a_dict).isel(state=[0])
    maps["frame"] *= 0
    maps["support"][0] = np.where(np.arange(44) < 22, 1.0, -1.0)
    maps["support_stderr"][0] = np.where(np.arange(44)[:, None] < 22, 0.01, 2.0)
    picture = rlshap.plots.saliency(maps).images[0].get_array()
    assert picture[0, 0, 0] > 3 * picture[0, 0, 2]  # orange
    assert picture[0, -1, 2] > 3 * picture[0, -1, 0]  # blue
    assert not picture[22:].any()


def test_the_curves_expose_a_map_that_marks_the_decoy(cue):
    agent, episodes = cue
    options = {"background": episodes, "groups": "patch:8"}
    values = rlshap.explain(agent, episodes, n_states=20, tolerance=0.03, **options)
    brightness = rlshap.saliency(values).frame.min("colour")
    checks = rlshap.check_saliency(agent, episodes, values, other_maps={"brightness": brightness}, **options)
    assert (checks.lead_low.sel(ranking="Shapley values") > 0).all()
    assert (checks.lead_low.sel(ranking="brightness") < 0).all()
    intact = checks.curve.sel(test="deletion").isel(share=0)
    np.testing.assert_allclose(checks.curve.sel(test="insertion").isel(share=-1), intact, atol=1e-5)
    with pytest.raises(RlshapError, match="other states or other groups"):
        rlshap.check_saliency(agent, episodes.isel(step=slice(None, None, -1)), values, **options)


class Flicker(gym.Env):
    """Each frame shows the number of its step in its brightness."""

    observation_space = spaces.Box(0, 255, (40, 40, 1), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros((40, 40, 1), np.uint8), {}

    def step(self, action):
        self.time += 1
        return np.full((40, 40, 1), self.time, np.uint8), 1.0, False, self.time == 250, {}


def test_long_episodes_of_images_are_sampled_evenly(monkeypatch):
    monkeypatch.setattr("rlshap.rollouts.recorder.MOST_SAMPLED_NUMBERS", 2 * 25 * 1600)
    agent = rlshap.load_agent(lambda frames: frames[:, 0, :2, 0] / 255, env=Flicker)
    episodes = record(agent, 2, seed=0, sampled=True)
    assert episodes.length.values.tolist() == [250, 250]
    np.testing.assert_array_equal(episodes.observation[:, 0], episodes.time)
    first = episodes.time.values[episodes.episode_index == 0]
    assert 23 <= len(first) <= 27
    assert np.diff(np.r_[first, 250]).max() <= 21
    assert len(set(first % 4)) == 4


def test_a_convolution_is_judged_by_its_operations_and_keeps_its_outputs():
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Unflatten(1, (1, 50, 50)), nn.Conv2d(1, 8, 3), nn.ELU(), nn.Conv2d(8, 2, 48), nn.Flatten()
    )
    rows = torch.randn(3, 2500)
    function = GraphFunction(to_onnx(network, rows), (2500,))
    assert function.cost == pytest.approx(48 * 48 * 8 * (9 + 2), rel=0.05)
    np.testing.assert_allclose(function(rows.numpy()), network(rows).detach(), atol=1e-5)
    shuffled = function.shuffled(np.random.default_rng(0))
    assert abs(shuffled(rows.numpy()) - function(rows.numpy())).min() > 1e-4


@pytest.mark.slow
def test_pong_loses_without_what_its_map_marks(public):
    pytest.importorskip("ale_py")
    import pong

    short = {"max_episode_steps": 200}
    agent = rlshap.load_agent(pong.load(public / "policies/pong/model.80.tar"), env=pong.make, env_kwargs=short)
    played = rlshap.collect(agent, episodes=2, workers=1)
    values = rlshap.explain(agent, played, background=played, n_states=2, tolerance=0.05)
    assert values.sizes["feature"] == 101
    assert abs(rlshap.saliency(values).outside - values.shap.sel(feature="memory")).max() == 0
    result = rlshap.hide_salient(agent, reference=played, episodes=2, max_steps=100, workers=1)
    assert result.episode_return.sel(hidden="salient").max() < result.full_return.min()
