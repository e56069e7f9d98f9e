"""The options that name an agent and its logs."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import rlshap
from rlshap.cli.options import TrustCode
from rlshap.cli.parsing import Pairs, key_values
from rlshap.errors import RlshapError

if TYPE_CHECKING:
    from xarray import Dataset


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
