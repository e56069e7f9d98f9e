"""CSV files, compressed or not. Their first lines show the separator and the header, and pandas parses the rest."""

import codecs
import csv
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from rlshap.errors import RlshapError
from rlshap.logs.cells import Cells, ambiguous_mark, proves_decimal_comma, tidy
from rlshap.logs.headers import DATE_OR_TIME, HEAD_ROWS, NUMBER, find_header, is_value
from rlshap.logs.limits import check_size, most_rows

SEPARATORS = "\t;,| "  # of two that fit equally well, the earlier is taken, so "1,5;2,5" has decimal commas
MOST_INSPECTED = 10_000
MOST_EXACT_BYTES = 2**25  # rounding the 17th digit correctly takes three times as long, so large files do without


def read_delimited(path: Path, encoding: str, declared_decimal: str | None) -> Cells:
    with _explained_errors(path, encoding):
        lines = _first_lines(path, encoding)
        separator = max(SEPARATORS, key=lambda candidate: _fit(lines, candidate))
        rows = _split(lines, separator)
        header = find_header(rows, str(path))
        decimal = declared_decimal or _decimal_mark(rows[header.n_rows :])
        # A spare column takes a separator that ends a line, and shows a line that has a value too many.
        width = 1 + max(len(header.names or ()), *map(len, rows[header.n_rows :]))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            parsed = pd.read_csv(
                path,
                sep=r"\s+" if separator == " " else separator,
                decimal=decimal,
                encoding=encoding,
                header=None,
                names=range(width),
                skiprows=header.n_rows,
                nrows=_row_limit(path, lines, width - 1),
                skip_blank_lines=False,  # so that each row's line is known
                skipinitialspace=any(f"{separator} " in line or line[0] == " " for line in lines),
                float_precision="round_trip" if path.stat().st_size <= MOST_EXACT_BYTES else None,
            )
    check_size(len(parsed), width - 1, path)
    cells = tidy(parsed, header, str(path), decimal, is_declared=declared_decimal is not None)
    if declared_decimal is None and decimal == "." and separator in ";\t":
        _refuse_points_of_thousands(cells, path)
    return cells


def _row_limit(path: Path, lines: list[str], n_columns: int) -> int | None:
    """Where to stop reading a file that may be too long. pandas uses only one core if it is given a limit."""
    is_compressed = pd.io.common.infer_compression(path, "infer") is not None
    expected_rows = path.stat().st_size * len(lines) / sum(map(len, lines))
    return most_rows(n_columns) + 1 if is_compressed or expected_rows > most_rows(n_columns) else None


def _refuse_points_of_thousands(cells: Cells, path: Path) -> None:
    """A column that holds 973 and 1.001, and no other kind of number, may count in thousands."""
    assert cells.lines is not None
    for _, column in cells.frame.items():
        if column.dtype.kind != "f":
            continue
        values = column.to_numpy()[:: 1 + len(column) // MOST_INSPECTED]
        sizes = np.abs(values[np.isfinite(values)])
        fractions = sizes[sizes % 1 > 0]
        hundreds = sizes[(sizes % 1 == 0) & (sizes >= 100) & (sizes < 1000)]
        if len(hundreds) and len(fractions) and fractions.min() >= 1 and fractions.max() < 100:
            first = int((column % 1 > 0).argmax())
            if np.allclose(fractions, fractions.round(3), rtol=0, atol=1e-9):
                raise ambiguous_mark(f"line {cells.lines[first]} of {path}", f"{column.iloc[first]:.3f}")


@contextmanager
def _explained_errors(path: Path, encoding: str) -> Iterator[None]:
    try:
        codecs.lookup(encoding)
    except LookupError, TypeError:
        raise RlshapError(f"The encoding {encoding!r} is not known. Give one such as cp1252 or utf-16.") from None
    try:
        yield
    except UnicodeError as error:
        raise _other_encoding(path, encoding) from error
    except pd.errors.ParserError as error:
        if line := re.search(r"fields in line (\d+)", str(error)):
            raise RlshapError(f"Line {line[1]} of {path} has more values than the header. Mend the line.") from error
        raise


def _other_encoding(path: Path, encoding: str) -> RlshapError:
    return RlshapError(
        f"{path} is not {encoding.upper()} text. Name its encoding with --encoding (encoding=), such as cp1252 for "
        "Excel's CSV files on Windows, or utf-16 for its Unicode text."
    )


def _first_lines(path: Path, encoding: str) -> list[str]:
    """The file is opened as `read_csv` opens it, which unpacks it too."""
    with pd.io.common.get_handle(path, "r", encoding=encoding, compression="infer") as file:
        lines = [file.handle.readline(2**24) for _ in range(HEAD_ROWS)]
    if "\x00" in "".join(lines):  # UTF-16 without a byte-order mark
        raise _other_encoding(path, encoding)
    return [line.removeprefix("\ufeff") for line in lines if line]


def _split(lines: list[str], separator: str) -> list[list[str]]:
    stripped = map(str.strip, lines) if separator == " " else lines
    return list(csv.reader(stripped, delimiter=separator, skipinitialspace=True))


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


def _decimal_mark(rows: list[list[str]]) -> str:
    numbers = [cell.strip() for row in rows for cell in row if is_value(cell) and not DATE_OR_TIME.fullmatch(cell)]
    with_comma = pd.Series([number for number in numbers if "," in number], dtype=object)
    has_points = any("." in number for number in numbers)
    return "," if proves_decimal_comma(with_comma) and not has_points else "."
