"""Printing results. Names are printed as text, never read as markup."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rlshap.phrases import duration

if TYPE_CHECKING:
    from rich.text import Text
    from xarray import Dataset

    from rlshap.jobs.runner import Forecast
    from rlshap.runs.folder import Run

COLOURS = {"holds": "green", "doubtful": "yellow", "fails": "bold red", "finding": "cyan", "not run": "dim"}
MOST_ROWS = 30
PIPE_WIDTH = 120

Rows = Sequence[Sequence[str]]


class Styled(str):
    style: str

    @classmethod
    def of(cls, text: str, style: str) -> Styled:
        styled = cls(text)
        styled.style = style
        return styled


def _as_text(cell: str) -> Text:
    from rich.text import Text

    return Text("".join(filter(str.isprintable, str(cell))), getattr(cell, "style", COLOURS.get(cell, "")))


def _print(rows: Rows, header: Sequence[str] = ()) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, show_header=bool(header), pad_edge=False)
    for name in header:
        table.add_column(_as_text(name))
    for row in rows:
        table.add_row(*map(_as_text, row))
    Console(width=None if sys.stdout.isatty() else PIPE_WIDTH).print(table, "")


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(note, file=sys.stderr)


def show_findings(page: Path, answers: Rows, trust: Rows = ()) -> None:
    """Each question has a line of its own, so that a long answer stays one run of text."""
    from rich.console import Console
    from rich.padding import Padding

    console = Console(width=None if sys.stdout.isatty() else PIPE_WIDTH)
    for rows in (answers, trust):
        for question, *word, text in rows:
            console.print(_as_text(Styled.of(question, "bold")), *map(_as_text, word))
            console.print(Padding(_as_text(text), (0, 0, 0, 2), expand=False))
        if rows:
            console.print()
    print(f"Report: {page}")


def show_run(run: Run) -> None:
    """The top of the run's page, after the table that its command is for."""
    from rlshap.execution.workers import dismiss_workers
    from rlshap.report import summary
    from rlshap.report.trust import trust

    dismiss_workers()
    print(*filter(str.isprintable, summary.subject(run)), "\n", sep="")
    for file, table in summary.main_tables(run).items():
        header, *rows = table
        if len(rows) > MOST_ROWS:
            rows[MOST_ROWS:] = [["", f"{len(rows) - MOST_ROWS} more in {file}"]]
        _print(rows, header)
    rows = [[row.question, Styled.of(row.word, COLOURS[row.status]), row.text] for row in trust(run)]
    show_findings(run.folder / "report.html", summary.first_screen(run), rows)


def show_checks(checks: Dataset) -> None:
    _print(list(checks.to_dataframe()[["status", "detail"]].itertuples()))


def show_forecast(forecast: Forecast) -> None:
    rows = [[name, cost.work, duration(cost.seconds) if cost.seconds else ""] for name, cost in forecast.costs.items()]
    _print(rows, header=["Study", "Work", "Time"])
    seconds = sum(cost.seconds for cost in forecast.costs.values())
    print(f"In all this takes about {duration(seconds)} and {forecast.peak_bytes / 1e9:.1f} GB. Nothing was written.")
