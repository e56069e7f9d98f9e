"""The data of the page's episode explorer, and the plotting library that it needs."""

import base64
import importlib.util
from pathlib import Path
from typing import Any

import numpy as np

from rlshap.plots.theme import TOP, leading
from rlshap.runs.folder import Run

MOST_CELLS = 400_000  # steps × features × outputs


def explorer_data(run: Run) -> dict[str, Any]:
    """Arrays are float32 in base 64, with the dimensions (output, feature, step)."""
    episode = run.timeline.transpose("output", "feature", "state", ...)
    names = leading(episode, TOP)
    episode = episode.isel(state=slice(MOST_CELLS // (len(names) * episode.sizes["output"])))
    shown = episode.sel(feature=names)
    rest = episode.drop_sel(feature=names)
    arrays = {key: shown[key].values for key in ("shap", "share", "observation", "prediction", "base")}
    if n_others := rest.sizes["feature"]:
        names.append(f"{n_others} others")
        for key in ("shap", "share"):
            arrays[key] = np.concatenate([arrays[key], rest[key].values.sum(1, keepdims=True)], axis=1)
    data: dict[str, Any] = {key: _base64(values.astype("<f4")) for key, values in arrays.items()}
    data |= {
        "features": names,
        "outputs": episode["output"].values.tolist(),
        "steps": episode.sizes["state"],
        "firstStep": int(episode["time"][0]),
        "frames": [],
    }
    if "frames" in run:
        data["frames"] = [_base64(jpeg) for jpeg in np.split(run.frames["jpeg"].values, run.frames["end"].values[:-1])]
        data["stride"] = int(run.frames.attrs["stride"])
    return data


def _base64(array: np.ndarray) -> str:
    return base64.b64encode(array.tobytes()).decode()


def plotly_script() -> str:
    package = importlib.util.find_spec("plotly")  # only its bundled JavaScript is used, so it is not imported
    assert package is not None and package.origin is not None
    return (Path(package.origin).parent / "package_data" / "plotly.min.js").read_text("utf-8")
