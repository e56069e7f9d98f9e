"""Searching for a large set of features that can be blinded together. Nothing that is found here is trusted yet."""

import itertools
from collections.abc import Callable

import numpy as np

SCREENING_EPISODES = 6  # that rank a candidate
SEARCH_EPISODES = 24  # that decide on it
MOST_EXHAUSTIVE = 6  # features, up to which every subset is tried
HOPELESS = 0.25  # a candidate that falls this far short of the share on its own is not tried again

KeptShare = Callable[[np.ndarray, int], np.ndarray]
"""Maps sets of hidden features (set, feature), and a number of episodes, to the share of the return that each keeps."""


def is_exhaustive(candidates: np.ndarray) -> bool:
    return bool(candidates.sum() <= MOST_EXHAUSTIVE)


def largest_droppable_set(kept: KeptShare, candidates: np.ndarray, share: float) -> np.ndarray:
    """Booleans (feature). Only the features that `candidates` marks are considered."""
    search = _every_subset if is_exhaustive(candidates) else _backward_elimination
    return search(kept, candidates, share)


def _every_subset(kept: KeptShare, candidates: np.ndarray, share: float) -> np.ndarray:
    """The best of the largest sets that pass."""
    indices = np.flatnonzero(candidates)
    for size in range(len(indices), 0, -1):
        sets = np.array(
            [np.isin(np.arange(len(candidates)), chosen) for chosen in itertools.combinations(indices, size)]
        )
        shares = kept(sets, SEARCH_EPISODES)
        if shares.max() >= share:
            return sets[shares.argmax()]
    return np.zeros(len(candidates), bool)


def _backward_elimination(kept: KeptShare, candidates: np.ndarray, share: float) -> np.ndarray:
    """Rank the remaining candidates on a few episodes, and then drop in that order whichever passes."""
    single = np.eye(len(candidates), dtype=bool)
    hidden = np.zeros(len(candidates), bool)
    remaining = np.flatnonzero(candidates)
    while len(remaining):
        screened = kept(hidden | single[remaining], SCREENING_EPISODES)
        order = np.argsort(-screened, kind="stable")
        remaining = remaining[order][screened[order] >= share - HOPELESS]
        n_tried = max(2, len(remaining) // 3)  # after that the ranking is out of date
        for feature in remaining[:n_tried]:
            if kept((hidden | single[feature])[None], SEARCH_EPISODES)[0] >= share:
                hidden = hidden | single[feature]
        remaining = remaining[n_tried:]
    return hidden


def with_some_restored(kept: KeptShare, hidden: np.ndarray, attempts_left: int) -> np.ndarray:
    """Put back the features that help most: so many that all are back after `attempts_left` such steps."""
    dropped = np.flatnonzero(hidden)
    count = max(1, len(dropped) // attempts_left)
    if count < len(dropped):
        each_restored = hidden & ~np.eye(len(hidden), dtype=bool)[dropped]
        dropped = dropped[np.argsort(-kept(each_restored, 2 * SCREENING_EPISODES), kind="stable")]
    return hidden & ~np.isin(np.arange(len(hidden)), dropped[:count])
