"""Letting a costly game multiply with fewer bits, if that hardly changes its Shapley values.

Rounded activations are noise, which the residuals count like any other. Rounded weights make a slightly different
model, whose values more samples would not mend. So one small design is evaluated both ways for some of the states.
The mean square of the difference, less what is only that design's sampling variance, becomes part of every standard
error, and of the tolerance.
"""

import numpy as np
from torch import Tensor

from rlshap.shapley.design import draw_design
from rlshap.shapley.estimate import Estimate
from rlshap.shapley.games import Game
from rlshap.shapley.regression import Regression
from rlshap.shapley.tuning import TUNING


def _probe_size(game: Game) -> tuple[int, int]:
    """The states and the pairs."""
    n_pairs = max(TUNING.least_pilot, TUNING.pilot_per_player * game.n_players)
    return min(game.n_states, TUNING.rounding_probe_states), n_pairs


def rounding_repays(game: Game, n_queries: float) -> bool:
    n_states, n_pairs = _probe_size(game)
    probe_queries = 2 * n_pairs * n_states
    return (n_queries - TUNING.queries_per_rounding_probe * probe_queries) * game.query_cost > TUNING.rounding_overhead


def try_rounding(game: Game, allowed_error: Tensor, rng: np.random.Generator) -> Tensor | None:
    """The error (player, output) that rounding adds from now on, or None if the game stays as it is."""
    if not game.use_rounded_model():
        return None
    n_states, n_pairs = _probe_size(game)
    states = np.linspace(0, game.n_states - 1, n_states).round().astype(int)
    regression = Regression(game, draw_design(game, n_pairs, rng))
    rounded = regression(states)
    game.use_unrounded_model()
    unrounded = regression(states)
    difference = Estimate(rounded.values - unrounded.values, rounded.errors - unrounded.errors)
    variance = (difference.values.square() - difference.stderr.square()).mean(0).clamp(min=0)
    if not (variance / allowed_error.square()).mean() <= TUNING.most_rounding_share:  # NaN is refused too
        return None
    game.use_rounded_model()
    return variance.sqrt()
