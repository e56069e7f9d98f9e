"""Features in rows, with intervals."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlshap.phrases import rank_span
from rlshap.plots.room import few
from rlshap.plots.theme import (
    BARS,
    BLUE,
    GREEN,
    GREY,
    MARKERS,
    RED,
    TOP,
    Grid,
    label_rows,
    legend_above,
    literal,
    panel,
    panels,
    record_table,
    row_height,
    series_colours,
    themed,
    whiskers,
)
from rlshap.results import flagged
from rlshap.studies.closed_loop.agreement import agreement

MOST_NUMBERED_OUTPUTS = 10


def _unit(ranking: xr.Dataset) -> str:
    return "units of the outputs" if ranking.attrs.get("unit_note") else "standard deviations of the outputs"


def _mark_constant(ax: Axes, shown: xr.Dataset) -> None:
    """An empty bar must not be read as "this feature does not matter"."""
    for row in np.flatnonzero(np.isin(shown["feature"].values, flagged(shown, "constant"))).tolist():
        ax.text(0, row, " never varied, so not tested", va="center", fontsize="small", color=GREY, style="italic")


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
    ranks = map(rank_span, shown["best_rank"].values, shown["worst_rank"].values, strict=True)
    constant = flagged(shown, "constant")
    column = ["rank", *("" if name in constant else rank for name, rank in zip(names, ranks, strict=True))]
    for row, text in enumerate(column, start=-1):
        ax.text(1.01, row, text, transform=ax.get_yaxis_transform(), va="center", fontsize="small", color="#444444")
    table = shown[["importance", "low", "high", "best_rank", "worst_rank"]].reset_coords(drop=True).to_dataframe()
    if n_others := rest.sizes["feature"]:
        ax.barh(len(names), rest["importance"].mean(), color=GREY, **BARS)
        names.append(f"mean of {n_others} others")
        table.loc[names[-1], "importance"] = float(rest["importance"].mean())
    record_table(ax, table.reset_index())
    label_rows(ax, names)
    ax.set_xlabel(f"importance ({_unit(ranking)})")
    ax.grid(axis="x")
    return ax


@themed("importance")
def output_heatmap(ranking: xr.Dataset, *, top: int = TOP, ax: Axes | None = None) -> Axes:
    """Eq. 3 for each feature and output, in units of that output's σ."""
    table = ranking.sortby("rank").isel(feature=slice(top))["scaled_importance"].transpose("feature", "output")
    n_features, n_outputs = table.shape
    ax = panel(ax, min(9, 3.4 + 0.5 * n_outputs), row_height(n_features) + 0.3)
    image = ax.imshow(table, cmap="Blues", vmin=0, aspect="auto")
    if n_outputs <= few(MOST_NUMBERED_OUTPUTS, 5):
        dark = 0.6 * float(table.max())
        for (row, column), value in np.ndenumerate(table.values):
            colour = "white" if value > dark else "black"
            ax.text(column, row, f"{value:.2f}", ha="center", va="center", fontsize="small", color=colour)
    label_rows(ax, table["feature"].values)
    labels = [literal(name) for name in table["output"].values]
    ax.set_xticks(range(n_outputs), labels, rotation=35, ha="right", rotation_mode="anchor")
    ax.figure.colorbar(image, ax=ax, label="importance", aspect=30)
    record_table(ax, table.to_dataset(name="importance"))
    return ax


@themed("importance")
def rankings(
    ranking: xr.Dataset, blinded: xr.Dataset, returns: xr.Dataset | None = None, *, top: int = TOP, ax: Grid = None
) -> Figure:
    """Importance, the return under blinding and the return's Shapley value, in aligned panels.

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
    figure, (axes,) = panels(
        ax, 1, n_columns, 2 + 3.2 * n_columns - 1.6 * (n_columns - 2), row_height(len(names)) + 0.3, sharey=True
    )

    axes[0].barh(rows, shown["importance"], xerr=whiskers(shown, "importance", "low", "high"), color=BLUE, **BARS)
    axes[0].set_title("What the agent uses", pad=22)
    axes[0].set_xlabel("importance")
    _mark_constant(axes[0], shown)
    table = shown[["importance", "low", "high"]].merge(_blinded_panel(axes[1], found, blinded))

    if returns is not None:
        values = returns.sel(feature=names)
        axes[2].barh(rows, values["shap"], xerr=1.96 * values["stderr"], color=GREEN, **BARS)
        axes[2].set_title("What earns the return", pad=22)
        axes[2].set_xlabel("its part of the return")
        axes[2].axvline(0, color=GREY, linewidth=0.8)
        table = table.assign(return_shap=values["shap"], return_stderr=values["stderr"])

    record_table(figure, table)
    label_rows(axes[0], names)
    for cell in axes:
        cell.tick_params(axis="y", length=0)
        cell.grid(axis="x")
    if left_out:
        axes[0].set_ylabel(f"{len(left_out)} more features are in the table", color=GREY)
    return figure


def _blinded_panel(ax: Axes, found: xr.Dataset, blinded: xr.Dataset) -> xr.Dataset:
    """Draw each feature's mean return under blinding, between the two baselines, and return those numbers."""
    full, random = (float(blinded[f"{name}_return"].mean()) for name in ("full", "random"))
    shown = xr.Dataset(
        {f"blinded_return{end}": random + (full - random) * found[f"kept{end}"] for end in ("_low", "_high")}
    )
    shown = shown.assign(blinded_return=found["mean_return"], critical=found["critical"])
    errors = whiskers(shown, "blinded_return", "blinded_return_low", "blinded_return_high")
    rows = np.arange(found.sizes["feature"])
    for which, colour, marker in ((found["critical"].values, RED, "D"), (~found["critical"].values, BLUE, "o")):
        means = found["mean_return"].values[which]
        ax.errorbar(means, rows[which], xerr=errors[:, which], fmt=marker, color=colour, markersize=4.5, linewidth=1)
    ax.margins(x=0.1)
    are_close = abs(full - random) < 0.2 * np.ptp(ax.get_xlim())
    for value, label, colour, style in (
        (random, "random\nactions", GREY, "--"),
        (full, "nothing\nblinded", GREEN, "-"),
    ):
        ax.axvline(value, color=colour, linestyle=style, linewidth=1)
        side = ("left" if value == max(full, random) else "right") if are_close else "center"
        ax.text(
            value, 1.01, label, transform=ax.get_xaxis_transform(), ha=side, va="bottom", fontsize="small", color=colour
        )
    ax.set_xlabel("return with that feature blinded")
    ax.set_title("What the agent needs", pad=22)
    return shown.assign(full_return=full, random_return=random)


@themed("compare")
def comparison(compared: xr.Dataset, *, top: int = TOP, ax: Axes | None = None) -> Axes:
    """What `rlshap.compare` returns. Shaded rows are where the agents really differ."""
    shown = compared.sortby(-compared["importance"].max("run")).isel(feature=slice(top))
    n_runs = shown.sizes["run"]
    rows = np.arange(shown.sizes["feature"])
    ax = panel(ax, 7, 1.4 + len(rows) * max(0.24, 0.09 * n_runs))
    handles = []
    colours = series_colours()
    for index in range(n_runs):
        run = shown.isel(run=index)
        cycle, position = divmod(index, len(MARKERS))
        handle = ax.errorbar(
            run["importance"],
            rows + 0.7 * ((index + 0.5) / n_runs - 0.5),
            xerr=whiskers(run, "importance", "low", "high"),
            fmt=MARKERS[position],
            color=colours[(index if len(colours) > len(MARKERS) else position + cycle) % len(colours)],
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
    legend_above(ax, handles, labels, ncols=min(n_runs, 3))
    record_table(ax, shown[["importance", "low", "high", "differs"]])
    return ax
