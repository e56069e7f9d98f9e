"""Does the agent need what it uses?"""

import math

import xarray as xr

from rlshap import plots
from rlshap.phrases import counted, listed
from rlshap.report.numbers import correlation, mean_and_spread, percent_interval, plus_minus
from rlshap.report.parts import Chapter, Exhibit, Section, Table, columns_along, records
from rlshap.results import flagged
from rlshap.runs.folder import Run
from rlshap.studies.closed_loop.agreement import predicts

REMARKS = {
    "critical": "critical",
    "surprise": "surprise",
    "bimodal": "bimodal",
    "no_better_than_idle": "no better than doing nothing",
    "constant": "never varied, so not tested",
}
BASELINES = {"full": "nothing", "random": "(random actions)", "idle": "(doing nothing)"}


def section(run: Run) -> Section:
    blinded = run.blinding
    found = run.agreement
    answer = (
        f"To blind a feature is to replace it by {replacement(blinded)}. Each feature was blinded for "
        f"{blinded.sizes['episode']} episodes. {_baselines(blinded)} The return that is kept is measured from random "
        "actions (0%) to the intact agent (100%). A feature is critical if less than half is kept without it. Between "
        f"importance and blinded return, Pearson's r is {correlation(found, 'pearson_r')}, R² is "
        f"{correlation(found, 'r_squared')} and Spearman's ρ is {correlation(found, 'spearman_rho')}."
    )
    return Section("blinding", "Does the agent need what it uses?", answer, _exhibits(run), _table(run))


def replacement(blinded: xr.Dataset) -> str:
    """What the agent saw in place of a blinded feature."""
    if blinded.attrs["removal"] == "conditional":
        return "a value drawn given the other features"
    return "its mean" if blinded.attrs["protocol"] == "paper" else "its mean (or a typical value, if it is discrete)"


def _baselines(blinded: xr.Dataset) -> str:
    others = f"Random actions return {mean_and_spread(blinded['random_return'])}"
    if "idle_return" in blinded:
        others += f", and doing nothing returns {mean_and_spread(blinded['idle_return'])}"
    return (
        f"With all features the agent returns {mean_and_spread(blinded['full_return'])}, "
        f"and {float(blinded['full_terminated'].mean()):.0%} of its episodes end before the time limit. {others}. "
        "A ± gives the standard deviation over episodes."
    )


def _exhibits(run: Run) -> list[Exhibit]:
    ranking = run.importance
    blinded = run.blinding
    returns = run.get("returns")
    retrained = run.get("retraining")
    by_feature = columns_along(run.agreement, "feature")
    three_rankings = by_feature[["importance", "kept", "kept_low", "kept_high"]]
    if returns is not None:
        three_rankings = three_rankings.merge(returns[["shap", "stderr"]])
    return [
        Exhibit(
            "rankings",
            "The same features under each question, with 95% intervals. A surprise is a critical feature that is in "
            "the lower half by importance.",
            lambda: plots.rankings(ranking, blinded, returns),
            three_rankings,
        ),
        Exhibit(
            "importance_vs_return",
            "If importance told what the task needs, the points would fall from left to right.",
            lambda: plots.importance_vs_return(ranking, blinded, retrained=retrained),
            by_feature,
        ),
        Exhibit(
            "return_distributions",
            "The return of every episode, with one feature blinded.",
            lambda: plots.return_distributions(ranking, blinded),
            blinded[["episode_return", "length", "terminated", "seed"]],
        ),
    ]


def _table(run: Run) -> Table:
    blinded = run.blinding
    held = _held_values(blinded)
    table = [["Blinded", "Held at", "Return (mean ± standard deviation)", "Ended early", "Remark", "Worst seed"]]
    for prefix, label in BASELINES.items():
        if f"{prefix}_terminated" in blinded:
            returns = blinded[f"{prefix}_return"]
            ended_early = float(blinded[f"{prefix}_terminated"].mean())
            worst_seed = str(blinded["seed"].values[returns.values.argmin()]) if prefix == "full" else ""
            table.append([label, "", mean_and_spread(returns), f"{ended_early:.0%}", "", worst_seed])
    for row in records(run.agreement.sortby("mean_return"), "feature"):
        table.append(
            [
                row["feature"],
                held.get(row["feature"], ""),
                plus_minus(row["mean_return"], row["return_sd"]),
                f"{row['ended_early']:.0%}",
                ", ".join(remark for flag, remark in REMARKS.items() if row.get(flag)),
                str(row["replay_seed"]),
            ]
        )
    return table


def _held_values(blinded: xr.Dataset) -> dict[str, str]:
    values = blinded["held_at"].to_series().items() if "held_at" in blinded else ()
    return {str(name): f"{value:.3g}" for name, value in values if math.isfinite(value)}


def findings(run: Run) -> list[str]:
    found = run.agreement.sortby("mean_return")
    sentences = [_baselines(run.blinding), _losses(run, found)]
    if surprises := flagged(found, "surprise"):
        worst = found.sel(feature=surprises[0])
        sentences.append(
            f"These are critical although they are in the lower half by importance: {listed(surprises)}. With "
            f"{surprises[0]} blinded, the agent keeps {percent_interval(worst, 'kept')} of its return, and "
            f"{float(worst['ended_early']):.0%} of the episodes end early. Seed {int(worst['replay_seed'])} replays "
            "the worst one."
        )
    if no_better := flagged(found, "no_better_than_idle"):
        sentences.append(
            f"With {listed(no_better, joint='or')} blinded, the agent is no better than doing nothing, as far as these "
            "episodes can tell."
        )
    if bimodal := flagged(found, "bimodal"):
        sentences.append(
            f"With {listed(bimodal, joint='or')} blinded, the episodes split into good and bad ones, so their mean "
            "misleads."
        )
    if not found.attrs["paired"]:
        sentences.append(
            "The environment does not repeat itself under a seed, so the blinded and the intact agent did not play "
            "the same episodes."
        )
    return sentences


def _losses(run: Run, found: xr.Dataset) -> str:
    r = correlation(found, "pearson_r")
    blinded_means = f"A blinded feature is replaced by {replacement(run.blinding)}."
    if found["all_critical"]:
        least_loss = 1 - float(found["kept"].where(~found["constant"]).max())
        return (
            f"{blinded_means} Blinding any one feature costs at least {least_loss:.0%} of the return, so the "
            f"correlation of r = {r} between importance and blinded return tells nothing about what can be spared."
        )
    held = _held_values(run.blinding)
    critical = [f"{name} (held at {held[name]})" if name in held else name for name in flagged(found, "critical")]
    if critical:
        loss = f"Over half of the return is lost by blinding {listed(critical, joint='or')}."
    else:
        loss = "No single feature costs half of the return when it is blinded in this way."
    link = "predicts" if predicts(found) else "does not clearly predict"
    n_tested = int((~found["constant"]).sum())
    return (
        f"{blinded_means} {loss} Importance {link} what blinding costs: r = {r}, over {counted(n_tested, 'feature')}."
    )


def methods(run: Run) -> list[str]:
    blinded = run.blinding
    seeds = "the same seeds in every condition" if blinded.attrs["paired"] else "unpaired episodes"
    return [
        f"To test the ranking in closed loop, each feature in turn was replaced by {replacement(blinded)} for "
        f"{blinded.sizes['episode']} episodes, with {seeds}."
    ]


CHAPTER = Chapter("agreement", section, findings, methods, table_along="feature")
