"""The estimator for images: the mean gain over walks (see `walks`), with more walks until the states are precise.

The rows are ordered by their outputs, and cut into strata of equal weight. Each stratum gets two independent pairs of
opposed walks, and the difference between the two pairs measures the error. If there are more strata than rows, both
pairs start from the same row, and the error no longer includes the variation between rows.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from rlshap.blocks import rows_by_block
from rlshap.errors import RlshapError
from rlshap.quantiles import student_quantile
from rlshap.shapley.background_error import MOST_BLOCKS, BlockShifts
from rlshap.shapley.budgets import allowed_variances, is_precise
from rlshap.shapley.estimate import Estimate
from rlshap.shapley.masking import MaskingGame
from rlshap.shapley.refinement import refined_cells
from rlshap.shapley.sampler import Precision
from rlshap.shapley.scheduler import Scheduler
from rlshap.shapley.strata import LEAST_CELL, bisection_order
from rlshap.shapley.tuning import TUNING
from rlshap.shapley.walks import Walker, opposed_turns

WALKS_PER_STRATUM = 4
PILOT_STRATA = 16
MOST_STRATA = 512  # in one round, which bounds the memory
MOST_WALKS = 10**7  # for one state
LEAST_STRATA = 8
# Finer strata lower the variance faster than is forecast. So a round takes only this share of the walks that seem to be
# lacking, and at most so many times the walks so far.
CAUTION = 0.8
MOST_GROWTH = 4
RARE_SHARE = 0.25  # of the walks, below which a cell seldom takes part
PRIOR_GAINS = 2


class WalkResult(NamedTuple):
    estimate: Estimate
    shifts: BlockShifts
    """Of the mean over states and outputs of |φ| / unit, for each player."""
    cell_of_player: np.ndarray
    """(state, player)"""


class _StateResult(NamedTuple):
    values: np.ndarray
    errors: np.ndarray
    block_shift: np.ndarray
    block_noise: np.ndarray
    cell_of_player: np.ndarray


def sampled_by_walks(
    game: MaskingGame,
    precision: Precision,
    rng: np.random.Generator,
    scheduler: Scheduler,
    coarser: Sequence[np.ndarray] = (),
    blocks: np.ndarray | None = None,
) -> WalkResult:
    """`coarser` is as in `refined_cells`. `blocks` labels the rows, for the error that comes from the background."""
    sampler = _Sampler(game, precision, coarser, blocks)
    # The threads share one state's walks, because some states need far more than others.
    states = [sampler.pilot(state, rng) for state in range(game.n_states)]
    while plan := _next_rounds(states, precision):
        spent = sum(sums.n_queries for sums in states)
        expected = spent + sum(sums.n_queries * n_strata * WALKS_PER_STRATUM / sums.n_walks for sums, n_strata in plan)
        for sums, n_strata in plan:
            sampler.add_round(sums, n_strata, rng)
            scheduler.report(min(1, sum(sums.n_queries for sums in states) / expected))
    scheduler.queries_done += sum(sums.n_queries for sums in states)
    results = [sampler.result(sums, rng) for sums in states]
    values, errors, shift, noise, cells = map(np.array, zip(*results, strict=True))
    estimate = Estimate(torch.as_tensor(values, device=game.device), torch.as_tensor(errors, device=game.device))
    return WalkResult(estimate, BlockShifts(shift.mean(0), noise.mean(0) / game.n_states), cells)


class _Sums:
    """Sums over the walks of one state. The arrays end in (cell, output), or in (cell)."""

    def __init__(self, state: int, cell_of_player: np.ndarray, n_outputs: int, n_blocks: int) -> None:
        n_cells = cell_of_player.max() + 1
        self.state = state
        self.cell_of_player = cell_of_player
        self.n_walks = 0
        self.n_queries = 0
        self.variance = math.inf  # of the values, as a mean over players and outputs in their units
        self.gains = np.zeros((n_cells, n_outputs))
        self.squared_gains = np.zeros((n_cells, n_outputs))
        self.n_steps = np.zeros(n_cells)
        self.replicates = np.zeros((TUNING.replicates, n_cells, n_outputs))
        self.block_shift = np.zeros((n_blocks, n_cells))
        self.block_noise = np.zeros((n_blocks, n_cells))


class _Sampler:
    def __init__(
        self, game: MaskingGame, precision: Precision, coarser: Sequence[np.ndarray], blocks: np.ndarray | None
    ) -> None:
        self.walker = Walker(game)
        self.precision = precision
        self.coarser = coarser
        self.unit = precision.unit.cpu().numpy()
        self.totals = game.totals().cpu().numpy()
        self.row_order = np.arange(len(game.weights))
        if self.walker.row_outputs is not None and len(game.weights) >= LEAST_CELL:
            self.row_order = bisection_order(np.nan_to_num(self.walker.row_outputs / self.unit))
        self.cumulative_weights = np.cumsum(game.weights[self.row_order][:-1])
        self.block_of_row = np.zeros(len(game.weights), int)
        for block, rows in enumerate([] if blocks is None else rows_by_block(blocks, MOST_BLOCKS)):
            self.block_of_row[rows] = block

    def pilot(self, state: int, rng: np.random.Generator) -> _Sums:
        cells, n_queries = refined_cells(self.walker, state, self.coarser, self.unit, rng)
        sums = _Sums(state, cells, len(self.unit), self.block_of_row.max() + 1)
        sums.n_queries = n_queries
        self.add_round(sums, PILOT_STRATA, rng)
        return sums

    def result(self, sums: _Sums, rng: np.random.Generator) -> _StateResult:
        """A cell's value is spread evenly over its players."""
        cells = sums.cell_of_player
        n_members = np.bincount(cells)
        values, errors = (array[..., cells, :] / n_members[cells, None] for array in self._adding_up(sums, rng))
        shift = (sums.block_shift / n_members / sums.n_walks)[:, cells]
        noise = (sums.block_noise / (n_members * sums.n_walks) ** 2)[:, cells]
        return _StateResult(values, errors.astype(np.float32), shift, noise, cells)

    def add_round(self, sums: _Sums, n_strata: int, rng: np.random.Generator) -> None:
        # The axes are (stratum, pair, walk). A pair's two walks start in the two halves of their stratum.
        halves = (np.arange(2) + rng.random((n_strata, 2, 2))) / 2
        quantiles = (np.arange(n_strata)[:, None, None] + halves).ravel() / n_strata
        rows = self.row_order[np.searchsorted(self.cumulative_weights, quantiles, side="right")]
        walked = self.walker.walk(sums.state, rows, opposed_turns(len(rows), len(sums.gains), rng), sums.cell_of_player)
        gains = walked.gains

        pairs = gains.reshape(n_strata, 2, 2, *gains.shape[1:]).sum(2)
        replicate = (sums.n_walks // WALKS_PER_STRATUM + np.arange(n_strata)) % TUNING.replicates
        np.add.at(sums.replicates, replicate, pairs[:, 0] - pairs[:, 1])
        sums.n_walks += len(rows)
        sums.gains += gains.sum(0)
        sums.squared_gains += np.square(gains).sum(0)
        sums.n_steps += walked.took_part.sum(0)

        # Importance is a mean of |φ| / unit, so to first order it is linear in the gains.
        effects = (gains * (np.sign(sums.gains) / self.unit)).mean(2)
        effects -= effects.mean(0)
        np.add.at(sums.block_shift, self.block_of_row[rows], effects)
        np.add.at(sums.block_noise, self.block_of_row[rows], effects**2)
        sums.n_queries += walked.n_queries
        sums.variance = float(np.square(self.result(sums, rng).errors / self.unit).sum(0).mean())

    def _adding_up(self, sums: _Sums, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The values and their error replicates.

        The gains add up to the total of the rows that were drawn. What that lacks of the total of all rows goes to
        the cells in proportion to their variances, which leaves those at zero that never took part.
        """
        values = sums.gains / sums.n_walks
        # The error is itself estimated from few strata. It is widened so that ±1.96 stderr covers 95% all the same.
        widening = student_quantile(min(sums.n_walks // WALKS_PER_STRATUM, TUNING.replicates) // 2, 0.975) / 1.96
        errors = widening * sums.replicates / sums.n_walks
        weights = np.square(errors).sum(0) + 1e-12 * np.square(values)
        weights[:, ~weights.any(0)] = 1
        shares = weights / weights.sum(0)
        values = values + shares * (self.totals[sums.state] - values.sum(0))
        errors = errors - shares * errors.sum(1, keepdims=True)
        unseen = self._unseen_gain(sums) * rng.choice([-1, 1], (len(values), 1))
        return values, np.concatenate([errors, unseen[None]])

    def _unseen_gain(self, sums: _Sums) -> np.ndarray:
        """One more error replicate, for what few walks cannot show. It falls as 1 / walks, so it soon fades.

        The two pairs of a stratum mostly agree even if it holds a rare kind of row, so each cell is given the
        variance of a few of its own gains. A cell that took part in few walks, or none, may differ in rows that were
        not drawn, such as those in which a ball is there. It is also given that of a few gains of all such cells.
        """
        variance = np.maximum(sums.squared_gains / sums.n_walks - np.square(sums.gains / sums.n_walks), 0)
        is_rare = sums.n_steps < RARE_SHARE * sums.n_walks
        like_them = is_rare if sums.n_steps[is_rare].any() else ~is_rare
        typical = sums.squared_gains[like_them].sum(0) / max(1, sums.n_steps[like_them].sum())
        undrawn_share = max(0.0, 1 - sums.n_walks / (2 * len(self.row_order)))
        variance[is_rare] += undrawn_share * typical
        return np.sqrt(PRIOR_GAINS * variance) / sums.n_walks


def _next_rounds(states: list[_Sums], precision: Precision) -> list[tuple[_Sums, int]]:
    """The states that need more walks, each with a number of strata. There are none if a variance is NaN."""
    variance = np.array([sums.variance for sums in states]) / precision.tolerance**2
    if not np.isfinite(variance).all() or is_precise(variance):
        return []
    allowed = allowed_variances(variance, np.array([sums.n_queries + 1.0 for sums in states]))
    plan = []
    for sums, present, wanted in zip(states, variance, allowed, strict=True):
        if present <= wanted or sums.n_queries >= precision.budget:
            continue
        if sums.n_walks * present / wanted > MOST_WALKS:
            raise RlshapError("The tolerance is too small to reach for this policy. Raise it.")
        growth = min(MOST_GROWTH, CAUTION * (present / wanted - 1))
        plan.append((sums, min(MOST_STRATA, max(LEAST_STRATA, math.ceil(growth * sums.n_walks / WALKS_PER_STRATUM)))))
    return plan
