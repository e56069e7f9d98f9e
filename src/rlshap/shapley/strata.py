"""Ordering background rows so that runs of them make good strata, and states so that runs make good batches."""

import numpy as np
import torch
from torch import Tensor

from rlshap.shapley.masking import Model

PROBES = 24
DIRECTIONS = 12


def order_rows(model: Model, rows: Tensor, scale: Tensor, owner: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An order in which neighbouring rows are alike in the inputs that the model heeds."""
    if len(rows) < 8:
        return np.arange(len(rows))
    heed = _sensitivity(model, rows, scale, owner, rng)[owner]
    return similar_together(rows, heed)


def similar_together(rows: Tensor, heed: Tensor | None = None) -> np.ndarray:
    """An order in which neighbours are alike, with each standardised input weighted by `heed`."""
    inputs = slice(None, None, 1 + rows.shape[1] // 512)
    points = rows[:, inputs].double()
    points = points - points.mean(0)
    points *= (1 if heed is None else heed[inputs]) / (points.square().mean(0).sqrt() + 1e-30)
    if points.shape[1] > DIRECTIONS:
        some = points[:: 1 + len(points) // 2048]
        points = points @ torch.linalg.eigh(some.T @ some).eigenvectors[:, -DIRECTIONS:]
    return bisection_order(points.cpu().numpy())


def _sensitivity(model: Model, rows: Tensor, scale: Tensor, owner: np.ndarray, rng: np.random.Generator) -> Tensor:
    """RMS change of the scaled outputs when one feature is taken from another row."""
    swaps = torch.as_tensor(np.arange(owner.max() + 2)[:, None, None] == owner, device=rows.device)
    probes = max(2, min(PROBES, 2**22 // swaps.numel()))
    first, second = (rows[rng.integers(len(rows), size=probes)] for _ in range(2))
    swapped = torch.where(swaps, second, first)
    outputs = model(swapped.flatten(0, 1)).unflatten(0, swapped.shape[:2]).double() / scale
    return (outputs[:-1] - outputs[-1]).square().mean((1, 2)).sqrt().nan_to_num(posinf=0)


def bisection_order(points: np.ndarray) -> np.ndarray:
    """Halve the points along their principal direction, then each half, and so on down to small cells."""
    levels = int(np.clip(np.log2(len(points) / 8), 1, 9))
    slots = -(-len(points) // 2**levels) * 2**levels  # a few points stand twice, so that all cells are equal
    cells = (np.arange(slots) * len(points) // slots)[None]
    for _ in range(levels):
        centred = points[cells]
        centred -= centred.mean(1, keepdims=True)
        power = centred.transpose(0, 2, 1) @ centred
        for _ in range(2):  # the fourth power of the covariance is close to its leading direction
            power /= np.trace(power, axis1=1, axis2=2)[:, None, None] + 1e-300
            power = power @ power
        leading = np.take_along_axis(power, power.diagonal(0, 1, 2).argmax(1)[:, None, None], axis=2)
        cells = np.take_along_axis(cells, (centred @ leading)[..., 0].argsort(1), axis=1).reshape(2 * len(cells), -1)
    _, first = np.unique(cells, return_index=True)
    return np.argsort(first)
