"""Taking results back from users, who select from them and mix them up."""

from typing import Any

import xarray as xr

from rlshap.errors import RlshapError

# The function that makes a result, and a variable that marks it.
MARKS = {
    "explain": "prediction",
    "timeline": "share",
    "importance": "best_rank",
    "blind": "full_return",
    "background_study": "rmse",
    "interactions": "interaction",
    "compare": "differs",
    "deletion_curves": "area",
    "off_distribution": "off_share",
}
EACH = ("state", "feature", "output")
EXPLANATION: dict[str, tuple[str, ...]] = dict.fromkeys(("shap", "stderr", "share", "jump", "shift"), EACH)
EXPLANATION |= dict.fromkeys(("base", "prediction"), ("state", "output"))
EXPLANATION |= {"observation": ("state", "feature")} | dict.fromkeys(("scale", "unit", "saturated"), ("output",))
EXPLANATION |= dict.fromkeys(("estimator_error", "background_error"), ("feature",))


def result_of(maker: str, given: Any) -> xr.Dataset:
    if not isinstance(given, xr.Dataset) or MARKS[maker] not in given:
        raise RlshapError(
            f"This takes the Dataset that rlshap.{maker} returns, and was given something else. Pass that."
        )
    if 0 in given.sizes.values():
        raise RlshapError(f"The result of rlshap.{maker} is empty. Select more of it.")
    return _explanation(given) if maker in ("explain", "timeline") else given


def _explanation(given: xr.Dataset) -> xr.Dataset:
    """With the dimensions in order: `sel` of one label drops one, and `where` and `concat` add some."""
    coords = {
        name: (name if name in EACH else "state", given[name].values.reshape(-1))
        for name in (*EACH, "step", "episode_index", "time")
        if name in given.coords
    }
    variables = {}
    for name in EXPLANATION.keys() & given.keys():
        variable, dims = given[name].variable, EXPLANATION[name]
        if extra := [dim for dim in variable.dims if dim not in dims]:
            variable = variable.max(extra)
        variables[name] = variable.set_dims(dims)
    whole = xr.Dataset(variables, coords, given.attrs)
    return result_of("explain", whole.dropna("state", subset=["shap"])) if whole["shap"].isnull().any() else whole


def aligned(dataset: xr.Dataset, features: xr.DataArray, what: str) -> xr.Dataset:
    """The dataset with these features, in their order."""
    if missing := [name for name in features.values if name not in dataset["feature"].values]:
        raise RlshapError(
            f"The {what} has no feature {str(missing[0])!r}. Use the same agent, names and groups for both."
        )
    return dataset.sel(feature=features.values)
