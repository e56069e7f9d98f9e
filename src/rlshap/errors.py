"""Errors that a user can fix, and the few argument checks that every layer needs."""

import importlib
import math
import numbers
from collections.abc import Collection
from types import ModuleType


class RlshapError(Exception):
    """Something that the user can fix. The message names the cause and the remedy."""


class SetupError(RlshapError):
    """A set-up check found a fault that would make the explanation wrong."""


class NotApplicable(RlshapError):
    """A study makes no sense for this agent. A job records the reason and goes on."""


class RlshapWarning(UserWarning):
    """A doubt that does not stop the run."""


class CheckWarning(RlshapWarning):
    """A set-up check has a doubt. Jobs put these into their report instead."""


def how_to_install(extra: str) -> str:
    compiled = " That compiles Box2D, so install SWIG and a C++ compiler first." if extra == "box2d" else ""
    return f"Install rlshap with its [{extra}] extra: pip install '.[{extra}]' in its folder.{compiled}"


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RlshapError(
            f"This needs the package {module}, which could not be imported ({error}). {how_to_install(extra)}"
        ) from error


def untrusted(name: str) -> RlshapError:
    """The refusal of a file that names code of its author's."""
    return RlshapError(
        f"This agent needs its author's code: {name}. Loading it would run that code. If you trust it, make "
        "the module importable and pass --trust-code (trust_code=True)."
    )


def check_count(name: str, value: object, least: int = 1, most: int = 10**9) -> None:
    """Refuse anything but a whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise RlshapError(f"{name} is {value!r}. Give a whole number from {least:,} to {most:,}.")


def check_seed(seed: object) -> None:
    check_count("seed", seed, 0, 2**32 - 1)


def check_positive(name: str, value: object, *, zero: bool = False) -> None:
    """Refuse anything but a finite positive number, or zero if `zero` allows it."""
    if isinstance(value, numbers.Real) and (0 < float(value) < math.inf or (zero and value == 0)):
        return
    raise RlshapError(f"{name} is {value!r}. Give a positive number.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise RlshapError(f"{name} is {value!r}. Choose one of: {', '.join(choices)}.")


def check_share(value: object) -> None:
    if not isinstance(value, numbers.Real) or not 0 < float(value) <= 1:
        raise RlshapError(f"share is {value!r}. Give a fraction of at most 1, such as 0.95.")
