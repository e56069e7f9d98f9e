"""Results as LaTeX tables."""

import re
import unicodedata

import numpy as np
import xarray as xr

from rlshap.errors import RlshapError, check_count
from rlshap.report.chapters.blinding import BASELINES
from rlshap.report.chapters.importance import NOT_TESTED, ranking_rows
from rlshap.report.chapters.margin_texts import sheet_rows
from rlshap.report.numbers import percent, percent_with_range, with_range
from rlshap.report.parts import Table, without_empty_columns
from rlshap.results import flagged, result_of
from rlshap.studies.closed_loop.agreement import kept_in
from rlshap.studies.statistics import ALPHA, mean_interval

SYMBOLS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after \\, these would be read as its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "−": "$-$",
    "–": "--",
    "±": r"$\pm$",
    "×": r"$\times$",
    "…": r"\dots{}",
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),  # Greek letters that have no command
}
GREEK = re.compile(r"GREEK (SMALL|CAPITAL) LETTER (\w+)")
LONGEST_PLAIN_CELL = 24


def to_latex(result: xr.Dataset, *, top: int | None = None) -> str:
    r"""A table for a paper, with numbers rounded to their errors. It needs `\usepackage{booktabs}`.

    Args:
        result: A ranking from `importance`, the result of `blind`, or the margins from `margins`.
        top: Only so many features, from the most important, the most needed or the most fragile on.
    """
    if top is not None:
        check_count("top", top)
    variables = set(result.data_vars) if isinstance(result, xr.Dataset) else set()
    if "best_rank" in variables:
        header, *rows = ranking_rows(result_of("importance", result))
    elif "margin" in variables:
        header, *rows = sheet_rows(result_of("margins", result))
    elif {"held_at", "full_return"} <= variables:
        header, *rows = _blinding_rows(result_of("blind", result), top)
        top = None  # the baselines stay
    else:
        raise RlshapError("to_latex takes the result of rlshap.importance, rlshap.blind or rlshap.margins.")
    return tabular(without_empty_columns([header, *rows[:top]]))


def _blinding_rows(blinded: xr.Dataset, top: int | None) -> Table:
    shares = dict(zip(blinded["feature"].values, np.transpose(kept_in(blinded)), strict=True))

    def row(label: str, returns: np.ndarray, ended_early: xr.DataArray, kept: str = "") -> list[str]:
        alpha = float(blinded["error_rate"].min()) if "error_rate" in blinded else ALPHA
        return [
            label,
            with_range(*mean_interval(returns[~np.isnan(returns)], alpha)),
            kept,
            percent(ended_early.mean()),
        ]

    table = [["Blinded", "Return (95% interval)", "Lead kept", "Ended early"]]
    for prefix, label in BASELINES.items():
        if f"{prefix}_terminated" in blinded:
            table.append(row(label, blinded[f"{prefix}_return"].values, blinded[f"{prefix}_terminated"]))
    for name in blinded.sortby(blinded["episode_return"].mean("episode"))["feature"].values[:top]:
        returns, ended_early = (blinded[key].sel(feature=name) for key in ("episode_return", "terminated"))
        kept = percent_with_range(*shares[name])
        table.append(
            row(name, returns.values, ended_early, NOT_TESTED if name in flagged(blinded, "constant") else kept)
        )
    return table


def tabular(table: Table) -> str:
    header, *rows = (" & ".join(map(_cell, row)) + r" \\" for row in table)
    lines = [rf"\begin{{tabular}}{{{'l' * len(table[0])}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def _cell(text: str) -> str:
    """A long cell is broken before its bracket or after its semicolon, so that the table fits a page."""
    text = " ".join(text.split())
    parts = re.split(r" (?=\()|(?<=;) | (?=up to)", text) if len(text) > LONGEST_PLAIN_CELL else [text]
    if len(parts) == 1:
        return escaped(text)
    return r"\begin{tabular}[t]{@{}l@{}}" + r" \\ ".join(map(escaped, parts)) + r"\end{tabular}"


def escaped(text: str) -> str:
    return "".join(SYMBOLS.get(character) or _greek(character) or character for character in text)


def _greek(character: str) -> str | None:
    if not (match := GREEK.fullmatch(unicodedata.name(character, ""))):
        return None
    name = match[2].lower().replace("lamda", "lambda")
    return rf"$\{name.title() if match[1] == 'CAPITAL' else name}$"
