"""From a function, a background and some states to the game that the estimators take."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from rlshap.explanation.backgrounds import Background
from rlshap.explanation.hardware import model_on_device
from rlshap.runtime.functions import Function
from rlshap.shapley.conditional_game import ConditionalGame
from rlshap.shapley.masking import ALWAYS_PRESENT, MOST_INPUTS_FOR_RARE_ROWS, MaskingGame, Model
from rlshap.shapley.strata import order_rows
from rlshap.spaces.layout import float_rows


class OpenGame(NamedTuple):
    game: MaskingGame
    row_order: np.ndarray
    """For each of the game's rows, its index in the background."""


class GameFactory:
    """Makes the game for each batch of states, and keeps what does not depend on the states.

    `unit` (output) is what the outputs are measured in, and `seed` decides the probes that order the rows.
    `coarser` is as in `Groups`, and None unless the rows hold an image.
    """

    def __init__(
        self,
        function: Function,
        background: Background,
        feature_of_input: np.ndarray,
        unit: np.ndarray,
        seed: tuple[int, ...],
        coarser: tuple[np.ndarray, ...] | None = None,
    ) -> None:
        self.function = function
        self.background = background
        self.feature_of_input = feature_of_input
        self.unit = unit
        self.seed = seed
        self.coarser = coarser
        self._row_order: np.ndarray | None = None
        self._background_outputs = background.outputs

    def varying_features(self, states: np.ndarray) -> np.ndarray:
        """For each feature, whether any of its inputs varies. The others have a Shapley value of exactly zero."""
        rows = self.background.for_states(states)
        varies = (rows.min(0) != rows.max(0)) | (states[:, : rows.shape[1]] != rows[0]).any(0)
        return np.bincount(self.feature_of_input, varies) > 0

    @contextmanager
    def open(self, states: np.ndarray, players: np.ndarray | None = None) -> Iterator[OpenGame]:
        """The game of these states. `players` says which features take part; by default all do."""
        player_of_input = self.feature_of_input
        if players is not None:
            player_of_input = np.where(players, players.cumsum() - 1, ALWAYS_PRESENT)[self.feature_of_input]
        mixture = self.background.mixture
        numpy_on_threads = mixture is not None and self.function.thread_safe
        states = np.array(states, self.function.dtype or float_rows(states).dtype)
        with (
            model_on_device(self.function, states) as (model, device),
            threadpool_limits(1) if numpy_on_threads else nullcontext(),
        ):
            inputs = torch.from_numpy(states).to(device)
            if mixture is None and self.coarser is not None:
                yield self._image_game(model, inputs, self.background.for_states(states), player_of_input)
            elif mixture is None:
                yield self._marginal_game(model, inputs, player_of_input)
            else:
                yield OpenGame(ConditionalGame(model, inputs, mixture, player_of_input), mixture.source)

    def _image_game(
        self, model: Model, states: torch.Tensor, rows: np.ndarray, player_of_input: np.ndarray
    ) -> OpenGame:
        """The rows keep their order, and bytes stay bytes unless the images are small."""
        background = torch.from_numpy(np.require(rows, requirements=["C", "W"]))
        keeps_bytes = rows.dtype == np.uint8 and rows.shape[1] > MOST_INPUTS_FOR_RARE_ROWS
        background = background.to(states.device) if keeps_bytes else background.to(states)
        known = self._background_outputs
        outputs = None if known is None else torch.from_numpy(known).to(states.device)
        game = MaskingGame(model, states, background, self.background.weights, player_of_input, outputs)
        if game.background_outputs is not None and not self.background.blurred:
            self._background_outputs = game.background_outputs.cpu().numpy()
        return OpenGame(game, np.arange(len(rows)))

    def _marginal_game(self, model: Model, states: torch.Tensor, player_of_input: np.ndarray) -> OpenGame:
        rows = torch.from_numpy(np.array(self.background.rows)).to(states)
        order = self._order(model, rows, context=states[:1, rows.shape[1] :])
        known = self._background_outputs
        outputs = None if known is None else torch.from_numpy(known[order]).to(rows.device)
        game = MaskingGame(model, states, rows[order], self.background.weights[order], player_of_input, outputs)
        if known is None and game.background_outputs is not None:
            self._background_outputs = game.background_outputs.cpu().numpy()[np.argsort(order)]
        return OpenGame(game, order)

    def _order(self, model: Model, rows: torch.Tensor, context: torch.Tensor) -> np.ndarray:
        """The same for every batch, unless its states bring a context in which the model must be probed."""

        def in_context(some_rows: torch.Tensor) -> torch.Tensor:
            return model.forward(torch.cat([some_rows, context.expand(len(some_rows), -1)], dim=1))

        if self._row_order is None or context.numel():
            unit = torch.as_tensor(self.unit, device=rows.device)
            self._row_order = order_rows(
                in_context, rows, unit, self.feature_of_input, np.random.default_rng(self.seed)
            )
        return self._row_order
