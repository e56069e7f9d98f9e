"""What happens to the return without a feature? Section 5 of the paper."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from rlshap.agent import Agent
from rlshap.errors import RlshapError, check_choice, check_seed
from rlshap.execution.resources import compute
from rlshap.rollouts.blindfolds import PROTOCOLS, blindfold_for
from rlshap.rollouts.loop import Blindfold
from rlshap.rollouts.play import episode_seeds, play, play_conditions, policy_name, repeats_itself


def blind(
    agent: Agent,
    *,
    reference: Any,
    episodes: int = 100,
    seed: int = 0,
    seeds: Sequence[int] | None = None,
    features: Sequence[Any] | None = None,
    groups: Any = None,
    removal: str = "marginal",
    protocol: str = "default",
    stochastic: bool = False,
    workers: int | None = None,
) -> xr.Dataset:
    """Play with one feature at a time replaced, beside the full agent and a random one, on the same seeds.

    Args:
        reference: Episodes or observations. A blinded feature takes its mean there, or its most frequent
            value if it is discrete (`protocol="paper"`: its mean all the same).
        seeds: Play these episodes, such as a `replay_seed`, in place of `episodes` drawn from `seed`.
        features: The conditions, by default each feature alone. A list within it is blinded together.
        removal: "conditional" draws a blinded feature given the others, anew at every step.
        stochastic: The agent samples its actions, with the same noise in every condition.

    Returns:
        `episode_return`, `length` and `terminated` (feature, episode); the same with the prefixes `full_`
        and `random_` (episode); `seed(episode)`; and `held_at(feature)`, the value of each blinded single input.
    """
    check_choice("protocol", protocol, PROTOCOLS)
    for given in () if seeds is None else np.ravel(seeds).tolist() or [None]:
        check_seed(given)
    starts = episode_seeds(seed, episodes) if seeds is None else np.ravel(seeds).astype(np.int64)
    fold = blindfold_for(agent, reference, groups, removal, paper=protocol == "paper")
    names = np.array(fold.groups.names)
    if features is None:
        hidden = np.eye(len(names), dtype=bool)
    else:
        hidden = np.array(
            [
                fold.groups.mask(entry)
                for entry in ([features] if isinstance(features, str | int | np.integer) else features)
            ]
        )
        if not hidden.size or not hidden.any(1).all() or len(np.unique(hidden, axis=0)) < len(hidden):
            raise RlshapError("features has an empty or a repeated condition. Give each set of features once.")
    policy = policy_name(stochastic)
    with compute(workers=workers):
        played = play_conditions(
            agent, fold, np.vstack([hidden, hidden[:1] & False]), starts, policy=policy, label="Blinding"
        )
        random = play(agent, starts, policy="random", label="Playing at random")
    variables: dict[str, Any] = {"seed": ("episode", starts), "held_at": ("feature", _held_at(fold, hidden))}
    for key, values in played.items():
        variables["episode_return" if key == "return" else key] = ("feature", "episode"), values[:-1]
        variables |= {f"full_{key}": ("episode", values[-1]), f"random_{key}": ("episode", random[key])}
    coords = {"feature": [" + ".join(names[mask]) for mask in hidden], "episode": np.arange(len(starts))}
    return xr.Dataset(
        variables,
        coords,
        {"paired": int(repeats_itself(agent, seed)), "removal": removal, "policy": policy, "protocol": protocol},
    )


def _held_at(fold: Blindfold, hidden: np.ndarray) -> np.ndarray:
    inputs = hidden[:, fold.groups.owner]
    fill = fold.fill if isinstance(fold.fill, np.ndarray) else np.full(inputs.shape[1], np.nan)
    return np.where(inputs.sum(1) == 1, fill[inputs.argmax(1)], np.nan)
