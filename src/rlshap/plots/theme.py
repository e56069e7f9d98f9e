"""One look for all figures, safe for colour-blind readers, and the helpers that they share."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from rlshap.errors import RlshapError, check_count
from rlshap.results import result_of

# Okabe and Ito's palette
BLUE, ORANGE, GREEN, RED, PINK, SKY, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#777777"
SERIES = (BLUE, ORANGE, GREEN, PINK, SKY, RED)
MARKERS = "os^Dv<"
SIGN = LinearSegmentedColormap.from_list("sign", ["#003f66", BLUE, "#f7f7f7", RED, "#7a3500"])  # of a SHAP value
VALUE = "viridis"  # of a feature
TOP = 27
STYLE: Any = {
    "font.family": "DejaVu Sans",
    "font.size": 9,
    "text.usetex": False,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#555555",
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "pdf.fonttype": 42,
}
Drawing = TypeVar("Drawing", bound=Callable[..., Any])
_detached: ContextVar[bool] = ContextVar("figures are made without pyplot", default=False)


def themed(maker: str | None = None) -> Callable[[Drawing], Drawing]:
    """Draw in the theme. The first argument must be a result of `rlshap.<maker>`."""

    def decorate(draw: Any) -> Any:
        @functools.wraps(draw)
        def drawing(*arguments: Any, **options: Any) -> Any:
            check_count("top", options.get("top", 1))
            if maker and arguments:
                arguments = (result_of(maker, arguments[0]), *arguments[1:])
            with matplotlib.rc_context(STYLE):
                return draw(*arguments, **options)

        return drawing

    return decorate


@contextmanager
def detached() -> Iterator[None]:
    """Figures made in this block open no window and are not kept by pyplot."""
    token = _detached.set(True)
    try:
        with matplotlib.rc_context(STYLE):
            yield
    finally:
        _detached.reset(token)


def new_figure(width: float, height: float) -> Figure:
    if _detached.get():
        return Figure((width, height), layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained")


def panel(ax: Axes | None, width: float, height: float) -> Axes:
    return ax if ax is not None else new_figure(width, height).subplots()


def panels(ax: Any, rows: int, columns: int, width: float, height: float, **options: Any) -> tuple[Figure, np.ndarray]:
    if ax is None:
        axes = new_figure(width, height).subplots(rows, columns, squeeze=False, **options)
    elif np.size(ax) != rows * columns:
        raise RlshapError(f"This figure has {rows} × {columns} panels, but ax holds {np.size(ax)}. Pass that many.")
    else:
        axes = np.reshape(np.asarray(ax, object), (rows, columns))
    return axes[0, 0].figure, axes


def literal(name: object, most: int = 30) -> str:
    """A user's text as a label: shortened, and never taken for mathematics."""
    text = " ".join(str(name).split())
    return (text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}").replace("$", r"\$")


def label_rows(ax: Axes, names: Sequence[object] | np.ndarray) -> None:
    ax.set_yticks(range(len(names)), [literal(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def rank_span(best: int, worst: int) -> str:
    return str(best) if best == worst else f"{best}–{worst}"


def row_height(rows: int) -> float:
    return 1.0 + 0.22 * rows


def leading(values: xr.Dataset, top: int) -> list[str]:
    """The `top` features with the largest values in an explanation."""
    size = abs(values["shap"] / values.get("unit", 1)).mean([dim for dim in values["shap"].dims if dim != "feature"])
    return size.sortby(-size)["feature"].values[:top].tolist()


def chosen(dataset: xr.Dataset, dim: str, wanted: Any, most: int) -> list[str]:
    """Labels along a dimension, from names or positions; by default the first `most`."""
    labels = dataset[dim].values.tolist()
    if wanted is None:
        return labels[:most]
    found: list[Any] = []
    for item in [wanted] if isinstance(wanted, str | int | np.integer) else wanted:
        if item not in labels and (
            dim == "state" or not isinstance(item, int | np.integer) or not 0 <= item < len(labels)
        ):
            raise RlshapError(f"There is no {dim} {item!r}. Give one of: {', '.join(map(str, labels[:30]))}.")
        found.append(item if item in labels else labels[item])
    return found


def relative(values: np.ndarray) -> np.ndarray:
    """A feature's values from 0 (low) to 1 (high), for colouring."""
    low, high = np.quantile(values, [0.02, 0.98])
    low, high = (low, high) if high > low else (values.min(), values.max())
    return ((values - low) / (high - low)).clip(0, 1) if high > low else np.full(len(values), 0.5)


def whiskers(dataset: xr.Dataset, middle: str, low: str, high: str) -> np.ndarray:
    return np.nan_to_num([dataset[middle] - dataset[low], dataset[high] - dataset[middle]]).clip(0)
