"""Splitting each state's game into a combination of other states' games and a remainder with little variance.

When the same design is evaluated for similar states, their estimates make nearly the same error. So the states are
put in an order, and the game of each is written as a weighted sum of a few earlier ones, its neighbours, plus a
remainder, its innovation:

    innovation_i = game_i − Σ_j slope_ij · game_j,    over the neighbours j of i.

The slopes come from regressing the state's errors on its neighbours' errors, so an innovation's estimate has a far
smaller variance than the state's own. Shapley values are linear in the game, so this identity holds for them too,
whatever the slopes are: poor slopes only cost time. In matrix form, innovations = L · states, where L is lower
triangular with ones on its diagonal, and states = L⁻¹ · innovations.

The slopes are fitted on the pilot, which stays part of the estimate, so the pilot's share of the variance is a little
understated. That is why there are few neighbours per sample. The tests check that the errors still cover.

Only the few early states, which many others build on, then need large budgets. The construction is that of
Vecchia's approximation for Gaussian processes.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlshap.execution.resources import ParallelMap
from rlshap.shapley.budgets import optimal_sizes
from rlshap.shapley.estimate import Estimate
from rlshap.shapley.scheduler import cached_chunks
from rlshap.shapley.tuning import TUNING

STATES_PER_TASK = 256
STATES_PER_BLOCK = 128


@dataclass(frozen=True)
class Decomposition:
    """The matrix L and its inverse. All indices here, other than those in `order`, are positions in `order`."""

    order: np.ndarray
    """The state at each position."""
    terms: np.ndarray
    """(innovation, term): the innovation's own position, and then those of its neighbours."""
    coefficients: Tensor
    """(innovation, term): 1, and then minus the slopes. An unused term has the own position and the coefficient 0."""
    inverse: Tensor
    """L⁻¹, as (position, innovation)."""

    def positions_needed(self, innovations: np.ndarray) -> np.ndarray:
        """The positions, sorted, for which a design must be evaluated to estimate these innovations."""
        return np.flatnonzero(np.bincount(self.terms[innovations].ravel()))

    def innovations_covered(self, positions: np.ndarray) -> np.ndarray:
        """The innovations whose terms are all among these positions."""
        return positions[np.isin(self.terms[positions], positions).all(1)]

    def innovations(
        self, estimate: Estimate, positions: np.ndarray, wanted: np.ndarray, parallel_map: ParallelMap = map
    ) -> Estimate:
        """The `wanted` innovations, from one design's estimate for these `positions`, which must cover them."""
        row_of_position = np.zeros(len(self.order), int)
        row_of_position[positions] = np.arange(len(positions))
        terms = torch.as_tensor(row_of_position[self.terms[wanted]], device=self.inverse.device)
        weights = self.coefficients[wanted]

        def sparse_product(dense: Tensor) -> Tensor:
            dense = dense.contiguous()
            product = dense.new_empty((len(wanted), dense.shape[1]))

            def fill(rows: slice) -> None:
                product[rows] = torch.nn.functional.embedding_bag(
                    terms[rows], dense, per_sample_weights=weights[rows], mode="sum"
                )

            list(parallel_map(fill, cached_chunks(product)))
            return product

        return estimate.combine_states(sparse_product)

    def states(self, innovations: Tensor) -> Tensor:
        """L⁻¹ · innovations, by forward substitution in blocks. That takes a sixth of the whole product's work."""
        terms = torch.as_tensor(self.terms, device=innovations.device)
        solved = innovations.new_zeros(innovations.shape)
        for start in range(0, len(terms), STATES_PER_BLOCK):
            block = slice(start, start + STATES_PER_BLOCK)
            from_earlier_blocks = torch.nn.functional.embedding_bag(
                terms[block], solved, per_sample_weights=self.coefficients[block], mode="sum"
            )
            solved[block] = self.inverse[block, block] @ (innovations[block] - from_earlier_blocks)
        return solved


class _Fit(NamedTuple):
    decomposition: Decomposition
    innovation_variance: Tensor


def covariance_of(errors: Tensor, parallel_map: ParallelMap) -> Tensor:
    """errors · errorsᵀ. It is symmetric, so only the blocks up to the diagonal are computed."""
    covariance = errors.new_empty((len(errors), len(errors)))

    def fill(start: int) -> None:
        end = start + STATES_PER_BLOCK
        products = errors[start:end] @ errors[:end].T
        covariance[start:end, :end] = products
        covariance[:start, start:end] = products[:, :start].T

    longest_first = range(0, len(errors), STATES_PER_BLOCK)[::-1]
    list(parallel_map(fill, longest_first))
    return covariance


def decompose(
    covariance: Tensor, n_samples: int, parallel_map: ParallelMap, sample_cost: float = math.inf
) -> Decomposition:
    """From the covariance (state, state) of the states' errors, which was measured on `n_samples` numbers.

    The states are first ordered from coarse to fine. A neighbour must be evaluated on every design that those who
    build on it are, so it is best if it needs a large budget anyway. The states are therefore reordered by the
    budgets that they would get, and fitted again, if that saves more than it costs. `sample_cost` is how many
    multiplications the errors of one state have taken.
    """
    variance = covariance.diagonal()
    distance = (variance[:, None] + variance).sub_(covariance, alpha=2)  # the variance of two states' difference
    n_neighbours = min(TUNING.most_neighbours, len(covariance), 1 + n_samples // TUNING.samples_per_neighbour)
    order = _farthest_first(distance.cpu().numpy(), variance.cpu().numpy())
    fit = _fit(covariance, distance, order, n_neighbours, parallel_map)
    log_budget = np.zeros(len(covariance))
    for _ in range(TUNING.reorderings):
        decomposition, noise = fit
        least = torch.full_like(noise, 0.01)  # any small floor keeps the logarithm finite
        sizes = optimal_sizes(decomposition.inverse.square(), noise, least)
        saved = TUNING.saving_by_reordering * float((sizes - 1).clamp(min=0).sum()) * sample_cost
        if saved < len(covariance) ** 2 * TUNING.fitting_cost:
            break
        log_budget[decomposition.order] += sizes.log().cpu().numpy()
        fit = _fit(covariance, distance, np.argsort(-log_budget, kind="stable"), n_neighbours, parallel_map)
    return fit.decomposition


def _farthest_first(distance: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Each next state is the one that would have the most variance left after subtracting one earlier state."""
    order = np.empty(len(variance), int)
    variance_left = variance.copy()
    for position in range(len(order)):
        state = variance_left.argmax()
        order[position] = state
        np.minimum(variance_left, distance[state], out=variance_left)
        variance_left[state] = -np.inf
    return order


def _fit(covariance: Tensor, distance: Tensor, order: np.ndarray, n_neighbours: int, parallel_map: ParallelMap) -> _Fit:
    """Regress the errors of each state on those of the nearest states that come before it in `order`."""
    states_in_order = torch.as_tensor(order, device=covariance.device)
    position_of = states_in_order.argsort()

    def regress(states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        own = states[:, None]
        to_earlier = distance.index_select(0, states).masked_fill_(position_of >= position_of[own], torch.inf)
        nearest, neighbours = to_earlier.topk(n_neighbours, largest=False)
        exists = nearest.isfinite()  # the first states have fewer states before them
        neighbours = torch.where(exists, neighbours, own)

        among_neighbours = covariance.take(len(covariance) * neighbours[:, :, None] + neighbours[:, None])
        among_neighbours = among_neighbours * (exists[:, :, None] & exists[:, None])
        with_neighbours = covariance[own, neighbours].double() * exists
        ridge = TUNING.ridge * nearest[:, :1].nan_to_num(posinf=1).abs()
        ridge = ridge + 1e-5 * covariance.diagonal()[neighbours] + 1e-30  # against rounding in float32
        slopes = torch.linalg.solve(among_neighbours.double() + torch.diag_embed(ridge), with_neighbours)
        variance_left = covariance[states, states] - (slopes * (with_neighbours + ridge * slopes)).sum(1)
        return position_of[torch.cat([own, neighbours], 1)], slopes, variance_left

    chunks = parallel_map(regress, states_in_order.split(STATES_PER_TASK))
    terms, slopes, variance_left = map(torch.cat, zip(*chunks, strict=True))
    coefficients = torch.nn.functional.pad(-slopes.to(covariance.dtype), (1, 0), value=1)
    lower = torch.zeros_like(covariance).scatter_add_(1, terms, coefficients)
    decomposition = Decomposition(order, terms.cpu().numpy(), coefficients, _inverse(lower, parallel_map))
    return _Fit(decomposition, variance_left.clamp(min=0).to(covariance.dtype))


def _inverse(lower: Tensor, parallel_map: ParallelMap) -> Tensor:
    """Of a unit lower triangular matrix. Tiny entries are set to zero, because subnormal floats slow every product."""
    inverse = torch.eye(len(lower), dtype=lower.dtype, device=lower.device)

    def solve_columns(start: int) -> None:
        columns = inverse[start:, start : start + STATES_PER_TASK]
        solved = torch.linalg.solve_triangular(lower[start:, start:], columns, upper=False, unitriangular=True)
        columns.copy_(torch.nn.functional.hardshrink(solved, 1e-15))

    list(parallel_map(solve_columns, range(0, len(lower), STATES_PER_TASK)))
    return inverse
