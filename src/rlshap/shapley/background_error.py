"""How much a weighted sum of Shapley values depends on which blocks of rows make up the background.

A block is an episode, or a stretch of one. The Shapley values against the whole background are the weighted mean of
those against each block. So the spread between the blocks tells how the values would vary with other episodes.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlshap.blocks import rows_by_block
from rlshap.shapley.masking import MOST_ENTRIES, MaskingGame

MOST_BLOCKS = 20
LEAST_WALKS = 16
LEAST_QUERIES = 2048


class BlockShifts(NamedTuple):
    """Each block's weight times its deviation from the mean, and the variance of measuring that: (block, ...)."""

    shift: np.ndarray
    noise: np.ndarray


def variance_between_blocks(shifts: BlockShifts) -> np.ndarray:
    """The variance that the quantity would have if other blocks were drawn."""
    n_blocks = len(shifts.shift)
    return np.maximum((shifts.shift**2 - shifts.noise).sum(0), 0) * n_blocks / max(1, n_blocks - 1)


def measure_block_shifts(
    game: MaskingGame, coefficients: Tensor, blocks: np.ndarray, n_queries: int, rng: np.random.Generator
) -> BlockShifts:
    """For each player, the shifts of mean_state Σ_output coefficient · φ, from about `n_queries` queries.

    `coefficients` is (state, player, output), and `blocks` labels each row. The rows must have equal weights.
    A walk takes one state and adds the
    players in a random order, so that each step is a sample of one player's Shapley value. All blocks take the
    same walks, on similar rows, so that most of the noise cancels between them.
    """
    members = rows_by_block(blocks, MOST_BLOCKS)
    n_players = game.n_players
    if len(members) < 2:
        return BlockShifts(np.zeros((1, n_players)), np.zeros((1, n_players)))
    n_steps = n_players + 1
    n_walks = max(LEAST_WALKS, max(n_queries, LEAST_QUERIES) // (n_steps * len(members)))
    states = rng.permutation(max(n_walks, game.n_states))[:n_walks] % game.n_states
    turn_of_player = rng.permuted(np.tile(np.arange(n_players), (n_walks, 1)), axis=1)
    quantiles = (np.arange(n_walks) + rng.random(n_walks)) / n_walks
    # Similar rows are neighbours in the game's order, so the same quantile finds a similar row in every block.
    rows = np.array([own[(quantiles * len(own)).astype(int)] for own in members])  # (block, walk)

    effects = np.empty((len(members), n_walks, n_players))
    n_entries = rows.size * n_steps * len(game.player_of_input)
    for walks in np.array_split(np.arange(n_walks), min(n_walks, 1 + n_entries // MOST_ENTRIES)):
        masks = (turn_of_player[walks, None] < np.arange(n_steps)[:, None]).reshape(-1, n_players)
        inputs = game.mixed_inputs(
            np.tile(states[walks].repeat(n_steps), len(members)),
            np.tile(masks, (len(members), 1)),
            rows[:, walks].repeat(n_steps),
        )
        gain_by_turn = game.evaluate(inputs).unflatten(0, (len(members), len(walks), n_steps)).diff(dim=2)
        turns = torch.as_tensor(turn_of_player[walks], device=game.device)[None, ..., None]
        gain_by_player = gain_by_turn.take_along_dim(turns, dim=2)
        effects[:, walks] = (gain_by_player * coefficients[states[walks]]).sum(3).cpu().numpy()

    mass = np.array([len(own) for own in members]) / len(blocks)
    shifts = mass[:, None, None] * (effects - np.tensordot(mass, effects, 1))
    # The walks are sorted by their quantile, so successive differences measure the noise that strata leave.
    noise = (np.diff(shifts, axis=1) ** 2).mean(1) / (2 * n_walks)
    return BlockShifts(shifts.mean(1), noise)
