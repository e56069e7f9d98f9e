"""Options that several commands share, as dataclasses that `grouped` spreads into a command's signature."""

import ast
import functools
import glob
import inspect
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import rlshap
from rlshap.errors import RlshapError
from rlshap.file_kinds import FileKind, reading

if TYPE_CHECKING:
    from xarray import Dataset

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
Pairs = list[str] | None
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


@dataclass(kw_only=True)
class Loading:
    """How an agent is loaded, and where its observations come from."""

    env: Annotated[
        str | None,
        Option(help="A Gymnasium id, package.module:factory or envpool:ID; by default the one in the Zoo's files."),
    ] = None
    env_kwarg: Annotated[Pairs, Option(metavar="KEY=VALUE", help="An argument for the environment.")] = None
    wrapper: Annotated[
        Pairs, Option(metavar="MODULE:CLASS", help="Wrap the environment in this. It may be repeated.")
    ] = None
    observation_key: Annotated[str | None, Option(help="The key of a Dict observation that the policy reads.")] = None
    feature_names: Annotated[
        str | None,
        Option(metavar="A,B,C", help="One name per input, or with --frames per sensor. OLD=NEW renames only some."),
    ] = None
    row_names: Annotated[str | None, Option(metavar="A,B", help="The rows of a matrix observation.")] = None
    column_names: Annotated[str | None, Option(metavar="A,B", help="The columns of a matrix observation.")] = None
    action_names: Annotated[str | None, Option(metavar="A,B", help="One name per output.")] = None
    vecnormalize: Annotated[
        str | None,
        Option(metavar="FILE", help="VecNormalize statistics that are not beside the checkpoint, or none."),
    ] = None
    activation: Annotated[
        str | None, Option(help="The activation of a checkpoint that has no configuration beside it, such as elu.")
    ] = None
    layout: Annotated[
        str | None, Option(help="The observation's terms in order, such as gyro=3,q=12, or a YAML file of them.")
    ] = None
    frames: Annotated[int | None, Option(help="The inputs are this many stacked readings of each sensor.")] = None
    frame_order: Annotated[
        str | None,
        Option(help="time if whole frames follow each other, sensor if each sensor's readings do, or term. [time]"),
    ] = None
    newest_first: Annotated[bool, Option("--newest-first", help="The history starts with the newest frame.")] = False
    output: Annotated[
        str | None, Option(help="The part of a policy's result that is the action: 0, a name, or 0:3.")
    ] = None
    action_bounds: Annotated[
        tuple[float, float] | None, Option(metavar="LOW HIGH", help="Actuator limits, where no environment gives them.")
    ] = None
    discrete: Annotated[
        str | None,
        Option(metavar="N", help="The policy chooses among N actions, where no environment says so; 3,2 for branches."),
    ] = None
    one_row: Annotated[bool, Option("--one-row", help="Call the policy with one observation at a time.")] = False
    trust_code: TrustCode = False

    def options(self) -> dict[str, Any]:
        """The keyword arguments of `load_agent`."""
        options = {field.name: getattr(self, field.name) for field in fields(Loading)}
        options["env_kwargs"] = key_values(options.pop("env_kwarg"))
        options["wrappers"] = options.pop("wrapper") or ()
        if self.vecnormalize == "none":
            options["vecnormalize"] = False
        if self.discrete is not None:
            options["discrete"] = [int(size) if size.strip().isdecimal() else size for size in self.discrete.split(",")]
        if self.layout and "=" in self.layout:
            options["layout"] = key_values([entry.strip() for entry in self.layout.split(",")])
        return options


@dataclass
class Source(Loading):
    agent: Annotated[
        str,
        Argument(help="An SB3 zip, an RL Zoo folder, sb3/HUB-ID, a .onnx, .pt or .pth file, or package.module:name."),
    ]

    def load(self) -> rlshap.Agent | rlshap.UnboundAgent:
        return rlshap.load_agent(self.agent, **self.options())


@dataclass
class Logs:
    """A log, and how it was written."""

    data: Annotated[
        Path | None, Option(metavar="LOG", help="A log: CSV, Excel, Parquet, HDF5, .npy, .npz or a Minari folder.")
    ] = None
    columns: Annotated[str | None, Option(metavar="A,B,C", help="The log's feature columns, in the agent's order.")] = (
        None
    )
    episode_column: Annotated[str | None, Option(help="The log's column of episode labels.")] = None
    time_column: Annotated[str | None, Option(help="The log's column of timestamps.")] = None
    action_columns: Annotated[
        str | None, Option(metavar="A,B", help="The log's action columns, which the agent must reproduce.")
    ] = None
    action_shift: Annotated[int, Option(help="Each action was logged this many rows after its readings.")] = 0
    action_scale: Annotated[
        str | None, Option(metavar="X[,Y]", help="The log holds scale × action + offset, such as joint targets.")
    ] = None
    action_offset: Annotated[str | None, Option(metavar="X[,Y]", help="See --action-scale.")] = None
    encoding: Annotated[str | None, Option(help="That of a CSV file which is not UTF-8, such as cp1252.")] = None
    decimal: Annotated[
        str | None, Option(metavar="MARK", help="A CSV file's decimal mark, if it has thousands separators.")
    ] = None
    worksheet: Annotated[str | None, Option(help="That of a workbook with several tables.")] = None

    def read(self, agent: rlshap.Agent | rlshap.UnboundAgent, *others: Path | None) -> list[Dataset | None]:
        """The log and these others, which were written in the same way. Each is None if it was not given."""
        options = asdict(self)
        paths = [options.pop("data"), *others]
        if not any(paths) and any(options.values()):
            raise RlshapError("The options for columns describe a log. Name it with --data.")
        return [rlshap.read_log(path, agent=agent, **options) if path else None for path in paths]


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

        parsed: dict[str, Any] = {"groups": parse_groups(self.groups), "memory": _memory(self.memory)}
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
        options |= {"groups": parse_groups(self.groups), "memory": _memory(self.memory)}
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

    def start_workers(self) -> None:
        """For a command that writes a report. The workers get ready while this process imports torch."""
        from rlshap.execution.imports import import_for_good
        from rlshap.execution.workers import start_workers

        with rlshap.compute(workers=self.workers):
            start_workers("rlshap.jobs.warm_up:warm_up")
        import_for_good("rlshap.jobs.runner")


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Present each dataclass parameter of a command to Typer as its fields."""
    parameters = inspect.signature(command).parameters
    kinds: dict[str, Any] = {
        name: parameter.annotation for name, parameter in parameters.items() if is_dataclass(parameter.annotation)
    }
    members = {name: inspect.signature(kind).parameters for name, kind in kinds.items()}

    @functools.wraps(command)
    def spread(**given: Any) -> None:
        built = {name: kinds[name](**{key: given.pop(key) for key in keys}) for name, keys in members.items()}
        command(**built, **given)

    flat = []
    for name, parameter in parameters.items():
        for member in members[name].values() if name in members else [parameter]:
            flat.append(member.replace(kind=member.KEYWORD_ONLY))
    spread.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return spread


def key_values(pairs: Pairs) -> dict[str, Any]:
    """KEY=VALUE items; a value is read as a Python literal if it is one, and as text if not."""
    found = {}
    for pair in pairs or []:
        key, sign, text = pair.partition("=")
        if not sign:
            raise RlshapError(f"{key!r} has no value. Write KEY=VALUE.")
        try:
            found[key] = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except ValueError, SyntaxError:
            found[key] = text
    return found


def named_folders(entries: list[str] | None) -> dict[str, list[str]]:
    """From entries NAME=DIR,DIR. A shell expands no pattern behind an equals sign, so that is done here."""
    found: dict[str, list[str]] = {}
    for name, sign, patterns in (entry.partition("=") for entry in entries or []):
        if not (name and sign and patterns):
            raise RlshapError("A method needs a name and its runs. Write --method NAME=DIR,DIR.")
        for pattern in patterns.split(","):
            found.setdefault(name, []).extend(sorted(glob.glob(pattern)) or [pattern])
    return found


def split_entries(entries: list[str] | None) -> list[str]:
    """From an option that may be repeated, and whose values may be separated by commas."""
    return [name for entry in entries or [] for name in entry.split(",")]


def _memory(text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() else text


def parse_groups(text: str | None) -> Any:
    if text and text.lower().endswith(".json"):
        with reading(Path(text), "groups in JSON", FileKind.TEXT):
            return json.loads(Path(text).read_bytes())
    if text and "=" in text:
        entries = (entry.partition("=") for entry in text.split(";") if entry.strip())
        return {name.strip(): [member.strip() for member in members.split(",")] for name, _, members in entries}
    return text
