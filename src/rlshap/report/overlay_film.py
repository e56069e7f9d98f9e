"""A film of an episode with its saliency maps."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from rlshap.errors import RlshapError, check_positive, require
from rlshap.file_kinds import as_path
from rlshap.plots.maps import as_maps, colour_limit, overlaid, shown_values
from rlshap.plots.theme import Selection
from rlshap.runs.files import replacing

LEAST_PIXELS = 320  # on the longer side


def film_saliency(
    maps: xr.Dataset,
    out: str | os.PathLike[str],
    *,
    output: Selection = None,
    image: int | str = 0,
    steps_per_second: float = 10,
) -> Path:
    """Write an MP4 file with one picture for each state, as `plots.saliency` draws it, and return its path.

    `maps` is the result of `rlshap.timeline`, or of `rlshap.saliency` for that. All pictures have one colour scale.
    """
    check_positive("steps_per_second", steps_per_second)
    path = as_path(out, "out")
    if path.suffix.lower() != ".mp4":
        raise RlshapError(f"out is {path}. Give the name of an .mp4 file.")
    require("imageio_ffmpeg", "video")
    import imageio.v2 as imageio

    maps = as_maps(maps, image)
    values, stderr, _ = shown_values(maps, output)
    limit = colour_limit(values)
    zoom = 2 * math.ceil(LEAST_PIXELS / max(values.shape[1:]) / 2)  # the codec needs an even number of pixels
    options: Any = {"fps": steps_per_second, "macro_block_size": 2, "ffmpeg_log_level": "error"}
    with replacing(path) as scratch, imageio.get_writer(scratch, **options) as writer:
        video: Any = writer
        for frame, own_values, own_stderr in zip(maps["frame"].values, values, stderr, strict=True):
            picture = np.round(255 * overlaid(frame, own_values, own_stderr, limit)).astype(np.uint8)
            video.append_data(picture.repeat(zoom, 0).repeat(zoom, 1))
    return path
