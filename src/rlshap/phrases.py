"""Small pieces of English that messages and reports share."""

from collections.abc import Iterable


def listed(names: Iterable[object], most: int = 5, joint: str = "and") -> str:
    """Such as "a, b and c". A list of more than `most` names ends in "and 3 more"."""
    items = [str(name) for name in names]
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} {joint} {items[-1]}"


def counted(count: int, noun: str) -> str:
    """Such as "1 episode" or "1,200 episodes"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def rank_span(best: int, worst: int) -> str:
    return str(best) if best == worst else f"{best}–{worst}"
