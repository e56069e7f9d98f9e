"""Drawing absent inputs given the present ones, from a Gaussian mixture over the background."""

import warnings
from dataclasses import dataclass

import numpy as np

from rlshap.errors import RlshapError

REMOVALS = ("marginal", "conditional")
MOST_INPUTS = 128
MOST_COMPONENTS = 8
RIDGE = 1e-3  # added to standardised variances: episodes lie on thin curves
GOLDEN = (5**0.5 - 1) / 2

Given = tuple[np.ndarray, np.ndarray, np.ndarray]


def obstacle(rows: int, inputs: int) -> str:
    """Why no mixture can be fitted to so many rows and inputs, if that is so."""
    return (inputs > MOST_INPUTS or rows < 4 * inputs) * (
        f"Conditional removal takes at most {MOST_INPUTS} inputs and at least 4 rows an input; there are "
        f"{inputs} inputs and {rows} rows."
    )


@dataclass(frozen=True)
class Mixture:
    """`rows` are sorted by component; component k owns rows `starts[k]` to `starts[k + 1]`.

    A draw picks a component by its posterior given the present inputs x_S, takes one of its real rows b,
    and moves it by Σ_·S Σ_SS⁻¹ (x_S − b_S) (Matheron's rule). For Gaussian data this is an exact
    conditional draw. With nothing present it is the row itself, and discrete inputs are never moved.
    """

    rows: np.ndarray
    starts: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    means: np.ndarray
    covariances: np.ndarray  # of the standardised inputs
    discrete: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray, discrete: np.ndarray, seed: int) -> "Mixture":
        """Doubles the number of components for as long as the BIC improves."""
        from sklearn.mixture import GaussianMixture
        from threadpoolctl import threadpool_limits

        if reason := obstacle(*rows.shape):
            raise RlshapError(f"{reason} Use marginal removal, or collect more episodes.")
        centre, spread = rows.mean(0, dtype=float), np.where(np.ptp(rows, axis=0) > 0, rows.std(0, dtype=float), 1)
        points = (rows - centre) / spread
        some = points[np.random.default_rng(seed).permutation(len(points))[:4000]]
        with warnings.catch_warnings(), threadpool_limits(1):  # threads only slow such small products
            warnings.simplefilter("ignore")
            best = GaussianMixture(1, reg_covar=RIDGE, random_state=seed).fit(some)
            while 2 * best.n_components <= min(MOST_COMPONENTS, len(some) // (8 * rows.shape[1])):
                model = GaussianMixture(2 * best.n_components, reg_covar=RIDGE, random_state=seed, max_iter=30).fit(
                    some
                )
                if model.bic(some) >= best.bic(some):
                    break
                best = model
        labels = best.predict(points)
        members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        covariances = [np.atleast_2d(np.cov(points[own].T, ddof=0)) + RIDGE * np.eye(rows.shape[1]) for own in members]
        means = np.array([points[own].mean(0) for own in members])
        # In this order, any run of a component's rows is spread evenly over its episodes.
        order = np.concatenate([own[np.argsort(np.arange(len(own)) * GOLDEN % 1)] for own in members])
        starts = np.cumsum([0, *map(len, members)])
        return cls(rows[order], starts, centre, spread, means, np.array(covariances), discrete)

    def given(self, present: np.ndarray) -> Given:
        """For masks (query, input): Σ_SS⁻¹ padded with zeros, Σ_SS⁻¹ μ, and each component's log weight at x = 0."""
        precision = np.zeros((len(present), *self.covariances.shape[::-1]), np.float32)
        log_weight, sizes = np.tile(np.log(np.diff(self.starts)), (len(present), 1)), present.sum(1)
        for size in np.unique(sizes[sizes > 0]):
            which = np.flatnonzero(sizes == size)
            inputs = present[which].nonzero()[1].reshape(-1, size)
            blocks = self.covariances[:, inputs[:, :, None], inputs[:, None]]
            precision[which[:, None, None], inputs[:, :, None], inputs[:, None]] = np.moveaxis(
                np.linalg.inv(blocks), 0, 3
            )
            log_weight[which] -= np.log(np.linalg.cholesky(blocks).diagonal(0, 2, 3)).sum(2).T
        precision = np.ascontiguousarray(precision.swapaxes(2, 3))  # (query, input, component, input)
        pull = np.einsum("qikj,kj->qik", precision, self.means.astype(np.float32))
        return precision, pull, (log_weight - np.einsum("qik,ki->qk", pull, self.means) / 2).astype(np.float32)

    def draw(self, states: np.ndarray, present: np.ndarray, given: Given, u: np.ndarray) -> np.ndarray:
        """Complete `states` (query or 1, state, input). `u` (query) in [0, 1) decides component and row."""
        precision, pull, log_weight = given
        points, (queries, width, components) = self._standard(states), pull.shape
        pulled = (points @ precision.reshape(queries, width, -1)).reshape(queries, -1, components, width)
        scores = log_weight[:, None] + points @ pull - (pulled @ points[..., None])[..., 0] / 2
        scores = np.ascontiguousarray(np.moveaxis(scores, 2, 0))
        upper = np.exp((scores - scores.max(0)).clip(-60)).cumsum(0)
        component = (upper[:-1] <= u[:, None] * upper[-1]).sum(0)
        # Each component offers the same row to all states, so that similar states get similar draws.
        place = (u * len(self.rows)).astype(int)[:, None]
        offered = self.rows[self.starts[:-1] + (place - self.starts[:-1]) % np.diff(self.starts)]
        held = np.einsum("qki,qikj->qkj", self._standard(offered), precision)
        moves = (self.covariances * self.spread * ~self.discrete).astype(np.float32)
        drawn = np.empty((*component.shape, width), np.result_type(states, self.rows))
        for k in range(components):
            query, state = (component == k).nonzero()
            drawn[query, state] = offered[query, k] + (pulled[query, state, k] - held[query, k]) @ moves[k]
        np.copyto(drawn, states, where=present[:, None])
        return drawn

    def _standard(self, rows: np.ndarray) -> np.ndarray:
        return ((rows - self.centre) / self.spread).astype(np.float32)
