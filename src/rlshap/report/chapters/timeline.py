"""What happens from step to step? The explorer shows that, for an episode or around the moments of a log."""

import numpy as np
import xarray as xr

from rlshap import plots
from rlshap.report.parts import Chapter, Exhibit, Section, first_varying_output, of_first_outputs
from rlshap.runs.folder import Run

HOW_TO_READ = (
    "In the chart, each row of colours is one feature's Shapley value: how far that feature moves the output from its "
    "usual value in each step. Below the chart are the values of the chosen step."
)
PATCHES = "A name such as “patch 2,5” gives the row and the column of a region, counted from 0 at the top left."
SHARES = (
    "A value jumps if it changes by over half of the output's standard deviation in one step. When an output jumps, "
    "most values jump with it, which tells nothing new. So a value can also be shown as its share of the sum of all. "
    "If that share changes by over 20 percentage points too, the credit has really shifted between features."
)


def _around(episode: xr.Dataset, row: int | None) -> xr.Dataset:
    """The unbroken steps that the figures show: those near this row, or else the first."""
    if row is not None:
        centre = int(abs(episode["time"] - row).argmin("state"))
        start = max(0, centre - plots.time.DEFAULT_STEPS // 2)
        episode = episode.isel(state=slice(start, start + plots.time.DEFAULT_STEPS))
        is_near = abs(episode["time"].values - row) <= plots.time.DEFAULT_STEPS
        return episode.isel(state=np.flatnonzero(is_near))
    return episode.isel(state=slice(plots.time.DEFAULT_STEPS))


def _exhibits(shown: xr.Dataset, where: str, prefix: str = "") -> list[Exhibit]:
    output = first_varying_output(shown)
    return [
        Exhibit(
            f"{prefix}timeline",
            f"The output {where}, and below it each feature's Shapley value. Crosses mark real shifts."
            f"{of_first_outputs(shown, 2)}",
            lambda: plots.timeline(shown),
            folded=True,
            is_slow=True,
        ),
        Exhibit(
            f"{prefix}rl_shap",
            "The same steps with each feature's own readings, coloured by its Shapley value.",
            lambda: plots.rl_shap(shown, output=output),
            folded=True,
        ),
    ]


def section(run: Run) -> Section:
    episode = run.timeline
    has_moments = "moment" in episode
    shown = _around(episode, int(run.moments["moment_row"][0]) if has_moments else None)
    exhibits = _exhibits(shown, "around the most unusual moment" if has_moments else "over the first steps")
    caption = "The same steps for one output, as shares of its difference from its usual value."
    output = first_varying_output(shown)
    exhibits.append(Exhibit("shares", caption, lambda: plots.shares(shown, output=output), folded=True))
    counts = f"No value jumps in these {episode.sizes['state']:,} steps."
    if jumps := int(episode["jump"].sum()):
        counts = (
            f"Counting each feature and each output, there are {jumps:,} jumps in these {episode.sizes['state']:,} "
            f"steps, of which {int(episode['shift'].sum()):,} are real shifts."
        )
    if "image" in episode.coords:  # a region has no readings to draw, and the map shows its shifts
        return Section("timeline", "What happens from step to step?", f"{HOW_TO_READ} {PATCHES}", explored="timeline")
    question = "What happens around the unusual moments?" if has_moments else "What happens from step to step?"
    return Section("timeline", question, f"{HOW_TO_READ}\n\n{SHARES} {counts}", exhibits, explored="timeline")


def window_section(run: Run) -> Section:
    exhibits = _exhibits(_around(run.window, int(run.why["row"])), "around the moment", prefix="window_")
    answer = f"{HOW_TO_READ}\n\n{SHARES}"
    return Section("window", "What happened before and after?", answer, exhibits, explored="window")


CHAPTER = Chapter("timeline", section)
WINDOW_CHAPTER = Chapter("window", window_section)
