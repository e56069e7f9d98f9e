"""Features in rows, with intervals."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlshap.phrases import rank_span
from rlshap.plots.theme import (
    BLUE,
    GREEN,
    GREY,
    MARKERS,
    ORANGE,
    RED,
    SERIES,
    TOP,
    Grid,
    label_rows,
    literal,
    panel,
    panels,
    row_height,
    themed,
    whiskers,
)
from rlshap.results import flagged
from rlshap.studies.closed_loop.agreement import agreement

BARS: dict[str, Any] = {"height": 0.68, "error_kw": {"elinewidth": 1, "capsize": 1.5, "ecolor": "#222222"}}
MOST_NUMBERED_OUTPUTS = 10


def _unit(ranking: xr.Dataset) -> str:
    return "unit" if ranking.attrs.get("unit_note") else "σ"


def _mark_constant(ax: Axes, shown: xr.Dataset) -> None:
    """An empty bar must not be read as "this feature does not matter"."""
    for row in np.flatnonzero(np.isin(shown["feature"].values, flagged(shown, "constant"))).tolist():
        ax.text(0, row, " never varied, so not tested", va="center", fontsize=7, color=GREY, style="italic")


@themed("importance")
def importance(ranking: xr.Dataset, *, top: int = TOP, ax: Axes | None = None) -> Axes:
    """Eq. 4 with 95% intervals, and on the right the ranks that each feature could have."""
    ordered = ranking.sortby("rank")
    shown = ordered.isel(feature=slice(top))
    rest = ordered.isel(feature=slice(top, None))
    names = shown["feature"].values.tolist()
    ax = panel(ax, 6.4, row_height(len(names) + 1))
    errors = whiskers(shown, "importance", "low", "high")
    ax.barh(range(len(names)), shown["importance"], xerr=errors, color=BLUE, **BARS)
    _mark_constant(ax, shown)
    ranks = map(rank_span, shown["best_rank"].values, shown["worst_rank"].values)
    constant = flagged(shown, "constant")
    column = ["rank", *("" if name in constant else rank for name, rank in zip(names, ranks, strict=True))]
    for row, text in enumerate(column, start=-1):
        ax.text(1.01, row, text, transform=ax.get_yaxis_transform(), va="center", fontsize=8, color="#444444")
    if n_others := rest.sizes["feature"]:
        ax.barh(len(names), rest["importance"].mean(), color=GREY, **BARS)
        names.append(f"mean of {n_others} others")
    label_rows(ax, names)
    ax.set_xlabel(f"importance (mean |Shapley value| / {_unit(ranking)} of the output)")
    ax.grid(axis="x")
    return ax


@themed("importance")
def output_heatmap(ranking: xr.Dataset, *, top: int = TOP, ax: Axes | None = None) -> Axes:
    """Eq. 3 for each feature and output, in units of that output's σ."""
    table = ranking.sortby("rank").isel(feature=slice(top))["scaled_importance"].transpose("feature", "output")
    n_features, n_outputs = table.shape
    ax = panel(ax, min(9, 3.4 + 0.5 * n_outputs), row_height(n_features) + 0.3)
    image = ax.imshow(table, cmap="Blues", vmin=0, aspect="auto")
    if n_outputs <= MOST_NUMBERED_OUTPUTS:
        dark = 0.6 * float(table.max())
        for (row, column), value in np.ndenumerate(table.values):
            colour = "white" if value > dark else "black"
            ax.text(column, row, f"{value:.2f}", ha="center", va="center", fontsize=7, color=colour)
    label_rows(ax, table["feature"].values)
    labels = [literal(name) for name in table["output"].values]
    ax.set_xticks(range(n_outputs), labels, rotation=35, ha="right", rotation_mode="anchor")
    ax.figure.colorbar(image, ax=ax, label=f"mean |Shapley value| / {_unit(ranking)}", aspect=30)
    return ax


@themed("importance")
def rankings(
    ranking: xr.Dataset, blinded: xr.Dataset, returns: xr.Dataset | None = None, *, top: int = TOP, ax: Grid = None
) -> Figure:
    """Importance, the loss under blinding and the return's Shapley value, in aligned panels.

    Of many features it shows the most important ones, and those of the rest whose blinding costs most.
    """
    found = agreement(ranking, blinded)
    ordered = ranking.sel(feature=found["feature"].values).sortby("rank")["feature"].values
    n_by_importance = 2 * top // 3
    kept_by_rest = found["kept"].sel(feature=ordered[n_by_importance:])
    left_out = set(kept_by_rest.sortby(kept_by_rest)["feature"].values[top - n_by_importance :])
    names = [name for name in ordered if name not in left_out]
    rows = range(len(names))
    shown = ranking.sel(feature=names)
    found = found.sel(feature=names)
    n_columns = 2 if returns is None else 3
    figure, (axes,) = panels(ax, 1, n_columns, 1.4 + 2.6 * n_columns, row_height(len(names)) + 0.3, sharey=True)

    axes[0].barh(rows, shown["importance"], xerr=whiskers(shown, "importance", "low", "high"), color=BLUE, **BARS)
    axes[0].set(title="Drives the outputs", xlabel="importance")
    _mark_constant(axes[0], shown)

    loss_errors = 100 * whiskers(found, "kept", "kept_low", "kept_high")[::-1]
    colours = np.where(found["surprise"], RED, ORANGE)
    axes[1].barh(rows, 100 * (1 - found["kept"]), xerr=loss_errors, color=colours, **BARS)
    for row in np.flatnonzero(found["surprise"]):
        axes[1].text(1, row, " surprise", va="center", fontsize=7, color="white", weight="bold")
    axes[1].set(title="Is missed when blinded", xlabel="loss of return (% above random)")

    if returns is not None:
        values = returns.sel(feature=names)
        axes[2].barh(rows, values["shap"], xerr=1.96 * values["stderr"], color=GREEN, **BARS)
        axes[2].set(title="Earns the return", xlabel="Shapley value of the return")

    label_rows(axes[0], names)
    for cell in axes:
        cell.axvline(0, color=GREY, linewidth=0.8)
        cell.tick_params(axis="y", length=0)
        cell.grid(axis="x")
    if left_out:
        axes[0].set_ylabel(f"{len(left_out)} more features are in the table", color=GREY)
    return figure


@themed("compare")
def comparison(compared: xr.Dataset, *, top: int = TOP, ax: Axes | None = None) -> Axes:
    """What `rlshap.compare` returns. Shaded rows are where the agents really differ."""
    shown = compared.sortby(-compared["importance"].max("run")).isel(feature=slice(top))
    n_runs = shown.sizes["run"]
    rows = np.arange(shown.sizes["feature"])
    ax = panel(ax, 7, 1.4 + len(rows) * max(0.24, 0.09 * n_runs))
    handles = []
    for index in range(n_runs):
        run = shown.isel(run=index)
        cycle, position = divmod(index, len(MARKERS))
        handle = ax.errorbar(
            run["importance"],
            rows + 0.7 * ((index + 0.5) / n_runs - 0.5),
            xerr=whiskers(run, "importance", "low", "high"),
            fmt=MARKERS[position],
            color=SERIES[(position + cycle) % len(SERIES)],
            markersize=4,
            elinewidth=1.2,
        )
        handles.append(handle)
    for row in rows[shown["differs"].values]:
        ax.axhspan(row - 0.46, row + 0.46, color="#eeeeee", zorder=0)
    label_rows(ax, shown["feature"].values)
    ax.set_xlim(left=0)
    ax.set_xlabel("share of the total importance" if "relative" in compared.attrs else "importance")
    labels = [literal(name, 40) for name in shown["run"].values]
    ax.legend(handles, labels, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=min(n_runs, 3))
    return ax
