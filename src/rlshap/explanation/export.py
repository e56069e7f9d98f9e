"""Handing values to the shap package, for its plots."""

from typing import Any

import xarray as xr

from rlshap.errors import require


def to_shap(explanation: xr.Dataset) -> Any:
    """A `shap.Explanation` of shape (state, feature, output). shap's plots take one output: `e[:, :, k]`."""
    ordered = explanation.transpose("state", "feature", "output", ...)
    return require("shap", "shap").Explanation(
        ordered["shap"].values,
        base_values=ordered["base"].values,
        data=ordered["observation"].values,
        feature_names=ordered["feature"].values.tolist(),
        output_names=ordered["output"].values.tolist(),
        error_std=ordered["stderr"].values,
    )
