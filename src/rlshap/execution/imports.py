"""Imports: users' code by name, without letting a downloaded folder supply modules, and slow libraries in idle time."""

import importlib
import importlib.util
import os
import pkgutil
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import PathFinder
from typing import Any

from rlshap.errors import RlshapError
from rlshap.execution.garbage import lasting_objects

IMPORT_PATH = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")
# `python -m` and `python -c` search the working folder before all others, unless this variable is set.
SAFE_PATH = {"PYTHONSAFEPATH": "1"}

_postponed: set[str] = set()


def allow_local_module(name: str) -> None:
    """Put the working folder on the import path if the module `name` is there and nowhere else.

    Only call this for a name that the user typed or trusts, because any file in the folder can then be imported.
    """
    package = re.split(r"[.:]", name)[0]
    if not package or package in sys.modules or importlib.util.find_spec(package) is not None:
        return
    importlib.invalidate_caches()
    if PathFinder.find_spec(package, [os.getcwd()]) is not None:
        sys.path.append(os.getcwd())


def import_object(path: str, *, local: bool) -> Any:
    """The object that `package.module:name` names. With `local`, the module may be in the working folder."""
    try:
        if local:
            allow_local_module(path)
        return pkgutil.resolve_name(path)
    except Exception as error:
        remedy = "Leave out .py" if ".py:" in path else "Check the name, and run from the folder that holds the module"
        raise RlshapError(f"{path} cannot be imported ({type(error).__name__}: {error}). {remedy}.") from error


def import_for_good(module: str) -> None:
    with lasting_objects():
        importlib.import_module(module)


def postpone_import(*modules: str) -> None:
    """Import these modules, which will be needed later, the next time that workers are busy with tasks."""
    _postponed.update(modules)


def import_postponed() -> None:
    while _postponed:
        import_for_good(_postponed.pop())


@contextmanager
def safe_child_processes() -> Iterator[None]:
    """Python processes that start in this block do not search the working folder for modules."""
    added = SAFE_PATH.keys() - os.environ.keys()
    os.environ.update({key: SAFE_PATH[key] for key in added})
    try:
        yield
    finally:
        for key in added:
            del os.environ[key]
