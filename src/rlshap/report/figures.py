"""Saving a page's figures, on several cores if they are many."""

import base64
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlshap.errors import RlshapError, RlshapWarning
from rlshap.execution.parallel import run_tasks
from rlshap.execution.resources import Arrays, resources, using
from rlshap.plots.theme import detached
from rlshap.report.parts import Exhibit
from rlshap.runs.files import replacing, write_csv

DPI = 150
SCREEN_DPI = 104
FEW = 6  # figures, which take no longer than starting workers does
SECONDS_PER_FIGURE = 1


class Picture(NamedTuple):
    """A figure for the page, as base 64 with its size in pixels. One that could not be drawn has only an `error`."""

    png: str = ""
    size: tuple[int, ...] = ()
    error: str = ""


def save_figure(drawn: Any, stem: Path) -> None:
    """Save a Figure, or the figure of an Axes, as PNG and PDF."""
    figure = drawn.figure
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name may be in a script that the font lacks
        for suffix, metadata in ((".png", None), (".pdf", {"CreationDate": None})):
            with replacing(stem.with_suffix(suffix)) as scratch:
                figure.savefig(scratch, dpi=DPI, metadata=metadata)
            figure.set_layout_engine(None)  # the second file takes the layout of the first


@dataclass(frozen=True)
class Drawing:
    exhibit: Exhibit
    stem: Path

    def __str__(self) -> str:
        return f"the figure {self.exhibit.name}"

    def save(self) -> Arrays:
        """One figure that cannot be drawn does not cost the page. A file that cannot be written does."""
        write_csv(self.stem.with_suffix(".csv"), self.exhibit.table())
        with detached(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            try:
                drawn: Any = self.exhibit.draw()
                save_figure(drawn, self.stem)
            except RlshapError:
                raise
            except Exception as error:
                return {"error": np.array(f"{type(error).__name__}: {error}")}
        return {"size": np.round(SCREEN_DPI * drawn.figure.get_size_inches()).astype(int)}

    def picture(self, saved: Arrays) -> Picture:
        if "error" in saved:
            message = f"The figure {self.exhibit.name} could not be drawn ({saved['error']})."
            warnings.warn(message, RlshapWarning, stacklevel=2)
            return Picture(error=message)
        return Picture(
            base64.b64encode(self.stem.with_suffix(".png").read_bytes()).decode(), tuple(saved["size"].tolist())
        )


def save_exhibits(exhibits: list[Exhibit], folder: Path, *, use_workers: bool) -> dict[str, Picture]:
    drawings = [Drawing(exhibit, folder.absolute() / exhibit.name) for exhibit in exhibits]
    workers = resources().workers if use_workers and len(drawings) > FEW else 1
    with using(cluster=None, store=None, workers=workers):  # a cluster's workers could not write to this folder
        seconds = SECONDS_PER_FIGURE * len(drawings)
        saved = run_tasks(Drawing.save, drawings, label="Drawing figures", identity=None, expected_seconds=seconds)
    return {drawing.exhibit.name: drawing.picture(result) for drawing, result in zip(drawings, saved, strict=True)}
