"""The whole job for one agent, into a run folder."""

import os
import warnings
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from rlshap.agent import Agent
from rlshap.checks.setup import run_checks
from rlshap.checks.verdicts import Verdict, as_dataset, enforce
from rlshap.errors import NotApplicable, RlshapError, RlshapWarning, require
from rlshap.execution.hashing import fingerprint
from rlshap.execution.resources import compute
from rlshap.explanation.hardware import chosen_device
from rlshap.explanation.question import pose
from rlshap.jobs.films import film
from rlshap.jobs.identity import call_text, check_unchanged, data_section, identity_of, probes
from rlshap.jobs.plan import Inputs, Settings, steps
from rlshap.logs.read import read_log
from rlshap.rollouts.collect import collect
from rlshap.rollouts.steps import agent_and_steps
from rlshap.runs.folder import Run, claim, open_run, writing

MOST_STORED_CELLS = 2**26  # of the recorded episodes; images are played again instead


def audit(
    agent: Any,
    *,
    out: str | os.PathLike[str],
    data: Any = None,
    deep: bool = False,
    videos: bool = False,
    workers: int | None = None,
    cluster: Any = None,
    device: str | None = None,
    **settings: Any,
) -> Run:
    """Check the set-up, explain the agent, run the paper's three experiments, and write the report.

    The same call again continues an interrupted run. `deep` adds the return's Shapley values, interactions,
    deletion curves and a sensor set, and `videos` films the best and worst episodes. `data` is a log (a path,
    or what `read_log` returns) to explain in place of played episodes. For the other keywords see
    `rlshap.jobs.plan.Settings`.
    """
    if unknown := sorted(settings.keys() - {field.name for field in fields(Settings)}):
        raise RlshapError(
            f"audit has no setting {unknown[0]!r}. It has: {', '.join(field.name for field in fields(Settings))}."
        )
    log = [] if data is None else [f"data={os.fspath(data)!r}" if isinstance(data, str | os.PathLike) else "data=log"]
    command = call_text("audit", "agent", f"out={os.fspath(out)!r}", *log, deep=deep, videos=videos, **settings)
    with compute(workers=workers, cluster=cluster, device=device):
        return run_job(
            agent, Path(out), Settings(**settings), "deep" if deep else "audit", command, data=data, videos=videos
        )


def run_job(
    source: Any, out: Path, settings: Settings, depth: str, command: str, *, data: Any = None, videos: bool = False
) -> Run:
    from rlshap.report.page import write_report

    if videos:
        require("imageio_ffmpeg", "video")
    inputs, verdicts, identity, shared = prepare(source, out, settings, data)
    planned = list(steps(inputs, settings, depth))
    sections = shared | {step.name: step.settings for step in planned if step.settings}
    with writing(out, identity, sections, command) as run, warnings.catch_warnings():
        warnings.simplefilter("ignore", RlshapWarning)  # the run's checks hold every doubt
        run.result("probes", lambda: probes(inputs))
        if inputs.pool["observation"].size <= MOST_STORED_CELLS and data is None:
            run.result("pool", lambda: inputs.pool)
            run.result("episodes", lambda: inputs.episodes)
        run.result("checks", lambda: as_dataset(verdicts))
        for step in planned:
            try:
                if step.obstacle:
                    raise NotApplicable(step.obstacle)
                run.result(step.name, partial(step.make, run))
            except NotApplicable as reason:
                run.skip(step.name, str(reason))
        if videos:
            film(run, inputs, settings)
        write_report(run)
    return open_run(out)


def prepare(
    source: Any, out: Path, settings: Settings, data: Any
) -> tuple[Inputs, list[Verdict], dict[str, Any], dict[str, Any]]:
    """Gather episodes and check everything, before any folder is made: a mended set-up can use the same one."""
    chosen_device()
    log = None
    if isinstance(data, str | os.PathLike):
        data = read_log(data, agent=source if isinstance(source, Agent) else None)
    if data is not None:
        source, logged = agent_and_steps(source, data, "logged steps")
        data, log = (
            data if isinstance(data, xr.Dataset) else _as_log(logged.rows, logged.header or source.feature_names),
            fingerprint(logged),
        )
    elif not isinstance(source, Agent):
        raise RlshapError(
            f"agent is a {type(source).__name__}. Pass what rlshap.load_agent(source, env=...) returns, or data=."
        )
    agent: Agent = source
    identity, shared = identity_of(agent), data_section(settings, log)
    stored = Run(out, claim(out, identity, shared))

    def episodes(name: str, seed: int) -> xr.Dataset:
        if data is not None:
            return data
        if stored.intact(name):
            return stored[name]
        return collect(agent, episodes=settings.episodes, seed=seed, stochastic=settings.stochastic)

    check_unchanged(agent, stored, settings.stochastic)
    pool, explained = episodes("pool", settings.seed), episodes("episodes", settings.seed + 1)
    if stored.intact("checks"):
        verdicts = [Verdict(*row) for row in stored.checks.to_dataframe()[["status", "detail"]].itertuples()]
    else:
        verdicts = run_checks(agent, explained, pool, settings.seed, settings.groups)
    enforce(verdicts, settings.ignore_checks)
    question = pose(
        agent, explained, pool, ignore_checks=True, **settings.section("seed", "n_states", "target", "groups")
    )
    return Inputs(agent, pool, explained, question.groups), verdicts, identity, shared


def _as_log(rows: np.ndarray, header: tuple[str, ...]) -> xr.Dataset:
    return xr.Dataset({"observation": (("step", "feature"), rows)}, {"feature": list(header)})
