"""Pairwise Shapley interaction indices from coalitions that are uniform within each size."""

import numpy as np


def pair_indices(
    masks: np.ndarray, payoffs: np.ndarray, cluster: np.ndarray, *, complete: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The index of Grabisch and Roubens (1999) and its standard error, (player, partner, output).

    I_ij = Σ_S v(S) γ_ij(S) is a sum over sizes of means over coalitions, so every size from 0 to d must be
    present. What depends on the size alone has a closed form, and what is additive has no interaction;
    only the rest is sampled. Errors are independent between clusters. `complete` says that each cluster
    holds every coalition, so that only the clusters' differences are noise.
    """
    players, size = masks.shape[1], masks.sum(1)
    if players < 2:
        return np.zeros((players, players, payoffs.shape[1])), np.zeros((players, players, payoffs.shape[1]))
    count = np.bincount(size, minlength=players + 1)
    one_hot = size[:, None] == np.arange(players + 1)
    means = one_hot.T @ payoffs / count[:, None]
    centred = masks - (one_hot.T @ masks / count[:, None])[size]
    within = payoffs - means[size]
    rest = within - centred @ np.linalg.lstsq(centred, within, rcond=None)[0]

    # C(d, s) · γ for coalitions that hold both of a pair, one of it, or neither
    inside, outside = size.astype(float), (players - size).astype(float)
    both = np.divide(players, inside * (inside - 1), out=np.zeros(len(size)), where=size >= 2)
    one = np.divide(-players, inside * outside, out=np.zeros(len(size)), where=(size > 0) & (size < players))
    neither = np.divide(players, outside * (outside - 1), out=np.zeros(len(size)), where=outside >= 2)
    # The mean of those over a size's coalitions: the second difference at the two ends.
    level = np.zeros(players + 1)
    np.add.at(level, [0, 1, players - 1, players], np.array([1, -1, -1, 1]) / (players - 1))

    def total(chosen: np.ndarray) -> np.ndarray:
        z, r = masks[chosen].astype(float), rest[chosen] / count[size[chosen], None]
        product = np.stack([(z.T * column) @ z for column in r.T * (both - 2 * one + neither)[chosen]], axis=2)
        single = z.T @ (r * (one - neither)[chosen, None])
        constant = (neither - level[size])[chosen] @ r + (level / count)[size[chosen]] @ within[chosen]
        return product + single[:, None] + single[None] + constant

    parts = np.array([total(cluster == label) for label in np.unique(cluster)])
    off_diagonal = ~np.eye(players, dtype=bool)[..., None]
    spread = parts.std(0, ddof=1) * np.sqrt(len(parts)) if len(parts) > 1 else np.zeros(parts.shape[1:])
    if not complete:  # degrees of freedom went into the size means and the additive fit
        spread *= np.sqrt(len(size) / max(1, len(size) - 2 * players))
    return (parts.sum(0) + level @ means) * off_diagonal, spread * off_diagonal


def size_weights(masks: np.ndarray) -> np.ndarray:
    """Weights under which each size of coalition counts equally."""
    size = masks.sum(1)
    return 1 / np.bincount(size)[size] / (masks.shape[1] + 1)


def unexplained_shares(masks: np.ndarray, payoffs: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The share (order, output) of a game's variance that the best model of single players leaves, and then
    the best with pairs too; NaN where the coalitions are too few to tell.

    Coalition sizes weigh equally, and the variance `noise` (output) of a payoff is left out.
    """
    players, weight = masks.shape[1], size_weights(masks)
    first, second = np.triu_indices(players, 1)
    distinct = len(np.unique(masks, axis=0))
    shares = np.full((2, payoffs.shape[1]), np.nan)
    spread = weight @ (payoffs - weight @ payoffs) ** 2 - noise
    for order, terms in enumerate((1 + players, 1 + players + len(first))):
        if distinct < min(2**players, 2 * terms) or terms > 2048:
            break
        columns = np.hstack([np.ones((len(masks), 1)), masks, *([masks[:, first] & masks[:, second]] if order else [])])
        basis = np.linalg.qr(columns * np.sqrt(weight)[:, None])[0]
        scaled = payoffs * np.sqrt(weight)[:, None]
        kept = 1 if distinct == 2**players else np.maximum(1 - (basis**2).sum(1, keepdims=True), 0.05)
        left = ((scaled - basis @ (basis.T @ scaled)) ** 2 / kept).sum(0) - noise
        shares[order] = np.divide(left, spread, out=np.zeros(len(left)), where=spread > 1e-12 * (weight @ payoffs**2))
    return shares.clip(0, 1)
