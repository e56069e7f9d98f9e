"""Shapley values sampled to a tolerance: one budget, spread over coalitions, rows and states."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rlshap.errors import RlshapError
from rlshap.shapley.budgets import Rung, ladder, plan_budgets
from rlshap.shapley.design import REPLICATES, draw_design
from rlshap.shapley.estimate import MOST_QUERIES, Crew, Estimate, exact, exact_queries
from rlshap.shapley.games import Game
from rlshap.shapley.regression import Regression
from rlshap.shapley.sharing import Lineage, trace_lineage

# A design of n pairs is worth n ** gain, because more pairs buy finer strata. What they remove is
# mostly common to all states, so innovations gain less.
GAIN, SHARED_GAIN = 1.25, 1.05
LEAST = 5  # pairs a player in any design
PILOT = 80  # pairs a state, at least
FIRST = 3072  # pairs in the pilots of all states, at least
# A careful plan plays a second pilot, of this share of the budget up to 1,500 pairs, and sorts the lineage.
SECOND_PILOT, SAVED_BY_CARE = 1 / 7, 0.15
LINEAGE_EFFORT = 12_000  # multiplications that it takes for each two states
ROUNDS = 4  # that states play together, at most
AIM, ROUGH_AIM = 0.92, 1.1  # of the allowed variance; under a rough plan, parents play much more than planned
MARGIN = 0.08  # on what a state lacks, so that few need yet another round
COLUMNS = 272  # of a stack, that a thread takes at a time


def sample(
    game: Game,
    scale: Tensor,
    tolerance: float,
    rng: np.random.Generator,
    crew: Crew,
    *,
    budget: float = math.inf,
    pilot: int | None = None,
) -> Estimate:
    """Sample until each state's RMS standard error is within `tolerance` · `scale` (output).

    A pilot design of `pilot` pairs measures the noise and how states share it. The states then play
    together, and the few that still miss the tolerance go on alone. Enumeration takes over where it is
    cheaper. `budget` caps the mean number of queries a state, at the cost of the tolerance.
    """
    if pilot is None:
        rare = min(game.draws_for_rare_rows(scale * tolerance), len(game.weights) * game.players, budget / 4)
        pilot = int(max(PILOT, min(10 * game.players, 384), FIRST // game.states, rare))
    pilot = max(LEAST * game.players, pilot)
    if game.players < 2 or exact_queries(game) <= max(4 * pilot, 2**14 // game.states):
        return exact(game, crew)
    crew.plan(60 * pilot * game.states)
    sampler = Sampler(game, scale, tolerance, rng, crew, budget * game.states)
    try:
        tally = sampler.start(pilot)
        if game.states > 1 and 1 < sampler.variance(tally.stack).max() < math.inf:
            tally = sampler.play_together(tally, pilot)
        sampler.play_alone(tally)
    except Enumerable:
        game.restore()
        return exact(game, crew)
    return Estimate.of_stack(game, tally.stack, sampler.queries)


class Enumerable(Exception):
    """Enumeration costs less than the designs that are still needed."""


@dataclass
class Tally:
    """Running means of some games' stacks (see `Regression`). Their variances fall as 1 / `worth`."""

    stack: Tensor
    worth: Tensor
    gain: float = GAIN

    def add(self, which: np.ndarray, pairs: int, stack: Tensor) -> None:
        self.worth[which] += (worth := pairs**self.gain)
        share = (worth / self.worth[which]).view(-1, 1, 1, 1)
        if which[-1] == len(which) - 1:  # the first states, as usual: nothing need be copied
            self.stack[: len(which)].lerp_(stack, share)
        else:
            self.stack[which] = self.stack[which].lerp_(stack, share)


class Sampler:
    """Plans designs and plays them, until errors are within the tolerance or `limit` queries are spent."""

    def __init__(
        self, game: Game, scale: Tensor, tolerance: float, rng: np.random.Generator, crew: Crew, limit: float
    ) -> None:
        self.game, self.rng, self.crew, self.limit, self.queries = game, rng, crew, limit, 0
        self.tolerance, unit = tolerance, scale * tolerance * math.sqrt(game.players * game.outputs)
        self.weight = (1 / unit).to(game.dtype).repeat(REPLICATES * game.players)
        self.everyone = np.arange(game.states)

    def variance(self, stack: Tensor) -> Tensor:
        """For each state, as a share of what is allowed."""
        return torch.linalg.vector_norm(stack[:, 1:].flatten(1) * self.weight, dim=1).square()

    def start(self, pairs: int) -> Tally:
        ((_, pairs, stack),) = self._play([(pairs, self.everyone)])
        return Tally(stack, stack.new_full((len(stack),), pairs**GAIN))

    def play_alone(self, tally: Tally) -> None:
        for attempt in itertools.count():
            if not (rungs := self._affordable(self._plan_alone(tally, attempt))):
                return
            for states, pairs, stack in self._play(rungs):
                tally.add(states, pairs, stack)

    def _plan_alone(self, tally: Tally, attempt: int = 0) -> list[Rung]:
        variance = self.variance(tally.stack)
        lack = (variance - 1) * (1 + MARGIN) + 0.02 * 2**attempt  # states that keep missing get ever more
        needs = (tally.worth * lack * (variance > 1)).cpu().numpy().astype(float)
        return ladder(needs, self.game.players, GAIN) if variance.isfinite().all() else []  # the caller reports NaN

    def play_together(self, tally: Tally, pilot: int) -> Tally:
        """Sample innovations in place of states (see `sharing`), for as long as that is cheaper."""
        lineage, innovations = self._share(tally, reorder=False)
        rungs, states = self._plan_together(lineage, innovations, tally, ROUGH_AIM), self.game.states
        if SAVED_BY_CARE * _cost(rungs) * self.game.effort > states**2 * (len(self.weight) + LINEAGE_EFFORT):
            second = max(min(SECOND_PILOT * _cost(rungs) / 2 / states, 1500), pilot)
            for cast, pairs, stack in self._play(self._affordable([(second, self.everyone)])):
                tally.add(cast, pairs, stack)
            if not tally.stack.isfinite().all():
                return tally
            lineage, innovations = self._share(tally, reorder=True)
            rungs = self._plan_together(lineage, innovations, tally)
        place, noise = np.argsort(lineage.order), self.variance(tally.stack) * tally.worth
        for _ in range(ROUNDS):
            for cast, pairs, stack in self._play([(pairs, lineage.order[cast]) for pairs, cast in rungs]):
                ready = lineage.complete(place[cast])
                innovations.add(ready, pairs, lineage.split(stack, place[cast], ready))
            joined = self.crew.map(lineage.join[place].mm, innovations.stack.flatten(1).split(COLUMNS, 1))
            stack = torch.cat(list(joined), 1).view_as(tally.stack)
            tally = Tally(stack, torch.maximum(tally.worth, (noise / self.variance(stack)).nan_to_num(0, 0)))
            alone = _cost(self._plan_alone(tally))
            rungs = self._plan_together(lineage, innovations, tally) if alone > self.queries / 30 else []
            if not 0 < _cost(rungs) < alone:
                break
        return tally

    def _share(self, tally: Tally, *, reorder: bool) -> tuple[Lineage, Tally]:
        errors, pairs = tally.stack[:, 1:].flatten(1) * self.weight, float(tally.worth[0]) ** (1 / GAIN)
        gram = sum(self.crew.map(lambda part: part @ part.T, errors.split(COLUMNS, 1)), errors.new_zeros(()))
        lineage = trace_lineage(gram, min(errors.shape[1], int(pairs * self.game.outputs)), reorder, self.crew.map)
        innovations = lineage.split(tally.stack[lineage.order], self.everyone, self.everyone)
        return lineage, Tally(innovations, tally.worth ** (SHARED_GAIN / GAIN), SHARED_GAIN)

    def _plan_together(self, lineage: Lineage, innovations: Tally, tally: Tally, aim: float = AIM) -> list[Rung]:
        reach, worth, seen = lineage.join.square(), innovations.worth, self.variance(tally.stack)[lineage.order]
        noise = self.variance(innovations.stack) * worth
        # Innovations are not quite independent: hold the model to the variance that is seen.
        calibration = ((reach @ (noise / worth) + 1e-30) / (seen + 1e-30)).clamp(1e-3, 1e3)
        allowed = calibration * torch.where(seen > 1, aim, max(aim, 1))
        needs = (plan_budgets(reach, noise, worth, allowed) - worth).cpu().numpy().astype(float)
        rungs = ladder(needs, self.game.players, SHARED_GAIN)
        return self._affordable([(pairs, lineage.cast(takers)) for pairs, takers in rungs])

    def _affordable(self, rungs: list[Rung]) -> list[Rung]:
        """The rungs, shrunk to what is left of the limit."""
        least, left = LEAST * self.game.players, self.limit - self.queries
        rungs = [(max(least, pairs), states) for pairs, states in rungs]
        cost = _cost(rungs)
        if min(cost, left) >= self.game.states * exact_queries(self.game):
            raise Enumerable
        if not min(cost, left) < self.game.states * MOST_QUERIES:
            raise RlshapError("The tolerance is out of reach for this policy: it is too small. Raise it.")
        if cost > left:
            rungs = [(pairs * left / cost, states) for pairs, states in rungs if pairs * left / cost >= least]
        self.crew.plan(1.05 * min(cost, left))
        return rungs if left > self.queries / 8 else []

    def _play(self, rungs: list[Rung]) -> Iterator[tuple[np.ndarray, int, Tensor]]:
        """Draw a design for each rung, or several if it is large. Gives its states, true size and stack."""
        most = max(LEAST * self.game.players, min(2**15, 2**20 // self.game.players))
        self.game.quicken(int(_cost(rungs)), self.tolerance, self.rng)
        designs = (
            (math.ceil(pairs / count), states, self.rng.spawn(1)[0])
            for pairs, states in rungs
            for count in [math.ceil(pairs / most)]
            for _ in range(count)
        )
        while group := list(itertools.islice(designs, 6)):  # a few at a time keeps threads busy and memory bounded
            fits = list(self.crew.map(lambda job: Regression(self.game, draw_design(self.game, job[0], job[2])), group))
            jobs = [(fit, states, 2 * fit.pairs) for fit, (_, states, _) in zip(fits, group, strict=True)]
            for (fit, states, each), stack in zip(jobs, self.crew.play(jobs, self.game), strict=True):  # type: ignore[arg-type]
                self.queries += each * len(states)
                yield states, fit.pairs, stack


def _cost(rungs: list[Rung]) -> float:
    return sum(2 * pairs * len(states) for pairs, states in rungs)
