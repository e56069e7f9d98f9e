"""Errors that a user can fix, and the few argument checks that every layer needs."""

import importlib
import math
import numbers
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType


class RlshapError(Exception):
    """Something the user can fix. The message names the cause and the remedy."""


class SetupError(RlshapError):
    """A set-up check found a fault that would make the explanation wrong."""


class NotApplicable(RlshapError):
    """A study makes no sense for this agent. A job notes that, and goes on."""


class RlshapWarning(UserWarning):
    """A set-up check has a doubt that does not stop the run."""


def how_to_install(extra: str) -> str:
    return f"Install rlshap with its [{extra}] extra: pip install '.[{extra}]' in its folder."


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RlshapError(
            f"This needs the package {module}, which could not be imported ({error}). " + how_to_install(extra)
        ) from error


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Turns whatever a damaged file makes a parser raise into one message."""
    try:
        yield
    except RlshapError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise RlshapError(f"{error.filename or path} cannot be opened: {error.strerror}. Check the path.") from error
    except Exception as error:
        raise RlshapError(
            f"{path} cannot be read as {what} ({type(error).__name__}: {str(error)[:200]}). It is truncated, "
            "damaged or of another kind: save or download it again."
        ) from error


def check_count(name: str, value: object, least: int = 1, most: int = 10**9) -> None:
    """Refuse anything but a whole number in the closed range."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise RlshapError(f"{name} is {value!r}. Give a whole number from {least:,} to {most:,}.")


def check_seed(seed: object) -> None:
    check_count("seed", seed, 0, 2**32 - 1)


def check_positive(name: str, value: object, *, zero: bool = False) -> None:
    if not isinstance(value, numbers.Real) or not (0 < float(value) < math.inf or (zero and value == 0)):
        raise RlshapError(f"{name} is {value!r}. Give a positive number.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise RlshapError(f"{name} is {value!r}. Choose one of: {', '.join(choices)}.")


def check_share(value: object) -> None:
    if not isinstance(value, numbers.Real) or not 0 < float(value) <= 1:
        raise RlshapError(f"share is {value!r}. Give a fraction of at most 1, such as 0.95.")


def untrusted(name: str) -> RlshapError:
    return RlshapError(
        f"This agent needs its author's code: {name}. Loading it would run that code. If you trust it, make "
        "the module importable and pass --trust-code (trust_code=True)."
    )
