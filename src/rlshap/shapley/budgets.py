"""How many pairs each state should play, and in which designs."""

import numpy as np
import torch
from torch import Tensor

LEVELS = 48  # from which a ladder's rungs are chosen
FIT = 3  # pairs a player, that each design loses to its regression
SETUP = 2000  # drawing a design takes as long as playing this many pairs, and as playing it twice

Rung = tuple[float, np.ndarray]
"""The size of a design in pairs, and who plays it."""


def plan_budgets(reach: Tensor, noise: Tensor, spent: Tensor, allowed: Tensor) -> Tensor:
    """The least worth n ≥ spent for each innovation such that reach @ (noise / n) ≤ allowed.

    `reach` (state, innovation) is the square of `Lineage.join`. The Lagrange conditions give
    n = √(noise · reachᵀ price); each state's price is raised or lowered until its bound holds.
    """
    price = noise / allowed**2 + 1e-12
    for _ in range(16):
        budgets = torch.maximum((noise * (price @ reach)).sqrt(), spent)
        price = price * (reach @ (noise / budgets) / allowed).clamp(0.25, 4) ** 1.5
    return budgets


def ladder(needs: np.ndarray, players: int, gain: float) -> list[Rung]:
    """The cheapest series of designs such that whoever plays all of them up to some rung gets their need.

    A design of n pairs is worth n ** `gain`. Many rungs waste little on rounding up, and much on small
    designs; a shortest path settles it.
    """
    ordered = np.sort(needs[needs > 0])
    if not len(ordered):
        return []
    steps = np.geomspace(max(ordered[0], min(players, ordered[-1])), ordered[-1], LEVELS)
    levels = np.r_[0, np.unique(ordered[np.searchsorted(ordered, steps).clip(max=len(ordered) - 1)])]
    takers: np.ndarray = np.subtract(len(ordered), np.searchsorted(ordered, levels, side="right"))
    costs, below = np.zeros(len(levels)), np.zeros(len(levels), int)
    for top in range(1, len(levels)):
        pairs = (levels[top] - levels[:top]) ** (1 / gain) + FIT * players
        options = costs[:top] + (takers[:top] + 2) * pairs + SETUP
        costs[top], below[top] = options.min(), options.argmin()
    rungs, top = [], len(levels) - 1
    while top:
        floor = levels[below[top]]
        rungs.append(((levels[top] - floor) ** (1 / gain), np.flatnonzero(needs > floor)))
        top = below[top]
    return rungs
