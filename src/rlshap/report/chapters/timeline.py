"""What happens during an episode?"""

from rlshap import plots
from rlshap.plots.theme import TOP, leading
from rlshap.plots.time import DEFAULT_STEPS
from rlshap.report.parts import Chapter, Exhibit, Section, first_varying_output, of_first_outputs
from rlshap.runs.folder import Run


def section(run: Run) -> Section:
    episode = run.timeline
    start = episode.isel(state=slice(DEFAULT_STEPS))
    start = start.sel(feature=leading(start, TOP))
    answer = (
        "A jump is a change of over half a standard deviation in one step. "
        "When an output jumps, the Shapley values of most features jump with it. That tells nothing new. So each value "
        "is also shown as a share of the sum of all. If a feature's share jumps too, the credit has really shifted "
        "between features. "
    )
    if jumps := int(episode["jump"].sum()):
        shifts = int(episode["shift"].sum())
        answer += (
            f"Counting each feature and each output, there are {jumps:,} jumps in these {episode.sizes['state']:,} "
            f"steps, of which {shifts:,} are real shifts."
        )
    else:
        answer += "No value jumps in this episode."
    output = first_varying_output(episode)
    exhibits = [
        Exhibit(
            "timeline",
            "The output over the first steps, and below it each feature's Shapley value. Crosses mark real shifts."
            f"{of_first_outputs(episode, 2)}",
            lambda: plots.timeline(episode),
            start[["shap", "stderr", "prediction"]].isel(output=slice(2)),
            folded=True,
        ),
        Exhibit(
            "shares",
            "The same steps for one output, as shares of its deviation from its mean.",
            lambda: plots.shares(episode, output=output),
            start[["share", "jump", "shift"]].isel(output=[output]),
            folded=True,
        ),
        Exhibit(
            "rl_shap",
            "The RL-SHAP diagram shows each feature's own readings, coloured by its Shapley value.",
            lambda: plots.rl_shap(episode, output=output),
            start[["observation", "shap"]].isel(output=[output]),
            folded=True,
        ),
    ]
    return Section("timeline", "What happens during an episode?", answer, exhibits)


CHAPTER = Chapter("timeline", section)
