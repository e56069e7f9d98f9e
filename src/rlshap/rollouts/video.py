"""Rendering episodes, which are replayed from their seeds, on a machine with or without a screen."""

import io
import itertools
import os
import sys
from collections import Counter
from collections.abc import Callable, Container, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import loky
import numpy as np

from rlshap.agent import Agent
from rlshap.errors import RlshapError
from rlshap.execution.imports import safe_child_processes
from rlshap.execution.resources import Arrays
from rlshap.execution.workers import WORKER_ENVIRONMENT
from rlshap.rollouts.loop import Episodes, PolicyMode, Runner
from rlshap.rollouts.play import runner_for
from rlshap.runs.files import replacing
from rlshap.simulators.base import Environment, Simulator

FRAMES_PER_SECOND = 25
ENDING_SECONDS = 6
SLOWED_SECONDS = 0.75  # before an early ending, such as a fall
SLOWDOWN = 4
HELD_SECONDS = 1.5  # for which the last picture stays
THUMBNAIL_PIXELS = 200
NO_WINDOWS = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}


class NoRenderer(RlshapError):
    """This OpenGL back end does not work here, but another may."""


class Clip(NamedTuple):
    """A single episode. With `only_ending`, only its last `ENDING_SECONDS` are filmed."""

    task: Episodes
    only_ending: bool = False


def check_filmable(env: Environment) -> None:
    if env.stays_in_process:
        raise RlshapError("A VectorEnv cannot be filmed. Give a factory of single environments, or leave out videos.")


def write_videos(runner: Runner, clips: Mapping[Path, Clip]) -> None:
    """Film each clip into its MP4 file."""
    _in_rendering_process(_write_videos, runner, {path.absolute(): clip for path, clip in clips.items()})


def still_frames(
    agent: Agent, seed: int, steps: list[int], *, size: int = THUMBNAIL_PIXELS, policy: PolicyMode = "deterministic"
) -> list[bytes]:
    """JPEG pictures of these steps of an episode, as far as it lasts."""
    task = Episodes(np.array([seed]), policy=policy)
    return _in_rendering_process(_still_frames, runner_for(agent, policy), task, steps, size)


def _in_rendering_process[Result](work: Callable[..., Result], runner: Runner, *arguments: Any) -> Result:
    """A process picks its OpenGL back end once, and a broken one can crash it. So each is tried in a new process."""
    check_filmable(runner.env)
    headless = sys.platform == "linux" and not os.environ.get("DISPLAY") and not os.environ.get("MUJOCO_GL")
    backends = [{"MUJOCO_GL": "egl"}, {"MUJOCO_GL": "osmesa"}] if headless else [{}]
    failures = []
    for backend in backends:
        with safe_child_processes(), loky.ProcessPoolExecutor(1, env=WORKER_ENVIRONMENT | NO_WINDOWS | backend) as pool:
            try:
                return pool.submit(work, runner, *arguments).result()
            except (NoRenderer, loky.BrokenProcessPool) as error:
                failures.append(error)
    raise RlshapError(
        f"Nothing could be rendered ({str(failures[0])[:200]}). MuJoCo needs OpenGL: on Debian or Ubuntu, install "
        "libegl1, libegl-mesa0 and libgl1-mesa-dri, or libosmesa6."
    )


def _open_for_rendering(runner: Runner) -> Simulator:
    try:
        runner.simulator = runner.env.open(1, render=True)
        runner.simulator.reset([0], [0])
    except Exception as error:
        raise NoRenderer(f"{type(error).__name__}: {error}") from error
    try:
        runner.simulator.render(0)
    except RlshapError:
        raise
    except Exception as error:
        raise NoRenderer(f"{type(error).__name__}: {error}") from error
    return runner.simulator


def _render(runner: Runner, task: Episodes, steps: Container[int], take: Callable[[int, np.ndarray], None]) -> Arrays:
    """`take` gets the number and the picture of each of these steps."""
    counter = itertools.count()

    def observer(simulator: Simulator) -> bool:
        if (step := next(counter)) in steps:
            take(step, simulator.render(0))
        return True

    return runner(task, observer)


def _write_videos(runner: Runner, clips: Mapping[Path, Clip]) -> None:
    import imageio.v2 as imageio

    with closing(runner):
        simulator = _open_for_rendering(runner)
        steps_per_second = simulator.frames_per_second or FRAMES_PER_SECOND
        options: Any = {"fps": FRAMES_PER_SECOND, "macro_block_size": 2, "ffmpeg_log_level": "error"}
        options["ffmpeg_params"] = ["-movflags", "+faststart"]
        for path, (task, only_ending) in clips.items():
            played = runner(task)  # shows where the episode ends, and takes far less time than its pictures
            repeats = _repeats(int(played["length"][0]), steps_per_second, played["terminated"][0], only_ending)
            with replacing(path) as scratch, imageio.get_writer(scratch, **options) as writer:
                video: Any = writer

                def add(step: int, picture: np.ndarray, repeats: Counter[int] = repeats, video: Any = video) -> None:
                    for _ in range(repeats[step]):
                        video.append_data(picture)

                _render(runner, task, repeats, add)
                add(int(played["length"][0]), simulator.render(0))


def _repeats(length: int, steps_per_second: float, ended_early: bool, only_ending: bool) -> Counter[int]:
    """For how many frames each step is shown. The step `length` is the state in which the episode ends."""
    per_frame = steps_per_second / FRAMES_PER_SECOND
    first = max(0, length - ENDING_SECONDS * steps_per_second) if only_ending else 0
    slowed_from = max(first, length - SLOWED_SECONDS * steps_per_second) if ended_early else length
    shown = np.r_[np.arange(first, slowed_from, per_frame), np.arange(slowed_from, length, per_frame / SLOWDOWN)]
    return Counter(shown.astype(int).tolist()) + Counter({length: round(HELD_SECONDS * FRAMES_PER_SECOND)})


def _still_frames(runner: Runner, task: Episodes, steps: list[int], size: int) -> list[bytes]:
    from PIL import Image

    pictures = []

    def take(step: int, frame: np.ndarray) -> None:
        picture = Image.fromarray(frame)
        picture.thumbnail((size, size))
        file = io.BytesIO()
        picture.save(file, "JPEG", quality=80)
        pictures.append(file.getvalue())

    with closing(runner):
        _open_for_rendering(runner)
        _render(runner, task, set(steps), take)
    return pictures
