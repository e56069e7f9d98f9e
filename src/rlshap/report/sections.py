"""The page's sections: a question, its answer, and the figures and tables that show it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from rlshap import plots
from rlshap.plots.theme import leading
from rlshap.report import wording
from rlshap.report.wording import correlation, interval, plus_minus, with_range
from rlshap.runs.folder import Run
from rlshap.studies.comparison import compare

MOST_CELLS = 200_000  # of a figure's CSV table; the .nc files hold everything


@dataclass(frozen=True)
class Exhibit:
    """A figure, saved as figures/`name`.pdf and .png, with its numbers as .csv."""

    name: str
    caption: str
    draw: Callable[[], Any]
    data: xr.Dataset
    folded: bool = False

    def table(self) -> pd.DataFrame:
        data = self.data.drop_vars([name for name in self.data.coords if name not in self.data.dims])
        if "state" in data.dims:
            data = data.isel(
                state=slice(max(1, MOST_CELLS * data.sizes["state"] // int(np.prod(list(data.sizes.values())))))
            )
        return data.to_dataframe().reset_index()


@dataclass(frozen=True)
class Section:
    key: str
    question: str
    answer: str
    exhibits: list[Exhibit] = field(default_factory=list)
    table: list[list[str]] = field(default_factory=list)  # the first row is the header


def sections(run: Run) -> Iterator[Section]:
    parts = {
        "importance": _drivers,
        "explanation": _shapes,
        "agreement": _blinding,
        "returns": _returns,
        "deletion": _deletion,
    }
    parts |= {
        "sensors": _sensors,
        "interactions": _pairs,
        "timeline": _timeline,
        "background": _background,
        "realism": _realism,
        "checks": _checks,
    }
    for name, build in parts.items():
        if name in run:
            yield build(run)


def _rows(dataset: xr.Dataset, dim: str) -> Iterator[dict[str, Any]]:
    yield from (
        dataset[[name for name in dataset if dataset[name].dims == (dim,)]]
        .to_dataframe()
        .reset_index()
        .to_dict("records")
    )  # type: ignore[misc]


def ranking_table(run: Run) -> list[list[str]]:
    """Each feature's rank, importance and, if it was blinded, what is left of the return."""
    closed = {row["feature"]: row for row in _rows(run.agreement, "feature")} if "agreement" in run else {}
    table = [["Rank", "Feature", "Importance (95%)", *["Return kept when blinded"] * bool(closed)]]
    for row in _rows(run.importance.sortby("rank"), "feature"):
        kept = [interval(closed[row["feature"]], "kept", percent=True)] if closed else []
        table.append([wording.rank(row), row["feature"], with_range(row["importance"], row["low"], row["high"]), *kept])
    return table


def _side_by_side(run: Run, name: str, caption: str, results: dict[str, str]) -> Exhibit:
    compared = compare({label: run[result] for label, result in results.items()}, relative=True)
    return Exhibit(
        name,
        f"{caption} Shaded rows differ.",
        lambda: plots.comparison(compared),
        compared[["importance", "low", "high"]],
    )


def _drivers(run: Run) -> Section:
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


def _shapes(run: Run) -> Section:
    values, numbers = run.explanation, ["shap", "stderr", "observation"]
    shown = values.sel(feature=leading(values, 12))[numbers]
    state = int(abs((values["prediction"] - values["base"]).isel(output=0)).values.argmax())
    exhibits = [
        Exhibit(
            "beeswarm",
            "A dot a state. Right of zero the feature raises the output; the colour is the feature's own value.",
            lambda: plots.beeswarm(values),
            shown,
        ),
        Exhibit(
            "dependence",
            "The top features against their effects. Vertical spread beyond the faint error bars comes "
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


def _blinding(run: Run) -> Section:
    ranking, blinded, found, returns = run.importance, run.blinding, run.agreement, run.get("returns")
    by_feature = found[[name for name in found if found[name].dims]]
    aligned = by_feature[["importance", "kept", "kept_low", "kept_high"]].merge(
        returns[["shap", "stderr"]] if returns else {}
    )
    exhibits = [
        Exhibit(
            "rankings",
            "The same features under each question, with 95% intervals. A surprise is a critical feature that "
            "SHAP ranks in the lower half.",
            lambda: plots.rankings(ranking, blinded, returns),
            aligned,
        ),
        Exhibit(
            "importance_vs_return",
            "If importance told what the task needs, the points would fall from left to right.",
            lambda: plots.importance_vs_return(ranking, blinded, retrained=run.get("retraining")),
            by_feature,
        ),
        Exhibit(
            "return_distributions",
            "Every episode, with one feature blinded.",
            lambda: plots.return_distributions(ranking, blinded),
            blinded[["episode_return", "length", "terminated", "seed"]],
        ),
    ]
    full, random = (plus_minus(blinded[key].mean(), blinded[key].std()) for key in ("full_return", "random_return"))
    answer = (
        f"Each feature was held at its typical value for {blinded.sizes['episode']} episodes. "
        f"The agent returns {full} with all "
        f"features, and random actions return {random} (mean ± standard deviation). "
        "Between importance and blinded return, "
        f"Pearson's r is {correlation(found, 'pearson_r')}, R² is {correlation(found, 'r_squared')} and "
        f"Spearman's ρ is {correlation(found, 'spearman_rho')}."
    )
    table = [["Blinded", "Return (mean ± σ)", "Ended early", "Remark", "Worst seed"]]
    for row in _rows(found.sortby("mean_return"), "feature"):
        remark = ", ".join(flag for flag in ("critical", "surprise", "bimodal") if row[flag])
        table.append(
            [
                row["feature"],
                plus_minus(row["mean_return"], row["return_sd"]),
                f"{row['ended_early']:.0%}",
                remark,
                str(row["replay_seed"]),
            ]
        )
    return Section("blinding", "Does the agent need what it uses?", answer, exhibits, table)


def _returns(run: Run) -> Section:
    result = run.returns
    caption = "Pairwise interactions of the return. A dot marks those more than three standard errors from zero."
    table = [["Feature", "Return (± 95%)", "Steps survived (± 95%)"]]
    table += [
        [row["feature"], *(plus_minus(row[f"{p}shap"], 1.96 * row[f"{p}stderr"]) for p in ("", "survival_"))]
        for row in _rows(result.sortby(-result["shap"]), "feature")
    ]
    answer = (
        f"The agent played {result.attrs['episodes']:,} episodes seeing only some of its features. "
        "The Shapley values share out the step from "
        f"{result['base']:,.0f} with none to {result['full']:,.0f} with all."
    )
    exhibit = Exhibit(
        "return_interactions",
        caption,
        lambda: plots.interactions(result),
        result[["interaction", "interaction_stderr"]],
    )
    return Section("returns", "Which features earn the return, alone and together?", answer, [exhibit], table)


def _deletion(run: Run) -> Section:
    curves = run.deletion
    answer = (
        f"Features were blinded one after another, on {curves.sizes['episode']} seeds that no ranking has seen. "
        "With a good ranking the "
        "return lasts when the least important go first, and collapses when the most important do."
    )
    exhibit = Exhibit(
        "deletion_curves",
        "Mean and 95% band. A random order has an area of zero.",
        lambda: plots.deletion_curves(curves),
        curves[["kept", "kept_low", "kept_high"]],
    )
    return Section("deletion", "Which ranking should be believed?", answer, [exhibit])


def _sensors(run: Run) -> Section:
    result = run.sensors
    answer = result.attrs["verdict"]
    if not result["keep"].all():
        answer += (
            f" Keep {wording.listed(wording.where(result, 'keep'), 100) or 'none'}. With these, "
            f"{result['failure_rate']:.0%} of the episodes lose over half of the return, "
            f"against {result['full_failure_rate']:.0%} with all features."
        )
    return Section("sensors", "Which sensors could go?", answer)


def _pairs(run: Run) -> Section:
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


def _timeline(run: Run) -> Section:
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
            "The first steps: the output above each feature's SHAP value. Dots mark real shifts.",
            lambda: plots.timeline(episode),
            start[["shap", "stderr", "prediction"]].isel(output=slice(2)),
            True,
        ),
        Exhibit(
            "shares",
            "The same steps as shares of the output's deviation.",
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


def _background(run: Run) -> Section:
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


def _realism(run: Run) -> Section:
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


def _checks(run: Run) -> Section:
    table = [
        ["Check", "Verdict", "Detail"],
        *([row["check"], row["status"], row["detail"]] for row in _rows(run.checks, "check")),
    ]
    return Section("checks", "Is this the agent that was trained?", " ".join(run.info["agent"]["notes"]), table=table)
