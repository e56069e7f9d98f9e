"""The set-up checks stop a wrong set-up at every entry point, let a right one pass, and name the true cause."""

import pickle
import re
import time
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import stable_baselines3 as sb3
import torch
import toys
import xarray as xr
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from toys import Toy, normal
from zoo import trained, zoo_folder

import rlshap
from rlshap import RlshapError, SetupError, load_agent

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RANKING = xr.DataArray([3, 2, 1], {"feature": ["x0", "x1", "x2"]})
ENTRY_POINTS = {
    "collect": lambda agent, rows: rlshap.collect(agent),
    "blind": lambda agent, rows: rlshap.blind(agent, reference=rows, episodes=2),
    "explain_return": lambda agent, rows: rlshap.explain_return(agent, reference=rows),
    "select_sensors": lambda agent, rows: rlshap.select_sensors(agent, reference=rows),
    "deletion_curves": lambda agent, rows: rlshap.deletion_curves(agent, {"a": RANKING}, reference=rows),
    "explain": lambda agent, rows: rlshap.explain(agent, rows, background=rows),
    "timeline": lambda agent, rows: rlshap.timeline(agent, rows, background=rows),
    "interactions": lambda agent, rows: rlshap.interactions(agent, rows, background=rows),
    "background_study": lambda agent, rows: rlshap.background_study(agent, rows, background=rows),
    "off_distribution": lambda agent, rows: rlshap.off_distribution(agent, rows, background=rows),
}


def far_from_zero():
    return Toy(observe=lambda rng, t: rng.normal(20, 3, 3))


def verdict(checks, name):
    return checks.status.sel(check=name).item(), checks.detail.sel(check=name).item()


@pytest.fixture(scope="module")
def without_statistics(tmp_path_factory):
    path = tmp_path_factory.mktemp("agent") / "model.zip"
    trained(VecNormalize(DummyVecEnv([far_from_zero]))).save(path)
    return path


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_every_entry_point_stops_without_the_statistics(without_statistics, name):
    with pytest.raises(SetupError, match="VecNormalize"):
        ENTRY_POINTS[name](load_agent(without_statistics, env=far_from_zero), 20 + 3 * normal(0, 100, 3))


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_every_entry_point_stops_for_a_stateful_controller(name):
    class Filtered:
        last = 0

        def __call__(self, x):
            self.last = 0.5 * np.mean(self.last, axis=0 if np.ndim(self.last) else None) + x
            return self.last.clip(-10, 10)

    with pytest.raises(SetupError, match="same observation"):
        ENTRY_POINTS[name](toys.toy_agent(Filtered()), normal(0, 100, 3))


def test_episodes_are_played_for_the_checks_only_once_per_agent():
    resets = []
    agent = toys.toy_agent(observe=lambda rng, t: (t == 0 and resets.append(t)) or rng.standard_normal(3))
    counts = []
    for _ in range(3):
        resets.clear()
        rlshap.blind(agent, reference=normal(0, 50, 3), episodes=2, workers=1)
        counts.append(len(resets))
    assert counts[0] > counts[1] == counts[2]


@pytest.mark.parametrize("seed", range(4))
def test_lost_statistics_of_an_off_policy_agent_are_never_said_to_hold(tmp_path, seed):
    venv = VecNormalize(DummyVecEnv([lambda: gym.make("Pendulum-v1")]))
    trained(venv, sb3.SAC, steps=450, learning_starts=445, seed=seed).save(tmp_path / "model.zip")
    log = rlshap.collect(load_agent(lambda x: x[:, 2:], env="Pendulum-v1")).observation.values
    status, detail = verdict(rlshap.check(load_agent(tmp_path / "model.zip"), log), "normalisation")
    assert status in ("doubtful", "fails")
    assert "VecNormalize" in detail


def scales_its_batch(x):
    actions = x[:, :2] + 0.1 * x[:, 2:4]
    return actions / max(1, abs(actions).max() / 3)  # 0.6% of the states pass the limit


def epsilon_greedy(seed):
    rng = np.random.default_rng(seed)
    return lambda x: np.where(rng.random((len(x), 1)) < 0.01, rng.standard_normal((len(x), 2)), x[:, :2])


@pytest.mark.parametrize("make", [lambda seed: scales_its_batch, epsilon_greedy], ids=["batch", "epsilon"])
def test_a_rare_inconsistency_is_found_on_every_seed(make):
    for seed in range(20):
        with pytest.raises(SetupError):
            rlshap.explain(make(seed), normal(seed, 20, 6), background=normal(99, 2000, 6), seed=seed, tolerance=0.3)


def log_of(tmp_path, agent, rows, actions, decimals=9):
    table = pd.DataFrame(rows).add_prefix("s").join(pd.DataFrame(actions).add_prefix("action_"))
    table.round(decimals).to_csv(tmp_path / "log.csv", index=False)
    return rlshap.read_log(tmp_path / "log.csv", agent=agent)


def test_each_output_is_replayed_on_its_own_scale(tmp_path):
    def policy(x):
        return np.c_[3000 + 500 * x[:, 0], 0.1 * np.tanh(x[:, 1] - x[:, 2])]

    rows = normal(0, 300, 3)
    agent = load_agent(policy)
    assert (
        verdict(rlshap.check(agent, log_of(tmp_path, agent, rows, policy(rows))), "logged actions replay")[0] == "holds"
    )
    swapped = log_of(tmp_path, agent, rows[:, [0, 2, 1]], policy(rows))
    assert verdict(rlshap.check(agent, swapped), "logged actions replay")[0] == "fails"


def test_a_constant_output_on_a_varying_log_is_doubtful():
    checks = rlshap.check(load_agent(lambda x: np.tanh(x[:, :1])), 1000 + 50 * normal(0, 200, 3))
    (detail,) = checks.detail.values[checks.status.values == "doubtful"]
    assert "order" in detail
    assert "units" in detail


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1", far_from_zero])
def test_an_agent_whose_rewards_alone_were_normalised_runs_without_statistics(tmp_path, env):
    venv = DummyVecEnv([env if callable(env) else lambda: gym.make(env)])
    trained(VecNormalize(venv, norm_obs=False), steps=64).save(tmp_path / "model.zip")
    agent = load_agent(tmp_path / "model.zip", env=env)
    episodes = rlshap.collect(agent, episodes=3)
    assert rlshap.explain(agent, episodes, background=episodes, n_states=3).sizes["state"] == 3


def test_a_rounded_log_of_a_bang_bang_controller_runs(tmp_path):
    def policy(x):
        return np.where(x[:, :1] + x[:, 1:] > 0, 1.0, -1.0)

    rows = normal(0, 5000, 2)
    rows[7] = 0.50004, -0.50001
    agent = load_agent(policy)
    log = log_of(tmp_path, agent, rows, policy(rows), decimals=4)
    assert (policy(log.observation.values) != log.logged_action).sum() == 1
    assert verdict(rlshap.check(agent, log), "logged actions replay")[0] == "holds"


def test_the_checks_of_a_weak_agent_on_a_slow_simulator_are_bounded_and_blame_no_statistics(tmp_path, monkeypatch):
    clock = [0.0]

    def slow_reward(x, a):
        clock[0] += 0.1
        return x[0]

    trained(Toy).save(tmp_path / "model.zip")
    agent = load_agent(tmp_path / "model.zip", env=lambda: Toy(reward=slow_reward))
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    with rlshap.compute(workers=1):
        checks = rlshap.check(agent)
    assert clock[0] < 20
    assert "statistics" not in " ".join(checks.detail.values[checks.status.values != "holds"])
    assert verdict(checks, "beats random play")[0] != "holds"


def test_a_running_normaliser_in_a_factory_is_named():
    agent = load_agent(toys.relay, env=lambda: gym.wrappers.NormalizeObservation(Toy()))
    status, detail = verdict(rlshap.check(agent), "environment repeats")
    assert status == "doubtful"
    assert "NormalizeObservation" in detail
    assert "np_random" not in detail


def legacy_torch(folder):
    torch.save(torch.nn.Linear(2, 2).state_dict(), folder / "policy.pt", _use_new_zipfile_serialization=False)
    return folder / "policy.pt"


def brax_pickle(folder):
    content = pickle.dumps((ValueError, {"params": [0.0]})).replace(b"\x8c\x08builtins", b"\x8c\x08brax.io_")
    (folder / "params.pkl").write_bytes(content)
    return folder / "params.pkl"


def tab_in_yaml(folder):
    zoo_folder(folder, sb3.PPO("MlpPolicy", "CartPole-v1"), "CartPole-v1")
    (folder / "config.yml").write_text("normalize:\n\tnorm_obs: true\n")
    return folder


@pytest.mark.parametrize(("write", "cause"), [(legacy_torch, "legacy"), (brax_pickle, "Brax"), (tab_in_yaml, "tabs")])
def test_an_intact_file_is_never_called_damaged(tmp_path, write, cause):
    with pytest.raises(RlshapError, match=cause) as refusal:
        load_agent(write(tmp_path))
    assert "damaged" not in str(refusal.value).replace(str(tmp_path), "")


def test_running_out_of_memory_is_called_so(tmp_path, monkeypatch):
    sb3.PPO("MlpPolicy", "CartPole-v1").save(tmp_path / "model.zip")

    def load(*arguments, **options):
        raise MemoryError

    monkeypatch.setattr(torch, "load", load)
    with pytest.raises(RlshapError, match="Memory ran out"):
        load_agent(tmp_path / "model.zip")


def test_a_file_that_is_cut_off_is_called_damaged(tmp_path):
    sb3.PPO("MlpPolicy", "CartPole-v1").save(path := tmp_path / "model.zip")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(RlshapError, match="truncated or damaged"):
        load_agent(path)


@pytest.mark.usefixtures("no_figures")
def test_declaring_raw_observations_renews_the_verdict_in_an_existing_folder(cli, tmp_path):
    venv = VecNormalize(DummyVecEnv([lambda: gym.make("Pendulum-v1")]), norm_obs=False)
    trained(venv).save(tmp_path / "model.zip")
    command = ["explain", "model.zip", "--env", "Pendulum-v1", "--states", 5, "--ignore-checks", "-o", "run"]
    for options, status in (([], "doubtful"), (["--vecnormalize", "none"], "holds")):
        assert cli(*command, *options)[0] == 0
        assert verdict(rlshap.open_run(tmp_path / "run").checks, "normalisation")[0] == status


def test_the_checks_play_little_for_an_agent_that_is_clearly_as_good_as_in_training():
    pytest.importorskip("mujoco")
    agent = rlshap.load_agent("demo")
    checks = rlshap.check(agent)
    assert set(checks["status"].values) == {"holds", "not run"}  # there is no log to replay
    assert re.search(
        r"random play \S+ \(the mean of 3 episodes", checks["detail"].sel(check="beats random play").item()
    )

    better_in_training = replace(agent.training, returns=1.25 * agent.training.returns)
    checks = rlshap.check(replace(rlshap.load_agent("demo"), training=better_in_training))
    assert "10 episodes with sampled actions" in checks["detail"].sel(check="sampling gap").item()
