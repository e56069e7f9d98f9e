"""An estimate together with its errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Estimate:
    """`values` has the shape (state, player, output), and `errors` (state, replicate, player, output).

    Each pair of a design contributes its residual to the values' error. These contributions get random signs and
    are summed in 32 groups, the replicates. Their squares add up to the variance: Var(values) = Σ_replicate errors².
    They have the correlations of the true errors, between states too. So any linear function of the values has as
    its replicates that same function of each replicate, and standard errors can be carried through every later step
    without a covariance matrix.

    The replicates of independent estimates can be added one to one, because their signs are independent, or be kept
    side by side. Either way their variances add up.
    """

    values: Tensor
    errors: Tensor

    @classmethod
    def without_error(cls, values: Tensor) -> Estimate:
        return cls(values, values.new_zeros((len(values), 0, *values.shape[1:])))

    @classmethod
    def concatenate(cls, parts: Sequence[Estimate]) -> Estimate:
        """Join estimates for different states."""
        return cls(torch.cat([part.values for part in parts]), torch.cat([part.errors for part in parts]))

    @classmethod
    def weighted_sum(cls, weights: Sequence[float], parts: Sequence[Estimate]) -> Estimate:
        """Of independent estimates. Their replicates are kept side by side, because an exact one has none."""
        weighted = list(zip(weights, parts, strict=True))
        values = torch.stack([weight * part.values.double() for weight, part in weighted]).sum(0)
        return cls(values, torch.cat([weight * part.errors.to(parts[0].errors.dtype) for weight, part in weighted], 1))

    @property
    def stderr(self) -> Tensor:
        return self.errors.square().sum(1).sqrt()

    @property
    def is_exact(self) -> bool:
        """Values from enumeration have no replicates."""
        return self.errors.shape[1] == 0

    @property
    def is_finite(self) -> bool:
        return bool(self.values.isfinite().all() and self.errors.sum().isfinite())  # a sum needs no copy

    def combine_states(self, linear_map: Callable[[Tensor], Tensor]) -> Estimate:
        """Apply a linear map from (state, anything) to (new state, the same) to the values and to the errors."""
        values = linear_map(self.values.flatten(1)).unflatten(1, self.values.shape[1:])
        errors = linear_map(self.errors.flatten(1)).unflatten(1, self.errors.shape[1:])
        return Estimate(values, errors)

    def with_error(self, error: Tensor) -> Estimate:
        """With one more replicate, for a further error (player, output) that all states have."""
        return Estimate(self.values, torch.cat([self.errors, error.expand(len(self.errors), 1, -1, -1)], 1))

    def adding_up_to(self, totals: Tensor) -> Estimate:
        """Give every player an equal share of what the values lack of `totals` (state, output)."""
        values = self.values.double()
        shortfall = totals.double() - values.sum(1)
        return Estimate(values + shortfall[:, None] / values.shape[1], self.errors)


class RunningMean:
    """The weighted mean of the estimates from several designs, for each state.

    A design of n pairs has the effective size n ** `size_exponent`, and its variance is inversely proportional to
    that. So the designs are weighted by their effective sizes, and the mean's is their sum.
    """

    def __init__(self, estimate: Estimate, effective_size: Tensor, size_exponent: float) -> None:
        self.estimate = estimate
        self.effective_size = effective_size
        self.size_exponent = size_exponent

    def add(self, states: np.ndarray, pairs: int, new: Estimate) -> None:
        """Take in, in place, the estimate that a design of so many pairs gave for these states, which are sorted."""
        size = pairs**self.size_exponent
        self.effective_size[states] += size
        weight = size / self.effective_size[states]
        are_first_states = states[-1] == len(states) - 1
        for mean, addition in ((self.estimate.values, new.values), (self.estimate.errors, new.errors)):
            state_weight = weight.view(-1, *[1] * (mean.dim() - 1))
            if are_first_states:  # the usual case, in which a slice saves a copy
                mean[: len(states)].lerp_(addition, state_weight)
            else:
                mean[states] = mean[states].lerp_(addition, state_weight)
