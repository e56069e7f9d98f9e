"""The sections on what the policy computes."""

import numpy as np
import xarray as xr

from rlshap import plots
from rlshap.plots.theme import leading, rank_span
from rlshap.report import wording
from rlshap.report.parts import Exhibit, Section, records
from rlshap.report.wording import interval, with_range
from rlshap.runs.folder import Run
from rlshap.studies.across_runs.comparison import compare


def ranking_table(run: Run) -> list[list[str]]:
    """Each feature's rank, importance and, if it was blinded, what is left of the return."""
    closed = {row["feature"]: row for row in records(run.agreement, "feature")} if "agreement" in run else {}
    table = [["Rank", "Feature", "Importance (95%)", *["Return kept when blinded"] * bool(closed)]]
    finest = float((run.importance["high"] - run.importance["low"]).median()) / 2 or np.inf  # so that rows compare
    for row in records(run.importance.sortby("rank"), "feature"):
        kept = [interval(closed[row["feature"]], "kept", percent=True)] if closed else []
        size = with_range(row["importance"], row["low"], row["high"], finest=finest)
        table.append([rank_span(row["best_rank"], row["worst_rank"]), row["feature"], size, *kept])
    return table


def _first(values: xr.Dataset, shown: int) -> str:
    return f" (the first {shown} of {values.sizes['output']} outputs)" * (values.sizes["output"] > shown)


def _side_by_side(run: Run, name: str, caption: str, results: dict[str, str]) -> Exhibit:
    compared = compare({label: run[result] for label, result in results.items()}, relative=True)
    return Exhibit(
        name,
        f"{caption} Shaded rows differ.",
        lambda: plots.comparison(compared),
        compared[["importance", "low", "high"]],
    )


def drivers_section(run: Run) -> Section:
    ranking = run.importance
    exhibits = [
        Exhibit(
            "importance",
            "Importance with its 95% interval. Ranks that the intervals cannot separate are given as a range.",
            lambda: plots.importance(ranking),
            ranking[["importance", "low", "high", "best_rank", "worst_rank"]],
        )
    ]
    if ranking.sizes["output"] > 1:
        exhibits.append(
            Exhibit(
                "output_heatmap",
                "The same for each output.",
                lambda: plots.output_heatmap(ranking),
                ranking[["output_importance", "scaled_importance"]],
            )
        )
    if "critic_importance" in run:
        caption = "What the critic's estimate of the return rests on, beside what the actor's outputs do."
        exhibits.append(_side_by_side(run, "critic", caption, {"actor": "importance", "critic": "critic_importance"}))
    answer = (
        "A feature's importance is how far it moves the outputs on average, in their standard deviations (σ). "
        "It describes what the policy computes, not what the task needs."
    )
    return Section("drivers", "Which features drive the agent?", answer, exhibits, ranking_table(run))


def shapes_section(run: Run) -> Section:
    values, numbers = run.explanation, ["shap", "stderr", "observation"]
    shown = values.sel(feature=leading(values, 12))[numbers]
    state = int(abs((values["prediction"] - values["base"]).isel(output=0)).values.argmax())
    exhibits = [
        Exhibit(
            "beeswarm",
            f"A dot a state{_first(values, 8)}. Right of zero the feature raises the output; "
            "the colour is the feature's own value.",
            lambda: plots.beeswarm(values),
            shown,
        ),
        Exhibit(
            "dependence",
            f"The top features against their effects{_first(values, 3)}. "
            "Vertical spread beyond the faint error bars comes "
            "from interactions.",
            lambda: plots.dependence(values),
            shown.isel(feature=slice(4), output=slice(3)),
        ),
        Exhibit(
            "waterfall",
            f"One decision: state {state}, where the first output is farthest from its mean.",
            lambda: plots.waterfall(values, state=state),
            values[numbers].isel(state=[state], output=[0]),
            True,
        ),
    ]
    answer = (
        "A SHAP value is a feature's part of the difference between the output in one state and its mean over "
        "the background. The values of a state add up to that difference."
    )
    return Section("shapes", "How does each feature act?", answer, exhibits)


def pairs_section(run: Run) -> Section:
    result = run.interactions
    single, pairs = result["unexplained"].values
    answer = f"Effects of single features leave {single:.0%} of the outputs' variation unexplained" + (
        f", and with pairs {pairs:.0%} is left." if np.isfinite(pairs) else "."
    )
    exhibit = Exhibit(
        "action_interactions",
        f"The size of each pair's interaction, over {result.sizes['state']} states.",
        lambda: plots.interactions(result),
        result[["strength"]],
    )
    return Section("pairs", "Which features act together on the outputs?", answer, [exhibit])


def timeline_section(run: Run) -> Section:
    episode = run.timeline
    start = episode.isel(state=slice(100))
    start = start.sel(feature=leading(start, 27))
    jumps, shifts = int(episode["jump"].sum()), int(episode["shift"].sum())
    counts = (
        f"Of {jumps:,} jumps in these {episode.sizes['state']:,} steps, {shifts:,} are real shifts between features."
        if jumps
        else "No value jumps in this episode."
    )
    answer = f"A SHAP value that jumps often only mirrors a jump of the output. Shares remove that effect. {counts}"
    exhibits = [
        Exhibit(
            "timeline",
            f"The first steps{_first(episode, 2)}: the output above each feature's SHAP value. Dots mark real shifts.",
            lambda: plots.timeline(episode),
            start[["shap", "stderr", "prediction"]].isel(output=slice(2)),
            True,
        ),
        Exhibit(
            "shares",
            f"The same steps as shares of the output's deviation{_first(episode, 1)}.",
            lambda: plots.shares(episode),
            start[["share", "jump", "shift"]].isel(output=[0]),
            True,
        ),
        Exhibit(
            "rl_shap",
            "The RL-SHAP diagram: each feature's own trace, coloured by its SHAP value.",
            lambda: plots.rl_shap(episode),
            start[["observation", "shap"]].isel(output=[0]),
            True,
        ),
    ]
    return Section("timeline", "What happens during an episode?", answer, exhibits)


def background_section(run: Run) -> Section:
    study = run.background
    sampled, centres = (
        f"{size}" if size else f"more than {study['size'].max().item()}" for size in study["sufficient_size"].values
    )
    needed, episodes = int(study["episodes_needed"]), study.attrs["episodes"]
    more = (
        f"about {needed:,} would bring that to {study.attrs['goal']} σ" if needed > episodes else "no more are needed"
    )
    answer = (
        f"Having only {episodes} background episodes leaves an error of {wording.episode_error(study)} in a "
        f"value; {more}. To stay under half "
        f"the spread of the values, a reduced background needs {sampled} sampled rows or {centres} KMeans centres."
    )
    exhibits = [
        Exhibit(
            "background_error",
            f"Mean ± σ of {study.sizes['repeat']} repeats. Hollow triangles are upper bounds, "
            "where the error is too small to measure.",
            lambda: plots.background_error(study),
            study[["rmse", "resolution"]],
        ),
        Exhibit(
            "background_time",
            "What each size costs.",
            lambda: plots.background_time(study),
            study[["seconds", "reduction_seconds", "kernel_seconds"]],
            True,
        ),
        Exhibit(
            "background_dependence",
            "The values from sampled backgrounds of each size.",
            lambda: plots.background_dependence(study),
            study[["shap", "observation"]].isel(output=slice(2)),
            True,
        ),
    ]
    return Section("background", "Does the background matter?", answer, exhibits)


def realism_section(run: Run) -> Section:
    realism, share = run.realism, run.realism["off_share"].to_series()
    answer = (
        f"To remove a feature, its value is taken from an unrelated step. {share['marginal']:.0%} of these mixed "
        "states are farther from the background than 99% of real states are"
    )
    answer += f"; with conditional removal, {share['conditional']:.0%} are." if "conditional" in share else "."
    exhibits = [
        Exhibit(
            "off_distribution",
            "Curves further right are less like what the agent meets.",
            lambda: plots.off_distribution(realism),
            realism[["distance"]],
        )
    ]
    if "conditional_importance" in run:
        caption = (
            "Marginal removal credits what the policy reads. Conditional removal also credits features that "
            "merely carry the same information."
        )
        exhibits.append(
            _side_by_side(
                run,
                "removal",
                caption,
                {"marginal removal": "importance", "conditional removal": "conditional_importance"},
            )
        )
    return Section("realism", "Is the policy asked about states that it never meets?", answer, exhibits)
