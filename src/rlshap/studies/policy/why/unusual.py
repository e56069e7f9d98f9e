"""Finding the moments at which a reading or an output did something that it hardly ever does.

Each step gets a score, on which 1 or more counts as unusual. The yardstick of a column is its *spread*: the width of
the range that holds 90% of its values. Unlike a standard deviation, that is not widened by the faults that are sought.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from rlshap.blocks import stretches
from rlshap.rollouts.steps import Steps

MOST_SAMPLED_ROWS = 100_000
SUDDEN = 1.5  # times the change that 99% of the steps stay under, plus a quarter of the spread
LEAST_STUCK_STEPS = 5
RARE_REPEATS = 0.3  # only a reading that repeats itself in fewer steps than this can be found stuck
STUCK_SCORE = 3.0  # the most that being stuck can score
BRIDGED_STEPS = 5
LEAP = 2  # times the highest score of the steps before, at which a new stretch begins
KINDS = ("changed suddenly", "left its usual range", "stuck at one value")


class Moment(NamedTuple):
    """An unusual stretch, which begins at `step`. In `n_steps` of its steps, `column` was unusual in this `kind`."""

    step: int
    n_steps: int
    score: float
    column: int
    kind: str


@dataclass(frozen=True)
class Oddness:
    """For each step, the highest score of any column, with that column and the index of the kind."""

    score: np.ndarray
    column: np.ndarray
    kind: np.ndarray
    stretches: list[np.ndarray]

    @classmethod
    def of(cls, steps: Steps, columns: Iterable[tuple[np.ndarray, np.ndarray]]) -> Oddness:
        """Each of `columns` has its values in the steps, and its usual values."""
        score = np.zeros(len(steps.rows))
        column = np.zeros(len(score), int)
        kind = np.zeros(len(score), int)
        order = np.argsort(steps.segment_or_episode, kind="stable")
        for index, (values, usual) in enumerate(columns):
            for own_kind, own in enumerate(_scores(values.astype(float), usual, steps.previous, order)):
                higher = np.flatnonzero(own > score)
                score[higher], column[higher], kind[higher] = own[higher], index, own_kind
        runs = stretches(score >= 1, steps.segment_or_episode, BRIDGED_STEPS)
        return cls(score, column, kind, [part for run in runs for part in _split_at_leaps(run, score[run])])

    def moments(self, steps: Steps, output_change: np.ndarray, count: int) -> list[Moment]:
        """The most unusual first, where a moment counts for more if the outputs changed with it."""
        can_be_explained = (steps.previous >= 0) & steps.by_policy
        moments = []
        for stretch in self.stretches:
            if len(candidates := stretch[can_be_explained[stretch]]):
                start = candidates[:BRIDGED_STEPS]
                step = int(start[(self.score[start] * output_change[start]).argmax()])
                moments.append(self._described(step, stretch))
        if not moments and can_be_explained.any():
            step = int(np.where(can_be_explained, output_change, -1).argmax())
            moments.append(Moment(step, 1, self.score[step], -1, "nothing unusual"))
        return sorted(moments, key=lambda moment: -moment.score * (0.1 + output_change[moment.step]))[:count]

    def _described(self, step: int, stretch: np.ndarray) -> Moment:
        """By the column and the kind that score most over the whole stretch."""
        unusual = stretch[self.score[stretch] >= 1]
        causes = self.column[unusual] * len(KINDS) + self.kind[unusual]
        main = int(np.bincount(causes, self.score[unusual]).argmax())
        column, kind = divmod(main, len(KINDS))
        return Moment(step, int((causes == main).sum()), self.score[unusual].max(), column, KINDS[kind])

    def stretch_of(self, step: int) -> np.ndarray | None:
        return next(
            (stretch for stretch in self.stretches if stretch[0] <= step <= stretch[-1] and step in stretch), None
        )


def _split_at_leaps(stretch: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
    """A long and mild stretch, such as a warm afternoon, must not hide a sharp event within it."""
    recent = pd.Series(scores).rolling(BRIDGED_STEPS + 1).max().to_numpy()
    return np.split(stretch, 1 + np.flatnonzero(scores[1:] > LEAP * recent[:-1]))


def _sample(values: np.ndarray) -> np.ndarray:
    return values[:: 1 + len(values) // MOST_SAMPLED_ROWS]


def _scores(values: np.ndarray, usual: np.ndarray, previous: np.ndarray, order: np.ndarray) -> list[np.ndarray]:
    """One array for each of KINDS. A column that mostly has one value is measured by its whole range."""
    low, high = np.quantile(_sample(usual), [0.05, 0.95])
    spread = (high - low) or np.ptp(np.r_[values, low])
    has_previous = previous >= 0
    if not spread or not has_previous.any():
        return []
    change = np.where(has_previous, np.abs(values - values[previous]), 0)
    sudden = change / (SUDDEN * (np.quantile(_sample(change[has_previous]), 0.99) + spread / 4))
    outside = np.maximum(low - values, values - high).clip(0) / spread
    repeats = has_previous & (change == 0)
    if repeats.sum() >= RARE_REPEATS * has_previous.sum():
        return [sudden, outside]
    return [sudden, outside, _stuck_scores(repeats, order)]


def _stuck_scores(repeats: np.ndarray, order: np.ndarray) -> np.ndarray:
    """A run of equal values is measured against the column's other runs, such as those at a sensor's limit."""
    run = np.cumsum(~repeats[order]) - 1
    lengths = np.bincount(run)
    runs = np.sort(lengths[lengths > 1])
    usual_longest = runs[int(0.95 * len(runs))] if len(runs) >= 20 else 0
    scores = np.empty(len(repeats))
    scores[order] = lengths[run] / max(LEAST_STUCK_STEPS, 5 * usual_longest)
    return np.where(scores >= 1, scores.clip(max=STUCK_SCORE), 0)
