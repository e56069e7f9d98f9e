"""Writing report.html, the figures and the tables, from a run folder alone."""

import os
from pathlib import Path
from typing import Any

import jinja2

from rlshap.errors import RlshapError
from rlshap.report.explorer import explorer_data, plotly_script
from rlshap.report.figures import save_exhibits
from rlshap.report.findings import findings
from rlshap.report.methods import methods
from rlshap.report.parts import Section, columns_along
from rlshap.report.sections import sections
from rlshap.report.trust import trust
from rlshap.runs.files import write_csv, write_text
from rlshap.runs.folder import Run, open_run

HEAVY = 2**26  # bytes of values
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
        write_csv(run.folder / f"{name}.csv", columns_along(run[name], TABLES[name]).to_dataframe().reset_index())
    explorer = {"data": explorer_data(run), "plotly": plotly_script()} if "timeline" in run else None
    agent = run.info["agent"]
    return render(
        run.folder,
        list(sections(run)),
        title=f"{agent['name']} in {agent['env']}" if agent["env"] else agent["name"],
        heavy=run.explanation.nbytes > HEAVY,
        findings=findings(run),
        trust=trust(run),
        explorer=explorer,
        methods=methods(run),
        runs=[run.info],
        videos=sorted(path.name for path in (run.folder / "videos").glob("*.mp4")),
    )


def render(folder: Path, parts: list[Section], *, heavy: bool = False, **context: Any) -> Path:
    pictures = save_exhibits([exhibit for part in parts for exhibit in part.exhibits], folder / "figures", heavy=heavy)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("rlshap.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    write_text(
        folder / "report.html",
        templates.get_template("report.html").render(sections=parts, pictures=pictures, **context),
    )
    return folder / "report.html"
