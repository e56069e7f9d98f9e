"""Blinding that plays only the episodes that decide something."""

from types import SimpleNamespace

import numpy as np
import pytest
from toys import toy_agent

import rlshap
from rlshap.studies.closed_loop.agreement import is_bimodal, kept_share
from rlshap.studies.closed_loop.early_stopping import play_until_decided


def test_clear_losses_stop_early_with_the_same_verdicts(tmp_path, no_figures):
    agent = toy_agent(width=4, reward=lambda x, a: float(x * np.clip(a, -1, 1) @ [80, 19, 1, 0]), steps=60, noise=0.02)
    options = {"episodes": 2, "n_states": 10, "skip": ["timeline", "background"]}
    run = rlshap.audit(agent, out=tmp_path / "early", **options)
    whole = rlshap.audit(agent, out=tmp_path / "whole", blind_episodes=100, **options)
    counts = run.blinding["episode_return"].count("episode").values
    assert (counts[:2] <= 50).all()
    assert counts[2:].tolist() == [100, 100]
    assert whole.blinding["episode_return"].count() == 400
    for verdict in ("critical", "surprise", "no_better_than_idle", "constant"):
        np.testing.assert_array_equal(run.agreement[verdict], whole.agreement[verdict])
    assert (run.agreement["kept_low"] <= whole.agreement["kept"]).all()
    assert (run.agreement["kept_high"] >= whole.agreement["kept"]).all()
    assert f"{counts.min()} to 100 episodes" in (run.folder / "report.html").read_text("utf-8")
    assert "nan" not in rlshap.to_latex(run.blinding).lower()
    for figure in (rlshap.plots.return_distributions, rlshap.plots.importance_vs_return):
        assert np.isfinite(figure(run.importance, run.blinding).get_xlim()).all()


@pytest.mark.parametrize(("failure_rate", "noise"), [(0, 0.1), (0.1, 0.1), (0.12, 0.02), (0.14, 0.02)])
def test_intervals_cover_although_they_decide_when_to_stop(failure_rate, noise):
    """The hardest failure rates are around 0.137, which is the most that the look at 25 episodes allows for."""
    rng = np.random.default_rng(0)
    means = np.array([0.1, 0.4, 0.48, 0.6, 0.8, 0.93])

    def episodes(returns):
        return {"return": returns, "length": returns, "terminated": returns}

    def play_with_baselines(seeds, hidden, baselines, label):
        shape = len(hidden), len(seeds)
        levels = np.where(hidden.any(1), hidden @ means, 1)[:, None]
        fails = hidden.any(1)[:, None] & (rng.random(shape) < failure_rate)
        blinded = episodes(levels * ~fails + noise * rng.standard_normal(shape))
        return blinded, {name: episodes(0.015 * rng.standard_normal(len(seeds))) for name in baselines}

    experiment = SimpleNamespace(baselines=("random",), play_with_baselines=play_with_baselines)
    covered, n_played = [], []
    for _ in range(150):
        blinded, baselines, alphas = play_until_decided(experiment, np.arange(100), np.eye(len(means), dtype=bool))
        kept = kept_share(blinded["return"], baselines["full"]["return"], baselines["random"]["return"], alphas)
        stopped = [row[~np.isnan(row)] for row in blinded["return"] if np.isnan(row).any()]
        assert not any(is_bimodal(row, span=1) for row in stopped)
        truth = means * (1 - failure_rate)
        covered.append((kept.low <= truth) & (truth <= kept.high))
        n_played.append(np.isfinite(blinded["return"]).mean())
    assert np.mean(covered, axis=0).min() >= 0.94
    assert np.mean(n_played) < 0.85
