"""Features in rows, with intervals."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlshap.plots.theme import (
    BLUE,
    GREEN,
    GREY,
    MARKERS,
    ORANGE,
    RED,
    SERIES,
    TOP,
    label_rows,
    literal,
    panel,
    panels,
    rank_span,
    row_height,
    themed,
    whiskers,
)
from rlshap.studies.closed_loop.agreement import agreement

BARS: Any = {"height": 0.68, "error_kw": {"elinewidth": 1, "capsize": 1.5, "ecolor": "#222222"}}
IMPORTANCE = "SHAP importance (mean |φ| / σ of the output)"


def _ordered(ranking: xr.Dataset, top: int) -> tuple[xr.Dataset, xr.Dataset]:
    ordered = ranking.sortby("rank")
    return ordered.isel(feature=slice(top)), ordered.isel(feature=slice(top, None))


@themed("importance")
def importance(ranking: xr.Dataset, *, top: int = TOP, ax: Axes | None = None) -> Axes:
    """Eq. 4 with 95% intervals, and on the right the ranks that each feature could have."""
    shown, rest = _ordered(ranking, top)
    names, count = shown["feature"].values.tolist(), shown.sizes["feature"]
    ax = panel(ax, 6.4, row_height(count + 1))
    ax.barh(range(count), shown["importance"], xerr=whiskers(shown, "importance", "low", "high"), color=BLUE, **BARS)
    if others := rest.sizes["feature"]:
        ax.barh(count, rest["importance"].mean(), color=GREY, **BARS)
        names.append(f"mean of {others} others")
    label_rows(ax, names)
    for row, text in enumerate(["rank", *map(rank_span, shown["best_rank"].values, shown["worst_rank"].values)], -1):
        ax.text(1.01, row, text, transform=ax.get_yaxis_transform(), va="center", fontsize=8, color="#444444")
    ax.set_xlabel(IMPORTANCE)
    ax.grid(axis="x")
    return ax


@themed("importance")
def output_heatmap(ranking: xr.Dataset, *, top: int = TOP, ax: Axes | None = None) -> Axes:
    """Eq. 3 for each feature and output, in units of that output's σ."""
    table = _ordered(ranking, top)[0]["scaled_importance"].transpose("feature", "output")
    ax = panel(ax, min(9, 3.4 + 0.5 * table.shape[1]), row_height(len(table)) + 0.3)
    image = ax.imshow(table, cmap="Blues", vmin=0, aspect="auto")
    if table.shape[1] <= 10:
        darkest = float(table.max())
        for (row, column), value in np.ndenumerate(table.values):
            ax.text(
                column,
                row,
                f"{value:.2f}",
                ha="center",
                va="center",
                fontsize=7,
                color="white" if value > 0.6 * darkest else "black",
            )
    label_rows(ax, table["feature"].values)
    ax.set_xticks(
        range(table.shape[1]),
        [literal(name) for name in table["output"].values],
        rotation=35,
        ha="right",
        rotation_mode="anchor",
    )
    ax.figure.colorbar(image, ax=ax, label="mean |φ| / σ", aspect=30)
    return ax


@themed("importance")
def rankings(
    ranking: xr.Dataset, blinded: xr.Dataset, returns: xr.Dataset | None = None, *, top: int = TOP, ax: Any = None
) -> Figure:
    """Importance, loss under blinding and the return's Shapley value in aligned panels.

    Of many features it shows the most important, and the most missed of the rest.
    """
    found = agreement(ranking, blinded)
    ordered = ranking.sel(feature=found["feature"].values).sortby("rank")["feature"].values
    missed = found["kept"].sel(feature=ordered[2 * top // 3 :])
    left_out = set(missed.sortby(missed)["feature"].values[top - 2 * top // 3 :])
    names = [name for name in ordered if name not in left_out]
    rows, shown, found = range(len(names)), ranking.sel(feature=names), found.sel(feature=names)
    columns = 2 + (returns is not None)
    figure, ((first, second, *third),) = panels(
        ax, 1, columns, 1.4 + 2.6 * columns, row_height(len(names)) + 0.3, sharey=True
    )
    first.barh(rows, shown["importance"], xerr=whiskers(shown, "importance", "low", "high"), color=BLUE, **BARS)
    first.set(title="Drives the outputs", xlabel="SHAP importance")
    colours = np.where(found["surprise"], RED, ORANGE)
    second.barh(
        rows,
        100 * (1 - found["kept"]),
        xerr=100 * whiskers(found, "kept", "kept_low", "kept_high")[::-1],
        color=colours,
        **BARS,
    )
    for row in np.flatnonzero(found["surprise"]):
        second.text(1, row, " surprise", va="center", fontsize=7, color="white", weight="bold")
    second.set(title="Is missed when blinded", xlabel="loss of return (% above random)")
    if returns is not None:
        values = returns.sel(feature=names)
        third[0].barh(rows, values["shap"], xerr=1.96 * values["stderr"], color=GREEN, **BARS)
        third[0].set(title="Earns the return", xlabel="Shapley value of the return")
    label_rows(first, names)
    for axes in (first, second, *third):
        axes.axvline(0, color=GREY, linewidth=0.8)
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
    if hidden := len(ordered) - len(names):
        first.set_ylabel(f"{hidden} more features are in the table", color=GREY)
    return figure


@themed("compare")
def comparison(compared: xr.Dataset, *, top: int = TOP, ax: Axes | None = None) -> Axes:
    """What `rlshap.compare` returns. Shaded rows are where the agents really differ."""
    shown = compared.sortby(-compared["importance"].max("run")).isel(feature=slice(top))
    runs, rows = shown.sizes["run"], np.arange(shown.sizes["feature"])
    ax = panel(ax, 7, 1.4 + len(rows) * max(0.24, 0.09 * runs))
    handles = []
    for index in range(runs):
        run, offset = shown.isel(run=index), 0.7 * ((index + 0.5) / runs - 0.5)
        look: Any = {
            "fmt": MARKERS[index % 6],
            "color": SERIES[(index + index // 6) % 6],
            "markersize": 4,
            "elinewidth": 1.2,
        }
        handles.append(
            ax.errorbar(run["importance"], rows + offset, xerr=whiskers(run, "importance", "low", "high"), **look)
        )
    for row in rows[shown["differs"].values]:
        ax.axhspan(row - 0.46, row + 0.46, color="#eeeeee", zorder=0)
    label_rows(ax, shown["feature"].values)
    ax.set_xlim(left=0)
    ax.set_xlabel("share of the total SHAP importance" if "relative" in compared.attrs else IMPORTANCE)
    ax.legend(
        handles,
        [literal(name, 40) for name in shown["run"].values],
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=min(runs, 3),
    )
    return ax
