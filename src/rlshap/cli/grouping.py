"""Letting a command take a dataclass in place of many options."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Present each dataclass parameter of a command to Typer as its fields."""
    parameters = inspect.signature(command).parameters
    kinds: dict[str, Any] = {
        name: parameter.annotation for name, parameter in parameters.items() if is_dataclass(parameter.annotation)
    }
    members = {name: inspect.signature(kind).parameters for name, kind in kinds.items()}

    @functools.wraps(command)
    def spread(**given: Any) -> None:
        built = {name: kinds[name](**{key: given.pop(key) for key in keys}) for name, keys in members.items()}
        command(**built, **given)

    flat = []
    for name, parameter in parameters.items():
        for member in members[name].values() if name in members else [parameter]:
            flat.append(member.replace(kind=member.KEYWORD_ONLY))
    spread.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return spread
