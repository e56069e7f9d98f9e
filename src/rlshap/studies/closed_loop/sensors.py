"""Which sensors does the agent need? A smallest set that keeps the return, confirmed on fresh seeds."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from rlshap.agent import Agent
from rlshap.errors import NotApplicable, check_count, check_share
from rlshap.rollouts.blindfolds import blindfold_for
from rlshap.rollouts.play import episode_seeds, play, play_conditions, policy_name
from rlshap.studies.statistics import share_interval, with_interval

SCREEN, SEARCH = 6, 24  # episodes that rank a candidate, and that decide on it
EXHAUSTIVE = 6  # features, up to which every subset is tried
ATTEMPTS = 4
FAILED = 0.5  # an episode that keeps less than this share of the return above random play

Trial = Callable[[np.ndarray, int], np.ndarray]


def select_sensors(
    agent: Agent,
    *,
    reference: Any,
    seed: int = 0,
    share: float = 0.95,
    episodes: int = 100,
    groups: Any = None,
    removal: str = "marginal",
    stochastic: bool = False,
) -> xr.Dataset:
    """Find a smallest set of features that keeps `share` of the return above random play.

    The search tries every subset of up to 6 features; of more, it drops the least missed one at a time. The
    set is then played for `episodes` fresh seeds, and is confirmed if its 95% interval lies above `share`.
    If it is not, the features that help most are put back and new seeds are drawn.

    Returns:
        `keep(feature)`; `kept` with `kept_low` and `kept_high`; `failure_rate` beside `full_failure_rate`;
        the confirming `episode_return`, `full_return`, `random_return` and `seed`; each attempt's
        `attempt_keep` and `attempt_kept`; and in `attrs["verdict"]` one sentence.
    """
    check_share(share)
    check_count("episodes", episodes, 2)
    fold = blindfold_for(agent, reference, groups, removal)
    names, policy = np.array(fold.groups.names), policy_name(stochastic)
    nothing = np.zeros((1, len(names)), bool)

    def returns(hidden: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        return play_conditions(agent, fold, hidden, seeds, policy=policy, label="Selecting sensors")["return"]

    def baselines(seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        full, random = returns(nothing, seeds)[0], play(agent, seeds, policy="random")["return"]
        if full.mean() <= random.mean():
            raise NotApplicable(
                "The agent plays no better than chance, so there is no return to keep. Run `check` for the cause."
            )
        return full, random

    def trial_on(seeds: np.ndarray, full: np.ndarray, random: np.ndarray) -> Trial:
        span = (full - random).mean()
        return lambda hidden, count: 1 + (returns(hidden, seeds[:count]) - full[:count]).mean(1) / span

    seeds = episode_seeds(seed, SEARCH, stream=5)
    search = _every_subset if len(names) <= EXHAUSTIVE else _one_at_a_time
    hidden, attempts = search(trial_on(seeds, *baselines(seeds)), len(names), share), []
    for attempt in range(ATTEMPTS + 1):
        seeds = episode_seeds(seed, episodes, stream=6 + attempt)
        full, random = baselines(seeds)
        blinded = returns(hidden[None], seeds)[0] if hidden.any() else full
        kept = share_interval(blinded, full, random)
        attempts.append((~hidden, kept[0]))
        if kept[1] >= share - 1e-9 or not hidden.any():
            break
        worst = np.argsort(blinded - full, kind="stable")
        hidden = _restored(trial_on(seeds[worst], full[worst], random[worst]), hidden, ATTEMPTS - attempt)
    keep, floor = ~hidden, random.mean() + FAILED * (full - random).mean()
    verdict = (
        f"{keep.sum()} of {len(keep)} features keep {kept[0]:.1%} of the return above random play "
        f"({kept[1]:.1%} to {kept[2]:.1%}) on {episodes} fresh seeds. Dropped: {', '.join(names[~keep])}."
    )
    if keep.all():
        tried = "; what the search dropped was not confirmed on fresh seeds" * (len(attempts) > 1)
        verdict = f"Nothing can be dropped while keeping {100 * share:g}% of the return above random play{tried}."
    by_episode = {"episode_return": blinded, "full_return": full, "random_return": random, "seed": seeds}
    return xr.Dataset(
        {
            "keep": ("feature", keep),
            "failure_rate": ((), (blinded < floor).mean()),
            "full_failure_rate": ((), (full < floor).mean()),
        }
        | with_interval("kept", (), kept)
        | {name: ("episode", values) for name, values in by_episode.items()}
        | {
            "attempt_keep": (("attempt", "feature"), [a[0] for a in attempts]),
            "attempt_kept": ("attempt", [a[1] for a in attempts]),
        },
        {"feature": names.tolist()},
        {"share": share, "verdict": verdict, "search": "exhaustive" if len(names) <= EXHAUSTIVE else "greedy"},
    )


def _every_subset(trial: Trial, count: int, share: float) -> np.ndarray:
    """The best of the largest sets that can be dropped."""
    for size in range(count, 0, -1):
        hidden = np.array([np.isin(np.arange(count), chosen) for chosen in itertools.combinations(range(count), size)])
        if (kept := trial(hidden, SEARCH)).max() >= share:
            return hidden[kept.argmax()]
    return np.zeros(count, bool)


def _one_at_a_time(trial: Trial, count: int, share: float) -> np.ndarray:
    """Backward elimination: rank what is left on a few seeds, then drop in that order whatever passes."""
    hidden, single, candidates = np.zeros(count, bool), np.eye(count, dtype=bool), np.arange(count)
    while len(candidates):
        screened = trial(hidden | single[candidates], SCREEN)
        order = np.argsort(-screened, kind="stable")
        candidates = candidates[order][screened[order] >= share - 0.25]  # the rest will not recover
        batch = max(2, len(candidates) // 3)  # then the ranking is out of date
        for feature in candidates[:batch]:
            if trial((hidden | single[feature])[None], SEARCH)[0] >= share:
                hidden = hidden | single[feature]
        candidates = candidates[batch:]
    return hidden


def _restored(trial: Trial, hidden: np.ndarray, chances: int) -> np.ndarray:
    """Put back the features that help most on the worst seeds: enough to have all back after `chances` tries."""
    dropped = np.flatnonzero(hidden)
    count = max(1, len(dropped) // chances)
    if count < len(dropped):
        dropped = dropped[
            np.argsort(-trial(hidden & ~np.eye(len(hidden), dtype=bool)[dropped], 2 * SCREEN), kind="stable")
        ]
    return hidden & ~np.isin(np.arange(len(hidden)), dropped[:count])
