"""The plain sampler: evaluate a pilot design, and then more designs for each state that is not yet precise enough."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlshap.errors import RlshapError
from rlshap.shapley.budgets import PlannedDesign, allowed_variances, count_queries, is_precise, nested_designs
from rlshap.shapley.design import draw_design
from rlshap.shapley.estimate import Estimate, RunningMean
from rlshap.shapley.games import Game
from rlshap.shapley.regression import Regression
from rlshap.shapley.rounding import rounding_repays, try_rounding
from rlshap.shapley.scheduler import Job, Scheduler, cached_chunks
from rlshap.shapley.tuning import TUNING

MOST_EXACT_PLAYERS = 20
MOST_QUERIES = 10**10  # for one state
PROGRESS_MARGIN = 1.05  # the progress bar leaves room for a last top-up


@dataclass(frozen=True)
class Precision:
    """The RMS of stderr / `unit` must be at most `tolerance`, and for each single state at most 1.5 times that."""

    unit: Tensor
    """For each output, what its errors are measured in. This is usually its standard deviation."""
    tolerance: float
    budget: float = math.inf
    """The queries per state, on average, after which sampling stops short of the tolerance.

    The pilot is evaluated in any case, even if it alone costs more.
    """


class EvaluatedDesign(NamedTuple):
    states: np.ndarray
    n_pairs: int
    estimate: Estimate


class EnumerationIsCheaper(Exception):
    """The designs that are still needed would cost more than evaluating every coalition on every row."""


def exact_queries(game: Game) -> float:
    """How many queries per state the exact values take."""
    return 2**game.n_players * len(game.weights) if game.n_players <= MOST_EXACT_PLAYERS else math.inf


class Sampler:
    """Plans designs, draws them and evaluates them. Its estimates are of φ − mean(φ), as those of `Regression`."""

    def __init__(self, game: Game, precision: Precision, rng: np.random.Generator, scheduler: Scheduler) -> None:
        self.game = game
        self.precision = precision
        self.rng = rng
        self.scheduler = scheduler
        self.n_queries = 0
        self.rounding_error: Tensor | None = None
        self._may_round = True
        self.all_states = np.arange(game.n_states)
        allowed_norm = precision.unit * precision.tolerance * math.sqrt(game.n_players * game.n_outputs)
        self._error_scale = (1 / allowed_norm).to(game.dtype).repeat(TUNING.replicates * game.n_players)

    def scaled_errors(self, estimate: Estimate) -> Tensor:
        """Each state's error replicates as one vector, whose length is 1 where the tolerance is just met."""
        return estimate.errors.flatten(1) * self._error_scale

    def relative_variance(self, estimate: Estimate) -> Tensor:
        """Each state's variance divided by what the tolerance allows."""
        errors = estimate.errors.flatten(1)

        def of_chunk(states: slice) -> Tensor:
            return torch.linalg.vector_norm(errors[states] * self._error_scale, dim=1).square()

        return torch.cat(list(self.scheduler.map(of_chunk, cached_chunks(errors))))

    def run_pilot(self, n_pairs: int) -> RunningMean:
        """Evaluate one design for all states. Its errors show how many more pairs each state needs."""
        parts = self.evaluate([PlannedDesign(n_pairs, self.all_states)])
        first = next(parts)
        effective_size = first.estimate.values.new_full((self.game.n_states,), first.n_pairs**TUNING.size_exponent)
        mean = RunningMean(first.estimate, effective_size, TUNING.size_exponent)
        for part in parts:
            mean.add(*part)
        return mean

    def top_up(self, mean: RunningMean) -> None:
        """Add designs to the mean until the states are precise enough, or the budget is spent."""
        for attempt in itertools.count():
            plan = self.within_budget(self.plan_top_up(mean, attempt))
            if not plan:
                return
            for design in self.evaluate(plan):
                mean.add(*design)

    def plan_top_up(self, mean: RunningMean, attempt: int = 0) -> list[PlannedDesign]:
        """A state with k times the allowed variance needs k − 1 times its present effective size in addition."""
        variance = self.relative_variance(mean.estimate).double().cpu().numpy()
        if not np.isfinite(variance).all() or is_precise(variance):
            return []  # the caller reports a NaN
        sizes = mean.effective_size.double().cpu().numpy()
        allowed = allowed_variances(variance, sizes)
        excess = np.divide(variance, allowed, out=np.ones_like(variance), where=variance > allowed)
        shortfall = (excess - 1) * (1 + TUNING.top_up_margin) + TUNING.least_top_up * 2**attempt
        return nested_designs(sizes * shortfall * (excess > 1), self.game.n_players, TUNING.size_exponent)

    def within_budget(self, plan: Sequence[PlannedDesign]) -> list[PlannedDesign]:
        """The plan, with tiny designs enlarged, and with all of them shrunk if the budget requires that.

        It raises EnumerationIsCheaper if this one plan would cost more than the exact values of all states.
        """
        game = self.game
        least_pairs = TUNING.least_pairs_per_player * game.n_players
        plan = [PlannedDesign(max(least_pairs, n_pairs), states) for n_pairs, states in plan]
        wanted = count_queries(plan)
        budget_left = self.precision.budget * game.n_states - self.n_queries
        affordable = min(wanted, budget_left)
        self._stop_if_sampling_does_not_pay(affordable / game.n_states)
        self.scheduler.expect(PROGRESS_MARGIN * affordable)
        if wanted <= budget_left:
            return plan
        if budget_left <= TUNING.least_budget_left * self.n_queries:
            return []
        shrunk = [PlannedDesign(n_pairs * budget_left / wanted, states) for n_pairs, states in plan]
        return [design for design in shrunk if design.n_pairs >= least_pairs]

    def _stop_if_sampling_does_not_pay(self, queries_per_state: float) -> None:
        to_enumerate = exact_queries(self.game)
        if to_enumerate <= min(queries_per_state, MOST_QUERIES):
            raise EnumerationIsCheaper
        if not queries_per_state < MOST_QUERIES:
            raise RlshapError("The tolerance is too small to reach for this policy. Raise it.")

    def evaluate(self, plan: Sequence[PlannedDesign]) -> Iterator[EvaluatedDesign]:
        """Draw each planned design, and evaluate it for its states."""
        self._use_cheaper_model(int(count_queries(plan)))
        designs = self._in_parts(plan)
        while group := list(itertools.islice(designs, TUNING.designs_at_once)):
            # Each design gets its generator here, so that the threads' order cannot change what is drawn.
            seeded = [(design, self.rng.spawn(1)[0]) for design in group]
            regressions = list(self.scheduler.map(self._draw, seeded))
            jobs = [Job(fit, design.states, 2 * fit.n_pairs) for fit, design in zip(regressions, group, strict=True)]
            for job, chunks in zip(jobs, self.scheduler.run(jobs, self.game), strict=True):
                self.n_queries += job.queries_per_state * len(job.states)
                yield EvaluatedDesign(job.states, job.queries_per_state // 2, Estimate.concatenate(chunks))

    def _use_cheaper_model(self, n_queries: int) -> None:
        self.game.use_cheaper_model(n_queries, self.precision.tolerance, self.rng)
        if not (self._may_round and rounding_repays(self.game, n_queries)):
            return
        self._may_round = False
        allowed_error = self.precision.unit * self.precision.tolerance
        self.rounding_error = try_rounding(self.game, allowed_error, self.rng)
        if self.rounding_error is not None:
            share_left = 1 - float((self.rounding_error / allowed_error).square().mean())
            self._error_scale = self._error_scale / math.sqrt(share_left)

    def _in_parts(self, plan: Sequence[PlannedDesign]) -> Iterator[PlannedDesign]:
        """The plan with each large design replaced by several equal, smaller ones.

        These have a smaller effective size than was planned. A later top-up makes up for that.
        """
        n_players = self.game.n_players
        most_pairs = min(TUNING.most_pairs, TUNING.most_mask_entries // n_players)
        most_pairs = max(most_pairs, TUNING.least_pairs_per_player * n_players)
        for n_pairs, states in plan:
            n_parts = math.ceil(n_pairs / most_pairs)
            yield from [PlannedDesign(math.ceil(n_pairs / n_parts), states)] * n_parts

    def _draw(self, seeded: tuple[PlannedDesign, np.random.Generator]) -> Regression:
        planned, rng = seeded
        return Regression(self.game, draw_design(self.game, int(planned.n_pairs), rng))
