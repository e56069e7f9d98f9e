"""Reading the results of earlier format versions. Variables are only added, so a result keeps its meaning."""

from collections.abc import Mapping

import xarray as xr

EXPLANATIONS = ("explanation", "timeline")
BY_FEATURE = ("importance", "conditional_importance", "critic_importance", "blinding", "agreement", "returns")


def from_version_1(name: str, dataset: xr.Dataset, run: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Version 2 marks the features that never varied, and stores sizes as numbers."""
    if name in EXPLANATIONS:
        observation = dataset["observation"]
        never_moved = (observation == observation.isel(state=0, drop=True)).all("state")
        # The estimator gave exactly zero only to features that were constant in the background too.
        dataset = dataset.assign(constant=never_moved & (dataset["shap"] == 0).all(("state", "output")))
        return dataset.assign_attrs(n_states=dataset.sizes["state"], n_outputs=dataset.sizes["output"])
    if name in BY_FEATURE and "explanation" in run:
        dataset = dataset.assign(
            constant=run["explanation"]["constant"].reindex(feature=dataset["feature"], fill_value=False)
        )
    if name == "agreement" and "blinding" in run:
        dataset = dataset.assign(full_ended_early=run["blinding"]["full_terminated"].mean())
    return dataset
