"""A CSV file as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import mode

import numpy as np
import pandas as pd

from rlshap.errors import RlshapError

SEPARATORS = "\t;,| "  # where two fit equally well, the earlier one: "1,5;2,5" has decimal commas
NUMBER = re.compile(r"\s*[-+−]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan|inf|true|false)\s*", re.IGNORECASE)
GROUPED = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
HEAD = 200  # lines that are looked at to find the separator and the header


def read_delimited(path: Path) -> pd.DataFrame:
    """The table, indexed by line number. Columns of numbers are floats; others stay text."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise RlshapError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    if "\x00" in "".join(lines[:HEAD]):
        raise RlshapError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    separator = max(SEPARATORS, key=lambda candidate: _fit(lines[:HEAD], candidate))
    with suppress(RlshapError, ValueError):
        if len(lines) > 2 * HEAD:
            return _with_plain_rest(_parse(lines[:HEAD], separator, path), lines[HEAD:], separator)
    return _parse(lines, separator, path)


def _with_plain_rest(head: pd.DataFrame, lines: list[str], separator: str) -> pd.DataFrame:
    """The fast way for a long file whose further lines are all filled like its first. Others raise ValueError."""
    kinds = {place: float if kind.kind == "f" else str for place, kind in enumerate(head.dtypes)}
    text = io.StringIO("\n".join(lines))
    rest = pd.read_csv(text, sep=separator, header=None, dtype=kinds, float_precision="round_trip")
    numbers = rest.select_dtypes("number")
    if (
        rest.shape != (len(lines), head.shape[1])
        or rest.isna().any(axis=None)
        or not np.isfinite(numbers).all(axis=None)
    ):
        raise ValueError("these lines need a closer look")
    for place in rest.columns.difference(numbers.columns):
        rest[place] = rest[place].str.strip()
    return pd.concat([head, rest.set_axis(head.columns, axis=1).set_axis(rest.index + HEAD + 1)])


def _parse(lines: list[str], separator: str, path: Path) -> pd.DataFrame:
    rows = {
        line: row
        for line, row in enumerate(_split(lines, separator), 1)
        if (any(map(str.strip, row)) and not row[0].startswith("#")) or _commented_header(row)
    }
    width = _width(rows)
    first = next((line for line, row in rows.items() if _is_data(row, width)), None)
    if first is None:
        raise RlshapError(f"{path} has no rows of numbers. Give one row a step, and one column a feature.")
    earlier = [line for line in rows if line < first]
    while len(earlier) > 1 and len(rows[earlier[-1]]) >= width and _is_data(rows[earlier[-1]], 1):
        first = earlier.pop()  # a first row with most cells missing is still data
    table = pd.DataFrame.from_dict(
        {line: row for line, row in rows.items() if line >= first and not row[0].startswith("#")}, orient="index"
    )
    table = table.fillna("").astype(str).apply(lambda column: column.str.strip())
    above = [row for line, row in rows.items() if line < first and sum(map(bool, row)) >= min(2, table.shape[1])]
    if len(above) > 1 and sum(map(bool, above[-1])) == sum(map(bool, above[-2])) > 2:
        raise RlshapError(
            f"{path} has several header rows, or a row of units, above line {first}. Keep one row of names."
        )
    if above:
        names = [name.strip().lstrip("#").strip() for name in above[-1]]
        names = [""] * (len(names) == table.shape[1] - 1 and (table.iloc[:, -1] != "").all()) + names  # R's row names
        table = table.reindex(columns=range(max(len(names), table.shape[1])), fill_value="")
        names += [""] * (table.shape[1] - len(names))
        table = table[(table != names).any(axis=1)].set_axis(names, axis=1)  # the header may be repeated
    named = [bool(above) and name != "" for name in table.columns]
    table = table.loc[:, (table != "").any().to_numpy() | named]
    if stray := [place for place, name in enumerate(table.columns) if name == "" and place]:
        line = (table.iloc[:, stray[0]] != "").idxmax()
        raise RlshapError(
            f"Line {line} of {path} has a value in a column without a name. Name the column, or mend the line."
        )
    return _numbers(table if above else table.set_axis(range(table.shape[1]), axis=1), path)


def _split(lines: list[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(map(str.strip, lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True)


def _commented_header(row: list[str]) -> bool:
    return len(row) > 1 and row[0].startswith("#")  # as numpy.savetxt writes it


def _fit(lines: list[str], separator: str) -> float:
    """The share of cells that are numbers, if the separator splits the lines at all."""
    rows = [[cell for cell in row if cell.strip()] for row in _split(lines, separator)]
    split = [row for row in rows if len(row) > 1]
    if 2 * len(split) <= sum(map(bool, rows)):
        return 0.01 * (separator == ";")
    numbers = sum(bool(NUMBER.fullmatch(cell)) for row in split for cell in row) / sum(map(len, split))
    return numbers + (separator in "\t;" and numbers > 0)


def _width(rows: dict[int, list[str]]) -> int:
    return mode([sum(map(bool, row)) for row in islice(rows.values(), HEAD)][::-1] or [0])


def _is_data(row: list[str], width: int) -> bool:
    numbers = [cell for cell in row if NUMBER.fullmatch(cell)]
    counting = row[: len(numbers)] == list(map(str, range(len(row)))) or row == ["", *map(str, range(len(row) - 1))]
    return 2 * len(numbers) >= width and not (counting and len(numbers) > 2)  # pandas names columns 0, 1, 2


def _numbers(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    columns = [table.iloc[:, place].str.replace("−", "-") for place in range(table.shape[1])]
    numeric = [column[:HEAD].str.fullmatch(NUMBER).mean() > 0.5 or (column == "").all() for column in columns]
    cells = pd.concat([column for column, wanted in zip(columns, numeric, strict=True) if wanted] or [pd.Series([""])])
    cells = cells[cells.str.fullmatch(NUMBER)] if cells.str.contains(",", regex=False).any() else cells[:0]
    commas, points = (cells[cells.str.contains(mark, regex=False)] for mark in ",.")
    if len(commas) and (len(points) or commas.str.fullmatch(GROUPED).all()):
        raise RlshapError(
            f"In line {commas.index[0]} of {path}, the comma in {commas.iloc[0]} could mark decimals or thousands. "
            "Save the numbers with a decimal point and without thousands separators."
        )
    for place in (place for place, wanted in enumerate(numeric) if wanted):
        text = columns[place].str.replace(",", ".").str.lower().replace({"true": "1", "false": "0"})
        values = pd.to_numeric(text, errors="coerce")
        columns[place] = text.where(values.notna()).astype(float)  # float() rounds correctly, to_numeric does not
    return pd.concat(columns, axis=1).set_axis(table.columns, axis=1)
