"""Blinding that stops a condition as soon as more episodes would change no verdict.

The episodes are looked at a few times, and the looks share the error rate of 5%. So the interval from the look at which
a condition stops holds at the level of 95%, whatever made it stop. An episode that was not played is NaN.
"""

import numpy as np

from rlshap.execution.resources import Arrays
from rlshap.studies.closed_loop.agreement import CRITICAL, HURT, MOSTLY, is_bimodal, kept_share, lead_over
from rlshap.studies.closed_loop.experiment import Experiment
from rlshap.studies.statistics import ALPHA, mean_interval

EARLY_LOOKS = {12: 0.01, 25: 0.01, 50: 0.005, 75: 0.005}  # episodes, and error rate; the last look gets the rest
HARMLESS = 0.95  # a feature that may keep this much plays all episodes, because only they bound a rare failure
MOST_SPREAD = 0.25  # the standard deviation of a stopped condition's returns, as a share of the lead
LEAST_RANDOM_EPISODES = 25
NO_BETTER = 0.05  # of the lead; beating idleness by less is not worth more episodes to prove
STEADY_BASELINE = 0.01  # of the lead; random play stops when its mean is known to within that


def play_until_decided(
    experiment: Experiment, seeds: np.ndarray, hidden: np.ndarray
) -> tuple[Arrays, dict[str, Arrays], np.ndarray]:
    """The blinded episodes as (condition, episode), the baselines, and the error rate of each condition's interval."""
    looks = {count: alpha for count, alpha in EARLY_LOOKS.items() if count < len(seeds)}
    looks[len(seeds)] = ALPHA - sum(looks.values())
    blinded = _unplayed(len(hidden), len(seeds))
    baselines = {name: _unplayed(len(seeds)) for name in ("full", *experiment.baselines)}
    going = np.ones(len(hidden), bool)
    baselines_going = experiment.baselines
    alphas = np.zeros(len(hidden))
    start = 0
    for end, alpha in looks.items():
        new = slice(start, end)
        conditions = np.vstack([hidden[going], np.zeros_like(hidden[:1])])
        label = f"Blinding, up to {end} episodes"
        played, of_baselines = experiment.play_with_baselines(seeds[new], conditions, baselines_going, label)
        for key, values in played.items():
            blinded[key][going, new] = values[:-1]
            baselines["full"][key][new] = values[-1]
        for name, episodes in of_baselines.items():
            for key, values in episodes.items():
                baselines[name][key][new] = values
        alphas[going] = alpha
        start = end
        returns = {name: own["return"][:end] for name, own in baselines.items()}
        going &= ~_is_decided(blinded["return"][:, :end], returns, alphas)
        if not going.any():
            break
        needed = _baselines_needed(blinded["return"][going, :end], returns, alpha)
        baselines_going = tuple(name for name in baselines_going if name in needed)
    shortened = [{key: values[..., :end] for key, values in each.items()} for each in (blinded, *baselines.values())]
    return shortened[0], dict(zip(baselines, shortened[1:], strict=True)), alphas


def _unplayed(*shape: int) -> Arrays:
    return {key: np.full(shape, np.nan) for key in ("return", "length", "terminated")}


def _is_decided(returns: np.ndarray, baselines: Arrays, alphas: np.ndarray) -> np.ndarray:
    """For each condition, whether its interval settles each verdict of `agreement`."""
    lead = baselines["full"].mean() - np.nanmean(baselines["random"])
    kept = kept_share(returns, baselines["full"], baselines["random"], alphas)
    thresholds = [CRITICAL]
    if (kept.low < HURT).all() and (kept.low < CRITICAL).mean() >= MOSTLY:  # all features may be critical
        thresholds.append(HURT)
    decided = (kept.high < HARMLESS) & (np.nanstd(returns, axis=1) < MOST_SPREAD * lead)
    # In few episodes, a gap between the returns is often chance.
    decided &= [not is_bimodal(row[~np.isnan(row)], lead) for row in returns]
    for threshold in thresholds:
        decided &= (kept.high < threshold) | (kept.low > threshold)
    if "idle" in baselines:
        over_idle = lead_over(returns, baselines["idle"], alphas)
        decided &= (over_idle.low > 0) | (over_idle.high <= NO_BETTER * lead)
    return decided


def _baselines_needed(returns: np.ndarray, baselines: Arrays, alpha: float) -> set[str]:
    """Those that the conditions with these `returns` need more episodes of."""
    needed = set()
    random = baselines["random"][~np.isnan(baselines["random"])]
    mean, low, high = mean_interval(random, alpha)
    is_steady = max(high - mean, mean - low) < STEADY_BASELINE * (baselines["full"].mean() - mean)
    if len(random) < LEAST_RANDOM_EPISODES or not is_steady:
        needed.add("random")
    if "idle" in baselines and not (lead_over(returns, baselines["idle"], alpha).low > 0).all():
        needed.add("idle")
    return needed
