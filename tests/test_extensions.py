"""Another package adds a loader, a fault, a simulator and a study, without any change to rlshap."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from extension import cart_tools

import rlshap
from rlshap import extend

ENTRY_POINTS = """
[rlshap.loaders]
gains = cart_tools:LOADER
[rlshap.studies]
effort = cart_tools:STUDY
[rlshap.chapters]
effort = cart_tools:CHAPTER
"""


@pytest.fixture
def gains(tmp_path):
    (tmp_path / "controller.gains").write_text("[[-2, -2]]")
    return tmp_path / "controller.gains"


@pytest.fixture
def agent(gains):
    extend.LOADERS.add(cart_tools.LOADER)
    yield rlshap.load_agent(gains, env=cart_tools.ENVIRONMENT)
    extend.LOADERS.remove(cart_tools.LOADER)


def test_a_file_that_no_loader_recognises_gets_the_list_of_what_is_supported(gains):
    with pytest.raises(rlshap.RlshapError, match=r"is a text file. rlshap loads: Stable-Baselines3.*ONNX"):
        rlshap.load_agent(gains)


def test_a_loaders_agent_plays_in_a_batched_simulator(agent):
    episodes = rlshap.collect(agent, episodes=20)
    np.testing.assert_allclose(episodes.action[:, 0], (-2 * episodes.observation.sum("feature")).clip(-5, 5))
    first = episodes.observation.values[:30]
    np.testing.assert_allclose(first[0], np.random.default_rng(episodes.seed[0].item()).normal(size=2))
    np.testing.assert_allclose(np.diff(first[:, 0]), 0.2 * first[:-1, 1], atol=1e-12)


def test_a_fault_changes_only_what_the_agent_reads_of_its_feature(agent):
    intact = rlshap.collect(agent, seeds=[7])
    faulty = rlshap.collect(agent, seeds=[7], faults={"speed": cart_tools.Inverted()})
    np.testing.assert_array_equal(faulty.observation[0], intact.observation[0] * [1, -1])
    assert faulty.episode_return < 10 * intact.episode_return < 0
    assert faulty.attrs["faults"] == "an inverted sign on speed"


def test_an_installed_package_extends_the_command(gains, tmp_path):
    site = tmp_path / "site"
    metadata = site / "cart_tools-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: cart_tools\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    shutil.copy(Path(cart_tools.__file__), site)

    def audit(*options):
        command = [sys.executable, "-m", "rlshap", "audit", gains, "--env", "cart_tools:ENVIRONMENT", "-o", "run"]
        command += ["--blind-episodes", "5", "--skip", "background,timeline", *options]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return " ".join(done.stdout.split())

    assert "effort one mean 1 s" in audit("--dry-run")
    printed = audit()
    run = rlshap.open_run(tmp_path / "run")
    assert f"The mean push is {abs(run.episodes.action).mean().item():.2f}." in printed
    assert "How hard does the agent push?" in (run.folder / "report.html").read_text("utf-8")
    assert (run.folder / "effort.csv").exists()
    assert run.info["not_run"] == {"timeline": "It was skipped.", "background": "It was skipped."}


def test_every_public_name_can_be_imported():
    assert {"explain", "load_agent", "plots", "faults"} <= set(rlshap.__all__)
    assert all(getattr(rlshap, name).__doc__ for name in rlshap.__all__)


def fault_from(transform):
    return type("Custom", (extend.Fault,), {"transform": transform, "describe": lambda self: "a fault"})()


def test_a_fault_may_keep_and_change_its_readings(agent):
    kept = []

    def keep_and_double(self, readings, steps, memories):
        kept.append(readings)
        readings *= 2
        return readings

    intact = rlshap.collect(agent, seeds=[7])
    faulty = rlshap.collect(agent, seeds=[7], faults={"speed": fault_from(keep_and_double)}, workers=1)
    np.testing.assert_array_equal(faulty.observation[0], intact.observation[0] * [1, 2])
    np.testing.assert_array_equal(np.vstack(kept), faulty.observation * [2, 1])


@pytest.mark.parametrize(("result", "message"), [(lambda rows: None, "None"), (lambda rows: rows[0], r"shape \(2,\)")])
def test_a_fault_that_returns_something_else_is_named(agent, result, message):
    fault = fault_from(lambda self, readings, steps, memories: result(readings))
    with pytest.raises(rlshap.RlshapError, match=f"Custom.transform .* returned {message}"):
        rlshap.collect(agent, episodes=3, faults={"speed": fault})


def test_every_plot_is_a_function_and_a_page_is_planned_without_matplotlib(python):
    python("""
import inspect, sys, rlshap.jobs.runner, rlshap.report.page
assert "matplotlib" not in sys.modules
from rlshap import plots
assert len(plots.__all__) > 25 and all(inspect.isfunction(getattr(plots, name)) for name in 2 * plots.__all__)
""")
