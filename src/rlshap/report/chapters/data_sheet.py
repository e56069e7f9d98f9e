"""Faults on many sensors at once: the joint budget, and the user's own data sheet."""

import xarray as xr

from rlshap import plots
from rlshap.phrases import listed
from rlshap.report import questions
from rlshap.report.chapters.margin_texts import requirement, size_text
from rlshap.report.numbers import percent_interval, plus_minus, two_digits
from rlshap.report.parts import Answer, Chapter, Exhibit, Section, listed_film, records
from rlshap.runs.folder import Run

VERDICTS = {
    "pass": "The data sheet passes.",
    "fail": "The data sheet fails.",
    "undecided": "The data sheet is too close to the limit to call, which does not count as a pass.",
}


def _measured(result: xr.Dataset) -> str:
    """Completes the sentence "The agent ..."."""
    if "max_falls" in result.attrs:
        figure = f"ends {percent_interval(result, 'ended_early')} of its episodes early"
    else:
        figure = f"keeps {percent_interval(result, 'kept')} of its lead over random actions"
    return f"{figure}, over {int(result['episodes']):,} episodes"


def joint_findings(run: Run) -> list[str]:
    result = run.joint_budget
    if result["factor_high"] >= 1:
        sentence = "As far as the episodes can tell, the margins also hold when all sensors are faulty at once."
    elif result["factor"] == 0:
        sentence = "The margins do not hold together, even at a thousandth of their sizes."
    else:
        low, factor, high = (two_digits(result[name]) for name in ("factor_low", "factor", "factor_high"))
        sentence = (
            f"The margins do not hold together. If all sensors have all their faults at once, each may be {factor} "
            f"times its margin ({low} to {high})."
        )
    outcome = "passed" if result["verdict"] == "pass" else "could not be confirmed in"
    return [
        f"{sentence} A factor of {two_digits(result['confirmed_factor'])} {outcome} a test on fresh seeds: the agent "
        f"then {_measured(result)}."
    ]


def joint_section(run: Run) -> Section:
    result = run.joint_budget
    sizes = result["size"]
    sizes = sizes.isel(feature=(sizes != 0).any("fault"), fault=(sizes != 0).any("feature"))
    table = [["Sensor", *(fault.capitalize() for fault in sizes["fault"].values)]]
    for feature in sizes["feature"].values:
        own = zip(sizes.sel(feature=feature).values, sizes["unit"].values, strict=True)
        table.append([str(feature), *(size_text(size, unit) if size else "" for size, unit in own)])
    answer = (
        "Each margin is for one faulty sensor. Here all sensors get all their faults at once, each as the same share "
        "of its margin. The table has the sizes of the final test. Delays are rounded down to whole steps, and each "
        "error gets a random sign. A fault without a limit of its own takes part as if its margin were one standard "
        "deviation. The file budget.yaml in the run folder has the same sizes as a data sheet, which is a list of "
        "faults that can be edited and tested again."
    )
    return Section(
        "joint_budget",
        "May all sensors be faulty at once?",
        answer,
        table=table,
        table_folded=True,
        findings=joint_findings(run),
    )


def sheet_findings(run: Run) -> list[str]:
    result = run.data_sheet
    sentences = [
        f"{VERDICTS[result['verdict'].item()]} With all its faults at once, the agent {_measured(result)}. The "
        f"requirement is that it {requirement(result)}."
    ]
    if "shap" in result:
        sentences.append(f"{_what_to_fix(result)} The worst episode has the seed {int(result['failure_seed'])}.")
    return sentences


def _what_to_fix(result: xr.Dataset) -> str:
    prefix, unit = ("survival_", "steps") if "max_falls" in result.attrs else ("", "in return")
    cost = result[f"{prefix}shap"].values
    error = result[f"{prefix}stderr"].values
    faults = result["fault"].values
    if cost[0] <= 2 * error[0]:
        return "No single fault stands out as the cause."
    as_costly = faults[1:][cost[0] - cost[1:] < 2 * (error[0] ** 2 + error[1:] ** 2) ** 0.5]
    sentence = (
        f"The first fault to fix is {faults[0]}, which costs {plus_minus(cost[0], 1.96 * error[0])} {unit} per episode."
    )
    return f"{sentence} These cost about as much: {listed(as_costly)}." if len(as_costly) else sentence


def sheet_section(run: Run) -> Section:
    result = run.data_sheet
    question = questions.SHEET
    answer = (
        "A data sheet lists the faults that each sensor is specified to have. The agent played with all of them at "
        "once."
    )
    if "shap" not in result:
        return Section(
            "data_sheet", question, answer, table=[["Fault"], *([fault] for fault in result["fault"].values)]
        )
    answer += (
        " A fault's cost is its Shapley value: what fixing it gains, on average over all orders in which the faults "
        "could be fixed. The costs add up to the whole loss. A ± gives a 95% interval."
    )
    table = [["Fault", "Return lost", "Steps lost"]]
    for row in records(result, "fault"):
        costs = [plus_minus(row[f"{prefix}shap"], 1.96 * row[f"{prefix}stderr"]) for prefix in ("", "survival_")]
        table.append([row["fault"], *costs])
    if film := listed_film(run, "data sheet"):
        table.append(["The worst episode with all faults", film, ""])
    costs_figure = Exhibit(
        "fault_costs",
        "How much fixing each fault would gain per episode, with its 95% interval.",
        lambda: plots.fault_costs(result),
        is_key=True,
    )
    return Section("data_sheet", question, answer, [costs_figure], table, table_first=True)


def _sequential_test(what: str) -> list[str]:
    return [f"{what} tested together by a sequential test on fresh seeds, at a level of 5% over all its looks."]


JOINT_CHAPTER = Chapter(
    "joint_budget",
    joint_section,
    methods=lambda run: _sequential_test("All faults, scaled by one factor, were"),
)
SHEET_CHAPTER = Chapter(
    "data_sheet",
    sheet_section,
    methods=lambda run: _sequential_test("The faults of the data sheet were"),
    answers=lambda run: [Answer(questions.SHEET, " ".join(sheet_findings(run)))],
)
