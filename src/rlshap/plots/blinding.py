"""Returns under blinding: Figures 5, 6 and 7 of the paper."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from rlshap.plots.labels import label_points
from rlshap.plots.theme import BLUE, GREEN, GREY, ORANGE, RED, TOP, label_rows, panel, row_height, themed
from rlshap.studies.closed_loop.agreement import agreement

BASELINES = (("full_return", "all features", GREEN, "-."), ("random_return", "random actions", GREY, "--"))


@themed("importance")
def importance_vs_return(
    ranking: xr.Dataset,
    blinded: xr.Dataset,
    *,
    retrained: xr.Dataset | None = None,
    distributions: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Blinded return (mean ± σ) against importance (Fig. 5), with retrained agents (6) or every episode (7)."""
    found, ax = agreement(ranking, blinded), panel(ax, 7, 4.8)
    x, y, names = found["importance"].values, found["mean_return"].values, found["feature"].values
    for key, label, colour, style in BASELINES:
        mean, spread = float(blinded[key].mean()), float(blinded[key].std())
        ax.axhline(mean, color=colour, linestyle=style, linewidth=1, label=label)
        ax.axhspan(mean - spread, mean + spread, color=colour, alpha=0.13, linewidth=0)
    if distributions:
        returns, width = blinded["episode_return"].transpose("feature", "episode").values, (np.ptp(x) or 1) / 25
        if (varied := np.ptp(returns, axis=1) > 0).any():
            for body in ax.violinplot(list(returns[varied]), x[varied], widths=width, showextrema=False)["bodies"]:  # type: ignore[attr-defined]
                body.set(facecolor=BLUE, alpha=0.2)
        ax.scatter(
            x[:, None] + np.linspace(-0.2, 0.2, returns.shape[1]) * width,
            returns,
            s=3,
            color=BLUE,
            alpha=0.5,
            linewidths=0,
        )
    surprise = found["surprise"].values
    for which, marker, colour, label in (
        (~surprise, "o", BLUE, "one feature blinded"),
        (surprise, "D", RED, "surprise"),
    ):
        if which.any():
            bars = ax.errorbar(
                x[which],
                y[which],
                found["return_sd"].values[which],
                fmt=marker,
                color=colour,
                markersize=4.5,
                elinewidth=0.8,
                label=label,
            )
            bars.lines[2][0].set_alpha(0.45)
    if np.isfinite(r := float(found["pearson_r"])):
        ends = np.array([x.min(), x.max()])
        label = f"fit: r = {r:.2f}, R² = {r**2:.2f}".replace("-", "−")
        ax.plot(
            ends,
            float(found["intercept"]) + float(found["slope"]) * ends,
            color=BLUE,
            linestyle="--",
            linewidth=1,
            label=label,
        )
    if retrained is not None:
        again = retrained["episode_return"].reindex(feature=names)
        label = f"retrained without it ({retrained.attrs['algorithm']})"
        ax.errorbar(
            x,
            again.mean("episode"),
            again.std("episode"),
            fmt="^",
            color=ORANGE,
            markersize=5,
            elinewidth=0.8,
            label=label,
        )
        ax.axhline(
            float(retrained["full_return"].mean()),
            color=ORANGE,
            linestyle=":",
            linewidth=1.2,
            label="retrained with all",
        )
    ax.set(xlabel="SHAP importance", ylabel="return (mean ± σ)")
    ax.margins(0.07)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=1)
    named = np.argsort(-np.maximum(x / (x.max() or 1), np.nan_to_num(1 - found["kept"].values)))[
        : TOP if len(x) <= TOP else 12
    ]
    label_points(ax, x[named], y[named], names[named].tolist())
    return ax


@themed("importance")
def return_distributions(ranking: xr.Dataset, blinded: xr.Dataset, *, top: int = TOP, ax: Axes | None = None) -> Axes:
    """Every episode's return, worst condition first. Bimodal conditions are marked."""
    found = agreement(ranking, blinded).sortby("mean_return").isel(feature=slice(top))
    names = found["feature"].values.tolist()
    returns = blinded["episode_return"].sel(feature=names).transpose("feature", "episode").values
    returns = np.vstack([blinded["full_return"].values, returns, blinded["random_return"].values])
    ax, rows = panel(ax, 7, row_height(len(returns)) + 0.2), np.arange(len(returns))
    colours = np.repeat([GREEN, *np.where(found["bimodal"], ORANGE, BLUE), GREY], returns.shape[1])
    ax.scatter(
        returns,
        rows[:, None] + np.linspace(-0.3, 0.3, returns.shape[1]),
        s=6,
        c=colours,
        alpha=0.55,
        linewidths=0,
        rasterized=True,
    )
    ax.scatter(returns.mean(1), rows, marker="|", s=130, color="black", linewidths=1.2)
    for row in np.flatnonzero(found["bimodal"]).tolist():
        ax.text(1.01, row + 1, "bimodal", transform=ax.get_yaxis_transform(), va="center", fontsize=8)
    label_rows(ax, ["nothing blinded", *names, "random actions"])
    ax.set_xlabel("return of each episode, and their mean")
    ax.grid(axis="x")
    return ax
