"""Options that several commands share, as dataclasses that `grouped` spreads into a command's signature."""

import functools
import inspect
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import rlshap
from rlshap.errors import RlshapError, reading

Out = Annotated[
    Path, Option("--out", "-o", metavar="DIR", help="The folder to write. The same command again continues in it.")
]
Seed = Annotated[int, Option(help="Decides every episode and every sample.")]
Episodes = Annotated[int, Option(help="Episodes for the background, and as many again to explain.")]
Workers = Annotated[int | None, Option(help="Cores to use; by default all.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to send the tasks to.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only print the tasks and a forecast.")]
Steps = Annotated[int | None, Option(help="Training steps; by default RL Zoo's.")]
Hyperparameters = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override one of RL Zoo's hyperparameters.")
]
Pairs = list[str] | None


@dataclass
class Source:
    """Which agent, and where its observations come from."""

    agent: Annotated[
        str,
        Argument(help="An SB3 zip, an RL Zoo folder, sb3/HUB-ID, a .onnx, .pt or .pt2 file, or package.module:name."),
    ]
    env: Annotated[
        str | None, Option(help="A Gymnasium id or package.module:factory; by default the one in the Zoo's files.")
    ] = None
    env_kwarg: Annotated[Pairs, Option(metavar="KEY=VALUE", help="An argument for the environment.")] = None
    data: Annotated[Path | None, Option(help="A log to explain: CSV, Parquet, .npy, .npz or a Minari folder.")] = None
    columns: Annotated[str | None, Option(metavar="A,B,C", help="The log's feature columns, in the agent's order.")] = (
        None
    )
    episode_column: Annotated[str | None, Option(help="The log's column of episode labels.")] = None
    action_columns: Annotated[
        str | None, Option(metavar="A,B", help="The log's action columns, which are replayed.")
    ] = None
    feature_names: Annotated[
        str | None, Option(metavar="A,B,C", help="One name an input; with --frames, one a sensor.")
    ] = None
    action_names: Annotated[str | None, Option(metavar="A,B", help="One name an output.")] = None
    vecnormalize: Annotated[Path | None, Option(help="VecNormalize statistics that are not beside the checkpoint.")] = (
        None
    )
    frames: Annotated[int | None, Option(help="The inputs are this many stacked readings of each sensor.")] = None
    frame_order: Annotated[str, Option(help="time: frame after frame. sensor: sensor after sensor.")] = "time"
    output: Annotated[
        str | None, Option(help="The part of a policy's result that is the action: 0, a name, or 0:3.")
    ] = None
    action_bounds: Annotated[
        tuple[float, float] | None, Option(metavar="LOW HIGH", help="Actuator limits, where no environment gives them.")
    ] = None
    discrete: Annotated[
        int | None, Option(metavar="N", help="The policy chooses among N actions, where no environment says so.")
    ] = None
    one_row: Annotated[bool, Option("--one-row", help="Call the policy with one observation at a time.")] = False
    trust_code: Annotated[bool, Option("--trust-code", help="Let the agent's file run its author's code.")] = False

    def load(self) -> tuple[Any, Any]:
        """The agent, and the log if there is one."""
        options = asdict(self)
        log = {key: options.pop(key) for key in ("columns", "episode_column", "action_columns")}
        source, data, kwargs = options.pop("agent"), options.pop("data"), key_values(options.pop("env_kwarg"))
        if not data and any(log.values()):
            raise RlshapError("The options for columns describe a log. Name it with --data.")
        agent = rlshap.load_agent(source, env_kwargs=kwargs, **options)
        return agent, data and rlshap.read_log(data, agent=agent, **log)


@dataclass
class Question:
    """What is explained, and how."""

    seed: Seed = 0
    episodes: Episodes = 10
    n_states: Annotated[int, Option("--states", "--n-states", help="States to explain.")] = 1000
    tolerance: Annotated[float, Option(help="RMS standard error of a state's values, in σ of the output.")] = 0.01
    target: Annotated[str | None, Option(help="action, probability, logit, q, margin or value (the critic).")] = None
    groups: Annotated[
        str | None,
        Option(help="key, sensor, joint, onehot, row, column, patch, none, 'name=a,b;name=c,d' or a JSON file."),
    ] = None
    method: Annotated[str, Option(help="auto, exact, or kernel (plain KernelSHAP).")] = "auto"
    removal: Annotated[str, Option(help="marginal, or conditional on the present features.")] = "marginal"
    reduce: Annotated[str | None, Option(help="Reduce the background first: sample or kmeans.")] = None
    background_size: Annotated[int, Option(help="Rows of a reduced background.")] = 100
    stochastic: Annotated[bool, Option("--stochastic", help="The agent samples its actions in all episodes.")] = False
    ignore_checks: Annotated[
        bool, Option("--ignore-checks", help="Go on although a set-up check fails; the report says so.")
    ] = False

    def settings(self, **more: Any) -> Any:
        from rlshap.jobs.plan import Settings

        return Settings(**asdict(self) | {"groups": _groups(self.groups)} | more)


@dataclass
class Machine:
    workers: Workers = None
    cluster: Cluster = None
    device: Annotated[str | None, Option(help="cpu or cuda; by default cuda where there is one.")] = None


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Present each dataclass parameter of a command to Typer as its fields."""
    parameters = inspect.signature(command).parameters
    kinds: dict[str, Any] = {name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)}
    members = {name: inspect.signature(kind).parameters for name, kind in kinds.items()}

    @functools.wraps(command)
    def spread(**given: Any) -> None:
        built = {name: kinds[name](**{key: given.pop(key) for key in keys}) for name, keys in members.items()}
        command(**built, **given)

    flat = [
        q.replace(kind=q.KEYWORD_ONLY) for name, p in parameters.items() for q in members.get(name, {name: p}).values()
    ]
    spread.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    spread.__annotations__ = {p.name: p.annotation for p in flat}
    return spread


def key_values(pairs: Pairs) -> dict[str, Any]:
    """KEY=VALUE items; a value is read as a Python literal if it is one, and as text if not."""
    import ast

    found = {}
    for key, sign, text in (pair.partition("=") for pair in pairs or []):
        if not sign:
            raise RlshapError(f"{key!r} has no value. Write KEY=VALUE.")
        try:
            found[key] = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except (ValueError, SyntaxError):
            found[key] = text
    return found


def _groups(text: str | None) -> Any:
    if text and text.lower().endswith(".json"):
        with reading(Path(text), "JSON groups"):
            return json.loads(Path(text).read_bytes())
    if text and "=" in text:
        entries = (entry.partition("=") for entry in text.split(";") if entry.strip())
        return {name.strip(): [member.strip() for member in members.split(",")] for name, _, members in entries}
    return text
