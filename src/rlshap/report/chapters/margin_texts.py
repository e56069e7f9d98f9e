"""A margin in words, and the table of all margins."""

import math
from typing import Any

import xarray as xr

from rlshap import plots
from rlshap.phrases import counted, four_digits
from rlshap.report.numbers import percent_interval, two_digits
from rlshap.report.parts import Table, records

LEAD = "lead, which is its return above that of random actions"
CELL = ("feature", "fault")


def requirement(result: xr.Dataset) -> str:
    """Completes the sentence "The agent ..."."""
    if "max_falls" in result.attrs:
        return f"ends no more than {100 * result.attrs['max_falls']:g}% of its episodes early"
    return f"keeps {100 * result.attrs['share']:g}% of its lead over random actions"


def cells(result: xr.Dataset) -> list[dict[str, Any]]:
    """One dictionary for each margin that was sought."""
    return [cell for cell in records(result, CELL) if cell["status"] != "not tested"]


def size_text(size: float, unit: str) -> str:
    return counted(int(size), "step") if unit == "steps" else two_digits(size)


def margin_text(cell: dict[str, Any]) -> str:
    """Such as "0.25 (0.23 to 0.27)" or "4 steps, 80 ms (4 to 5 steps)"."""
    unit = cell["unit"]
    if cell["status"] == "no size hurts":
        text = f"no limit found up to {size_text(cell['largest_tried'], unit)}"
        if cell["margin_low"] < cell["largest_tried"] / 1.5:
            text += f" (surely {size_text(cell['margin_low'], unit)})"
    elif cell["status"] == "smallest hurts" and cell["margin_high"] <= abs(cell["failure_size"]):
        text = f"none: {size_text(abs(cell['failure_size']), unit)} hurts"
        if unit == "steps" and cell["margin_high"] > 0:
            text = f"none (up to {size_text(cell['margin_high'], unit)})"
    else:
        text = size_text(cell["margin"], unit)
        if cell.get("margin_ms", math.nan) > 0:
            text += f", {four_digits(cell['margin_ms'])} ms"
        ends = cell["margin_low"], cell["margin_high"]
        low, high = (f"{end:.0f}" if unit == "steps" else two_digits(end) for end in ends)
        if math.isinf(cell["margin_high"]):
            text += f" ({low} or more)"
        elif low != high:
            text += f" ({low} to {high})"
    if not cell["monotone"]:
        text += "; larger sizes pass again"
    if cell["status"] == "found" and not cell["confirmed"]:
        text += "; not confirmed"
    return text


def sheet_rows(result: xr.Dataset, dead: xr.Dataset | None = None) -> Table:
    """One row per sensor, the most fragile first."""
    texts = {(cell["feature"], cell["fault"]): margin_text(cell) for cell in cells(result)}
    faults = result["fault"].values.tolist()
    table = [["Sensor", "Its standard deviation", *(fault.capitalize() for fault in faults)]]
    if dead is not None:
        table[0].append("Ends early if it reads zero" if "max_falls" in dead.attrs else "Lead kept if it reads zero")
    for feature in plots.margin_plots.most_fragile(result, result.sizes["feature"]):
        std = float(result["std"].sel(feature=feature))
        row = [feature, two_digits(std) if std else "constant", *(texts.get((feature, fault), "") for fault in faults)]
        if dead is not None:
            shown = "ended_early" if "max_falls" in dead.attrs else "kept"
            row.append(percent_interval(dead.sel(feature=feature), shown) if feature in dead["feature"] else "")
        table.append(row)
    return table


def noun_for(fault: str) -> str:
    return {"quantise": "quantisation", "gain": "error of gain"}.get(fault, fault)
