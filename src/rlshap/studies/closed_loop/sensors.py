"""Which sensors does the agent need? This finds a small set that keeps the return, and confirms it on fresh seeds."""

import math
from dataclasses import dataclass

import numpy as np
import xarray as xr

from rlshap.agent import Agent, UnboundAgent
from rlshap.errors import NotApplicable, check_count, check_share
from rlshap.execution.resources import Arrays
from rlshap.execution.seeds import EpisodeStream, episode_seeds
from rlshap.phrases import four_digits, listed
from rlshap.rollouts.steps import Data
from rlshap.shapley.conditional import Removal
from rlshap.spaces.groups import GroupsLike
from rlshap.studies.closed_loop.agreement import CRITICAL, no_better_than
from rlshap.studies.closed_loop.experiment import BlindingOptions, Experiment
from rlshap.studies.closed_loop.sensor_search import (
    SEARCH_EPISODES,
    KeptShare,
    is_exhaustive,
    largest_droppable_set,
    with_some_restored,
)
from rlshap.studies.statistics import ALPHA, Interval, kept_interval, rate_interval

ATTEMPTS = 4
ATTEMPT_ALPHA = ALPHA / ATTEMPTS  # so that the error rate holds over all attempts together
FIRST_LOOK = 100  # episodes, after which a set that falls short is given up
MOST_ADDED_EPISODES = 2000
MOST_LISTED_INPUTS = 40
LABEL = "Selecting sensors"


@dataclass(frozen=True)
class Comparison:
    """The agent with some features hidden, the intact agent and random play, on the same seeds."""

    seeds: np.ndarray
    blinded: Arrays
    full: Arrays
    random: Arrays

    @classmethod
    def play(cls, experiment: Experiment, hidden: np.ndarray, seeds: np.ndarray) -> Comparison:
        both = experiment.play_conditions(seeds, np.array([hidden, np.zeros_like(hidden)]), LABEL)
        blinded, full = ({key: values[index] for key, values in both.items()} for index in (0, 1))
        return cls(seeds, blinded, full, experiment.play_randomly(seeds))

    def joined(self, other: Comparison) -> Comparison:
        pairs = zip((self.blinded, self.full, self.random), (other.blinded, other.full, other.random), strict=True)
        arrays = [{key: np.concatenate([first[key], second[key]]) for key in first} for first, second in pairs]
        return Comparison(np.concatenate([self.seeds, other.seeds]), *arrays)

    @property
    def lead(self) -> float:
        """The intact agent's mean return above random play."""
        lead = float((self.full["return"] - self.random["return"]).mean())
        if lead <= 0:
            raise NotApplicable(
                "The agent plays no better than chance, so there is no return to keep. Run `check` for the cause."
            )
        return lead

    @property
    def kept(self) -> Interval:
        return kept_interval(self.blinded["return"], self.full["return"], self.random["return"], ATTEMPT_ALPHA)

    def failures(self, played: Arrays) -> int:
        """The number of episodes that keep less than half of the mean return above random play."""
        return int((played["return"] < self.random["return"].mean() + CRITICAL * self.lead).sum())

    def kept_share_on(self, experiment: Experiment, order: np.ndarray) -> KeptShare:
        """For the search: what other sets keep on the first few of these seeds, taken in this order."""
        lead = self.lead

        def kept(hidden: np.ndarray, n_episodes: int) -> np.ndarray:
            chosen = order[:n_episodes]
            returns = experiment.play_conditions(self.seeds[chosen], hidden, LABEL)["return"]
            return 1 + (returns - self.full["return"][chosen]).mean(1) / lead

        return kept


def select_sensors(
    agent: Agent | UnboundAgent,
    *,
    reference: Data,
    seed: int = 0,
    share: float = 0.95,
    episodes: int = 300,
    groups: GroupsLike = None,
    removal: Removal = "marginal",
    stochastic: bool = False,
    ignore_checks: bool = False,
) -> xr.Dataset:
    """Find a small set of features that keeps `share` of the return above random play, with all others blinded.

    A set is confirmed if the interval of its share lies above `share` on fresh seeds. If it does not, the features
    that help most are put back and new seeds are drawn. A feature that never varied is always kept.

    Args:
        episodes: How many fresh seeds confirm a set. 300 meet a failure that occurs in 1% of the episodes 19 times
            in 20. More are played if so few could not confirm `share` even without any loss: 174 for 0.95.

    The other options are as in `blind`.

    Returns:
        `keep(feature)`, and `input_held_at(input)`, the constant that the agent must be fed in place of each dropped
        input. `kept` has `kept_low` and `kept_high`. `failure_rate` is the share of the episodes that lose over half
        of the return, with the upper bound `failure_rate_high`, and `ended_early` the share that ended early; the
        prefix `full_` gives both for the intact agent. `attrs["verdict"]` says all this in words.
    """
    check_share(share)
    check_count("episodes", episodes, 2)
    experiment = Experiment.set_up(agent, reference, BlindingOptions(groups, removal, stochastic, ignore_checks))
    candidates = ~experiment.constant
    seeds = episode_seeds(seed, SEARCH_EPISODES, EpisodeStream.SENSOR_SEARCH)
    intact = Comparison.play(experiment, np.zeros(len(candidates), bool), seeds)
    hidden = largest_droppable_set(intact.kept_share_on(experiment, np.arange(len(seeds))), candidates, share)

    n_seeds = max(episodes, _episodes_to_confirm(share))
    fresh_seeds = episode_seeds(seed, (ATTEMPTS + 1) * n_seeds, EpisodeStream.SENSOR_CONFIRMATION).reshape(-1, n_seeds)
    attempts = []
    for attempt, seeds in enumerate(fresh_seeds):  # by the last one, every feature has been put back
        n_first = min(FIRST_LOOK, episodes)
        comparison = Comparison.play(experiment, hidden, seeds[:n_first])
        if hidden.any() and comparison.kept.estimate >= share and n_first < n_seeds:
            comparison = comparison.joined(Comparison.play(experiment, hidden, seeds[n_first:]))
        attempts.append((~hidden, comparison.kept.estimate))
        if not hidden.any() or comparison.kept.low >= share:
            break
        worst_first = np.argsort(comparison.blinded["return"] - comparison.full["return"], kind="stable")
        hidden = with_some_restored(comparison.kept_share_on(experiment, worst_first), hidden, ATTEMPTS - attempt)

    result = _as_dataset(experiment, hidden, comparison).assign(
        attempt_keep=(("attempt", "feature"), [keep for keep, _ in attempts]),
        attempt_kept=("attempt", [kept for _, kept in attempts]),
    )
    result.attrs |= {"share": share, "search": "exhaustive" if is_exhaustive(candidates) else "greedy"}
    return result.assign_attrs(verdict=" ".join(_verdict(result, experiment)))


def _episodes_to_confirm(share: float) -> int:
    """So many that a failure which they could miss costs at most half of what may be lost."""
    if share == 1:
        return 0  # no number of episodes can rule out every failure
    return min(MOST_ADDED_EPISODES, math.ceil(math.log(ATTEMPT_ALPHA) / math.log(1 - (1 - share) / 2)))


def _as_dataset(experiment: Experiment, hidden: np.ndarray, comparison: Comparison) -> xr.Dataset:
    n_episodes = len(comparison.seeds)
    failures = comparison.failures(comparison.blinded)
    kept = comparison.kept if hidden.any() else Interval(*np.ones(3))
    hidden_inputs = hidden[experiment.groups.feature_of_input]
    dataset = xr.Dataset(
        {
            "keep": ("feature", ~hidden),
            "constant": ("feature", experiment.constant),
            "held_at": ("feature", experiment.held_at(np.eye(len(hidden), dtype=bool))),
            "input_held_at": ("input", np.where(hidden_inputs, experiment.held_values, np.nan)),
            "failure_rate": failures / n_episodes,
            "failure_rate_high": float(rate_interval(failures, n_episodes).high),
            "full_failure_rate": comparison.failures(comparison.full) / n_episodes,
            "ended_early": comparison.blinded["terminated"].mean(),
            "full_ended_early": comparison.full["terminated"].mean(),
            "episode_return": ("episode", comparison.blinded["return"]),
            "full_return": ("episode", comparison.full["return"]),
            "random_return": ("episode", comparison.random["return"]),
            "seed": ("episode", comparison.seeds),
        }
        | kept.as_variables("kept"),
        {"feature": list(experiment.groups.names), "input": list(experiment.agent.feature_names)},
        experiment.attributes,
    )
    if hidden.any() and (idle := experiment.play_idle(comparison.seeds[:FIRST_LOOK])):
        no_better = no_better_than(comparison.blinded["return"][:FIRST_LOOK], idle["return"])
        dataset = dataset.assign(idle_return=idle["return"].mean(), no_better_than_idle=no_better)
    return dataset


def _verdict(result: xr.Dataset, experiment: Experiment) -> list[str]:
    names = result["feature"].values
    keep = result["keep"].values
    if keep.all():
        sentences = [
            f"Nothing can be dropped while keeping {100 * result.attrs['share']:g}% of the return above random play."
        ]
        if result.sizes["attempt"] > 1:
            sentences.append("What the search dropped was not confirmed on fresh seeds.")
        if result["full_ended_early"] > 0:
            sentences.append(f"With all features, {float(result['full_ended_early']):.0%} of the episodes end early.")
    else:
        kept, low, high = (float(result[key]) for key in ("kept", "kept_low", "kept_high"))
        sentences = [
            f"{keep.sum()} of {len(keep)} features keep {kept:.1%} of the return above random play "
            f"({low:.1%} to {high:.1%}) on {result.sizes['episode']} fresh seeds.",
            f"The agent can do without {listed(names[~keep], 100)} only if it is fed "
            f"{_replacement(result, experiment)}.",
            _failures(result),
            f"With this set, {float(result['ended_early']):.0%} of the episodes end early, against "
            f"{float(result['full_ended_early']):.0%} with all features.",
        ]
        if result.get("no_better_than_idle", False):
            sentences.append(
                f"That is no better than doing nothing, which returns {four_digits(result['idle_return'])}."
            )
    if result["constant"].any():
        sentences.append(
            f"Never varied, so not tested and always kept: {listed(names[result['constant'].values], 20)}."
        )
    return sentences


def _replacement(result: xr.Dataset, experiment: Experiment) -> str:
    if experiment.options.removal == "conditional":
        return "a value drawn given the other features at every step, as conditional removal does"
    held = result["input_held_at"].to_series().dropna()
    if len(held) > MOST_LISTED_INPUTS:
        return f"a constant for each of the {len(held):,} inputs, as listed in input_held_at"
    return "these constants instead: " + ", ".join(f"{name} = {value:.4g}" for name, value in held.items())


def _failures(result: xr.Dataset) -> str:
    rate = float(result["failure_rate"])
    bound = float(result["failure_rate_high"])
    if rate == 0:
        return (
            "No episode lost over half of the return, but a failure that is rarer than 1 in "
            f"{math.floor(1 / bound)} episodes ({bound:.1%}) could have been missed."
        )
    return (
        f"{rate:.1%} of the episodes lose over half of the return (at most {bound:.1%}), against "
        f"{float(result['full_failure_rate']):.1%} with all features. A rarer and costlier failure could have "
        "been missed."
    )
