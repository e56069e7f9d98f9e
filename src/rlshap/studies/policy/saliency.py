"""Where in the image does the agent look? The values of an explanation's regions, as maps of pixels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from rlshap.errors import RlshapError
from rlshap.results import result_of
from rlshap.studies.policy.importance import importance

# The names of the maps that `check_saliency` always tests.
OURS = "Shapley values"
RANDOM = "random map"

MOST_PIXEL_VALUES = 2**28


@dataclass(frozen=True)
class Regions:
    """One image of an explanation. `features` (layer, row, column) has the position of each pixel's feature.

    It is −1 where that feature has been left out of the explanation by a selection.
    """

    name: str
    pictures: np.ndarray
    features: np.ndarray
    n_features: int

    @classmethod
    def of(cls, explanation: xr.Dataset, image: int | str = 0) -> Regions:
        if "image" not in explanation.coords:
            raise RlshapError("This explanation is not of an image, so it has no map. Use rlshap.importance.")
        names = explanation["image"].values.tolist()
        if image not in (*names, *range(len(names))):
            raise RlshapError(f"There is no image {image!r}. Give one of: {', '.join(names)}.")
        index = names.index(image) if isinstance(image, str) else image
        suffix = f"_{index}" if index else ""
        regions = explanation[f"region{suffix}"].values
        numbers = explanation["feature_number"].values
        position = np.full(max(numbers.max(), regions.max()) + 1, -1)
        position[numbers] = np.arange(len(numbers))
        return cls(names[index], explanation[f"picture{suffix}"].values, position[regions], len(numbers))

    @cached_property
    def areas(self) -> np.ndarray:
        """For each feature, its number of pixels. It is 0 for a feature outside the image."""
        return np.bincount(self.features[self.features >= 0], minlength=self.n_features)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """From (..., feature) to (..., row, column). Each value is divided evenly among its pixels."""
        per_pixel = np.zeros((*values.shape[:-1], self.n_features + 1), np.float32)
        per_pixel[..., :-1] = values / np.maximum(self.areas, 1)
        return sum((per_pixel[..., layer] for layer in self.features[1:]), per_pixel[..., self.features[0]])


def support_of(explanation: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's value for the decision (state, feature), and an upper bound of its standard error."""
    weights = explanation["decision"].values[:, None]
    return (explanation["shap"].values * weights).sum(2), (explanation["stderr"].values * abs(weights)).sum(2)


def saliency(explanation: xr.Dataset, *, image: int | str = 0) -> xr.Dataset:
    """The Shapley values of an image's regions as maps. A region's value is divided evenly among its pixels.

    Args:
        explanation: What `explain` or `timeline` returns for an agent that sees an image.
        image: The key or the position of the image, if the observation has several.

    Returns:
        `saliency` and `stderr` (state, output, row, column), whose rows and columns are those of the pixels.
        `outside(state, output)` is the value of all other features, such as a memory. With it, each map adds up to
        `prediction` minus `base`. `support` and `support_stderr` (state, row, column) are the map for the decision:
        it is positive where the image speaks for what the agent did. `importance(row, column)` is the mean map, and
        `frame(state, row, column, colour)` the picture to draw on.
    """
    explanation = result_of("explain", explanation)
    regions = Regions.of(explanation, image)
    n_values = explanation["prediction"].size * regions.features[0].size
    if n_values > MOST_PIXEL_VALUES:
        raise RlshapError(
            f"These maps would have {n_values:,} values; the limit is {MOST_PIXEL_VALUES:,}. Select fewer states or "
            "outputs first, such as with .isel(state=slice(100))."
        )
    per_output = "state", "output", "row", "column"
    per_state = "state", "row", "column"
    support, support_stderr = support_of(explanation)
    variables = {
        "saliency": (per_output, regions.spread(explanation["shap"].values.swapaxes(1, 2))),
        "stderr": (per_output, regions.spread(explanation["stderr"].values.swapaxes(1, 2))),
        "outside": (("state", "output"), explanation["shap"].values[:, regions.areas == 0].sum(1)),
        "support": (per_state, regions.spread(support)),
        "support_stderr": (per_state, regions.spread(support_stderr)),
        "importance": (("row", "column"), regions.spread(importance(explanation)["importance"].values)),
        "frame": ((*per_state, "colour"), regions.pictures),
        **{name: explanation[name].variable for name in ("base", "prediction", "decision")},
    }
    names = [name for name in ("state", "output", "step", "episode_index", "time") if name in explanation.coords]
    height, width = regions.features.shape[1:]
    coords = {name: explanation[name].variable for name in names} | {"row": range(height), "column": range(width)}
    return xr.Dataset(variables, coords, explanation.attrs | {"image": regions.name})
