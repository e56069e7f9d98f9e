"""Saving a page's figures, on several cores if they are many."""

import base64
import gzip
import importlib
import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from PIL import Image

from rlshap import plots
from rlshap.errors import RlshapError, RlshapWarning
from rlshap.execution.imports import import_for_good
from rlshap.execution.parallel import run_tasks
from rlshap.execution.resources import Arrays, resources, using
from rlshap.execution.stand_in import stand_in
from rlshap.execution.workers import pool
from rlshap.report.parts import Exhibit
from rlshap.runs.files import replacing, write_bytes, write_csv

NEARLY_WHITE = 250
CSV_DIGITS = 5
MOST_CELLS = 200_000  # of the table of an extension's figure; rlshap's own figures show fewer
DPI = 150
SCREEN_DPI = 104
FEW = 6  # figures, which take no longer than starting workers does
SECONDS_PER_FIGURE = 1
LAYOUT_TABLES = ("GDEF", "GPOS", "GSUB", "MATH", "kern")


class Picture(NamedTuple):
    """A figure for the page, with its size in pixels. One that could not be drawn has only an `error`.

    The files are in base 64, and the `pdf` and the `csv` are compressed with gzip.
    """

    png: str = ""
    pdf: str = ""
    csv: str = ""
    size: tuple[int, ...] = ()
    error: str = ""


def save_figure(drawn: Any, stem: Path) -> Image.Image:
    """Save a Figure, or the figure of an Axes, as PNG and PDF, and return the pixels."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name may be in a script that the font lacks
        image, pdf = _rendered(drawn.figure)
    with replacing(stem.with_suffix(".png")) as scratch:
        image.save(scratch, dpi=(DPI, DPI))
    write_bytes(stem.with_suffix(".pdf"), pdf)
    return image


def _rendered(figure: Any) -> tuple[Image.Image, bytes]:
    """The pixels and the PDF. One canvas serves the layout and the pixels, so that each text is measured once."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    figure.set_dpi(DPI)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    figure.set_layout_engine(None)  # or savefig would draw once more, only for the layout
    pdf = io.BytesIO()
    with _fonts_without_layout_tables():
        figure.savefig(pdf, format="pdf", dpi=DPI, metadata={"CreationDate": None})
    return image, pdf.getvalue()


@contextmanager
def _fonts_without_layout_tables() -> Iterator[None]:
    """A PDF places each glyph itself. Yet matplotlib embeds a font's rules for that, in a sixth of a figure's time."""
    from fontTools import subset

    load_whole_font = subset.load_font

    def load_font(*arguments: Any, **options: Any) -> Any:
        font = load_whole_font(*arguments, **options)
        for table in set(LAYOUT_TABLES) & set(font.keys()):
            del font[table]  # fontTools would parse a table even if it were told to drop it
        return font

    subset.load_font = load_font
    try:
        yield
    finally:
        subset.load_font = load_whole_font


@dataclass(frozen=True)
class Drawing:
    exhibit: Exhibit
    stem: Path

    def __str__(self) -> str:
        return f"the figure {self.exhibit.name}"

    def save(self) -> Arrays:
        """One figure that cannot be drawn does not cost the page. A file that cannot be written does."""
        with plots.theme.detached(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            try:
                drawn: Any = self.exhibit.draw()
                image = save_figure(drawn, self.stem)
                data = plots.theme.table_of(drawn) if self.exhibit.data is None else self.exhibit.data
                write_csv(self.stem.with_suffix(".csv"), _as_table(data), digits=CSV_DIGITS)
            except RlshapError:
                raise
            except Exception as error:
                return {"error": np.array(f"{type(error).__name__}: {error}")}
        size = np.round(SCREEN_DPI * drawn.figure.get_size_inches()).astype(int)
        return {"size": size, "png": np.frombuffer(_with_palette(image), np.uint8)}

    def picture(self, saved: Arrays) -> Picture:
        if "error" in saved:
            message = f"The figure {self.exhibit.name} could not be drawn ({saved['error']})."
            warnings.warn(message, RlshapWarning, stacklevel=2)
            return Picture(error=message)
        pdf, csv = (
            gzip.compress(self.stem.with_suffix(suffix).read_bytes(), 6, mtime=0) for suffix in (".pdf", ".csv")
        )
        png, pdf, csv = (base64.b64encode(content) for content in (saved["png"].tobytes(), pdf, csv))
        return Picture(png.decode(), pdf.decode(), csv.decode(), tuple(saved["size"].tolist()))


def rehearse() -> None:
    """Draw a figure for nobody, so that a new worker has its modules and fonts when the real ones come."""
    importlib.import_module("rlshap.report.page")
    for name in dir(plots):
        getattr(plots, name)
    with plots.theme.detached():
        figure = plots.theme.new_figure(1, 1)
        figure.text(0, 0, "θ = 1")
        _rendered(figure)
    xr.Dataset({"x": ("row", np.zeros(1))}).to_dataframe().to_csv()


def _as_table(data: xr.Dataset | pd.DataFrame | None) -> pd.DataFrame:
    if not isinstance(data, xr.Dataset):
        return pd.DataFrame(data)
    data = data.reset_coords(drop=True)
    if "state" in data.dims:
        cells_per_state = math.prod(data.sizes.values()) // data.sizes["state"]
        data = data.isel(state=slice(max(1, MOST_CELLS // cells_per_state)))
    return data.to_dataframe().reset_index()


def _with_palette(image: Image.Image) -> bytes:
    """With 256 colours a figure looks the same, and takes a third of the bytes."""
    file = io.BytesIO()
    reduced = image.quantize(method=Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
    palette = np.array(reduced.getpalette(), np.uint8).reshape(-1, 3)
    palette[palette.min(1) > NEARLY_WHITE] = 255  # so that the figure has no edge on the page
    reduced.putpalette(palette.tobytes())
    reduced.save(file, "PNG")
    return file.getvalue()


@cache
def _import_for_drawing() -> None:
    """Only once, because `import_for_good` would also keep the remains of earlier figures for good."""
    for module in ("rlshap.plots.theme", "fontTools.subset"):
        import_for_good(module)


def _save_here(drawing: Drawing) -> Arrays:
    _import_for_drawing()
    return drawing.save()


def _save_anywhere(drawing: Drawing) -> Arrays:
    return stand_in.result_of(Drawing.save, drawing) or _save_here(drawing)


def save_exhibits(exhibits: list[Exhibit], folder: Path, *, use_workers: bool) -> dict[str, Picture]:
    slow_first = sorted(exhibits, key=lambda exhibit: not exhibit.is_slow)
    drawings = [Drawing(exhibit, folder.absolute() / exhibit.name) for exhibit in slow_first]
    workers = resources().workers if use_workers and (len(drawings) > FEW or pool.running) else 1
    with using(cluster=None, store=None, workers=workers):  # a cluster's workers could not write to this folder
        seconds = SECONDS_PER_FIGURE * len(drawings)
        save = _save_anywhere if use_workers else _save_here
        saved = run_tasks(
            save, drawings, label="Drawing figures", identity=None, expected_seconds=seconds, takes_part=True
        )
    return {drawing.exhibit.name: drawing.picture(result) for drawing, result in zip(drawings, saved, strict=True)}
