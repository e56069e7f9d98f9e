"""Which coalitions to evaluate on which rows. A design does not depend on the state.

A design is a list of pairs. A pair is a coalition S and its complement, both on the same row, and its size is that
of its smaller side. Three things lower the variance, compared with drawing pairs independently:

- The rows are cut into strata of equal weight, and every stratum gets the same number of pairs.
- Within a stratum, each size gets a fixed number of pairs.
- A size that has few pairs is gone through completely before any pair is repeated.
"""

import itertools
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rlshap.shapley.games import Game
from rlshap.shapley.tuning import TUNING


@dataclass(frozen=True)
class Design:
    """Pairs laid out as (stratum, pair). A pair's size depends on its position only, and not on its stratum."""

    masks: np.ndarray
    """(stratum, pair, player): the smaller side of each pair."""
    rows: np.ndarray
    """(stratum, pair): the row that each pair is evaluated on."""
    kernel_weight: np.ndarray
    """(pair): the Shapley kernel's weight on the pair's size, divided among the stratum's pairs of that size."""
    unsampled_share: np.ndarray
    """(pair): the share of all pairs of its size that its stratum lacks. It is 0 for a size that is enumerated."""
    stratum_mass: np.ndarray
    """(stratum): its share of the rows' weight."""
    replicate: np.ndarray
    """(stratum, pair): the error replicate that the pair's residual is added to."""
    replicate_factor: np.ndarray
    """(stratum, pair): the random sign with which it is added, times any finite population correction."""

    @property
    def n_pairs(self) -> int:
        return self.rows.size


class _PairsOfOneSize(NamedTuple):
    masks: np.ndarray
    replicate: np.ndarray
    replicate_factor: np.ndarray


def count_pairs(n_players: int, size: int) -> int:
    """How many pairs have `size` players on their smaller side."""
    coalitions = math.comb(n_players, size)
    return coalitions // 2 if 2 * size == n_players else coalitions


@lru_cache(maxsize=32)
def all_pairs(n_players: int, size: int) -> np.ndarray:
    """The smaller side of each of those pairs: (pair, player)."""
    # Where both sides are equally large, the first half of the combinations are those with player 0: one per pair.
    combinations = itertools.combinations(range(n_players), size)
    members = np.array(list(itertools.islice(combinations, count_pairs(n_players, size))))
    masks = np.zeros((len(members), n_players), bool)
    np.put_along_axis(masks, members, True, axis=1)
    return masks


def draw_design(game: Game, n_pairs: int, rng: np.random.Generator) -> Design:
    """About `n_pairs` pairs, spread over the sizes and over strata of the game's rows."""
    n_players = game.n_players
    n_strata = max(1, n_pairs // (TUNING.pairs_per_player_in_stratum * n_players)) if game.stratified else 1
    row_per_stratum = len(game.weights) <= n_strata  # then no noise comes from drawing rows
    n_strata = min(n_strata, len(game.weights))

    # The Shapley kernel gives all coalitions of size s together a weight proportional to 1 / (s (d − s)).
    sizes = np.arange(1, n_players // 2 + 1)
    sides = np.where(2 * sizes == n_players, 1, 2)  # a pair stands for the sizes s and d − s
    kernel = sides / (sizes * (n_players - sizes))
    # The more evenly a state and a row are mixed, the noisier is the residual. This curve is a measured rule of
    # thumb for neural networks, and so is halving the priority of the size d/2. Neither affects the expectation.
    noise_variance = np.sqrt(sizes * (n_players - sizes)) if game.stratified else 1
    priority = np.sqrt(kernel * noise_variance * sides / 2)
    counts = _pairs_by_size(n_players, priority, n_pairs / n_strata, may_repeat=not row_per_stratum)

    by_size = [
        _draw_pairs(n_players, size, count, n_strata, row_per_stratum, rng)
        for size, count in zip(sizes.tolist(), counts, strict=True)
    ]
    masks, replicate, factor = (np.concatenate(arrays, axis=1) for arrays in zip(*by_size, strict=True))
    pairs_per_stratum = masks.shape[1]
    if row_per_stratum:
        rows = np.repeat(np.arange(n_strata)[:, None], pairs_per_stratum, axis=1)
        stratum_mass = game.weights
    else:
        rows = _draw_rows(game.weights, n_strata, pairs_per_stratum, rng)
        stratum_mass = np.full(n_strata, 1 / n_strata)
    unsampled = [max(0.0, 1 - count / count_pairs(n_players, size)) for size, count in enumerate(counts, start=1)]
    return Design(
        masks, rows, np.repeat(kernel / counts, counts), np.repeat(unsampled, counts), stratum_mass, replicate, factor
    )


def _pairs_by_size(n_players: int, priority: np.ndarray, n_pairs: float, *, may_repeat: bool) -> list[int]:
    """Divide a stratum's pairs among the sizes 1, 2, ... in proportion to `priority`, in the manner of Neyman.

    A size is enumerated if that takes little more than its share. Size 1 always is, which keeps every regression
    determined. With `may_repeat`, an enumerated size is gone through several times, each time on other rows.
    """
    counts = []
    for index in range(len(priority)):
        size = index + 1
        wanted = n_pairs * priority[index] / priority[index:].sum()
        available = count_pairs(n_players, size)
        if size == 1 or available <= int(TUNING.enumeration_slack * wanted):
            passes = max(1, round(wanted / available)) if may_repeat else 1
            counts.append(available * passes)
        else:
            counts.append(max(1, round(wanted)))
        n_pairs -= counts[-1]
    return counts


def _draw_rows(weights: np.ndarray, n_strata: int, per_stratum: int, rng: np.random.Generator) -> np.ndarray:
    """One draw from each of as many equal slices of the rows' weight as there are pairs, shuffled within strata."""
    shuffled = rng.permuted(np.arange(n_strata * per_stratum).reshape(n_strata, per_stratum), axis=1)
    quantiles = (np.arange(shuffled.size) + rng.random(shuffled.size)) / shuffled.size
    return np.searchsorted(np.cumsum(weights[:-1]), quantiles, side="right")[shuffled]


def _draw_pairs(
    n_players: int, size: int, per_stratum: int, n_strata: int, row_per_stratum: bool, rng: np.random.Generator
) -> _PairsOfOneSize:
    wanted = per_stratum * n_strata
    available = count_pairs(n_players, size)
    if available > 3 * wanted:  # few pairs would be drawn twice, so independent draws will do
        masks = rng.permuted(np.tile(np.arange(n_players) < size, (wanted, 1)), axis=1)
        replicate = rng.permutation(wanted) + rng.integers(TUNING.replicates)
        factor = rng.choice([-1.0, 1.0], wanted)
    else:
        n_passes = math.ceil(wanted / available)
        chosen = rng.permuted(np.tile(np.arange(available), (n_passes, 1)), axis=1).ravel()[:wanted]
        masks = all_pairs(n_players, size)[chosen]
        # A pass goes once through all coalitions of this size. In whole passes, a coalition's mean residual causes
        # no error; only its variation between rows does. So its draws in the passes 0 and 1 (and 2 and 3, and so on)
        # go to one replicate with opposite signs, where that mean cancels too. `group` numbers these twos.
        pass_index = np.arange(wanted) // available
        group = pass_index // 2 * available + chosen
        replicate = rng.permutation(group.max() + 1)[group] + rng.integers(TUNING.replicates)
        factor = rng.choice([-1.0, 1.0], group.max() + 1)[group] * np.where(pass_index % 2, -1, 1)
        if row_per_stratum:
            # The finite population correction. It is approximate where a stratum spans two passes, and so may
            # repeat a coalition.
            factor *= math.sqrt(1 - per_stratum / available)
    shape = n_strata, per_stratum
    return _PairsOfOneSize(
        masks.reshape(*shape, n_players), replicate.reshape(shape) % TUNING.replicates, factor.reshape(shape)
    )
