"""The values themselves: over all states, against a feature, and for one decision."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rlshap.plots.room import few, few_panels
from rlshap.plots.theme import (
    BLUE,
    GREY,
    RED,
    VALUE,
    Grid,
    Selection,
    chosen,
    label_rows,
    leading,
    legend_above,
    literal,
    one_chosen,
    panel,
    panels,
    record_table,
    relative,
    row_height,
    shortened,
    themed,
)

MOST_POINTS = 1000
# At this size an octagon looks round, and is drawn much faster than a circle.
DOTS: dict[str, Any] = {"marker": "8", "s": 5, "linewidths": 0, "rasterized": True}


def _thinned(explanation: xr.Dataset) -> xr.Dataset:
    stride = math.ceil(explanation.sizes["state"] / MOST_POINTS)
    return explanation.isel(state=slice(None, None, stride))


@themed("explain")
def beeswarm(explanation: xr.Dataset, *, output: Selection = None, top: int = 12, ax: Grid = None) -> Figure:
    """Every state's value for the top features, coloured by the feature's value. Up to 8 outputs get a panel each."""
    outputs = chosen(explanation, "output", output, few_panels(8, 1))
    names = leading(explanation, top)
    n_rows = 2 if len(outputs) > 4 and ax is None else 1
    n_columns = math.ceil(len(outputs) / n_rows)
    size = (2.4 + max(3.4, 1.9 * n_columns), n_rows * row_height(len(names)))
    figure, axes = panels(ax, n_rows, n_columns, *size, sharey=True)
    shown = _thinned(explanation).sel(feature=names).transpose("feature", "state", ...)
    colours = np.concatenate([relative(row) for row in shown["observation"].values])
    for cell, name in zip(axes.flat, outputs, strict=False):
        values = shown["shap"].sel(output=name).values
        heights = np.concatenate([row + _swarm(line, np.ptp(values)) for row, line in enumerate(values)])
        cell.axvline(0, color=GREY, linewidth=0.6, zorder=0)
        dots = cell.scatter(values.ravel(), heights, c=colours, cmap=VALUE, vmin=0, vmax=1, **DOTS)
        cell.set(title=literal(name), xlabel="Shapley value")
        cell.xaxis.set_major_locator(MaxNLocator(4))
        cell.tick_params(axis="y", length=0)
    for spare in axes.flat[len(outputs) :]:
        spare.set_axis_off()
    label_rows(axes[0, 0], names)
    figure.colorbar(dots, ax=axes, label="value of the feature", aspect=40).set_ticks([0, 1], labels=["low", "high"])
    by_output = {f"Shapley value for {name}": shown["shap"].sel(output=name, drop=True) for name in outputs}
    record_table(figure, shown[["observation"]].assign(by_output))
    return figure


def _swarm(values: np.ndarray, span: float) -> np.ndarray:
    """Offsets that spread the points of each narrow bin alternately above and below the row."""
    bins = np.round(60 * values / (span or 1)).astype(int)
    order = np.argsort(bins, kind="stable")
    place_in_bin = np.empty(len(values), int)
    place_in_bin[order] = np.arange(len(values)) - np.searchsorted(bins[order], bins[order])
    offsets = (place_in_bin + 1) // 2 * np.where(place_in_bin % 2, -1, 1)
    return 0.4 * offsets / max(offsets.max(), 4)


@themed("explain")
def dependence(
    explanation: xr.Dataset, *, feature: Selection = None, output: Selection = None, ax: Grid = None
) -> Figure:
    """Shapley value against the feature's value; by default for the top 4 features and the first 3 outputs."""
    names = leading(explanation, few_panels(4, 2)) if feature is None else chosen(explanation, "feature", feature, 4)
    outputs = chosen(explanation, "output", output, few_panels(3, 1))
    shown = _thinned(explanation)
    size = (1.2 + 2 * len(names), 0.7 + 1.6 * len(outputs))
    figure, axes = panels(ax, len(outputs), len(names), *size, sharex="col", sharey="row")
    for (row, column), cell in np.ndenumerate(axes):
        one = shown.sel(feature=names[column], output=outputs[row])
        x, y, stderr = (one[key].values for key in ("observation", "shap", "stderr"))
        cell.axhline(0, color=GREY, linewidth=0.6, zorder=0)
        # All error bars are one line with gaps, which is drawn much faster than a line each.
        gaps = np.full(len(x), np.nan)
        bars = (np.c_[x, x, gaps].ravel(), np.c_[y - 1.96 * stderr, y + 1.96 * stderr, gaps].ravel())
        cell.plot(*bars, color=BLUE, alpha=0.2, linewidth=0.6, rasterized=True)
        cell.scatter(x, y, color=BLUE, alpha=0.6, **DOTS)
        axes[-1, column].set_xlabel(literal(names[column]))
        axes[row, 0].set_ylabel(f"Shapley value for\n{literal(outputs[row], 22)}")
    record_table(figure, shown[["observation", "shap", "stderr"]].sel(feature=names, output=outputs))
    return figure


@themed("explain")
def waterfall(
    explanation: xr.Dataset, *, state: int | None = None, output: Selection = 0, top: int = 12, ax: Axes | None = None
) -> Axes:
    """One decision: from the background's mean output, feature by feature, to the output in this state."""
    one = explanation.sel(
        output=one_chosen(explanation, "output", output), state=one_chosen(explanation, "state", state)
    )
    one = one.sortby(-abs(one["shap"]))
    shown = one.isel(feature=slice(top))
    values = shown["shap"].values
    errors = 1.96 * shown["stderr"].values
    names = [f"{shortened(name, few(22, 12))} = {x:.3g}" for name, x in shown["observation"].to_series().items()]
    if (n_others := one.sizes["feature"] - top) > 0:
        values = np.append(values, one["shap"][top:].sum())
        errors = np.append(errors, np.nan)
        names.append(f"{n_others} others")
    base = float(one["base"])
    prediction = float(one["prediction"])
    starts = base + values.cumsum() - values
    ax = panel(ax, 6.4, row_height(len(names)) + 0.4)
    ax.use_sticky_edges = False
    colours = np.where(values > 0, RED, BLUE)
    ax.barh(range(len(names)), values, 0.68, starts, color=colours, xerr=errors, error_kw={"elinewidth": 1})
    for row, value in enumerate(values):
        ax.text(1.01, row, f"{value:+.3g}", transform=ax.get_yaxis_transform(), va="center", fontsize="small")
    ax.axvline(base, color=GREY, linestyle="--", linewidth=1, label=f"usual mean {base:.3g}")
    ax.axvline(prediction, color="black", linewidth=1, label=f"this state {prediction:.3g}")
    label_rows(ax, names, most=few(30, 45))
    record_table(ax, pd.DataFrame({"feature": names, "start": starts, "shap": values, "stderr": errors / 1.96}))
    ax.set_xlabel(literal(one["output"].item()))
    legend_above(ax, ncols=2)
    return ax
