"""Shapley values sampled to a tolerance: one budget, spread over coalitions, rows and states."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from rlshap.errors import RlshapError
from rlshap.shapley.design import draw_design
from rlshap.shapley.estimate import MOST_QUERIES, Crew, Estimate, exact, exact_queries
from rlshap.shapley.games import Game
from rlshap.shapley.regression import Regression
from rlshap.shapley.sharing import plan_budgets, trace_lineage

RUNG = 1.6  # ratio between the budgets that states are rounded to
GAIN = 1.1  # a design of n pairs is worth n ** GAIN, because more pairs buy finer strata
AIM = 0.92  # of the allowed variance, so that few states need a further round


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

    A pilot design of `pilot` pairs measures the noise and how states share it. Further designs are played
    by those states that need them. Enumeration takes over where it is cheaper. `budget` caps the mean
    number of queries a state, at the cost of the tolerance.
    """
    pilot = max(5 * game.players, pilot or max(384, 2048 // game.states))
    if game.players < 2 or exact_queries(game) <= max(4 * pilot, 2**14 // game.states):
        return exact(game, crew)
    crew.plan(40 * pilot * game.states)
    tally = Tally(game, scale, pilot, rng, crew)
    while (tally.variance(tally.stack) > tolerance**2).any():
        left = budget * game.states - tally.queries
        rungs = tally.plan(tolerance**2, left)
        if not rungs:
            break
        if (cost := tally.cost(rungs)) >= game.states * exact_queries(game):
            return exact(game, crew)
        crew.plan(cost)
        tally.play(rungs)
    return Estimate.of_stack(game, tally.stack[np.argsort(tally.lineage.order)], tally.queries)


Rung = tuple[int, np.ndarray]
"""The size of a design in pairs, and the innovations that it is for."""


class Tally:
    """The estimate so far, with states in their lineage's order. `worth` is what each innovation has had."""

    def __init__(self, game: Game, scale: Tensor, pilot: int, rng: np.random.Generator, crew: Crew) -> None:
        self.game, self.quick, self.pilot, self.rng, self.crew, self.queries = (
            game,
            game.quickened(rng),
            pilot,
            rng,
            crew,
            0,
        )
        self.rounds = 0
        self.unit = (scale * math.sqrt(game.players * game.outputs)).to(game.dtype)
        ((pairs, stack),) = self._stacks([(pilot, np.arange(game.states))])
        self.lineage = trace_lineage((stack[:, 1:] / self.unit).flatten(1))
        self.stack = stack[self.lineage.order]
        self.innovations = _combine(self.lineage.split, self.stack)
        self.worth = torch.full_like(self.lineage.split[0], pairs**GAIN)

    def variance(self, stack: Tensor) -> Tensor:
        return stack[:, 1:].square().sum((1, 2)) @ self.unit**-2

    def plan(self, target: float, left: float) -> list[Rung]:
        """The designs that bring every state to the target variance, or as near as `left` queries can."""
        self.rounds += 1
        aim = AIM * 0.9 ** max(0, self.rounds - 4)  # states that keep missing are given ever more room
        reach, current = self.lineage.join.square(), self.variance(self.stack)
        noise = self.variance(self.innovations) * self.worth
        # Innovations are not quite independent: hold the model to the variance that is seen.
        calibration = ((reach @ (noise / self.worth) + 1e-30) / (current + 1e-30)).clamp(1e-3, 1e3)
        target = max(target, float(current.mean()) * self.queries / max(left, 1) / 8)
        while (current > target).any() and left > self.queries / 8:
            allowed = torch.where(current > target, aim * target, target) * calibration
            needs = (plan_budgets(reach, noise, self.worth, allowed) - self.worth).cpu().numpy().astype(float)
            if not needs.any():
                needs[(current > target).cpu().numpy()] = self.pilot
            if not (pairs := needs.mean() ** (1 / GAIN)) < MOST_QUERIES:
                raise RlshapError("The tolerance is out of reach for this policy: it is too small. Raise it.")
            if (
                pairs * self.game.states > 2 * min(left, self.game.states * exact_queries(self.game))
                and left < math.inf
            ):
                target *= 2
                continue
            rungs = list(self._ladder(needs))
            if (cost := self.cost(rungs)) <= left:
                return rungs
            target *= max(1.05, math.sqrt(cost / left))
        return []

    def _ladder(self, needs: np.ndarray) -> Iterator[Rung]:
        """Designs such that each innovation gets about its need from those that it takes part in."""
        least = max(5 * self.game.players, self.pilot // 2)
        most = max(self.pilot, min(2**15, 2**20 // self.game.players))
        levels, rest = [], needs[needs > 0]
        while len(rest):
            floor = min(rest.max() / RUNG, rest.max() - least**GAIN)
            levels.append((max(floor, 0), float(np.quantile(rest[rest > floor], 0.75))))
            rest = rest[rest <= floor]
        reached = 0.0
        for floor, level in reversed(levels):
            designs = math.ceil((level - reached) / most**GAIN)
            if designs > 0:
                pairs = max(least, math.ceil(((level - reached) / designs) ** (1 / GAIN)))
                reached += designs * pairs**GAIN
                yield from [(pairs, np.flatnonzero(needs > floor))] * designs

    def _cast(self, takers: np.ndarray) -> np.ndarray:
        return np.union1d(takers, self.lineage.parents[takers])

    def cost(self, rungs: list[Rung]) -> int:
        return sum(2 * pairs * len(self._cast(takers)) for pairs, takers in rungs)

    def play(self, rungs: list[Rung]) -> None:
        casts = [self._cast(takers) for _, takers in rungs]
        orders = [(pairs, self.lineage.order[cast]) for (pairs, _), cast in zip(rungs, casts, strict=True)]
        for cast, (pairs, stack) in zip(casts, self._stacks(orders), strict=True):
            ready = cast[np.isin(self.lineage.parents[cast], cast).all(1)]  # the takers, and some for free
            self.worth[ready] += pairs**GAIN
            news = _combine(self.lineage.split[ready][:, cast], stack).sub_(self.innovations[ready])
            self.innovations[ready] += news.mul_((pairs**GAIN / self.worth[ready]).view(-1, 1, 1, 1))
        self.stack = _combine(self.lineage.join, self.innovations)

    def _stacks(self, orders: list[tuple[int, np.ndarray]]) -> Iterator[tuple[int, Tensor]]:
        """Draw a design for each (pairs, states), and give its true number of pairs and its stack."""

        def draw(job: tuple[int, np.random.Generator]) -> Regression:
            return Regression(self.quick, draw_design(self.quick, *job))

        for start in range(0, len(orders), 6):  # a few at a time keeps threads busy and memory bounded
            group = orders[start : start + 6]
            fits = list(
                self.crew.map(draw, list(zip([pairs for pairs, _ in group], self.rng.spawn(len(group)), strict=True)))
            )
            jobs = [(fit, states, 2 * fit.pairs) for fit, (_, states) in zip(fits, group, strict=True)]
            self.queries += sum(len(states) * each for _, states, each in jobs)
            yield from zip([fit.pairs for fit in fits], self.crew.play(jobs, self.game), strict=True)  # type: ignore[arg-type]


def _combine(matrix: Tensor, stack: Tensor) -> Tensor:
    return (matrix @ stack.flatten(1)).unflatten(1, stack.shape[1:])
