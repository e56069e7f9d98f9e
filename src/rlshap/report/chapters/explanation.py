"""How does each feature act on the outputs?"""

from rlshap import plots
from rlshap.report.chapters.saliency import has_map
from rlshap.report.parts import Chapter, Exhibit, Section, first_varying_output, of_first_outputs
from rlshap.runs.folder import Run


def section(run: Run) -> Section | None:
    if has_map(run):  # the mean brightness of a region says nothing
        return None
    explanation = run.explanation
    deviation = explanation["prediction"] - explanation["base"]
    output = first_varying_output(explanation)
    state = int(abs(deviation.isel(output=output)).values.argmax())
    about_groups = ""
    if "group" in explanation.coords:
        about_groups = " A group is drawn at the mean of its inputs, so for it the spread also comes from within it."
    exhibits = [
        Exhibit(
            "beeswarm",
            "Each dot is one step, coloured by the feature's own value. Right of zero, the feature raises the "
            f"output.{of_first_outputs(explanation, 8)}",
            lambda: plots.beeswarm(explanation),
            is_slow=True,
        ),
        Exhibit(
            "dependence",
            "The effects of the top features, against their values. Vertical spread beyond the faint error bars comes "
            f"from interactions with other features.{about_groups}{of_first_outputs(explanation, 3)}",
            lambda: plots.dependence(explanation),
            is_slow=True,
        ),
        Exhibit(
            "waterfall",
            "The one decision in which this output is farthest from its usual mean.",
            lambda: plots.waterfall(explanation, state=state, output=output),
            folded=True,
        ),
    ]
    answer = (
        "These figures show the Shapley values (or SHAP values) of single steps, in the outputs' own units. In each "
        "step, the values of all features add up to the difference between the output and its usual mean."
    )
    return Section("shapes", "How does each feature act?", answer, exhibits)


CHAPTER = Chapter("explanation", section)
