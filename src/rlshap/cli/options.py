"""Options that several commands share, as dataclasses that `grouped` spreads into a command's signature."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

import rlshap
from rlshap.cli.parsing import Pairs, parse_groups, parse_memory
from rlshap.errors import RlshapError

if TYPE_CHECKING:
    from rlshap.jobs.settings import Settings

Out = Annotated[
    Path, Option("--out", "-o", metavar="DIR", help="The folder to write. The same command again continues in it.")
]
Seed = Annotated[int, Option(help="Decides every episode and every sample.")]
Episodes = Annotated[int, Option(help="Episodes for the background, and as many again to explain.")]
Workers = Annotated[int | None, Option(help="How many cores to use; by default all.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to send the tasks to.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only print the studies and a forecast of their time.")]
Steps = Annotated[int | None, Option(help="Training steps; by default RL Zoo's.")]
Hyperparameters = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override one of RL Zoo's hyperparameters.")
]
TrustCode = Annotated[bool, Option("--trust-code", help="Let the agent's file run its author's code.")]
Stochastic = Annotated[bool, Option("--stochastic", help="The agent samples its actions in all episodes.")]
IgnoreChecks = Annotated[
    bool, Option("--ignore-checks", help="Go on although a set-up check fails; the report says so.")
]
Skip = Annotated[list[str] | None, Option(metavar="STUDY", help="Leave out this study. --dry-run lists the studies.")]
Background = Annotated[
    Path | None, Option(metavar="LOG", help="Take the background from this log, such as one of normal operation.")
]
Tolerance = Annotated[float, Option(help="The RMS standard error of the values, in standard deviations of the output.")]
Target = Annotated[
    str | None,
    Option(help="The output to explain: action, probability, logit, advantage, q, margin or value (the critic)."),
]
Memory = Annotated[
    str | None,
    Option(help="A recurrent agent's memory is a feature, or fixed; a number N credits the last N steps. [feature]"),
]
GroupsOption = Annotated[
    str | None,
    Option(
        help="Inputs that count as one feature: term, key, sensor, joint, onehot, row, column, none, "
        "'name=a,b;name=c,d' or a JSON file. For images: patch:N, refine:N, frame, channel, or a .png or .npy map."
    ),
]


@dataclass
class Question:
    """What is explained, and how."""

    seed: Seed = 0
    episodes: Episodes = 10
    n_states: Annotated[
        int | None, Option("--states", "--n-states", help="How many states to explain. [1000, or 64 images]")
    ] = None
    tolerance: Tolerance = 0.01
    target: Target = None
    groups: GroupsOption = None
    memory: Memory = None
    method: Annotated[str, Option(help="auto, exact, or kernel (plain KernelSHAP).")] = "auto"
    removal: Annotated[
        str, Option(help="How absent features are filled in: marginal, conditional on the present ones, or blur.")
    ] = "marginal"
    reduce: Annotated[str | None, Option(help="Reduce the background first: sample or kmeans.")] = None
    background_size: Annotated[int, Option(help="With --reduce: the rows of the reduced background.")] = 100
    stochastic: Stochastic = False
    ignore_checks: IgnoreChecks = False

    def settings(self, **more: Any) -> Settings:
        from rlshap.jobs.settings import Settings

        parsed: dict[str, Any] = {"groups": parse_groups(self.groups), "memory": parse_memory(self.memory)}
        return Settings(**asdict(self) | parsed | more)


@dataclass
class Stress:
    """Which faults are tried, and what the agent must still achieve."""

    faults: Annotated[
        str, Option(metavar="A,B", help="Any of noise, bias, delay, drift, gain, dropout, quantise and fade.")
    ] = "noise,bias,delay"
    action_faults: Annotated[str, Option(metavar="A,B", help="The same for all actions at once, or ''.")] = "delay"
    share: Annotated[float, Option(help="The share of the return above random play that must be kept.")] = 0.9
    max_falls: Annotated[
        float | None, Option(help="Judge by falls instead: no more than this share of episodes may end early.")
    ] = None
    groups: GroupsOption = None
    episodes: Annotated[int | None, Option(help="About the most episodes for one margin, from 16 [56].")] = None
    step_seconds: Annotated[
        float | None, Option(help="The duration of a step, if the environment does not tell it.")
    ] = None
    seed: Seed = 0
    stochastic: Stochastic = False
    ignore_checks: IgnoreChecks = False

    def options(self) -> dict[str, Any]:
        return asdict(self) | {"groups": parse_groups(self.groups)}


@dataclass
class Moment:
    """Which moment is explained, and what it is compared with."""

    at: Annotated[
        str | None,
        Option(help="A row or step, counted from 0, or a time such as 14:30:20 or 12.5. By default the most unusual."),
    ] = None
    episode: Annotated[int | None, Option(help="Look only in this episode of the log, counted from 0.")] = None
    episode_seed: Annotated[
        int | None, Option(help="Without a log: play the episode with this seed. By default it is the worst of 10.")
    ] = None
    fault: Annotated[
        Pairs,
        Option(
            metavar="'SENSOR: {FAULT}'", help="A fault of that episode, as a line of a data sheet. It may be repeated."
        ),
    ] = None
    sheet: Annotated[Path | None, Option(metavar="FILE", help="A data sheet with the faults of that episode.")] = None
    against: Annotated[
        str | None, Option(metavar="ACTION", help="Explain a discrete choice against this action, not the runner-up.")
    ] = None
    before: Annotated[int | None, Option(help="Compare with so many steps directly before the moment [5].")] = None
    tolerance: Tolerance = 0.01
    target: Target = None
    groups: GroupsOption = None
    memory: Memory = None
    seed: Seed = 0
    stochastic: Stochastic = False
    ignore_checks: IgnoreChecks = False

    def settings(self) -> Settings:
        from rlshap.faults.sheets import parse_sheet, read_sheet
        from rlshap.jobs.settings import Settings

        options: dict[str, Any] = asdict(self)
        options |= {"groups": parse_groups(self.groups), "memory": parse_memory(self.memory)}
        lines = options.pop("fault")
        if lines and self.sheet:
            raise RlshapError("The faults are given twice. Give either --fault or --sheet.")
        if lines:
            options["sheet"] = parse_sheet("\n".join(lines).encode(), "--fault")
        elif self.sheet:
            options["sheet"] = read_sheet(self.sheet)
        return Settings(**options)


@dataclass
class Tracking:
    """How each checkpoint of a training is explained."""

    own_states: Annotated[
        bool, Option("--own-states", help="Explain each checkpoint on the states that it meets, not on shared ones.")
    ] = False
    episodes: Annotated[int, Option(help="Episodes for each checkpoint's return, and for the shared states.")] = 10
    n_states: Annotated[int | None, Option("--states", help="States for each checkpoint. [300, or 32 images]")] = None
    tolerance: Tolerance = 0.02
    blind_episodes: Annotated[int, Option(help="Also play so many episodes without each feature.")] = 0
    target: Target = None
    groups: GroupsOption = None
    seed: Seed = 0
    stochastic: Stochastic = False
    ignore_checks: IgnoreChecks = False

    def options(self) -> dict[str, Any]:
        options = asdict(self) | {"groups": parse_groups(self.groups)}
        options["states"] = "own" if options.pop("own_states") else "shared"
        return options


@dataclass
class Machine:
    workers: Workers = None
    cluster: Cluster = None
    device: Annotated[str | None, Option(help="cpu or cuda; by default cuda where there is one.")] = None
    step_timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="A simulator that is silent this long counts as hung [60].")
    ] = None

    def start_workers(self, depth: Literal["explain", "audit"] | None = None) -> None:
        """For a command that writes a report. The workers get ready while this process imports torch."""
        from rlshap.execution.imports import import_for_good
        from rlshap.execution.stand_in import stand_in
        from rlshap.execution.workers import MOST_EARLY_WORKERS, start_workers

        preparation = "warm_up_for_audit" if depth == "audit" else "warm_up"
        with rlshap.compute(workers=self.workers):
            preparations = start_workers(f"rlshap.jobs.warm_up:{preparation}")
        if depth == "explain" and 0 < len(preparations) < MOST_EARLY_WORKERS:  # or the workers draw all its figures
            stand_in.start_after(preparations[-1], "rlshap.report.figures:rehearse")
        import_for_good("rlshap.jobs.runner")
