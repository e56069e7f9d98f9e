"""Intervals that several studies need. All are 95% intervals."""

import numpy as np
from scipy.special import stdtrit


def t_quantile(samples: float) -> float:
    return float(stdtrit(max(samples - 1, 1), 0.975))


def mean_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mean, low and high over the last axis."""
    count, mean = values.shape[-1], values.mean(-1)
    half = t_quantile(count) * values.std(-1, ddof=1) / np.sqrt(count) if count > 1 else np.nan
    return mean, mean - half, mean + half


def share_interval(
    blinded: np.ndarray, full: np.ndarray, random: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The share of the return above random play that is kept, from episodes on the same seeds (last axis).

    The interval is the delta method's for a ratio of paired means.
    """
    lead = full - random
    span = lead.mean() or np.nan
    share = (blinded - random).mean(-1) / span
    return mean_interval(share[..., None] + (blinded - random - share[..., None] * lead) / span)


def with_interval(name: str, dims: str | tuple[str, ...], interval: tuple) -> dict[str, tuple]:
    return {f"{name}{suffix}": (dims, values) for suffix, values in zip(("", "_low", "_high"), interval, strict=True)}


def ranks(values: np.ndarray) -> np.ndarray:
    """Along the last axis, with ties averaged."""
    return (np.sign(values[..., None] - values[..., None, :]).sum(-1) + values.shape[-1] + 1) / 2
