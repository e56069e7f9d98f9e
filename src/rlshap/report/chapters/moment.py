"""Why did the agent do that, and which moments of a log are unusual?"""

import numpy as np
import xarray as xr

from rlshap import plots
from rlshap.phrases import counted, listed, place_text, time_text
from rlshap.report import questions
from rlshap.report.chapters.importance import setting
from rlshap.report.numbers import digits, percent, plus_minus, rounded
from rlshap.report.parts import Answer, Chapter, Exhibit, Section, Table, records, without_empty_columns
from rlshap.runs.folder import Run

SLIGHT = 0.05  # a change of the outputs, in their standard deviations
PLAINLY = {
    "changed suddenly": "changed far more in one step than it does in 99% of the steps",
    "left its usual range": "was far outside the range that holds 90% of its values, for {}",
    "stuck at one value": "was stuck at one value for {}",
}
UNUSUAL = (
    "A moment is unusual if a reading or an action changes far more suddenly than in 99% of the steps, if it leaves "
    "its usual range by more than the width of that range, or if a reading that always moves gets stuck. Moments at "
    "which the agent's outputs changed too come first."
)


def _place(run: Run, row: int, timestamp: object = None) -> str:
    return place_text(row, timestamp) if run.info["settings"]["data"]["log"] else f"step {row}"


def _stamp(result: xr.Dataset, name: str) -> object:
    return result[name].values[()] if name in result else None


def _what_happened(run: Run) -> str:
    result = run.why
    one = result.sel(output=plots.field.most_changed(result))
    place = _place(run, int(result["row"]), _stamp(result, "timestamp"))
    now, before = digits(one["prediction"]), digits(one["before"])
    steps = counted(result.sizes["before_step"], "step")
    when = f"the {steps} before"
    if result["row"] - result["before_row"].max() > result.sizes["before_step"]:
        last = _stamp(result.isel(before_step=-1), "before_timestamp")
        when = f"the {steps} up to {time_text(last) or _place(run, int(result['before_row'][-1]))}, before it all began"
    name = one["output"].item()
    if result.attrs["is_contrast"]:
        score = {"q": "Q-value", "choice": "score"}.get(result.attrs["target"], result.attrs["target"])
        return f"At {place}, the agent chose {name}. That choice led by {now} in {score}, against {before} in {when}."
    which = f"the output that changed most, {name}," if result.sizes["output"] > 1 else name
    return f"At {place}, {which} was {now}, against {before} in {when}."


def _cause(result: xr.Dataset) -> str:
    one = result.sel(output=plots.field.most_changed(result))
    change = float(one["prediction"] - one["before"])
    if abs(change) < SLIGHT * one["unit"]:
        if not one["usual_shap"].any():
            return "That is hardly a change."
        name = abs(one["usual_shap"]).idxmax("feature").item()
        return f"That is hardly a change. Against the usual value of {digits(one['base'])}, {name} matters most."
    shares = one["shap"] / change
    name = shares.idxmax("feature").item()
    share = float(shares.max())
    part = f"{percent(share)} of the change" if share < 1.005 else "all of the change, while others pushed back"
    sentence = f"The largest cause is {name}, with {part}."
    own = result.isel(input=result["group"].values == name)
    if own.sizes["input"] == 1:
        sentence += f" It read {digits(own['reading'].item())}, against {digits(own['reading_before'].item())} before."
    return sentence


def _out_of_range(result: xr.Dataset) -> str:
    rows = [row for row in records(result, "input") if row["out_of_range"]]
    if not rows:
        return "All readings were within their usual range."
    items = [f"{row['input']} ({digits(row['usual_low'])} to {digits(row['usual_high'])})" for row in rows]
    return (
        f"{'This reading was outside its' if len(rows) == 1 else 'These were outside their'} usual range: "
        f"{listed(items, 3)}."
    )


def answers(run: Run) -> list[Answer]:
    result = run.why
    sentences = [_what_happened(run), _cause(result), _out_of_range(result)]
    if result["overridden"]:
        logged, own = (", ".join(map(digits, result[name].values)) for name in ("logged_action", "action"))
        override = (
            f"The agent did not do it. The log has {logged} there, and the agent would have given {own}, so something "
            "else acted, such as an operator. What follows is about the agent's own output."
        )
        sentences.insert(0, override)
    found = [Answer(questions.MOMENT, " ".join(sentences))]
    return [*found, _unusual(run, result)] if "moment_row" in result else found


def change_table(result: xr.Dataset) -> Table:
    """For the output that changed most, with the feature that moved it most first."""
    name = plots.field.most_changed(result)
    one = result.sel(output=name)
    finest = 0.002 * float(one["unit"])
    inputs = result[["reading", "reading_before", "usual_low", "usual_high", "out_of_range"]].to_dataframe()
    header = ["Feature", f"Part of the change in {name}", "Part of its difference from usual", "Reading", "Before"]
    table = [[*header, "Usual range", "Outside it"]]
    for row in records(one.sortby(-abs(one["shap"])), "feature"):
        pairs = [(row[f"{prefix}shap"], 1.96 * row[f"{prefix}stderr"]) for prefix in ("", "usual_")]
        values = [
            plus_minus(value, error) if error > finest / 100 else rounded(value, finest) for value, error in pairs
        ]
        own = inputs[inputs["group"] == row["feature"]]
        readings = ["", "", "", listed(own.index[own["out_of_range"]])]
        if len(own) == 1:
            now, before, low, high = map(digits, own.iloc[0, :4])
            readings = [now, before, f"{low} to {high}", "yes" if own["out_of_range"].item() else ""]
        table.append([row["feature"], *values, *readings])
    return without_empty_columns(table)


def section(run: Run) -> Section:
    result = run.why
    name = plots.field.most_changed(result)
    caption = (
        f"What each feature added to {name}. Left: since the steps before, which explains the change. Right: against "
        "all usual steps, which explains the output's whole value. Orange raises it and blue lowers it."
    )
    exhibit = Exhibit("change", caption, lambda: plots.change(result), is_key=True)
    answer = (
        "Each feature's part of a change is its Shapley value: what it adds to the output when its reading moves from "
        "the earlier value to this one, averaged over all orders in which the features could move. The parts add up to "
        "the whole change. A ± gives a 95% interval. The usual range holds 99% of a sensor's readings, and a reading "
        "counts as outside if it is beyond that by over a tenth of its width."
    )
    return Section("why", questions.MOMENT, answer, [exhibit], change_table(result), table_first=True)


def methods(run: Run) -> list[str]:
    result = run.why
    return [
        f"We explained the change in {result.attrs['explained']} of the {run.info['agent']['algorithm']} policy at one "
        f"step {setting(run)} with Shapley values (Shapley, 1953; Lundberg and Lee, 2017), using rlshap "
        f"{run.info['versions'].get('rlshap', '')}. Absent features took their values from "
        f"{counted(result.sizes['before_step'], 'earlier step')}."
    ]


def _unusual(run: Run, result: xr.Dataset) -> Answer:
    moments = result.isel(moment=np.flatnonzero(result["moment_score"].values >= 1))
    if not moments.sizes["moment"]:
        return Answer(questions.UNUSUAL, "No. No reading or action jumped, got stuck or went far out of its range.")
    first = moments.isel(moment=0)
    place = _place(run, int(first["moment_row"]), _stamp(first, "moment_timestamp"))
    what = PLAINLY[first["moment_kind"].item()].format(counted(int(first["moment_steps"]), "step"))
    text = f"Yes. The largest departure from normal is at {place}, where {first['moment_column'].item()} {what}."
    if n_others := moments.sizes["moment"] - 1:
        text += f" A table further down lists {counted(n_others, 'more such moment')}."
    return Answer(questions.UNUSUAL, text)


def moments_table(result: xr.Dataset, run: Run) -> Table:
    header = [
        "Moment",
        "What was unusual",
        "In how many steps",
        "Change of the outputs",
        "Largest cause of the change",
    ]
    table = [header]
    for index in np.flatnonzero(result["moment_score"].values >= 1):
        one = result.isel(moment=index)
        place = _place(run, int(one["moment_row"]), _stamp(one, "moment_timestamp"))
        what = f"{one['moment_column'].item()} {one['moment_kind'].item()}"
        table.append(
            [place, what, f"{int(one['moment_steps']):,}", digits(one["moment_change"], 2), one["moment_cause"].item()]
        )
    return table


def _moments_section(run: Run, result: xr.Dataset) -> Section:
    table = moments_table(result, run)
    if len(table) == 1:
        return Section("moments", questions.UNUSUAL, f"{UNUSUAL} There is no such moment here.")
    answer = f"{UNUSUAL} The change of the outputs is in their standard deviations."
    return Section("moments", questions.UNUSUAL, answer, table=table)


CHAPTER = Chapter("why", section, methods=methods, table_along="feature", answers=answers)
LISTED_CHAPTER = Chapter("why", lambda run: _moments_section(run, run.why) if "moment_row" in run.why else None)
MOMENTS_CHAPTER = Chapter(
    "moments", lambda run: _moments_section(run, run.moments), answers=lambda run: [_unusual(run, run.moments)]
)
