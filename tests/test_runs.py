import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import toys

import rlshap
from rlshap import RlshapError
from rlshap.runs.writer import locked

TIMINGS = ["seconds", "reduction_seconds", "kernel_seconds"]
STORED = Path(__file__).parent / "stored_runs"


def assert_same_results(run, other):
    assert set(run) == set(other)
    for name in run:
        assert (
            run[name].drop_vars(TIMINGS, errors="ignore").identical(other[name].drop_vars(TIMINGS, errors="ignore"))
        ), name


def command(out, workers):
    options = ["--env", "toys:slow_weighted", "--episodes", "4", "--blind-episodes", "60", "--workers", str(workers)]
    return [sys.executable, "-m", "rlshap", "audit", "toys:relay", *options, "-o", str(out)]


def wait_for(condition, process=None):
    deadline = time.monotonic() + 150
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None
        time.sleep(0.01)


def gone(processes):
    return all(not process.is_running() or process.status() == psutil.STATUS_ZOMBIE for process in processes)


CTRL_C = ".tasks/blinding/[!.]*.npz", signal.SIGINT, 2
EVERY_STOP = [
    ("run.json", signal.SIGKILL, 1),
    (".tasks/background/[!.]*.npz", signal.SIGKILL, 3),
    CTRL_C,
    ("figures/*.png", signal.SIGKILL, 1),
]


@pytest.mark.parametrize(
    "stops", [pytest.param([CTRL_C], id="once"), pytest.param(EVERY_STOP, id="again and again", marks=pytest.mark.slow)]
)
def test_a_run_that_is_killed_ends_like_an_unbroken_one(tmp_path, cli, leave_out_figures, stops):
    """Each stop is a file to wait for, the signal to send then, and the number of workers."""
    out = tmp_path / "broken"
    for pattern, kind, workers in stops:
        process = subprocess.Popen(
            command(out, workers),
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        wait_for(lambda: any(out.glob(pattern)), process)  # noqa: B023
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(kind)
        printed = process.communicate(timeout=30)[1]
        wait_for(lambda: gone(children))  # noqa: B023
        if kind == signal.SIGINT:
            assert "run the same command again" in printed
            assert "Traceback" not in printed
            task = next(out.glob(pattern))
            task.write_bytes(task.read_bytes()[:-40])
    with pytest.MonkeyPatch.context() as patch:
        if not any(out.glob("figures/*")):
            leave_out_figures(patch)
        assert cli(*command(out, 2)[3:])[0] == 0
        leave_out_figures(patch)
        assert cli(*command(tmp_path / "unbroken", 1)[3:])[0] == 0
    assert_same_results(rlshap.open_run(out), rlshap.open_run(tmp_path / "unbroken"))
    assert not list(out.rglob(".partial*")) + list(out.glob(".tasks"))


def test_a_full_disk_loses_only_the_task_that_it_hit(tmp_path, monkeypatch, small):
    agent = toys.toy_agent()
    savez = np.savez

    def blinding_tasks_saved(out, fail_at=None):
        saves = []

        def save(path, **arrays):
            if path.parent.name == "blinding":
                saves.append(path)
                if len(saves) == fail_at:
                    raise OSError(errno.ENOSPC, "No space left on device")
            savez(path, **arrays)

        monkeypatch.setattr(np, "savez", save)
        rlshap.audit(agent, out=out, workers=1, skip=["timeline", "background"], **small)
        return len(saves)

    monkeypatch.setattr("rlshap.report.page.write_report", lambda run: None)
    with pytest.raises(RlshapError, match=r"No space left.*finished work is kept"):
        blinding_tasks_saved(tmp_path / "broken", fail_at=4)
    assert blinding_tasks_saved(tmp_path / "broken") == blinding_tasks_saved(tmp_path / "whole") - 3


def test_another_run_in_the_folder_is_refused_with_the_difference(deep_run, tmp_path, small):
    folder = shutil.copytree(deep_run.folder, tmp_path / "run")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    names = {"feature_names": deep_run.importance.feature.values, "action_names": deep_run.importance.output.values}
    same, other = (rlshap.load_agent(policy, env="toys:weighted", **names) for policy in (toys.relay, np.tanh))
    for agent, change, message in [
        (other, {}, "agent sha256"),
        (same, {"seed": 1}, "seed is 0 there and 1 here"),
        (same, {"tolerance": 0.5}, "tolerance"),
    ]:
        with pytest.raises(RlshapError, match=f"holds another run.*{message}"):
            rlshap.audit(agent, out=folder, **small | change)
    with locked(folder), pytest.raises(RlshapError, match="Another process"):
        rlshap.audit(same, out=folder, **small)
    assert before == {path: path.read_bytes() for path in before}
    with pytest.raises(RlshapError, match="not a run folder"):
        rlshap.audit(same, out=tmp_path, **small)


def test_a_run_opens_and_reports_without_torch_or_a_simulator(deep_run, tmp_path, python):
    folder = shutil.copytree(deep_run.folder, tmp_path / "run", ignore=shutil.ignore_patterns("figures", "*.html"))
    code = (
        "import sys; from rlshap.cli import main\ntry: main()\nfinally: print({'torch', 'gymnasium', "
        "'onnxruntime'} & set(sys.modules))"
    )
    assert python(f"import sys; sys.argv = ['rlshap', 'report', {str(folder)!r}]; {code}").endswith("set()\n")
    assert (folder / "figures" / "importance.pdf").exists()
    assert python(f"import sys; sys.argv = ['rlshap', '--help']; {code.replace('torch', 'numpy')}").endswith("set()\n")


@pytest.mark.parametrize("folder", sorted(STORED.glob("*")), ids=lambda path: path.name)
def test_every_released_format_opens_whole(folder, tmp_path):
    run = rlshap.open_run(shutil.copytree(folder, tmp_path / "run"))
    assert {path.stem for path in folder.glob("*.nc")} == {name for name in run if run[name].data_vars}
    np.testing.assert_allclose(run.returns.shap, [30, 10, 0], atol=1)
    assert "The largest parts are those of x0" in rlshap.write_report(run).read_text("utf-8")
    assert all(
        (run.folder / "figures" / f"{name}.png").exists() for name in ("rankings", "timeline", "deletion_curves")
    )
    assert not run.importance.constant.any()


def test_a_folder_of_format_1_is_never_continued_or_changed(tmp_path, small):
    folder = shutil.copytree(STORED / "format-1", tmp_path / "run")
    with pytest.raises(RlshapError, match="earlier release"):
        rlshap.audit(rlshap.load_agent(toys.relay, env="toys:weighted"), out=folder, **small)
    assert all(path.read_bytes() == (STORED / "format-1" / path.name).read_bytes() for path in folder.iterdir())


def test_a_newer_format_is_refused(deep_run, tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(deep_run.info | {"format_version": 99}))
    with pytest.raises(RlshapError, match=r"version 99.*Upgrade"):
        rlshap.open_run(tmp_path)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.slow
def test_a_dask_cluster_that_loses_a_worker_gives_the_local_results(tmp_path, small):
    distributed = pytest.importorskip("distributed")
    import threading

    agent, options = rlshap.load_agent(toys.relay, env="toys:slow_weighted"), small | {"blind_episodes": 60}
    with distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", processes=True
    ) as cluster:
        start = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            cluster.scheduler_address,
            "--nthreads=2",
            "--no-nanny",
            "--host=127.0.0.1",
            "--no-dashboard",
        ]
        workers = [subprocess.Popen(start, cwd=tmp_path, stderr=subprocess.DEVNULL) for _ in range(2)]

        def kill_one():
            wait_for(lambda: any(tmp_path.glob("remote/.tasks/blinding/*.npz")))
            os.kill(workers[0].pid, signal.SIGKILL)

        try:
            wait_for(lambda: len(cluster.scheduler.workers) == 2)
            killer = threading.Thread(target=kill_one)
            killer.start()
            remote = rlshap.audit(agent, out=tmp_path / "remote", cluster=cluster.scheduler_address, **options)
            killer.join()
            assert [worker.poll() for worker in workers] == [-signal.SIGKILL, None]
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert_same_results(remote, rlshap.audit(agent, out=tmp_path / "local", workers=1, **options))


@pytest.mark.usefixtures("no_figures")
def test_changed_code_behind_the_same_names_is_another_run(tmp_path):
    from rlshap.jobs.runner import Request, run_job
    from rlshap.jobs.settings import Settings

    def explain(gain=1, limit=99):
        def observe(rng, t):
            return gain * rng.standard_normal(3) * (t > 1)

        agent = toys.toy_agent(lambda x: x.clip(-limit, limit), observe=observe)
        return run_job(Request(agent, tmp_path, Settings(episodes=2, n_states=5), "explain"), "")

    explain()
    for change, culprit in (({"limit": 1}, "policy"), ({"gain": 2}, "environment")):
        with pytest.raises(RlshapError, match=f"the {culprit} behaved differently"):
            explain(**change)
