"""Sharing work between states whose errors are alike.

On one design, similar states make nearly the same error. So each state's game is split into a weighted
sum of a few earlier states' games (its parents) and a rest, its *innovation*. Shapley values are linear,
so the split is exact whatever the weights; but innovations are quiet, and only the few states that many
others build on need large budgets.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rlshap.execution.resources import Spread
from rlshap.shapley.budgets import plan_budgets

MOST_PARENTS = 32
SAMPLES_PER_PARENT = 32  # weights are fitted on the errors that they then cancel, so they must be few
RIDGE = 0.01
REORDERINGS = 2
BLOCK = 256  # states that a thread takes at a time


@dataclass(frozen=True)
class Lineage:
    """States in `order`. Innovation i is Σ `weights[i]` · the states `family[i]`: state i, then its parents.

    Both count positions in that order. `join` maps innovations back to states.
    """

    order: np.ndarray
    family: np.ndarray
    weights: Tensor
    join: Tensor

    def cast(self, innovations: np.ndarray) -> np.ndarray:
        """The states that must play for these innovations."""
        return np.flatnonzero(np.bincount(self.family[innovations].ravel()))

    def complete(self, cast: np.ndarray) -> np.ndarray:
        """The innovations whose whole family is among these states."""
        return cast[np.isin(self.family[cast], cast).all(1)]

    def split(self, stack: Tensor, cast: np.ndarray, wanted: np.ndarray) -> Tensor:
        """The `wanted` innovations from the stack of the states `cast`, which is sorted and holds their families."""
        members = torch.as_tensor(np.searchsorted(cast, self.family[wanted]), device=stack.device)
        sums = torch.nn.functional.embedding_bag(
            members, stack.flatten(1), per_sample_weights=self.weights[wanted], mode="sum"
        )
        return sums.unflatten(1, stack.shape[1:])


def trace_lineage(gram: Tensor, samples: int, reorder: bool, spread: Spread) -> Lineage:
    """From the covariance of the states' errors, seen on `samples` numbers.

    States are first ordered coarse to fine. A parent must play whatever its children play, so
    `reorder` then sorts the states by their budgets, which saves a fifth of the queries.
    """
    square = gram.diagonal()
    distance = (square[:, None] + square).sub_(gram, alpha=2)
    parents = min(MOST_PARENTS, len(gram), 1 + samples // SAMPLES_PER_PARENT)
    lineage, noise = _fit(
        gram, distance, _farthest_first(distance.cpu().numpy(), square.cpu().numpy()), parents, spread
    )
    score = np.zeros(len(gram))
    for _ in range(REORDERINGS if reorder else 0):
        budgets = plan_budgets(lineage.join.square(), noise, torch.full_like(noise, 0.01), torch.ones_like(noise))
        score[lineage.order] += budgets.log().cpu().numpy()
        lineage, noise = _fit(gram, distance, np.argsort(-score, kind="stable"), parents, spread)
    return lineage


def _fit(gram: Tensor, distance: Tensor, order: np.ndarray, most: int, spread: Spread) -> tuple[Lineage, Tensor]:
    """Regress each state's errors on those of its nearest elders. Also gives what variance is left."""
    index = torch.as_tensor(order, device=gram.device)
    place = index.argsort()

    def regress(own: Tensor) -> tuple[Tensor, ...]:
        elders = distance.index_select(0, own[:, 0]).masked_fill_(place >= place[own], torch.inf)
        nearness, parents = elders.topk(most, largest=False)
        real = nearness.isfinite()
        parents = torch.where(real, parents, own)
        between = gram.take(len(gram) * parents[:, :, None] + parents[:, None]) * (real[:, :, None] & real[:, None])
        ridge = RIDGE * nearness[:, :1].nan_to_num(posinf=1).abs() + 1e-5 * gram.diagonal()[parents] + 1e-30
        shared = gram[own, parents].double() * real
        slopes = torch.linalg.solve(between.double() + torch.diag_embed(ridge), shared)
        noise = gram[own, own][:, 0] - (slopes * (shared + ridge * slopes)).sum(1)
        return place[torch.cat([own, parents], 1)], slopes, noise

    family, slopes, noise = map(torch.cat, zip(*spread(regress, index[:, None].split(BLOCK)), strict=True))
    weights = torch.nn.functional.pad(-slopes.to(gram.dtype), (1, 0), value=1)
    join = _inverse(torch.zeros_like(gram).scatter_add_(1, family, weights), spread)
    return Lineage(order, family.cpu().numpy(), weights, join), noise.clamp(min=0).to(gram.dtype)


def _inverse(lower: Tensor, spread: Spread) -> Tensor:
    """Of a unit triangular matrix, without the entries so small that they would slow every product."""
    inverse = torch.eye(len(lower), dtype=lower.dtype, device=lower.device)

    def solve(start: int) -> None:
        block = inverse[start:, start : start + BLOCK]
        solved = torch.linalg.solve_triangular(lower[start:, start:], block, upper=False, unitriangular=True)
        block.copy_(torch.nn.functional.hardshrink(solved, 1e-15))

    list(spread(solve, range(0, len(lower), BLOCK)))
    return inverse


def _farthest_first(distance: np.ndarray, square: np.ndarray) -> np.ndarray:
    """Each next state is the one worst represented by those before it, or by no state at all."""
    order, gap = np.empty(len(square), int), square.copy()
    for position in range(len(order)):
        order[position] = pick = gap.argmax()
        np.minimum(gap, distance[pick], out=gap)
        gap[pick] = -np.inf
    return order
