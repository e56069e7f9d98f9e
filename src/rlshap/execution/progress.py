"""Progress bars on standard error, shown only where someone is watching."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Advance = Callable[[float], None]
_outer: ContextVar[bool] = ContextVar("a bar is showing", default=False)
_current: ContextVar[Advance] = ContextVar("advances the innermost bar", default=lambda amount: None)


@contextmanager
def bar(label: str, total: float, *, show: bool = True) -> Iterator[Advance]:
    """Yields a function that advances the bar. Only the outermost of nested bars is drawn."""
    if _outer.get() or not show or not sys.stderr.isatty():
        token = _current.set(lambda amount: None)
        try:
            yield _current.get()
        finally:
            _current.reset(token)
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as display:
        task = display.add_task(escape(label), total=total)
        outer, token = _outer.set(True), _current.set(lambda amount: display.advance(task, amount))
        try:
            yield _current.get()
        finally:
            _outer.reset(outer)
            _current.reset(token)


def announce(message: str) -> None:
    """A forecast or a remark for whoever waits. The command shows these; a program asks `logging` for them."""
    logging.getLogger("rlshap").info(message)


def duration(seconds: float) -> str:
    return (
        f"{max(seconds, 1):.0f} s"
        if seconds < 100
        else f"{seconds / 60:.0f} min"
        if seconds < 6000
        else f"{seconds / 3600:.1f} h"
    )


def advancer() -> Advance:
    """Advances the bar of the running task, for work that reports in finer steps."""
    return _current.get()
