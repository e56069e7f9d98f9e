"""Drawing absent inputs given the present ones, from a Gaussian mixture over the background."""

from dataclasses import dataclass

import numpy as np

MOST_INPUTS = 128
MOST_COMPONENTS = 8
RIDGE = 1e-3  # added to standardised variances: episodes lie on thin curves


@dataclass(frozen=True)
class Mixture:
    """`rows` are sorted by component; component k owns rows `starts[k]` to `starts[k + 1]`.

    A draw picks a component by its posterior given the present inputs x_S, takes one of its real rows b,
    and moves it by Σ_·S Σ_SS⁻¹ (x_S − b_S) (Matheron's rule). For Gaussian data this is an exact
    conditional draw. With nothing present it is the row itself, and discrete inputs are never moved.
    """

    rows: np.ndarray
    starts: np.ndarray
    spread: np.ndarray
    means: np.ndarray
    covariances: np.ndarray  # of the standardised inputs
    discrete: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray, discrete: np.ndarray, seed: int) -> "Mixture":
        """Doubles the number of components for as long as the BIC improves."""
        import warnings

        from sklearn.mixture import GaussianMixture

        from rlshap.errors import RlshapError

        if rows.shape[1] > MOST_INPUTS or len(rows) < 4 * rows.shape[1]:
            raise RlshapError(
                f"Conditional removal takes at most {MOST_INPUTS} inputs and at least 4 rows an input; there are "
                f"{rows.shape[1]} inputs and {len(rows)} rows. Use marginal removal, or collect more episodes."
            )
        spread = np.where(rows.std(0) > 0, rows.std(0), 1).astype(float)
        points = rows / spread
        some = points[np.random.default_rng(seed).permutation(len(points))[:4000]]
        with warnings.catch_warnings():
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
        cells = [points[labels == label] for label in np.unique(labels)]
        covariances = [np.atleast_2d(np.cov(cell.T, ddof=0)) + RIDGE * np.eye(rows.shape[1]) for cell in cells]
        starts = np.cumsum([0, *map(len, cells)])
        means = np.array([cell.mean(0) for cell in cells])
        return cls(rows[np.argsort(labels, kind="stable")], starts, spread, means, np.array(covariances), discrete)

    def given(self, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For masks (query, input): Σ_SS⁻¹ padded with zeros, and each component's log weight."""
        both = (present[:, :, None] & present[:, None])[:, None]
        padded = np.where(both, self.covariances, np.eye(present.shape[1]))
        return np.linalg.inv(padded) * both, np.log(np.diff(self.starts)) - np.linalg.slogdet(padded)[1] / 2

    def draw(
        self, states: np.ndarray, present: np.ndarray, given: tuple[np.ndarray, np.ndarray], u: np.ndarray
    ) -> np.ndarray:
        """Complete `states` (query, state, input). `u` (query) in [0, 1) decides component and row."""
        precision, log_weight = given
        offset = (states / self.spread)[:, None] - self.means[:, None]
        log_posterior = log_weight[:, :, None] - np.einsum("qksi,qksi->qks", offset @ precision, offset) / 2
        posterior = np.exp(log_posterior - log_posterior.max(1, keepdims=True))
        posterior /= posterior.sum(1, keepdims=True)
        upper = posterior.cumsum(1)
        component = (upper[:, :-1] <= u[:, None, None]).sum(1)
        top, mass = (np.take_along_axis(array, component[:, None], 1)[:, 0] for array in (upper, posterior))
        within = (1 - (top - u[:, None]) / np.maximum(mass, 1e-300)).clip(0, 1 - 1e-12)
        drawn = self.rows[self.starts[component] + (within * np.diff(self.starts)[component]).astype(int)]
        moves = ((states - drawn) / self.spread)[:, None] @ precision @ self.covariances
        move = np.take_along_axis(moves, component[:, None, :, None], 1)[:, 0] * self.spread * ~self.discrete
        return np.where(present[:, None], states, drawn + move)
