"""Does the choice of the background matter?"""

import xarray as xr

from rlshap import plots
from rlshap.phrases import counted
from rlshap.report.parts import Chapter, Exhibit, Section
from rlshap.runs.folder import Run


def episode_error(study: xr.Dataset) -> str:
    """The error of a Shapley value that comes from the luck of the background's episodes."""
    error = f"{float(study['episode_error']):.2g} σ"
    return f"at most {error}" if study.attrs.get("episode_error_is_bound") else error


def source_of(run: Run) -> str:
    """What the background was made of, as far as its errors go."""
    if run.explanation.attrs["background_episodes"] > 1 or run.info["settings"]["data"]["log"] is None:
        return counted(run.background.attrs["episodes"], "episode")
    return "one unbroken log, whose stretches stand in for episodes"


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
        advice = f"About {needed:,} episodes would bring that down to {study.attrs['goal']} σ."
    else:
        advice = "No more episodes are needed."
    answer = (
        f"The background comes from {source_of(run)}. With other episodes, a Shapley value would differ by "
        f"{episode_error(study)}. {advice} Other tools reduce the background to a few rows. To keep the error under "
        f"half the spread of the values, that takes {sampled} or {centres}."
    )
    exhibits = [
        Exhibit(
            "background_error",
            f"The error of a reduced background, as the mean ± standard deviation of {study.sizes['repeat']} repeats. "
            "Hollow triangles "
            "are upper bounds, where the error is too small to measure.",
            lambda: plots.background_error(study),
            study[["rmse", "resolution"]],
        ),
        Exhibit(
            "background_time",
            "The time that each size of background takes.",
            lambda: plots.background_time(study),
            study[["seconds", "reduction_seconds", "kernel_seconds"]],
            folded=True,
        ),
        Exhibit(
            "background_dependence",
            "The Shapley values from sampled backgrounds of each size.",
            lambda: plots.background_dependence(study),
            study[["shap", "observation"]].isel(output=slice(2)),
            folded=True,
        ),
    ]
    return Section("background", "Does the background matter?", answer, exhibits)


CHAPTER = Chapter("background", section)
