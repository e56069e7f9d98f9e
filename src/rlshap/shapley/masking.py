"""The game of a model: absent inputs take their values from a background row."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rlshap.shapley.conditional import Mixture
from rlshap.shapley.games import Game, Play, Spread

Model = Callable[[Tensor], Tensor]
CELLS = 2**22  # inputs that are held at once
PROBES = 64  # mixed rows a state, on which a narrower model must be right


@dataclass(frozen=True)
class Runner:
    """A model, how many rows it likes a call, and how to make a cheaper one that is right on given probes."""

    model: Model
    batch: int
    spread: Spread = map
    narrow: Callable[[Tensor], Model] | None = None


class MaskingGame(Game):
    """payoff(state, S, row) = model(the state's inputs where their player is in S, else the row's).

    `owner` gives each input's player; an input with owner −1 always keeps the state's value. States may
    have more inputs than the rows: their context.
    """

    def __init__(
        self, runner: Runner, states: Tensor, background: Tensor, weights: np.ndarray, owner: np.ndarray
    ) -> None:
        self.model, self.narrow, self.spread = runner.model, runner.narrow, runner.spread
        self.inputs, self.background, self.weights = states, background, weights
        self.context = states.shape[1] - background.shape[1]
        self.owner = np.pad(owner, (0, self.context), constant_values=-1)
        self.batch = max(1, min(runner.batch, CELLS // states.shape[1]))
        self.prediction = self.run(states)
        self.device, self.dtype = states.device, self.prediction.dtype
        self.states, self.players, self.outputs = len(states), int(owner.max()) + 1, self.prediction.shape[1]
        self.at_rows = None if self.context else self.run(background)

    def run(self, rows: Tensor) -> Tensor:
        return torch.cat(list(self.spread(lambda part: self.model(part.clone()), rows.split(self.batch))))

    def _kept(self, masks: np.ndarray) -> Tensor:
        with_context = torch.as_tensor(np.pad(masks, ((0, 0), (0, 1)), constant_values=True), device=self.device)
        return with_context[:, self.owner]

    def _rows(self, rows: np.ndarray) -> Tensor:
        return torch.nn.functional.pad(self.background[torch.as_tensor(rows, device=self.device)], (0, self.context))

    def mixed(self, states: np.ndarray, masks: np.ndarray, rows: np.ndarray) -> Tensor:
        """The model's inputs for the triples (states[i], masks[i], rows[i])."""
        return torch.where(self._kept(masks), self.inputs[states], self._rows(rows))

    def _mixer(self, masks: np.ndarray, rows: np.ndarray) -> Callable[[Tensor], Tensor]:
        """Maps states (state, 1, input) to the model's inputs (state, query, input)."""
        kept = self._kept(masks).to(self.inputs.dtype)
        fill = self._rows(rows).mul_(1 - kept)
        return lambda inputs: torch.addcmul(fill, kept, inputs)

    def prepare(self, masks: np.ndarray, rows: np.ndarray) -> Play:
        queries = -(-len(rows) // -(-len(rows) // self.batch))
        together = max(1, self.batch // queries)
        parts = [slice(start, start + queries) for start in range(0, len(rows), queries)]
        mixers = [self._mixer(masks[q], rows[q]) for q in parts] if len(rows) * len(self.owner) <= CELLS else None

        def play(states: np.ndarray) -> Tensor:
            inputs = self.inputs[states, None]
            payoffs = inputs.new_empty((len(states), len(rows), self.outputs), dtype=self.dtype)

            def fill(index: int) -> None:
                q = parts[index]
                mix = mixers[index] if mixers else self._mixer(masks[q], rows[q])
                for start in range(0, len(states), together):
                    mixed = mix(inputs[start : start + together])
                    outputs = self.model(mixed.flatten(0, 1))
                    payoffs[start : start + together, q] = outputs.unflatten(0, mixed.shape[:2])

            list(self.spread(fill, range(len(parts))))
            return payoffs

        return play

    def quickened(self, rng: np.random.Generator) -> Game:
        count = max(PROBES * self.states, min(2**15, 2048 * self.states))
        if self.narrow is None or self.states == 1 or count * self.inputs.shape[1] > 2 * CELLS:
            return self
        masks = rng.random((count, self.players), np.float32) < rng.random((count, 1), np.float32)
        probes = self.mixed(
            np.arange(count) % self.states,
            masks,
            rng.permutation(max(count, len(self.weights)))[:count] % len(self.weights),
        )
        quick = copy.copy(self)
        quick.model = self.narrow(torch.cat([probes, self.inputs]))
        return quick

    def gaps(self, states: np.ndarray, rows: np.ndarray) -> Tensor:
        if self.at_rows is not None:
            return self.prediction[states, None] - self.at_rows[rows]
        return self.totals()[states, None].to(self.dtype).repeat(1, len(rows), 1)  # rows would need evaluating

    @cached_property
    def base(self) -> Tensor:
        """The model's mean over the background, in each state's context: (state, output)."""
        weights = torch.as_tensor(self.weights, device=self.device)
        if self.at_rows is not None:
            return (weights @ self.at_rows.double()).expand(self.states, -1)
        contexts = self.inputs[:, -self.context :].cpu().numpy()
        _, first, which = np.unique(contexts, axis=0, return_index=True, return_inverse=True)
        play = self.prepare(np.zeros((len(weights), self.players), bool), np.arange(len(weights)))
        return torch.cat([weights @ play(state).double() for state in first[:, None]])[which.ravel()]

    def totals(self) -> Tensor:
        return self.prediction.double() - self.base


class ConditionalGame(MaskingGame):
    """Absent inputs are drawn given the present ones. A row picks the draw; `background` is `mixture.rows`."""

    room = 2**21

    def __init__(
        self,
        runner: Runner,
        states: Tensor,
        background: Tensor,
        weights: np.ndarray,
        owner: np.ndarray,
        mixture: Mixture,
    ) -> None:
        super().__init__(runner, states, background, weights, owner)
        self.mixture = mixture

    def _complete(
        self, inputs: Tensor, present: np.ndarray, given: tuple[np.ndarray, np.ndarray], rows: np.ndarray
    ) -> Tensor:
        """`inputs` and the result are (query, state, input)."""
        width, u = self.background.shape[1], (rows + 0.5) / len(self.weights)
        drawn = self.mixture.draw(inputs[..., :width].cpu().numpy(), present, given, u)
        return torch.cat([torch.from_numpy(drawn).to(inputs), inputs[..., width:]], 2)

    def _conditions(self, masks: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        present = self._kept(masks)[:, : self.background.shape[1]].cpu().numpy()
        return present, self.mixture.given(present)

    def mixed(self, states: np.ndarray, masks: np.ndarray, rows: np.ndarray) -> Tensor:
        parts = np.array_split(np.arange(len(rows)), 1 + len(rows) * self.mixture.covariances.size // CELLS)
        return torch.cat(
            [self._complete(self.inputs[states[p], None], *self._conditions(masks[p]), rows[p])[:, 0] for p in parts]
        )

    def prepare(self, masks: np.ndarray, rows: np.ndarray) -> Play:
        """Conditioning on a mask costs more than the model does, so all the states go through it together."""

        def play(states: np.ndarray) -> Tensor:
            cells = len(rows) * max(self.mixture.covariances.size, len(states) * self.mixture.means.size)

            def some(part: np.ndarray) -> Tensor:
                inputs = self.inputs[states].expand(len(part), -1, -1)
                mixed = self._complete(inputs, *self._conditions(masks[part]), rows[part])
                return self.run(mixed.flatten(0, 1)).unflatten(0, mixed.shape[:2])

            parts = np.array_split(np.arange(len(rows)), min(len(rows), 1 + 16 * cells // CELLS))
            return torch.cat(list(self.spread(some, parts))).transpose(0, 1)

        return play
