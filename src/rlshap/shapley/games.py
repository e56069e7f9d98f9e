"""What the estimators play: a batch of games that share their players and their rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

Play = Callable[[np.ndarray], Tensor]
"""Maps the indices of some states to payoffs of shape (state, query, output)."""


class Game(ABC):
    """One game a state: v(S) = Σ_row weight(row) · payoff(state, S, row), with several outputs.

    A row is a background observation, or an episode's seed. Sampling is stratified by runs of
    consecutive rows, so it pays to order them such that neighbours are alike.
    """

    states: int
    players: int
    outputs: int
    weights: np.ndarray
    device = torch.device("cpu")
    dtype = torch.float64
    effort = 50_000  # roughly what a query costs, in multiplications
    room = 2**16  # queries in a unit of work on a CPU
    stratified = True  # False where no row resembles its neighbours: there is then one stratum

    @abstractmethod
    def prepare(self, masks: np.ndarray, rows: np.ndarray) -> Play:
        """Fix the queries: coalition `masks[i]` (query, player) is played on row `rows[i]`."""

    def quicken(self, queries: int, tolerance: float, rng: np.random.Generator) -> None:  # noqa: B027
        """Make payoffs cheaper, if so many queries repay that. The difference is far below the tolerance."""

    def restore(self) -> None:  # noqa: B027
        """Undo `quicken`."""

    def draws_for_rare_rows(self, allowed: Tensor) -> int:
        """How many rows a sample needs, not to miss rare ones that matter beside the error `allowed` (output)."""
        return 0

    def gaps(self, states: np.ndarray, rows: np.ndarray) -> Tensor:
        """Payoff of all players minus that of none, on each of these rows: (state, row, output)."""
        everyone = np.ones((len(rows), self.players), bool)
        return self.prepare(everyone, rows)(states) - self.prepare(~everyone, rows)(states)

    def totals(self) -> Tensor:
        """v(all) − v(none), which the Shapley values add up to: (state, output)."""
        ends = np.repeat([[True], [False]], self.players, axis=1)
        payoffs = Averaged(self).prepare(ends, np.zeros(2, int))(np.arange(self.states))
        return payoffs[:, 0] - payoffs[:, 1]


class Averaged(Game):
    """The same games with a single row, on which every coalition meets every original row."""

    QUERIES = 2**16

    def __init__(self, game: Game) -> None:
        self.game, self.weights, self.device = game, np.ones(1), game.device
        self.states, self.players, self.outputs = game.states, game.players, game.outputs

    def prepare(self, masks: np.ndarray, rows: np.ndarray) -> Play:
        weights = torch.as_tensor(self.game.weights, device=self.device)
        step = max(1, self.QUERIES // len(weights))

        def block(some: np.ndarray, states: np.ndarray) -> Tensor:
            crossed = np.repeat(some, len(weights), axis=0), np.tile(np.arange(len(weights)), len(some))
            play = self.game.prepare(*crossed)
            parts = np.array_split(states, min(len(states), -(-len(states) * len(crossed[1]) // self.QUERIES)))
            return torch.cat([weights @ play(part).unflatten(1, (len(some), -1)).double() for part in parts])

        return lambda states: torch.cat([block(masks[i : i + step], states) for i in range(0, len(masks), step)], 1)

    def gaps(self, states: np.ndarray, rows: np.ndarray) -> Tensor:
        return self.totals()[states, None].expand(-1, len(rows), -1)

    def totals(self) -> Tensor:
        return self.game.totals()
