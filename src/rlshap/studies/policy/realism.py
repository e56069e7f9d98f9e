"""How far from its own states does removing features take the policy?"""

from typing import Any

import numpy as np
import xarray as xr

from rlshap.explanation.question import pose
from rlshap.shapley.conditional import REMOVALS, obstacle

QUERIES = 2000
UNUSUAL = 0.99  # quantile of the real states' distances


def off_distribution(
    agent: Any,
    states: Any,
    *,
    background: Any,
    seed: int = 0,
    target: str | None = None,
    groups: Any = None,
    ignore_checks: bool = False,
) -> xr.Dataset:
    """Distance to the nearest background row, for real states and for the mixed ones that Shapley values ask about.

    Inputs are standardised, and distances are RMS over inputs. Gives `distance(source, query)` for the
    sources "real", "marginal" and "conditional", and `off_share(source)`: the share that lies farther than
    99% of the real states do. The states should come from other episodes than the background.
    """
    from sklearn.metrics import pairwise_distances_argmin_min

    question = pose(
        agent,
        states,
        background,
        seed=seed,
        n_states=QUERIES,
        target=target,
        groups=groups,
        ignore_checks=ignore_checks,
    )
    pool, players, rng = question.pool.rows, len(question.groups), np.random.default_rng([seed, 10])
    chosen = rng.integers(len(question.inputs), size=QUERIES)
    masks = rng.permuted(np.arange(players) < rng.integers(1, max(2, players), (QUERIES, 1)), axis=1)
    queries = {"real": question.inputs[chosen]}
    for removal in REMOVALS[: 1 if obstacle(*pool.shape) else 2]:
        with question.problem((seed, 10), removal).playing(question.inputs) as (game, _):
            queries[removal] = game.mixed(chosen, masks, rng.integers(len(pool), size=QUERIES)).cpu().numpy()
    spread = np.where(pool.std(0) > 0, pool.std(0), 1) * np.sqrt(pool.shape[1], dtype=float)
    known = pool[:: 1 + len(pool) // 50_000] / spread
    distance = np.array(
        [pairwise_distances_argmin_min(rows[:, : len(spread)] / spread, known)[1] for rows in queries.values()]
    )
    threshold = max(np.quantile(distance[0], UNUSUAL), 1e-6)
    return xr.Dataset(
        {
            "distance": (("source", "query"), distance),
            "off_share": ("source", (distance > threshold).mean(1)),
            "threshold": threshold,
        },
        {"source": list(queries)},
    )
