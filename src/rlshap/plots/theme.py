"""One look for all figures, safe for colour-blind readers, and the helpers that they share."""

import functools
import inspect
from annotationlib import Format
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import matplotlib
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from rlshap.errors import RlshapError, check_count, check_positive
from rlshap.plots.room import (
    SMALL_FONT,
    Room,
    characters_that_fit,
    columns_that_fit,
    fit,
    is_in_given_axes,
    is_small,
    present_room,
    room_of,
    rows_that_fit,
    within,
)
from rlshap.results import result_of

# Okabe and Ito's palette
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PINK = "#CC79A7"
SKY = "#56B4E9"
GREY = "#777777"
SERIES = (BLUE, ORANGE, GREEN, PINK, SKY, RED)
MARKERS = "os^Dv<"
SIGN = LinearSegmentedColormap.from_list("sign", ["#003f66", BLUE, "#f7f7f7", RED, "#7a3500"])  # of a Shapley value
VALUE = "viridis"  # of a feature
BARS: dict[str, Any] = {"height": 0.68, "error_kw": {"elinewidth": 1, "capsize": 1.5, "ecolor": "#222222"}}
TOP = 27  # how many features a figure shows by default, which is all of Ant's
FONT_SIZES: Any = {
    "font.size": 9,
    "axes.titlesize": "medium",
    "legend.fontsize": "small",
    "xtick.labelsize": "small",
    "ytick.labelsize": "small",
}
STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#555555",
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "pdf.fonttype": 42,
}
SMALL_SPACING = {
    "legend.columnspacing": 1,
    "legend.handlelength": 1.4,
    "legend.labelspacing": 0.2,
    "legend.borderaxespad": 0.1,
}

type Grid = Axes | Sequence[Axes] | np.ndarray | None
"""The user's own axes for a figure of several panels."""
Selection = str | int | Sequence[str | int] | None
"""Names or positions along one dimension."""
_detached: ContextVar[bool] = ContextVar("figures are made without pyplot", default=False)
_tables: WeakKeyDictionary[Any, xr.Dataset | pd.DataFrame] = WeakKeyDictionary()


def themed[Drawing: Callable[..., Any]](maker: str | None = None) -> Callable[[Drawing], Drawing]:
    """Draw in the theme. The first argument must be a result of `rlshap.<maker>`.

    This adds the option `size`, and lowers the default of `top` to the rows that fit.
    """

    def decorate(draw: Any) -> Any:
        signature = inspect.signature(draw, annotation_format=Format.FORWARDREF)
        usual_top = getattr(signature.parameters.get("top"), "default", None)  # None if each row is a panel

        @functools.wraps(draw)
        def drawing(*arguments: Any, size: tuple[float, float] | None = None, **options: Any) -> Any:
            check_count("top", 1 if options.get("top") is None else options["top"])
            if maker and arguments:
                arguments = (result_of(maker, arguments[0]), *arguments[1:])
            if options.get("ax") is None and not _detached.get():
                _start_backend()
            with within(_room(size, options.get("ax"))), matplotlib.rc_context(_style()):
                if usual_top and options.get("top") is None:
                    options["top"] = rows_that_fit(usual_top)
                drawn = draw(*arguments, **options)
                if is_small():
                    fit(drawn, options.get("ax"))
                return drawn

        size = inspect.Parameter("size", inspect.Parameter.KEYWORD_ONLY, default=None)
        drawing.__signature__ = signature.replace(parameters=[*signature.parameters.values(), size])  # type: ignore[attr-defined]
        return drawing

    return decorate


def _start_backend() -> None:
    """A notebook's backend makes pyplot interactive when it starts. Within the theme, that would be undone."""
    from matplotlib import pyplot

    pyplot.draw_if_interactive()


def _is_users(key: Any) -> bool:
    """Whether the user has set this entry of rcParams. A report looks the same whatever they have set."""
    return not _detached.get() and matplotlib.rcParams[key] != matplotlib.rcParamsDefault[key]


def _room(size: tuple[float, float] | None, ax: Grid) -> Room | None:
    if size is None:
        own = Room(*matplotlib.rcParams["figure.figsize"]) if _is_users("figure.figsize") else None
        return own if ax is None else room_of(ax)
    if ax is not None or np.shape(size) != (2,):
        raise RlshapError("size is the width and the height of a new figure in inches. Give two numbers, or give ax.")
    for length in size:
        check_positive("size", length)
    return Room(*size)


def _style() -> Any:
    """The theme, without what the user has set. Text is never given to TeX, which would read names as its code."""
    style = {} if _is_users("font.size") else FONT_SIZES | ({"font.size": SMALL_FONT} if is_small() else {})
    style = {key: value for key, value in (STYLE | style).items() if not _is_users(key)}
    return style | {"text.usetex": False} | (SMALL_SPACING if is_small() else {})


def series_colours() -> Sequence[str]:
    cycle = matplotlib.rcParams["axes.prop_cycle"].by_key()
    return cycle["color"] if _is_users("axes.prop_cycle") and "color" in cycle else SERIES


def legend_above(ax: Axes, *entries: Any, ncols: int) -> None:
    """`entries` are the handles and labels, if not the axes' own. A small figure gives the legend all its width."""
    handles, labels = entries or ax.get_legend_handles_labels()
    if is_small() and not is_in_given_axes():
        figure_legend(ax.figure, handles, labels, ncols=ncols)
    else:
        ncols = columns_that_fit(labels, ncols)
        ax.legend(handles, labels, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=ncols, columnspacing=1)


def figure_legend(figure: Any, handles: Sequence[Any], labels: list[str], *, ncols: int, **options: Any) -> None:
    """Above all panels. Matplotlib makes room for it only in a figure with the constrained layout."""
    is_constrained = isinstance(figure.figure.get_layout_engine(), ConstrainedLayoutEngine)
    place = "outside upper center" if is_constrained else "upper center"
    figure.legend(handles, labels, loc=place, ncols=columns_that_fit(labels, ncols), **options)


@contextmanager
def detached() -> Iterator[None]:
    """Figures made in this block open no window and are not kept by pyplot."""
    token = _detached.set(True)
    try:
        with matplotlib.rc_context({**FONT_SIZES, **STYLE, "font.family": "DejaVu Sans", "text.usetex": False}):
            yield
    finally:
        _detached.reset(token)


def record_table(drawn: Axes | Figure, shown: xr.Dataset | pd.DataFrame) -> None:
    """Keep the numbers that a figure shows, for its CSV file. Each function selects them once, for both uses."""
    _tables[drawn] = shown


def table_of(drawn: Axes | Figure) -> xr.Dataset | pd.DataFrame | None:
    return _tables.get(drawn)


class NotebookFigure(Figure):
    """A notebook shows a cell's last value, and then all figures that pyplot holds. This one is shown only once."""

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        from matplotlib import pyplot

        if "inline" in pyplot.get_backend():
            pyplot.close(self)
        return {}  # so that the usual picture is made


def new_figure(width: float, height: float) -> Figure:
    """It has this size, unless the user has asked for another."""
    if room := present_room():
        width, height = room.width, room.height
    if _detached.get():
        return Figure((width, height), layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained", FigureClass=NotebookFigure)


def panel(ax: Axes | None, width: float, height: float) -> Axes:
    return ax if ax is not None else new_figure(width, height).subplots()


def panels(ax: Grid, rows: int, columns: int, width: float, height: float, **options: Any) -> tuple[Figure, np.ndarray]:
    if ax is None:
        figure = new_figure(width, height)
        return figure, figure.subplots(rows, columns, squeeze=False, **options)
    axes = np.asarray(ax, object)
    if axes.size != rows * columns:
        raise RlshapError(f"This figure has {rows} × {columns} panels, but ax holds {axes.size}. Pass that many.")
    return axes.flat[0].figure, axes.reshape(rows, columns)


def shortened(name: object, most: int) -> str:
    text = " ".join(str(name).split())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def literal(name: object, most: int = 30) -> str:
    """A user's text as a label: shortened, and never taken for mathematics."""
    return shortened(name, characters_that_fit(most)).replace("$", r"\$")


def label_rows(ax: Axes, names: Sequence[object] | np.ndarray, most: int = 30) -> None:
    ax.set_yticks(range(len(names)), [literal(name, most) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def row_height(rows: int) -> float:
    return 1.0 + 0.22 * rows


def leading(values: xr.Dataset, top: int) -> list[str]:
    """The `top` features with the largest values in an explanation."""
    size = abs(values["shap"] / values.get("unit", 1)).mean([dim for dim in values["shap"].dims if dim != "feature"])
    return size.sortby(-size)["feature"].values[:top].tolist()


def chosen(dataset: xr.Dataset, dim: str, wanted: Selection, most: int) -> list[Any]:
    """Labels along a dimension, from names or positions; by default the first `most`."""
    labels = dataset[dim].values.tolist()
    if wanted is None:
        return labels[:most]
    found = []
    for item in np.ravel(np.array(wanted, object)):
        is_position = dim != "state" and isinstance(item, int | np.integer) and 0 <= item < len(labels)
        if item not in labels and not is_position:
            raise RlshapError(f"There is no {dim} {item!r}. Give one of: {', '.join(map(str, labels[:30]))}.")
        found.append(item if item in labels else labels[item])
    if not found:
        raise RlshapError(f"No {dim} was chosen. Give at least one.")
    return found


def one_chosen(dataset: xr.Dataset, dim: str, wanted: Selection) -> Any:
    first, *others = chosen(dataset, dim, wanted, 1)
    if others:
        raise RlshapError(f"This figure shows one {dim}, but {1 + len(others)} were given. Draw one figure for each.")
    return first


def relative(values: np.ndarray) -> np.ndarray:
    """A feature's values from 0 (low) to 1 (high), for colouring."""
    low, high = np.quantile(values, [0.02, 0.98])
    if low == high:
        low, high = np.quantile(values, [0, 1])
    if low == high:
        return np.full(len(values), 0.5)
    return ((values - low) / (high - low)).clip(0, 1)


def whiskers(dataset: xr.Dataset, middle: str, low: str, high: str) -> np.ndarray:
    return np.nan_to_num([dataset[middle] - dataset[low], dataset[high] - dataset[middle]]).clip(0)
