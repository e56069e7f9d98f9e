"""Ordering background rows so that runs of them make good strata, and states so that runs make good batches."""

import math

import numpy as np
import torch
from torch import Tensor

from rlshap.shapley.masking import MOST_ENTRIES, TensorFunction

SENSITIVITY_PROBES = 24
MOST_INPUTS = 512  # of an image, only every so many pixels are looked at
MOST_DIRECTIONS = 12
LEAST_CELL = 8  # rows
MOST_HALVINGS = 9


def order_rows(
    model: TensorFunction, rows: Tensor, unit: Tensor, player_of_input: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """An order in which neighbouring rows are alike in the inputs that the model is sensitive to.

    Whoever makes a MaskingGame puts its rows into this order first. Here every input must have a player.
    """
    if len(rows) < LEAST_CELL:
        return np.arange(len(rows))
    return similarity_order(rows, _sensitivity(model, rows, unit, player_of_input, rng)[player_of_input])


def similarity_order(rows: Tensor, input_weights: Tensor | None = None) -> np.ndarray:
    """An order in which neighbouring rows are alike. Each input is standardised, and then weighted."""
    inputs = slice(None, None, 1 + rows.shape[1] // MOST_INPUTS)
    points = rows[:, inputs].double()
    points = points - points.mean(0)
    std = points.square().mean(0).sqrt() + 1e-30
    points *= (1 if input_weights is None else input_weights[inputs]) / std
    if points.shape[1] > MOST_DIRECTIONS:  # keep the leading principal components
        sample = points[:: 1 + len(points) // 2048]
        points = points @ torch.linalg.eigh(sample.T @ sample).eigenvectors[:, -MOST_DIRECTIONS:]
    return bisection_order(points.cpu().numpy())


def _sensitivity(
    model: TensorFunction, rows: Tensor, unit: Tensor, player_of_input: np.ndarray, rng: np.random.Generator
) -> Tensor:
    """For each player, the RMS change of the outputs, in their units, when its inputs are taken from another row."""
    n_players = player_of_input.max() + 1
    # One case per player, and a last one in which nothing is swapped: (case, 1, input).
    swapped = torch.as_tensor(np.arange(n_players + 1)[:, None, None] == player_of_input, device=rows.device)
    n_probes = max(2, min(SENSITIVITY_PROBES, MOST_ENTRIES // swapped.numel()))
    originals = rows[rng.integers(len(rows), size=n_probes)]
    donors = rows[rng.integers(len(rows), size=n_probes)]
    inputs = torch.where(swapped, donors, originals)
    outputs = model(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2]).double() / unit
    return (outputs[:-1] - outputs[-1]).square().mean((1, 2)).sqrt().nan_to_num(posinf=0)


def bisection_order(points: np.ndarray) -> np.ndarray:
    """Halve the points along their principal direction, then halve each half along its own, and so on."""
    n_halvings = int(np.clip(np.log2(len(points) / LEAST_CELL), 1, MOST_HALVINGS))
    n_cells = 2**n_halvings
    n_slots = math.ceil(len(points) / n_cells) * n_cells  # a few points stand twice, so that all cells are equal
    cells = (np.arange(n_slots) * len(points) // n_slots)[None]  # (cell, member)
    for _ in range(n_halvings):
        centred = points[cells]
        centred -= centred.mean(1, keepdims=True)
        along_direction = (centred @ _principal_directions(centred))[..., 0]
        cells = np.take_along_axis(cells, along_direction.argsort(1), axis=1).reshape(2 * len(cells), -1)
    _, first_slot = np.unique(cells, return_index=True)
    return np.argsort(first_slot)


def _principal_directions(centred: np.ndarray) -> np.ndarray:
    """Roughly, for each cell (cell, dimension, 1): the largest column of the fourth power of its covariance."""
    power = centred.transpose(0, 2, 1) @ centred
    for _ in range(2):
        power /= np.trace(power, axis1=1, axis2=2)[:, None, None] + 1e-300
        power = power @ power
    largest_column = power.diagonal(axis1=1, axis2=2).argmax(1)
    return np.take_along_axis(power, largest_column[:, None, None], axis=2)
