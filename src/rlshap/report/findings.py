"""What a run found, in plain sentences. The page and the terminal both print these."""

import numpy as np
import xarray as xr

from rlshap.report.wording import correlation, interval, listed, plus_minus, predicts, rounded, where
from rlshap.runs.folder import Run

CLEAR = 3  # standard errors, for an interaction to be named
MORE = "More episodes (--episodes, or a longer log) would narrow them."


def findings(run: Run) -> list[str]:
    parts = [
        ("checks", _overridden),
        ("checks", _unfinished),
        ("explanation", _subject),
        ("importance", _drivers),
        ("agreement", _closed_loop),
    ]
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


def _unfinished(run: Run) -> list[str]:
    missing = [name for name in run.info["settings"] if name not in ("data", *run, *run.info["not_run"])]
    return [f"This run is unfinished: it lacks {listed(missing)}. Run its command again."] * bool(missing)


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
    clear = ranking["low"].values > 0
    if not clear[0]:
        return [f"No feature stands out: the intervals are too wide. {MORE}"]
    top = [ranking.isel(feature=index) for index in np.flatnonzero(clear)[:3]]
    named = [
        f"{row['feature'].item()} ({plus_minus(row['importance'], (row['high'] - row['low']) / 2)})" for row in top
    ]
    sentences = [
        f"The agent is driven most by {listed(named)}; the figures are mean effects in standard "
        "deviations of the output."
    ]
    if ties := _ties(ranking):
        spans = [listed(ranking["feature"].values[a:b], 4) for a, b in ties[:3]]
        more = f"; and {len(ties) - 3} more groups further down" * (len(ties) > 3)
        sentences.append(f"These are ties, whose order should not be read: {'; '.join(spans)}{more}.")
    names, small = ranking["feature"].values, ranking["high"].values < float(ranking["importance"][0]) / 5
    if (~clear & small).any():
        sentences.append(f"Too small to tell from no effect at all: {listed(names[~clear & small])}.")
    if (~clear & ~small).any():
        sentences.append(f"The intervals are too wide to judge {listed(names[~clear & ~small])}. {MORE}")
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


def _held(run: Run, names: list[str]) -> list[str]:
    """A switch that is stuck on may do harm that a dead one would not, so its position is told."""
    held = run.blinding["held_at"].to_series() if "held_at" in run.blinding else {}
    return [f"{name} (held at {held[name]:g})" if held.get(name, np.nan) % 1 == 0 else name for name in names]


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
            f"Over half of the return is lost without {listed(_held(run, critical), joint='or')}"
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
        for row in (result.isel(feature=i) for i in range(min(3, max(1, int((result["shap"] > 0).sum())))))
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
        f"under which dropping the least important first keeps {interval(best, 'area', percent=True)} "
        "more of the return "
        f"than dropping the most important first{tie}."
    ]


def _retraining(run: Run) -> list[str]:
    result = run.retraining
    means, error = result["episode_return"].mean("episode"), result["episode_return"].std() / 10
    low, high, full = (rounded(value, error) for value in (means.min(), means.max(), result["full_return"].mean()))
    return [
        f"{result.attrs['algorithm']} agents trained anew, each without one feature, return from {low} to {high}. "
        f"One trained the same way with all features returns {full}; each is a single run."
    ]
