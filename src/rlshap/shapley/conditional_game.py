"""The game of a model under conditional removal, and the error that comes from fitting its mixture."""

import numpy as np
import torch
from torch import Tensor

from rlshap.blocks import rows_by_block
from rlshap.shapley.background_error import MOST_BLOCKS
from rlshap.shapley.conditional import Mixture
from rlshap.shapley.design import draw_design
from rlshap.shapley.estimate import Estimate
from rlshap.shapley.games import PayoffFunction
from rlshap.shapley.masking import MOST_ENTRIES, MaskingGame, Model
from rlshap.shapley.regression import Regression

JACKKNIFE_PAIRS_PER_PLAYER = 8
LEAST_JACKKNIFE_PAIRS = 128
MULTIPLICATIONS_PER_COVARIANCE = 6  # roughly what a conditional draw costs, per entry of the mixture's covariances


class ConditionalGame(MaskingGame):
    """Absent inputs are drawn given the present ones. A row's index stands for the quantile that decides the draw."""

    def __init__(self, model: Model, states: Tensor, mixture: Mixture, player_of_input: np.ndarray) -> None:
        n_rows = len(mixture.rows)
        background = torch.from_numpy(mixture.rows).to(states)
        super().__init__(model, states, background, np.full(n_rows, 1 / n_rows), player_of_input)
        self.mixture = mixture
        self.queries_per_task = 2**21  # a task's conditioning is shared by its states, so tasks should be large
        self.query_cost += MULTIPLICATIONS_PER_COVARIANCE * mixture.covariances.size

    def _base_weights(self) -> np.ndarray:
        return self.mixture.row_weights

    def _filled_in(self, states: Tensor, masks: np.ndarray, rows: np.ndarray) -> Tensor:
        """From states (query or 1, state, input) to the model's inputs (query, state, input)."""
        width = self.background.shape[1]
        given = self.mixture.condition_on(self.present_inputs(masks)[:, :width].cpu().numpy())
        quantiles = (rows + 0.5) / len(self.weights)
        mixed = torch.from_numpy(self.mixture.draw(states[..., :width].cpu().numpy(), given, quantiles)).to(states)
        if not self.context_size:
            return mixed
        return torch.cat([mixed, states[..., width:].expand(len(rows), -1, -1)], dim=2)

    def _chunks(self, masks: np.ndarray, n_states: int) -> list[np.ndarray]:
        """Queries with coalitions of like size, as many at a time as fit in the processor's cache."""
        entries = len(masks) * max(self.mixture.covariances.size, n_states * self.mixture.means.size)
        n_chunks = min(len(masks), 1 + 4 * entries // MOST_ENTRIES)
        return np.array_split(np.argsort(masks.sum(1), kind="stable"), n_chunks)

    def mixed_inputs(self, states: np.ndarray, masks: np.ndarray, rows: np.ndarray) -> Tensor:
        def fill(chunk: np.ndarray) -> Tensor:
            return self._filled_in(self.states[states[chunk], None], masks[chunk], rows[chunk])[:, 0]

        chunks = self._chunks(masks, 1)
        return torch.cat(list(self.model.parallel_map(fill, chunks)))[np.argsort(np.concatenate(chunks))]

    def payoff_function(self, masks: np.ndarray, rows: np.ndarray) -> PayoffFunction:
        """Conditioning on a coalition costs more than the model does, so all states go through it together."""

        def payoffs(states: np.ndarray) -> Tensor:
            def evaluate(chunk: np.ndarray) -> Tensor:
                mixed = self._filled_in(self.states[states][None], masks[chunk], rows[chunk])
                return self.evaluate(mixed.flatten(0, 1)).unflatten(0, mixed.shape[:2])

            chunks = self._chunks(masks, len(states))
            by_query = torch.cat(list(self.model.parallel_map(evaluate, chunks)))
            return by_query[np.argsort(np.concatenate(chunks))].transpose(0, 1)

        return payoffs


def jackknife_shifts(game: ConditionalGame, blocks: np.ndarray, rng: np.random.Generator) -> list[Estimate]:
    """How each block of the background shifts the Shapley values, through the mixture that is fitted to it.

    `blocks` labels the rows of the background that the mixture was given. The mixture is refitted without each
    block in turn, and all these games are evaluated on one small design. The shifts are centred, and scaled as
    `background_error.variance_between_blocks` takes them.
    """
    mixture = game.mixture
    player_of_input = game.player_of_input[: mixture.rows.shape[1]]
    all_states = np.arange(game.n_states)
    n_pairs = max(LEAST_JACKKNIFE_PAIRS, JACKKNIFE_PAIRS_PER_PLAYER * game.n_players)
    design = draw_design(game, n_pairs, rng) if game.n_players > 1 else None

    def without(block: np.ndarray) -> Estimate:
        refitted = mixture.refitted(~np.isin(mixture.source, block))
        other = ConditionalGame(game.model, game.states, refitted, player_of_input)
        if design is None:
            return Estimate.without_error(other.totals()[:, None])
        return Regression(other, design)(all_states).adding_up_to(other.totals())

    estimates = list(game.model.parallel_map(without, rows_by_block(blocks, MOST_BLOCKS)))
    mean_values = sum(estimate.values for estimate in estimates) / len(estimates)
    mean_errors = sum(estimate.errors for estimate in estimates) / len(estimates)
    factor = (len(estimates) - 1) / len(estimates)
    return [
        Estimate(factor * (estimate.values - mean_values), factor * (estimate.errors - mean_errors))
        for estimate in estimates
    ]
