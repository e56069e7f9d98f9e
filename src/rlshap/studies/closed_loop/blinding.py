"""What happens to the return without a feature? This is Section 5 of the paper."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from rlshap.agent import Agent, UnboundAgent
from rlshap.errors import RlshapError
from rlshap.execution.resources import Arrays, compute
from rlshap.execution.seeds import episode_seeds, given_seeds
from rlshap.rollouts.play import repeats_itself
from rlshap.rollouts.steps import Data
from rlshap.shapley.conditional import Removal
from rlshap.spaces.groups import Groups, GroupsLike, Members
from rlshap.studies.closed_loop.early_stopping import play_until_decided
from rlshap.studies.closed_loop.experiment import BlindingOptions, Experiment
from rlshap.studies.protocol import Protocol


def blind(
    agent: Agent | UnboundAgent,
    *,
    reference: Data,
    episodes: int = 100,
    seed: int = 0,
    seeds: Sequence[int] | None = None,
    features: Sequence[Members] | str | int | None = None,
    groups: GroupsLike = None,
    removal: Removal = "marginal",
    protocol: Protocol = "default",
    stochastic: bool = False,
    stop_early: bool = False,
    ignore_checks: bool = False,
    workers: int | None = None,
) -> xr.Dataset:
    """Play with one feature at a time held at a constant, and compare with the intact agent on the same seeds.

    Args:
        reference: Episodes or observations. A blinded input is held at its mean there, or at a typical value that
            really occurs if it is discrete.
        episodes: How many episodes each condition plays. Their seeds are drawn from `seed`.
        seeds: Play exactly these episode seeds instead, such as a `replay_seed`.
        features: The conditions; by default each feature alone. The features of an inner list are blinded together.
        groups: Inputs that count as one feature, as in `explain`.
        removal: "conditional" draws a blinded feature given the others, anew at every step.
        protocol: "paper" holds discrete inputs at their mean too.
        stochastic: The agent samples its actions, with the same noise in every condition.
        stop_early: A condition plays fewer episodes if more would change no verdict of `agreement`. The others are
            NaN, and `error_rate(feature)` keeps the intervals of `agreement` valid. An audit does this by default.
        ignore_checks: Go on although a set-up check fails. The result records that.

    Returns:
        `episode_return`, `length` and `terminated` (feature, episode). The same are given per episode with the
        prefixes `full_` for the intact agent, `random_` for random actions, and `idle_` for doing nothing, if there
        is such an action. `seed(episode)` replays an episode. `held_at(feature)` is the constant of a single input.
        `constant(feature)` is true where the feature never varied, so that blinding it tested nothing.
    """
    starts = episode_seeds(seed, episodes) if seeds is None else given_seeds(seeds)
    with compute(workers=workers):
        experiment = Experiment.set_up(
            agent, reference, BlindingOptions(groups, removal, stochastic, ignore_checks, protocol)
        )
        hidden = _conditions(features, experiment.groups)
        variables: dict[str, Any] = {}
        if stop_early:
            with experiment.in_rounds() as rounds:
                played, baselines, error_rates = play_until_decided(rounds, starts, hidden)
            variables["error_rate"] = "feature", error_rates
            starts = starts[: played["return"].shape[1]]
        else:
            played, baselines = _play_all(experiment, starts, hidden)
        changed_nothing = (played["return"] == baselines["full"]["return"]).all(1)
        paired = repeats_itself(experiment.agent)
        constant = ~(hidden & ~experiment.constant).any(1) & (changed_nothing | (not paired))

    variables |= {
        "episode_return": (("feature", "episode"), played["return"]),
        "length": (("feature", "episode"), played["length"]),
        "terminated": (("feature", "episode"), played["terminated"]),
        "seed": ("episode", starts),
        "held_at": ("feature", experiment.held_at(hidden)),
        "constant": ("feature", constant),
    }
    for prefix, baseline in baselines.items():
        variables |= {f"{prefix}_{key}": ("episode", values) for key, values in baseline.items()}
    names = [" + ".join(np.array(experiment.groups.names)[mask]) for mask in hidden]
    coords = {"feature": names, "episode": np.arange(len(starts))}
    return xr.Dataset(variables, coords, experiment.attributes | {"paired": int(paired)})


def _play_all(experiment: Experiment, seeds: np.ndarray, hidden: np.ndarray) -> tuple[Arrays, dict[str, Arrays]]:
    """The blinded episodes as (condition, episode), and the baselines."""
    with_intact = np.vstack([hidden, np.zeros_like(hidden[:1])])
    played, baselines = experiment.play_with_baselines(seeds, with_intact, experiment.baselines, "Blinding")
    baselines = {"full": {key: values[-1] for key, values in played.items()}, **baselines}
    return {key: values[:-1] for key, values in played.items()}, baselines


def _conditions(features: Sequence[Members] | str | int | None, groups: Groups) -> np.ndarray:
    """Booleans (condition, feature)."""
    if features is None:
        return np.eye(len(groups), dtype=bool)
    entries = [features] if isinstance(features, str | int | np.integer) else features
    hidden = np.array([groups.mask(entry) for entry in entries])
    if not hidden.size or not hidden.any(1).all() or len(np.unique(hidden, axis=0)) < len(hidden):
        raise RlshapError("features has an empty or a repeated condition. Give each set of features once.")
    return hidden
