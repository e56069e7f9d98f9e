"""Quantiles of Student's t. They are all that a small `explain` needs of SciPy, whose import would take 6% of it."""

import math
from functools import cache
from statistics import NormalDist

import numpy as np

QUADRATURE_POINTS = 48
MOST_NEWTON_STEPS = 50


def normal_quantile(probability: float) -> float:
    return NormalDist().inv_cdf(probability)


@cache
def student_quantile(freedom: float, probability: float) -> float:
    """For one or more degrees of freedom ν, and a probability of at least a half.

    With t = √ν tan θ, the density of θ is proportional to cos(θ)^(ν − 1). Its integral is concave, so Newton's method
    converges from any smaller θ, such as that of the normal quantile.
    """
    peak = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.sqrt(math.pi)

    def density(angles: np.ndarray | float) -> np.ndarray:
        return peak * np.cos(angles) ** (freedom - 1)

    nodes, weights = _gauss_legendre_on_unit_interval()
    angle = math.atan(normal_quantile(probability) / math.sqrt(freedom))
    for _ in range(MOST_NEWTON_STEPS):
        reached = 0.5 + angle * (weights @ density(angle * nodes))
        step = (probability - reached) / density(angle)
        angle += step
        if step <= 1e-10 * angle:
            break
    return math.sqrt(freedom) * math.tan(angle)


@cache
def _gauss_legendre_on_unit_interval() -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.legendre.leggauss(QUADRATURE_POINTS)
    return (nodes + 1) / 2, weights / 2
