"""A downloaded folder runs no code of its own choosing, unless the user says that they trust it."""

import io
import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from zoo import zoo_folder

import rlshap

MARKS_ITS_IMPORT = "import pathlib\npathlib.Path(__file__).with_suffix('.imported').touch()\nraise ImportError\n"


@pytest.mark.parametrize("options", [[], ["--env", ""], ["--env", " "]])
def test_a_function_that_the_settings_name_as_the_environment_is_not_called(cli, tmp_path, options):
    made = tmp_path / "made"
    folder = zoo_folder(tmp_path / "agent", sb3.PPO("MlpPolicy", "CartPole-v1"), "os:mkdir", None, {"path": str(made)})
    assert cli("check", folder, *options)[0] == 2
    assert not made.exists()


@pytest.mark.parametrize("command", [[Path(sys.executable).with_name("rlshap")], [sys.executable, "-m", "rlshap"]])
def test_modules_in_a_downloaded_folder_are_not_imported(tmp_path, command):
    config = {"env_wrapper": [{"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 20}}]}
    zoo_folder(tmp_path, sb3.PPO("MlpPolicy", "CartPole-v1"), "CartPole-v1", config)
    for name in ("bottleneck", "numexpr", "numbagg", "cupy"):  # libraries try these optional imports
        (tmp_path / f"{name}.py").write_text(MARKS_ITS_IMPORT)
    done = subprocess.run([*command, "check", "."], cwd=tmp_path, capture_output=True, text=True, env=os.environ)
    assert "environment repeats" in done.stdout, done.stderr
    assert not list(tmp_path.glob("*.imported"))


def test_a_wrapper_that_a_run_folder_names_is_not_run_by_retraining(deep_run, tmp_path):
    folder = shutil.copytree(deep_run.folder, tmp_path / "run")
    info = json.loads((folder / "run.json").read_text("utf-8"))
    info["agent"]["env_recipe"] = {"id": "Pendulum-v1", "env_kwargs": {}, "env_wrapper": [{"toys.Toy": {}}]}
    (folder / "run.json").write_text(json.dumps(info))
    with pytest.raises(rlshap.RlshapError, match="trust"):
        rlshap.retrain(folder, algorithm="ppo", dry_run=True)


def test_no_version_of_torch_with_an_unsafe_loader_is_allowed():
    project = Path(rlshap.__file__).parents[2] / "pyproject.toml"
    if not project.exists():
        pytest.skip("rlshap is not installed from its source folder")
    (requirement,) = (line for line in tomllib.loads(project.read_text())["project"]["dependencies"] if "torch" in line)
    assert tuple(map(int, requirement.removeprefix("torch>=").split("."))) >= (2, 10)


def with_legacy_weights(path, change=lambda weights: weights):
    """The checkpoint as torch 1.5 would have written it."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    legacy = io.BytesIO()
    torch.save(change(torch.load(io.BytesIO(members["policy.pth"]))), legacy, _use_new_zipfile_serialization=False)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"policy.pth": legacy.getvalue()}).items():
            archive.writestr(name, content)
    return path


def test_weights_in_the_legacy_format_are_read_and_code_among_them_is_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    model = sb3.PPO("MlpPolicy", "Pendulum-v1", seed=0)
    rows = np.random.default_rng(0).standard_normal((9, 3))
    model.save(tmp_path / "model.zip")
    agent = rlshap.load_agent(with_legacy_weights(tmp_path / "model.zip"))
    np.testing.assert_allclose(agent.act(rows), model.predict(rows, deterministic=True)[0], atol=1e-7)

    model.save(tmp_path / "model.zip")
    with pytest.raises(rlshap.RlshapError, match="more than weights"):
        rlshap.load_agent(with_legacy_weights(tmp_path / "model.zip", lambda weights: weights | {"x": MakesAFolder()}))
    assert not (tmp_path / "made").exists()
