"""What does a failure look like? This is the table of the episodes that lie past each margin."""

from typing import Any

import numpy as np

from rlshap.report.chapters.margin_texts import cells
from rlshap.report.numbers import return_text
from rlshap.report.parts import Chapter, Section, Table, listed_film, records, without_empty_columns
from rlshap.runs.folder import Run


def failures_section(run: Run) -> Section:
    result = run.margins
    full_jitter = float(result["full_jitter"].mean())
    rows: Table = []
    for cell in cells(result):
        if cell["failure_seed"] >= 0:
            one = result.sel(feature=cell["feature"], fault=cell["fault"])
            jitter = float(one["curve_jitter"][(one["curve_size"] == cell["failure_size"]).argmax("point")])
            rows.append(_failure_row(run, cell, _call(cell["fault"], cell["failure_size"]), jitter, full_jitter))
    if (dead := run.get("dead_sensors")) is not None:
        for cell in records(dead, "feature"):
            if cell["verdict"] == "fail":
                rows.append(_failure_row(run, cell | {"fault": "dead"}, "Stuck(0)", cell["jitter"], full_jitter))
    header = ["Sensor", "Fault", "Seed", "Return", "Steps", "Jitter", "Film"]
    answer = (
        "Each row is the worst episode at the first size past a margin, or with a sensor that reads zero. Jitter is "
        "the change of the action from step to step, as a multiple of that without a fault. A seed is the number "
        "from which the simulator makes that episode.\n\nTo replay a row, call "
        "rlshap.collect(agent, seeds=[seed], faults={sensor: fault}, groups=..., reference=run.episodes) with the "
        "fault from rlshap.faults, or pass it as action_faults for the actuators."
    )
    if not rows:
        return Section("failures", "What does a failure look like?", "No fault that was tried made the agent fail.")
    table = without_empty_columns([header, *rows])
    return Section(
        "failures", "What does a failure look like?", answer, table=table, table_folded="Film" not in table[0]
    )


def _call(fault: str, size: float) -> str:
    return f"{fault.capitalize()}({1 + size if fault == 'gain' else size:.12g})"


def _failure_row(run: Run, cell: dict[Any, Any], call: str, jitter: float, full_jitter: float) -> list[str]:
    return [
        cell["feature"],
        call,
        str(cell["failure_seed"]),
        return_text(cell["failure_return"], run.margins),
        f"{cell['failure_length']:,}",
        f"{jitter / full_jitter:.1f}×" if full_jitter and np.isfinite(jitter) else "",
        listed_film(run, f"{cell['fault']} {cell['feature']}"),
    ]


CHAPTER = Chapter("margins", failures_section)
