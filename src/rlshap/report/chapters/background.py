"""Does the choice of the background matter?"""

from rlshap import plots
from rlshap.phrases import counted
from rlshap.report.parts import Chapter, Exhibit, Section
from rlshap.runs.folder import Run


def source_of(run: Run) -> str:
    """What the background was made of, as far as its errors go."""
    if run.explanation.attrs["background_episodes"] > 1 or "pool" in run:
        return counted(run.background.attrs["episodes"], "episode")
    return "one log"


def section(run: Run) -> Section:
    study = run.background
    largest = study["size"].max().item()
    sampled, centres = (
        counted(size, noun) if size else f"more than {counted(largest, noun)}"
        for size, noun in zip(study["sufficient_size"].values, ("sampled row", "KMeans centre"), strict=True)
    )
    episodes = study.attrs["episodes"]
    needed = int(study["episodes_needed"])
    if needed > episodes:
        more = f"{needed:,} episodes" if source_of(run) != "one log" else f"{needed / episodes:,.1f} times as much data"
        advice = f"About {more} would bring that down to {study.attrs['goal']}."
    else:
        advice = f"That is within the goal of {study.attrs['goal']}."
    bound = "at most " if study.attrs.get("episode_error_is_bound") else ""
    answer = (
        "The background is the set of usual observations that a feature's effect is measured against. It comes from "
        f"{source_of(run)}. With other data, a Shapley value would differ by {bound}{study['episode_error']:.2g} "
        f"standard deviations of the output. {advice}\n\nOther tools reduce the background to a few rows, by sampling "
        "or by KMeans clustering. The spread of the values is their standard deviation from step to step. To keep the "
        f"error under half of that takes {sampled} or {centres}."
    )
    exhibits = [
        Exhibit(
            "background_error",
            f"The error of a reduced background, as the mean ± standard deviation of {study.sizes['repeat']} repeats. "
            "Hollow triangles "
            "are upper bounds, where the error is too small to measure.",
            lambda: plots.background_error(study),
        ),
        Exhibit(
            "background_time",
            "The time that each size of background takes. KernelSHAP is the usual method of other tools.",
            lambda: plots.background_time(study),
            folded=True,
        ),
        Exhibit(
            "background_dependence",
            "The Shapley values from sampled backgrounds of each size.",
            lambda: plots.background_dependence(study),
            folded=True,
            is_slow=True,
        ),
    ]
    return Section("background", "Does the background matter?", answer, exhibits)


CHAPTER = Chapter("background", section)
