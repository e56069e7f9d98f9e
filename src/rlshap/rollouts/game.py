"""The return as a game: a coalition sees its features, and is blinded to all others for the whole episode."""

import numpy as np
import torch
from torch import Tensor

from rlshap.agent import Agent
from rlshap.rollouts.loop import Blindfold
from rlshap.rollouts.play import play
from rlshap.shapley.games import Game, Play


class ReturnGame(Game):
    """Rows are seeds, and the outputs are the return and the survival time. Every episode is played once.

    `ends` seeds measure the empty and the full coalition; a design draws from all seeds, so that each of its
    pairs has one to itself and its errors include those between episodes.
    """

    states, outputs, stratified, room = 1, 2, False, 2**30

    def __init__(self, agent: Agent, fold: Blindfold, seeds: np.ndarray, ends: int, policy: str) -> None:
        self.agent, self.fold, self.seeds, self.ends, self.policy = agent, fold, seeds, ends, policy
        self.players, self.weights = len(fold.groups), np.full(len(seeds), 1 / len(seeds))
        self.played: dict[tuple[bytes, int], tuple[float, float]] = {}

    @property
    def steps(self) -> int:
        return int(sum(length for _, length in self.played.values()))

    def payoffs(self, masks: np.ndarray, rows: np.ndarray) -> np.ndarray:
        keys = [(mask.tobytes(), int(row)) for mask, row in zip(masks, rows, strict=True)]
        new = list({key: index for index, key in enumerate(keys) if key not in self.played}.values())
        if new:
            result = play(
                self.agent,
                self.seeds[rows[new]],
                ~masks[new],
                self.fold,
                policy=self.policy,
                label="Playing coalitions",
            )
            self.played.update(
                zip([keys[i] for i in new], zip(result["return"], result["length"], strict=True), strict=True)
            )
        return np.array([self.played[key] for key in keys], float)

    def crossed(self, masks: np.ndarray, rows: int) -> np.ndarray:
        """Each coalition on each of the first seeds: (coalition, seed, output)."""
        return self.payoffs(np.repeat(masks, rows, axis=0), np.tile(np.arange(rows), len(masks))).reshape(
            len(masks), rows, -1
        )

    def extremes(self) -> np.ndarray:
        return self.crossed(np.repeat([[False], [True]], self.players, axis=1), self.ends)

    def record(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Masks, rows and payoffs of everything played."""
        masks = np.array([np.frombuffer(mask, bool) for mask, _ in self.played])
        return masks, np.array([row for _, row in self.played]), np.array(list(self.played.values()), float)

    def prepare(self, masks: np.ndarray, rows: np.ndarray) -> Play:
        return lambda states: torch.from_numpy(self.payoffs(masks, rows))[None]

    def gaps(self, states: np.ndarray, rows: np.ndarray) -> Tensor:
        return self.totals()[:, None].repeat(1, len(rows), 1)

    def totals(self) -> Tensor:
        return torch.from_numpy(np.diff(self.extremes().mean(1), axis=0))
