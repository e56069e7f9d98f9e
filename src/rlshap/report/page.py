"""Writing report.html, the figures and the tables, from a run folder alone."""

import base64
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from rlshap import plots
from rlshap.errors import RlshapError
from rlshap.plots.theme import detached
from rlshap.progress import bar
from rlshap.report.explorer import explorer_data, plotly_script
from rlshap.report.findings import comparison_findings, findings
from rlshap.report.methods import methods
from rlshap.report.parts import Exhibit, Section
from rlshap.report.sections import sections
from rlshap.report.trust import trust
from rlshap.report.wording import with_range
from rlshap.resources import resources
from rlshap.runs.files import replacing, write_csv, write_text
from rlshap.runs.folder import Run, open_run
from rlshap.studies.comparison import compare

DPI = 150
TABLES = {
    "importance": "feature",
    "agreement": "feature",
    "returns": "feature",
    "sensors": "feature",
    "deletion": "ranking",
    "checks": "check",
}


def write_report(folder: str | os.PathLike[str] | Run) -> Path:
    """Rebuild a run's report.html, figures/ and CSV tables. Returns the page's path."""
    run = folder if isinstance(folder, Run) else open_run(folder)
    if "importance" not in run:
        raise RlshapError(f"The run in {run.folder} has no results yet. Run its command again to finish it.")
    for name in TABLES.keys() & run.keys():
        columns = run[name][[key for key in run[name] if run[name][key].dims == (TABLES[name],)]]
        write_csv(run.folder / f"{name}.csv", columns.to_dataframe().reset_index())
    explorer = {"data": explorer_data(run), "plotly": plotly_script()} if "timeline" in run else None
    agent = run.info["agent"]
    return _render(
        run.folder,
        list(sections(run)),
        title=f"{agent['name']} in {agent['env']}" if agent["env"] else agent["name"],
        findings=findings(run),
        trust=trust(run),
        explorer=explorer,
        methods=methods(run),
        runs=[run.info],
        videos=sorted(path.name for path in (run.folder / "videos").glob("*.mp4")),
    )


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
    compared = compare({label: run.importance for label, run in zip(labels, runs, strict=True)})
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
    found = comparison_findings(compared)
    if len({run.explanation.attrs["target"] for run in runs}) > 1:
        found.append("The runs explain different kinds of output, so compare their ranks rather than their sizes.")
    return _render(
        out, parts, title=f"{len(runs)} agents compared", findings=found, runs=[run.info for run in runs]
    ), found


def save_figure(drawn: Any, stem: Path) -> bytes:
    """Writes PNG and PDF, and gives the PNG."""
    figure = drawn.figure
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        for suffix, metadata in ((".png", None), (".pdf", {"CreationDate": None})):
            with replacing(stem.with_suffix(suffix)) as scratch:
                figure.savefig(scratch, dpi=DPI, metadata=metadata)
            figure.set_layout_engine(None)  # once is enough
    return stem.with_suffix(".png").read_bytes()


def _render(folder: Path, parts: list[Section], **context: Any) -> Path:
    exhibits, pictures = [exhibit for part in parts for exhibit in part.exhibits], {}
    with (
        detached(),
        warnings.catch_warnings(),
        bar("Drawing figures", len(exhibits), show=resources().progress) as advance,
    ):
        warnings.filterwarnings("ignore", "Glyph")
        for exhibit in exhibits:
            drawn, stem = exhibit.draw(), folder / "figures" / exhibit.name
            png = base64.b64encode(save_figure(drawn, stem)).decode()
            pictures[exhibit.name] = {
                "png": png,
                "size": (104 * drawn.figure.get_size_inches()).round().astype(int).tolist(),
            }
            write_csv(stem.with_suffix(".csv"), exhibit.table())
            advance(1)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("rlshap.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    write_text(
        folder / "report.html",
        templates.get_template("report.html").render(sections=parts, pictures=pictures, **context),
    )
    return folder / "report.html"
