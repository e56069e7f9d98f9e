"""Every kind of call through the library, small and large.

python benchmarks/features.py [PART ...]     parts: latency, forward, rounding, sources, kinds
"""

import logging
import sys
import tempfile
import warnings
from unittest import mock

import numpy as np
import shap
import torch
from common import SIX, error, folder, load, machine, reference, thousand_states, timed
from peer_cases import CASES
from threadpoolctl import threadpool_limits

import rlshap


def latency():
    """One state, in the first call on a newly loaded agent, beside KernelExplainer on the same 1,000 rows.

    Each time is the median over 7 states. Imports are not counted.
    """
    known = reference("Hopper")
    rlshap.explain(load("Hopper"), known["states"][:1], background=known["background"])
    for name in SIX:
        known, times = reference(name), []
        rows = shap.sample(known["background"], 1000)
        for state in known["states"][:7, None]:
            agent = load(name)
            ours = timed(lambda: rlshap.explain(agent, state, background=rows))[1]
            explainer = shap.KernelExplainer(agent.actor.policy.original, rows)
            times.append((ours, timed(lambda: explainer.shap_values(state, l1_reg=False, silent=True))[1]))
        ours, theirs = np.median(times, axis=0)
        print(
            f"one state, {name}: {1000 * ours:.0f} ms, {theirs / ours:.0f}× KernelExplainer ({theirs:.2f} s)",
            flush=True,
        )


def forward():
    """Selection and forward pass on one core, with no unit dropped, against the best bare matrix product."""
    from rlshap.execution.seeds import Stream
    from rlshap.explanation.question import Options, pose

    agent, known = load("HalfCheetah"), reference("HalfCheetah")
    question = pose(agent, known["states"], known["background"], Options())
    games = question.games(question.whole_pool(), Stream.ESTIMATOR)
    rng = np.random.default_rng(0)
    with rlshap.compute(workers=1), threadpool_limits(1), games.open(question.states) as (game, _):
        play = game.payoff_function(rng.random((4096, 17)) < 0.5, rng.integers(1000, size=4096))
        ours = 16 * 4096 * 2 * 256 * (17 + 256 + 6) / timed(lambda: play(np.arange(16)), 9)[1]
        pairs = [(torch.randn(rows, width), torch.randn(width, width)) for rows, width in ((1024, 256), (2048, 1024))]
        pairs += [(a.numpy(), b.numpy()) for a, b in pairs]
        best = max(2 * len(a) * len(b) ** 2 / timed(lambda: a @ b, 20)[1] for a, b in pairs)
    print(f"forward pass: {ours / 1e9:.0f} GFLOP/s, {ours / best:.0%} of the best bare product ({best / 1e9:.0f})")


def rounding():
    """What bfloat16 gains over float32 alone, as the median of three pairs of runs."""
    for name, make_case in CASES.items():
        case = make_case()
        if not case.rounded:
            continue
        gains = []
        for _ in range(3):
            seconds = timed(case.explain)[1]
            with mock.patch("rlshap.runtime.bfloat16.is_fast_here", return_value=False):
                gains.append(timed(case.explain)[1] / seconds)
        print(f"bfloat16, {name}: {np.median(gains):.2f}× float32", flush=True)


def sources():
    """One network as a checkpoint, a module, a batch-1 ONNX file and a NumPy function."""
    agent, known = load("Swimmer"), reference("Swimmer")
    actor, states = agent.actor.policy.module.policy.actor, thousand_states(agent, known["states"])
    module = torch.nn.Sequential(*actor.latent_pi, actor.mu, torch.nn.Tanh())
    w1, b1, w2, b2, w3, b3 = (parameter.numpy() for parameter in module.parameters())

    def function(x):
        return np.tanh(np.maximum(np.maximum(x.astype("f4") @ w1.T + b1, 0) @ w2.T + b2, 0) @ w3.T + b3)

    with tempfile.TemporaryDirectory() as scratch:
        torch.onnx.export(module, (torch.zeros(1, 8),), f"{scratch}/policy.onnx", dynamo=False)
        given = {"zip": folder(*SIX["Swimmer"]), "module": module, "ONNX": f"{scratch}/policy.onnx", "NumPy": function}
        for name, source in given.items():
            loaded, loading = timed(lambda: rlshap.load_agent(source).bound(states))
            result, seconds = timed(lambda: rlshap.explain(loaded, states, background=known["background"]), 2)
            print(
                f"Swimmer as {name}: loads in {loading:.2f} s, 1,000 states in {seconds:.2f} s, "
                f"error {error(result.shap.values, known):.4f}"
            )
    sampling = shap.SamplingExplainer(function, known["background"])
    values, theirs = timed(lambda: sampling.shap_values(states[:16], nsamples=10000, silent=True))
    ratio = theirs / 16 * 1000 * error(values, known) ** 2 / (seconds * error(result.shap.values, known) ** 2)
    print(f"  the NumPy function: {ratio:.0f}× SamplingExplainer at equal error")


def kinds():
    from sb3_contrib import RecurrentPPO
    from stable_baselines3 import SAC

    cart, lander, ant = folder("ppo", "CartPole"), folder("dqn", "LunarLander"), folder("trpo", "Ant")
    wide = SAC("MlpPolicy", "Walker2d-v4", policy_kwargs={"net_arch": [512] * 3}, buffer_size=1, seed=0)
    cases = [
        ("4 features (CartPole)", cart, 1000, {}),
        ("4 features", cart, 100_000, {}),
        ("8 features (Swimmer)", folder(*SIX["Swimmer"]), 100_000, {}),
        ("376 features (Humanoid)", folder("a2c", "Humanoid"), 200, {}),
        ("3×512 ReLU, untrained", (wide, "Walker2d-v4"), 100, {}),
        (
            "recurrent (LSTM 256, untrained)",
            (RecurrentPPO("MlpLstmPolicy", "Pendulum-v1", seed=0), "Pendulum-v1"),
            100,
            {},
        ),
        ("advantages (DQN Lander)", lander, 1000, {}),
        ("margin (DQN Lander)", lander, 100, {"target": "margin"}),
        ("critic (Ant)", ant, 1000, {"target": "value"}),
        ("groups by joint (Ant)", ant, 1000, {"groups": "joint"}),
        ("conditional removal (Ant)", ant, 1000, {"removal": "conditional"}),
        ("interactions (Ant)", ant, 32, {}),
    ]
    rlshap.explain(np.tanh, np.eye(2), background=np.eye(2))
    for name, source, states, options in cases:
        source, env = source if isinstance(source, tuple) else (source, None)
        agent = rlshap.load_agent(source, env=env)
        pool = rlshap.collect(agent)
        episodes = rlshap.collect(agent, episodes=max(10, 10 * states // pool.sizes["step"]), seed=1)
        call = rlshap.interactions if "interactions" in name else rlshap.explain
        result, seconds = timed(lambda: call(agent, episodes, background=pool, n_states=states, **options))
        print(f"{name}, {result.sizes['state']:,} states: {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable()
    print(machine())
    for part in sys.argv[1:] or ["latency", "forward", "rounding", "sources", "kinds"]:
        globals()[part]()
