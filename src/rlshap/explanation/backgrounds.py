"""The paper's two ways to reduce a pool of observations to a small background."""

import warnings

import numpy as np

from rlshap.errors import RlshapError, check_choice, check_count
from rlshap.spaces.groups import typical_row

REDUCTIONS = ("sample", "kmeans")


def check_reduction(method: str | None, size: int, removal: str) -> None:
    if method is not None:
        check_choice("reduce", method, REDUCTIONS)
        check_count("background_size", size)
        if removal != "marginal":
            raise RlshapError("Conditional removal needs the whole background. Leave out reduce.")


def reduce_rows(
    rows: np.ndarray, method: str, size: int, discrete: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """At most `size` rows and their weights: a sample, or KMeans centres weighted by cluster size.

    As in the paper, KMeans is unscaled and centres are not rounded; but `discrete` inputs take their
    cluster's most frequent combination.
    """
    if size >= len(rows):
        return rows, np.full(len(rows), 1 / len(rows))
    if method == "sample":
        return rows[rng.choice(len(rows), size, replace=False)], np.full(size, 1 / size)
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    with warnings.catch_warnings(), threadpool_limits(1):  # more threads would sum in an order of their own
        warnings.simplefilter("ignore")  # there may be fewer distinct rows than clusters
        labels = KMeans(size, n_init=1, random_state=int(rng.integers(2**31))).fit_predict(
            rows.astype(np.float32) - rows[0]
        )
    used, counts = np.unique(labels, return_counts=True)
    centres = np.array([typical_row(rows[labels == label], discrete) for label in used], rows.dtype)
    return centres, counts / len(rows)
