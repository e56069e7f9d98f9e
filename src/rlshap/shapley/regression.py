"""From the payoffs of one design to an estimate, by one weighted regression per stratum.

The Shapley values are the slopes of a regression of v(S) on the players in S, weighted by the Shapley kernel
(Lundberg and Lee 2017, Theorem 2). Their sum is known exactly, so only φ − mean(φ) is estimated here, and
`Estimate.adding_up_to` restores the rest. For a pair (S, S̄) on row r, with d players, the regression is

    y = (payoff(S, r) − payoff(S̄, r)) / 2 − (|S|/d − 1/2) · total(r)    on    x = 1_S − |S|/d,

where total(r) = payoff(all, r) − payoff(none, r). In an additive game y = x · φ exactly. Taking the difference
within a pair also removes every interaction of two players, so only higher ones leave residuals.

With weights w that are scaled so that E[Σ w x xᵀ] is the identity on centred vectors, and G = Σ w x xᵀ:

    slopes      β = Σ_i a_i y_i,  with  a_i = G⁻¹ w_i x_i
    leverage    h_i = x_i · a_i
    residual    e_i = y_i − x_i · β

On drawn coalitions β has a bias of order 1/pairs, which averaging over strata would not remove. The plain sum
Σ w_i x_i y_i has no bias but far more variance. So the fit is used only as a control variate for that sum, and for
each pair it is the fit β₋ᵢ that leaves this pair out, and so is independent of it:

    estimate    Σ_i [ c_i β₋ᵢ + w_i x_i (y_i − x_i · β₋ᵢ) ],

where c_i is the pair's share of the trace of G, so that Σ c_i = 1. The usual leave-one-out identities are
β₋ᵢ = β − a_i e_i / (1 − h_i) and y_i − x_i · β₋ᵢ = e_i / (1 − h_i). With them, and with Σ w_i x_i e_i = 0, this is

    estimate    β + Σ_i u_i (h_i w_i x_i − c_i a_i) e_i / (1 − h_i).

The added factor u_i is `Design.unsampled_share`, because a size that is enumerated causes no bias. Each error
replicate is Σ ± a_i e_i / √(1 − h_i) over its own pairs, as in a wild bootstrap.

The estimate is exactly unbiased for independent draws (u = 1) and for enumeration (u = 0). In between, u_i only
interpolates, and the step below is an approximation too. The tests bound what bias is left.

In a game that is not `stratified`, such as an agent's return with some sensors blinded, the payoff may collapse as
soon as any few players are missing. That depends on the size alone and favours no player, but it would be noise in
the regression. So the mean residual of each size is first subtracted from y.

None of these matrices depends on the state. They are computed once per design, and then serve all states.
"""

import numpy as np
import torch
from torch import Tensor

from rlshap.shapley.design import Design
from rlshap.shapley.estimate import Estimate
from rlshap.shapley.games import Game
from rlshap.shapley.tuning import TUNING

MOST_LEVERAGE = 0.99  # a pair that alone decides a slope has h = 1, and would divide by zero


class Regression:
    """Calling it with the indices of some states evaluates the design for them, and estimates φ − mean(φ)."""

    def __init__(self, game: Game, design: Design) -> None:
        self.game = game
        self.n_pairs = design.n_pairs
        n_players = game.n_players
        masks = design.masks.reshape(-1, n_players)
        rows = design.rows.ravel()
        self._payoffs = game.payoff_function(np.concatenate([masks, ~masks]), np.tile(rows, 2))
        is_used = np.bincount(rows) > 0
        self._used_rows = np.flatnonzero(is_used)
        self._used_row_of_pair = self._tensor(is_used.cumsum()[rows] - 1)

        # Arrays are (stratum, pair, player) here, or broadcast to that. The letters are those of the equations above.
        size = design.masks[0].sum(1, keepdims=True)
        gram_trace = design.kernel_weight[:, None] * size * (n_players - size) / n_players
        x = self._tensor(design.masks) - self._tensor(size / n_players)
        wx = x * self._tensor(design.kernel_weight[:, None] * (n_players - 1) / gram_trace.sum())
        # No centred x has a part along the constant vector. Adding that direction makes G invertible.
        a = wx @ torch.linalg.inv(x.mT @ wx + 1 / n_players)
        h = (a * x).sum(2, keepdim=True).clamp_(max=MOST_LEVERAGE)
        c = self._tensor(gram_trace / gram_trace.sum())
        u = self._tensor(design.unsampled_share[:, None])
        mass = self._tensor(design.stratum_mass[:, None, None])

        self._x = x
        self._slope_weights = a.mT
        self._stratum_mass = mass.view(-1)
        self._total_factor = self._tensor(np.tile(1 - 2 * size / n_players, (len(mass), 1)))
        correction_per_residual = (wx * h - a * c) * (u / (1 - h))
        self._bias_correction = (correction_per_residual * mass).flatten(0, 1).T  # (player, stratum × pair)

        error_per_residual = a * (mass * self._tensor(design.replicate_factor[..., None]) / (1 - h).sqrt())
        members, is_real = _pairs_by_replicate(design.replicate.ravel())
        self._replicate_members = self._tensor(members)
        self._replicate_weights = (
            error_per_residual.flatten(0, 1)[self._replicate_members] * self._tensor(is_real[..., None])
        ).mT
        self._size_indicators = None
        if not game.stratified:  # the size d/2 is left out, because swapping its two sides makes its mean zero
            self._size_indicators = self._tensor(size == np.arange(1, (n_players + 1) // 2))

    def _tensor(self, array: np.ndarray) -> Tensor:
        """Indices stay integers. Everything else gets the game's float type."""
        dtype = None if array.dtype.kind == "i" else self.game.dtype
        return torch.as_tensor(array, device=self.game.device, dtype=dtype)

    def __call__(self, states: np.ndarray) -> Estimate:
        # All states and outputs are columns of one matrix. Operations are in place, to save copies.
        y = self._responses(states)
        slopes = self._slope_weights @ y
        residuals = y.baddbmm_(self._x, slopes, alpha=-1).flatten(0, 1)
        values = torch.tensordot(self._stratum_mass, slopes, 1).addmm_(self._bias_correction, residuals)
        members = self._replicate_members
        errors = self._replicate_weights @ residuals.index_select(0, members.view(-1)).unflatten(0, members.shape)

        # `_responses` gives 2y. The columns become (state, output) again, with the states first.
        values = values.mul_(0.5).unflatten(1, (len(states), -1)).permute(1, 0, 2)
        errors = errors.mul_(0.5).unflatten(2, (len(states), -1)).permute(2, 0, 1, 3)
        return Estimate(values, errors)

    def _responses(self, states: np.ndarray) -> Tensor:
        """2y, with the shape (stratum, pair, state × output)."""
        payoffs = self._payoffs(states)
        differences = payoffs[:, : self.n_pairs] - payoffs[:, self.n_pairs :]  # while the memory is still contiguous
        totals = self.game.row_totals(states, self._used_rows).transpose(0, 1).index_select(0, self._used_row_of_pair)
        y = totals.mul_(self._total_factor[..., None]).add_(differences.transpose(0, 1))
        y = y.reshape(*self._x.shape[:2], -1)
        if (indicators := self._size_indicators) is not None:
            residuals = y - self._x @ (self._slope_weights @ y)
            y -= indicators @ ((indicators / indicators.sum(0)).T @ residuals)
        return y


def _pairs_by_replicate(replicate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of each replicate, padded to equal length (replicate, member), and which entries are not padding."""
    counts = np.bincount(replicate, minlength=TUNING.replicates)
    is_real = np.arange(counts.max()) < counts[:, None]
    members = np.zeros(is_real.shape, int)
    narrow = replicate.astype(np.min_scalar_type(TUNING.replicates))  # NumPy sorts small integers in linear time
    members[is_real] = np.argsort(narrow, kind="stable")
    return members, is_real
