"""Writes that either happen whole or not at all."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rlshap.errors import RlshapError

if TYPE_CHECKING:
    import pandas as pd

PARTIAL = ".partial-"
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    scratch = path.with_name(f"{PARTIAL}{os.getpid()}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise RlshapError(
            f"Cannot write {path}: {error.strerror or error}. Make room or mend the permissions, then run "
            "the same command again; finished work is kept."
        ) from error


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, "utf-8")


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def write_csv(path: Path, table: pd.DataFrame, digits: int = 7) -> None:
    """A table for spreadsheets, in which text that looks like a formula stays text."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell

    table = table.rename(columns=as_text)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(as_text)
    with replacing(path) as scratch:  # Excel reads UTF-8 only after a byte-order mark
        table.to_csv(scratch, index=False, float_format=f"%.{digits}g", encoding="utf-8-sig")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
