"""How does each feature act on the outputs?"""

from rlshap import plots
from rlshap.plots.theme import leading
from rlshap.report.parts import Chapter, Exhibit, Section, first_varying_output, of_first_outputs
from rlshap.runs.folder import Run


def section(run: Run) -> Section:
    explanation = run.explanation
    numbers = explanation[["shap", "stderr", "observation"]]
    shown = numbers.sel(feature=leading(explanation, 12))
    deviation = explanation["prediction"] - explanation["base"]
    output = first_varying_output(explanation)
    state = int(abs(deviation.isel(output=output)).values.argmax())
    about_groups = ""
    if "group" in explanation.coords:
        about_groups = " A group is drawn at the mean of its inputs, so for it the spread also comes from within it."
    exhibits = [
        Exhibit(
            "beeswarm",
            "Each dot is one state, coloured by the feature's own value. Right of zero, the feature raises the "
            f"output.{of_first_outputs(explanation, 8)}",
            lambda: plots.beeswarm(explanation),
            shown,
        ),
        Exhibit(
            "dependence",
            "The effects of the top features, against their values. Vertical spread beyond the faint error bars comes "
            f"from interactions with other features.{about_groups}{of_first_outputs(explanation, 3)}",
            lambda: plots.dependence(explanation),
            shown.isel(feature=slice(4), output=slice(3)),
        ),
        Exhibit(
            "waterfall",
            f"One decision, at state {state}, where this output is farthest from its mean.",
            lambda: plots.waterfall(explanation, state=state, output=output),
            numbers.isel(state=[state], output=[output]),
            folded=True,
        ),
    ]
    answer = (
        "In each state, an output differs from its mean over the background, which is a set of ordinary observations. "
        "A feature's Shapley value (or SHAP value) is its part of that difference. The parts add up to the whole."
    )
    return Section("shapes", "How does each feature act?", answer, exhibits)


CHAPTER = Chapter("explanation", section)
