"""A page that sets several runs side by side."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from rlshap import plots
from rlshap.errors import RlshapError
from rlshap.report.page import render
from rlshap.report.parts import Exhibit, Section
from rlshap.report.trust import trust
from rlshap.report.wording import listed, rounded, where, with_range
from rlshap.runs.folder import open_run
from rlshap.studies.across_runs.comparison import compare


def write_comparison(folders: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str]) -> tuple[Path, list[str]]:
    """Set several runs side by side in `out`/report.html. Returns its path and the findings."""
    runs, out = [open_run(folder) for folder in folders], Path(out)
    if (out / "run.json").exists() or (
        out.exists() and any(out.glob("*")) and not (out / "figures" / "comparison.csv").exists()
    ):
        raise RlshapError(f"{out} holds something other than a comparison. Choose another folder with -o.")
    if unfinished := [run.folder for run in runs if "importance" not in run]:
        raise RlshapError(f"The run in {unfinished[0]} has no results yet. Run its command again to finish it.")
    if len({str(run.info["agent"]["env"]).partition("-v")[0] for run in runs} - {"None"}) > 1:
        raise RlshapError("These runs are of different environments. Compare agents for one environment.")
    labels = [run.folder.resolve().name for run in runs]
    labels = labels if len(set(labels)) == len(labels) else [str(run.folder) for run in runs]
    unlike = len({run.explanation.attrs["target"] for run in runs}) > 1
    compared = compare({label: run.importance for label, run in zip(labels, runs, strict=True)}, relative=unlike)
    table = [["Feature", *compared["run"].values, "Differs"]]
    for name in compared["importance"].max("run").to_series().sort_values(ascending=False).index:
        row = compared.sel(feature=name)
        cells = map(with_range, row["importance"].values, row["low"].values, row["high"].values)
        table.append([name, *cells, "yes" if row["differs"] else ""])
    answer = (
        "Agents really differ on a feature if their 95% intervals are apart by more than a quarter of the "
        "larger importance."
    )
    exhibit = Exhibit(
        "comparison",
        "Importance with its 95% interval. Shaded rows differ.",
        lambda: plots.comparison(compared),
        compared[["importance", "low", "high", "differs"]],
    )
    verdicts = [
        ["Run", *(row.topic for row in trust(runs[0]))],
        *([label, *(row.status for row in trust(run))] for label, run in zip(labels, runs, strict=True)),
    ]
    parts = [
        Section("drivers", "Where do the agents differ?", answer, [exhibit], table),
        Section("checks", "How far can each run be trusted?", "", table=verdicts),
    ]
    found = ["The runs explain different kinds of output, so each is given in shares of its total importance."] * unlike
    found += _findings(compared)
    return render(
        out, parts, title=f"{len(runs)} agents compared", findings=found, runs=[run.info for run in runs], labels=labels
    ), found


def _findings(compared: xr.Dataset) -> list[str]:
    rho = compared["rank_correlation"].values[np.triu_indices(compared.sizes["run"], 1)]
    leaders = [f"{run}: {feature}" for run, feature in compared["importance"].idxmax("feature").to_series().items()]
    differing = where(compared.sortby(-compared["gap"]), "differs")
    sentences = [
        "The rankings agree with Spearman's ρ = "
        f"{' to '.join(dict.fromkeys(rounded(x, 0.05) for x in (rho.min(), rho.max())))}.",
        f"The most important feature is, for {'; for '.join(leaders)}.",
        f"The agents really differ on {listed(differing, 8)}."
        if differing
        else "No feature's importance really differs between the agents.",
    ]
    for name in differing[:3]:
        row = compared["importance"].sel(feature=name)
        error = float((compared["high"] - compared["low"]).sel(feature=name).max()) / 2
        ends = [f"{rounded(row.sel(run=run), error)} for {run}" for run in (row.idxmax().item(), row.idxmin().item())]
        sentences.append(
            f"The {'share of importance' if 'relative' in compared.attrs else 'importance'} of {name} is "
            f"{ends[0]}, but {ends[1]}."
        )
    return sentences
