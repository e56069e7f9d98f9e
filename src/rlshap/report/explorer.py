"""The data of the page's explorer, which templates/explorer.js draws."""

import base64
import io
from typing import Any

import numpy as np
import xarray as xr
from PIL import Image

from rlshap import plots
from rlshap.phrases import time_text
from rlshap.runs.folder import Run
from rlshap.studies.policy.saliency import Regions

MOST_CELLS = 150_000  # steps × features × outputs
TOP_REGIONS = 10  # in the chart of an agent that sees an image, whose map shows all
MOST_PICTURE_BYTES = 10**6
SCORES = ("probability", "logit", "advantage", "q", "score", "choice")


def explorer_data(run: Run, name: str) -> dict[str, Any]:
    """Of the timeline of this name. Arrays are in base 64, with the dimensions (output, feature, step)."""
    episode = run[name].transpose("output", "feature", "state", ...)
    has_image = "image" in episode.coords
    names = plots.theme.leading(episode, TOP_REGIONS if has_image else plots.theme.TOP)
    n_features = episode.sizes["feature"] if has_image else len(names)
    n_steps = max(1, MOST_CELLS // (n_features * episode.sizes["output"]))
    first = int(episode["moment"].argmax("state")) if "moment" in episode else 0
    start = max(0, min(first - n_steps // 2, episode.sizes["state"] - n_steps))
    episode = episode.isel(state=slice(start, start + n_steps))
    shown = episode.sel(feature=names)
    rest = episode.drop_sel(feature=names)
    values, shares = shown["shap"].values, shown["share"].values
    if n_others := rest.sizes["feature"]:
        names.append(f"{n_others} others")
        values = np.concatenate([values, rest["shap"].values.sum(1, keepdims=True)], axis=1)
        shares = np.concatenate([shares, rest["share"].values.sum(1, keepdims=True)], axis=1)
    largest = float(np.abs(values).max()) or 1.0
    data = {
        "features": names,
        "outputs": episode["output"].values.tolist(),
        "isLog": run.info["settings"]["data"]["log"] is not None,
        "steps": episode["time"].values.tolist(),
        "times": list(map(time_text, episode["timestamp"].values)) if "timestamp" in episode.coords else [],
        "shap": _base64(values / largest * 2**15, "<f2"),  # this power of two keeps the digits of small values
        "shapUnit": largest / 2**15,
        "share": _base64(np.round(shares.clip(-1, 1) * 100), "i1"),
        "shifts": np.flatnonzero(shown["shift"].values).tolist(),
        "breaks": np.flatnonzero(~episode["follows"].values)[1:].tolist() if "follows" in episode else [],
        "moments": np.flatnonzero(episode["moment"].values).tolist() if "moment" in episode else [],
        **{key: _base64(shown[key].values, "<f4") for key in ("observation", "prediction", "base")},
        **_choices(episode),
        **_opening(run, name, episode),
        "frames": [],
        "map": _map(episode) if has_image else None,
    }
    if "frames" in run and name == "timeline":
        pictures = np.split(run.frames["jpeg"].values, run.frames["end"].values[:-1])
        data["frames"] = [_base64(picture, "u1") for picture in pictures]
        data["stride"] = int(run.frames.attrs["stride"])
    return data


def _map(episode: xr.Dataset) -> dict[str, Any]:
    """The first image in each step, with the values of all its regions and the colours of `plots.saliency`."""
    regions = Regions.of(episode.transpose("state", ...))
    per_pixel = {key: episode[key].values / np.maximum(regions.areas, 1)[:, None] for key in ("shap", "stderr")}
    unit = max(float(abs(values).max()) for values in per_pixel.values()) / 2**15 or 1.0
    pictures = [_encoded(picture, "PNG") for picture in regions.pictures]
    if sum(map(len, pictures)) > MOST_PICTURE_BYTES:
        pictures = [_encoded(picture, "JPEG") for picture in regions.pictures]
    return {
        **{key: _base64(values / unit, "<f2") for key, values in per_pixel.items()},
        "unit": unit,
        "nFeatures": regions.n_features,
        "size": regions.features.shape[1:],
        "features": _base64(regions.features, "<i2"),
        "pictures": pictures,
        "style": {
            "up": plots.maps.FOR,
            "down": plots.maps.AGAINST,
            "dimmed": plots.maps.DIMMED,
            "mostOpaque": plots.maps.MOST_OPAQUE,
            "hiddenBelow": plots.maps.HIDDEN_BELOW,
            "shownFrom": plots.maps.SHOWN_FROM,
        },
    }


def _encoded(picture: np.ndarray, kind: str) -> str:
    file = io.BytesIO()
    Image.fromarray(picture[..., 0] if picture.shape[-1] == 1 else picture).save(file, kind)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(file.getvalue()).decode()}"


def _choices(episode: xr.Dataset) -> dict[str, Any]:
    """If the outputs are the scores of discrete actions: the outputs of each, and the one taken in each step."""
    sizes = episode["branch_size"].values if "branch_size" in episode else np.zeros(1, int)
    if episode.attrs["target"] not in SCORES or sizes.min() < 2 or sizes.sum() != episode.sizes["output"]:
        return {"branches": []}
    starts = sizes.cumsum() - sizes
    branches = [list(range(start, start + size)) for start, size in zip(starts.tolist(), sizes.tolist(), strict=True)]
    taken = episode["chosen"].transpose("branch", "state").values + starts[:, None]
    return {"branches": branches, "taken": taken.tolist(), "score": episode.attrs["target"]}


def _opening(run: Run, name: str, episode: xr.Dataset) -> dict[str, int]:
    """The explorer opens at the most unusual moment, if there is one, and with the output that moves most there."""
    if "moment" not in episode or not episode["moment"].any():
        return {"firstStep": 0, "firstOutput": int((episode["scale"].values > 0).argmax())}
    row = run.why["row"] if name == "window" else run.moments["moment_row"][0]
    step = int(abs(episode["time"] - int(row)).argmin("state"))
    pair = (episode["prediction"] / episode["unit"]).isel(state=[max(0, step - 1), step])
    return {"firstStep": step, "firstOutput": int(abs(pair.diff("state")).sum("state").argmax("output"))}


def _base64(array: np.ndarray, dtype: str) -> str:
    return base64.b64encode(array.astype(dtype).tobytes()).decode()
