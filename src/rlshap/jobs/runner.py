"""Running a job: gather episodes, check the set-up, run the planned studies into a folder, and write the report."""

import os
import time
import warnings
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from rlshap.agent import Agent, playable
from rlshap.checks.gate import all_checks, gate_for_play, log_checks, stop_if_known_faulty
from rlshap.checks.verdicts import Verdict, as_dataset, from_dataset, stop_on_failure
from rlshap.errors import CheckWarning, NotApplicable, RlshapError, require
from rlshap.execution.hashing import fingerprint
from rlshap.execution.head_start import head_start
from rlshap.execution.imports import postpone_import
from rlshap.execution.progress import announce
from rlshap.explanation.hardware import chosen_device
from rlshap.explanation.question import Options, pose
from rlshap.jobs.field_studies import questioned_episode
from rlshap.jobs.forecast import Speeds
from rlshap.jobs.identity import data_section, identity_of
from rlshap.jobs.image_studies import suited_to
from rlshap.jobs.plan import REQUIRED, Step, check_skipped, plan, why_not
from rlshap.jobs.probes import check_unchanged, probes
from rlshap.jobs.settings import Settings
from rlshap.jobs.study import Cost, Depth, Job
from rlshap.loaders.load import as_agent
from rlshap.logs.read import read_log
from rlshap.rollouts.play import policy_mode, seconds_per_episode
from rlshap.rollouts.recording import record_sets
from rlshap.rollouts.steps import Data, agent_and_steps, as_steps
from rlshap.runs.folder import Run
from rlshap.runs.writer import RunWriter, claim, writing
from rlshap.spaces.groups import loaded_groups
from rlshap.studies.closed_loop.diagnosis.study import NO_REFERENCE

MOST_STORED_NUMBERS = 2**26  # of the recorded episodes; more are played again when they are needed
DRY_RUN_EPISODES = 2
REPORT_SECONDS = {"explain": 2, "audit": 6, "deep": 9, "stress": 8, "sheet": 3, "why": 3, "diagnose": 3}


@dataclass(frozen=True)
class Request:
    """What a user asks for. `data` is a log to explain in place of played episodes, and `background` another."""

    source: Any
    out: Path
    settings: Settings
    depth: Depth
    data: Data = None
    skip: Collection[str] = ()
    videos: bool = False
    background: Data = None


@dataclass(frozen=True)
class Prepared:
    """A job that has passed its checks, with what its folder records of it."""

    job: Job
    verdicts: list[Verdict]
    identity: dict[str, Any]
    shared_settings: dict[str, Any]


@dataclass(frozen=True)
class Forecast:
    costs: dict[str, Cost]
    peak_bytes: float


def run_job(request: Request, command: str) -> Run:
    """An error in an optional study is raised only after the other studies have run and the report is written."""
    postpone_import("h5netcdf", "rlshap.report.page")
    if request.depth != "explain":  # which needs matplotlib only once its workers are drawing
        postpone_import("rlshap.plots.theme")
    if request.videos:
        require("imageio_ffmpeg", "video")
    with _doubts_left_to_the_report():
        prepared = prepare(request)
        job = prepared.job
        steps = plan(job, request.depth, request.skip)
        sections = {study.name: job.settings.only(*study.settings) for study, _ in steps if study.settings}
        with writing(request.out, prepared.identity, prepared.shared_settings | sections, command) as run:
            job = replace(job, results=run)
            with _early_start(steps, job, run):
                _store_inputs(run, job, request, prepared.verdicts)
                errors = [error for step in steps if (error := _run_step(step, job, run))]
            page = _present(run, job, request)
    if errors:
        announce(f"A study failed. The results of the others are in {page}.")
        raise errors[0]
    return run.finished()


def _early_start(steps: list[Step], job: Job, run: RunWriter) -> AbstractContextManager[None]:
    """Much of the first studies keeps only one core busy. So the workers begin on the episodes of a later one."""
    waiting = (study for study, why_not in steps if why_not is None and study.name not in run)
    study = next((study for study in waiting if study.starts_early(job)), None)
    if study is None:
        return nullcontext()
    return head_start(partial(study.run, job), run.tasks_of(study.name))


def _store_inputs(run: RunWriter, job: Job, request: Request, verdicts: list[Verdict]) -> None:
    run.result("probes", partial(probes, job))
    if request.data is None and job.episodes["observation"].size <= MOST_STORED_NUMBERS:
        if request.background is None:
            run.result("pool", lambda: job.pool)
        run.result("episodes", lambda: job.episodes)
    if not _has_checks_of(run, job.agent):
        run.info["results"].pop("checks", None)
    checks = as_dataset(verdicts).assign_attrs(normalisation=job.agent.training.normalisation)
    run.result("checks", lambda: checks)


def _present(run: RunWriter, job: Job, request: Request) -> Path:
    """Write the films and the report, whose imports the first episodes should not wait for."""
    from rlshap.report.page import write_report

    if request.videos:
        from rlshap.jobs.failure_films import film_failures
        from rlshap.jobs.films import film

        make_films = film_failures if request.depth in ("stress", "sheet") else film
        make_films(run, job)
    return write_report(run)


def _has_checks_of(run: Run, agent: Agent) -> bool:
    """Declaring that an agent saw raw observations changes no result, but it changes a verdict."""
    return run.intact("checks") and run.checks.attrs.get("normalisation") == agent.training.normalisation


def _run_step(step: Step, job: Job, run: RunWriter) -> Exception | None:
    """Return the error of an optional study."""
    study = step.study
    if not study.is_needed(job):
        return None
    try:
        if reason := step.why_not or why_not(study, job, available=run):
            raise NotApplicable(reason)
        run.result(study.name, partial(study.run, job))
    except Exception as error:
        if study.name in REQUIRED:
            raise
        if isinstance(error, NotApplicable):
            run.skip(study.name, str(error))
            return None
        cause = str(error) if isinstance(error, RlshapError) else f"{type(error).__name__}: {error}"
        run.skip(study.name, f"It failed. {cause}", failed=True)
        return error
    return None


def forecast(request: Request) -> Forecast:
    """What the job would do and cost. It plays only a few episodes, and writes nothing."""
    settings = request.settings
    with _doubts_left_to_the_report():
        n_episodes = min(settings.episodes, DRY_RUN_EPISODES)
        job = prepare(request, n_episodes).job
        n_steps = job.episodes.sizes["step"]
        speeds = Speeds(job, n_steps if request.data is not None else n_steps * settings.episodes // n_episodes)
        costs = {"start-up": _start_up_cost(request, job, n_episodes)}
        for study, reason in plan(job, request.depth, request.skip):
            if study.cost:
                costs[study.name] = Cost(reason, 0) if reason else study.cost(job, speeds)
        costs["report"] = Cost("figures and page", REPORT_SECONDS[request.depth])
        return Forecast(costs, speeds.peak_bytes())


def _start_up_cost(request: Request, job: Job, n_played: int) -> Cost:
    """What this process has taken so far, and the episodes that a dry run leaves out."""
    n_sets = 0 if request.data is not None else 1 + (request.background is None)
    per_episode = seconds_per_episode(job.agent, policy_mode(job.settings.stochastic))
    seconds = time.process_time() + n_sets * (job.settings.episodes - n_played) * per_episode
    return Cost("imports, episodes and checks" if n_sets else "imports, reading and checks", seconds)


@contextmanager
def _doubts_left_to_the_report() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CheckWarning)
        yield


def prepare(request: Request, n_episodes: int | None = None) -> Prepared:
    """Gather episodes and check everything before any folder is made, so that a mended set-up can use the same one."""
    settings = request.settings
    chosen_device()
    check_skipped(request.skip)
    if request.depth != "explain" and isinstance(settings.memory, int) and settings.memory > 1:
        raise RlshapError("A reading of an earlier step cannot be blinded by itself. Use memory=N with explain only.")
    _check_sources(request)
    source = playable(request.source) if request.data is None else as_agent(request.source)
    agent, log, log_hash = _with_log(source, request.data, "logged steps")
    _, background, background_hash = _with_log(agent, request.background, "background rows")
    settings = replace(suited_to(agent, settings), groups=loaded_groups(settings.groups))
    identity = identity_of(agent)
    shared_settings = data_section(settings, log_hash, background_hash)
    is_of_one_episode = request.depth == "why" and log is None
    shared_settings["data"]["questioned_episode"] = (
        settings.only("episode_seed", "sheet") if is_of_one_episode else None
    )
    shared_settings["data"]["diagnosed"] = True if request.depth == "diagnose" else None
    stored = Run(request.out, claim(request.out, identity, shared_settings))
    stop_if_known_faulty(agent, ignore_checks=settings.ignore_checks)
    check_unchanged(agent, stored, settings.stochastic)

    seeds = {}
    if background is None and (log is None or request.depth == "diagnose"):
        seeds["pool"] = settings.seed
    if log is None and not is_of_one_episode:
        seeds["episodes"] = settings.seed + 1
    unplayed = {name: seed for name, seed in seeds.items() if not stored.intact(name)}
    sampled = request.depth not in ("why", "diagnose") and not isinstance(settings.memory, int)
    policy = policy_mode(settings.stochastic)
    recorded = record_sets(agent, n_episodes or settings.episodes, list(unplayed.values()), policy, sampled=sampled)
    played = dict(zip(unplayed, recorded, strict=True))

    def episodes(name: str) -> xr.Dataset:
        return played[name] if name in played else stored[name]

    if background is not None:
        pool = background
    else:
        pool = episodes("pool") if log is None or request.depth == "diagnose" else log
    if log is not None:
        explained = log
    elif is_of_one_episode and not stored.intact("episodes"):
        explained = questioned_episode(agent, settings, pool)
    else:
        explained = episodes("episodes")
    if _has_checks_of(stored, agent):
        verdicts = from_dataset(stored.checks)
    elif is_of_one_episode or request.depth == "diagnose":
        verdicts = _checks_beside_faults(agent, explained, pool, settings)
    else:
        verdicts = all_checks(agent, explained, pool, settings.seed, settings.groups)
    if not settings.ignore_checks:
        stop_on_failure(verdicts)
    if log is None and request.depth not in ("explain", "why"):  # or the first study in closed loop would play its own
        gate_for_play(agent, ignore_checks=True, played=explained)
    options = Options(settings.seed, settings.target, settings.groups, True, settings.memory, settings.removal)
    question = pose(agent, explained, pool, options, n_states=settings.n_states, keep_bytes=True)
    if settings.removal == "blur":
        question.whole_pool("blur").for_states(question.states[:1])  # refuses what cannot be blurred
    job = Job(agent, pool, explained, question.own_groups, question.target.name, settings, results=stored)
    return Prepared(job, verdicts, identity, shared_settings)


def _check_sources(request: Request) -> None:
    settings = request.settings
    if request.depth == "diagnose" and request.data is None:
        raise RlshapError("diagnose needs the log of the robot in question. Name it with --data.")
    if request.depth == "diagnose" and request.background is None and getattr(request.source, "env", None) is None:
        raise RlshapError(NO_REFERENCE)
    if request.depth == "why" and request.data is not None and (settings.sheet or settings.episode_seed is not None):
        raise RlshapError("A seed and faults describe an episode to play, but a log is given. Leave out one of them.")


def _checks_beside_faults(agent: Agent, faulty: xr.Dataset, healthy: xr.Dataset, settings: Settings) -> list[Verdict]:
    """The agent is judged by the healthy steps, because the odd readings of the others are what is to be explained."""
    verdicts = all_checks(agent, healthy, healthy, settings.seed, settings.groups)
    of_log = log_checks(agent, as_steps(agent, faulty, "logged steps"))
    replaced = {verdict.check for verdict in of_log}
    return [*(verdict for verdict in verdicts if verdict.check not in replaced), *of_log]


def _with_log(source: Any, data: Data, what: str) -> tuple[Agent, xr.Dataset | None, str | None]:
    """The agent with the log's names, and the log with its hash if there is one."""
    if data is None:
        return source, None, None
    if isinstance(data, str | os.PathLike | pd.DataFrame):
        data = read_log(data, agent=source)
    agent, steps = agent_and_steps(source, data, what, keep_bytes=True)
    if not isinstance(data, xr.Dataset):
        names = list(steps.foreign_header or agent.feature_names)
        data = xr.Dataset({"observation": (("step", "feature"), steps.rows)}, {"feature": names})
    if steps.context is not None:  # so that the memory is replayed once, and a part of the log still has it
        data = data.assign(context=(("step", "context_item"), steps.context))
    return agent, data, fingerprint(steps)
