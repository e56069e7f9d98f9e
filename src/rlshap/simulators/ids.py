"""Gymnasium ids: those that a package registers when it is imported, and the successors of retired ones."""

import importlib
import importlib.util
import re
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from rlshap.errors import RlshapError, how_to_install
from rlshap.execution.imports import allow_local_module

# MuJoCo robots, with the oldest version that runs on today's MuJoCo. It has the observations of v2 and v3.
OLDEST_RUNNING_VERSION = dict.fromkeys(
    (
        "Ant",
        "HalfCheetah",
        "Hopper",
        "Humanoid",
        "HumanoidStandup",
        "InvertedDoublePendulum",
        "InvertedPendulum",
        "Reacher",
        "Swimmer",
        "Walker2d",
    ),
    4,
) | {"Pusher": 5}
# Importing these registers ids. The last one imports every simulator that RL Zoo knows, which takes seconds.
REGISTERING_MODULES = ("ale_py", "rl_zoo3.import_envs")
ATARI_ID = re.compile(r"ALE/.*|.*NoFrameskip-v\d")


def split_id(env_id: str) -> tuple[str, int | None]:
    """The name and the version of an id such as "Hopper-v4"."""
    name, _, version = env_id.rpartition("-v")
    return (name, int(version)) if version.isdigit() else (env_id, None)


def _versions(name: str) -> list[int]:
    return [version for other, version in map(split_id, gym.registry) if other == name and version is not None]


def _register(env_id: str) -> None:
    """Import the packages that may register this id, until one has."""
    if ":" in env_id:  # Gymnasium imports the module before the colon
        allow_local_module(env_id)
        return
    for module in REGISTERING_MODULES:
        if env_id in gym.registry or _versions(split_id(env_id)[0]):
            return
        if importlib.util.find_spec(module.partition(".")[0]):
            importlib.import_module(module)


def successor(env_id: str) -> str:
    """The id itself if it still runs, and otherwise the nearest later version that does."""
    _register(env_id)
    name, version = split_id(env_id)
    if version is None:
        return env_id
    oldest = max(version, OLDEST_RUNNING_VERSION.get(name, 0))
    running = [other for other in _versions(name) if other >= oldest]
    return f"{name}-v{min(running)}" if running else env_id


def make_registered(env_id: str, kwargs: Mapping[str, Any]) -> gym.Env:
    _register(env_id)
    spec = gym.registry.get(env_id)
    if spec is None and ATARI_ID.fullmatch(env_id) and not importlib.util.find_spec("ale_py"):
        raise RlshapError(f"{env_id} is an Atari game. {how_to_install('atari')}")
    if spec is None or "mujoco" not in str(spec.entry_point):
        return gym.make(env_id, disable_env_checker=True, **kwargs)
    try:
        mujoco = importlib.import_module("mujoco")
    except ImportError as error:
        raise gym.error.DependencyNotInstalled("mujoco") from error
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)  # or HalfCheetah leaves a log file in the working folder
    try:
        return gym.make(env_id, disable_env_checker=True, **kwargs)
    finally:
        mujoco.set_mju_user_warning(handler)
