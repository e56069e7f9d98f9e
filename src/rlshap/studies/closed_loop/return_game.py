"""The return as a game: the features outside a coalition are blinded, or the faults outside it are left unfixed."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlshap.execution.resources import Arrays
from rlshap.shapley.games import Game, PayoffFunction

PlayEpisodes = Callable[[np.ndarray, np.ndarray, str], Arrays]
"""Plays one episode per seed. It is given booleans (episode, player) for those outside the coalition, and a label."""


class Outcome(NamedTuple):
    episode_return: float
    length: float
    terminated: float


class Played(NamedTuple):
    """Every episode so far: its coalition, the index of its seed, and its payoffs."""

    masks: np.ndarray
    rows: np.ndarray
    payoffs: np.ndarray


class ReturnGame(Game):
    """The rows are episode seeds, and the two outputs are the return and the number of steps survived.

    The empty and the full coalition are measured on the first `n_end_seeds` seeds. A design draws from all seeds,
    so that each of its pairs has one to itself and its errors include the variation between episodes. No episode is
    played twice.
    """

    n_states = 1
    n_outputs = 2
    stratified = False
    queries_per_task = 2**30  # `play` spreads the episodes over workers by itself

    def __init__(self, play: PlayEpisodes, n_players: int, seeds: np.ndarray, n_end_seeds: int) -> None:
        self.play = play
        self.seeds = seeds
        self.n_end_seeds = n_end_seeds
        self.n_players = n_players
        self.weights = np.full(len(seeds), 1 / len(seeds))
        self._outcomes: dict[tuple[bytes, int], Outcome] = {}

    @property
    def n_episodes(self) -> int:
        return len(self._outcomes)

    @property
    def n_steps(self) -> int:
        return int(sum(outcome.length for outcome in self._outcomes.values()))

    def outcomes(self, masks: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """(query, field of Outcome)."""
        keys = [(mask.tobytes(), int(row)) for mask, row in zip(masks, rows, strict=True)]
        new = {key: index for index, key in enumerate(keys) if key not in self._outcomes}
        if new:
            indices = list(new.values())
            played = self.play(self.seeds[rows[indices]], ~masks[indices], "Playing coalitions")
            outcomes = map(Outcome, played["return"], played["length"], played["terminated"], strict=True)
            self._outcomes.update(zip(new, outcomes, strict=True))
        return np.array([self._outcomes[key] for key in keys], float)

    def on_first_seeds(self, masks: np.ndarray, n_seeds: int) -> np.ndarray:
        """Each coalition on each of the first seeds: (coalition, seed, field of Outcome)."""
        outcomes = self.outcomes(np.repeat(masks, n_seeds, axis=0), np.tile(np.arange(n_seeds), len(masks)))
        return outcomes.reshape(len(masks), n_seeds, -1)

    def ends(self, n_seeds: int | None = None) -> np.ndarray:
        """The empty and then the full coalition, as (coalition, seed, field of Outcome)."""
        return self.on_first_seeds(np.repeat([[False], [True]], self.n_players, axis=1), n_seeds or self.n_end_seeds)

    def played(self) -> Played:
        masks = np.array([np.frombuffer(mask, bool) for mask, _ in self._outcomes])
        rows = np.array([row for _, row in self._outcomes])
        return Played(masks, rows, np.array(list(self._outcomes.values()), float)[:, : self.n_outputs])

    def payoff_function(self, masks: np.ndarray, rows: np.ndarray) -> PayoffFunction:
        return lambda states: torch.from_numpy(self.outcomes(masks, rows)[None, :, : self.n_outputs])

    def row_totals(self, states: np.ndarray, rows: np.ndarray) -> Tensor:
        """Each seed's own total would take two more episodes, so the mean stands in for it."""
        return self.totals()[:, None].repeat(1, len(rows), 1)

    def totals(self) -> Tensor:
        empty, full = self.ends().mean(1)[:, : self.n_outputs]
        return torch.from_numpy(full - empty)[None]
