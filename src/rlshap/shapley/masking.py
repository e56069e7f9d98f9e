"""The game of a model: an absent player's inputs take their values from a background row."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rlshap.execution.resources import ParallelMap
from rlshap.shapley.games import Game, PayoffFunction
from rlshap.shapley.tuning import TUNING

TensorFunction = Callable[[Tensor], Tensor]
MOST_ENTRIES = 2**22  # of a tensor of model inputs, which bounds the memory
LEAST_ROWS_PER_CALL = 400
MANY_STATES = 256  # which give the threads enough tasks even if these are large
ALWAYS_PRESENT = -1
MOST_INPUTS_FOR_RARE_ROWS = 4096  # nearly every image is extreme in some pixel


@dataclass(frozen=True)
class Model:
    """A function from (row, input) to (row, output), with what is needed to run it well."""

    forward: TensorFunction
    batch_size: int
    cost: int = Game.query_cost
    """Roughly how many multiplications a row takes."""
    parallel_map: ParallelMap = map
    least_calls: int = 1
    """Even a small job is cut into this many calls, so that threads can share it."""
    prune: Callable[[Tensor], Model] | None = None
    """Makes a cheaper model with the same outputs on the given rows, by removing hidden units that stay off."""
    rounded: Callable[[], Model | None] = lambda: None
    """Gives a faster model that multiplies with fewer bits, if there is one."""


class MaskingGame(Game):
    """payoff(state, S, row) = model(the state's inputs for the players in S, and the row's for the others).

    Args:
        states: (state, input). A state may have more inputs than a row. These are its context, which always stays.
        background: (row, input). Images may be uint8.
        player_of_input: For each input of a row, its player, or ALWAYS_PRESENT.
        background_outputs: The model's outputs on the rows, if they are known already.
    """

    def __init__(
        self,
        model: Model,
        states: Tensor,
        background: Tensor,
        weights: np.ndarray,
        player_of_input: np.ndarray,
        background_outputs: Tensor | None = None,
    ) -> None:
        self.model = model
        self.states = states
        self.background = background
        self.weights = weights
        self.context_size = states.shape[1] - background.shape[1]
        self.player_of_input = np.pad(player_of_input, (0, self.context_size), constant_values=ALWAYS_PRESENT)
        self._unrounded = model
        self._use(model)
        self._may_prune = model.prune is not None

        self.n_states = len(states)
        self.n_players = int(player_of_input.max()) + 1
        # A costly model gets smaller tasks, so that the threads finish at about the same time.
        multiplications_per_task = 2**32 if self.n_states >= MANY_STATES else 2**30
        self.queries_per_task = max(2**14, min(self.queries_per_task, multiplications_per_task // max(1, model.cost)))
        self.prediction = self.evaluate(states)
        self.n_outputs = self.prediction.shape[1]
        self.device = states.device
        self.dtype = self.prediction.dtype
        if background_outputs is None and not self.context_size:  # with a context they depend on the state
            background_outputs = self.evaluate(background)
        self.background_outputs = background_outputs

    def _use(self, model: Model) -> None:
        self._forward = model.forward
        self.query_cost = model.cost
        self.batch_size = max(1, min(model.batch_size, MOST_ENTRIES // self.states.shape[1]))

    def evaluate(self, inputs: Tensor) -> Tensor:
        """The model's outputs for any number of rows."""
        batches = inputs.split(self._rows_per_call(len(inputs)))
        return torch.cat(
            list(self.model.parallel_map(lambda batch: self._forward(batch.to(self.states.dtype, copy=True)), batches))
        )

    def _rows_per_call(self, n_rows: int) -> int:
        """Such that all calls are of about equal size."""
        calls_for_threads = min(self.model.least_calls // self.n_states, n_rows // LEAST_ROWS_PER_CALL)
        n_calls = max(math.ceil(n_rows / self.batch_size), calls_for_threads)
        return math.ceil(n_rows / n_calls)

    def present_inputs(self, masks: np.ndarray) -> Tensor:
        """From coalitions (query, player) to the inputs that keep the state's value (query, input)."""
        if not np.array_equal(self.player_of_input, np.arange(self.n_players)):
            with_always_present = np.c_[masks, np.ones(len(masks), bool)]  # the index −1 finds this last column
            masks = with_always_present.take(self.player_of_input, axis=1)
        return torch.as_tensor(masks, device=self.device)

    def _padded_rows(self, rows: np.ndarray) -> Tensor:
        """These background rows, with zeros in the place of the context."""
        chosen = self.background.index_select(0, torch.as_tensor(rows, device=self.device)).to(self.states.dtype)
        return torch.nn.functional.pad(chosen, (0, self.context_size)) if self.context_size else chosen

    def mixed_inputs(self, states: np.ndarray, masks: np.ndarray, rows: np.ndarray) -> Tensor:
        """The model's inputs for the triples (states[i], masks[i], rows[i])."""
        return torch.where(self.present_inputs(masks), self.states[states], self._padded_rows(rows))

    def _mixer(self, masks: np.ndarray, rows: np.ndarray) -> TensorFunction:
        """A function from states (state, 1, input) to the model's inputs for these queries (state, query, input)."""
        present = self.present_inputs(masks).to(self.states.dtype)
        from_rows = self._padded_rows(rows).mul_(1 - present)
        return lambda states: torch.addcmul(from_rows, present, states)

    def payoff_function(self, masks: np.ndarray, rows: np.ndarray) -> PayoffFunction:
        queries_per_call = self._rows_per_call(len(rows))
        states_per_call = max(1, self.batch_size // queries_per_call)
        chunks = [slice(start, start + queries_per_call) for start in range(0, len(rows), queries_per_call)]
        fits_in_memory = len(rows) * len(self.player_of_input) <= MOST_ENTRIES
        mixers = [self._mixer(masks[chunk], rows[chunk]) for chunk in chunks] if fits_in_memory else None

        def payoffs(states: np.ndarray) -> Tensor:
            inputs = self.states[states, None]
            result = inputs.new_empty((len(states), len(rows), self.n_outputs), dtype=self.dtype)

            def fill_chunk(index: int) -> None:
                chunk = chunks[index]
                mix = mixers[index] if mixers else self._mixer(masks[chunk], rows[chunk])
                for start in range(0, len(states), states_per_call):
                    some = slice(start, start + states_per_call)
                    mixed = mix(inputs[some])
                    result[some, chunk] = self._forward(mixed.flatten(0, 1)).unflatten(0, mixed.shape[:2])

            list(self.model.parallel_map(fill_chunk, range(len(chunks))))
            return result

        return payoffs

    @cached_property
    def base(self) -> Tensor:
        """v(no player), which is the model's mean over the background in each state's context: (state, output)."""
        weights = torch.as_tensor(self._base_weights(), device=self.device)
        if self.background_outputs is not None:
            return (weights @ self.background_outputs.double()).expand(self.n_states, -1)
        contexts = self.states[:, -self.context_size :].cpu().numpy()
        _, representatives, context_of_state = np.unique(contexts, axis=0, return_index=True, return_inverse=True)
        nobody = np.zeros((len(weights), self.n_players), bool)
        payoffs = MaskingGame.payoff_function(self, nobody, np.arange(len(weights)))
        bases = torch.cat([weights @ payoffs(state).double() for state in representatives[:, None]])
        return bases[context_of_state.ravel()]

    def _base_weights(self) -> np.ndarray:
        return self.weights

    def totals(self) -> Tensor:
        return self.prediction.double() - self.base

    def row_totals(self, states: np.ndarray, rows: np.ndarray) -> Tensor:
        if self.background_outputs is None:  # each row would have to be evaluated in each context; the mean will do
            return self.totals()[states, None].to(self.dtype).repeat(1, len(rows), 1)
        return self.prediction[states, None] - self.background_outputs[rows]

    def rare_rows(self) -> np.ndarray:
        """Rows with an extreme input. The output on such a row may be ordinary, and extreme only in a mix."""
        if self.background.shape[1] > MOST_INPUTS_FOR_RARE_ROWS:
            return np.arange(0)
        deviations = (self.background - self.background.mean(0)).abs_()
        std = deviations.square().mean(0).sqrt()
        varies = self.background.amax(0) > self.background.amin(0)
        extremeness = deviations.mul_((1 / std).where(varies, 0)).amax(1).cpu().numpy()
        rare = np.flatnonzero(extremeness > TUNING.rare_row_deviations)
        most = max(1, int(TUNING.most_rare_share * len(extremeness)))
        return np.sort(rare[np.argsort(-extremeness[rare], kind="stable")[:most]])

    def draws_to_meet_outliers(self, rows: np.ndarray, allowed_error: Tensor) -> int:
        # A column of kurtosis k has its variance in about one row of every k.
        some_rows = rows[:: 1 + len(rows) * self.background.shape[1] // 2**16]
        draws = TUNING.draws_per_kurtosis * _largest_kurtosis(
            self.background[some_rows].to(self.states.dtype), negligible_std=0
        )
        draws = min(draws, TUNING.most_pilot_for_inputs)
        if self.background_outputs is not None:
            for_outputs = TUNING.draws_per_kurtosis * _largest_kurtosis(self.background_outputs[rows], allowed_error)
            draws = max(draws, min(for_outputs, TUNING.most_pilot_for_outputs))
        return int(draws)

    def use_cheaper_model(self, n_queries: int, tolerance: float, rng: np.random.Generator) -> None:
        """Prune the model, such that it stays right on the states and on many mixed rows."""
        if not self._may_prune or self.model.prune is None:
            return
        for_few_states = min(TUNING.most_probes_for_few_states, TUNING.probes_for_one_state * self.n_states)
        n_probes = max(TUNING.probes_per_state * self.n_states, for_few_states)
        share = max(TUNING.probed_tolerance / tolerance, TUNING.least_probe_share)
        half = math.ceil(max(share * n_probes, TUNING.probes_for_one_state) / 2)
        n_probes = 2 * half
        repays = (n_queries - 2 * n_probes) * self.query_cost > TUNING.pruning_overhead
        if not repays or n_probes * self.states.shape[1] > 2 * MOST_ENTRIES:
            return
        masks = rng.random((n_probes, self.n_players), np.float32) < rng.random((n_probes, 1), np.float32)
        masks[half:] = ~masks[:half]  # so that each state meets every input both present and absent
        states = np.tile(np.arange(half) % self.n_states, 2)  # a mask and its complement go to the same state
        rows = rng.permutation(max(n_probes, len(self.weights)))[:n_probes] % len(self.weights)
        self.totals()  # computes and keeps the base, which must come from the whole model
        self._unrounded = self.model.prune(torch.cat([self.mixed_inputs(states, masks, rows), self.states]))
        self._use(self._unrounded)
        self._may_prune = False

    def use_rounded_model(self) -> bool:
        rounded = self._unrounded.rounded()
        if rounded is None:
            return False
        self.totals()  # as before pruning
        self._use(rounded)
        self._may_prune = False
        return True

    def use_unrounded_model(self) -> None:
        self._use(self._unrounded)

    def use_exact_model(self) -> None:
        self._use(self.model)


def _largest_kurtosis(columns: Tensor, negligible_std: Tensor | float) -> float:
    """Among the columns whose standard deviation is not negligible. It is computed where the tensor is."""
    squares = (columns - columns.mean(0)).double().square()
    variance = squares.mean(0)
    kurtosis = squares.square().mean(0) / variance**2
    return float(kurtosis.where(variance.sqrt() > negligible_std, 0).max())
