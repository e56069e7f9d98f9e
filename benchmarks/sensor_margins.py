"""The tables of docs/margins-measured.md: the benchmark agents' margins, and how well they were forecast.

python benchmarks/sensor_margins.py FOLDER [AGENT ...]     agents: Go1 and the six; results are kept in FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import xarray as xr
from common import SIX, go1, load

import rlshap
from rlshap import faults
from rlshap.report.chapters.margin_texts import cells, margin_text
from rlshap.report.numbers import correlation, two_digits

FAULTS = ["noise", "bias", "delay", "fade"]


def measure(name):
    agent = load(name)
    pool, episodes = (rlshap.collect(agent, seed=seed) for seed in (0, 1))
    ranking = rlshap.importance(rlshap.explain(agent, episodes, background=pool, n_states=1000))
    found = rlshap.margins(agent, reference=episodes, faults=FAULTS, action_faults=["delay"], ranking=ranking)
    agreement = rlshap.agreement(ranking, rlshap.blind(agent, reference=episodes, episodes=50))
    return found.assign({f"blinding_rho{end}": agreement[f"spearman_rho{end}"] for end in ("", "_low", "_high")})


def print_table(rows):
    for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]:
        print(f"| {' | '.join(row)} |")
    print()


def print_margins(name, found):
    texts = {(cell["feature"], cell["fault"]): margin_text(cell) for cell in cells(found)}
    rows = [["Sensor", "Standard deviation", *map(str.capitalize, FAULTS)]]
    for feature, std in found["std"].to_series().items():
        rows.append([feature, two_digits(std), *(texts.get((feature, fault), "") for fault in FAULTS)])
    print(f"### {name}\n")
    print_table(rows)


def print_forecasts(results):
    for prefix in ("importance", "critic"):
        having = {name: found for name, found in results.items() if f"{prefix}_rho" in found}
        rows = [[prefix.capitalize(), *map(str.capitalize, FAULTS)]]
        for name, found in having.items():
            rows.append([name, *(correlation(found.sel(fault=fault), f"{prefix}_rho") for fault in FAULTS)])
        means = np.nanmean([found[f"{prefix}_rho"].sel(fault=FAULTS) for found in having.values()], axis=0)
        print_table([*rows, ["Mean", *(f"{mean:.2f}".replace("-", "−") for mean in means)]])
    print_table(
        [["Agent", "Blinding"], *([name, correlation(found, "blinding_rho")] for name, found in results.items())]
    )


def print_go1():
    """Single faults at three walking speeds, in 20 episodes each."""
    tilt = [np.sin(np.radians(10)), 0, 1 - np.cos(np.radians(10))]
    conditions = {"None": {}}
    conditions |= {f"Noise of {size} rad/s on dq": {"faults": {"dq": faults.Noise(size)}} for size in (1.5, 5, 10)}
    conditions |= {f"Actions late by {steps}": {"action_faults": faults.Delay(steps)} for steps in (1, 2, 3)}
    for term in ("gyro", "linvel", "gravity", "q", "dq"):
        conditions[f"{term} late by 3"] = {"faults": {term: faults.Delay(3)}}
    conditions["Gravity tilted by 10°"] = {"faults": {"gravity": faults.Bias(tilt)}}
    agents = {speed: go1(command=(speed, 0, 0)) for speed in (0.5, 0.65, 0.8)}
    rows = [["Fault", *(f"{speed} m/s" for speed in agents)]]
    for label, options in conditions.items():
        played = [rlshap.collect(agent, episodes=20, groups="term", **options) for agent in agents.values()]
        rows.append([label, *(f"{one.episode_return.mean():.0f} ± {one.episode_return.std():.0f}" for one in played)])
    print_table(rows)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    results = {}
    for name in sys.argv[2:] or ["Go1", *SIX]:
        if name == "Go1":
            print_go1()
            continue
        if not (folder / f"{name}.nc").exists():
            measure(name).to_netcdf(folder / f"{name}.nc", engine="h5netcdf")
        results[name] = xr.load_dataset(folder / f"{name}.nc", engine="h5netcdf")
        print_margins(name, results[name])
    if results:
        print_forecasts(results)
