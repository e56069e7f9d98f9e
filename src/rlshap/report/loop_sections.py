"""The sections on what happens in closed loop."""

from rlshap import plots
from rlshap.report import wording
from rlshap.report.parts import Exhibit, Section, columns_along, records
from rlshap.report.wording import correlation, plus_minus
from rlshap.runs.folder import Run


def blinding_section(run: Run) -> Section:
    ranking, blinded, found, returns = run.importance, run.blinding, run.agreement, run.get("returns")
    by_feature = columns_along(found, "feature")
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
        f"Each feature was replaced by {wording.replacement(blinded)} for {blinded.sizes['episode']} episodes. "
        f"The agent returns {full} with all "
        f"features, and random actions return {random} (mean ± standard deviation). "
        "Between importance and blinded return, "
        f"Pearson's r is {correlation(found, 'pearson_r')}, R² is {correlation(found, 'r_squared')} and "
        f"Spearman's ρ is {correlation(found, 'spearman_rho')}."
    )
    held = blinded["held_at"].to_series().dropna().map("{:.3g}".format) if "held_at" in blinded else {}
    worst = blinded["seed"][blinded["full_return"].argmin("episode")].item()
    table = [
        ["Blinded", "Held at", "Return (mean ± σ)", "Ended early", "Remark", "Worst seed"],
        ["nothing", "", full, f"{blinded['full_terminated'].mean():.0%}", "", str(worst)],
    ]
    for row in records(found.sortby("mean_return"), "feature"):
        remark = ", ".join(flag for flag in ("critical", "surprise", "bimodal") if row[flag])
        table.append(
            [
                row["feature"],
                held.get(row["feature"], ""),
                plus_minus(row["mean_return"], row["return_sd"]),
                f"{row['ended_early']:.0%}",
                remark,
                str(row["replay_seed"]),
            ]
        )
    return Section("blinding", "Does the agent need what it uses?", answer, exhibits, table)


def returns_section(run: Run) -> Section:
    result = run.returns
    caption = "Pairwise interactions of the return. A dot marks those more than three standard errors from zero."
    table = [["Feature", "Return (± 95%)", "Steps survived (± 95%)"]]
    table += [
        [row["feature"], *(plus_minus(row[f"{p}shap"], 1.96 * row[f"{p}stderr"]) for p in ("", "survival_"))]
        for row in records(result.sortby(-result["shap"]), "feature")
    ]
    none, whole = (wording.rounded(result[end], 1.96 * result["stderr"].max()) for end in ("base", "full"))
    answer = (
        f"The agent played {result.attrs['episodes']:,} episodes seeing only some of its features. "
        "The Shapley values share out the step from "
        f"{none} with none to {whole} with all."
    )
    exhibit = Exhibit(
        "return_interactions",
        caption,
        lambda: plots.interactions(result),
        result[["interaction", "interaction_stderr"]],
    )
    return Section("returns", "Which features earn the return, alone and together?", answer, [exhibit], table)


def deletion_section(run: Run) -> Section:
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


def sensors_section(run: Run) -> Section:
    result = run.sensors
    answer = result.attrs["verdict"]
    if not result["keep"].all():
        answer += (
            f" Keep {wording.listed(wording.where(result, 'keep'), 100) or 'none'}. With these, "
            f"{result['failure_rate']:.0%} of the episodes lose over half of the return, "
            f"against {result['full_failure_rate']:.0%} with all features."
        )
    return Section("sensors", "Which sensors could go?", answer)
