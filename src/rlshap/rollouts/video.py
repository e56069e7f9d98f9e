"""Episodes as MP4 files, replayed from their seeds on a machine with or without a screen."""

import io
import itertools
import os
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import loky
import numpy as np
import xarray as xr

from rlshap.agent import Agent
from rlshap.errors import RlshapError, check_count, require
from rlshap.execution.parallel import ONE_THREAD
from rlshap.results import result_of
from rlshap.rollouts.blindfolds import blindfold_for
from rlshap.rollouts.loop import Episodes, Playing, Stage
from rlshap.rollouts.play import stage_for
from rlshap.runs.files import replacing

MOST_FPS = 25
THUMBNAIL = 200  # pixels


class NoRenderer(RlshapError):
    """This OpenGL back end does not work here; another may."""


def record_videos(
    agent: Agent,
    blinded: xr.Dataset,
    *,
    reference: Any,
    out: str | os.PathLike[str],
    feature: str | None = None,
    count: int = 1,
    groups: Any = None,
) -> list[Path]:
    """Film the `count` best and worst episodes of one of `blind`'s conditions, by default the full agent.

    `reference` and `groups` must be those that `blind` was given.
    """
    check_count("count", count)
    require("imageio_ffmpeg", "video")
    blinded = result_of("blind", blinded)
    fold = blindfold_for(agent, reference, groups, blinded.attrs["removal"], paper=blinded.attrs["protocol"] == "paper")
    if feature is not None and feature not in blinded["feature"].values:
        raise RlshapError(f"{feature!r} was not blinded. Choose one of: {', '.join(blinded['feature'].values)}.")
    hidden = fold.groups.mask(
        [] if feature is None else feature if feature in fold.groups.names else feature.split(" + ")
    )
    returns = blinded["full_return"] if feature is None else blinded["episode_return"].sel(feature=feature)
    seeds = blinded["seed"].values[np.argsort(returns.values, kind="stable")]
    stem = "full" if feature is None else f"without-{hidden.argmax()}-" + re.sub(r"\W+", "-", feature).strip("-")[:60]
    films = {
        Path(out) / f"{stem}-{end}-{place + 1}-seed-{seed}.mp4": Episodes(
            np.array([seed]), hidden[None], blinded.attrs["policy"]
        )
        for end, ordered in (("worst", seeds), ("best", seeds[::-1]))
        for place, seed in enumerate(ordered[:count])
    }
    _with_renderer(
        _film, stage_for(agent, fold, blinded.attrs["policy"]), {path.absolute(): task for path, task in films.items()}
    )
    return list(films)


def still_frames(
    agent: Agent, seed: int, steps: list[int], *, size: int = THUMBNAIL, policy: str = "deterministic"
) -> list[bytes]:
    """JPEG pictures of these steps of an episode, as far as it lasts."""
    return _with_renderer(
        _stills, stage_for(agent, None, policy), Episodes(np.array([seed]), policy=policy), steps, size
    )


def _with_renderer(work: Callable[..., Any], *arguments: Any) -> Any:
    """A process picks its OpenGL back end once, and a broken one can crash it: each gets a new process."""
    headless = sys.platform == "linux" and not os.environ.get("DISPLAY") and not os.environ.get("MUJOCO_GL")
    failure: Exception | None = None
    for backend in ({"MUJOCO_GL": "egl"}, {"MUJOCO_GL": "osmesa"}) if headless else ({},):
        with loky.ProcessPoolExecutor(
            1, env=ONE_THREAD | backend | {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
        ) as pool:
            try:
                return pool.submit(work, *arguments).result()
            except (NoRenderer, loky.BrokenProcessPool) as error:
                failure = failure or error
    raise RlshapError(
        f"Nothing could be rendered ({str(failure)[:200]}). MuJoCo needs OpenGL: on Debian or Ubuntu install libegl1, "
        "libegl-mesa0 and libgl1-mesa-dri, or libosmesa6."
    )


def _watch(stage: Stage, task: Episodes, wanted: Callable[[int], bool], take: Callable[[np.ndarray], None]) -> None:
    step = itertools.count()
    Playing(stage, task, lambda env: take(env.render()) if wanted(next(step)) else None).run()


def _open(stage: Stage) -> Any:
    try:
        env = stage.maker(render=True)
        env.reset(seed=0)
        frame = env.render()
    except Exception as error:
        raise NoRenderer(f"{type(error).__name__}: {error}") from error
    if not isinstance(frame, np.ndarray):
        raise RlshapError("The environment renders no pictures. Make its factory pass render_mode='rgb_array'.")
    stage.envs = [env]
    return env


def _film(stage: Stage, films: Mapping[Path, Episodes]) -> None:
    import imageio.v2 as imageio

    with closing(stage):
        fps = _open(stage).metadata.get("render_fps") or MOST_FPS
        stride = max(1, round(fps / MOST_FPS))
        for path, task in films.items():
            with (
                replacing(path) as scratch,
                imageio.get_writer(scratch, fps=fps / stride, macro_block_size=2, ffmpeg_log_level="error") as video,
            ):
                _watch(stage, task, lambda step: step % stride == 0, video.append_data)  # type: ignore[attr-defined]


def _stills(stage: Stage, task: Episodes, steps: list[int], size: int) -> list[bytes]:
    from PIL import Image

    pictures = []

    def take(frame: np.ndarray) -> None:
        picture, file = Image.fromarray(frame), io.BytesIO()
        picture.thumbnail((size, size))
        picture.save(file, "JPEG", quality=80)
        pictures.append(file.getvalue())

    with closing(stage):
        _open(stage)
        _watch(stage, task, set(steps).__contains__, take)
    return pictures
