"""Confidence intervals that several studies need. Episodes are on the last axis, and the level is 95% by default."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike

from rlshap.quantiles import normal_quantile, student_quantile

ALPHA = 0.05
RANK_VARIANCE = 1.06  # how much larger Fisher's variance is for ranks (Fieller, Hartley and Pearson, 1957)


class Interval(NamedTuple):
    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, estimate: float, low: float, high: float) -> Interval:
        return cls(np.array(estimate), np.array(low), np.array(high))

    def as_variables(self, name: str, dims: str | tuple[str, ...] = ()) -> dict[str, tuple]:
        return {name: (dims, self.estimate), f"{name}_low": (dims, self.low), f"{name}_high": (dims, self.high)}


def t_quantile(n_samples: float, alpha: float = ALPHA) -> float:
    return student_quantile(max(n_samples - 1, 1), 1 - alpha / 2)


def mean_interval(values: np.ndarray, alpha: float = ALPHA) -> Interval:
    """Student's interval, with the side of the longer tail lengthened by the Cornish–Fisher term for skewness.

    Returns are often skewed: most episodes go well and a few end early. Student's interval alone then misses
    the mean far more often on the side of those few.
    """
    count = values.shape[-1]
    mean = values.mean(-1)
    if count < 2:
        return Interval(mean, mean * np.nan, mean * np.nan)
    deviations = values - mean[..., None]
    std = values.std(-1)
    skewness = ((deviations / np.where(std > 0, std, 1)[..., None]) ** 3).mean(-1)
    quantile = t_quantile(count, alpha)
    correction = skewness * (2 * normal_quantile(1 - alpha / 2) ** 2 + 1) / (6 * np.sqrt(count))
    stderr = std / np.sqrt(count - 1)
    return Interval(
        mean,
        mean - (quantile - np.minimum(correction, 0)) * stderr,
        mean + (quantile + np.maximum(correction, 0)) * stderr,
    )


def ratio_interval(numerator: np.ndarray, denominator: np.ndarray, alpha: float = ALPHA) -> Interval:
    """For the ratio of two means over the same episodes, by the delta method."""
    scale = denominator.mean() or np.nan
    ratio = numerator.mean(-1, keepdims=True) / scale
    return mean_interval(ratio + (numerator - ratio * denominator) / scale, alpha)


def unseen_rate(n_episodes: int, alpha: float = ALPHA) -> float:
    """How frequent a kind of episode can be, and still be missed by so many episodes with probability `alpha`."""
    return 1 - alpha ** (1 / n_episodes)


def allowing_for_unseen(interval: Interval, rate: float, worst: ArrayLike, best: ArrayLike) -> Interval:
    """Widen an interval to hold what the mean would be if a share `rate` of the episodes were at `worst` or `best`.

    A sample's spread says nothing of a failure that is not in the sample. Without this, episodes that all go
    equally well would give an interval of zero width.
    """
    estimate, low, high = interval
    return Interval(
        estimate,
        np.minimum(low, estimate + rate * (worst - estimate)),
        np.maximum(high, estimate + rate * (best - estimate)),
    )


def kept_interval(
    blinded: np.ndarray, full: np.ndarray, random: np.ndarray, alpha: float = ALPHA, unseen_alpha: float | None = None
) -> Interval:
    """The share of the return above random play that is kept, (blinded − random) / (full − random).

    `unseen_alpha` is the error rate of the allowance for unseen failures, if that is not `alpha`.
    """
    interval = ratio_interval(blinded - random, full - random, alpha)
    return allowing_for_unseen(interval, unseen_rate(len(full), unseen_alpha or alpha), worst=0, best=1)


def rate_interval(n_events: int, n_episodes: int, alpha: float = ALPHA) -> Interval:
    """Clopper and Pearson's interval for a rate."""
    n_others = n_episodes - n_events
    low = scipy.special.betaincinv(n_events, n_others + 1, alpha / 2) if n_events else 0.0
    high = scipy.special.betaincinv(n_events + 1, n_others, 1 - alpha / 2) if n_others else 1.0
    return Interval.of(n_events / n_episodes, low, high)


def correlation_interval(x: np.ndarray, y: np.ndarray, *, of_ranks: bool = False) -> Interval:
    """Pearson's r, or Spearman's ρ, with Fisher's interval. Importing scipy.stats for it would take a second."""
    if len(x) < 3 or x.min() == x.max() or y.min() == y.max():
        return Interval.of(np.nan, np.nan, np.nan)
    if of_ranks:
        x, y = (pd.Series(values).rank().to_numpy() for values in (x, y))
    r = float(np.corrcoef(x, y)[0, 1])
    if len(x) == 3:
        return Interval.of(r, -1.0, 1.0)
    half_width = normal_quantile(1 - ALPHA / 2) * np.sqrt((RANK_VARIANCE if of_ranks else 1) / (len(x) - 3))
    with np.errstate(divide="ignore"):
        centre = np.arctanh(r)
    return Interval.of(r, np.tanh(centre - half_width), np.tanh(centre + half_width))
