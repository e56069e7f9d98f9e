"""How much a weighted sum of Shapley values depends on which blocks of rows make up the background."""

import numpy as np
import torch
from torch import Tensor

from rlshap.blocks import members_of
from rlshap.shapley.masking import CELLS, MaskingGame

MOST_BLOCKS = 20


def block_shifts(
    game: MaskingGame, weights: Tensor, blocks: np.ndarray, queries: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """How each block shifts mean_state Σ_output weights · φ, and the variance of measuring that: (block, player).

    `weights` is (state, player, output), and `blocks` labels each row. Every block is walked along the same
    states and feature orders; the walks' own noise is judged by successive differences.
    """
    members = members_of(blocks)
    members = [np.concatenate(members[start::MOST_BLOCKS]) for start in range(min(len(members), MOST_BLOCKS))]
    if len(members) < 2:
        return np.zeros((1, game.players)), np.zeros((1, game.players))
    steps = game.players + 1
    walks = max(16, max(queries, 2048) // (steps * len(members)))
    states = rng.permutation(max(walks, game.states))[:walks] % game.states
    places = rng.permuted(np.tile(np.arange(game.players), (walks, 1)), axis=1)
    quantiles = (np.arange(walks) + rng.random(walks)) / walks
    # Rows are in strata order, so one quantile finds similar rows in every block.
    chosen = np.array([rows[(quantiles * len(rows)).astype(int)] for rows in members])
    effects, cells = np.empty((len(members), walks, game.players)), chosen.size * steps * len(game.owner)
    for part in np.array_split(np.arange(walks), min(walks, 1 + cells // CELLS)):
        masks = np.tile((places[part, None] < np.arange(steps)[:, None]).reshape(-1, game.players), (len(members), 1))
        mixed = game.mixed(np.tile(states[part].repeat(steps), len(members)), masks, chosen[:, part].repeat(steps))
        gains = game.run(mixed).unflatten(0, (len(members), len(part), steps)).diff(dim=2)
        back = torch.as_tensor(places[part], device=game.device)[None, ..., None]
        effects[:, part] = (gains.take_along_dim(back, 2) * weights[states[part]]).sum(3).cpu().numpy()
    share = np.array([len(rows) for rows in members]) / len(blocks)
    deviations = share[:, None, None] * (effects - np.tensordot(share, effects, 1))
    return deviations.mean(1), (np.diff(deviations, axis=1) ** 2).mean(1) / (2 * walks)


def block_variance(shifts: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The variance for each player, had other blocks been drawn."""
    return np.maximum((shifts**2 - noise).sum(0), 0) * len(shifts) / max(1, len(shifts) - 1)
