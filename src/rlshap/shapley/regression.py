"""One design's estimate: a weighted regression for each stratum, as matrices that serve every state."""

import numpy as np
import torch
from torch import Tensor

from rlshap.shapley.design import REPLICATES, Design
from rlshap.shapley.games import Game


class Regression:
    """Estimates φ − mean(φ), the part of the Shapley values that efficiency leaves open.

    For a pair (S, S̄) on row r, y = (payoff(S) − payoff(S̄)) / 2 − (|S|/d − 1/2) · gap(r) is regressed on
    1_S − |S|/d with the Shapley kernel as weights (Lundberg and Lee 2017, Theorem 2). On drawn coalitions
    a regression has a bias of order 1/pairs, which more strata do not average out. It is removed by
    using the fit only as a control variate for each pair, with that pair left out.

    Calling it gives a *stack* (state, 1 + REPLICATES, player, output): the estimate, then error replicates.
    A replicate adds up the signed influence of some pairs' residuals, so the squares of all replicates
    add up to the variance, and any linear map of a stack carries its errors along, correlations included.
    """

    def __init__(self, game: Game, design: Design) -> None:
        self.game, self.pairs, self.shape = game, design.rows.size, design.rows.shape
        masks, rows, players = design.masks.reshape(-1, game.players), design.rows.ravel(), game.players
        self.play = game.prepare(np.concatenate([masks, ~masks]), np.tile(rows, 2))

        def put(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, device=game.device, dtype=game.dtype if array.dtype.kind != "i" else None)

        drawn = np.bincount(rows) > 0
        self.rows, self.row_of_pair = np.flatnonzero(drawn), put(drawn.cumsum()[rows] - 1)
        size = design.masks[0].sum(1, keepdims=True)
        spread = design.kernel[:, None] * size * (players - size) / players  # of the expected Gram matrix
        centred = put(design.masks) - put(size / players)
        weighted = centred * put(design.kernel[:, None] * (players - 1) / spread.sum())  # now it is the identity
        # Adding the constant direction, which no centred mask has, makes the Gram matrix invertible.
        solve = weighted @ torch.linalg.inv(centred.mT @ weighted + 1 / players)
        leverage = (solve * centred).sum(2, keepdim=True).clamp_(max=0.99)
        debias = (weighted * leverage - solve * put(spread / spread.sum())) * (
            put(design.chance[:, None]) / (1 - leverage)
        )
        mass = put(design.mass[:, None, None])
        influence = solve * (mass * put(design.sign[..., None]) / (1 - leverage).sqrt())
        members, filled = _by_replicate(design.replicate.ravel())
        self.members = put(members)
        self.tilt, self.centred, self.solve = (
            put(np.tile(1 - 2 * size / players, (len(mass), 1))[..., None]),
            centred,
            solve.mT,
        )
        self.influence = (influence.flatten(0, 1)[self.members] * put(filled[..., None])).mT
        self.mass, self.debias = mass.view(-1), (debias * mass).flatten(0, 1).T
        self.sizes = None if game.stratified else put((size == np.arange(1, (players + 1) // 2)).astype(float))

    def __call__(self, states: np.ndarray) -> Tensor:
        payoffs = self.play(states).transpose(0, 1)
        y = self.game.gaps(states, self.rows).transpose(0, 1).index_select(0, self.row_of_pair).mul_(self.tilt)
        y = y.add_(payoffs[: self.pairs]).sub_(payoffs[self.pairs :]).reshape(*self.shape, -1)
        if self.sizes is not None:  # what depends on the size alone, as in a fragile return, favours no player
            y -= self.sizes @ ((self.sizes / self.sizes.sum(0)).T @ (y - self.centred @ (self.solve @ y)))
        slopes = self.solve @ y
        residuals = y.baddbmm_(self.centred, slopes, alpha=-1).flatten(0, 1)
        values = torch.tensordot(self.mass, slopes, 1).addmm_(self.debias, residuals)
        errors = self.influence @ residuals.index_select(0, self.members.view(-1)).unflatten(0, self.members.shape)
        return torch.cat([values[None], errors]).mul_(0.5).unflatten(2, (len(states), -1)).permute(2, 0, 1, 3)


def _by_replicate(replicate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each replicate's pairs, padded to equal length, and which entries are not padding."""
    counts = np.bincount(replicate, minlength=REPLICATES)
    filled = np.arange(counts.max()) < counts[:, None]
    members = np.zeros(filled.shape, int)
    members[filled] = np.argsort(replicate.astype(np.uint8), kind="stable")
    return members, filled
