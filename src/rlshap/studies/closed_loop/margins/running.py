"""Playing the rounds of many searches together, so that every round keeps all cores busy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from rlshap.execution.progress import bar
from rlshap.execution.resources import Arrays, resources
from rlshap.execution.seeds import EpisodeStream, episode_seeds
from rlshap.faults.base import Condition
from rlshap.studies.closed_loop.margins.curve import Criterion
from rlshap.studies.closed_loop.margins.search import Search, most_episodes_of_a_curve
from rlshap.studies.closed_loop.requirement import FaultExperiment, Requirement, joined

EPISODES_TIMES_ALLOWED_LOSS = 5.6  # so a default search meets about as many failures whatever the requirement is
LEAST_DEFAULT_EPISODES = 40
RANDOM_EPISODES = 48


def default_episodes(requirement: Requirement) -> int:
    return max(LEAST_DEFAULT_EPISODES, math.ceil(round(EPISODES_TIMES_ALLOWED_LOSS / requirement.allowed_loss, 6)))


@dataclass(frozen=True)
class Baseline:
    """The intact agent on every seed that a search may use, and random play on the first of them."""

    requirement: Requirement
    seeds: np.ndarray
    full: Arrays
    random: Arrays

    @classmethod
    def play(cls, experiment: FaultExperiment, episodes: int, seed: int) -> Baseline:
        seeds = episode_seeds(seed, most_episodes_of_a_curve(episodes), EpisodeStream.MARGINS)
        full = experiment.play(seeds, [()] * len(seeds), "Playing without faults")
        random = experiment.play_randomly(seeds[:RANDOM_EPISODES])
        experiment.requirement.check_intact(full, random)
        return cls(experiment.requirement, seeds, full, random)

    def kept(self, played: Arrays) -> np.ndarray:
        """Each episode's return, from 0 for random play to 1 for the intact agent's mean."""
        floor = self.random["return"].mean()
        return (played["return"] - floor) / (self.full["return"].mean() - floor or np.nan)

    def scores(self, played: Arrays) -> np.ndarray:
        if self.requirement.max_falls is None:
            return self.kept(played)
        return ~played["terminated"] / (1 - self.full["terminated"].mean())

    @property
    def criterion(self) -> Criterion:
        allowed_loss = self.requirement.allowed_loss
        if self.requirement.max_falls is not None:
            allowed_loss = 1 - (1 - allowed_loss) / (1 - self.full["terminated"].mean())
        return Criterion(allowed_loss, self.scores(self.full))


@dataclass(frozen=True)
class Probe:
    """A search with what it plays. `condition` takes a size that has one of the `signs`."""

    search: Search
    signs: tuple[int, ...]
    condition: Callable[[float], Condition]
    rounds: dict[int, list[Arrays]] = field(default_factory=dict)  # by the index of the sign

    def played(self, sign: int) -> Arrays:
        """The episodes of one curve, in its order."""
        return joined(self.rounds[sign])


def run_searches(experiment: FaultExperiment, baseline: Baseline, probes: Sequence[Probe], label: str) -> None:
    most_episodes = sum(probe.search.most_searching + probe.search.n_confirming for probe in probes)
    with bar(label, most_episodes, show=resources().progress) as advance:
        while rounds := [(probe, plays) for probe in probes if (plays := probe.search.next_round())]:
            seeds = []
            conditions = []
            for probe, plays in rounds:
                next_seed = [len(curve.sizes) for curve in probe.search.curves]
                condition_of = {(sign, size): probe.condition(probe.signs[sign] * size) for sign, size in set(plays)}
                for sign, size in plays:
                    seeds.append(baseline.seeds[next_seed[sign]])
                    conditions.append(condition_of[sign, size])
                    next_seed[sign] += 1
            played = experiment.play(np.array(seeds), conditions, label)

            ends = np.cumsum([len(plays) for _, plays in rounds])
            for (probe, plays), positions in zip(rounds, np.split(np.arange(len(seeds)), ends[:-1]), strict=True):
                probe.search.add(plays, baseline.scores(played)[positions])
                signs = np.array([sign for sign, _ in plays])
                for sign in np.unique(signs).tolist():
                    own = {name: values[positions[signs == sign]] for name, values in played.items()}
                    probe.rounds.setdefault(sign, []).append(own)
            advance(len(seeds))
