"""The episodes of one fault at several sizes, and the largest size at which their mean score passes a threshold."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from rlshap.studies.closed_loop.margins import dose_response
from rlshap.studies.statistics import ALPHA

SIZES_PER_DECADE = 24  # so neighbouring sizes differ by 10%
LEAST_FOR_CLEAR = 6  # episodes at some neighbouring sizes, to judge those without the rest of the curve
CLEAR = 0.002  # the probability of error in such a judgement, of which a study makes hundreds
CLEARLY_BETTER = 3.4  # standard errors, which six failures beside six successes just reach
FITTED_LOSSES = 7  # the fit ends where so many times the allowed loss is reached
MOSTLY_PAIRED = 0.8  # a fault that costs a fifth of each return also shrinks its luck by a fifth
ROUNDING = 1e-9  # a loss of exactly the allowed amount passes
RESOLUTION = 1.08  # an interval reaches at least this factor past its estimate, because no curve is exactly a Weibull


@dataclass(frozen=True)
class Criterion:
    """A score is 1 for a typical intact episode. A size passes if its mean score is at least 1 − `allowed_loss`.

    `intact` has the score of each seed without any fault.
    """

    allowed_loss: float
    intact: np.ndarray


@dataclass(frozen=True)
class Ladder:
    """The sizes that may be tried. They have two significant digits, so that a printed size replays its episode."""

    smallest: float
    largest: float
    whole: bool = False

    def nearest(self, size: float) -> float:
        size = min(max(size, self.smallest), self.largest)
        if self.whole:
            return float(round(size))
        return float(f"{10 ** (round(SIZES_PER_DECADE * math.log10(size)) / SIZES_PER_DECADE):.2g}")

    def at_most(self, size: float) -> float:
        """The largest size that is not above this one, or else the smallest of all."""
        nearest = self.nearest(size)
        return nearest if nearest <= size else self.nearest(nearest - 1 if self.whole else nearest / 1.1)

    @property
    def bottom(self) -> float:
        return self.nearest(self.smallest)

    @property
    def top(self) -> float:
        return self.nearest(self.largest)


class Margin(NamedTuple):
    """The largest size that passes. It is infinite if all sizes pass, and zero if none does."""

    estimate: float
    low: float
    high: float


class _Stretches(NamedTuple):
    """For each run of sizes: its `first` and `last` size, and the mean and the variance of its losses."""

    first: np.ndarray
    last: np.ndarray
    loss: np.ndarray
    variance: np.ndarray
    episodes: np.ndarray


def smallest_of(margins: list[Margin]) -> Margin:
    """The margin of a fault that may have either sign."""
    return Margin(*(min(values) for values in zip(*margins, strict=True)))


@dataclass(frozen=True)
class Curve:
    """Episode i was played on seed i, with a fault of the size `sizes[i]`. No seed is played twice."""

    criterion: Criterion
    ladder: Ladder
    sizes: np.ndarray
    scores: np.ndarray

    @cached_property
    def tried(self) -> np.ndarray:
        return np.unique(self.sizes)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self._size_index)

    @cached_property
    def _size_index(self) -> np.ndarray:
        return np.searchsorted(self.tried, self.sizes)

    def mean_by_size(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._size_index, values) / self.counts

    @cached_property
    def pairing(self) -> float:
        """How far an episode's luck follows that of the intact episode on its seed, from 0 to 1.

        In a chaotic system it does not, and comparing the two would only add the intact episode's noise. So this is
        the factor under which the losses at neighbouring sizes differ least.
        """
        order = np.argsort(self.sizes, kind="stable")
        loss_by_size = self.mean_by_size(self._luck - self.scores)
        sizes = self._size_index[order]
        is_mild = loss_by_size[sizes] < 0.5
        mild = order[is_mild]
        score_steps = np.diff(self.scores[mild])
        luck_steps = np.diff(self._luck[mild])
        candidates = np.linspace(1, 0, 11)
        roughness = np.abs(score_steps - candidates[:, None] * luck_steps).sum(1)
        return float(candidates[roughness.argmin()])

    @property
    def _luck(self) -> np.ndarray:
        return self.criterion.intact[: len(self.scores)]

    @cached_property
    def losses(self) -> np.ndarray:
        """What each episode lost, against what it would have scored if the fault were harmless."""
        return 1 + self.pairing * (self._luck - 1) - self.scores

    @cached_property
    def mean_losses(self) -> np.ndarray:
        return self.mean_by_size(self.losses)

    @property
    def passes(self) -> np.ndarray:
        """For each size, whether its own episodes pass on average."""
        return self.mean_losses <= self.criterion.allowed_loss + ROUNDING

    @cached_property
    def _stretches(self) -> _Stretches:
        """Every run of neighbouring sizes that has enough episodes to be judged without the other sizes."""
        first, last = np.triu_indices(len(self.tried))

        def total(by_size: np.ndarray) -> np.ndarray:
            sums = np.r_[0, np.cumsum(by_size)]
            return sums[last + 1] - sums[first]

        counts = total(self.counts)
        means = total(self.counts * self.mean_losses) / counts
        variances = (total(self.counts * self.mean_by_size(self.losses**2)) / counts - means**2).clip(0)
        columns = self.tried[first], self.tried[last], means, variances, counts
        return _Stretches(*(column[counts >= LEAST_FOR_CLEAR] for column in columns))

    @cached_property
    def _clearly_failing(self) -> np.ndarray:
        stretches = self._stretches
        freedom = stretches.episodes - 1
        half_width = scipy.special.stdtrit(freedom, 1 - CLEAR) * np.sqrt(stretches.variance / freedom)
        return stretches.loss - half_width > self.criterion.allowed_loss + ROUNDING

    @cached_property
    def first_clear_failure(self) -> float:
        """The smallest size by which some stretch has clearly failed. What larger sizes do no longer counts."""
        return float(self._stretches.last[self._clearly_failing].min(initial=math.inf))

    @cached_property
    def monotone(self) -> bool:
        """False if some sizes clearly fail, and yet larger ones pass and are clearly better."""
        failing = _Stretches(*(column[self._clearly_failing, None] for column in self._stretches))
        passes = self._stretches.loss <= self.criterion.allowed_loss
        passing = _Stretches(*(column[passes] for column in self._stretches))
        # The variance is that of both stretches together. A few lucky episodes without a fall have none of their own.
        gain = failing.loss - passing.loss
        share = failing.episodes / (failing.episodes + passing.episodes)
        variance = share * failing.variance + (1 - share) * passing.variance + share * (1 - share) * gain**2
        clearly_better = gain > CLEARLY_BETTER * np.sqrt(variance * (1 / failing.episodes + 1 / passing.episodes))
        return not (clearly_better & (passing.first > failing.last)).any()

    def last_under(self, loss: float) -> float:
        """The largest size at which the isotonic regression loses no more than this, or zero.

        That size maximises the sum of (loss − episode's loss) over the episodes up to it. Sizes past the first clear
        failure do not count, whatever they do.
        """
        used = self.tried <= self.first_clear_failure
        sums = np.r_[0, np.cumsum((self.counts * (loss + ROUNDING - self.mean_losses))[used])]
        return float(np.r_[0, self.tried][len(sums) - 1 - sums[::-1].argmax()])

    def first_above(self, size: float) -> float:
        return float(self.tried[self.tried > size].min(initial=math.inf))

    @cached_property
    def last_passing(self) -> float:
        return self.last_under(self.criterion.allowed_loss)

    @cached_property
    def largest_fitted(self) -> float:
        """Sizes far past the margin say little about it, and a curve may do anything there."""
        far_gone = self.first_above(self.last_under(FITTED_LOSSES * self.criterion.allowed_loss))
        end = max(far_gone, 1.5 * self.first_above(self.last_passing))
        return min(end, self.first_clear_failure * (2 if self.monotone else 1))

    @cached_property
    def posterior(self) -> dose_response.Posterior:
        allowed_loss = self.criterion.allowed_loss
        fitted = self.sizes <= self.largest_fitted
        correlation = min(1, self.pairing / MOSTLY_PAIRED)
        intact_variance = (1 - correlation**2) * self.criterion.intact.var()
        guess = self.last_passing or self.tried[0]
        return dose_response.fit(self.sizes[fitted], self.losses[fitted], allowed_loss, intact_variance, guess)

    @cached_property
    def margin(self) -> Margin:
        low, estimate, high = (self.posterior.crossing(level) for level in (ALPHA / 2, 0.5, 1 - ALPHA / 2))
        if self.ladder.whole:
            low, estimate, high = (float(math.ceil(size - 1e-9) - 1) for size in (low, estimate, high))
            if self.first_above(self.last_passing) == self.last_passing + 1:  # neighbours need no curve between them
                estimate = self.last_passing
            low = min(low, estimate)
            high = max(high, estimate)
        else:
            low = min(low, estimate / RESOLUTION)
            high = max(high, estimate * RESOLUTION)
        largest = self.tried[-1]
        if self.last_passing == largest:
            return Margin(math.inf, min(low, largest), math.inf)
        if self.last_passing == 0 and self.tried[0] == self.ladder.bottom and not self.ladder.whole:
            return Margin(0.0, 0.0, max(high, self.ladder.bottom))
        return Margin(min(estimate, largest), min(low, largest), high if high <= self.ladder.top else math.inf)
