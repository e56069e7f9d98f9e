"""Does importance predict the loss of return under blinding? This is Table 2 of the paper."""

import numpy as np
import xarray as xr

from rlshap.results import aligned, flagged, result_of
from rlshap.studies.statistics import ALPHA, Interval, correlation_interval, kept_interval, mean_interval

CRITICAL = 0.5  # a feature is critical if less than this share of the return above random play is kept without it
HURT = 0.75
MOSTLY = 0.8
PREDICTIVE_R = -0.3  # the paper's weakest correlation that it counts is −0.53
UNSEEN_ALPHA = ALPHA / 2  # for all looks together; with the whole ALPHA, their other errors would be too many
MODE_SEPARATION = 5  # in the modes' standard deviations; one Gaussian that is cut in two has 2.7


def agreement(ranking: xr.Dataset, blinded: xr.Dataset) -> xr.Dataset:
    """Compare what `importance` and `blind` return.

    Returns:
        `pearson_r`, `r_squared` and `spearman_rho` between importance and mean blinded return, with Fisher's
        intervals over the features that varied. For each feature: `kept`, the share of the return above random
        play that is left without it; `critical` if that is under half; `surprise` if it is critical although it is
        in the lower half by importance; `ended_early`, the share of its episodes that did, beside
        `full_ended_early`; `no_better_than_idle` if the agent without it does not clearly beat doing nothing;
        `bimodal`; `constant`; and `replay_seed`, the seed of its worst episode. `all_critical` says that every
        feature costs over a quarter of the return and four in five are critical, in which case r tells nothing.
    """
    ranking = result_of("importance", ranking)
    blinded = result_of("blind", blinded)
    varied = ranking.drop_sel(feature=flagged(ranking, "constant"))
    median = varied["importance"].median() if varied.sizes["feature"] else 0
    ranking = ranking.assign(in_lower_half=(ranking["importance"] <= median) & (ranking["best_rank"] > 1))
    ranking = aligned(ranking, blinded["feature"], "ranking")
    score = ranking["importance"].values
    returns = blinded["episode_return"].transpose("feature", "episode").values
    mean_return = np.nanmean(returns, axis=1)
    full = blinded["full_return"].values
    random = blinded["random_return"].values
    kept = kept_in(blinded)
    span = abs(full.mean() - np.nanmean(random))
    critical = kept.estimate < CRITICAL
    constant = np.isin(blinded["feature"].values, flagged(blinded, "constant"))
    tested = ~constant

    by_feature = {
        "importance": score,
        "mean_return": mean_return,
        "return_sd": np.nanstd(returns, axis=1),
        "ended_early": blinded["terminated"].mean("episode").values,
        "critical": critical,
        "surprise": critical & ranking["in_lower_half"].values,
        "bimodal": np.array([is_bimodal(row[~np.isnan(row)], span) for row in returns]),
        "constant": constant,
        "replay_seed": blinded["seed"].values[np.nanargmin(returns, axis=1)],
    }
    if "idle_return" in blinded:
        by_feature["no_better_than_idle"] = no_better_than(returns, blinded["idle_return"].values)
    pearson = correlation_interval(score[tested], mean_return[tested])
    slope, intercept = (
        np.polyfit(score[tested], mean_return[tested], 1) if len(set(score[tested])) > 1 else (np.nan, np.nan)
    )
    all_critical = tested.any() and (kept.estimate[tested] < HURT).all() and critical[tested].mean() >= MOSTLY
    overall = {"slope": slope, "intercept": intercept, "all_critical": all_critical}
    if "full_terminated" in blinded:
        overall["full_ended_early"] = float(blinded["full_terminated"].mean())
    return xr.Dataset(
        {name: ("feature", values) for name, values in by_feature.items()}
        | {name: ((), value) for name, value in overall.items()}
        | kept.as_variables("kept", "feature")
        | pearson.as_variables("pearson_r")
        | _squared(pearson).as_variables("r_squared")
        | correlation_interval(score[tested], mean_return[tested], of_ranks=True).as_variables("spearman_rho"),
        {"feature": blinded["feature"].values},
        {"paired": blinded.attrs.get("paired", 1)},
    )


def predicts(agreement: xr.Dataset) -> bool:
    """The one rule for saying that importance predicts the blinded return: r is clearly negative, and not weak."""
    clearly_negative = agreement["pearson_r_high"] < 0 and agreement["pearson_r"] <= PREDICTIVE_R
    return bool(clearly_negative and not agreement["all_critical"])


def no_better_than(returns: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Whether the returns fail to beat a baseline's on the same seeds by more than their error."""
    lead = lead_over(np.atleast_2d(returns), baseline, ALPHA)
    return (np.fmin(lead.low, lead.estimate) <= 0).reshape(returns.shape[:-1])


def lead_over(returns: np.ndarray, baseline: np.ndarray, alpha: np.ndarray | float) -> Interval:
    """For each row of `returns`, over the episodes that both have played."""
    rows = zip(returns - baseline, np.broadcast_to(alpha, len(returns)), strict=True)
    return _stacked([mean_interval(lead[~np.isnan(lead)], own_alpha) for lead, own_alpha in rows])


def kept_in(blinded: xr.Dataset) -> Interval:
    """For each feature in a result of `blind`."""
    returns = blinded["episode_return"].transpose("feature", "episode").values
    alpha = blinded["error_rate"].values if "error_rate" in blinded else ALPHA
    return kept_share(returns, blinded["full_return"].values, blinded["random_return"].values, alpha)


def kept_share(returns: np.ndarray, full: np.ndarray, random: np.ndarray, alpha: np.ndarray | float) -> Interval:
    """`kept_interval` for each row of `returns`, where an episode that was not played is NaN.

    If random play stopped sooner than a row, its mean stands in for it, and the error of that mean is added.

    `alpha` may be one look's part of the error rate. The allowance for unseen failures is not split between the
    looks: a failure that a later look has missed was also missed by each earlier one, so these chances do not add up.
    """
    lacks_random = np.isnan(random)
    intervals = []
    for row, own_alpha in zip(returns, np.broadcast_to(alpha, len(returns)), strict=True):
        played = ~np.isnan(row)
        mean, low, high = mean_interval(random[~lacks_random], own_alpha)
        baseline = np.where(lacks_random, mean, random)
        kept = kept_interval(row[played], full[played], baseline[played], own_alpha, max(own_alpha, UNSEEN_ALPHA))
        error = 0
        if lacks_random[played].any():
            error = max(high - mean, mean - low) * abs((1 - kept.estimate) / (full.mean() - mean))
        intervals.append(Interval(kept.estimate, kept.low - error, kept.high + error))
    return _stacked(intervals)


def _stacked(intervals: list[Interval]) -> Interval:
    return Interval(*map(np.array, zip(*intervals, strict=True)))


def _squared(r: Interval) -> Interval:
    ends = np.square([r.low, r.high])
    return Interval.of(float(r.estimate**2), 0.0 if r.low < 0 < r.high else ends.min(), ends.max())


def is_bimodal(returns: np.ndarray, span: float) -> bool:
    """Whether the best cut leaves two groups, each of a tenth or more, that are far apart with a gap between them.

    `span` is the intact agent's lead over random play.
    """
    ordered = np.sort(returns)
    least = max(3, len(returns) // 10)
    cuts = range(least, len(ordered) - least + 1)
    if not cuts:
        return False
    cut = min(cuts, key=lambda at: ordered[:at].var() * at + ordered[at:].var() * (len(ordered) - at))
    low = ordered[:cut]
    high = ordered[cut:]
    distance = high.mean() - low.mean()
    far_apart = distance > max(MODE_SEPARATION * np.sqrt((low.var() + high.var()) / 2), 0.15 * span)
    in_middle_third = np.abs(ordered - low.mean() - distance / 2) < distance / 6
    return bool(far_apart and in_middle_third.sum() < min(len(low), len(high)) / 4)
