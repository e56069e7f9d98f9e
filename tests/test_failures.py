"""When something outside rlshap breaks, the user gets one true message and loses no finished work."""

import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import torch
import toys
from torch.jit._script import script
from toys import Toy, normal

import rlshap
from rlshap import RlshapError, load_agent
from rlshap.report.chapters.explanation import section as explanation_section


def command(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "rlshap", *map(str, arguments)], capture_output=True, timeout=100, **options
    )


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))


class ToTheGpu(torch.nn.Module):
    """Tracing on a GPU leaves such a name in the code."""

    def __init__(self):
        super().__init__()
        self.inner = network()

    def forward(self, x):
        return self.inner(x.to(torch.device("cuda:0")))


def test_torchscript_that_names_a_gpu_runs_without_one(tmp_path):
    script(ToTheGpu()).save(tmp_path / "policy.pt")
    rows = normal(0, 7, 3)
    agent = load_agent(tmp_path / "policy.pt", trust_code=True).bound(rows)
    assert agent.actor.policy.graph is not None
    np.testing.assert_allclose(agent.act(rows), network()(torch.tensor(rows).float()).detach(), atol=1e-5)


def test_the_fast_path_survives_the_loss_of_the_tracing_exporter(monkeypatch):
    export = torch.onnx.export

    def only_dynamo(*arguments, dynamo=True, **options):
        if not dynamo:
            raise RuntimeError("The TorchScript exporter has been removed.")
        return export(*arguments, dynamo=True, **options)

    monkeypatch.setattr(torch.onnx, "export", only_dynamo)
    rows = normal(0, 7, 3)
    agent = load_agent(network()).bound(rows)
    assert agent.actor.policy.graph is not None
    np.testing.assert_allclose(agent.act(rows), network()(torch.tensor(rows).float()).detach(), atol=1e-5)


def test_the_slow_path_is_never_taken_without_a_word():
    class Branching(torch.nn.Module):
        def forward(self, x):
            return torch.stack([row if row.sum() > 0 else -row for row in x])

    with pytest.warns(rlshap.RlshapWarning, match="takes several times as long"):
        load_agent(Branching(), env=Toy)


def test_an_exported_program_takes_any_batch(tmp_path):
    program = torch.export.export(network(), (torch.zeros(2, 3),))
    torch.export.save(program, tmp_path / "policy.pt2")
    rows = normal(0, 7, 3)
    agent = load_agent(tmp_path / "policy.pt2", env=lambda: Toy(actions=toys.spaces.Box(-9, 9, (2,))), trust_code=True)
    np.testing.assert_allclose(agent.act(rows), network()(torch.tensor(rows).float()).detach(), atol=1e-5)


def test_help_on_a_terminal_without_greek_letters():
    done = command("audit", "--help", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0, done.stderr
    assert b"--tolerance" in done.stdout


@pytest.mark.slow
def test_results_are_printed_on_a_terminal_without_greek_letters(deep_run, tmp_path):
    done = command(
        "report", shutil.copytree(deep_run.folder, tmp_path / "run"), env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert done.returncode == 0, done.stderr
    assert b"Is the computation accurate?" in done.stdout


@pytest.mark.usefixtures("no_figures")
def test_an_error_in_an_optional_study_leaves_the_report_of_the_others(tmp_path, monkeypatch, small):
    with monkeypatch.context() as patch:
        patch.setattr(rlshap, "timeline", lambda *arguments, **options: 1 / 0, raising=False)
        with pytest.raises(ZeroDivisionError):
            rlshap.audit(toys.toy_agent(), out=tmp_path, **small)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "The study timeline is missing from this report. It failed. ZeroDivisionError" in page
    assert "Does the background matter?" in page
    rlshap.audit(toys.toy_agent(), out=tmp_path, **small)
    assert "is missing from this report" not in (tmp_path / "report.html").read_text("utf-8")


def test_a_figure_that_cannot_be_drawn_leaves_the_page(deep_run, tmp_path, monkeypatch):
    monkeypatch.setattr(rlshap.plots, "beeswarm", lambda *arguments: 1 / 0)
    monkeypatch.setattr("rlshap.report.summary.sections", lambda run: [explanation_section(run)])
    with rlshap.compute(workers=1), pytest.warns(rlshap.RlshapWarning, match="beeswarm could not be drawn"):
        page = rlshap.write_report(shutil.copytree(deep_run.folder, tmp_path / "run"))
    assert "The figure beeswarm could not be drawn" in page.read_text("utf-8")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_result_that_cannot_be_written_gives_one_message(tmp_path):
    import resource

    def small_files_only():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))

    done = command(
        "explain",
        "toys:relay",
        "--env",
        "toys:weighted",
        "-o",
        tmp_path / "run",
        preexec_fn=small_files_only,
        text=True,
    )
    assert done.returncode == 2
    assert "File too large" in done.stderr
    assert "Traceback" not in done.stderr


def hanging():
    return Toy(reward=lambda x, a: time.sleep(1000))


def crashing():
    import ctypes

    return Toy(reward=lambda x, a: ctypes.string_at(0))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_an_environment_that_hangs_is_reported():
    with rlshap.compute(step_timeout=0.3), pytest.raises(RlshapError, match=r"seed \d+.*has not answered for 0.3 s"):
        rlshap.collect(load_agent(toys.relay, env=hanging))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_an_environment_that_crashes_the_process_is_reported(tmp_path):
    done = command("explain", "toys:relay", "--env", "test_failures:crashing", "-o", tmp_path / "run", text=True)
    assert "crashed the process" in done.stderr
    assert "test_failures.py" in done.stderr


def test_a_reward_that_changed_late_in_the_episode_is_another_run(tmp_path, monkeypatch, small):
    class Changed(Toy):
        late_factor = 1

        def step(self, action):
            state, reward, *rest = super().step(action)
            return state, reward * (self.late_factor if self.time > 35 else 1), *rest

    monkeypatch.setattr("rlshap.report.page.write_report", lambda run: None)
    rlshap.audit(load_agent(toys.relay, env=lambda: Changed(steps=50)), out=tmp_path, **small)
    (tmp_path / "blinding.nc").unlink()
    Changed.late_factor = 2
    with pytest.raises(RlshapError, match="environment behaved differently"):
        rlshap.audit(load_agent(toys.relay, env=lambda: Changed(steps=50)), out=tmp_path, **small)


def test_a_log_in_a_dataframe():
    table = pd.DataFrame({"episode": [0, 0, 1], "speed": [0.5, 1.5, 0.25], "angle": [2.5, 0.5, 1.0]})
    log = rlshap.read_log(table)
    assert log.observation.values.tolist() == table[["speed", "angle"]].values.tolist()
    assert log.length.values.tolist() == [2, 1]


def test_a_command_that_has_exported_a_program_ends_quietly(tmp_path):
    torch.export.save(torch.export.export(network(), (torch.zeros(2, 3),)), tmp_path / "policy.pt2")
    pd.DataFrame(normal(0, 50, 3), columns=list("abc")).to_csv(tmp_path / "log.csv", index=False)
    done = command("check", tmp_path / "policy.pt2", "--trust-code", "--data", tmp_path / "log.csv")
    assert done.returncode == 0, done.stderr
    assert b"leaked" not in done.stderr
