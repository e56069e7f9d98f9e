"""How good must each sensor be? This is the sensor specification sheet."""

import math
from typing import Any

import numpy as np
import xarray as xr

from rlshap import plots
from rlshap.phrases import counted, four_digits, listed
from rlshap.report import questions
from rlshap.report.numbers import correlation, percent, percent_interval, return_text, two_digits
from rlshap.report.parts import Answer, Chapter, Exhibit, Section, Table, listed_film, records, without_empty_columns
from rlshap.runs.folder import Run
from rlshap.studies.closed_loop.agreement import PREDICTIVE_R

DEFINITIONS = {
    "noise": "Noise is the standard deviation of normal noise, drawn anew at every step.",
    "bias": "A bias is a constant offset, with the sign that hurts more.",
    "delay": "A delay is a whole number of steps.",
    "drift": "A drift is an offset that grows by this much with every step, with the sign that hurts more.",
    "gain": "The error of a gain is the share by which readings are too large or too small, whichever hurts more.",
    "dropout": "Dropout is the share of steps at which the sensor reads zero.",
    "quantise": "Quantisation is the step to which readings are rounded.",
    "fade": "A fade is the share of the way by which a reading is moved towards its mean, so a fade of 1 is blinding.",
}
LEAD = "lead, which is its return above that of random actions"
PLAIN_NOUNS = {"noise": "noise with a standard deviation", "bias": "a constant offset", "fade": "fade towards the mean"}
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


def specification(run: Run, name: str = "margins") -> Table:
    return sheet_rows(run[name], run.get("dead_sensors") if name == "margins" else None)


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


def _baselines(result: xr.Dataset) -> str:
    full, random = (return_text(result[f"{name}_return"].mean(), result) for name in ("full", "random"))
    return (
        f"In the {result['full_return'].size:,} new episodes that this study played without faults, the agent returns "
        f"{full} on average, and {percent(result['full_terminated'].mean())} of them end early. Random actions return "
        f"{random}. The agent's lead is the difference between the two."
    )


def _introduction(result: xr.Dataset) -> str:
    sentences = [
        f"A margin is the largest fault of one sensor with which the agent still {requirement(result)}, while all "
        f"other sensors are healthy. {_baselines(result)}",
        *(DEFINITIONS[fault] for fault in result["fault"].values),
    ]
    if result["unit"].str.startswith("own").any():
        sentences.append("Sizes are in the sensor's own units, and apply to each of its inputs.")
    if "step_seconds" in result.attrs and "delay" in result["fault"]:
        sentences.append(f"A step lasts {four_digits(1000 * result.attrs['step_seconds'])} ms.")
    if "actuators" in result["feature"]:
        sentences.append("The row “actuators” is for a fault of all actions at once.")
    return " ".join([*sentences, "Brackets hold 95% intervals."])


def _caption(result: xr.Dataset) -> str:
    sentences = ["The margins with their 95% intervals, the most fragile sensor first."]
    if result["unit"].str.startswith("own").any():
        sentences.append("So that sensors can be compared, sizes are drawn in each sensor's own standard deviations.")
    if (result["status"] == "smallest hurts").any():
        sentences.append("An orange arrow means that the smallest fault already hurts.")
    if (result["status"] == "no size hurts").any():
        sentences.append("A green arrow means that no size did any harm.")
    if "actuators" in result["feature"]:
        sentences.append("“Actuators” is a fault of all actions at once.")
    return " ".join(sentences)


def _section(run: Run, name: str, question: str) -> Section:
    result = run[name]
    exhibits = [
        Exhibit(
            name,
            _caption(result),
            lambda: plots.margins(result),
            is_key=name == "margins" and "agreement" not in run,
        ),
        Exhibit(
            f"{name}_curves",
            "The episodes behind each margin, against the size of the fault. The dotted line is the requirement, and "
            "the green band is the margin's interval. A larger dot stands for more episodes, and a hollow one for a "
            "negative fault.",
            lambda: plots.margin_curves(result),
            folded=True,
        ),
    ]
    details = [
        " ".join(_tightest(result)),
        *_actuators(result),
        *_caveats(result),
        " ".join(forecast_sentences(result)),
    ]
    if name == "margins" and "dead_sensors" in run:
        details.insert(1, _dead_sensors(run))
    table = specification(run, name)
    findings = list(filter(None, details))
    return Section(name, question, _introduction(result), exhibits, table, table_first=True, findings=findings)


def forecast_sentences(result: xr.Dataset) -> list[str]:
    """How well the rankings that need no simulator foretold the margins."""
    sentences = []
    rankings = {"importance": "Importance", "critic": "The loss that the agent's own critic expects from a fault"}
    for prefix, subject in rankings.items():
        if f"{prefix}_rho" not in result:
            continue
        known = [result.sel(fault=fault) for fault in result["fault"].values]
        known = [one for one in known if one[f"{prefix}_rho"].notnull()]
        if not known:
            continue
        figures = listed([f"{correlation(one, f'{prefix}_rho')} for {one['fault'].item()}" for one in known], most=9)
        foretold = [one["fault"].item() for one in known if foretells(one, prefix)]
        claim = "foretells the margins" if foretold else "does not clearly foretell the margins"
        if 0 < len(foretold) < len(known):
            claim += f" for {listed(foretold, most=9)} only"
        sentences.append(f"{subject} {claim}: the correlation is {figures}.")
    if sentences:
        sentences.append(
            "This is the correlation of the ranks with those of the margins in standard deviations, so −1 is perfect."
        )
    return sentences


def foretells(one: xr.Dataset, prefix: str) -> bool:
    """The rule of `agreement.predicts`, for the margins of one fault."""
    return bool(one[f"{prefix}_rho_high"] < 0 and one[f"{prefix}_rho"] <= PREDICTIVE_R)


def _tightest(result: xr.Dataset) -> list[str]:
    """One sentence for each fault."""
    sentences = []
    for fault in result["fault"].values:
        sensors = [cell for cell in cells(result) if cell["fault"] == fault and cell["feature"] != "actuators"]
        if not sensors:
            continue
        if none := [cell["feature"] for cell in sensors if cell["status"] == "smallest hurts"]:
            smallest = "A delay of one step" if fault == "delay" else f"The smallest {_noun(fault)} that was tried"
            sentences.append(f"{smallest} is already too much on {listed(none, joint='or')}.")
        elif all(cell["status"] == "no size hurts" for cell in sensors):
            sentences.append(f"No {_noun(fault)} that was tried on a single sensor is too much.")
        else:
            cell = min(sensors, key=lambda cell: cell["relative_margin"])
            sentence = f"The tightest margin for {_noun(fault)} is that of {cell['feature']}: {margin_text(cell)}"
            if cell["unit"] == "own units" and not result["constant"].sel(feature=cell["feature"]):
                sentence += f", which is {two_digits(cell['relative_margin'])} of its standard deviations"
            sentences.append(f"{sentence}.")
    return sentences


def _noun(fault: str) -> str:
    return {"quantise": "quantisation", "gain": "error of gain"}.get(fault, fault)


def _caveats(result: xr.Dataset) -> list[str]:
    sentences = []
    if odd := [f"{cell['fault']} on {cell['feature']}" for cell in cells(result) if not cell["monotone"]]:
        sentences.append(
            f"The curve is not monotone for {listed(odd)}: some larger sizes pass again. The margin ends at the first "
            "size that fails."
        )
    if not result.attrs["paired"]:
        sentences.append("The environment does not repeat itself under a seed, so the seeds here do not replay.")
    return sentences


def _actuators(result: xr.Dataset) -> list[str]:
    sentences = []
    for cell in cells(result):
        if cell["feature"] == "actuators" and cell["status"] == "smallest hurts" and cell["fault"] == "delay":
            sentences.append("Actions that are late by one step are already too much.")
        elif cell["feature"] == "actuators" and cell["status"] == "found":
            sentences.append(f"The actuators' margin for {_noun(cell['fault'])} is {margin_text(cell)}.")
        elif cell["feature"] == "actuators":
            which = "No" if cell["status"] == "no size hurts" else "Even the smallest"
            sentences.append(f"{which} {_noun(cell['fault'])} that was tried on the actuators is too much.")
    return sentences


def _limit(result: xr.Dataset, fault: str) -> str:
    """The tightest margin for one fault, such as "noise up to 0.19 on gyro"."""
    sought = [cell for cell in cells(result) if cell["fault"] == fault]
    noun = PLAIN_NOUNS.get(fault, _noun(fault))
    if none := [cell["feature"] for cell in sought if cell["status"] == "smallest hurts"]:
        names = listed(("the actions" if name == "actuators" else name for name in none), 3, "or")
        return (
            f"not even one step of delay on {names}"
            if fault == "delay"
            else f"practically no {_noun(fault)} on {names}"
        )
    if all(cell["status"] == "no size hurts" for cell in sought):
        return f"any {_noun(fault)} that was tried"
    cell = min(sought, key=lambda cell: cell["relative_margin"])
    name = "the actions" if cell["feature"] == "actuators" else cell["feature"]
    return f"{noun} up to {size_text(cell['margin'], cell['unit'])} on {name}"


def answers(run: Run) -> list[Answer]:
    result = run.margins
    limits = [_limit(result, fault) for fault in dict.fromkeys(cell["fault"] for cell in cells(result))]
    lead = "" if "max_falls" in result.attrs else " (its return minus theirs)"
    text = (
        "Each input was given faults, such as noise or a delay. Its margin is the largest fault with which the agent "
        f"still {requirement(result)}{lead}. The tightest margins, relative to how much each input varies, allow "
        f"{'; '.join(limits) or 'nothing that could be tested'}."
    )
    if result["unit"].str.startswith("own").any():
        text += " Sizes are in the units of the input's own readings."
    if "joint_budget" in run and run.joint_budget["factor_high"] < 1:
        text += (
            " If all inputs have all their faults at once, each fault must shrink to "
            f"{percent(run.joint_budget['factor'])} of its margin."
        )
        if run.joint_budget["verdict"] == "pass":
            text += f" New episodes confirmed {percent(run.joint_budget['confirmed_factor'])}."
    return [Answer(questions.SENSORS, f"{text} A table further down has every margin.")]


def fade_answers(run: Run) -> list[Answer]:
    result = run.fade_margins
    sought = cells(result)
    text = "Noise and delay were not measured, but each reading was faded: moved a part of the way towards its mean. "
    if all(cell["status"] == "no size hurts" for cell in sought):
        return [Answer(questions.SENSORS, f"{text}The agent bore every fade that was tried.")]
    cell = min(sought, key=lambda cell: cell["margin"])
    size = f"more than {percent(cell['margin'])}" if cell["margin"] >= 0.005 else "even 1%"
    loss = f"over {100 * (1 - result.attrs['share']):g}% of its {LEAD}"
    text += f"It is most sensitive to {cell['feature']}, where a fade of {size} costs {loss}."
    return [Answer(questions.SENSORS, text)]


def methods(run: Run, name: str = "margins") -> list[str]:
    result = run[name]
    return [
        f"For each sensor, the largest {listed(map(_noun, result['fault'].values), most=9)} with which the agent "
        f"{requirement(result)} was found by an adaptive search with a Bayesian dose-response fit, and confirmed on "
        f"fresh seeds, in {int(result['episodes'].sum()):,} episodes in all."
    ]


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


def _dead_sensors(run: Run) -> str:
    verdicts = run.dead_sensors["verdict"].to_series()
    if (verdicts == "fail").all():
        return "The agent misses the requirement if any one sensor is dead and reads zero."
    clauses = {
        "fail": "The agent misses the requirement if {} is dead and reads zero.",
        "pass": "It still meets it if {} reads zero.",
        "undecided": "For {}, the episodes could not tell.",
    }
    if not (verdicts == "fail").any():
        clauses["pass"] = "The agent still meets the requirement if {} is dead and reads zero."
        clauses["undecided"] = "The episodes could not tell whether it does if {} reads zero."
    present = {text: verdicts.index[verdicts == verdict] for verdict, text in clauses.items()}
    return " ".join(text.format(listed(names, joint="or")) for text, names in present.items() if len(names))


def dead_answers(run: Run) -> list[Answer]:
    """The blinding study answers this better, if the run has that too."""
    verdicts = run.dead_sensors["verdict"].to_series()
    needed, undecided = (verdicts.index[verdicts == verdict] for verdict in ("fail", "undecided"))
    attrs = run.dead_sensors.attrs
    if "max_falls" in attrs:
        outcome = f"over {100 * attrs['max_falls']:g}% of its episodes end early"
    else:
        outcome = f"it loses over {100 * (1 - attrs['share']):g}% of its {LEAD}"
    if len(needed):
        names = "every sensor" if len(needed) == len(verdicts) > 1 else listed(needed, 6)
        text = (
            f"It needs {names}. If {'that' if len(needed) == 1 else 'one of these'} is dead and reads zero, {outcome}."
        )
    else:
        text = "No single sensor was found to be indispensable, when each in turn was dead and read zero."
    if len(undecided):
        text += f" For {listed(undecided)}, the test could not tell."
    return [] if "agreement" in run else [Answer(questions.NEEDS, text)]


CHAPTER = Chapter(
    "margins",
    lambda run: _section(run, "margins", "How good must each sensor be?"),
    methods=methods,
    table_along=CELL,
    answers=answers,
)
DEAD_CHAPTER = Chapter("dead_sensors", table_along="feature", answers=dead_answers)
FAILURES_CHAPTER = Chapter("margins", failures_section)
FADE_CHAPTER = Chapter(
    "fade_margins",
    lambda run: _section(run, "fade_margins", "How far may each feature fade?"),
    methods=lambda run: methods(run, "fade_margins"),
    table_along=CELL,
    answers=fade_answers,
)
