"""Recurrent policies in every form: one memory per episode, and credit to the memory or to earlier steps."""

import exports
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from torch import nn
from toys import Toy, brute_force

import rlshap
from rlshap import RlshapError
from rlshap.report.summary import findings


def make_env():
    actions = spaces.Box(-9, 9, (2,), np.float32)
    return Toy(3, actions=actions, steps=6, observe=lambda rng, t: rng.standard_normal(3), reward=lambda x, a: a[0])


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    memory = nn.LSTM(3, 4, 2)
    with torch.no_grad():
        for weight in memory.parameters():
            weight *= 3
    return memory, nn.Linear(4, 2)


class Paired(exports.Passing):
    def forward(self, x, state=None):
        out, state = self.memory(x[None], state)
        return self.actor(out[0]), state


class OneRowOnly(exports.Stateful):
    def forward(self, x):
        return super().forward(x.view(1, 3))


class MemoryFirst(exports.Passing):
    def forward(self, h_in, c_in, x):
        return super().forward(x, h_in, c_in)


def export_with_memory_first(network, folder):
    arguments = torch.zeros(2, 1, 4), torch.zeros(2, 1, 4), torch.zeros(1, 3)
    names = ["h_in", "c_in", "obs"], ["actions", "h_out", "c_out"]
    return exports.export(MemoryFirst(*network), arguments, folder / "policy.onnx", *names)


FORMS = {
    "ONNX with its memory first": export_with_memory_first,
    "ONNX for 4 rows": lambda network, folder: exports.as_onnx(*network, folder / "policy.onnx", batch=4),
    "ONNX": lambda network, folder: exports.as_onnx(*network, folder / "policy.onnx"),
    "TorchScript": lambda network, folder: exports.as_torchscript(*network, folder / "policy.pt"),
    "buffers": lambda network, folder: exports.Stateful(*network),
    "buffers for one row": lambda network, folder: OneRowOnly(*network),
    "two arguments": lambda network, folder: exports.Passing(*network),
    "a pair": lambda network, folder: Paired(*network),
    "scripted arguments": lambda network, folder: exports.script(exports.Passing(*network)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_plays_each_episode_with_its_own_memory(form, network, tmp_path):
    agent = rlshap.load_agent(FORMS[form](network, tmp_path), env=make_env, trust_code=True)
    episodes = rlshap.collect(agent, episodes=70, workers=2 if form == "TorchScript" else 1)  # slots are used again
    sequences = torch.tensor(episodes["observation"].values.reshape(70, 6, 3), dtype=torch.float32).transpose(0, 1)
    expected = network[1](network[0](sequences)[0]).transpose(0, 1).reshape(-1, 2).detach()
    assert episodes["action"].values == pytest.approx(expected.numpy(), abs=1e-5)
    assert (
        rlshap.check(agent, episodes)["status"].sel(check=["same answer twice", "batch and single row"]) == "holds"
    ).all()
    if form == "ONNX":
        assert agent.actor.policy.inner.fixed_batch is None


@pytest.fixture(scope="module")
def played(network):
    agent = rlshap.load_agent(exports.Passing(*network), env=make_env)
    return agent, rlshap.collect(agent, episodes=4)


def test_the_memory_is_one_more_player(played):
    agent, episodes = played
    values = rlshap.explain(agent, episodes, background=episodes, method="exact")
    rows = np.hstack([episodes["observation"], episodes["context"]])

    def by_index(indices):
        """The last player's value is the number of the row whose memory is used."""
        return agent.actor.policy(np.hstack([indices[:, :3], rows[indices[:, 3].astype(int), 3:]]))

    indexed = np.c_[rows[:, :3], np.arange(len(rows))]
    assert values["feature"].values.tolist() == ["x0", "x1", "x2", "memory"]
    assert values["shap"][9].values == pytest.approx(brute_force(by_index, indexed[9], indexed), abs=1e-5)

    fixed = rlshap.explain(agent, episodes, background=episodes, memory="fixed", method="exact")
    in_memory = brute_force(lambda x: by_index(np.c_[x, np.full(len(x), 9)]), rows[9, :3], rows[:, :3])
    assert fixed["shap"][9].values == pytest.approx(in_memory, abs=1e-5)
    assert fixed.attrs["held_fixed"] == "the memory"


def test_a_log_has_its_memory_rebuilt_and_its_actions_replayed(played, network):
    agent, episodes = played
    table = episodes["observation"].to_pandas().assign(episode=episodes["episode_index"])
    table[["action0", "action1"]] = episodes["action"].values
    without_env = rlshap.load_agent(Paired(*network))
    log = rlshap.read_log(table, agent=without_env)
    assert rlshap.check(without_env, log)["status"].sel(check="logged actions replay") == "holds"
    from_log, from_play = (
        rlshap.explain(source, data, background=data, method="exact")["shap"].values
        for source, data in ((without_env, log), (agent, episodes))
    )
    assert from_log == pytest.approx(from_play, abs=1e-5)
    with pytest.raises(RlshapError, match="its memory"):
        rlshap.explain(agent, log.isel(step=slice(2, None)), background=log)
    with pytest.raises(rlshap.SetupError, match="does not reproduce"):  # without its episodes, the memory runs on
        rlshap.explain(agent, (run_on := rlshap.read_log(table.drop(columns="episode"))), background=run_on)


class Latch(nn.Module):
    """Adds up the cue, and acts on that when it is told to."""

    def forward(self, x, memory=None):
        memory = x[:, :1] + (0 if memory is None else memory)
        return memory * x[:, 1:2], memory


class Cue(Toy):
    def __init__(self):
        super().__init__(3, actions=spaces.Box(-2, 2, (1,)), steps=6, reward=lambda x, a: a[0] * self.cue)
        self.observe = self._observe

    def _observe(self, rng, time):
        if time == 0:
            self.cue = rng.choice([-1.0, 1.0])
        return np.array([self.cue * (time == 0), time == 5, rng.standard_normal()])


def test_a_cue_at_step_0_and_a_decision_at_step_5():
    agent = rlshap.load_agent(Latch(), env=Cue, feature_names="cue,go,noise")
    episodes = rlshap.collect(agent, episodes=20)
    assert (episodes["episode_return"] == 1).all()

    def at_the_decision(**options):
        values = rlshap.timeline(agent, episodes, background=episodes, tolerance=0.002, **options)
        return abs(values["shap"].isel(state=5, output=0)).to_series(), values

    sizes, _ = at_the_decision()
    assert sizes["memory"] > 0.4 > 0.15 > sizes["cue"]
    sizes, values = at_the_decision(memory=6)
    mean_cue = episodes["observation"][::6, 0].mean().item()
    assert sizes["cue t-5"] == pytest.approx(abs(episodes["observation"][0, 0].item() - mean_cue), abs=0.01)
    assert sizes.drop("cue t-5").max() < 0.01
    assert (values["shap"].sum("feature") + values["base"]).values == pytest.approx(
        episodes["action"][:6].values, abs=1e-5
    )
    sizes, _ = at_the_decision(memory=3)
    assert sizes.idxmax() == "memory"


def test_the_forecast_of_margins_counts_what_a_sensor_does_through_the_memory():
    agent = rlshap.load_agent(Latch(), env=Cue, feature_names="cue,go,noise")
    forecast = rlshap.forecast_margins(agent, reference=rlshap.collect(agent, episodes=20))["importance"].to_series()
    assert forecast["cue"] > 10 * forecast["noise"] + 0.1


@pytest.mark.usefixtures("no_figures")
def test_a_deep_audit_shows_the_share_of_the_memory(tmp_path, small):
    agent = rlshap.load_agent(Latch(), env=Cue, feature_names="cue,go,noise")
    run = rlshap.audit(agent, out=tmp_path, deep=True, workers=1, **small | {"episodes": 10})
    assert not run.info["failed"]
    assert "could not be drawn" not in (tmp_path / "report.html").read_text()
    assert "memory" in pd.read_csv(tmp_path / "importance.csv")["feature"].tolist()
    assert any("The feature memory is" in sentence for sentence in findings(run))


def test_a_recurrent_graph_without_a_memory_input_is_doubtful(network, tmp_path):
    class Forgetful(Paired):
        def forward(self, x):
            return super().forward(x)[0]

    path = exports.export(Forgetful(*network), (torch.zeros(1, 3),), tmp_path / "p.onnx", ["obs"], ["actions"])
    checks = rlshap.check(rlshap.load_agent(path), np.random.default_rng(0).random((50, 3)))
    assert checks["status"].sel(check="memory is kept") == "doubtful"


def test_what_cannot_be_a_memory_is_refused(network, played):
    class OwnStart(Paired):
        def forward(self, x, state=None):
            return super().forward(x, state or (torch.ones(2, len(x), 4),) * 2)

    class Goal(nn.Module):
        def forward(self, x, goal):
            return x[:, :2] - goal

    for module, message in ((OwnStart(*network), "first memory is not zero"), (Goal(), "takes further arguments")):
        with pytest.raises(RlshapError, match=message):
            rlshap.load_agent(module, env=make_env)
    agent, episodes = played
    with pytest.raises(RlshapError, match="No episode of the background has 7 steps"):
        rlshap.explain(agent, episodes, background=episodes, memory=7)
    with pytest.raises(RlshapError, match="has no memory"):
        rlshap.explain(np.tanh, np.eye(3), background=np.eye(3), memory="fixed")
