"""Shapley values of a batch of games by enumeration, or by the paper's plain KernelSHAP."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rlshap.errors import RlshapError
from rlshap.execution.resources import Spread
from rlshap.shapley.design import draw_design
from rlshap.shapley.games import Averaged, Game
from rlshap.shapley.regression import Regression

MOST_EXACT_PLAYERS = 20
MOST_QUERIES = 10**10  # for one state


@dataclass(frozen=True)
class Estimate:
    """`values` (state, player, output), and `errors` (state, replicate, player, output).

    The squares of the replicates add up to the variance. `queries` counts payoffs.
    """

    values: Tensor
    errors: Tensor
    queries: int
    exact: bool

    @property
    def stderr(self) -> Tensor:
        return self.errors.square().sum(1).sqrt()

    @classmethod
    def of_stack(cls, game: Game, stack: Tensor, queries: int) -> "Estimate":
        """Adds the equal share of the total that makes a regression's values efficient."""
        centred = stack[:, 0].double()
        values = centred + (game.totals().double() - centred.sum(1))[:, None] / game.players
        return cls(values, stack[:, 1:], queries, False)


@dataclass
class Crew:
    """Does the units of work, perhaps on threads, and tells `report` what share of the plan is done."""

    map: Spread = map
    report: Callable[[float], None] = lambda share: None
    done: float = 0
    planned: float = 1

    def plan(self, queries: float) -> None:
        self.planned = self.done + queries

    def play(self, jobs: list[tuple[Callable[[np.ndarray], Tensor], np.ndarray, int]], game: Game) -> Iterator[Tensor]:
        """`play(states)` for each job (play, states, queries a state).

        How states are split into units depends on the device, but never on the number of threads.
        """
        room = game.room if game.device.type == "cpu" else 2**23
        splits = [np.array_split(states, min(len(states), -(-len(states) * each // room))) for _, states, each in jobs]
        units = [(job[0], part) for job, parts in zip(jobs, splits, strict=True) for part in parts]
        results = iter(self.map(lambda unit: unit[0](unit[1]), units))
        for (_, _, each), parts in zip(jobs, splits, strict=True):
            pieces = []
            for part in parts:
                pieces.append(next(results))
                self.done += each * len(part)
                self.report(min(1, self.done / self.planned))
            yield torch.cat(pieces)


def all_coalitions(players: int) -> np.ndarray:
    return (np.arange(2**players)[:, None] >> np.arange(players) & 1).astype(bool)


def shapley_matrix(masks: np.ndarray) -> np.ndarray:
    """(player, coalition): maps the payoffs of all coalitions to the Shapley values."""
    players, size = masks.shape[1], masks.sum(1, keepdims=True)
    weight = np.array([1 / (players * math.comb(players - 1, others)) for others in range(players)] + [0])
    return np.where(masks, weight[size - 1], -weight[size]).T


def exact_queries(game: Game) -> float:
    return 2**game.players * len(game.weights) if game.players <= MOST_EXACT_PLAYERS else math.inf


def exact(game: Game, crew: Crew) -> Estimate:
    """Eq. 1 of the paper: every coalition against every row."""
    players, queries = game.players, exact_queries(game)
    if queries > MOST_QUERIES:
        raise RlshapError(
            f"Exact values for {players} features and {len(game.weights):,} rows are out of reach (at most "
            f"{MOST_EXACT_PLAYERS} features and {MOST_QUERIES:.0e} evaluations a state). Sample to a tolerance."
        )
    masks = all_coalitions(players)
    matrix = torch.as_tensor(shapley_matrix(masks), device=game.device)
    play = Averaged(game).prepare(masks, np.zeros(len(masks), int))
    crew.plan(game.states * queries)
    (values,) = crew.play([(lambda states: matrix @ play(states), np.arange(game.states), int(queries))], game)
    values += (game.totals() - values.sum(1))[:, None] * _shares(values)  # what float32 rounding left over
    return Estimate(values, torch.zeros_like(values)[:, None], game.states * int(queries), True)


def _shares(values: Tensor) -> Tensor:
    return values.abs() / values.abs().sum(1, keepdim=True).clamp(min=1e-300)


def kernel_shap(game: Game, rng: np.random.Generator, crew: Crew) -> Estimate:
    """The paper's KernelSHAP: 2d + 2048 coalitions, each against every row."""
    pairs = game.players + 1024
    if 2**game.players <= 2 * pairs + 2:
        return exact(game, crew)
    averaged = Averaged(game)
    fit = Regression(averaged, draw_design(averaged, max(pairs, 4 * game.players), rng))
    queries = 2 * fit.pairs * len(game.weights)
    crew.plan(game.states * queries)
    (stack,) = crew.play([(fit, np.arange(game.states), queries)], game)
    return Estimate.of_stack(game, stack, game.states * queries)
