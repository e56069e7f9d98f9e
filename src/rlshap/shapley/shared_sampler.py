"""A layer over the plain sampler that samples the states' innovations (see `sharing`) in place of the states.

It starts from the pilot, and hands back a mean that is nearly precise enough. The plain sampler
then tops up what it lacks. There are three phases:

1. Decompose the states by the pilot's errors, and plan how much each innovation needs.
2. If that plan is costly, evaluate a second pilot, and decompose and plan again with its better covariances.
3. Evaluate the plan, and convert the innovations back to states. Repeat this while it is cheaper than topping up.

A state's position is its place in the decomposition's order. An innovation is numbered by its state's position.
"""

import numpy as np
import torch
from torch import Tensor

from rlshap.shapley.budgets import PlannedDesign, count_queries, nested_designs, optimal_sizes
from rlshap.shapley.estimate import Estimate, RunningMean
from rlshap.shapley.sampler import Sampler
from rlshap.shapley.sharing import covariance_of, decompose
from rlshap.shapley.tuning import TUNING

COLUMNS_PER_TASK = 272  # about 256, but rows whose length is a power of two collide in the processor's cache
NEGLIGIBLE_SHARE = 1 / 30  # of the queries so far; a top-up that costs less is not worth another shared round


def sample_together(sampler: Sampler, pilot: RunningMean, pilot_pairs: int) -> RunningMean:
    """Sample innovations once, and again for as long as that is cheaper than topping up each state alone."""
    innovations = Innovations(sampler, pilot)
    plan = innovations.plan(pilot, TUNING.rough_target_variance)
    if second_pilot := _second_pilot(sampler, plan, pilot_pairs):
        for design in sampler.evaluate(second_pilot):
            pilot.add(*design)
        if not pilot.estimate.is_finite:
            return pilot
        innovations = Innovations(sampler, pilot)
        plan = innovations.plan(pilot, TUNING.first_target_variance)

    # What each state's variance would be at an effective size of 1, if it were sampled alone.
    noise_alone = sampler.relative_variance(pilot.estimate) * pilot.effective_size
    mean = pilot
    for _ in range(TUNING.most_shared_rounds):
        innovations.evaluate(plan)
        estimate = innovations.as_states()
        # A later top-up is weighted against this estimate, so it needs the size that would give the same variance.
        equivalent_size = (noise_alone / sampler.relative_variance(estimate)).nan_to_num(nan=0, posinf=0)
        mean = RunningMean(estimate, torch.maximum(mean.effective_size, equivalent_size), TUNING.size_exponent)

        cost_alone = count_queries(sampler.plan_top_up(mean))
        if cost_alone <= NEGLIGIBLE_SHARE * sampler.n_queries:
            break
        plan = innovations.plan(mean, TUNING.target_variance)
        if not 0 < count_queries(plan) < cost_alone:
            break
    return mean


def _second_pilot(sampler: Sampler, plan: list[PlannedDesign], pilot_pairs: int) -> list[PlannedDesign]:
    """It is empty unless it would at least double the pilot, and save more than decomposing again costs."""
    game = sampler.game
    n_pairs = min(TUNING.second_pilot_share * count_queries(plan) / 2 / game.n_states, TUNING.most_second_pilot)
    saved = TUNING.saving_by_second_pilot * count_queries(plan) * game.query_cost
    errors_per_state = TUNING.replicates * game.n_players * game.n_outputs
    if n_pairs < pilot_pairs or saved < game.n_states**2 * (errors_per_state + TUNING.decomposition_cost):
        return []
    return sampler.within_budget([PlannedDesign(n_pairs, sampler.all_states)])


class Innovations:
    """The running mean of the innovations. In the plans that it makes and takes, `states` holds positions."""

    def __init__(self, sampler: Sampler, pilot: RunningMean) -> None:
        self.sampler = sampler
        parallel_map = sampler.scheduler.map
        errors = sampler.scaled_errors(pilot.estimate)
        covariance = covariance_of(errors, parallel_map)
        equivalent_pairs = float(pilot.effective_size[0]) ** (1 / TUNING.size_exponent)
        n_samples = min(errors.shape[1], int(equivalent_pairs * sampler.game.n_outputs))
        sample_cost = 2 * equivalent_pairs * sampler.game.query_cost
        self.decomposition = decompose(covariance, n_samples, parallel_map, sample_cost)
        self.position_of_state = np.argsort(self.decomposition.order)

        positions = self.position_of_state
        estimate = self.decomposition.innovations(pilot.estimate, positions, np.sort(positions), parallel_map)
        exponent = TUNING.innovation_size_exponent
        self.mean = RunningMean(estimate, pilot.effective_size ** (exponent / TUNING.size_exponent), exponent)

    def plan(self, states_mean: RunningMean, target_variance: float) -> list[PlannedDesign]:
        """The designs that would bring the states to `target_variance`, as a share of what is allowed."""
        sampler = self.sampler
        reach = self.decomposition.inverse.square()
        effective_size = self.mean.effective_size
        noise = sampler.relative_variance(self.mean.estimate) * effective_size
        measured = sampler.relative_variance(states_mean.estimate)[self.decomposition.order]
        # The plan takes the innovations to be independent, which they are not quite. So it is calibrated, state by
        # state, to predict the variance that is measured now.
        predicted = reach @ (noise / effective_size)
        calibration = ((predicted + 1e-30) / (measured + 1e-30)).clamp(1e-3, 1e3)
        sizes = optimal_sizes(reach / calibration[:, None], noise, effective_size, target_variance)
        needs = (sizes - effective_size).cpu().numpy().astype(float)
        designs = nested_designs(needs, sampler.game.n_players, TUNING.innovation_size_exponent)
        return sampler.within_budget(
            [
                PlannedDesign(n_pairs, self.decomposition.positions_needed(innovations))
                for n_pairs, innovations in designs
            ]
        )

    def evaluate(self, plan: list[PlannedDesign]) -> None:
        by_state = [PlannedDesign(n_pairs, self.decomposition.order[positions]) for n_pairs, positions in plan]
        for states, n_pairs, estimate in self.sampler.evaluate(by_state):
            positions = self.position_of_state[states]
            covered = self.decomposition.innovations_covered(positions)
            self.mean.add(covered, n_pairs, self.decomposition.innovations(estimate, positions, covered))

    def as_states(self) -> Estimate:
        """The estimate of every state, in the states' own order."""

        def solve(columns: Tensor) -> Tensor:
            return self.decomposition.states(columns)[self.position_of_state]

        def solve_all(matrix: Tensor) -> Tensor:
            return torch.cat(list(self.sampler.scheduler.map(solve, matrix.split(COLUMNS_PER_TASK, dim=1))), 1)

        return self.mean.estimate.combine_states(solve_all)
