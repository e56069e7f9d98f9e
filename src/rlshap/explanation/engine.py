"""Runs the estimators on a Function: one batch of states at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from rlshap.errors import RlshapError
from rlshap.execution.parallel import run_tasks
from rlshap.execution.progress import advancer
from rlshap.execution.resources import Arrays
from rlshap.explanation.hardware import placed
from rlshap.runtime.functions import Function
from rlshap.runtime.modules import torch_threads
from rlshap.shapley.conditional import Mixture
from rlshap.shapley.design import REPLICATES
from rlshap.shapley.estimate import Crew, Estimate, exact, kernel_shap
from rlshap.shapley.influence import MOST_BLOCKS, block_shifts, block_variance
from rlshap.shapley.masking import ConditionalGame, MaskingGame, Model
from rlshap.shapley.sampling import sample
from rlshap.shapley.strata import order_rows, similar_together

METHODS = ("auto", "exact", "kernel")
MOST_STATES = 1024  # in a batch; they share their work
STACK_CELLS = 2**24
REVISION = 2  # of what a batch returns; stored batches of another are computed again


@dataclass(frozen=True)
class Batch:
    index: int
    states: np.ndarray

    def __str__(self) -> str:
        return f"batch {self.index} of the states"


@dataclass(frozen=True)
class Sampled:
    """The rows that a background stands for, as a marginal problem, and the block that each was drawn in."""

    problem: "Problem"
    blocks: np.ndarray


@dataclass
class Problem:
    """What all batches share. `owner` gives each input's feature.

    `unit` (output) is what the tolerance is measured in. Calling a Problem solves one batch.
    """

    function: Function
    background: np.ndarray
    weights: np.ndarray
    owner: np.ndarray
    unit: np.ndarray
    seed: tuple[int, ...]
    tolerance: float = 0.01
    budget: float = math.inf
    method: str = "auto"
    mixture: Mixture | None = None
    episodes: Sampled | None = None
    order: np.ndarray | None = field(default=None, init=False)
    at_rows: np.ndarray | None = field(default=None, init=False)  # the function on the background, once known

    def solve(self, states: np.ndarray, identity: object = None) -> Arrays:
        """`shap`, `stderr`, `base` and `prediction` of all states; `evaluations` and `exact` of each batch;
        and the variances of Eq. 4 that come from the estimator and from the background, for each feature."""
        cells = (1 + REPLICATES) * (self.owner.max() + 1) * len(self.unit)
        count = -(-len(states) // int(np.clip(STACK_CELLS // cells, 1, MOST_STATES)))
        with torch_threads(1):  # similar states share more work
            order = similar_together(torch.from_numpy(states)) if count > 1 else np.arange(len(states))
        parts = np.array_split(order, count)
        batches = [Batch(index, states[part]) for index, part in enumerate(parts)]
        known = identity, self.background, self.weights, self.owner, self.unit, self.seed, self.tolerance, self.method
        results = run_tasks(self, batches, label="Explaining", identity=(known, REVISION), threaded=True)
        joined = {key: np.concatenate([result[key] for result in results]) for key in results[0]}
        joined |= {key: joined[key][np.argsort(order)] for key in ("shap", "stderr", "base", "prediction")}
        share = np.array([len(part) for part in parts]) / len(states)
        # Batches have designs of their own, but one background, whose shifts may cancel between them.
        shifts, noise = np.tensordot(share, joined.pop("shifts"), 1), np.tensordot(share**2, joined.pop("noise"), 1)
        return joined | {"estimator": share**2 @ joined["estimator"], "background": block_variance(shifts, noise)}

    def __call__(self, batch: Batch) -> Arrays:
        return self.solve_batch(batch.index, batch.states)

    def solve_batch(self, index: int, states: np.ndarray) -> Arrays:
        rng = np.random.default_rng([*self.seed, index])
        live = self._live(states)
        features, outputs = len(live), len(self.unit)
        shap, stderr = np.zeros((2, len(states), features, outputs))
        blocks = min(MOST_BLOCKS, len(np.unique(self.episodes.blocks))) if self.episodes else 1
        variance, (shifts, noise) = np.zeros((1, features)), np.zeros((2, 1, blocks, features))
        with self.playing(states, live) as (game, crew):
            estimate = self._estimate(game, rng, crew) if live.any() else None
            if estimate:
                shap[:, live], stderr[:, live] = estimate.values.cpu().numpy(), estimate.stderr.cpu().numpy()
                if not np.isfinite(shap + stderr).all():
                    raise not_finite()
                found = self._importance_errors(game, states, live, estimate, rng)
                variance[0, live], shifts[0][:, live], noise[0][:, live] = found
            base, prediction = game.base.cpu().numpy(), game.prediction.double().cpu().numpy()
            crew.report(1)
        counts = {
            "evaluations": np.array([estimate.queries if estimate else 0]),
            "exact": np.array([not estimate or estimate.exact]),
        }
        errors = {"estimator": variance, "shifts": shifts, "noise": noise}
        return {"shap": shap, "stderr": stderr, "base": base, "prediction": prediction} | counts | errors

    def _live(self, states: np.ndarray) -> np.ndarray:
        """Features with an input that varies at all. The others are worth exactly zero, and sit out."""
        first = self.background[0]
        varies = (self.background != first).any(0) | (states[:, : len(first)] != first).any(0)
        return np.bincount(self.owner, varies) > 0

    def _estimate(self, game: MaskingGame, rng: np.random.Generator, crew: Crew) -> Estimate:
        if self.method == "exact" or self.tolerance == 0:
            return exact(game, crew)
        if self.method == "kernel":
            return kernel_shap(game, rng, crew)
        return sample(
            game, torch.as_tensor(self.unit, device=game.device), self.tolerance, rng, crew, budget=self.budget
        )

    def _importance_errors(
        self, game: MaskingGame, states: np.ndarray, live: np.ndarray, estimate: Estimate, rng: np.random.Generator
    ) -> tuple[np.ndarray, ...]:
        """For Eq. 4: the estimator's variance, and the background's `block_shifts`."""
        slope = estimate.values.sign() / estimate.values.new_tensor(self.unit * len(self.unit))
        replicates = (estimate.errors * slope[:, None].to(estimate.errors.dtype)).sum(3).mean(0)
        variance = replicates.square().sum(0).cpu().numpy()
        if not self.episodes:
            return variance, np.zeros_like(variance), np.zeros_like(variance)
        pool = self.episodes.problem
        same = pool.background is self.background
        with nullcontext((game, None)) if same else pool.playing(states, live) as (game, _):
            blocks = self.episodes.blocks[self.order if same else pool.order]
            return variance, *block_shifts(game, slope, blocks, min(estimate.queries // 32, 2**18), rng)

    @contextmanager
    def playing(self, states: np.ndarray, live: np.ndarray | None = None) -> Iterator[tuple[MaskingGame, Crew]]:
        """The game of these states among the `live` features, by default all, and threads to play it."""
        advance, shown = advancer(), [0.0]

        def report(share: float) -> None:
            advance(max(0, share - shown[0]))
            shown[0] = max(share, shown[0])

        owner = self.owner if live is None else np.where(live, live.cumsum() - 1, -1)[self.owner]
        crowded = self.mixture and self.function.thread_safe  # draws run in NumPy, on each of our threads
        with placed(self.function) as place, threadpool_limits(1) if crowded else nullcontext():
            dtype, runner = self.function.dtype or states.dtype, place.runner
            inputs, rows = (torch.from_numpy(np.array(a, dtype)).to(place.device) for a in (states, self.background))
            if self.mixture:
                game: MaskingGame = ConditionalGame(runner, inputs, rows, self.weights, owner, self.mixture)
            else:
                order = self._row_order(runner.model, inputs[:1], rows)
                known = None if self.at_rows is None else torch.from_numpy(self.at_rows[order]).to(rows.device)
                game = MaskingGame(runner, inputs, rows[order], self.weights[order], owner, known)
                if known is None and game.at_rows is not None:
                    self.at_rows = game.at_rows.cpu().numpy()[np.argsort(order)]
            yield game, Crew(runner.spread, report)

    def _row_order(self, model: Model, state: torch.Tensor, rows: torch.Tensor) -> np.ndarray:
        """The same for every batch, unless states bring a context for the model to be probed in."""
        context = state[:, rows.shape[1] :]
        if self.order is None or context.numel():
            unit, rng = torch.as_tensor(self.unit, device=rows.device), np.random.default_rng(self.seed)

            def in_context(some: torch.Tensor) -> torch.Tensor:
                return model(torch.cat([some, context.expand(len(some), -1)], 1))

            self.order = order_rows(in_context, rows, unit, self.owner, rng)
        return self.order


def not_finite() -> RlshapError:
    return RlshapError(
        "The policy gave NaN or infinity for some mix of a state and a background row. Make it safe for every "
        "combination of feature values, or group the features that only make sense together (groups=)."
    )
