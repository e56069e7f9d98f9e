"""`load_agent`: find the loader that recognises a source, and name the agent's inputs and outputs."""

import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlshap.agent import Agent, UnboundAgent
from rlshap.errors import RlshapError
from rlshap.execution.imports import IMPORT_PATH, import_object
from rlshap.file_kinds import FileKind, describe_file, kind_of
from rlshap.loaders.base import EnvLike, Loader, LoadOptions, OutputChoice, StatisticsLike
from rlshap.loaders.functions import FunctionLoader
from rlshap.loaders.graphs.loader import OnnxLoader
from rlshap.loaders.hub import HUB_ID, download
from rlshap.loaders.naming import LayoutLike, Naming
from rlshap.loaders.recipes import FUNCTION_RECIPE
from rlshap.loaders.sb3.loader import Sb3Loader
from rlshap.loaders.torch_files import TorchFileLoader
from rlshap.loaders.torch_modules import ModuleLoader
from rlshap.registry import Registry
from rlshap.spaces.history import FrameOrder, Stacking
from rlshap.spaces.names import Names

DEMO = Path(__file__).parent.parent / "data" / "trpo-hopper"
LOADERS: Registry[Loader] = Registry(
    "rlshap.loaders", [Sb3Loader(), OnnxLoader(), TorchFileLoader(), ModuleLoader(), FunctionLoader()]
)


def load_agent(
    source: Any,
    *,
    env: EnvLike | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] | str = (),
    observation_key: str | None = None,
    vecnormalize: StatisticsLike | None = None,
    activation: str | None = None,
    feature_names: Names | Mapping[str, str] | None = None,
    row_names: Names | None = None,
    column_names: Names | None = None,
    action_names: Names | None = None,
    layout: LayoutLike | None = None,
    frames: int | None = None,
    frame_order: FrameOrder | None = None,
    newest_first: bool = False,
    output: OutputChoice | None = None,
    action_bounds: tuple[Any, Any] | None = None,
    discrete: int | Sequence[int] | None = None,
    one_row: bool = False,
    trust_code: bool = False,
) -> Agent | UnboundAgent:
    """Load an agent that acts as the deployed one does: normalised, deterministic, squashed and clipped.

    Args:
        source: An SB3 zip or model, an RL Zoo folder, a hub id (`sb3/...`, `hf://user/name`), an ONNX,
            TorchScript or `torch.export` file, a checkpoint of rsl_rl, rl_games or skrl, a torch module, a function,
            or `package.module:name`.
            "demo" is the Hopper agent that ships with rlshap.
        env: A Gymnasium id, a function that makes an environment, or `package.module:factory`. It may also be a
            Gymnasium VectorEnv, a function that makes one, or "envpool:ID". By default it is the one that RL Zoo's
            files name.
        env_kwargs: Keyword arguments for the environment.
        wrappers: Wrapper classes, or their names as `package.module:Class`, from the innermost to the outermost.
        observation_key: The key of a Dict observation that the policy reads.
        activation: The activation function of a checkpoint that has no configuration beside it, such as "elu".
        vecnormalize: VecNormalize statistics, as a file or the wrapper, if they are not beside the checkpoint.
            False says that the agent was trained on raw observations.
        feature_names: One name per input, or with `frames` one per sensor. A mapping from old names to new ones,
            or entries "old=new", renames only some.
        row_names, column_names: The names of the rows and the columns of a matrix observation.
        action_names: One name per output.
        layout: The observation's terms, in order: a mapping from each name to its width in one frame, or to a
            mapping with `width`, `scale`, `history` and `names`. Or it is a YAML file of that, or a `deploy.yaml`. By
            default it is the environment's `observation_terms`, a `deploy.yaml` beside the file, or ONNX metadata.
        frames: The inputs are this many readings of each sensor.
        frame_order: "time" (the default) if whole frames follow each other, "sensor" if each sensor's readings do,
            and "term" if each term's frames do.
        newest_first: The history starts with the newest frame, not with the oldest.
        output: Which part of the policy's result is the action: an index, a name, or columns such as "0:3".
        action_bounds: (low, high) to clip the actions to. By default they are the environment's.
        discrete: The number of actions that the policy chooses among, where no environment says so. For
            several branches of actions, it is one number for each.
        one_row: Give the policy one observation per call, even if it seems to take batches.
        trust_code: Allow a file that needs its author's code to run that code.

    Returns:
        An Agent. For a function or a module without an environment, it is an UnboundAgent, which learns its
        inputs from the data that it is used with.
    """
    name, source = _resolve(source)
    file = source if isinstance(source, Path) and source.is_file() else None
    stacking = Stacking(frames, frame_order, bool(newest_first))
    naming = Naming(feature_names, row_names, column_names, action_names, layout, stacking, file)
    options = LoadOptions(
        name,
        env=env,
        env_kwargs=dict(env_kwargs or {}),
        wrappers=(wrappers,) if isinstance(wrappers, str) or callable(wrappers) else tuple(wrappers),
        observation_key=observation_key,
        vecnormalize=vecnormalize,
        activation=activation,
        frames=frames,
        output=output,
        action_bounds=action_bounds,
        discrete=discrete,
        one_row=bool(one_row),
        trust_code=trust_code,
    )
    loaded = _loader_for(source, name).load(source, options)
    while not isinstance(loaded, Agent | UnboundAgent):
        loaded = _loader_for(loaded, name).load(loaded, options)

    if isinstance(loaded, UnboundAgent):
        return UnboundAgent(
            name, lambda observations: naming.applied_to(loaded.bound(observations)), *naming.whole_lists()
        )
    return naming.applied_to(loaded)


def as_agent(source: Any) -> Agent | UnboundAgent:
    """The argument `agent` of a function that also takes whatever `load_agent` does."""
    return source if isinstance(source, Agent | UnboundAgent) else load_agent(source)


def _resolve(source: Any) -> tuple[str, Any]:
    """A name for the source, and the source as an existing path or as an object."""
    if not isinstance(source, str | os.PathLike):
        return getattr(source, "__name__", type(source).__name__), source
    text = os.fspath(source)
    path = Path(source).expanduser()
    for candidate in (path, Path(f"{path}.zip")):  # SB3's save adds the suffix
        if candidate.exists():
            return candidate.resolve().name, candidate.absolute()
    if text == "demo":
        return DEMO.name, DEMO
    if HUB_ID.fullmatch(text) and not text.endswith(".zip"):
        return text, download(text)
    if IMPORT_PATH.fullmatch(text):
        return text, import_object(text, local=True)
    raise RlshapError(
        f"{text} does not exist. Give a checkpoint, its folder, a hub id (sb3/...) or package.module:name."
    )


def _files_that_may_be_policies(folder: Path) -> list[Path]:
    patterns = [f"{level}*.{suffix}" for suffix in ("zip", "onnx", "pt", "pth") for level in ("", "*/")]
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]


def _loader_for(source: Any, name: str) -> Loader:
    """Other packages' loaders are asked first, so that they can take over a source from rlshap's own."""
    loaders = [*LOADERS.extensions, *LOADERS.built_in]
    for loader in loaders:
        if loader.recognises(source):
            return loader
    supported = "; ".join(loader.description for loader in loaders)
    if not isinstance(source, Path):
        if inspect.isclass(source):
            raise RlshapError(f"{name} is a class, not a policy. Make an instance of it, and give that.")
        raise RlshapError(f"{name} is a {type(source).__name__}, not a policy. rlshap loads: {supported}.")
    if source.is_dir():
        example = next((f", such as {path}" for path in _files_that_may_be_policies(source)), "")
        raise RlshapError(f"{source} holds no .zip checkpoint. Give the path of the policy's file{example}.")
    if source.suffix == ".py":
        raise RlshapError(f"{source} is Python code. Name the policy in it as {source.stem}:NAME, from its folder.")
    message = f"{source} is {describe_file(source)}. rlshap loads: {supported}."
    if kind_of(source) is FileKind.PICKLE:
        message += f" {FUNCTION_RECIPE}"
    raise RlshapError(message)
