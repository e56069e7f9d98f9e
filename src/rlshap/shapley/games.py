"""What the estimators see: a batch of games, one per state, that share their players and their rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from math import ceil

import numpy as np
import torch
from torch import Tensor

PayoffFunction = Callable[[np.ndarray], Tensor]
"""Maps the indices of some states to their payoffs for a fixed list of queries: (state, query, output)."""


class Game(ABC):
    """One game per state, v(S) = Σ_row weight(row) · payoff(state, S, row), with several outputs at once.

    A row is a background observation, or the seed of an episode. Strata are runs of consecutive rows, so it pays
    to order the rows such that neighbours are alike.
    """

    n_states: int
    n_players: int
    n_outputs: int
    weights: np.ndarray
    """One per row. They add up to 1."""
    device = torch.device("cpu")
    dtype = torch.float64
    query_cost = 50_000
    """Roughly how many multiplications a query takes."""
    queries_per_task = 2**16
    """How many queries one thread of a CPU should take at a time."""
    stratified = True
    """False if the rows are mere random seeds, and the payoffs are noisy whatever the coalition is.

    All rows then form one stratum, the sizes get pairs as if they were equally noisy (see `draw_design`), and what
    the size alone does to the payoff is removed before the regression (see `Regression`).
    """

    @abstractmethod
    def payoff_function(self, masks: np.ndarray, rows: np.ndarray) -> PayoffFunction:
        """Fix a list of queries: query i is the coalition `masks[i]` on the row with the index `rows[i]`."""

    def row_totals(self, states: np.ndarray, rows: np.ndarray) -> Tensor:
        """payoff(all players) − payoff(no player) on each of these rows: (state, row, output).

        It only serves to lower the variance, so a game may return an approximation.
        """
        everyone = np.ones((len(rows), self.n_players), bool)
        return self.payoff_function(everyone, rows)(states) - self.payoff_function(~everyone, rows)(states)

    def totals(self) -> Tensor:
        """v(all players) − v(no player), which the Shapley values add up to: (state, output)."""
        ends = np.repeat([[True], [False]], self.n_players, axis=1)
        payoffs = Averaged(self).payoff_function(ends, np.zeros(2, int))(np.arange(self.n_states))
        return payoffs[:, 0] - payoffs[:, 1]

    def rare_rows(self) -> np.ndarray:
        """The indices of rows so unusual that a sample would probably miss them, and still look precise."""
        return np.arange(0)

    def draws_to_meet_outliers(self, rows: np.ndarray, allowed_error: Tensor) -> int:
        """How large a pilot must be so that it does not miss the unusual ones among these rows.

        Outputs that vary by less than `allowed_error` (output) are of no concern.
        """
        return 0

    def use_cheaper_model(self, n_queries: int, tolerance: float, rng: np.random.Generator) -> None:  # noqa: B027
        """Make payoffs cheaper if so many queries repay that. They must change by far less than the tolerance."""

    def use_rounded_model(self) -> bool:
        """Make payoffs cheaper by multiplying with fewer bits, and return whether that was possible."""
        return False

    def use_unrounded_model(self) -> None:  # noqa: B027
        """Undo `use_rounded_model`."""

    def use_exact_model(self) -> None:  # noqa: B027
        """Undo both `use_cheaper_model` and `use_rounded_model`."""


class Averaged(Game):
    """The same games with a single row, whose payoff is v(S) itself: each coalition meets every original row.

    The means are always in float64, and callers count the cost in the original game's queries.
    """

    QUERIES_AT_ONCE = 2**16

    def __init__(self, game: Game) -> None:
        self.game = game
        self.n_states = game.n_states
        self.n_players = game.n_players
        self.n_outputs = game.n_outputs
        self.weights = np.ones(1)
        self.device = game.device

    def payoff_function(self, masks: np.ndarray, rows: np.ndarray) -> PayoffFunction:
        step = max(1, self.QUERIES_AT_ONCE // len(self.game.weights))

        def payoffs(states: np.ndarray) -> Tensor:
            return torch.cat([self._means(masks[i : i + step], states) for i in range(0, len(masks), step)], dim=1)

        return payoffs

    def _means(self, masks: np.ndarray, states: np.ndarray) -> Tensor:
        """v(S) for each of these coalitions: (state, coalition, output)."""
        weights = torch.as_tensor(self.game.weights, device=self.device)
        every_row = np.tile(np.arange(len(weights)), len(masks))
        payoffs = self.game.payoff_function(np.repeat(masks, len(weights), axis=0), every_row)
        n_chunks = min(len(states), ceil(len(states) * len(every_row) / self.QUERIES_AT_ONCE))
        chunks = np.array_split(states, n_chunks)
        return torch.cat([weights @ payoffs(chunk).unflatten(1, (len(masks), -1)).double() for chunk in chunks])

    def row_totals(self, states: np.ndarray, rows: np.ndarray) -> Tensor:
        return self.totals()[states, None].expand(-1, len(rows), -1)

    def totals(self) -> Tensor:
        return self.game.totals()


class RowSubset(Game):
    """The same games over some of their rows, which have the share `mass` of the original weight."""

    def __init__(self, game: Game, rows: np.ndarray, *, may_prune: bool) -> None:
        self.game = game
        self.may_prune = may_prune
        self.stratified = game.stratified
        self.rows = rows
        self.mass = float(game.weights[rows].sum())
        self.n_states = game.n_states
        self.n_players = game.n_players
        self.n_outputs = game.n_outputs
        self.weights = game.weights[rows] / self.mass
        self.device = game.device
        self.dtype = game.dtype
        self.query_cost = game.query_cost
        self.queries_per_task = game.queries_per_task

    def payoff_function(self, masks: np.ndarray, rows: np.ndarray) -> PayoffFunction:
        return self.game.payoff_function(masks, self.rows[rows])

    def row_totals(self, states: np.ndarray, rows: np.ndarray) -> Tensor:
        return self.game.row_totals(states, self.rows[rows])

    def draws_to_meet_outliers(self, rows: np.ndarray, allowed_error: Tensor) -> int:
        return self.game.draws_to_meet_outliers(self.rows[rows], allowed_error)

    def use_cheaper_model(self, n_queries: int, tolerance: float, rng: np.random.Generator) -> None:
        if self.may_prune:
            self.game.use_cheaper_model(n_queries, tolerance * self.mass, rng)

    def use_rounded_model(self) -> bool:
        return self.may_prune and self.game.use_rounded_model()

    def use_unrounded_model(self) -> None:
        self.game.use_unrounded_model()

    def use_exact_model(self) -> None:
        self.game.use_exact_model()
