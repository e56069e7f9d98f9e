"""Error against time for 1,000 states, beside shap, Captum and shapiq, all in one run and free to use every core.

    python benchmarks/peers.py [--only Hopper,Ant] [--whole Lander,HalfCheetah] [--out DIR]

It needs lightgbm, for shapiq. docs/benchmarks.md describes the method.
"""

import argparse
import logging
import math
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import SIX, error, machine, timed
from peer_cases import CASES, N_CHECKED, N_STATES
from peer_methods import PAPER, SAMPLING, Peers, settings

import rlshap

TARGET = 0.01
SEEDS = (0, 1)
SCREENING_SECONDS = 0.7  # after which a setting explains no further state
BENEFIT_OF_DOUBT = 0.85  # times the error of a setting that was only screened, to decide whether it deserves more
MOST_TOLERANCES = 4
DRIFT = 2  # the factor by which the machine's speed may change between two timings
MOST_ROUNDS = 7
SECONDS_FOR_ROUNDS = 20  # after which no further round begins
IMPLAUSIBLE_ERROR = 0.3  # for a tool's best setting


class Point(NamedTuple):
    """One setting of one method. `seconds` are for 1,000 states, of which `states` were checked."""

    method: str
    setting: tuple
    seconds: float
    error: float
    states: int
    seeds: int


def root_mean_square(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def own_point(case, tolerance):
    runs = [timed(lambda: case.explain(tolerance=tolerance, seed=seed)) for seed in SEEDS]
    miss = root_mean_square([error(result.shap.values, case.truth) for result, _ in runs])
    return Point("rlshap", (tolerance,), np.mean([seconds for _, seconds in runs]), miss, N_CHECKED, len(SEEDS))


def own_points(case):
    """At the default tolerance, and then at others until the target lies between two errors."""
    points = [own_point(case, TARGET)]
    while len({point.error > TARGET for point in points}) < 2 and len(points) < MOST_TOLERANCES:
        last = points[-1]
        beyond = 0.9 if last.error > TARGET else 1.15
        points.append(own_point(case, last.setting[0] * beyond * TARGET / last.error))
    return points


def peer_point(peers, tool, setting, seeds=SEEDS, patience=math.inf, n_states=N_CHECKED, network="whole"):
    runs = [peers.run(tool, setting, seed, n_states, patience, network) for seed in seeds]
    seconds = np.mean([set_up + N_STATES * each for _, each, set_up in runs])
    miss = root_mean_square([error(values, peers.case.truth) for values, _, _ in runs])
    return Point(tool, setting, seconds, miss, min(N_CHECKED, len(runs[0][0])), len(seeds))


def frontier(points):
    """The settings that no other beats in both time and error, fastest first."""
    kept = []
    for point in sorted(points, key=lambda point: point.seconds):
        if not kept or point.error < kept[-1].error:
            kept.append(point)
    return kept


def at_target(points):
    """One method's seconds at the target, and the settings that this rests on.

    They are interpolated between the two best settings around the target. If none reaches it, they are extrapolated
    from the best with a constant time × error².
    """
    points = frontier(points)
    reaching = [point for point in points if point.error <= TARGET]
    if not reaching:
        best = min(points, key=lambda point: point.seconds * point.error**2)
        return best.seconds * (best.error / TARGET) ** 2, [best]
    index = points.index(reaching[0])
    around = points[max(0, index - 1) : index + 1][::-1]
    errors, seconds = np.log([(point.error, point.seconds) for point in around]).T
    return float(np.exp(np.interp(np.log(TARGET), errors, seconds))), around


def each_at_target(points):
    """`at_target` of each method, fastest first."""
    methods = {point.method for point in points}
    each = [at_target([point for point in points if point.method == method]) for method in methods]
    return sorted(each, key=lambda found: found[0])


def fastest(points):
    return each_at_target(points)[0]


def contenders(points):
    """The settings of the methods that were run in full, and that another timing could make the fastest."""
    each = each_at_target([point for point in points if point.seeds > 1])
    return [point for seconds, basis in each if seconds <= DRIFT * each[0][0] for point in basis]


def peer_points(peers):
    """Every setting is screened. Then the best are run on rlshap's states and seeds, until the best are all so run."""
    points = {}
    for tool, own in settings(peers.states.shape[1]).items():
        for setting in own:
            points[tool, setting] = peer_point(peers, tool, setting, SEEDS[:1], SCREENING_SECONDS)
        if min(points[tool, setting].error for setting in own) > IMPLAUSIBLE_ERROR:
            raise SystemExit(f"{tool} is far off at every setting. Check how it is called.")
    while True:
        hopeful = [
            point if point.seeds > 1 else point._replace(error=BENEFIT_OF_DOUBT * point.error)
            for point in points.values()
        ]
        screened = [point for point in fastest(hopeful)[1] if point.seeds == 1]
        if not screened:
            return list(points.values())
        for point in screened:
            points[point.method, point.setting] = peer_point(peers, point.method, point.setting)


def in_turns(peers, ours, theirs):
    """These points with the medians of new times. The machine's speed drifts, so both sides are timed in turns."""
    rounds = []
    start = time.perf_counter()
    while not rounds or (len(rounds) < MOST_ROUNDS and time.perf_counter() - start < SECONDS_FOR_ROUNDS):
        again = [own_point(peers.case, *point.setting) for point in ours]
        again += [peer_point(peers, point.method, point.setting) for point in theirs]
        rounds.append([point.seconds for point in again])
    medians = np.median(rounds, axis=0)
    points = [point._replace(seconds=seconds) for point, seconds in zip([*ours, *theirs], medians, strict=True)]
    return points[: len(ours)], points[len(ours) :]


def gain_from_our_network(peers, point):
    """How many times as fast this setting is with the pruned network, in bfloat16 if that is faster still."""
    networks = ["pruned"] if peers.case.graphs["pruned"] != peers.case.graphs["whole"] else []
    networks += ["rounded"] if peers.case.rounded and not peers.case.memory_size else []
    if not networks:
        return 1
    whole, *ours = (
        peer_point(peers, point.method, point.setting, SEEDS[:1], patience=3, network=network).seconds
        for network in ("whole", *networks)
    )
    return max(1, whole / min(ours))


def measure(name, options):
    """All points, and a line of the summary."""
    case = CASES[name]()
    case.truth  # noqa: B018, so that it is not timed
    peers = Peers(case)
    ours = own_points(case)
    theirs = peer_points(peers)
    closest = contenders(theirs)
    theirs = [point for point in theirs if point not in closest]
    ours, closest = in_turns(peers, ours, closest)
    theirs += closest
    own_seconds = at_target(ours)[0]
    seconds, best = fastest(closest)
    sampling = at_target([point for point in theirs if point.method == SAMPLING])[0]
    line = {
        "default seconds": ours[0].seconds,
        "default error": ours[0].error,
        "at 0.01": own_seconds,
        "best peer": best[0].method,
        "its seconds": seconds,
        "extrapolated": best[0].error > TARGET,
        "× best": seconds / own_seconds,
        "× best, given our network": seconds / own_seconds / gain_from_our_network(peers, best[0]),
        "× Sampling": sampling / own_seconds,
    }
    if name in SIX:
        paper = peer_point(peers, PAPER, (1000, "auto"), SEEDS[:1], patience=0)
        theirs.append(paper)
        line["× paper, plain"] = paper.seconds / ours[0].seconds
    if name in options.whole.split(","):
        nearest = min(best, key=lambda point: abs(math.log(point.error / TARGET)))
        whole = peer_point(peers, nearest.method, nearest.setting, SEEDS[:1], n_states=N_STATES)
        print(f"{name}, all states, with nothing scaled: {whole}, beside {own_point(case, TARGET)}")
    return pd.DataFrame([*ours, *theirs]).assign(agent=name), pd.DataFrame([line], index=[name])


def draw(table, path):
    names, methods = table.agent.unique(), table.method.unique()
    n_rows = math.ceil(len(names) / 4)
    figure, axes = plt.subplots(n_rows, 4, figsize=(12, 2.7 * n_rows), layout="constrained", squeeze=False)
    for name, ax in zip(names, axes.flat, strict=False):
        for method, marker in zip(methods, "*osD^v<>P", strict=False):
            points = frontier(table[(table.agent == name) & (table.method == method)].itertuples())
            points = pd.DataFrame(points, columns=["Index", *table.columns])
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
    parser.add_argument("--only", default="", help="the starts of some agents' names")
    parser.add_argument("--whole", default="Lander,HalfCheetah", help="agents whose best peer explains all states")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    rlshap.explain(np.tanh, np.eye(2), background=np.eye(2))  # imports are not counted, for us or for the peers
    options.out.mkdir(parents=True, exist_ok=True)
    table, summary = pd.DataFrame(), pd.DataFrame()
    for name in (name for name in CASES if name.startswith(tuple(options.only.split(",")))):
        points, line = measure(name, options)
        table, summary = pd.concat([table, points]), pd.concat([summary, line])
        table.to_csv(options.out / "peers.csv", index=False)
        summary.to_csv(options.out / "summary.csv")
    draw(table, options.out / "peers.png")
    print(machine(), summary.round(4).to_string(), sep="\n")
    for kind, lines in summary.groupby(np.where(summary.index.isin(SIX), "the six tuned agents", "the others")):
        print(f"Geometric means over {kind}:", np.exp(np.log(lines.filter(like="×")).mean()).round().to_dict())
