"""`stress`: a sensor specification sheet for one agent, or the test of a data sheet, into a run folder."""

import os
from collections.abc import Collection, Sequence
from typing import Any

from rlshap.agent import playable
from rlshap.errors import RlshapError
from rlshap.execution.resources import compute
from rlshap.faults.injector import sensor_groups
from rlshap.faults.sheets import SheetLike, read_sheet
from rlshap.file_kinds import as_path
from rlshap.jobs.identity import call_text
from rlshap.jobs.runner import Request, run_job
from rlshap.jobs.settings import Settings
from rlshap.runs.folder import Run
from rlshap.spaces.groups import GroupsLike
from rlshap.studies.closed_loop.margins.sizes import DEFAULT_FAULTS, kind_names

DEFAULT_ACTION_FAULTS = ("delay",)


def stress(
    agent: Any,
    *,
    out: str | os.PathLike[str],
    sheet: SheetLike | None = None,
    videos: bool = False,
    skip: Collection[str] = (),
    workers: int | None = None,
    cluster: Any = None,
    device: str | None = None,
    **options: Any,
) -> Run:
    """Find each sensor's margins, test dead sensors, find a joint budget, and write a report.

    The same call again continues an interrupted run. `out` may be the folder of an audit with its default settings.

    Args:
        agent: What `load_agent` returns, with an environment.
        out: The run folder.
        sheet: A data sheet to test instead, as in `check_sheet`. The verdict is `run.data_sheet["verdict"]`.
        videos: Film each failure.
        skip: Studies to leave out: "dead_sensors" or "joint_budget".
        workers, cluster, device: As in `compute`.

    The options `faults`, `action_faults` (by default "delay"), `share`, `max_falls`, `groups`, `episodes`,
    `step_seconds`, `seed`, `stochastic` and `ignore_checks` are as in `margins`.
    """
    skipped = [skip] if isinstance(skip, str) else list(skip)
    request = stress_request(agent, out, sheet, videos, skipped, **options)
    shown_sheet = os.fspath(sheet) if isinstance(sheet, os.PathLike) else sheet
    given = {"sheet": shown_sheet, "videos": videos, "skip": skipped or None} | options
    with compute(workers=workers, cluster=cluster, device=device):
        return run_job(request, call_text("stress", "agent", f"out={os.fspath(out)!r}", **given))


def stress_request(
    agent: Any,
    out: str | os.PathLike[str],
    sheet: SheetLike | None,
    videos: bool,
    skip: Collection[str],
    *,
    faults: Sequence[str] | str = DEFAULT_FAULTS,
    action_faults: Sequence[str] | str = DEFAULT_ACTION_FAULTS,
    share: float = 0.9,
    max_falls: float | None = None,
    groups: GroupsLike = None,
    episodes: int | None = None,
    step_seconds: float | None = None,
    seed: int = 0,
    stochastic: bool = False,
    ignore_checks: bool = False,
) -> Request:
    sensor_kinds = tuple(kind_names(faults, "faults"))
    action_kinds = tuple(kind_names(action_faults, "action_faults"))
    if sheet is not None and (sensor_kinds, action_kinds, episodes) != (DEFAULT_FAULTS, DEFAULT_ACTION_FAULTS, None):
        raise RlshapError("A data sheet names its own faults. Leave out faults, action_faults and episodes.")
    settings = Settings(
        seed=seed,
        stochastic=stochastic,
        groups=sensor_groups(groups, playable(agent).layout),
        ignore_checks=ignore_checks,
        faults=sensor_kinds,
        action_faults=action_kinds,
        margin_share=share,
        max_falls=max_falls,
        margin_episodes=episodes,
        step_seconds=step_seconds,
        sheet=None if sheet is None else read_sheet(sheet),
    )
    return Request(agent, as_path(out, "out"), settings, "stress" if sheet is None else "sheet", None, skip, videos)
