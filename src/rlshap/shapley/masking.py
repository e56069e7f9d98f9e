"""The game of a model: absent inputs take their values from a background row."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rlshap.execution.resources import Spread
from rlshap.shapley.conditional import Mixture
from rlshap.shapley.games import Game, Play

Model = Callable[[Tensor], Tensor]
CELLS = 2**22  # inputs that are held at once
NARROWING_EFFORT = 2e8  # beside the probes, in multiplications
PROBES = 48  # mixed rows a state, at a tolerance of 0.01, on which a narrower model must be right


@dataclass(frozen=True)
class Runner:
    """A model, how many rows it likes a call, and how to make a cheaper one that is right on given probes.

    A small job is still cut into `shares` calls, so that threads can share it.
    """

    model: Model
    batch: int
    spread: Spread = map
    narrow: Callable[[Tensor], Model] | None = None
    shares: int = 1
    effort: int = Game.effort


class MaskingGame(Game):
    """payoff(state, S, row) = model(the state's inputs where their player is in S, else the row's).

    `owner` gives each input's player; an input with owner −1 always keeps the state's value. States may
    have more inputs than the rows: their context. `at_rows` gives the model's outputs on the rows, if known.
    """

    def __init__(
        self,
        runner: Runner,
        states: Tensor,
        background: Tensor,
        weights: np.ndarray,
        owner: np.ndarray,
        at_rows: Tensor | None = None,
    ) -> None:
        self.runner, self.model, self.narrow, self.spread = runner, runner.model, runner.narrow, runner.spread
        self.inputs, self.background, self.weights = states, background, weights
        self.context = states.shape[1] - background.shape[1]
        self.owner = np.pad(owner, (0, self.context), constant_values=-1)
        self.batch = max(1, min(runner.batch, CELLS // states.shape[1]))
        self.effort, self.states = runner.effort, len(states)
        self.room = max(2**14, min(self.room, 2**30 // max(1, self.effort)))  # so that threads finish together
        self.prediction = self.run(states)
        self.device, self.dtype = states.device, self.prediction.dtype
        self.players, self.outputs = int(owner.max()) + 1, self.prediction.shape[1]
        self.at_rows = self.run(background) if at_rows is None and not self.context else at_rows

    def run(self, rows: Tensor) -> Tensor:
        return torch.cat(list(self.spread(lambda part: self.model(part.clone()), rows.split(self._part(len(rows))))))

    def _part(self, rows: int) -> int:
        """The rows a call, such that calls are of about equal size."""
        calls = max(-(-rows // self.batch), min(self.runner.shares // self.states, rows // 400))
        return -(-rows // calls)

    def _kept(self, masks: np.ndarray) -> Tensor:
        if not np.array_equal(self.owner, np.arange(self.players)):
            masks = np.c_[masks, np.ones(len(masks), bool)].take(self.owner, axis=1)
        return torch.as_tensor(masks, device=self.device)

    def _rows(self, rows: np.ndarray) -> Tensor:
        chosen = self.background.index_select(0, torch.as_tensor(rows, device=self.device))
        return torch.nn.functional.pad(chosen, (0, self.context)) if self.context else chosen

    def mixed(self, states: np.ndarray, masks: np.ndarray, rows: np.ndarray) -> Tensor:
        """The model's inputs for the triples (states[i], masks[i], rows[i])."""
        return torch.where(self._kept(masks), self.inputs[states], self._rows(rows))

    def _mixer(self, masks: np.ndarray, rows: np.ndarray) -> Callable[[Tensor], Tensor]:
        """Maps states (state, 1, input) to the model's inputs (state, query, input)."""
        kept = self._kept(masks).to(self.inputs.dtype)
        fill = self._rows(rows).mul_(1 - kept)
        return lambda inputs: torch.addcmul(fill, kept, inputs)

    def prepare(self, masks: np.ndarray, rows: np.ndarray) -> Play:
        queries = self._part(len(rows))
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

    def quicken(self, queries: int, tolerance: float, rng: np.random.Generator) -> None:
        count = max(PROBES * self.states, min(2**15, 2048 * self.states))
        count *= math.ceil(0.01 / tolerance)  # what a unit that no probe wakes can add falls with their number
        repaid = (queries - 2 * count) * self.effort > NARROWING_EFFORT
        if self.narrow is None or not repaid or count * self.inputs.shape[1] > 2 * CELLS:
            return
        masks = rng.random((count, self.players), np.float32) < rng.random((count, 1), np.float32)
        masks[count // 2 :] = ~masks[: count // 2]  # so each state meets every input both present and absent
        rows = rng.permutation(max(count, len(self.weights)))[:count] % len(self.weights)
        probes = torch.cat([self.mixed(np.arange(count) % (count // 2) % self.states, masks, rows), self.inputs])
        self.totals()  # the base comes from the whole model
        self.model, self.narrow = self.narrow(probes), None

    def restore(self) -> None:
        self.model = self.runner.model

    def draws_for_rare_rows(self, allowed: Tensor) -> int:
        """A kurtosis of k says that about one row in k carries the variance, and 8k draws all but surely meet it."""
        draws = min(8 * _kurtosis(self.background[:: 1 + self.background.numel() // 2**16], 0), 384)
        return int(draws if self.at_rows is None else max(draws, min(8 * _kurtosis(self.at_rows, allowed), 4096)))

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


def _kurtosis(columns: Tensor, negligible: Tensor | float) -> float:
    """The largest among the columns whose spread is not negligible."""
    squares = (columns - columns.mean(0)).double().square()
    variance = squares.mean(0)
    return float((squares.square().mean(0) / variance**2).where(variance.sqrt() > negligible, 0).max())


class ConditionalGame(MaskingGame):
    """Absent inputs are drawn given the present ones. A row picks the draw; `background` is `mixture.rows`."""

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
        self.mixture, self.room = mixture, 2**21
        self.effort += 50 * mixture.covariances.size // 8

    def _complete(self, inputs: Tensor, masks: np.ndarray, rows: np.ndarray) -> Tensor:
        """From `inputs` (query or 1, state, input) to the model's inputs (query, state, input)."""
        width, u = self.background.shape[1], (rows + 0.5) / len(self.weights)
        present = self._kept(masks)[:, :width].cpu().numpy()
        drawn = self.mixture.draw(inputs[..., :width].cpu().numpy(), present, self.mixture.given(present), u)
        mixed = torch.from_numpy(drawn).to(inputs)
        return torch.cat([mixed, inputs[..., width:].expand(len(rows), -1, -1)], 2) if self.context else mixed

    def _parts(self, masks: np.ndarray, states: int) -> list[np.ndarray]:
        """Queries of like size, as many at a time as fit the cache."""
        cells = len(masks) * max(self.mixture.covariances.size, states * self.mixture.means.size)
        return np.array_split(np.argsort(masks.sum(1), kind="stable"), min(len(masks), 1 + 4 * cells // CELLS))

    def mixed(self, states: np.ndarray, masks: np.ndarray, rows: np.ndarray) -> Tensor:
        parts = self._parts(masks, 1)
        pieces = self.spread(lambda p: self._complete(self.inputs[states[p], None], masks[p], rows[p])[:, 0], parts)
        return torch.cat(list(pieces))[np.argsort(np.concatenate(parts))]

    def prepare(self, masks: np.ndarray, rows: np.ndarray) -> Play:
        """Conditioning on a mask costs more than the model does, so all the states go through it together."""

        def play(states: np.ndarray) -> Tensor:
            def some(part: np.ndarray) -> Tensor:
                mixed = self._complete(self.inputs[states][None], masks[part], rows[part])
                return self.run(mixed.flatten(0, 1)).unflatten(0, mixed.shape[:2])

            parts = self._parts(masks, len(states))
            return torch.cat(list(self.spread(some, parts)))[np.argsort(np.concatenate(parts))].transpose(0, 1)

        return play
