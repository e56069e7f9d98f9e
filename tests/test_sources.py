import inspect

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from torch import nn
from torch.jit._script import script
from toys import Toy, normal, toy_agent

import rlshap
from rlshap import RlshapError, SetupError, explain, load_agent

STATES, BACKGROUND = normal(0, 6, 3), normal(1, 20, 3)


def network(*layers):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 8), *layers, nn.ReLU(), nn.Linear(8, 2))


def export(module, path, batch=1, width=3):
    torch.onnx.export(module, (torch.zeros(batch, width),), path, dynamo=False)
    return path


class Wrapped(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.net, self.apply_net = network(), forward

    def forward(self, x):
        return self.apply_net(self.net, x)


def test_one_network_from_every_source_gives_the_same_values(tmp_path):
    model = sb3.TD3(
        "MlpPolicy",
        Toy(12, actions=spaces.Box(-1, 1, (2,))),
        buffer_size=10,
        policy_kwargs={"net_arch": [32, 32]},
        seed=0,
    )
    model.save(tmp_path / "model")
    module = model.actor.mu
    w1, b1, w2, b2, w3, b3 = (parameter.detach().numpy() for parameter in module.parameters())
    torch.export.save(torch.export.export(module, (torch.zeros(1, 12),)), tmp_path / "policy.pt2")
    script(module).save(tmp_path / "policy.pt")
    sources = [
        tmp_path / "model.zip",
        module,
        export(module, tmp_path / "policy.onnx", width=12),
        tmp_path / "policy.pt2",
        tmp_path / "policy.pt",
    ]
    sources.append(lambda x: np.tanh(np.maximum(np.maximum(x @ w1.T + b1, 0) @ w2.T + b2, 0) @ w3.T + b3))
    states, background = normal(0, 30, 12), normal(1, 500, 12)
    agents = [load_agent(source, trust_code=True).bound(states) for source in sources]
    first, *others = (
        explain(agent, states, background=background, seed=seed, tolerance=0.02) for seed, agent in enumerate(agents)
    )
    for other in others:
        assert np.sqrt((((first.shap - other.shap) / np.hypot(first.stderr, other.stderr)) ** 2).mean()) < 1.2
    assert all(agent.actor.policy.prunable for agent in agents[:-1])  # all but the function take the fast path
    with pytest.raises(RlshapError, match="--trust-code"):
        load_agent(sources[-2])


def test_bare_weights_are_refused_with_the_remedy(tmp_path):
    torch.save(network().state_dict(), tmp_path / "agent.pt")
    with pytest.raises(RlshapError, match="Build the network"):
        load_agent(tmp_path / "agent.pt", trust_code=True)


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize(
    ("forward", "freed"),
    [(lambda net, x: net(x.view(len(x), -1)), True), (lambda net, x: torch.stack([net(row) for row in x]), False)],
)
@pytest.mark.filterwarnings("ignore")
def test_onnx_with_a_fixed_batch_runs_in_batches_where_it_can_and_right_anyway(tmp_path, batch, forward, freed):
    agent = load_agent(export(Wrapped(forward), tmp_path / "p.onnx", batch))
    assert (agent.actor.policy.fixed_batch is None) == freed
    np.testing.assert_allclose(agent.act(STATES), network()(torch.tensor(STATES).float()).detach(), atol=1e-6)


def test_onnx_from_the_newer_exporter_and_with_rllibs_spare_state(tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.load(export(network(), tmp_path / "p.onnx"))
    model.graph.input.append(onnx.helper.make_tensor_value_info("state_ins", 1, [1]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("state_outs", 1, [1]))
    model.graph.node.append(onnx.helper.make_node("Identity", ["state_ins"], ["state_outs"]))
    onnx.save(model, tmp_path / "rllib.onnx")
    torch.onnx.export(network().eval(), (torch.zeros(1, 3),), tmp_path / "new.onnx", dynamo=True, verbose=False)
    for name in ("rllib.onnx", "new.onnx"):
        agent = load_agent(tmp_path / name)
        assert agent.actor.policy.fixed_batch is None
        np.testing.assert_allclose(agent.act(STATES), load_agent(network()).act(STATES), atol=1e-6)


def test_several_outputs_are_refused_until_the_user_picks(tmp_path):
    module = Wrapped(lambda net, x: (net(x), net(x).exp(), x))
    expected = load_agent(network()).act(STATES)
    for source in (module, export(module, tmp_path / "three.onnx")):
        with pytest.raises(RlshapError, match=r"3 parts.*, 2\).*, 3\).*output="):
            explain(source, STATES, background=BACKGROUND)
        np.testing.assert_allclose(load_agent(source, output=0).act(STATES), expected, atol=1e-6)
    wide = export(Wrapped(lambda net, x: torch.cat([x, 5 * x], 1)), tmp_path / "six.onnx")
    with pytest.raises(RlshapError, match=r"\(batch, 6\).*3 actions.*0:3"):
        load_agent(wide, env=Toy)
    np.testing.assert_allclose(load_agent(wide, env=Toy, output="0:3").act(STATES), STATES, atol=1e-6)


@pytest.mark.parametrize(
    "policy", [lambda x: np.array([x[0] * x[1], float(x[2])]), Wrapped(lambda net, x: torch.stack([x[0] * x[1], x[2]]))]
)
def test_a_policy_that_takes_one_row_at_a_time(policy):
    expected = explain(lambda x: np.c_[x[:, 0] * x[:, 1], x[:, 2]], STATES[:3], background=BACKGROUND)
    np.testing.assert_allclose(explain(policy, STATES[:3], background=BACKGROUND).shap, expected.shap, atol=1e-5)


def test_a_branch_on_the_data_is_not_frozen_by_tracing():
    module = Wrapped(lambda net, x: x.clamp(max=5) if x.max() > 5 else x)
    agent = load_agent(module).bound(STATES)
    assert agent.act([[9.0, 0, 0]])[0, 0] == 5


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (network(nn.BatchNorm1d(8)), "differs from its answer in a batch"),
        (network(nn.Dropout(0.5)), "different answers for the same observation"),
        (lambda x: x - x.mean(0), "differs from its answer in a batch"),
        (lambda x: x + np.random.default_rng().random(x.shape), "different answers"),
    ],
)
def test_an_inconsistent_policy_is_caught_before_any_value(policy, message):
    before = {key: value.clone() for key, value in policy.state_dict().items()} if isinstance(policy, nn.Module) else {}
    with pytest.raises(SetupError, match=message):
        explain(policy, STATES, background=BACKGROUND)
    assert all(torch.equal(value, policy.state_dict()[key]) for key, value in before.items())


def test_values_add_up_to_the_actuator_limit():
    agent = toy_agent(lambda x: 4 * x[:, :1] + 8 * x[:, 1:2], actions=spaces.Box(-10, 10, (1,)))
    result = explain(agent, [[1, 1, 0], [0, 1, 0]], background=np.zeros((1, 3)))
    assert result.shap.sum("feature").values.ravel().tolist() == [10, 8]
    assert result.saturated == 0.5
    assert load_agent(lambda x: 12 * x, action_bounds=(-10, 10)).act([[1.0]]) == 10


def test_a_policy_that_returns_its_choice_is_explained_by_indicators():
    agent = toy_agent(lambda x: 5 + x.argmax(1), actions=spaces.Discrete(3, start=5), reward=lambda x, a: 0.0)
    episodes = rlshap.collect(agent, episodes=2)
    result = explain(agent, episodes, background=episodes)
    assert result.target == "choice"
    np.testing.assert_array_equal(result.prediction.values.argmax(1) + 5, episodes.action[:, 0])


def test_discrete_inputs_only_ever_take_valid_values():
    def observe(rng, t):
        return np.r_[np.eye(4)[rng.integers(4)], rng.integers(2, size=2), rng.standard_normal()]

    def policy(x):
        asked.append(x.copy())
        return x @ np.arange(7.0)[:, None] / 10

    asked = []
    agent = toy_agent(policy, 7, observe=observe, actions=spaces.Box(-9, 9, (1,)), reward=lambda x, a: float(a[0]))
    episodes = rlshap.collect(agent, episodes=8)
    result = explain(agent, episodes, background=episodes, reduce="kmeans", background_size=3, n_states=5)
    assert result.feature.values.tolist() == ["x0 … x3", "x4", "x5", "x6"]
    rlshap.blind(agent, reference=episodes, episodes=2)
    rlshap.blind(agent, reference=episodes, episodes=2, removal="conditional")
    rlshap.background_study(agent, episodes, sizes=[3], repeats=2, n_states=2)
    rows = np.vstack(asked)
    assert np.isin(rows[:, :6], [0, 1]).all()
    assert (rows[:, :4].sum(1) == 1).all()
    rlshap.blind(agent, reference=episodes, episodes=2, protocol="paper")
    assert not np.isin(np.vstack(asked)[:, :6], [0, 1]).all()


@pytest.mark.parametrize(("order", "columns"), [("time", [0, 2, 4]), ("sensor", [0, 1, 2])])
def test_a_declared_stack_has_matching_labels_and_is_blinded_whole(order, columns):
    agent = load_agent(
        lambda x: x,
        env=lambda: Toy(6, reward=lambda x, a: (x * a)[columns].sum()),
        frames=3,
        frame_order=order,
        feature_names=["speed", "angle"],
    )
    assert [agent.feature_names[column] for column in columns] == ["speed t-2", "speed t-1", "speed t"]
    blinded = rlshap.blind(agent, reference=np.zeros((1, 6)), episodes=2, groups="sensor")
    np.testing.assert_allclose(
        blinded.episode_return.sel(feature=["speed", "angle"]).mean("episode"), [0, 30], atol=1e-3
    )


def test_gymnasiums_frame_stack_is_recognised():
    agent = load_agent(
        lambda x: x[:, -1, :1], env=lambda: gym.wrappers.FrameStackObservation(gym.make("Pendulum-v1"), 2)
    )
    episodes = rlshap.collect(agent, episodes=1)
    result = explain(agent, episodes, background=episodes, groups="sensor", n_states=9)
    assert abs(result.shap).max(["state", "output"]).to_series().gt(1e-6).to_dict() == {
        "cos θ": True,
        "sin θ": False,
        "ω": False,
    }


def test_tuple_and_discrete_observations_reach_the_policy_in_their_structure():
    table = normal(0, 32, 11, 2, 2)
    agent = load_agent(lambda hand: table[hand], env="Blackjack-v1")
    episodes = rlshap.collect(agent, episodes=20)
    result = explain(agent, episodes, background=episodes)
    np.testing.assert_allclose(result.prediction, table[tuple(episodes.observation.values.astype(int).T)])


def test_groups_as_the_user_says():
    result = explain(lambda x: x[:, 0] * x[:, 2], STATES, background=BACKGROUND, groups={"pair": ["x0", 2]})
    assert result.feature.values.tolist() == ["pair", "x1"]
    np.testing.assert_allclose(result.shap[:, 0], result.prediction - result.base)
    for groups, message in [
        ({"a": ["x9"]}, "no feature 'x9'"),
        ({"a": [0], "b": [0]}, "Keep it in one"),
        ("joint", "not known"),
        (["a"], "1 labels"),
    ]:
        with pytest.raises(RlshapError, match=message):
            explain(np.tanh, STATES, background=BACKGROUND, groups=groups)


@pytest.mark.parametrize("name", ["Ant-v4", "Ant-v5", "Hopper-v5", "Walker2d-v4", "Humanoid-v4", "Humanoid-v5"])
def test_names_come_from_the_actual_model(name):
    pytest.importorskip("mujoco")
    env = gym.make(name).unwrapped
    agent = load_agent(lambda x: x[:, : env.action_space.shape[0]], env=name)
    observation = env.reset(seed=0)[0]
    joint = {"A": "ankle_3", "Hop": "leg_joint", "W": "foot_left_joint", "Hu": "left_knee"}
    joint = next(value for key, value in joint.items() if name.startswith(key))
    label = joint.removesuffix("_joint").replace("_", " ")
    assert observation[agent.feature_names.index(f"θ {label}")] == env.data.joint(joint).qpos[0]
    assert observation[agent.feature_names.index(f"ω {label}")] == env.data.joint(joint).qvel[0]
    env.step(0.3 * (np.array(agent.action_names) == label))
    assert np.flatnonzero(env.data.qfrc_actuator).tolist() == env.model.joint(joint).dofadr.tolist()
    assert not any(feature.startswith("x") for feature in agent.feature_names)


@pytest.mark.parametrize("source", ["policy", "Policy()"])
def test_annotations_may_name_what_is_imported_for_type_checking_only(python, source):
    """Python evaluates annotations only when something asks for them."""
    python(f"""
import warnings
import numpy as np, rlshap, torch
from toys import Toy
warnings.simplefilter("error", rlshap.RlshapWarning)

def policy(observations: Observations) -> Actions:
    return np.tanh(observations)

class Policy(torch.nn.Module):
    def forward(self, observations: Observations) -> Actions:
        return torch.tanh(observations)

agent = rlshap.load_agent({source}, env=Toy)
steps = rlshap.collect(agent, episodes=4, workers=2)
np.testing.assert_allclose(agent.act(steps.observation.values), np.tanh(steps.observation), atol=1e-6)
""")


def test_every_public_function_has_a_signature():
    modules = rlshap, rlshap.plots, rlshap.faults, rlshap.extend
    members = [getattr(module, name) for module in modules for name in module.__all__]
    functions = [member for member in members if inspect.isfunction(member)]
    assert len(functions) > 50
    for function in [*functions, rlshap.extend.Study]:
        assert isinstance(inspect.signature(function), inspect.Signature)
