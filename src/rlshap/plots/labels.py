"""Placing the names of scattered points so that they cover neither each other nor a point."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from rlshap.plots.theme import literal

FONT = 7.5


def label_points(ax: Axes, x: np.ndarray, y: np.ndarray, names: list[str]) -> None:
    """Each name takes the nearest free place. Call it last: it lays the figure out to know the room."""
    figure = ax.figure.figure  # the whole figure, also of a subfigure
    figure.draw_without_rendering()  # type: ignore[union-attr]
    to_points = 72 / ax.figure.dpi
    points, frame = ax.transData.transform(np.c_[x, y]) * to_points, ax.bbox.get_points() * to_points
    taken = np.c_[points, np.full((len(points), 2), 3.5)]  # centre and half size of each box
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    directions = np.tile(np.c_[np.cos(angles), np.sin(angles)], (14, 1))
    reach = np.repeat(4 + 8 * np.arange(14), len(angles))[:, None]
    for point, anchor, name in zip(points, zip(x, y, strict=True), names, strict=True):
        text = literal(name, 20)
        half = np.array([0.3 * FONT * len(text) + 1, 0.62 * FONT])
        centres = point + directions * reach + half * (directions * 2.5).clip(-1, 1)
        clashes = (np.abs(centres[:, None] - taken[:, :2]) < half + taken[:, 2:]).all(2).sum(1)
        outside = ((centres - half < frame[0]) | (centres + half > frame[1])).any(1)
        best = int((clashes + 10 * outside).argmin())
        taken = np.vstack([taken, [*centres[best], *half]])
        leader = (
            {"arrowstyle": "-", "color": "#999999", "linewidth": 0.5, "shrinkA": 0, "shrinkB": 3}
            if reach[best, 0] > 4
            else None
        )
        offset = tuple(centres[best] - point)
        ax.annotate(
            text,
            anchor,
            offset,
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=FONT,
            path_effects=[withStroke(linewidth=2, foreground="white")],
            arrowprops=leader,
        ).set_in_layout(False)
