"""Which coalitions to play on which rows. A design does not depend on the state."""

import itertools
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rlshap.shapley.games import Game

REPLICATES = 32
PAIRS_PER_PLAYER = 8  # in each stratum; fewer would make its regression noisy


@dataclass(frozen=True)
class Design:
    """Pairs of a coalition and its complement, each pair on one row, laid out as (stratum, pair).

    `kernel` is a pair's share of the Shapley kernel, `chance` the share of its size's pairs that its stratum
    lacks, and `mass` a stratum's share of the rows. A pair's residual enters error replicate
    `replicate` with `sign`; see `regression.Regression`.
    """

    masks: np.ndarray
    rows: np.ndarray
    kernel: np.ndarray
    chance: np.ndarray
    mass: np.ndarray
    replicate: np.ndarray
    sign: np.ndarray


def pair_count(players: int, size: int) -> int:
    """How many pairs have `size` players on their smaller side."""
    return math.comb(players, size) // (2 if 2 * size == players else 1)


@lru_cache(maxsize=32)
def all_pairs(players: int, size: int) -> np.ndarray:
    """The smaller side of each of those pairs: (pair, player)."""
    members = np.array(list(itertools.islice(itertools.combinations(range(players), size), pair_count(players, size))))
    masks = np.zeros((len(members), players), bool)
    np.put_along_axis(masks, members, True, axis=1)
    return masks


def draw_design(game: Game, pairs: int, rng: np.random.Generator) -> Design:
    """About `pairs` pairs, spread over coalition sizes and over strata of the weighted rows."""
    players, weights = game.players, game.weights
    strata = max(1, pairs // (PAIRS_PER_PLAYER * players)) if game.stratified else 1
    own_strata = len(weights) <= strata  # each row is a stratum: no noise comes from drawing rows
    strata = min(strata, len(weights))
    sizes = np.arange(1, players // 2 + 1)
    kernel = np.where(2 * sizes == players, 1, 2) / (sizes * (players - sizes))
    # Mixing more of a state and a row leaves more noise. A return is noisy at any size.
    noise = np.sqrt(sizes * (players - sizes)) if game.stratified else 1
    counts = _allot(players, sizes, kernel * noise, pairs / strata, repeat=not own_strata)
    parts = [_draw_size(players, int(s), n, strata, own_strata, rng) for s, n in zip(sizes, counts, strict=True)]
    masks, replicate, sign = (np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True))
    each = masks.shape[1]
    if own_strata:
        rows, mass = np.repeat(np.arange(strata)[:, None], each, axis=1), weights
    else:
        slots = rng.permuted(np.arange(strata * each).reshape(strata, each), axis=1)
        points = (np.arange(slots.size) + rng.random(slots.size)) / slots.size
        rows = np.searchsorted(np.cumsum(weights[:-1]), points, side="right")[slots]
        mass = np.full(strata, 1 / strata)
    chance = [max(0, 1 - count / pair_count(players, int(size))) for size, count in zip(sizes, counts, strict=True)]
    return Design(
        masks, rows, np.repeat(kernel / counts, counts), np.repeat(chance, counts).astype(float), mass, replicate, sign
    )


def _allot(players: int, sizes: np.ndarray, mass: np.ndarray, pairs: float, *, repeat: bool) -> list[int]:
    """Pairs a stratum for each size, in proportion to the square root of its kernel mass times its noise (Neyman)."""
    shares = np.sqrt(mass * np.where(2 * sizes == players, 0.5, 1))
    counts = []
    for index, size in enumerate(sizes):
        wanted, available = pairs * shares[index] / shares[index:].sum(), pair_count(players, int(size))
        if size == 1 or available <= int(1.25 * wanted):  # size 1 in full keeps every regression determined
            counts.append(available * (max(1, round(wanted / available)) if repeat else 1))
        else:
            counts.append(max(1, round(wanted)))
        pairs -= counts[-1]
    return counts


def _draw_size(
    players: int, size: int, each: int, strata: int, own_strata: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Masks, replicates and signs of one size: shuffled passes through all its pairs, if they are few."""
    wanted, available = each * strata, pair_count(players, size)
    if available > 3 * wanted:
        masks = rng.permuted(np.tile(np.arange(players) < size, (wanted, 1)), axis=1)
        replicate, sign = rng.permutation(wanted) + rng.integers(REPLICATES), rng.choice([-1.0, 1.0], wanted)
    else:
        passes = -(-wanted // available)
        chosen = rng.permuted(np.tile(np.arange(available), (passes, 1)), axis=1).ravel()[:wanted]
        masks = all_pairs(players, size)[chosen]
        # What a coalition does on average is no error once all coalitions are played equally often. Two
        # passes share replicates with opposite signs, so that it cancels there too.
        lap = np.arange(wanted) // available
        couple = lap // 2 * available + chosen
        replicate = rng.permutation(couple.max() + 1)[couple] + rng.integers(REPLICATES)
        sign = rng.choice([-1.0, 1.0], couple.max() + 1)[couple] * (1 - 2 * (lap % 2))
        if own_strata:  # a row's coalitions are drawn without replacement
            sign *= math.sqrt(1 - each / available)
    return (
        masks.reshape(strata, each, players),
        replicate.reshape(strata, each) % REPLICATES,
        sign.reshape(strata, each),
    )
