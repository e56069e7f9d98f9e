"""Saving a page's figures, on several cores if they are many."""

import base64
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlshap.execution.parallel import run_tasks
from rlshap.execution.resources import Arrays, at_home
from rlshap.plots.theme import detached
from rlshap.report.parts import Exhibit
from rlshap.runs.files import replacing, write_csv

DPI = 150
SCREEN_DPI = 104
FEW = 6  # figures, that take no longer than starting workers does


def save_figure(drawn: Any, stem: Path) -> None:
    """As PNG and PDF."""
    figure = drawn.figure
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks
        for suffix, metadata in ((".png", None), (".pdf", {"CreationDate": None})):
            with replacing(stem.with_suffix(suffix)) as scratch:
                figure.savefig(scratch, dpi=DPI, metadata=metadata)
            figure.set_layout_engine(None)  # once is enough


@dataclass(frozen=True)
class Drawing:
    exhibit: Exhibit
    stem: Path

    def __str__(self) -> str:
        return f"the figure {self.exhibit.name}"

    def save(self) -> Arrays:
        with detached(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")
            drawn = self.exhibit.draw()
            save_figure(drawn, self.stem)
        write_csv(self.stem.with_suffix(".csv"), self.exhibit.table())
        return {"size": np.round(SCREEN_DPI * drawn.figure.get_size_inches()).astype(int)}


def save_exhibits(exhibits: list[Exhibit], folder: Path, *, heavy: bool = False) -> dict[str, Any]:
    """Each one's picture in base 64 and its size, by name. `heavy` data is not worth sending to workers."""
    drawings = [Drawing(exhibit, folder.absolute() / exhibit.name) for exhibit in exhibits]
    with at_home(alone=heavy or len(drawings) <= FEW):
        sizes = run_tasks(Drawing.save, drawings, label="Drawing figures", identity=None, long=True)
    return {
        drawing.exhibit.name: {
            "png": base64.b64encode(drawing.stem.with_suffix(".png").read_bytes()).decode(),
            "size": saved["size"].tolist(),
        }
        for drawing, saved in zip(drawings, sizes, strict=True)
    }
