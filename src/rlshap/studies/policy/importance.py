"""Which features drive the agent? The paper's Eq. 3 and 4, with intervals."""

import numpy as np
import xarray as xr

from rlshap.blocks import BLOCKS, stretches
from rlshap.errors import check_seed
from rlshap.results import result_of
from rlshap.studies.statistics import t_quantile

RESAMPLES = 2000
SHARPNESS = 4


def importance(explanation: xr.Dataset, *, seed: int = 0) -> xr.Dataset:
    """`importance(feature)` = mean over outputs of mean |φ| / σ_a (Eq. 4), within `low` and `high` (95%).

    `output_importance(feature, output)` is mean |φ| (Eq. 3). The interval joins three standard errors,
    which are also given apart: `episode_error`, from resampling whole episodes, `background_error` and
    `estimator_error`. A feature could have any rank from `best_rank` to `worst_rank`.
    """
    check_seed(seed)
    ordered = result_of("explain", explanation)
    values, unit = ordered["shap"].values, ordered["unit"].values
    excess = noise_excess(values, ordered["stderr"].values)
    magnitude = np.abs(values) - excess
    per_state = (magnitude / unit).mean(2)
    _, episode = np.unique(ordered["episode_index"].values, return_inverse=True)
    errors = {
        "episode_error": _resampled_error(per_state, episode, np.random.default_rng(seed)),
        "background_error": ordered["background_error"].values,
        "estimator_error": ordered["estimator_error"].values,
    }
    if (size := ordered.attrs.get("size")) not in (None, f"{len(values)}×{len(unit)}"):
        # The stored errors are of the whole explanation. For a part of it, take cautious ones.
        errors["estimator_error"] = (ordered["stderr"].values / unit).mean((0, 2))
        errors["background_error"] = errors["background_error"] * int(size.partition("×")[2]) / len(unit)
    samples = episode.max() + 1, blocks if (blocks := ordered.attrs.get("background_episodes", 0)) > 1 else BLOCKS, 32
    half = np.sqrt(sum((t_quantile(count) * error) ** 2 for count, error in zip(samples, errors.values(), strict=True)))
    score = per_state.mean(0).clip(0)
    # A value about one standard error from zero is corrected too much, by up to 0.4 of the correction.
    low, high = (score - half).clip(0), score + half + 0.4 * (excess / unit).mean((0, 2))
    by_feature = {"importance": score, "low": low, "high": high, **errors}
    by_feature["rank"] = np.argsort(np.argsort(-score, kind="stable")) + 1
    by_feature["best_rank"] = 1 + (low > high[:, None] * (1 + 1e-9)).sum(1)
    by_feature["worst_rank"] = len(score) - (high * (1 + 1e-9) < low[:, None]).sum(1)
    by_output = magnitude.mean(0).clip(0)
    return xr.Dataset(
        {name: ("feature", column) for name, column in by_feature.items()}
        | {
            "output_importance": (("feature", "output"), by_output),
            "scaled_importance": (("feature", "output"), by_output / unit),
        },
        {"feature": ordered["feature"].values, "output": ordered["output"].values},
        {"states": len(values), "episodes": int(episode.max() + 1), "explained": ordered.attrs.get("explained", "")},
    )


def noise_excess(values: np.ndarray, stderr: np.ndarray) -> np.ndarray:
    """What noise adds to |φ|: σ √(2(1 + k)/π) exp(−k φ² / 2σ²), with k = SHARPNESS.

    For a true value of zero its mean is that of |φ|, and it vanishes a few σ away from zero.
    """
    z = np.divide(values, stderr, out=np.zeros_like(values), where=stderr > 0)
    return stderr * np.sqrt(2 * (1 + SHARPNESS) / np.pi) * np.exp(-SHARPNESS * z**2 / 2)


def _resampled_error(per_state: np.ndarray, episode: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    lengths = np.bincount(episode)
    if len(lengths) == 1:  # one episode shows nothing of others; its stretches are the next best thing
        return (
            _resampled_error(per_state, stretches(len(episode)), rng)
            if len(episode) > 1
            else np.zeros(per_state.shape[1])
        )
    sums = np.stack([np.bincount(episode, column) for column in per_state.T], 1)
    draws = rng.multinomial(
        len(lengths), np.full(len(lengths), 1 / len(lengths)), min(RESAMPLES, 200 + 2**22 // len(lengths))
    )
    return (draws @ sums / (draws @ lengths)[:, None]).std(0) * np.sqrt(len(lengths) / (len(lengths) - 1))
