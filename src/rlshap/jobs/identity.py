"""Telling whether a job continues the run in a folder. Code has no hash, so it is known by what it does."""

from typing import Any

import numpy as np
import xarray as xr

from rlshap.agent import Agent
from rlshap.checks.policy import mixed_rows
from rlshap.errors import RlshapError
from rlshap.execution.hashing import fingerprint
from rlshap.jobs.plan import Inputs, Settings
from rlshap.rollouts.collect import collect
from rlshap.rollouts.steps import as_steps
from rlshap.runs.folder import Run
from rlshap.runtime.functions import agree

CELLS = 2**14  # of the stored probes
STEPS = 30  # of a replayed episode; later, rounding on another machine could have grown


def identity_of(agent: Agent) -> dict[str, Any]:
    named = {"name": agent.name, "algorithm": agent.algorithm, "sha256": agent.sha256}
    features = fingerprint(agent.feature_names, agent.output_names)[:16]
    return named | {"env": agent.env.label if agent.env else None, "notes": list(agent.notes), "features": features}


def data_section(settings: Settings, log: str | None) -> dict[str, Any]:
    """The settings that all studies share. `log` is a log's hash."""
    groups = settings.groups
    if not isinstance(groups, str | None):
        groups = fingerprint(repr(np.array(groups, object).tolist()))[:16]
    return {"data": settings.section("seed", "episodes", "stochastic", "protocol") | {"log": log, "groups": groups}}


def call_text(name: str, *arguments: str, **options: Any) -> str:
    """A library call as it would be typed, without the options that are not set."""
    given = [f"{key}={value!r}" for key, value in options.items() if value is not None and value is not False]
    return f"rlshap.{name}({', '.join([*arguments, *given])})"


def probes(inputs: Inputs) -> xr.Dataset:
    """Mixed rows and the policy's answers to them."""
    agent = inputs.agent
    steps = as_steps(agent, inputs.episodes, "states")
    states, count = agent.with_context(steps.rows, steps.context), int(np.clip(CELLS // agent.layout.width, 8, 512))
    rows = mixed_rows(states, steps.rows, inputs.groups.owner, np.random.default_rng(0), count)
    return xr.Dataset(
        {"rows": (("row", "input"), rows), "answers": (("row", "output"), agent.actor.policy.in_batches(rows))}
    )


def check_unchanged(agent: Agent, stored: Run, stochastic: bool) -> None:
    def holds(check: str) -> bool:
        return stored.intact("checks") and stored.checks["status"].sel(check=check).item() == "holds"

    changed = ""
    if stored.intact("probes") and holds("batch and single row"):
        answers = agent.actor.policy.in_batches(stored.probes["rows"].values)
        changed = "policy" * (not agree(answers, stored.probes["answers"].values))
    if not changed and stored.intact("pool") and holds("environment repeats"):
        again = collect(agent, episodes=1, seed=stored.info["settings"]["data"]["seed"], stochastic=stochastic)
        steps = slice(min(STEPS, int(stored.pool["length"][0])))
        old, new = (np.c_[run["observation"][steps], run["reward"][steps]] for run in (stored.pool, again))
        changed = "environment" * (
            old.shape != new.shape or not np.allclose(old, new, rtol=0.01, atol=0.01 * old.std(0) + 1e-6)
        )
    if changed:
        raise RlshapError(
            f"{stored.folder} holds another run: the {changed} behaved differently then. Choose another folder."
        )
