"""Which features act together on the actions?"""

from typing import Any

import numpy as np
import xarray as xr

from rlshap.errors import RlshapError, check_count
from rlshap.explanation.question import pose
from rlshap.shapley.design import REPLICATES, draw_design
from rlshap.shapley.estimate import all_coalitions, exact_queries
from rlshap.shapley.games import Averaged, Game
from rlshap.shapley.pairs import pair_indices, size_weights, unexplained_shares

MOST_FEATURES = 100
MOST_CELLS = 2**26


def interactions(
    agent: Any,
    states: Any,
    *,
    background: Any,
    n_states: int | None = None,
    evaluations: int = 2**16,
    removal: str = "marginal",
    seed: int = 0,
    target: str | None = None,
    groups: Any = None,
    ignore_checks: bool = False,
) -> xr.Dataset:
    """Pairwise Shapley interaction indices of the agent's outputs, from `evaluations` policy calls a state.

    Gives `interaction` and `stderr` (state, feature, partner, output); `strength(feature, partner)`, their
    RMS over states and outputs in units of σ_a, without the noise; and `unexplained(order)`, the share of the
    games' variance that single features, and then pairs, leave. The other options are as in `explain`.
    """
    check_count("evaluations", evaluations, 1024, 2**22)
    question = pose(
        agent,
        states,
        background,
        seed=seed,
        n_states=n_states,
        target=target,
        groups=groups,
        ignore_checks=ignore_checks,
    )
    names, outputs = list(question.groups.names), list(question.target.outputs)
    if not 2 <= len(names) <= MOST_FEATURES or len(question.inputs) * len(names) ** 2 * len(outputs) > MOST_CELLS:
        raise RlshapError(
            f"Interactions take 2 to {MOST_FEATURES} features and {MOST_CELLS:,} values; there are {len(names)} "
            f"features and {len(question.inputs):,} states. Use groups=, or lower n_states."
        )
    rng = np.random.default_rng([seed, 8])
    with question.problem((seed, 8), removal).playing(question.inputs) as (game, crew):
        exact = exact_queries(game) <= evaluations
        masks, rows, cluster = _queries(game, evaluations, exact, rng)
        play = (Averaged(game) if exact else game).prepare(masks, rows)
        # A design has neither the empty nor the full coalition: each cluster gets their known payoffs.
        ends = np.repeat([[False], [True]], len(names), axis=1).repeat(0 if exact else REPLICATES, axis=0)
        every_mask, cluster = np.vstack([masks, ends]), np.concatenate([cluster, np.arange(len(ends)) % REPLICATES])
        base, prediction = game.base.cpu().numpy(), game.prediction.cpu().numpy()

        def solve(chunk: np.ndarray) -> tuple[np.ndarray, ...]:
            known = np.where(ends[:, :1, None], prediction[chunk], base[chunk])
            payoffs = np.concatenate([play(chunk).transpose(0, 1).cpu().numpy(), known]).reshape(len(every_mask), -1)
            return pair_indices(every_mask, payoffs, cluster, complete=exact)

        chunks = np.array_split(np.arange(game.states), -(-game.states // 4))
        solved = [np.concatenate(part, 2) for part in zip(*crew.map(solve, chunks), strict=True)]
        unexplained = _unexplained(game, question.unit, evaluations, rng)
    index, stderr = (part.reshape(len(names), len(names), -1, len(outputs)).transpose(2, 0, 1, 3) for part in solved)
    dims = ("state", "feature", "partner", "output")
    strength = np.sqrt(((index**2 - stderr**2) / question.unit**2).mean((0, 3)).clip(0))
    return xr.Dataset(
        {
            "interaction": (dims, index),
            "stderr": (dims, stderr),
            "strength": (dims[1:3], strength),
            "unexplained": ("order", unexplained),
        },
        {"feature": names, "partner": names, "output": outputs, "order": [1, 2], "step": ("state", question.chosen)},
        {"method": "exact" if exact else "sampled", "target": question.target.name},
    )


def _queries(game: Game, evaluations: int, exact: bool, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    if exact:
        return all_coalitions(game.players), *np.zeros((2, 2**game.players), int)
    design = draw_design(game, evaluations // 2, rng)
    masks, cluster = design.masks.reshape(-1, game.players), rng.permutation(design.rows.size) % REPLICATES
    return np.vstack([masks, ~masks]), np.tile(design.rows.ravel(), 2), np.tile(cluster, 2)


def _unexplained(game: Game, unit: np.ndarray, evaluations: int, rng: np.random.Generator) -> np.ndarray:
    """Averaged over a few states, with each coalition played on many rows so that their noise is known."""
    count = max(512, game.players * (game.players + 4))
    if 2**game.players <= count:
        masks = all_coalitions(game.players)
    else:
        masks = rng.permuted(np.arange(game.players) < np.arange(count)[:, None] % (game.players + 1), axis=1)
    whole = len(game.weights) <= (each := max(8, evaluations // len(masks)))
    shape = len(masks), len(game.weights) if whole else each
    rows = np.broadcast_to(np.arange(shape[1]), shape) if whole else rng.integers(len(game.weights), size=shape)
    states = np.unique(np.linspace(0, game.states - 1, 8).astype(int))
    payoffs = game.prepare(masks.repeat(shape[1], axis=0), rows.ravel())(states).cpu().numpy() / unit
    payoffs = payoffs.transpose(1, 0, 2).reshape(*shape, -1)
    weight = size_weights(masks)
    noise = np.zeros(payoffs.shape[2]) if whole else weight @ payoffs.var(1, ddof=1) / each
    means = payoffs.mean(1)
    return unexplained_shares(masks, means, noise) @ (spread := means.var(0) + 1e-30) / spread.sum()
