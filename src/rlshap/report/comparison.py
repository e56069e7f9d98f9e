"""A page that sets several runs side by side."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from rlshap import plots
from rlshap.errors import RlshapError
from rlshap.phrases import listed
from rlshap.report.numbers import CORRELATION_ERROR, rounded, with_range
from rlshap.report.page import render, require_results
from rlshap.report.parts import Exhibit, Section
from rlshap.report.trust import TOPICS, trust
from rlshap.results import flagged
from rlshap.runs.folder import MANIFEST, Run, open_run
from rlshap.studies.across_runs.comparison import compare


def write_comparison(folders: Sequence[str | os.PathLike[str]], out: Path) -> tuple[Path, list[str]]:
    """Write `out`/report.html, and return its path and the findings."""
    runs = _by_label([open_run(folder) for folder in folders])
    is_earlier_comparison = (out / "figures" / "comparison.csv").exists() and not (out / MANIFEST).exists()
    if any(out.glob("*")) and not is_earlier_comparison:
        raise RlshapError(f"{out} holds something other than a comparison. Choose another folder with -o.")
    for run in runs.values():
        require_results(run)
    environments = {env.partition("-v")[0] for run in runs.values() if (env := run.info["agent"]["env"])}
    if len(environments) > 1:
        raise RlshapError("These runs are of different environments. Compare agents for one environment.")

    targets_differ = len({run.explanation.attrs["target"] for run in runs.values()}) > 1
    compared = compare({label: run.importance for label, run in runs.items()}, relative=targets_differ)
    findings = _findings(compared)
    if targets_differ:
        findings.insert(
            0, "The runs explain different kinds of output, so each is given in shares of its total importance."
        )
    for label, run in runs.items():
        if constant := flagged(run.importance, "constant"):
            findings.append(f"In {label}, these features never varied and were not tested: {listed(constant, 8)}.")
    verdicts = [["Run", *(topic.name for topic in TOPICS)]]
    verdicts += [[label, *(row.status for row in trust(run))] for label, run in runs.items()]
    page = render(
        out,
        [_differences(compared), Section("checks", "How far can each run be trusted?", "", table=verdicts)],
        title=f"{len(runs)} agents compared",
        findings=findings,
        runs=[run.info for run in runs.values()],
        labels=list(runs),
    )
    return page, findings


def _by_label(runs: list[Run]) -> dict[str, Run]:
    """Runs are called by their folder's name, or by its path if names repeat."""
    by_name = {run.folder.resolve().name: run for run in runs}
    by_path = {str(run.folder): run for run in runs}
    if len(by_path) < len(runs):
        raise RlshapError("A run is named twice. Give each run once.")
    return by_name if len(by_name) == len(runs) else by_path


def _differences(compared: xr.Dataset) -> Section:
    table = [["Feature", *compared["run"].values, "Differs"]]
    for name in compared["importance"].max("run").to_series().sort_values(ascending=False).index:
        row = compared.sel(feature=name)
        cells = map(with_range, row["importance"].values, row["low"].values, row["high"].values)
        table.append([name, *cells, "yes" if row["differs"] else ""])
    answer = (
        "A feature's importance is how far it moves an agent's outputs on average. Agents really differ on a feature "
        "if their 95% intervals are apart by more than a quarter of the larger importance."
    )
    exhibit = Exhibit(
        "comparison",
        "Importance with its 95% interval. In shaded rows the agents really differ.",
        lambda: plots.comparison(compared),
        compared[["importance", "low", "high", "differs"]],
    )
    return Section("drivers", "Where do the agents differ?", answer, [exhibit], table)


def _findings(compared: xr.Dataset) -> list[str]:
    correlations = compared["rank_correlation"].values[np.triu_indices(compared.sizes["run"], 1)]
    ends = dict.fromkeys(rounded(rho, CORRELATION_ERROR) for rho in (correlations.min(), correlations.max()))
    leaders = [f"{feature} for {run}" for run, feature in compared["importance"].idxmax("feature").to_series().items()]
    sentences = [
        f"The rankings agree with Spearman's ρ = {' to '.join(ends)}.",
        f"The most important feature is {listed(leaders, 20)}.",
    ]
    differing = flagged(compared.sortby(-compared["gap"]), "differs")
    if not differing:
        return [*sentences, "No feature's importance really differs between the agents."]
    sentences.append(f"The agents really differ on {listed(differing, 8)}.")
    quantity = "share of importance" if "relative" in compared.attrs else "importance"
    for name in differing[:3]:
        row = compared.sel(feature=name)
        error = float((row["high"] - row["low"]).max()) / 2
        values = row["importance"].to_series()
        sentences.append(
            f"The {quantity} of {name} is {rounded(values.max(), error)} for {values.idxmax()}, but "
            f"{rounded(values.min(), error)} for {values.idxmin()}."
        )
    return sentences
