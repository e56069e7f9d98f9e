"""Making an agent's environment: ids, retired ids, factories and RL Zoo's wrappers."""

import importlib
import os
import pkgutil
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym

from rlshap.errors import RlshapError, how_to_install

Wrapper = tuple[Callable[..., gym.Env], Mapping[str, Any]]
IMPORT_PATH = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")
ROBOTS = (
    "Ant|HalfCheetah|Hopper|Humanoid|HumanoidStandup|InvertedDoublePendulum|InvertedPendulum|Reacher|Swimmer|Walker2d"
)
# Wrappers that only change observations, actions or rewards. Others may write files, and need trust.
PLAIN_WRAPPERS = re.compile(
    r"rlshap\.simulators\.wrappers\.ZeroFeatures"
    r"|sb3_contrib\.common\.wrappers\.(time_feature\.)?TimeFeatureWrapper"
    r"|stable_baselines3\.common\.atari_wrappers\.AtariWrapper"
    r"|rl_zoo3\.wrappers\.(HistoryWrapper|HistoryWrapperObsDict|TimeFeatureWrapper|TruncatedOnSuccessWrapper"
    r"|ActionNoiseWrapper|ActionSmoothingWrapper|DelayedRewardWrapper|FrameSkip|MaskVelocityWrapper)"
    r"|gymnasium\.wrappers\.(FlattenObservation|FilterObservation|FrameStackObservation|TimeAwareObservation"
    r"|TimeLimit|ClipAction|RescaleAction|RescaleObservation|ResizeObservation|GrayscaleObservation)"
)


@dataclass(frozen=True)
class EnvMaker:
    """A picklable recipe for an environment."""

    source: str | Callable[..., gym.Env]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: tuple[Wrapper, ...] = ()

    @property
    def label(self) -> str:
        name = self.source if isinstance(self.source, str) else getattr(self.source, "__qualname__", "a factory")
        return f"{name}({', '.join(f'{key}={value!r}' for key, value in self.kwargs.items())})" if self.kwargs else name

    def __reduce__(self) -> tuple[Any, ...]:
        """An id that the user's script registered travels with its specification."""
        spec = gym.registry.get(self.source) if isinstance(self.source, str) else None
        if spec and isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
            spec = replace(spec, entry_point=import_object(spec.entry_point))
        return _arrived, (spec, self.source, self.kwargs, self.wrappers)

    def __call__(self, *, render: bool = False) -> gym.Env:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                env = self._bare({"render_mode": "rgb_array"} if render and isinstance(self.source, str) else {})
                for wrapper, options in self.wrappers:
                    env = wrapper(env, **options)
            except RlshapError:
                raise
            except gym.error.DependencyNotInstalled as error:
                extra = "box2d" if "box2d" in str(error).lower() else "mujoco"
                raise RlshapError(f"{self.label} needs its simulator. {how_to_install(extra)}") from error
            except Exception as error:
                raise RlshapError(
                    f"The environment {self.label} could not be made ({type(error).__name__}: {error}). "
                    f"Give a Gymnasium id or package.module:factory{', and check its arguments' * bool(self.kwargs)}."
                ) from error
        return env

    def _bare(self, options: dict[str, Any]) -> gym.Env:
        if isinstance(self.source, str) and not IMPORT_PATH.fullmatch(self.source):
            return _make_registered(self.source, {**self.kwargs, **options})
        env = (import_object(self.source) if isinstance(self.source, str) else self.source)(**self.kwargs)
        if not isinstance(env, gym.Env):
            raise RlshapError(
                f"{self.label} returned a {type(env).__name__}. It must return one Gymnasium environment."
            )
        return env


def _arrived(spec: Any, *fields: Any) -> EnvMaker:
    if spec is not None:
        gym.registry[spec.id] = spec
    return EnvMaker(*fields)


def _make_registered(name: str, options: dict[str, Any]) -> gym.Env:
    if "mujoco" not in str(getattr(gym.registry.get(name), "entry_point", "")):
        return gym.make(name, disable_env_checker=True, **options)
    try:
        mujoco = importlib.import_module("mujoco")
    except ImportError as error:
        raise gym.error.DependencyNotInstalled("mujoco") from error
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)  # or HalfCheetah leaves a log in the working folder
    try:
        return gym.make(name, disable_env_checker=True, **options)
    finally:
        mujoco.set_mju_user_warning(handler)


def successor(name: str) -> str:
    """The nearest id that still runs. MuJoCo's v4 has the observations and rewards of v2 and v3."""
    stem, _, version = name.rpartition("-v")
    if not version.isdigit():
        return name
    retired = re.fullmatch(ROBOTS, stem) and int(version) < 4
    if name in gym.registry and not retired:
        return name
    floor = 3 if retired else int(version)
    later = [
        spec.version
        for spec in gym.registry.values()
        if spec.id.rpartition("-v")[0] == stem and (spec.version or 0) > floor
    ]
    return f"{stem}-v{min(later)}" if later else name  # type: ignore[type-var]


def import_object(path: str) -> Any:
    """What `package.module:name` names. As with `python -m`, the working folder is searched too."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:
        remedy = "Leave out .py" if ".py:" in path else "Check the name, and run from the folder that holds the module"
        raise RlshapError(f"{path} cannot be imported ({type(error).__name__}: {error}). {remedy}.") from error


def zoo_wrappers(config: Mapping[str, Any], *, trust_code: bool) -> tuple[Wrapper, ...]:
    from rlshap.errors import untrusted

    def listed(key: str) -> list[tuple[str, Mapping[str, Any]]]:
        entries = config.get(key) or []
        entries = entries if isinstance(entries, list) else [entries]
        named = [entry if isinstance(entry, dict) else {entry: None} for entry in entries]
        return [(str(name), options or {}) for entry in named for name, options in entry.items()]

    for name, _ in listed("vec_env_wrapper"):
        if not name.endswith(("VecMonitor", "VecCheckNan")):
            raise RlshapError(
                f"This agent was trained inside {name}, which cannot wrap a single environment. Give a factory "
                "that builds the environment as the agent saw it (env=, --env)."
            )
    wrappers = []
    for name, options in listed("env_wrapper"):
        name = re.sub(r"^utils\.wrappers\.", "rl_zoo3.wrappers.", re.sub(r"^gym\.", "gymnasium.", name))
        if not trust_code and not PLAIN_WRAPPERS.fullmatch(name):
            raise untrusted(name)
        wrappers.append((import_object(name), options))
    return tuple(wrappers)
