"""The commands. Each imports what it needs when it runs, so that `--help` answers at once."""

import shlex
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import rlshap
from rlshap.cli import terminal
from rlshap.cli.grouping import grouped
from rlshap.cli.options import (
    Background,
    Cluster,
    DryRun,
    Episodes,
    GroupsOption,
    Hyperparameters,
    IgnoreChecks,
    Machine,
    Moment,
    Out,
    Question,
    Seed,
    Skip,
    Steps,
    Stress,
    Tracking,
    TrustCode,
    Workers,
)
from rlshap.cli.parsing import key_values, named_folders, parse_groups, split_entries
from rlshap.cli.sources import Loading, Logs, Source

if TYPE_CHECKING:
    from xarray import Dataset

    from rlshap.runs.folder import Run

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _version(wanted: bool) -> None:
    if wanted:
        print(f"rlshap {rlshap.__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """Explain a trained RL agent with Shapley values, and see how far to trust the explanation."""


def _command_line() -> str:
    return shlex.join(["rlshap", *sys.argv[1:]])


def _load(
    source: Source, logs: Logs, other_log: Path | None = None
) -> tuple[rlshap.Agent | rlshap.UnboundAgent, Dataset | None, Dataset | None]:
    agent = source.load()
    log, other = logs.read(agent, other_log)
    if isinstance(agent, rlshap.UnboundAgent) and log is not None:
        agent = agent.bound(log["observation"].values)
    if isinstance(agent, rlshap.Agent):
        terminal.show_notes(agent.notes)
    return agent, log, other


def _job(
    source: Source, logs: Logs, background: Path | None, machine: Machine, dry_run: bool, **request_fields: Any
) -> Run | None:
    from rlshap.execution.stand_in import stand_in
    from rlshap.jobs.runner import Request, forecast, run_job

    with rlshap.compute(**asdict(machine)), closing(stand_in):
        agent, log, pool = _load(source, logs, background)
        request = Request(agent, data=log, background=pool, **request_fields)
        if dry_run:
            terminal.show_forecast(forecast(request))
            return None
        run = run_job(request, _command_line())
    terminal.show_run(run)
    return run


@app.command()
@grouped
def demo(machine: Machine, out: Out = Path("runs/demo"), seed: Seed = 0) -> None:
    """Audit a small Hopper agent that ships with rlshap."""
    machine.start_workers("audit")
    from rlshap.jobs.demo import demo

    with rlshap.compute(**asdict(machine)):
        terminal.show_run(demo(out, seed, _command_line()))


@app.command()
@grouped
def check(
    source: Source, logs: Logs, machine: Machine, background: Background = None, episodes: Episodes = 10, seed: Seed = 0
) -> None:
    """Test the set-up; exit with 1 if it has a fault."""
    with rlshap.compute(**asdict(machine)):
        agent, log, pool = _load(source, logs, background)
        checks = rlshap.check(agent, log, background=pool, episodes=episodes, seed=seed)
    terminal.show_checks(checks)
    raise typer.Exit(int((checks["status"] == "fails").any()))


@app.command()
@grouped
def explain(
    source: Source,
    logs: Logs,
    out: Out,
    question: Question,
    machine: Machine,
    background: Background = None,
    dry_run: DryRun = False,
) -> None:
    """Compute Shapley values and rank the features."""
    machine.start_workers("explain")
    _job(source, logs, background, machine, dry_run, out=out, settings=question.settings(), depth="explain")


@app.command()
@grouped
def audit(
    source: Source,
    logs: Logs,
    out: Out,
    question: Question,
    machine: Machine,
    background: Background = None,
    deep: Annotated[
        bool, Option("--deep", help="Add the return's Shapley values, interactions, deletion curves and a sensor set.")
    ] = False,
    videos: Annotated[bool, Option("--videos", help="Film the best and worst episodes.")] = False,
    skip: Skip = None,
    blind_episodes: Annotated[
        int | None, Option(help="Episodes for each blinded feature. [100, or fewer once its verdicts are clear]")
    ] = None,
    share: Annotated[float, Option(help="With --deep: the share of the return that the sensor set must keep.")] = 0.95,
    max_steps: Annotated[
        int | None, Option(help="With --deep: simulator steps for the return's Shapley values.")
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Explain, then test the explanation in closed loop."""
    machine.start_workers("audit")
    settings = question.settings(blind_episodes=blind_episodes, share=share, max_steps=max_steps)
    depth = "deep" if deep else "audit"
    _job(
        source,
        logs,
        background,
        machine,
        dry_run,
        out=out,
        settings=settings,
        depth=depth,
        skip=split_entries(skip),
        videos=videos,
    )


@app.command()
@grouped
def stress(
    source: Source,
    out: Out,
    test: Stress,
    machine: Machine,
    sheet: Annotated[
        Path | None,
        Option(metavar="FILE", help="Test this YAML data sheet instead; exit with 1 unless it passes."),
    ] = None,
    videos: Annotated[bool, Option("--videos", help="Film each failure.")] = False,
    skip: Skip = None,
    dry_run: DryRun = False,
) -> None:
    """Find how much noise, bias and delay each sensor may have."""
    machine.start_workers()
    from rlshap.jobs.runner import forecast, run_job
    from rlshap.jobs.stress import stress_request

    with rlshap.compute(**asdict(machine)):
        agent, *_ = _load(source, Logs())
        request = stress_request(agent, out, sheet, videos, split_entries(skip), **test.options())
        if dry_run:
            terminal.show_forecast(forecast(request))
            return
        run = run_job(request, _command_line())
    terminal.show_run(run)
    raise typer.Exit(int(sheet is not None and run.data_sheet["verdict"] != "pass"))


@app.command()
@grouped
def why(
    source: Source,
    logs: Logs,
    out: Out,
    moment: Moment,
    machine: Machine,
    background: Background = None,
    skip: Skip = None,
    dry_run: DryRun = False,
) -> None:
    """Explain one moment of a log, or why an episode failed."""
    machine.start_workers()
    settings = moment.settings()
    _job(source, logs, background, machine, dry_run, out=out, settings=settings, depth="why", skip=split_entries(skip))


@app.command()
@grouped
def diagnose(
    source: Source,
    logs: Logs,
    out: Out,
    machine: Machine,
    reference: Annotated[
        Path | None, Option(metavar="LOG", help="A healthy log to compare with, in place of the simulator.")
    ] = None,
    groups: GroupsOption = None,
    seed: Seed = 0,
    ignore_checks: IgnoreChecks = False,
    dry_run: DryRun = False,
) -> None:
    """Find a wrongly wired sensor in a log; exit with 1 if there is one."""
    from rlshap.jobs.settings import Settings

    settings = Settings(seed=seed, groups=parse_groups(groups), ignore_checks=ignore_checks)
    run = _job(source, logs, reference, machine, dry_run, out=out, settings=settings, depth="diagnose")
    raise typer.Exit(int(run is not None and run.diagnosis["verdict"] == "miswired"))


@app.command()
@grouped
def track(
    folders: Annotated[list[Path], Argument(help="One folder of checkpoints for each training run.")],
    loading: Loading,
    out: Out,
    tracking: Tracking,
    machine: Machine,
) -> None:
    """Follow importance and return through the checkpoints of a training."""
    machine.start_workers()
    with rlshap.compute(**asdict(machine)):
        rlshap.track(folders, out=out, command=_command_line(), **tracking.options(), **loading.options())
    terminal.show_run(rlshap.open_run(out))


@app.command()
def report(
    runs: Annotated[list[Path] | None, Argument(help="A run folder, or several to compare.")] = None,
    method: Annotated[
        list[str] | None,
        Option(metavar="NAME=DIR,DIR", help="Compare the runs of several seeds as one. A DIR may hold a *."),
    ] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="DIR", help="A comparison's folder [runs/comparison].")
    ] = None,
) -> None:
    """Rebuild a run's report, or compare several runs."""
    from rlshap.report.comparison import write_comparison
    from rlshap.report.page import write_report

    runs = runs or []
    if method or len(runs) > 1:
        terminal.show_findings(*write_comparison(runs, out or Path("runs/comparison"), named_folders(method)))
    elif not runs:
        raise rlshap.RlshapError("There is nothing to report on. Name a run folder.")
    elif out:
        raise rlshap.RlshapError("A run's report is written into its own folder. Leave out -o, or give several runs.")
    else:
        write_report(runs[0])
        terminal.show_run(rlshap.open_run(runs[0]))


@app.command()
def train(
    algorithm: Annotated[str, Argument(help="td3, tqc, sac, ppo, trpo, ...")],
    env: Annotated[str, Option(help="A Gymnasium id.")],
    out: Out,
    steps: Steps = None,
    hyperparameters: Hyperparameters = None,
    seed: Seed = 0,
    device: Annotated[str, Option(help="cpu or cuda.")] = "cpu",
) -> None:
    """Train an agent with RL Zoo's hyperparameters."""
    terminal.show_notes([f"Training {algorithm} on {env}."])
    folder = rlshap.train(
        algorithm, env, out=out, steps=steps, seed=seed, hyperparameters=key_values(hyperparameters), device=device
    )
    print(f"The agent is in {folder}.")


@app.command()
def retrain(
    run: Annotated[Path, Argument(help="The folder of an audit.")],
    algorithm: Annotated[str | None, Option("--algorithm", "--algo", help="By default the explained agent's.")] = None,
    steps: Steps = None,
    hyperparameters: Hyperparameters = None,
    episodes: Annotated[int, Option(help="Episodes to evaluate each agent on.")] = 100,
    seed: Seed = 0,
    trust_code: TrustCode = False,
    workers: Workers = None,
    cluster: Cluster = None,
    dry_run: DryRun = False,
) -> None:
    """Train a new agent without each feature."""
    result = rlshap.retrain(
        run,
        algorithm=algorithm,
        steps=steps,
        hyperparameters=key_values(hyperparameters),
        episodes=episodes,
        seed=seed,
        trust_code=trust_code,
        workers=workers,
        cluster=cluster,
        dry_run=dry_run,
        command=_command_line(),
    )
    if not dry_run:
        terminal.show_run(result)


@app.command()
@grouped
def reproduce(
    out: Out,
    machine: Machine,
    agents: Annotated[str, Option(help="A folder in RL Zoo's layout, hub, or train.")] = "hub",
    quick: Annotated[bool, Option("--quick", help="A small version, to try the command.")] = False,
    only: Annotated[str | None, Option(metavar="A,B", help="Some of the environments, such as Hopper,Swimmer.")] = None,
    retrain_with: Annotated[str | None, Option(metavar="ALGORITHM", help="Retrain on Hopper for Figure 6.")] = None,
    seed: Seed = 0,
) -> None:
    """Repeat the study of Engelhardt and others (2024)."""
    with rlshap.compute(**asdict(machine)):
        tables = rlshap.reproduce(
            agents,
            out=out,
            quick=quick,
            only=only.split(",") if only else None,
            retrain_with=retrain_with,
            seed=seed,
            command=_command_line(),
        )
    for name, table in tables.items():
        print(f"\n{out / name}.csv\n{table.round(2).to_string(index=False)}")
    print(f"\nFigures: {out / 'figures'}")
