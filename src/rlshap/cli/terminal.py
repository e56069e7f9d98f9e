"""Printing results. Names are printed as text, never read as markup."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rlshap.execution.progress import duration

COLOURS = {"holds": "green", "doubtful": "yellow", "fails": "bold red", "not run": "dim"}
MOST_ROWS = 30


def _print(rows: Sequence[Sequence[str]], *, header: bool = True) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*(rows[0] if header else []), box=None, show_header=header, pad_edge=False)
    for row in rows[header:]:
        table.add_row(*(Text("".join(filter(str.isprintable, str(cell))), COLOURS.get(cell, "")) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 120)
    console.print(table, "")


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(note, file=sys.stderr)


def show_findings(page: Path, findings: Iterable[str], trust: Sequence[Sequence[str]] = ()) -> None:
    _print([["-", sentence] for sentence in findings], header=False)
    if trust:
        _print(trust, header=False)
    print(f"Report: {page}")


def show_run(run: Any) -> None:
    from rlshap.report.findings import findings
    from rlshap.report.policy_sections import ranking_table
    from rlshap.report.trust import trust

    table = ranking_table(run)
    _print(
        table[: 1 + MOST_ROWS]
        + [["", f"{len(table) - 1 - MOST_ROWS} more in importance.csv"]] * (len(table) > 1 + MOST_ROWS)
    )
    doubts = run.checks["detail"].values[run.checks["status"].values == "doubtful"]
    rows = [[row.topic, row.status, row.figure] for row in trust(run)]
    rows[1:1] = [["", "", doubt] for doubt in doubts]
    show_findings(run.folder / "report.html", findings(run), rows)


def show_checks(checks: Any) -> None:
    _print(list(checks.to_dataframe()[["status", "detail"]].itertuples()), header=False)


def show_forecast(items: Sequence[Any], memory: float) -> None:
    _print(
        [
            ["Study", "Tasks", "Time"],
            *([item.study, item.tasks, duration(item.seconds) * bool(item.seconds)] for item in items),
        ]
    )
    print(
        f"In all about {duration(sum(item.seconds for item in items))} and {memory / 1e9:.1f} GB. Nothing was written."
    )
