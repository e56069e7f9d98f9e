"""Does SHAP importance predict the loss of return? Table 2 of the paper, and where it fails."""

import numpy as np
import xarray as xr

from rlshap.results import aligned, result_of
from rlshap.studies.statistics import ranks, share_interval, with_interval

WRECKED = 0.5  # of the return above random play
HURT = 0.75
SEPARATION = 5  # between two modes, in their standard deviations; one Gaussian cut in two has 2.7


def agreement(ranking: xr.Dataset, blinded: xr.Dataset) -> xr.Dataset:
    """Compare what `importance` and `blind` return.

    `pearson_r`, `r_squared` and `spearman_rho` are between importance and mean blinded return, with Fisher's
    intervals over the features. For each feature: `kept`, the share of the return above random play that is
    left without it; `critical` if that is under half; `surprise` if SHAP ranks it in the lower half all the
    same; `bimodal`; and `replay_seed`, that of its worst episode. `all_critical` says that every
    feature costs over a quarter and four in five are critical; r then tells nothing.
    """
    ranking, blinded = result_of("importance", ranking), result_of("blind", blinded)
    minor = (ranking["importance"] <= ranking["importance"].median()) & (ranking["best_rank"] > 1)
    ranking = aligned(ranking.assign(minor=minor), blinded["feature"], "ranking")
    score, returns = ranking["importance"].values, blinded["episode_return"].transpose("feature", "episode").values
    full, random = blinded["full_return"].values, blinded["random_return"].values
    kept = share_interval(returns, full, random)
    mean, critical = returns.mean(1), kept[0] < WRECKED
    pearson = _correlation(score, mean, 1)
    ends = np.square(pearson[1:])
    r_squared = pearson[0] ** 2, 0.0 if pearson[1] < 0 < pearson[2] else ends.min(), ends.max()
    slope, intercept = np.polyfit(score, mean, 1) if np.ptp(score) else (np.nan, np.nan)
    by_feature = {
        "importance": score,
        "mean_return": mean,
        "return_sd": returns.std(1),
        "ended_early": blinded["terminated"].mean("episode").values,
        "critical": critical,
        "surprise": critical & ranking["minor"].values,
        "bimodal": np.array([is_bimodal(row, abs(full.mean() - random.mean())) for row in returns]),
        "replay_seed": blinded["seed"].values[returns.argmin(1)],
    }
    return xr.Dataset(
        {name: ("feature", values) for name, values in by_feature.items()}
        | with_interval("kept", "feature", kept)
        | with_interval("pearson_r", (), pearson)
        | with_interval("r_squared", (), r_squared)
        | with_interval("spearman_rho", (), _correlation(ranks(score), ranks(mean), 1.06))
        | {
            "slope": ((), slope),
            "intercept": ((), intercept),
            "all_critical": ((), (kept[0] < HURT).all() and critical.mean() >= 0.8),
        },
        {"feature": blinded["feature"].values},
        {"paired": blinded.attrs.get("paired", 1)},
    )


def _correlation(x: np.ndarray, y: np.ndarray, inflation: float) -> tuple:
    """With Fisher's interval, whose variance is 1.06 times larger for ranks (Fieller and others, 1957)."""
    if len(x) < 3 or not np.ptp(x) or not np.ptp(y):
        return np.nan, np.nan, np.nan
    r = np.corrcoef(x, y)[0, 1]
    half = 1.96 * np.sqrt(inflation / (len(x) - 3)) if len(x) > 3 else np.inf
    centre = np.arctanh(np.clip(r, -1 + 1e-12, 1 - 1e-12))
    return r, np.tanh(centre - half), np.tanh(centre + half)


def is_bimodal(returns: np.ndarray, span: float) -> bool:
    """Whether the best cut leaves two groups, each of a tenth or more, far apart and with a gap between."""
    ordered, least = np.sort(returns), max(3, len(returns) // 10)
    cuts = range(least, len(ordered) - least + 1)
    if not cuts:
        return False
    cut = min(cuts, key=lambda at: ordered[:at].var() * at + ordered[at:].var() * (len(ordered) - at))
    low, high = ordered[:cut], ordered[cut:]
    distance = high.mean() - low.mean()
    between = (np.abs(ordered - low.mean() - distance / 2) < distance / 6).sum()
    apart = distance > max(SEPARATION * np.sqrt((low.var() + high.var()) / 2), 0.15 * span)
    return bool(apart and between < min(len(low), len(high)) / 4)
