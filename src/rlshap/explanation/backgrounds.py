"""The background, from which absent features take their values, and the paper's two ways to make it smaller."""

import warnings
from dataclasses import dataclass
from functools import cache
from typing import Literal, get_args

import numpy as np
from threadpoolctl import ThreadpoolController

from rlshap.errors import RlshapError, check_choice, check_count
from rlshap.shapley.conditional import REMOVALS, Mixture, Removal
from rlshap.spaces.discrete import typical_row
from rlshap.spaces.images import Image
from rlshap.spaces.layout import float_rows

Reduction = Literal["sample", "kmeans"]
REDUCTIONS: tuple[Reduction, ...] = get_args(Reduction)
DEFAULT_SIZE = 100
ImageRemoval = Removal | Literal["blur"]
"""How absent features are filled in, where the observation may be an image."""
IMAGE_REMOVALS = (*REMOVALS, "blur")


@dataclass(frozen=True)
class Background:
    """Weighted rows. With a `mixture` that is fitted to them, removal is conditional.

    `outputs` are those of the explained function on the rows, if they are known already. With `blurred` images there
    is one row, in which those are replaced by each state's own, blurred.
    """

    rows: np.ndarray
    weights: np.ndarray
    mixture: Mixture | None = None
    outputs: np.ndarray | None = None
    blurred: tuple[Image, ...] = ()

    @property
    def removal(self) -> ImageRemoval:
        if self.blurred:
            return "blur"
        return "marginal" if self.mixture is None else "conditional"

    def for_states(self, states: np.ndarray) -> np.ndarray:
        """The rows. A blur takes one state at a time."""
        if not self.blurred:
            return self.rows
        (state,) = states
        rows = self.rows.copy()
        for image in self.blurred:
            rows[0, image.where] = image.blurred(state)
        return rows

    @classmethod
    def uniform(cls, rows: np.ndarray, mixture: Mixture | None = None, outputs: np.ndarray | None = None) -> Background:
        return cls(rows, np.full(len(rows), 1 / len(rows)), mixture, outputs)


def check_reduction(method: Reduction | None, size: int, removal: ImageRemoval) -> None:
    check_count("background_size", size)
    if method is None:
        if size != DEFAULT_SIZE:
            raise RlshapError(
                "background_size is the size of a reduced background. Choose one with reduce= (--reduce)."
            )
        return
    check_choice("reduce", method, REDUCTIONS)
    if removal != "marginal":
        raise RlshapError(f"{removal.capitalize()} removal needs the whole background. Leave out reduce.")


def reduced(
    rows: np.ndarray,
    method: Reduction,
    size: int,
    discrete: np.ndarray,
    rng: np.random.Generator,
    most_fitted: int | None = None,
) -> Background:
    """At most `size` rows: a sample, or KMeans centres that are weighted by the sizes of their clusters.

    As in the paper, KMeans is unscaled and its centres are not rounded. But the `discrete` inputs of a centre take
    a combination that occurs in its cluster. With `most_fitted`, the clusters are found on so many rows, and the
    others then join them.
    """
    if size >= len(rows):
        return Background.uniform(rows)
    if method == "sample":
        return Background.uniform(rows[rng.choice(len(rows), size, replace=False)])
    rows = float_rows(rows)
    from sklearn.cluster import KMeans

    points = (rows - rows[0]).astype(np.float32)  # in this order, a reading far from zero keeps its digits
    with warnings.catch_warnings(), _thread_pools().limit(limits=1):  # more threads would sum in an order of their own
        warnings.simplefilter("ignore")  # there may be fewer distinct rows than clusters
        model = KMeans(size, n_init=1, random_state=int(rng.integers(2**31)))
        labels = model.fit(points if most_fitted is None else rng.permutation(points)[:most_fitted]).predict(points)
    used, counts = np.unique(labels, return_counts=True)
    centres = np.array([typical_row(rows[labels == label], discrete) for label in used], rows.dtype)
    return Background(centres, counts / len(rows))


@cache
def _thread_pools() -> ThreadpoolController:
    """Those that are loaded with scikit-learn. Finding them takes as long as a small clustering."""
    return ThreadpoolController()
