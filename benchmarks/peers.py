"""Error against time for 1,000 states, beside shap, Captum and shapiq, all in one run and free to use every core.

    python benchmarks/peers.py [--shapiq PYTHON] [--only Hopper,Ant] [--out DIR]

rlshap explains all 1,000 states. A peer explains up to 16 of them and is scaled to 1,000, its set-up counted once.
Errors are against independent values for the whole pool. Every method's time is read off at an error of 0.01.
"""

import argparse
import itertools
import logging
import math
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
from peer_tools import first_states, onnx_function

import rlshap
from rlshap.loaders.load import DEMO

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
    """Yields a peer, its setting, its set-up's seconds, and the first states' values with the seconds per state."""
    policy, width, rng = agent.actor.policy, states.shape[1], np.random.default_rng(0)
    function = onnx_function(policy.graph.model)
    # Centres × coalitions. Few features allow every coalition, and many centres are then the cheaper gain.
    few = [(size, budget) for size in (5, 10, 20, 50, 100, 200) for budget in (64, 128, 256)]
    grid = few if width <= 8 else [(10, 200), (30, 300), (100, 300), (100, 1000), (300, 1000), (300, 2048)]
    centres = {size: timed(lambda: shap.kmeans(background, size, round_values=False)) for size in dict(grid)}

    def kernel(function, data, coalitions):
        explainer = shap.KernelExplainer(function, data)
        options = {"l1_reg": False, "nsamples": coalitions, "silent": True, "gc_collect": False}
        return first_states(lambda some: explainer.shap_values(some, **options), states)

    def permutation(size, orders):
        masker = shap.maskers.Independent(background[rng.choice(len(background), size, replace=False)], size)
        explainer = shap.PermutationExplainer(function, masker)
        explainer(states[:1], max_evals=2 * width + 1, silent=True)  # compiles with Numba, which is not counted
        return first_states(
            lambda some: explainer(some, max_evals=orders * (2 * width + 1), silent=True).values, states
        )

    sampling = shap.SamplingExplainer(function, background)
    for count in (5000, 20000):
        values, seconds = timed(lambda: sampling.shap_values(states, nsamples=count, silent=True))
        yield "shap Sampling", count, 0, (values, seconds / len(states))
    yield PAPER, 1000, 0, kernel(policy.original, shap.sample(background, 1000), "auto")
    for size, budget in grid:
        yield "shap Kernel, KMeans", f"{size}×{budget}", centres[size][1], kernel(function, centres[size][0], budget)
    for size, orders in ((500, 4), (1500, 16)):
        yield "shap Permutation", f"{size}×{orders}", 0, permutation(size, orders)
    rows = torch.tensor(background, dtype=torch.float32)
    for setting in ((16, 64), (64, 256)):
        found = first_states(
            lambda some: captum_values(policy.module, torch.tensor(some, dtype=torch.float32), rows, setting), states, 4
        )
        yield "Captum", "×".join(map(str, setting)), 0, found
    if options.shapiq:
        # The two with a boosted-tree proxy take so long to fit it that smaller settings gain them nothing.
        slow = [(size, 256) for size in (10, 100, 200)] if width <= 8 else [(100, 1000), (300, 1000)]
        runs = [("LeverageSHAP", *setting) for setting in grid]
        runs += [(name, *setting) for name in ("OddSHAP", "RegressionMSR") for setting in slow]
        job = [(name, centres[size][0].data, centres[size][0].weights, budget) for name, size, budget in runs]
        answer = subprocess.run(
            [options.shapiq, Path(__file__).with_name("peer_shapiq.py")],
            input=pickle.dumps((policy.graph.model, states, job)),
            stdout=subprocess.PIPE,
            check=True,
        )
        for (name, size, budget), found in zip(runs, pickle.loads(answer.stdout), strict=True):
            yield f"shapiq {name}", f"{size}×{budget}", centres[size][1], found


def measure(name, options):
    agent, known, states = case(name)
    rows = []
    for tolerance in (TARGET, 1.5 * TARGET, 2.25 * TARGET):
        runs = []
        while len(runs) < 5 and sum(seconds for _, seconds in runs) < 15:  # 16 states' error is itself noisy
            given = {"background": known["background"], "tolerance": tolerance, "seed": len(runs)}
            runs.append(timed(lambda: error(rlshap.explain(agent, states, **given).shap.values, known)))
        errors, seconds = np.transpose(runs)
        rows.append((name, "rlshap", tolerance, seconds.mean(), np.sqrt((errors**2).mean()), len(known["shap"])))
    checked = states[: len(known["shap"])]
    for peer, setting, setup, (values, each) in configurations(agent, known["background"], checked, options):
        values = np.reshape(values, (len(values), *known["shap"].shape[1:]))
        rows.append((name, peer, setting, setup + 1000 * each, error(values, known), len(values)))
    return pd.DataFrame(rows, columns=["agent", "method", "setting", "seconds", "error", "states"])


def frontier(points):
    """The settings that no other beats in both time and error, fastest first."""
    points = points.sort_values("seconds")
    return points[points.error == points.error.cummin()]


def seconds_at_target(points):
    """Between the two best settings around the target; if none reaches it, by time × error² from the best."""
    points = frontier(points)[::-1]
    if points.error.min() > TARGET:
        return float((points.seconds * (points.error / TARGET) ** 2).min())
    return float(np.exp(np.interp(np.log(TARGET), np.log(points.error), np.log(points.seconds))))


def summary(table):
    lines = []
    for name, rows in table.groupby("agent", sort=False):
        default, paper = rows.iloc[0], rows[rows.method == PAPER].iloc[0]
        seconds = rows.groupby("method").apply(seconds_at_target)
        ratios = seconds.drop(["rlshap", PAPER]) / seconds["rlshap"]
        line = {"agent": name, "seconds": default.seconds, "error": default.error, "at 0.01": seconds["rlshap"]}
        line |= {
            "× Sampling": ratios["shap Sampling"],
            "best peer": ratios.idxmin(),
            "its seconds": seconds[ratios.idxmin()],
            "× best": ratios.min(),
        }
        lines.append(line | {"× paper, plain": paper.seconds / default.seconds, "paper's error": paper.error})
    return pd.DataFrame(lines).set_index("agent")


def draw(table, path):
    names, methods = table.agent.unique(), table.method.unique()
    n_rows = math.ceil(len(names) / 4)
    figure, axes = plt.subplots(n_rows, 4, figsize=(12, 2.7 * n_rows), layout="constrained", squeeze=False)
    for name, ax in zip(names, axes.flat, strict=False):
        for method, marker in zip(methods, "*osD^v<>P", strict=False):
            points = frontier(table[(table.agent == name) & (table.method == method)])
            ax.loglog(points.seconds, points.error, marker=marker, markersize=13 if marker == "*" else 5, label=method)
        ax.axhline(TARGET, color="grey", linestyle=":")
        ax.set(title=name, xlim=(0.05, 3e4), ylim=(3e-4, 0.15))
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
    means = np.exp(np.log(result.loc[result.index.isin(SIX), ["× Sampling", "× best", "× paper, plain"]]).mean())
    print("Geometric means over the benchmark agents:", means.round().to_dict())
