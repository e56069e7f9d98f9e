"""How do the values move through an episode? Section 6 of the paper."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from rlshap.errors import RlshapError, check_count
from rlshap.explanation.explain import explain_question
from rlshap.explanation.question import pose

CALM = 0.2  # in σ_a: where the values add up to less than this, shares fade to zero
JUMP = 0.5  # in σ_a, from one step to the next
SHIFT = 0.2  # change in a feature's part of the total


def timeline(
    agent: Any,
    episodes: Any,
    *,
    background: Any,
    episode: int = 0,
    steps: int | None = None,
    tolerance: float = 0.02,
    seed: int = 0,
    removal: str = "marginal",
    target: str | None = None,
    groups: Any = None,
    ignore_checks: bool = False,
) -> xr.Dataset:
    """An explanation of every step of one episode (or of its first `steps`), with `time(state)`.

    A value that jumps mostly mirrors a jump of the action. `share` is therefore each feature's signed part
    of the action's deviation from `base`, within ±1. `jump` marks steps at which a value jumps, and `shift`
    those of them at which the feature's part of the total changes too. The other options are as in `explain`.
    """
    question = pose(
        agent, episodes, background, seed=seed, n_states=1, target=target, groups=groups, ignore_checks=ignore_checks
    )
    labels = question.steps.episode if question.steps.labelled else np.zeros(len(question.steps.rows), int)
    check_count("episode", episode, 0)
    if steps is not None:
        check_count("steps", steps)
    if episode >= len(present := np.unique(labels)):
        raise RlshapError(f"There is no episode {episode}: there are {len(present)}. Count from 0.")
    question = replace(question, chosen=np.flatnonzero(labels == present[episode])[:steps])
    explanation = explain_question(question, question.problem((seed, 5), removal, tolerance=tolerance))
    scaled = ((explanation[key] / explanation["unit"]).values for key in ("shap", "stderr"))
    dims = explanation["shap"].dims
    found = explanation.assign({name: (dims, values) for name, values in shares_and_shifts(*scaled).items()})
    if isinstance(episodes, xr.Dataset) and "seed" in episodes and episodes["seed"].dims == ("episode",):
        found.attrs["episode_seed"] = int(episodes["seed"].sel(episode=present[episode]))
    return found.assign_coords(time=("state", np.arange(len(question.chosen))))


def shares_and_shifts(values: np.ndarray, stderr: np.ndarray) -> dict[str, np.ndarray]:
    """From values (time, feature, output) in units of σ_a.

    share = φ / Σ|φ| · sign(Σφ). It equals φ / Σφ where all features pull one way, and stays bounded where
    they cancel; both factors are softened within CALM of zero.
    """
    total = np.abs(values).sum(1, keepdims=True)
    part = values / np.maximum(total, CALM)
    jump, shift = np.zeros((2, *values.shape), bool)
    jump[1:] = np.abs(np.diff(values, axis=0)) > np.maximum(JUMP, 4 * np.hypot(stderr[1:], stderr[:-1]))
    # If every value flips with the action, nothing has shifted between features.
    flipped = np.where((part[1:] * part[:-1]).sum(1, keepdims=True) < 0, -1, 1)
    shift[1:] = jump[1:] & (np.abs(part[1:] - flipped * part[:-1]) > SHIFT) & (np.minimum(total[1:], total[:-1]) > CALM)
    return {"share": part * np.clip(values.sum(1, keepdims=True) / CALM, -1, 1), "jump": jump, "shift": shift}
