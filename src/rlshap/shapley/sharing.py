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

PARENTS = 12
RIDGE = 0.01


@dataclass(frozen=True)
class Lineage:
    """States in `order`, each with its `parents` and their `weights`, as positions in that order.

    `split` maps states to innovations and `join`, its inverse, maps them back.
    """

    order: np.ndarray
    parents: np.ndarray
    split: Tensor
    join: Tensor


def trace_lineage(errors: Tensor) -> Lineage:
    """Order states coarse to fine, and regress each one's errors (state, anything) on its nearest elders'."""
    count, device = len(errors), errors.device
    gram = errors @ errors.T
    square = gram.diagonal()
    distance = square[:, None] + square - 2 * gram
    order = _farthest_first(distance.cpu().numpy(), square.cpu().numpy())
    index = torch.as_tensor(order, device=device)
    gram, distance = gram[index][:, index].double(), distance[index][:, index]
    distance.masked_fill_(torch.ones_like(distance, dtype=torch.bool).triu(), torch.inf)
    # Few weights for the data at hand: they are fitted on the errors that they then cancel.
    nearness, parents = distance.topk(min(PARENTS, count, 1 + errors.shape[1] // 64), largest=False)
    own = torch.arange(count, device=device)[:, None]
    real = nearness.isfinite()
    parents = torch.where(real, parents, own)
    between = gram[parents[:, :, None], parents[:, None]] * (real[:, :, None] & real[:, None])
    ridge = RIDGE * nearness[:, :1].nan_to_num(posinf=1) + 1e-5 * gram.diagonal()[parents] + 1e-30
    weights = torch.linalg.solve(between + torch.diag_embed(ridge.abs()), gram[own, parents] * real)
    identity = torch.eye(count, dtype=errors.dtype, device=device)
    split = identity.scatter_add(1, parents, -weights.to(errors.dtype))
    join = torch.linalg.solve_triangular(split, identity, upper=False, unitriangular=True)
    return Lineage(order, parents.cpu().numpy(), split, join.masked_fill_(join.abs() < 1e-15, 0))


def _farthest_first(distance: np.ndarray, square: np.ndarray) -> np.ndarray:
    """Each next state is the one worst represented by those before it, or by no state at all."""
    order, gap = np.empty(len(square), int), square.copy()
    for position in range(len(order)):
        order[position] = pick = gap.argmax()
        np.minimum(gap, distance[pick], out=gap)
        gap[pick] = -np.inf
    return order


def plan_budgets(reach: Tensor, noise: Tensor, spent: Tensor, allowed: Tensor) -> Tensor:
    """The fewest pairs n ≥ spent for each innovation such that reach @ (noise / n) ≤ allowed.

    `reach` (state, innovation) is the square of `Lineage.join`. The Lagrange conditions give
    n = √(noise · reachᵀ price); each state's price is raised or lowered until its bound holds.
    """
    price = noise / allowed**2 + 1e-12
    for _ in range(24):
        budgets = torch.maximum((noise * (price @ reach)).sqrt(), spent)
        price = price * (reach @ (noise / budgets) / allowed).clamp(0.25, 4) ** 1.5
    return budgets
