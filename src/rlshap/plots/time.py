"""Values through an episode: Figure 8 of the paper, shares, and the RL-SHAP diagram."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from rlshap.plots.theme import BLUE, GREY, RED, SIGN, chosen, label_rows, leading, literal, panels, row_height, themed


def _trace(ax: Any, episode: xr.Dataset) -> None:
    ax.plot(episode["time"], episode["prediction"], color="black", linewidth=1.1)
    ax.plot(episode["time"], episode["base"], color=GREY, linestyle="--", linewidth=0.8)
    ax.set_title(literal(episode["output"].item()))
    ax.margins(x=0)


def _row_label(ax: Any, name: str) -> None:
    ax.set_ylabel(literal(name, 22), rotation=0, ha="right", va="center", fontsize=8)


@themed("timeline")
def timeline(episode: xr.Dataset, *, output: Any = None, top: int = 8, steps: int = 100, ax: Any = None) -> Figure:
    """The output, and below it each feature's value with its 95% band (Fig. 8). Dots mark real shifts."""
    episode = episode.isel(state=slice(steps))
    outputs, names = chosen(episode, "output", output, 2), leading(episode, top)
    figure, axes = panels(
        ax, 1 + len(names), len(outputs), 2.6 + 3.1 * len(outputs), 1.4 + 0.62 * len(names), sharex=True
    )
    for column, name in zip(axes.T, outputs, strict=True):
        one, time = episode.sel(output=name), episode["time"].values
        _trace(column[0], one)
        limit = 1.1 * float(abs(one["shap"]).max()) or 1
        for panel_, feature in zip(column[1:], names, strict=True):
            values, half, shift = (one[key].sel(feature=feature).values for key in ("shap", "stderr", "shift"))
            panel_.axhline(0, color=GREY, linewidth=0.5)
            panel_.fill_between(time, values - 1.96 * half, values + 1.96 * half, color=BLUE, alpha=0.3, linewidth=0)
            panel_.plot(time, values, color=BLUE, linewidth=1)
            panel_.plot(time[shift], values[shift], "o", color=RED, markersize=2.5)
            panel_.set_ylim(-limit, limit)
        column[-1].set_xlabel("step")
    for panel_, name in zip(axes[:, 0], ["output", *names], strict=True):
        _row_label(panel_, name)
    return figure


@themed("timeline")
def shares(episode: xr.Dataset, *, output: Any = 0, top: int = 17, steps: int = 100, ax: Any = None) -> Figure:
    """Each feature's signed share of the output's deviation, with its jumps and real shifts marked."""
    one = episode.isel(state=slice(steps)).sel(output=chosen(episode, "output", output, 1)[0])
    names = leading(one, top)
    one = one.sel(feature=names).transpose("feature", "state", ...)
    figure, ((above,), (below,)) = panels(
        ax, 2, 1, 8.4, row_height(len(names)) + 1.1, sharex=True, height_ratios=[1, 0.2 * len(names) + 0.5]
    )
    _trace(above, one)
    image = below.imshow(one["share"], cmap=SIGN, vmin=-1, vmax=1, aspect="auto", interpolation="nearest")
    for marked, marker, label in (
        (one["shift"], "x", "real shift"),
        (one["jump"] & ~one["shift"], ".", "jump that mirrors the output"),
    ):
        below.scatter(*np.nonzero(marked.values)[::-1], marker=marker, s=12, color="black", linewidths=0.7, label=label)
    label_rows(below, names)
    below.set_xlabel("step")
    below.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
    figure.colorbar(image, ax=below, label="share of the deviation")
    return figure


@themed("timeline")
def rl_shap(episode: xr.Dataset, *, output: Any = 0, top: int = 8, steps: int = 100, ax: Any = None) -> Figure:
    """The RL-SHAP diagram (Liessner and others, 2021): each feature's trace, coloured by its SHAP value."""
    one = episode.isel(state=slice(steps)).sel(output=chosen(episode, "output", output, 1)[0])
    names = leading(one, top)
    figure, axes = panels(ax, 1 + len(names), 1, 8.4, 1.4 + 0.62 * len(names), sharex=True)
    _trace(axes[0, 0], one)
    norm = CenteredNorm(0, float(abs(one["shap"]).max()) or 1)
    for panel_, name in zip(axes[1:, 0], names, strict=True):
        points, values = np.c_[one["time"], one["observation"].sel(feature=name)], one["shap"].sel(feature=name).values
        panel_.plot(*points.T, color="#bbbbbb", linewidth=3.6, solid_capstyle="round")
        lines = LineCollection(
            list(np.stack([points[:-1], points[1:]], 1)),
            array=(values[1:] + values[:-1]) / 2,
            cmap=SIGN,
            norm=norm,
            linewidth=2.6,
            capstyle="round",
        )
        panel_.add_collection(lines)
        panel_.margins(x=0, y=0.15)
    for panel_, name in zip(axes[:, 0], ["output", *names], strict=True):
        _row_label(panel_, name)
    axes[-1, 0].set_xlabel("step")
    figure.colorbar(lines, ax=axes, label="SHAP value", aspect=40)
    return figure
