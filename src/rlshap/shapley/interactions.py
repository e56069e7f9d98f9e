"""Pairwise Shapley interaction indices, from coalitions that are drawn uniformly within each size.

The index of Grabisch and Roubens (1999) for the players i and j is a sum over all coalitions, I_ij = Σ_S γ_ij(S) v(S).
With d players and s = |S|, the weight times the number of coalitions of that size is

    C(d, s) γ_ij(S) =  d / (s (s − 1))              if S holds both,
                      −d / (s (d − s))              if it holds one of them, and
                       d / ((d − s)(d − s − 1))     if it holds neither.

So the index is a sum, over the sizes, of means over coalitions, and every size from 0 to d must be in the sample.
"""

import numpy as np

MOST_TERMS = 2048  # of a model that is fitted to the payoffs


def pair_indices(
    masks: np.ndarray, payoffs: np.ndarray, cluster: np.ndarray, *, complete: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The indices and their standard errors, each as (player, partner, output).

    `masks` is (query, player) and `payoffs` (query, output). Errors are independent between the clusters that
    `cluster` labels. `complete` says that each cluster holds every coalition, so that only their differences are noise.

    Two parts of the payoffs need no sampling. What depends on the size alone has an index in closed form, and what
    is additive has none. Only the remainder is averaged, which lowers the variance.
    """
    n_players = masks.shape[1]
    if n_players < 2:
        return np.zeros((n_players, n_players, payoffs.shape[1])), np.zeros((n_players, n_players, payoffs.shape[1]))
    size = masks.sum(1)
    count = np.bincount(size, minlength=n_players + 1)
    has_size = size[:, None] == np.arange(n_players + 1)
    size_means = has_size.T @ payoffs / count[:, None]
    within_size = payoffs - size_means[size]
    centred_masks = masks - (has_size.T @ masks / count[:, None])[size]
    remainder = within_size - centred_masks @ np.linalg.lstsq(centred_masks, within_size, rcond=None)[0]

    both, one, neither = _weights(size, n_players)
    # The mean of those weights over the coalitions of a size is zero, except at the two ends.
    size_weight = np.zeros(n_players + 1)
    np.add.at(size_weight, [0, 1, n_players - 1, n_players], np.array([1, -1, -1, 1]) / (n_players - 1))

    def contribution(queries: np.ndarray) -> np.ndarray:
        """With z the mask, the weight is neither + (one − neither)(z_i + z_j) + (both − 2 one + neither) z_i z_j."""
        z = masks[queries].astype(float)
        scaled = remainder[queries] / count[size[queries], None]
        by_output = scaled.T * (both - 2 * one + neither)[queries]
        product_term = np.stack([(z.T * column) @ z for column in by_output], axis=2)
        single_term = z.T @ (scaled * (one - neither)[queries, None])
        constant_term = (neither - size_weight[size])[queries] @ scaled
        error_of_size_means = (size_weight / count)[size[queries]] @ within_size[queries]  # adds up to zero in all
        return product_term + single_term[:, None] + single_term[None] + constant_term + error_of_size_means

    by_cluster = np.array([contribution(cluster == label) for label in np.unique(cluster)])
    index = by_cluster.sum(0) + size_weight @ size_means
    stderr = np.zeros_like(index)
    if len(by_cluster) > 1:
        stderr = by_cluster.std(0, ddof=1) * np.sqrt(len(by_cluster))
    if not complete:  # the size means and the additive fit have used up degrees of freedom
        stderr *= np.sqrt(len(size) / max(1, len(size) - 2 * n_players))
    off_diagonal = ~np.eye(n_players, dtype=bool)[..., None]
    return index * off_diagonal, stderr * off_diagonal


def _weights(size: np.ndarray, n_players: int) -> list[np.ndarray]:
    """C(d, s) γ for a coalition that holds both players, one, or neither. It is 0 where there is no such coalition."""
    others = n_players - size
    denominators = size * (size - 1), -size * others, others * (others - 1)
    return [np.divide(n_players, d, out=np.zeros(len(size)), where=d != 0) for d in denominators]


def size_weights(masks: np.ndarray) -> np.ndarray:
    """One weight per query, such that each size of coalition counts equally."""
    size = masks.sum(1)
    return 1 / np.bincount(size)[size] / (masks.shape[1] + 1)


def unexplained_shares(masks: np.ndarray, payoffs: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The share of a game's variance that the best additive model leaves, and the best one with pairs: (order, output).

    All sizes weigh equally, and the variance `noise` (output) of a single payoff is not counted. A share is NaN
    where the coalitions are too few to tell.
    """
    n_players = masks.shape[1]
    weight = size_weights(masks)
    root_weight = np.sqrt(weight)[:, None]
    n_distinct = len(np.unique(masks, axis=0))
    variance = weight @ (payoffs - weight @ payoffs) ** 2 - noise
    varies = variance > 1e-12 * (weight @ payoffs**2)
    first, second = np.triu_indices(n_players, 1)

    shares = np.full((2, payoffs.shape[1]), np.nan)
    for order, n_terms in enumerate((1 + n_players, 1 + n_players + len(first))):
        if n_distinct < min(2**n_players, 2 * n_terms) or n_terms > MOST_TERMS:
            break
        terms = [np.ones((len(masks), 1)), masks]
        if order == 1:
            terms.append(masks[:, first] & masks[:, second])
        basis = np.linalg.qr(np.hstack(terms) * root_weight)[0]
        weighted = payoffs * root_weight
        squared_residuals = (weighted - basis @ (basis.T @ weighted)) ** 2
        if n_distinct < 2**n_players:  # a fit to a sample flatters itself, by each point's leverage
            squared_residuals /= np.maximum(1 - (basis**2).sum(1, keepdims=True), 0.05)
        left = squared_residuals.sum(0) - noise
        shares[order] = np.divide(left, variance, out=np.zeros(len(left)), where=varies)
    return shares.clip(0, 1)
