"""What a page is made of, and how a study is declared for the report."""

from __future__ import annotations  # so that inspect.signature works without the imports for type checking

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import xarray as xr

from rlshap.runs.folder import Run

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SALIENCY_FILM = "videos/saliency.mp4"  # in a run folder

Table = list[list[str]]
"""Rows of cells. The first row is the header."""


class Link(str):
    """A cell that links to a page, or plays a film. `href` is relative to the page's folder."""

    href: str
    is_film: bool

    @classmethod
    def to(cls, text: str, href: str, *, is_film: bool = False) -> Link:
        link = cls(text)
        link.href = href
        link.is_film = is_film
        return link


def film_cell(path: str) -> Link:
    return Link.to("play", path, is_film=True)


def listed_film(run: Run, key: str) -> str:
    """The film that the run lists under this key, or an empty cell."""
    path = run.info.get("films", {}).get(key)
    return film_cell(path) if path in films_of(run) else ""


def films_of(run: Run) -> list[str]:
    """Only these may go into the page, whatever run.json names."""
    paths = (run.folder / "videos").glob("*.mp4")
    return sorted(f"videos/{path.name}" for path in paths if path.resolve().is_relative_to(run.folder.resolve()))


def without_empty_columns(table: Table) -> Table:
    kept = [column for column in range(len(table[0])) if any(row[column] for row in table[1:])]
    return [[row[column] for column in kept] for row in table]


@dataclass(frozen=True)
class Exhibit:
    """A figure, which is saved as figures/`name`.pdf and .png, with `data` as .csv.

    rlshap's own plots know their data. A folded figure starts hidden. The first that `is_key` goes to the top of the
    page. Those that are slow to draw are begun first, so that the cores finish together.
    """

    name: str
    caption: str
    draw: Callable[[], Axes | Figure]
    data: xr.Dataset | None = None
    folded: bool = False
    is_key: bool = False
    is_slow: bool = False


@dataclass(frozen=True)
class Section:
    """A question, its answer, and the figures and the table that show it. `key` is its anchor in the page.

    The table starts hidden if there are figures. The two flags change that. `findings` are listed after the answer.
    `explored` names a timeline of the run, which gets an explorer here.
    """

    key: str
    question: str
    answer: str
    exhibits: list[Exhibit] = field(default_factory=list)
    table: Table = field(default_factory=list)
    table_first: bool = False
    table_folded: bool = False
    findings: list[str] = field(default_factory=list)
    explored: str | None = None


class Answer(NamedTuple):
    """To one of the questions at the top of the page."""

    question: str
    text: str


@dataclass(frozen=True)
class Chapter:
    """How the study called `result` is reported, in runs that have it."""

    result: str
    section: Callable[[Run], Section | None] | None = None
    findings: Callable[[Run], list[str]] = lambda run: []
    """Sentences for the top of the page, below the answers, and for the terminal."""
    methods: Callable[[Run], list[str]] = lambda run: []
    """Sentences for the methods section of a paper."""
    table_along: str | tuple[str, ...] | None = None
    """The variables that have just this dimension, or these, are written to `result`.csv."""
    answers: Callable[[Run], list[Answer]] = lambda run: []
    """Of several answers to one question, that of the first chapter is shown."""


def columns_along(dataset: xr.Dataset, dim: str | tuple[str, ...]) -> xr.Dataset:
    dims = (dim,) if isinstance(dim, str) else dim
    return dataset[[name for name in dataset if dataset[name].dims == dims]]


def records(dataset: xr.Dataset, dim: str | tuple[str, ...]) -> list[Any]:
    """One dictionary per label of the dimension, with the variables that have only this dimension."""
    return columns_along(dataset, dim).to_dataframe().reset_index().to_dict("records")


def first_varying_output(values: xr.Dataset) -> int:
    """For a figure of a single output, which would be empty if that were constant."""
    return int((values["scale"].values > 0).argmax())


def of_first_outputs(values: xr.Dataset, shown: int) -> str:
    """A remark for the caption of a figure that leaves some outputs out."""
    if values.sizes["output"] <= shown:
        return ""
    first = "first" if shown == 1 else f"first {shown}"
    return f" The figure shows the {first} of {values.sizes['output']} outputs."
