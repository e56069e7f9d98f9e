"""Error against time for 1,000 states, beside shap, Captum and shapiq, all in one run and free to use every core.

    python benchmarks/peers.py [--shapiq PYTHON] [--only Hopper,Ant] [--out DIR]

rlshap explains all 1,000 states. A peer explains the first few and is scaled to 1,000, its set-up counted once.
Errors are against independent values for the whole pool, and rlshap's is taken on the same states as the peer's.
"""

import argparse
import itertools
import logging
import pickle
import subprocess
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import shap
import torch
from common import SIX, error, folder, load, machine, reference, thousand_states, timed
from gpu import captum_values

import rlshap
from rlshap.agents.load import DEMO

TARGET = 0.01
PAPER = "shap Kernel, sampled"


def built(like, widths, activation):
    """A random network on a benchmark agent's states, with weights large enough to be far from linear."""
    known, nn = reference(like), torch.nn
    torch.manual_seed(0)
    sizes = [known["states"].shape[1], *widths, len(known["scale"])]
    layers = [nn.Linear(*pair) for pair in itertools.pairwise(sizes)]
    for layer in layers:
        nn.init.kaiming_normal_(layer.weight.requires_grad_(False))
    layers[0].weight /= torch.tensor(known["background"].std(0), dtype=torch.float32)
    layers[0].bias.data = -layers[0].weight @ torch.tensor(known["background"].mean(0), dtype=torch.float32)
    network = nn.Sequential(*(part for layer in layers[:-1] for part in (layer, activation())), layers[-1], nn.Tanh())
    return (
        rlshap.load_agent(network).bound(known["states"]),
        known["background"],
        thousand_states(load(like), known["states"]),
    )


def trained(source):
    agent = rlshap.load_agent(source)
    return (
        agent,
        rlshap.collect(agent, seed=0).observation.values,
        thousand_states(agent, np.empty((0, agent.layout.width))),
    )


UNTUNED = {
    "PPO HalfCheetah, 2×256 ReLU": lambda: trained(folder("ppo", "HalfCheetah")),
    "TRPO Hopper, 2×64 tanh": lambda: trained(DEMO),
    "random, 3×128 ELU": lambda: built("Walker2d", [128] * 3, torch.nn.ELU),
    "random, 1×512 SiLU": lambda: built("Ant", [512], torch.nn.SiLU),
}


def case(name):
    if name in SIX:
        agent, known = load(name), reference(name)
        return agent, known, thousand_states(agent, known["states"])
    agent, background, states = UNTUNED[name]()  # no independent values exist: ours, at a quarter of the error
    fine = rlshap.explain(agent, states[:8], background=background, tolerance=0.0025, seed=99)
    return agent, {"background": background, "shap": fine.shap.values, "scale": fine.scale.values}, states


def configurations(agent, background, states, options):
    """Yields a peer, its setting, its set-up's seconds, and its values for the first few states with their seconds."""
    function, width, rng = agent.actor.policy.original, states.shape[1], np.random.default_rng(0)
    centres = {}

    def kmeans(size):
        if size not in centres:
            centres[size] = timed(lambda: shap.kmeans(background, size, round_values=False))
        return centres[size]

    def kernel(data, count, coalitions="auto"):
        explainer = shap.KernelExplainer(function, data)
        return explainer.shap_values(states[:count], l1_reg=False, nsamples=coalitions, silent=True)

    def shapiq(name, data, budget):
        job = agent.actor.policy.graph.model, name, states[:2], data.data, data.weights, budget
        script = Path(__file__).with_name("peer_shapiq.py")
        return pickle.loads(
            subprocess.run([options.shapiq, script], input=pickle.dumps(job), stdout=subprocess.PIPE, check=True).stdout
        )

    def permutation(size):
        masker = shap.maskers.Independent(background[rng.choice(len(background), size, replace=False)], size)
        explainer = shap.PermutationExplainer(function, masker)
        explainer(states[:1], max_evals=2 * width + 1, silent=True)  # compiles with Numba, which is not counted
        return timed(lambda: explainer(states[:2], max_evals=16 * (2 * width + 1), silent=True).values)

    sampling = shap.SamplingExplainer(function, background)
    yield "shap Sampling", 20000, 0, timed(lambda: sampling.shap_values(states[:16], nsamples=20000, silent=True))
    yield PAPER, 1000, 0, timed(lambda: kernel(shap.sample(background, 1000), 2))
    for size in (10, 30, 100) if width < 10 else (30, 200):
        yield (
            "shap Kernel, KMeans",
            size,
            kmeans(size)[1],
            timed(lambda: kernel(kmeans(size)[0], 8 if width < 10 else 3)),
        )
    yield "shap Permutation", 500, 0, permutation(500)
    module = agent.actor.policy.module
    tensors = [torch.tensor(array, dtype=torch.float32) for array in (states[:8], background)]
    yield "Captum", 4096, 0, timed(lambda: captum_values(module, *tensors, (32, 128)))
    for name in ("OddSHAP", "RegressionMSR", "LeverageSHAP") if options.shapiq else ():
        size = 100 if width < 10 else 200
        yield f"shapiq {name}", size, kmeans(size)[1], shapiq(name, kmeans(size)[0], 1000)


def measure(name, options):
    agent, known, states = case(name)
    ours, seconds = timed(lambda: rlshap.explain(agent, states, background=known["background"]))
    rows = [(name, "rlshap", TARGET, seconds, error(ours.shap.values, known), np.nan)]
    for peer, setting, setup, (values, spent) in configurations(agent, known["background"], states, options):
        values = np.reshape(values, (len(values), *known["shap"].shape[1:]))
        same = error(ours.shap.values[: len(values)], known)
        rows.append((name, peer, setting, setup + 1000 * spent / len(values), error(values, known), same))
    return pd.DataFrame(rows, columns=["agent", "method", "setting", "seconds", "error", "our_error_there"])


def seconds_at(points, target):
    """Along the peer's own sweep where that spans the target, and else by time × error² from its best point."""
    points = points.sort_values("error")
    if points.error.iloc[0] <= target <= points.error.iloc[-1]:
        return float(np.exp(np.interp(np.log(target), np.log(points.error), np.log(points.seconds))))
    if points.error.iloc[-1] < target:
        points = points.iloc[-1:]
    return float((points.seconds * (points.error / target) ** 2).min())


def summary(table):
    lines = []
    for name, rows in table.groupby("agent", sort=False):
        ours, peers = rows.iloc[0], rows.iloc[1:]
        ratios = {
            peer: seconds_at(points, points.our_error_there.iloc[0]) / ours.seconds
            for peer, points in peers.groupby("method")
        }
        best, paper = min(ratios, key=ratios.get), peers[peers.method == PAPER].iloc[0]
        line = {"agent": name, "seconds": ours.seconds, "error": ours.error, "× Sampling": ratios["shap Sampling"]}
        line |= {"best peer": best, "× best": ratios[best], "× paper, plain": paper.seconds / ours.seconds}
        lines.append(line | {"paper's error": paper.error, "ours there": paper.our_error_there})
    return pd.DataFrame(lines).set_index("agent")


def draw(table, path):
    names, methods = table.agent.unique(), table.method.unique()
    figure, axes = plt.subplots(
        -(-len(names) // 4), 4, figsize=(12, 2.7 * -(-len(names) // 4)), layout="constrained", squeeze=False
    )
    for name, ax in zip(names, axes.flat, strict=False):
        for method, marker in zip(methods, "*osD^v<>P", strict=False):
            points = table[(table.agent == name) & (table.method == method)]
            ax.loglog(points.seconds, points.error, marker=marker, markersize=13 if marker == "*" else 5, label=method)
        ax.axhline(TARGET, color="grey", linestyle=":")
        ax.set(title=name, xlim=(0.3, 3e4), ylim=(3e-4, 0.15))
    for ax in axes.flat[len(names) :]:
        ax.set_axis_off()
    figure.supxlabel("seconds for 1,000 states")
    figure.supylabel("RMSE / σ of the action")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shapiq", help="a Python with shapiq 1.8 or later; without it shapiq is left out")
    parser.add_argument("--only", help="the starts of some agents' names")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    rlshap.explain(np.tanh, np.eye(2), background=np.eye(2))  # imports are not counted, for us or for the peers
    names = [name for name in (*SIX, *UNTUNED) if name.startswith(tuple((options.only or "").split(",")))]
    options.out.mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame()
    for name in names:
        table = pd.concat([table, measure(name, options)])
        table.to_csv(options.out / "peers.csv", index=False)
    draw(table, options.out / "peers.png")
    result = summary(table)
    print(machine(), result.round(4).to_string(), sep="\n")
    means = np.exp(np.log(result.loc[result.index.isin(SIX), ["× Sampling", "× paper, plain"]]).mean())
    print("Geometric means over the benchmark agents:", means.round().to_dict())
