"""Progress bars on standard error, shown only where someone is watching."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

Advance = Callable[[float], None]


def _ignore(amount: float) -> None:
    """Stands in for a bar that is not drawn."""


_bar_is_showing: ContextVar[bool] = ContextVar("a bar is showing", default=False)
_innermost: ContextVar[Advance] = ContextVar("advances the innermost bar", default=_ignore)


@contextmanager
def bar(label: str, total: float, *, show: bool = True) -> Iterator[Advance]:
    """Yield a function that advances the bar. Of nested bars, only the outermost is drawn."""
    with ExitStack() as stack:
        advance: Advance = _ignore
        if show and sys.stderr.isatty() and not _bar_is_showing.get():
            advance = stack.enter_context(_drawn(label, total))
            stack.callback(_bar_is_showing.reset, _bar_is_showing.set(True))
        stack.callback(_innermost.reset, _innermost.set(advance))
        yield advance


@contextmanager
def _drawn(label: str, total: float) -> Iterator[Advance]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as display:
        task = display.add_task(escape(label), total=total)
        yield lambda amount: display.advance(task, amount)


def share_reporter() -> Callable[[float], None]:
    """A function by which the running task tells the innermost bar what share of it is done."""
    advance = _innermost.get()
    shown = 0.0

    def report(share: float) -> None:
        nonlocal shown
        if share > shown:
            advance(share - shown)
            shown = share

    return report


def announce(message: str) -> None:
    """A forecast or a remark for whoever waits. The command prints these, and a program gets them from `logging`."""
    logging.getLogger("rlshap").info(message)
