"""The values themselves: over all states, against a feature, and for one decision."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rlshap.plots.theme import (
    BLUE,
    GREY,
    RED,
    VALUE,
    chosen,
    label_rows,
    leading,
    literal,
    panel,
    panels,
    relative,
    row_height,
    themed,
)

MOST_POINTS = 1000
DOTS: Any = {"s": 5, "linewidths": 0, "rasterized": True}


def _thinned(explanation: xr.Dataset) -> xr.Dataset:
    return explanation.isel(state=slice(None, None, -(-explanation.sizes["state"] // MOST_POINTS)))


@themed("explain")
def beeswarm(explanation: xr.Dataset, *, output: Any = None, top: int = 12, ax: Any = None) -> Figure:
    """Every state's value for the top features, coloured by the feature's value; a panel an output (up to 8)."""
    outputs, names = chosen(explanation, "output", output, 8), leading(explanation, top)
    lines = 1 + (len(outputs) > 4 and ax is None)
    columns = -(-len(outputs) // lines)
    figure, axes = panels(
        ax, lines, columns, 2.4 + max(3.4, 1.9 * columns), lines * row_height(len(names)), sharey=True
    )
    shown = _thinned(explanation).sel(feature=names).transpose("feature", "state", ...)
    colours = np.concatenate([relative(row) for row in shown["observation"].values])
    for panel_, name in zip(axes.flat, outputs, strict=False):
        values = shown["shap"].sel(output=name).values
        heights = np.concatenate([row + _swarm(line, np.ptp(values)) for row, line in enumerate(values)])
        panel_.axvline(0, color=GREY, linewidth=0.6, zorder=0)
        dots = panel_.scatter(values.ravel(), heights, c=colours, cmap=VALUE, vmin=0, vmax=1, **DOTS)
        panel_.set(title=literal(name), xlabel="SHAP value")
        panel_.xaxis.set_major_locator(MaxNLocator(4))
        panel_.tick_params(axis="y", length=0)
    for spare in axes.flat[len(outputs) :]:
        spare.set_axis_off()
    label_rows(axes[0, 0], names)
    figure.colorbar(dots, ax=axes, label="value of the feature", aspect=40).set_ticks([0, 1], labels=["low", "high"])
    return figure


def _swarm(values: np.ndarray, span: float) -> np.ndarray:
    """Offsets that spread the points of each narrow bin above and below the row."""
    bins = np.round(60 * values / (span or 1)).astype(int)
    order = np.argsort(bins, kind="stable")
    place = np.empty(len(values), int)
    place[order] = np.arange(len(values)) - np.searchsorted(bins[order], bins[order])
    offsets = (place + 1) // 2 * (1 - 2 * (place % 2))
    return 0.4 * offsets / max(offsets.max(), 4)


@themed("explain")
def dependence(explanation: xr.Dataset, *, feature: Any = None, output: Any = None, ax: Any = None) -> Figure:
    """SHAP value against the feature's value; by default for the top 4 features and the first 3 outputs."""
    names = leading(explanation, 4) if feature is None else chosen(explanation, "feature", feature, 4)
    outputs, shown = chosen(explanation, "output", output, 3), _thinned(explanation)
    figure, axes = panels(
        ax, len(outputs), len(names), 1.2 + 2 * len(names), 0.7 + 1.6 * len(outputs), sharex="col", sharey="row"
    )
    for (row, column), panel_ in np.ndenumerate(axes):
        cell = shown.sel(feature=names[column], output=outputs[row])
        x, y, half = cell["observation"].values, cell["shap"].values, 1.96 * cell["stderr"].values
        panel_.axhline(0, color=GREY, linewidth=0.6, zorder=0)
        gaps = np.full(len(x), np.nan)
        panel_.plot(
            np.c_[x, x, gaps].ravel(),
            np.c_[y - half, y + half, gaps].ravel(),
            color=BLUE,
            alpha=0.2,
            linewidth=0.6,
            rasterized=True,
        )
        panel_.scatter(x, y, color=BLUE, alpha=0.6, **DOTS)
        axes[-1, column].set_xlabel(literal(names[column]))
        axes[row, 0].set_ylabel(f"SHAP value for\n{literal(outputs[row], 22)}")
    return figure


@themed("explain")
def waterfall(
    explanation: xr.Dataset, *, state: int | None = None, output: Any = 0, top: int = 12, ax: Axes | None = None
) -> Axes:
    """One decision: from the background's mean output, feature by feature, to the output in this state."""
    cell = explanation.sel(
        output=chosen(explanation, "output", output, 1)[0], state=chosen(explanation, "state", state, 1)[0]
    )
    cell = cell.sortby(-abs(cell["shap"]))
    shown = cell.isel(feature=slice(top))
    values, errors = shown["shap"].values, 1.96 * shown["stderr"].values
    names = [
        f"{literal(name, 22)} = {x:.3g}".replace(r"\$", "$")
        for name, x in zip(shown["feature"].values, shown["observation"].values, strict=True)
    ]
    if (others := cell.sizes["feature"] - top) > 0:
        values, errors = np.append(values, cell["shap"][top:].sum()), np.append(errors, np.nan)
        names.append(f"{others} others")
    base, prediction = float(cell["base"]), float(cell["prediction"])
    ends = base + values.cumsum()
    ax = panel(ax, 6.4, row_height(len(names)) + 0.4)
    ax.use_sticky_edges = False
    ax.barh(
        range(len(names)),
        values,
        0.68,
        ends - values,
        color=np.where(values > 0, RED, BLUE),
        xerr=errors,
        error_kw={"elinewidth": 1},
    )
    for row, value in enumerate(values):
        ax.text(1.01, row, f"{value:+.3g}", transform=ax.get_yaxis_transform(), va="center", fontsize=8)
    ax.axvline(base, color=GREY, linestyle="--", linewidth=1, label=f"background mean {base:.3g}")
    ax.axvline(prediction, color="black", linewidth=1, label=f"this state {prediction:.3g}")
    label_rows(ax, names)
    ax.set_xlabel(literal(cell["output"].item()))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return ax
