"""The episode explorer's data, and the plotting library that it inlines."""

import base64
import importlib.util
from pathlib import Path
from typing import Any

import numpy as np

from rlshap.plots.theme import TOP, leading
from rlshap.runs.folder import Run

MOST_CELLS = 400_000  # steps × features × outputs


def explorer_data(run: Run) -> dict[str, Any]:
    """Arrays are base64 float32, laid out as (output, feature, step)."""
    episode = run.timeline.transpose("output", "feature", "state", ...)
    names = leading(episode, TOP)
    episode = episode.isel(state=slice(MOST_CELLS // (len(names) * episode.sizes["output"])))
    shown, rest = episode.sel(feature=names), episode.drop_sel(feature=names)
    arrays = {key: shown[key].values for key in ("shap", "share", "observation", "prediction", "base")}
    if others := rest.sizes["feature"]:
        arrays |= {
            key: np.concatenate([arrays[key], rest[key].values.sum(1, keepdims=True)], 1) for key in ("shap", "share")
        }
    data: dict[str, Any] = {
        key: base64.b64encode(values.astype("<f4").tobytes()).decode() for key, values in arrays.items()
    }
    data |= {
        "features": names + [f"{others} others"] * bool(others),
        "outputs": episode["output"].values.tolist(),
        "steps": episode.sizes["state"],
    }
    frames = run.get("frames")
    pictures = np.split(frames["jpeg"].values, frames["end"].values[:-1]) if frames else []
    return data | {
        "frames": [base64.b64encode(jpeg.tobytes()).decode() for jpeg in pictures],
        "stride": int(frames.attrs["stride"]) if frames else 1,
    }


def plotly_script() -> str:
    package = importlib.util.find_spec("plotly")  # only its bundled JavaScript is used
    assert package is not None and package.origin is not None
    return (Path(package.origin).parent / "package_data" / "plotly.min.js").read_text("utf-8")
