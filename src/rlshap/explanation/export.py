"""Handing values to the shap package, for its plots."""

from typing import Any

import xarray as xr

from rlshap.errors import require
from rlshap.results import result_of


def to_shap(explanation: xr.Dataset) -> Any:
    """A `shap.Explanation` of shape (state, feature, output). shap's plots take one output: `e[:, :, k]`."""
    ordered = result_of("explain", explanation)
    return require("shap", "shap").Explanation(
        ordered["shap"].values,
        base_values=ordered["base"].values,
        data=ordered["observation"].values,
        feature_names=ordered["feature"].values.tolist(),
        output_names=ordered["output"].values.tolist(),
        error_std=ordered["stderr"].values,
    )
