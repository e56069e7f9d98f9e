"""Data sheets: YAML files that list the faults of each sensor.

gyro:
  noise: 0.2
  bias: ±0.01
gravity:
  stuck: {value: 0, start: 100}
actuators:
  delay: 20 ms
"""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import yaml

from rlshap.errors import RlshapError, check_choice
from rlshap.faults import kinds
from rlshap.faults.base import Condition
from rlshap.faults.injector import ALL_ACTIONS, Injector, with_distinct_streams
from rlshap.file_kinds import FileKind, as_path, reading
from rlshap.spaces.names import some_names

ACTUATORS = "actuators"
MOST_BYTES = 2**20
FAULTS: dict[str, type[kinds.TimedFault]] = {
    "noise": kinds.Noise,
    "bias": kinds.Bias,
    "drift": kinds.Drift,
    "gain": kinds.Gain,
    "delay": kinds.Delay,
    "dropout": kinds.Dropout,
    "quantise": kinds.Quantise,
    "frozen": kinds.Frozen,
    "stuck": kinds.Stuck,
    "fade": kinds.Fade,
}
PLUS_MINUS = re.compile(r"\s*(±|\+/?-)")
OTHER_SPELLINGS = {"quantize": "quantise", "quantisation": "quantise", "quantization": "quantise", "latency": "delay"}
SECONDS_PER_UNIT = {"ms": 1e-3, "s": 1.0}
EXAMPLE = "A sheet has one entry per sensor, such as 'gyro: {noise: 0.2, delay: 1}'."

type SheetLike = str | os.PathLike[str] | Mapping[str, Any]


def fault_name(text: str) -> str:
    name = text.strip().casefold()
    return OTHER_SPELLINGS.get(name, name)


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text, so that a sensor may be called `on`. It refuses a key that would hide another."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in keys[:position]:
                raise ValueError(f"line {key.start_mark.line + 1} repeats {key.value!r}; join the two entries")
        return super().construct_mapping(node, deep)


def read_sheet(sheet: SheetLike) -> dict[str, Any]:
    """The sheet as plain data."""
    if isinstance(sheet, Mapping):
        return json.loads(json.dumps(dict(sheet), default=_plain))
    path = as_path(sheet, "sheet")
    with reading(path, "a data sheet in YAML", FileKind.TEXT):
        if path.stat().st_size > MOST_BYTES:
            raise RlshapError(f"{path} is larger than the limit of {MOST_BYTES:,} bytes. {EXAMPLE}")
        return parse_sheet(path.read_bytes(), str(path))


def parse_sheet(text: bytes, source: str) -> dict[str, Any]:
    try:
        content = yaml.load(text, _TextLoader)
    except (yaml.YAMLError, ValueError) as error:
        cause = " ".join(str(error).replace('in "<byte string>", ', "at ").split())[:300]
        raise RlshapError(f"{source} is not valid YAML in UTF-8: {cause}. {EXAMPLE}") from error
    if not isinstance(content, dict) or not content:
        raise RlshapError(f"{source} lists no sensors. {EXAMPLE}")
    return content


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise RlshapError(f"The data sheet holds {value!r:.60}. Give names and numbers, as a file would. {EXAMPLE}")
    return value.tolist()


def sheet_condition(sheet: Mapping[str, Any], injector: Injector, step_seconds: float | None) -> Condition:
    """One injection for each fault of the sheet, in its order."""
    injections = []
    for key, listed in _by_target(sheet, injector.groups.names):
        name, on_actions = _target(key, injector)
        for kind, value in _by_kind(key, listed):
            try:
                fault = _fault(kind, value, step_seconds)
                if fault.start >= injector.longest_episode:
                    raise RlshapError(
                        f"It starts at step {fault.start}, but the longest healthy episode has "
                        f"{injector.longest_episode} steps, so it would never be tested. Let it start earlier."
                    )
                injections.append(injector.on_action(name, fault) if on_actions else injector.on_feature(name, fault))
            except RlshapError as error:
                raise RlshapError(f"The data sheet's entry {kind} of {key} cannot be used. {error}") from error
    if not injections:
        raise RlshapError(f"The data sheet lists no faults. {EXAMPLE}")
    return with_distinct_streams(injections)


def _by_target(sheet: Mapping[str, Any], features: Sequence[str]) -> list[tuple[str, Any]]:
    """The sensors may also be gathered under a heading."""
    entries = []
    for key, listed in sheet.items():
        if str(key).casefold() == "sensors" and key not in features and isinstance(listed, Mapping):
            entries += [(str(name), faults) for name, faults in listed.items()]
        else:
            entries.append((str(key), listed))
    return entries


def _target(key: str, injector: Injector) -> tuple[str, bool]:
    """The name that the key stands for, whatever its letter case, and whether it is an action's."""
    features = injector.groups.names
    candidates = {name: (name, False) for name in features}
    candidates |= {f"actuator {name}": (name, True) for name in injector.action_names}
    candidates = {ACTUATORS: (ALL_ACTIONS, True), ALL_ACTIONS: (ALL_ACTIONS, True)} | candidates
    matches = [key] if key in candidates else [name for name in candidates if name.casefold() == key.casefold()]
    if len(matches) != 1:
        is_term = key in (injector.layout.terms or ())
        hint = " To name whole terms, pass groups='term' (--groups term)." if is_term else ""
        raise RlshapError(
            f"The data sheet names {key!r}, which is no feature.{hint} Name {ACTUATORS}, one action as "
            f"'actuator {injector.action_names[0]}', or one of: {some_names(features)}."
        )
    return candidates[matches[0]]


def _by_kind(key: str, listed: Any) -> list[tuple[str, Any]]:
    """A list of mappings allows the same kind twice. A sensor with nothing after its name has no faults."""
    pairs = []
    for item in listed if isinstance(listed, list) else [listed or {}]:
        if isinstance(item, str) and fault_name(item) in ("frozen", "stuck"):
            item = {item: None}
        if not isinstance(item, Mapping):
            raise RlshapError(f"The data sheet says {item!r:.60} of {key}, without a fault and its size. {EXAMPLE}")
        pairs += [(fault_name(str(kind)), value) for kind, value in item.items()]
    return pairs


def _fault(kind: str, value: Any, step_seconds: float | None) -> kinds.TimedFault:
    check_choice("The fault", kind, FAULTS)
    known = [entry.name for entry in fields(FAULTS[kind])]
    size_name = next((entry.name for entry in fields(FAULTS[kind]) if not entry.kw_only), None)
    if isinstance(value, Mapping):
        given = {str(name).casefold(): item for name, item in value.items()}
    elif value in (None, "") or (size_name is None and _flag(value)):
        given = {}
    elif size_name is None:
        raise RlshapError("It takes no size. Write true, or leave the entry out.")
    else:
        given = {size_name: value}
    if size_name and size_name not in given and kind != "stuck":
        raise RlshapError(f"It lacks its {size_name}. Give a number.")

    arguments: dict[str, Any] = {}
    for name, item in given.items():
        check_choice("Its option", name, known)
        if name == size_name and "either_sign" in known and isinstance(item, str) and (sign := PLUS_MINUS.match(item)):
            error = item[sign.end() :]
            arguments |= {name: 1 + _share(error) if kind == "gain" else _numbers(error), "either_sign": True}
        elif name == "factor" and str(item).strip().endswith("%"):
            raise RlshapError("Write a tolerance as ±5%, or a fixed factor as 1.05.")
        elif name in ("probability", "share"):
            arguments[name] = _share(item)
        elif name in ("steps", "start", "stop"):
            arguments[name] = _steps(item, step_seconds)
        else:
            arguments[name] = _flag(item) if name in ("hold", "either_sign") else _numbers(item)
    return FAULTS[kind](**arguments)


def _flag(value: Any) -> bool:
    text = str(value).casefold()
    check_choice("Its value", text, ("true", "false", "yes", "no"))
    return text in ("true", "yes")


def _numbers(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_numbers(item) for item in value]
    try:
        return float(str(value).replace("−", "-"))
    except ValueError:
        raise RlshapError(
            f"{value!r:.60} is not a number. Write it with a decimal point and without a unit, in the sensor's own "
            "units. Only a time may end in ms or s."
        ) from None


def _share(value: Any) -> Any:
    is_percentage = isinstance(value, str) and value.strip().endswith("%")
    return _numbers(value.strip().removesuffix("%")) / 100 if is_percentage else _numbers(value)


def _steps(value: Any, step_seconds: float | None) -> Any:
    """A time is rounded up to whole steps, so that the test is never milder than the sheet."""
    match = re.fullmatch(r"(.*?)\s*(ms|s|steps?)?", str(value).strip().casefold())
    assert match is not None
    number = _numbers(match[1])
    if match[2] not in SECONDS_PER_UNIT or not math.isfinite(number):
        return int(number) if number.is_integer() else number
    if step_seconds is None:
        raise RlshapError("The duration of a step is not known. Give it with step_seconds= (--step-seconds).")
    steps = round(number * SECONDS_PER_UNIT[match[2]] / step_seconds, 6)
    return math.ceil(steps) if steps >= 0 else steps
