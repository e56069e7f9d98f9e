"""`load_agent`: recognise a source, and hand it to the reader for its kind."""

import inspect
import io
import os
import re
import warnings
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rlshap.agent import Actor, Agent
from rlshap.errors import RlshapError, reading
from rlshap.execution.hashing import fingerprint
from rlshap.loaders.foreign import Selection, Usage, as_policy, callable_function, is_module, module_function
from rlshap.runs.files import sha256
from rlshap.simulators.environments import IMPORT_PATH, EnvMaker, import_object, successor, zoo_wrappers
from rlshap.simulators.names import describe
from rlshap.spaces.actions import Actions
from rlshap.spaces.layout import Layout, Part, checked_names

PROBE_ROWS = 7
FOREIGN_FILES = (".onnx", ".pt", ".pt2", ".pth", ".jit", ".cleanrl_model")
DEMO = Path(__file__).parent.parent / "data" / "trpo-hopper"


def load_agent(
    source: Any,
    *,
    env: str | Callable[..., Any] | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    vecnormalize: Any = None,
    feature_names: Sequence[str] | None = None,
    action_names: Sequence[str] | None = None,
    frames: int | None = None,
    frame_order: str = "time",
    output: int | str | slice | None = None,
    action_bounds: tuple[Any, Any] | None = None,
    discrete: int | None = None,
    one_row: bool = False,
    trust_code: bool = False,
) -> Agent:
    """An agent that acts as the deployed one does: normalised, deterministic, squashed and clipped.

    Args:
        source: An SB3 zip or model, an RL Zoo folder, a hub id (`sb3/...`, `hf://user/name`), an ONNX,
            TorchScript or `torch.export` file, a torch module, a function, or `package.module:name`.
            "demo" is the Hopper agent that ships with rlshap.
        env: A Gymnasium id, a function that makes an environment, or `package.module:factory`. By default
            the one that RL Zoo's files name.
        env_kwargs: Keyword arguments for it.
        vecnormalize: VecNormalize statistics (a file or the wrapper), if they are not beside the checkpoint.
        feature_names: One name an input; with `frames`, one a sensor.
        action_names: One name an output.
        frames: The inputs are this many readings of each sensor, oldest first.
        frame_order: "time" if whole frames follow each other, "sensor" if each sensor's readings do.
        output: Which part of a non-SB3 policy's result is the action: an index, a name, or columns ("0:3").
        action_bounds: (low, high) to clip a non-SB3 policy's actions to; by default the environment's.
        discrete: The number of actions that a non-SB3 policy chooses among, where no environment says so.
        one_row: Give a non-SB3 policy one observation a call, even if it seems to take batches.
        trust_code: Allow a file that needs its author's code to run it.
    """
    notes: list[str] = []

    def maker_for(name: Any, stored_kwargs: Mapping[str, Any] | None = None) -> EnvMaker | None:
        if name is not None and not isinstance(name, str) and not callable(name):
            raise RlshapError(
                f"env is a {type(name).__name__}. Give an id, or a function that makes a new environment."
            )
        if isinstance(name, str) and successor(name) != name:
            notes.append(f"{name} is retired; using {successor(name)}, its nearest successor.")
            name = successor(name)
        return None if name is None else EnvMaker(name, {**(stored_kwargs or {}), **(env_kwargs or {})})

    def finish(agent: Agent) -> Agent:
        return _named(replace(agent, notes=(*notes, *agent.notes)), feature_names, action_names, frames, frame_order)

    name, source = _resolve(source)
    if _is_sb3(source):
        if output is not None or action_bounds is not None or discrete or one_row:
            raise RlshapError(
                "An SB3 checkpoint knows its own actions. Leave out output, action_bounds, discrete and one_row."
            )
        return finish(_load_sb3(source, name, env, maker_for, vecnormalize, frames, trust_code))
    if vecnormalize is not None:
        raise RlshapError("vecnormalize applies to SB3 checkpoints only. Build the normaliser into this policy.")
    usage = Usage(
        Selection.parse(output), action_bounds, None if discrete is None else Actions.choice(discrete), one_row
    )
    return _load_foreign(source, name, maker_for(env), usage, trust_code, finish)


def as_agent(source: Any, observations: Any) -> Agent:
    """Whatever `explain` is given as an agent, ready for these observations."""
    return (source if isinstance(source, Agent) else load_agent(source)).bound(observations)


def _resolve(source: Any) -> tuple[str, Any]:
    """A name for the source, and the source as an object or an existing path."""
    if not isinstance(source, str | os.PathLike):
        return getattr(source, "__name__", type(source).__name__), source
    from rlshap.loaders.sb3.zoo import HUB_ID, download

    text, path = os.fspath(source), Path(source).expanduser()
    for candidate in (path, Path(f"{path}.zip")):  # SB3's save adds the suffix
        if candidate.exists():
            return candidate.resolve().name, candidate.absolute()
    if text == "demo":
        return DEMO.name, DEMO
    if HUB_ID.fullmatch(text) and not text.endswith(".zip"):
        return text, download(text)
    if IMPORT_PATH.fullmatch(text):
        return text, import_object(text)
    raise RlshapError(
        f"{text} does not exist. Give a checkpoint, its folder, a hub id (sb3/...) or package.module:name."
    )


def _is_sb3(source: Any) -> bool:
    if isinstance(source, Path):
        return source.is_dir() or source.suffix.lower() not in FOREIGN_FILES
    return hasattr(source, "get_vec_normalize_env") and hasattr(source, "policy")


def _load_sb3(
    source: Any, name: str, env: Any, maker_for: Callable[..., Any], statistics: Any, frames: int | None, trust: bool
) -> Agent:
    from rlshap.errors import untrusted
    from rlshap.loaders.sb3.assembly import sb3_agent
    from rlshap.loaders.sb3.checkpoints import Normaliser, checkpoint_of, read_checkpoint, read_normaliser
    from rlshap.loaders.sb3.zoo import ZooFiles, locate

    if isinstance(source, Path):
        files = locate(source, find_statistics=statistics is None)
        checkpoint, statistics = read_checkpoint(files.checkpoint, trust_code=trust), statistics or files.statistics
    else:
        files, checkpoint = ZooFiles(Path()), checkpoint_of(source)
        statistics = statistics or source.get_vec_normalize_env()
    if isinstance(statistics, str | os.PathLike):
        normaliser = read_normaliser(Path(statistics))
    else:
        normaliser = statistics and Normaliser.of(vars(statistics))
    if env is None and files.env and ":" in files.env and not trust:
        raise untrusted(files.env.partition(":")[0])

    # A factory is taken to build the environment whole; an id gets the Zoo's arguments and wrappers.
    by_id = env is None or (isinstance(env, str) and not IMPORT_PATH.fullmatch(env))
    maker, no_env = (
        maker_for(env or files.env, files.env_kwargs if by_id else None),
        "Its files name none: name it with --env (env=).",
    )
    if maker and env is None:
        try:
            maker().close()
        except RlshapError as error:  # still good for explaining a log
            maker, no_env = None, str(error)
    if maker and by_id:
        maker = replace(maker, wrappers=zoo_wrappers(files.config, trust_code=trust))
    frames = frames or files.config.get("frame_stack")
    agent = sb3_agent(checkpoint, normaliser, maker, name=name, frames=frames, normalised=files.normalised)
    notes, training = list(agent.notes), agent.training
    if files.statistics and training.mean is not None:
        notes.insert(0, f"Observations are normalised with {files.statistics.name}, frozen.")
    if isinstance(env, str) and by_id and files.env and _task(env) != _task(files.env):
        notes.append(f"Its files say that it was trained on {files.env}, not {env}.")
        training = replace(training, other_env=files.env)
    return replace(agent, no_env=no_env, notes=tuple(notes), training=training)


def _task(env: str) -> str:
    return re.sub(r"^.*:|-v\d+$", "", env)


def _load_foreign(
    source: Any,
    name: str,
    maker: EnvMaker | None,
    usage: Usage,
    trust: bool,
    finish: Callable[[Agent], Agent],
) -> Agent:
    selection = usage.selection
    graph, digest = None, sha256(source) if isinstance(source, Path) else None
    if isinstance(source, Path) and source.suffix.lower() == ".onnx":
        from rlshap.loaders.onnx_files import OnnxFile

        graph = OnnxFile(source)
    elif isinstance(source, Path):
        source = _read_torch_file(source, trust)
    elif inspect.isclass(source) or not callable(source):
        kind = "class" if inspect.isclass(source) else type(source).__name__
        raise RlshapError(f"{name} is a {kind}, not a policy. Give a checkpoint, a torch module or a function.")
    elif _needs_no_argument(source):
        raise RlshapError(f"{name} takes no observation, like a factory. Give the policy that it returns.")

    def build(layout: Layout, probe: np.ndarray, actions: Actions | None = None, names: Any = None) -> Agent:
        if graph is None:
            kind = "torch module" if is_module(source) else "function"
            function = (module_function if is_module(source) else callable_function)(
                source, layout, selection, probe, usage.one_row
            )
        elif layout.width == np.prod(graph.shape):
            kind, function = "ONNX", graph.function(list(graph.outputs).index(selection.key(graph.outputs)))
        else:
            raise RlshapError(
                f"{name} takes {np.prod(graph.shape)} inputs, but the environment gives {layout.width}. "
                "Name the environment and wrappers that it was trained on."
            )
        policy, actions, target = as_policy(function, probe, actions or usage.actions, selection.columns, usage.bounds)
        identity = fingerprint(digest or _behaviour(source, policy, probe), repr(selection), actions.low, actions.high)
        actor = Actor(layout, actions, policy)
        return finish(Agent(name, kind, identity, actor, {target: policy}, names or actions.output_names(), maker))

    def bind(observations: Any) -> Agent:
        layout = Layout.of_batch(observations)
        rows = layout.rows(observations)
        return build(layout, np.nan_to_num(rows[np.linspace(0, len(rows) - 1, PROBE_ROWS).astype(int)]))

    if maker is not None:
        with maker() as env:
            actions = Actions.of_space(env.action_space)
            layout, names = describe(env, actions.outputs)
            probe = _observations(env, layout)
        return build(layout, probe, actions, names)
    if graph is not None:
        return build(Layout.of([Part((), graph.shape, image=len(graph.shape) == 3)]), graph.probe)
    return Agent(name, "function", "", bind=bind)


def _needs_no_argument(source: Any) -> bool:
    return inspect.isfunction(source) and not inspect.signature(source).parameters


def _observations(env: Any, layout: Layout) -> np.ndarray:
    """Real observations to try a policy on: a few starts, and the step after each."""
    rows = []
    for seed in range(PROBE_ROWS):
        rows.append(layout.row(env.reset(seed=seed)[0]).copy())
        env.action_space.seed(seed)
        with suppress(Exception):  # rollouts report an environment's faults, with their seed
            stepped = layout.row(env.step(env.action_space.sample())[0]).copy()
            rows[-1] = stepped if seed % 2 and np.isfinite(stepped).all() else rows[-1]
    return layout.rows(np.array(rows))


def _behaviour(source: Any, policy: Callable[[np.ndarray], np.ndarray], probe: np.ndarray) -> Any:
    """A policy without a file is known by its weights, or else by its answers to five digits."""
    if is_module(source) and (weights := source.state_dict()):
        return [tensor.detach().cpu().double().numpy() for tensor in weights.values()]
    return " ".join(f"{value:.5g}" for value in policy(probe.copy()).ravel())


def _read_torch_file(path: Path, trust: bool) -> Any:
    import torch

    with reading(path, "a TorchScript or torch.export file"), zipfile.ZipFile(path) as archive:
        scripted = any(name.endswith("constants.pkl") for name in archive.namelist())
        if not scripted and any(name.endswith("data.pkl") for name in archive.namelist()):
            raise RlshapError(
                f"{path} was written by torch.save, and does not say how its weights are used. Build the network, "
                "load the weights, and pass that module (package.module:name on the command line)."
            )
        if not trust:
            raise RlshapError(
                f"{path} is a program, and loading it runs it. If you trust it, pass --trust-code (trust_code=True)."
            )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if scripted:
                return torch.jit.load(path, map_location="cpu").eval()
            return torch.export.load(io.BytesIO(path.read_bytes())).module(check_guards=False)


def _named(agent: Agent, features: Any, actions: Any, frames: int | None, order: str) -> Agent:
    layout = agent.layout
    if frames and (features is not None or layout.sensors is None):
        layout = layout.stacked(frames, order, features)
    elif features is not None:
        layout = layout.renamed(features)
    names = agent.output_names if actions is None else checked_names(actions, len(agent.output_names), "action")
    return replace(agent, _actor=replace(agent.actor, layout=layout), output_names=names)
