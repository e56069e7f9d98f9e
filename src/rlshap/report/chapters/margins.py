"""How good must each sensor be? This is the sensor specification sheet."""

import xarray as xr

from rlshap import plots
from rlshap.phrases import four_digits, listed
from rlshap.report import questions
from rlshap.report.chapters.dead_sensors import dead_sensors_text
from rlshap.report.chapters.margin_texts import (
    CELL,
    LEAD,
    cells,
    margin_text,
    noun_for,
    requirement,
    sheet_rows,
    size_text,
)
from rlshap.report.numbers import correlation, percent, return_text, two_digits
from rlshap.report.parts import Answer, Chapter, Exhibit, Section, Table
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
PLAIN_NOUNS = {"noise": "noise with a standard deviation", "bias": "a constant offset", "fade": "fade towards the mean"}


def specification(run: Run, name: str = "margins") -> Table:
    return sheet_rows(run[name], run.get("dead_sensors") if name == "margins" else None)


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
        details.insert(1, dead_sensors_text(run))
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
            smallest = "A delay of one step" if fault == "delay" else f"The smallest {noun_for(fault)} that was tried"
            sentences.append(f"{smallest} is already too much on {listed(none, joint='or')}.")
        elif all(cell["status"] == "no size hurts" for cell in sensors):
            sentences.append(f"No {noun_for(fault)} that was tried on a single sensor is too much.")
        else:
            cell = min(sensors, key=lambda cell: cell["relative_margin"])
            sentence = f"The tightest margin for {noun_for(fault)} is that of {cell['feature']}: {margin_text(cell)}"
            if cell["unit"] == "own units" and not result["constant"].sel(feature=cell["feature"]):
                sentence += f", which is {two_digits(cell['relative_margin'])} of its standard deviations"
            sentences.append(f"{sentence}.")
    return sentences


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
            sentences.append(f"The actuators' margin for {noun_for(cell['fault'])} is {margin_text(cell)}.")
        elif cell["feature"] == "actuators":
            which = "No" if cell["status"] == "no size hurts" else "Even the smallest"
            sentences.append(f"{which} {noun_for(cell['fault'])} that was tried on the actuators is too much.")
    return sentences


def _limit(result: xr.Dataset, fault: str) -> str:
    """The tightest margin for one fault, such as "noise up to 0.19 on gyro"."""
    sought = [cell for cell in cells(result) if cell["fault"] == fault]
    noun = PLAIN_NOUNS.get(fault, noun_for(fault))
    if none := [cell["feature"] for cell in sought if cell["status"] == "smallest hurts"]:
        names = listed(("the actions" if name == "actuators" else name for name in none), 3, "or")
        return (
            f"not even one step of delay on {names}"
            if fault == "delay"
            else f"practically no {noun_for(fault)} on {names}"
        )
    if all(cell["status"] == "no size hurts" for cell in sought):
        return f"any {noun_for(fault)} that was tried"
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
        f"For each sensor, the largest {listed(map(noun_for, result['fault'].values), most=9)} with which the agent "
        f"{requirement(result)} was found by an adaptive search with a Bayesian dose-response fit, and confirmed on "
        f"fresh seeds, in {int(result['episodes'].sum()):,} episodes in all."
    ]


CHAPTER = Chapter(
    "margins",
    lambda run: _section(run, "margins", "How good must each sensor be?"),
    methods=methods,
    table_along=CELL,
    answers=answers,
)
FADE_CHAPTER = Chapter(
    "fade_margins",
    lambda run: _section(run, "fade_margins", "How far may each feature fade?"),
    methods=lambda run: methods(run, "fade_margins"),
    table_along=CELL,
    answers=fade_answers,
)
