"""The outcome of a check."""

from collections.abc import Sequence
from dataclasses import dataclass

import xarray as xr

from rlshap.errors import SetupError


@dataclass(frozen=True)
class Verdict:
    name: str
    status: str  # holds, doubtful, fails or not run
    detail: str


def enforce(verdicts: Sequence[Verdict], ignore: bool) -> None:
    """Stop at the first fault: the checks are ordered so that causes come before their effects."""
    for verdict in verdicts:
        if verdict.status == "fails" and not ignore:
            raise SetupError(f"{verdict.detail} If this is meant, pass --ignore-checks (ignore_checks=True).")


def as_dataset(verdicts: Sequence[Verdict]) -> xr.Dataset:
    columns = {key: ("check", [getattr(verdict, key) for verdict in verdicts]) for key in ("status", "detail")}
    return xr.Dataset(columns, {"check": [verdict.name for verdict in verdicts]})
