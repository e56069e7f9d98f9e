"""Observation terms: the named blocks, such as a gyro's three axes, from which a robot's observation is built."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rlshap.errors import RlshapError, check_choice, check_count
from rlshap.phrases import counted
from rlshap.spaces.history import FrameOrder, Stacking, declare_stack, lagged, rename_sensors
from rlshap.spaces.layout import Layout
from rlshap.spaces.names import checked_names, split_names

TERM_KEYS = ("width", "scale", "history", "names")


@dataclass(frozen=True)
class DeclaredTerms:
    """Terms as `parse_terms` takes them. `order` is that of their history, and `source` says where they are from."""

    entries: Mapping[str, Any]
    order: FrameOrder | None = None
    source: str = ""

    @classmethod
    def of_environment(cls, entries: Mapping[str, Any] | None) -> DeclaredTerms | None:
        return None if entries is None else cls(entries, source="the environment")


@dataclass(frozen=True)
class Term:
    """The policy reads each physical value times its entry of `scales`. `history` is the number of frames, if known."""

    name: str
    scales: tuple[float, ...]
    history: int | None = None
    labels: tuple[str, ...] = ()  # of its inputs, such as the joints

    @property
    def width(self) -> int:
        return len(self.scales)

    @property
    def sensors(self) -> list[str]:
        if self.width == 1:
            return [self.name]
        return [f"{self.name}[{label}]" for label in self.labels or range(self.width)]


def parse_terms(given: Mapping[str, Any]) -> list[Term]:
    """From a mapping of each name to its width, or to a mapping with `width`, `scale`, `history` and `names`."""
    if not isinstance(given, Mapping) or not given:
        raise RlshapError(f"layout is {given!r:.80}. Give a mapping from each term's name to its width.")
    names = checked_names(list(given), len(given), "term")
    return [_term(name, entry) for name, entry in zip(names, given.values(), strict=True)]


def _term(name: str, entry: Any) -> Term:
    if not isinstance(entry, Mapping):
        entry = {"width": entry}
    for key in entry:
        check_choice(f"An entry of the term {name}", key, TERM_KEYS)
    scales = np.ravel(np.array(entry.get("scale", 1.0), object))
    labels = split_names(entry.get("names", ()))
    width = entry.get("width", len(labels) or len(scales))
    check_count(f"The width of the term {name}", width, most=2**20)
    usable = all(isinstance(scale, numbers.Real) and 0 < abs(float(scale)) < np.inf for scale in scales)
    if not usable or len(scales) not in (1, width):
        raise RlshapError(
            f"The scale of the term {name} is {entry['scale']!r:.80}. Give one number or {width}, none of them zero."
        )
    if labels and len(labels) != width:
        raise RlshapError(f"The term {name} has a width of {width}, but {len(labels)} names. Give one name per input.")
    history = entry.get("history")
    if history is not None:
        check_count(f"The history of the term {name}", history)
    return Term(
        name,
        tuple(np.broadcast_to(scales.astype(float), width).tolist()),
        history,
        checked_names(labels, width, "input") if labels else (),
    )


def with_terms(layout: Layout, terms: Sequence[Term], stacking: Stacking) -> Layout:
    """Give each input its term and its scale. Inputs that have no names of their own are named after their terms."""
    sensors = [sensor for term in terms for sensor in term.sensors]
    histories = {term.history or stacking.frames or 1 for term in terms}
    if layout.sensors is not None and len(set(layout.sensors)) == len(sensors):  # the environment shows its stack
        named = layout if layout.named else rename_sensors(layout, sensors)
    else:
        _check_width(layout, terms, stacking)
        if histories == {1}:
            named = layout if layout.named else layout.with_names(sensors)
        elif stacking.order == "term":
            named = _stacked_by_term(layout, terms, stacking)
        elif len(histories) == 1:
            named = declare_stack(layout, replace(stacking, frames=histories.pop()), sensors)
        else:
            raise RlshapError(
                "The terms have histories of different lengths, which can only be stored term by term. "
                "Pass frame_order='term' (--frame-order term)."
            )

    sensor_of_input = named.sensors or named.names
    position = {sensor: index for index, sensor in enumerate(dict.fromkeys(sensor_of_input))}
    positions = [position[sensor] for sensor in sensor_of_input]
    term_names = [term.name for term in terms for _ in range(term.width)]
    scales = [scale for term in terms for scale in term.scales]
    return replace(
        named,
        terms=tuple(term_names[index] for index in positions),
        scales=tuple(scales[index] for index in positions),
    )


def _check_width(layout: Layout, terms: Sequence[Term], stacking: Stacking) -> None:
    width = sum(term.width * (term.history or stacking.frames or 1) for term in terms)
    if width == layout.width:
        return
    remedy = "List every term, with its width in one frame."
    if width < layout.width and layout.width % width == 0 and not stacking.frames:
        remedy = (
            f"If it holds {layout.width // width} frames, pass frames={layout.width // width} (--frames), and say "
            "with frame_order= (--frame-order) whether they are stored by time, by sensor or by term."
        )
    raise RlshapError(f"The layout's terms cover {width} inputs, but the agent takes {layout.width}. {remedy}")


def _stacked_by_term(layout: Layout, terms: Sequence[Term], stacking: Stacking) -> Layout:
    """All frames of the first term, then all frames of the second, as Isaac Lab stores them."""
    readings = []
    for term in terms:
        ages = range(term.history or stacking.frames or 1)
        for age in ages if stacking.newest_first else reversed(ages):
            readings += [(sensor, age) for sensor in term.sensors]
    return replace(
        layout.with_names([lagged(sensor, age) for sensor, age in readings]),
        sensors=tuple(sensor for sensor, _ in readings),
        ages=tuple(age for _, age in readings),
    )


def describe_terms(terms: Sequence[Term], stacking: Stacking, source: str) -> str:
    """A sentence that lets the user check what was understood."""
    phrases = []
    for term in terms:
        details = [counted(term.width, "input")]
        if set(term.scales) != {1.0}:
            scales = term.scales[:1] if len(set(term.scales)) == 1 else term.scales
            details.append(f"scaled by {' '.join(f'{scale:g}' for scale in scales)}")
        if (frames := term.history or stacking.frames or 1) > 1:
            details.append(f"{frames} frames")
        phrases.append(f"{term.name} ({', '.join(details)})")
    according_to = f", according to {source}," if source else ""
    sentence = f"The observation's terms{according_to} are in this order: {', '.join(phrases)}."
    if any((term.history or stacking.frames or 1) > 1 for term in terms):
        first = "newest" if stacking.newest_first else "oldest"
        unit = "frame" if stacking.order in ("time", None) else stacking.order
        sentence += f" Their history is stored {unit} by {unit}, {first} first."
    return sentence
