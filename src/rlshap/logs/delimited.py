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

SEPARATORS = "\t;,| "  # of two that fit equally well, the earlier is taken, so "1,5;2,5" has decimal commas
NUMBER = re.compile(r"\s*[-+−]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan|inf|true|false)\s*", re.IGNORECASE)
MAYBE_THOUSANDS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
HEAD_LINES = 200  # these are looked at to find the separator and the header

Rows = dict[int, list[str]]
"""The cells of each line, by its number."""


def read_delimited(path: Path) -> pd.DataFrame:
    """The table, indexed by line number. Columns of numbers are floats, and the others stay text."""
    not_utf8 = RlshapError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise not_utf8 from error
    head = lines[:HEAD_LINES]
    if "\x00" in "".join(head):  # UTF-16 without a byte-order mark
        raise not_utf8
    separator = max(SEPARATORS, key=lambda candidate: _fit(head, candidate))
    if len(lines) > 2 * HEAD_LINES:
        with suppress(RlshapError, ValueError):  # then every line gets the closer look below
            return _with_regular_rest(_parse(head, separator, path), lines[HEAD_LINES:], separator)
    return _parse(lines, separator, path)


def _with_regular_rest(head: pd.DataFrame, lines: list[str], separator: str) -> pd.DataFrame:
    """The fast way for a long file whose further lines are all filled like its first. Any other raises ValueError."""
    dtypes = {position: float if dtype.kind == "f" else str for position, dtype in enumerate(head.dtypes)}
    text = io.StringIO("\n".join(lines))
    rest = pd.read_csv(text, sep=separator, header=None, dtype=dtypes, float_precision="round_trip")
    numbers = rest.select_dtypes("number")
    complete = rest.shape == (len(lines), head.shape[1]) and rest.notna().all(axis=None)
    if not complete or not np.isfinite(numbers).all(axis=None):
        raise ValueError("these lines are not regular")
    for position in rest.columns.difference(numbers.columns):
        rest[position] = rest[position].str.strip()
    return pd.concat([head, rest.set_axis(head.columns, axis=1).set_axis(rest.index + HEAD_LINES + 1)])


def _parse(lines: list[str], separator: str, path: Path) -> pd.DataFrame:
    rows = {line: row for line, row in enumerate(_split(lines, separator), start=1) if _has_content(row)}
    first = _first_data_line(rows, path)
    data = {line: row for line, row in rows.items() if line >= first and not row[0].startswith("#")}
    table = pd.DataFrame.from_dict(data, orient="index").fillna("").astype(str).apply(lambda column: column.str.strip())
    header = _header(rows, first, table.shape[1], path)
    if header is None:
        table = table.loc[:, (table != "").any()]
        return _with_numbers(table.set_axis(range(table.shape[1]), axis=1), path)
    return _with_numbers(_with_header(table, header, path), path)


def _split(lines: list[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(map(str.strip, lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True)


def _has_content(row: list[str]) -> bool:
    """A comment has none, unless it has several cells: that is a header as `numpy.savetxt` writes it."""
    if not any(cell.strip() for cell in row):
        return False
    return len(row) > 1 or not row[0].startswith("#")


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _fit(lines: list[str], separator: str) -> float:
    """How well a separator fits: mainly the share of the cells that are then numbers."""
    rows = [[cell for cell in row if cell.strip()] for row in _split(lines, separator)]
    rows = [row for row in rows if row]
    split_rows = [row for row in rows if len(row) > 1]
    if 2 * len(split_rows) <= len(rows):  # a single column, which may have decimal commas
        return 0.01 if separator == ";" else 0
    cells = [cell for row in split_rows for cell in row]
    share = sum(bool(NUMBER.fullmatch(cell)) for cell in cells) / len(cells)
    # Tabs and semicolons are hardly ever in a file by chance, so they win wherever they give any numbers.
    return share + 1 if separator in "\t;" and share > 0 else share


def _first_data_line(rows: Rows, path: Path) -> int:
    usual_width = mode([_filled(row) for row in islice(rows.values(), HEAD_LINES)][::-1] or [0])
    first = next((line for line, row in rows.items() if _is_data(row, usual_width)), None)
    if first is None:
        raise RlshapError(f"{path} has no rows of numbers. Give one row per step and one column per feature.")
    earlier = [line for line in rows if line < first]
    while len(earlier) > 1 and len(rows[earlier[-1]]) >= usual_width and _is_data(rows[earlier[-1]], width=1):
        first = earlier.pop()  # a first row with most of its cells missing is still data
    return first


def _is_data(row: list[str], width: int) -> bool:
    """Whether at least half of `width` cells are numbers. Those that pandas gives as column names do not count."""
    n_numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in row)
    counting = [str(position) for position in range(len(row))]
    is_pandas_header = n_numbers > 2 and row in (counting, ["", *counting[:-1]])
    return 2 * n_numbers >= width and not is_pandas_header


def _header(rows: Rows, first_data_line: int, width: int, path: Path) -> list[str] | None:
    """The last line above the data that is more than a title."""
    above = [row for line, row in rows.items() if line < first_data_line and _filled(row) >= min(2, width)]
    if len(above) > 1 and _filled(above[-1]) == _filled(above[-2]) > 2:
        raise RlshapError(
            f"{path} has several header rows, or a row of units, above line {first_data_line}. Keep one row of names."
        )
    return [name.strip().lstrip("#").strip() for name in above[-1]] if above else None


def _with_header(table: pd.DataFrame, names: list[str], path: Path) -> pd.DataFrame:
    if len(names) == table.shape[1] - 1 and (table.iloc[:, -1] != "").all():  # R gives its row names no header
        names = ["", *names]
    width = max(len(names), table.shape[1])
    names = names + [""] * (width - len(names))
    table = table.reindex(columns=range(width), fill_value="")
    table = table[(table != names).any(axis=1)].set_axis(names, axis=1)  # the header may be repeated further down
    table = table.loc[:, (table != "").any().to_numpy() | (table.columns != "")]
    for position, name in enumerate(table.columns):
        if name == "" and position > 0:
            line = (table.iloc[:, position] != "").idxmax()
            raise RlshapError(
                f"Line {line} of {path} has a value in a column without a name. Name the column, or mend the line."
            )
    return table


def _with_numbers(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Columns that hold mostly numbers become floats, with NaN for their other cells."""
    columns = [table.iloc[:, position].str.replace("−", "-") for position in range(table.shape[1])]
    numeric = [position for position, column in enumerate(columns) if _is_numeric(column)]
    _refuse_ambiguous_commas([columns[position] for position in numeric], path)
    for position in numeric:
        text = columns[position].str.replace(",", ".").str.lower().replace({"true": "1", "false": "0"})
        is_number = pd.to_numeric(text, errors="coerce").notna()
        columns[position] = text.where(is_number).astype(float)  # this rounds correctly, and `to_numeric` does not
    return pd.concat(columns, axis=1).set_axis(table.columns, axis=1)


def _is_numeric(column: pd.Series) -> bool:
    filled = column[column != ""].iloc[:HEAD_LINES]
    return filled.empty or filled.str.fullmatch(NUMBER).mean() > 0.5


def _refuse_ambiguous_commas(columns: list[pd.Series], path: Path) -> None:
    """A comma marks decimals only if no number has a point, and some number rules out thousands."""
    cells = pd.concat(columns or [pd.Series([""])])
    if not cells.str.contains(",", regex=False).any():
        return
    numbers = cells[cells.str.fullmatch(NUMBER)]
    with_comma = numbers[numbers.str.contains(",", regex=False)]
    if len(with_comma) and (
        numbers.str.contains(".", regex=False).any() or with_comma.str.fullmatch(MAYBE_THOUSANDS).all()
    ):
        raise RlshapError(
            f"In line {with_comma.index[0]} of {path}, the comma in {with_comma.iloc[0]} could mark decimals or "
            "thousands. Save the numbers with a decimal point and without thousands separators."
        )
