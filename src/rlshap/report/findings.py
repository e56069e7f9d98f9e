"""What a run found, in plain sentences. The page and the terminal both print these."""

import numpy as np
import xarray as xr

from rlshap.report.wording import correlation, interval, listed, plus_minus, predicts, rounded, where
from rlshap.runs.folder import Run

CLEAR = 3  # standard errors, for an interaction to be named


def findings(run: Run) -> list[str]:
    parts = [("checks", _overridden), ("explanation", _subject), ("importance", _drivers), ("agreement", _closed_loop)]
    parts += [("returns", _returns), ("deletion", _deletion), ("sensors", lambda run: [run.sensors.attrs["verdict"]])]
    parts.append(("retraining", _retraining))
    return [sentence for name, tell in parts if name in run for sentence in tell(run)]


def _overridden(run: Run) -> list[str]:
    failed = run.checks["detail"].values[run.checks["status"].values == "fails"]
    return (
        [f"A set-up check failed and was overridden, so this may not explain the deployed agent. {failed[0]}"]
        if len(failed)
        else []
    )


def _subject(run: Run) -> list[str]:
    agent, explanation = run.info["agent"], run.explanation
    attrs = explanation.attrs
    source = f"in {agent['env']}" if run.info["settings"]["data"]["log"] is None else "from a log"
    episodes = f" of {run.importance.attrs['episodes']} episodes" * bool(
        attrs["whole_episodes"] and "importance" in run
    )
    sentences = [
        f"This explains {attrs['explained']} of {agent['name']} ({agent['algorithm']}) at "
        f"{explanation.sizes['state']:,} states{episodes} {source}"
        + (f", with {attrs['held_fixed']} held fixed." if attrs["held_fixed"] else ".")
    ]
    if attrs["target"] == "q":
        sentences[0] += " What moves all Q-values alike changes no choice; --target margin explains the choice itself."
    saturated = explanation["saturated"].sortby(-explanation["saturated"])
    if often := [f"{name} ({share:.0%})" for name, share in saturated.to_series().items() if share >= 0.05]:
        sentences[0] += f" Share of steps at an actuator limit: {listed(often, 4)}."
    return sentences


def _drivers(run: Run) -> list[str]:
    ranking = run.importance.sortby("rank")
    if not ranking["importance"].any():
        return ["No feature moves the output: it is constant."]
    top = [ranking.isel(feature=index) for index in range(min(3, int((ranking["low"] > 0).sum())) or 1)]
    named = [
        f"{row['feature'].item()} ({plus_minus(row['importance'], (row['high'] - row['low']) / 2)})" for row in top
    ]
    sentences = [
        f"The agent is driven most by {listed(named)}; the figures are mean effects in standard "
        "deviations of the output."
    ]
    if ties := _ties(ranking):
        spans = [f"ranks {a + 1}–{b} ({listed(ranking['feature'].values[a:b], 4)})" for a, b in ties[:3]]
        more = f", and {len(ties) - 3} more groups further down" * (len(ties) > 3)
        sentences.append(f"These are ties, whose order should not be read: {'; '.join(spans)}{more}.")
    if ignored := ranking["feature"].values[ranking["low"].values <= 0].tolist():
        sentences.append(f"Too small to tell from no effect at all: {listed(ignored)}.")
    return sentences


def _ties(ranking: xr.Dataset) -> list[tuple[int, int]]:
    """Runs of ranks whose intervals all reach that of the run's first."""
    ties, start, low, high = [], 0, ranking["low"].values, ranking["high"].values
    while start < len(low):
        stop = start + 1
        while stop < len(low) and high[stop] >= low[start]:
            stop += 1
        ties += [(start, stop)] * (stop - start > 1)
        start = stop
    return ties


def _closed_loop(run: Run) -> list[str]:
    found = run.agreement.sortby("mean_return")
    r, critical = correlation(found, "pearson_r"), where(found, "critical")
    if found["all_critical"]:
        sentences = [
            f"Every feature is critical: each costs at least {1 - found['kept'].max():.0%} of the return. "
            f"So r = {r} between importance and blinded return tells nothing about what can be spared."
        ]
    else:
        link = "predicts" if predicts(found) else "does not clearly predict"
        loss = (
            f"Over half of the return is lost without {listed(critical, joint='or')}"
            if critical
            else "No single feature costs half of the return"
        )
        sentences = [f"{loss}. Importance {link} what blinding costs: r = {r}."]
    if surprises := where(found, "surprise"):
        first = found.sel(feature=surprises[0])
        sentences.append(
            f"Critical although SHAP ranks {'it' if len(surprises) == 1 else 'them'} in the lower half: "
            f"{listed(surprises)}. Without {surprises[0]} the "
            f"agent keeps {interval(first, 'kept', percent=True)} of its return; "
            f"seed {int(first['replay_seed'])} replays the worst episode."
        )
    if bimodal := where(found, "bimodal"):
        sentences.append(
            f"Returns split into good and bad episodes without {listed(bimodal, joint='or')}, so their mean misleads."
        )
    if not found.attrs["paired"]:
        sentences.append("The environment does not repeat itself under a seed, so these comparisons are unpaired.")
    return sentences


def _returns(run: Run) -> list[str]:
    result = run.returns.sortby(-run.returns["shap"])
    top = [
        f"{row['feature'].item()} ({plus_minus(row['shap'], 1.96 * row['stderr'])})"
        for row in (result.isel(feature=i) for i in range(min(3, result.sizes["feature"])))
    ]
    sentence = (
        f"Of the {rounded(result['full'] - result['base'], 1.96 * result['stderr'].max())} of return that its "
        f"features earn, most goes to {listed(top)}."
    )
    single, pairs = result["unexplained"].values
    if np.isfinite(single):
        sentence += f" Single features leave {single:.0%} of that game unexplained" + (
            f", and pairs {pairs:.0%}." if np.isfinite(pairs) else "."
        )
    table = run.returns["interaction"].where(
        abs(run.returns["interaction"]) > CLEAR * run.returns["interaction_stderr"], 0
    )
    for sign, meaning in ((1, "are needed together"), (-1, "stand in for each other")):
        if (sign * table).max() > 1e-9 * abs(result["full"]):
            pair = np.unravel_index((sign * table).values.argmax(), table.shape)
            sentence += f" {listed(table['feature'].values[list(pair)])} {meaning}."
    return [sentence]


def _deletion(run: Run) -> list[str]:
    curves = run.deletion.sortby(-run.deletion["area"])
    best = curves.isel(ranking=0)
    close = [name for name in curves["ranking"].values[1:] if curves["behind_low"].sel(ranking=name) <= 0]
    if best["ranking"] == "random" or best["area_low"] <= 0:
        return ["No ranking predicts better than chance which features can go together."]
    tie = f"; {listed(close)} cannot be told from it" * bool(close)
    return [
        f"For dropping several features, the ranking to believe is {best['ranking'].item()}, "
        f"with an area of {interval(best, 'area')}{tie}."
    ]


def _retraining(run: Run) -> list[str]:
    result = run.retraining
    means, full = result["episode_return"].mean("episode"), float(result["full_return"].mean())
    return [
        f"{result.attrs['algorithm']} agents trained anew, each without one feature, return from {means.min():,.0f} "
        f"to {means.max():,.0f}. One trained the same way with all features returns {full:,.0f}; each is a single run."
    ]


def comparison_findings(compared: xr.Dataset) -> list[str]:
    rho = compared["rank_correlation"].values[np.triu_indices(compared.sizes["run"], 1)]
    leaders = [f"{run}: {feature}" for run, feature in compared["importance"].idxmax("feature").to_series().items()]
    differing = where(compared.sortby(-compared["gap"]), "differs")
    sentences = [
        "The rankings agree with Spearman's ρ = "
        f"{' to '.join(dict.fromkeys(rounded(x, 0.05) for x in (rho.min(), rho.max())))}.",
        f"The most important feature is, for {'; for '.join(leaders)}.",
        f"The agents really differ on {listed(differing, 8)}."
        if differing
        else "No feature's importance really differs between the agents.",
    ]
    for name in differing[:3]:
        row = compared["importance"].sel(feature=name)
        error = float((compared["high"] - compared["low"]).sel(feature=name).max()) / 2
        ends = [f"{rounded(row.sel(run=run), error)} for {run}" for run in (row.idxmax().item(), row.idxmin().item())]
        sentences.append(f"The importance of {name} is {ends[0]}, but {ends[1]}.")
    return sentences
