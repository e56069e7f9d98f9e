"""What a page is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

MOST_CELLS = 200_000  # of a figure's CSV table; the .nc files hold everything


@dataclass(frozen=True)
class Exhibit:
    """A figure, saved as figures/`name`.pdf and .png, with its numbers as .csv."""

    name: str
    caption: str
    draw: Callable[[], Any]
    data: xr.Dataset
    folded: bool = False

    def table(self) -> pd.DataFrame:
        data = self.data.drop_vars([name for name in self.data.coords if name not in self.data.dims])
        if "state" in data.dims:
            data = data.isel(
                state=slice(max(1, MOST_CELLS * data.sizes["state"] // int(np.prod(list(data.sizes.values())))))
            )
        return data.to_dataframe().reset_index()


@dataclass(frozen=True)
class Section:
    key: str
    question: str
    answer: str
    exhibits: list[Exhibit] = field(default_factory=list)
    table: list[list[str]] = field(default_factory=list)  # the first row is the header


def columns_along(dataset: xr.Dataset, dim: str) -> xr.Dataset:
    return dataset[[name for name in dataset if dataset[name].dims == (dim,)]]


def records(dataset: xr.Dataset, dim: str) -> list[Any]:
    return columns_along(dataset, dim).to_dataframe().reset_index().to_dict("records")
