"""Drawing absent inputs given the present ones, from a Gaussian mixture that is fitted to the background.

A draw picks a component by its posterior given the present inputs x_S, takes one of that component's real rows b,
and moves it by Σ_·S Σ_SS⁻¹ (x_S − b_S), which is Matheron's rule. For Gaussian data this is an exact conditional
draw. With nothing present it is the row itself, and discrete inputs are never moved.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

import numpy as np

from rlshap.errors import RlshapError

Removal = Literal["marginal", "conditional"]
REMOVALS = get_args(Removal)

MOST_INPUTS = 128
LEAST_ROWS_PER_INPUT = 4
MOST_COMPONENTS = 8
MOST_FITTED_ROWS = 4000
RIDGE = 1e-3  # is added to the standardised variances, because episodes lie on thin curves
GOLDEN_RATIO = (5**0.5 - 1) / 2


def why_no_mixture(n_rows: int, n_inputs: int) -> str | None:
    if n_inputs <= MOST_INPUTS and n_rows >= LEAST_ROWS_PER_INPUT * n_inputs:
        return None
    return (
        f"Conditional removal takes at most {MOST_INPUTS} inputs and at least {LEAST_ROWS_PER_INPUT} rows per input, "
        f"but there are {n_inputs} inputs and {n_rows} rows."
    )


class Conditioning(NamedTuple):
    """What a draw needs to know about its set S of present inputs. Each field has one entry per query."""

    present: np.ndarray
    """(query, input)."""
    precision: np.ndarray
    """(query, input, component, input): Σ_SS⁻¹, padded with zeros."""
    precision_mean: np.ndarray
    """(query, input, component): Σ_SS⁻¹ μ_S."""
    log_weight: np.ndarray
    """(query, component): the logarithm of the component's weight times its density at x_S = 0."""

    @classmethod
    def joined(cls, parts: Sequence[Conditioning]) -> Conditioning:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Mixture:
    rows: np.ndarray
    """The background, sorted by component."""
    source: np.ndarray
    """For each of those rows, its index in the background that was given."""
    starts: np.ndarray
    """Component k has the rows from `starts[k]` up to `starts[k + 1]`."""
    discrete: np.ndarray
    centre: np.ndarray
    std: np.ndarray
    """`means` and `covariances` are of the inputs standardised with `centre` and `std`."""
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray, discrete: np.ndarray, seed: int) -> Mixture:
        if reason := why_no_mixture(*rows.shape):
            raise RlshapError(f"{reason} Use marginal removal, or collect more episodes.")
        centre = rows.mean(0, dtype=float)
        std = np.where(np.ptp(rows, axis=0) > 0, rows.std(0, dtype=float), 1)
        points = (rows - centre) / std
        labels = _cluster(points, seed)
        members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        # In the order of the golden-ratio sequence, any run of a component's rows is spread evenly over its episodes.
        source = np.concatenate([own[np.argsort(np.arange(len(own)) * GOLDEN_RATIO % 1)] for own in members])
        sizes = np.array([len(own) for own in members])
        means = np.array([points[own].mean(0) for own in members])
        covariances = np.array([_covariance(points[own]) for own in members])
        return cls(rows[source], source, np.r_[0, sizes.cumsum()], discrete, centre, std, sizes, means, covariances)

    def refitted(self, kept: np.ndarray) -> Mixture:
        """The mixture as it would be with only the rows that `kept` marks, for a jackknife.

        All rows stay, and are moved to have their component's new mean and covariance. The same query thus gives
        nearly the same draw as before, and the difference between the two mixtures has little sampling noise.
        """
        points = (self.rows - self.centre) / self.std
        weights, means, covariances = self.weights.astype(float), self.means.copy(), self.covariances.copy()
        for k, own in enumerate(map(slice, self.starts[:-1], self.starts[1:], strict=True)):
            remaining = points[own][kept[own]]
            weights[k] = max(len(remaining), 0.5)
            if len(remaining) > points.shape[1]:
                means[k] = remaining.mean(0)
                covariances[k] = _covariance(remaining)
                whitened = np.linalg.solve(np.linalg.cholesky(self.covariances[k]), (points[own] - self.means[k]).T)
                points[own] = means[k] + (np.linalg.cholesky(covariances[k]) @ whitened).T
        rows = np.where(self.discrete, self.rows, self.centre + self.std * points).astype(self.rows.dtype)
        return replace(self, rows=rows, weights=weights, means=means, covariances=covariances)

    @property
    def row_weights(self) -> np.ndarray:
        sizes = np.diff(self.starts)
        return np.repeat(self.weights / self.weights.sum() / sizes, sizes)

    def condition_on(self, present: np.ndarray) -> Conditioning:
        """For booleans (query, input). Queries with equally many present inputs are inverted together."""
        n_components, n_inputs = self.means.shape
        precision = np.zeros((len(present), n_inputs, n_inputs, n_components), np.float32)
        log_weight = np.tile(np.log(self.weights), (len(present), 1))
        n_present = present.sum(1)
        for size in np.unique(n_present[n_present > 0]):
            queries = np.flatnonzero(n_present == size)
            inputs = present[queries].nonzero()[1].reshape(-1, size)
            blocks = self.covariances[:, inputs[:, :, None], inputs[:, None]]  # (component, query, size, size)
            inverses = np.moveaxis(np.linalg.inv(blocks), 0, 3)
            precision[queries[:, None, None], inputs[:, :, None], inputs[:, None]] = inverses
            half_log_determinant = np.log(np.linalg.cholesky(blocks).diagonal(axis1=2, axis2=3)).sum(2)
            log_weight[queries] -= half_log_determinant.T
        precision = np.ascontiguousarray(precision.swapaxes(2, 3))
        precision_mean = np.einsum("qikj,kj->qik", precision, self.means.astype(np.float32))
        log_weight -= np.einsum("qik,ki->qk", precision_mean, self.means) / 2
        return Conditioning(present, precision, precision_mean, log_weight.astype(np.float32))

    def draw(self, states: np.ndarray, given: Conditioning, quantiles: np.ndarray) -> np.ndarray:
        """Fill in the absent inputs of `states` (query or 1, state, input), and return (query, state, input).

        Each query's quantile, a number in [0, 1), decides both its component and its row.
        """
        n_queries, n_inputs, n_components = given.precision_mean.shape
        points = self._standardised(states)
        precision_state = points @ given.precision.reshape(n_queries, n_inputs, -1)
        precision_state = precision_state.reshape(n_queries, -1, n_components, n_inputs)  # Σ_SS⁻¹ x_S
        quadratic = (precision_state @ points[..., None])[..., 0]
        log_posterior = given.log_weight[:, None] + points @ given.precision_mean - quadratic / 2
        log_posterior = np.ascontiguousarray(np.moveaxis(log_posterior, 2, 0))  # (component, query, state)
        cumulative = np.exp((log_posterior - log_posterior.max(0)).clip(-60)).cumsum(0)
        component = (cumulative[:-1] <= quantiles[:, None] * cumulative[-1]).sum(0)

        # Within a query, each component offers the same row to all states, so similar states get similar draws.
        position = (quantiles * len(self.rows)).astype(int)[:, None]
        offered = self.rows[self.starts[:-1] + (position - self.starts[:-1]) % np.diff(self.starts)]
        precision_row = np.einsum("qki,qikj->qkj", self._standardised(offered), given.precision)  # Σ_SS⁻¹ b_S
        covariances_in_units = (self.covariances * self.std * ~self.discrete).astype(np.float32)
        drawn = np.empty((*component.shape, n_inputs), np.result_type(states, self.rows))
        for k in range(n_components):
            query, state = (component == k).nonzero()
            shift = (precision_state[query, state, k] - precision_row[query, k]) @ covariances_in_units[k]
            drawn[query, state] = offered[query, k] + shift
        np.copyto(drawn, states, where=given.present[:, None])
        return drawn

    def _standardised(self, rows: np.ndarray) -> np.ndarray:
        return ((rows - self.centre) / self.std).astype(np.float32)


def _covariance(points: np.ndarray) -> np.ndarray:
    return np.atleast_2d(np.cov(points.T, ddof=0)) + RIDGE * np.eye(points.shape[1])


def _cluster(points: np.ndarray, seed: int) -> np.ndarray:
    """Each point's component. The number of components is doubled for as long as the BIC improves."""
    from sklearn.mixture import GaussianMixture
    from threadpoolctl import threadpool_limits

    sample = points[np.random.default_rng(seed).permutation(len(points))[:MOST_FITTED_ROWS]]
    most_components = min(MOST_COMPONENTS, len(sample) // (8 * points.shape[1]))
    with warnings.catch_warnings(), threadpool_limits(1):  # threads only slow such small products
        warnings.simplefilter("ignore")  # a fit that has not converged will do
        best = GaussianMixture(1, reg_covar=RIDGE, random_state=seed).fit(sample)
        while 2 * best.n_components <= most_components:
            larger = GaussianMixture(2 * best.n_components, reg_covar=RIDGE, random_state=seed, max_iter=30)
            if larger.fit(sample).bic(sample) >= best.bic(sample):
                break
            best = larger
    return best.predict(points)
