"""From the text of an option to what the library takes."""

import ast
import glob
import json
from pathlib import Path
from typing import Any

from rlshap.errors import RlshapError
from rlshap.file_kinds import FileKind, reading

Pairs = list[str] | None


def key_values(pairs: Pairs) -> dict[str, Any]:
    """KEY=VALUE items; a value is read as a Python literal if it is one, and as text if not."""
    found = {}
    for pair in pairs or []:
        key, sign, text = pair.partition("=")
        if not sign:
            raise RlshapError(f"{key!r} has no value. Write KEY=VALUE.")
        try:
            found[key] = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except ValueError, SyntaxError:
            found[key] = text
    return found


def named_folders(entries: list[str] | None) -> dict[str, list[str]]:
    """From entries NAME=DIR,DIR. A shell expands no pattern behind an equals sign, so that is done here."""
    found: dict[str, list[str]] = {}
    for name, sign, patterns in (entry.partition("=") for entry in entries or []):
        if not (name and sign and patterns):
            raise RlshapError("A method needs a name and its runs. Write --method NAME=DIR,DIR.")
        for pattern in patterns.split(","):
            found.setdefault(name, []).extend(sorted(glob.glob(pattern)) or [pattern])
    return found


def split_entries(entries: list[str] | None) -> list[str]:
    """From an option that may be repeated, and whose values may be separated by commas."""
    return [name for entry in entries or [] for name in entry.split(",")]


def parse_memory(text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() else text


def parse_groups(text: str | None) -> Any:
    if text and text.lower().endswith(".json"):
        with reading(Path(text), "groups in JSON", FileKind.TEXT):
            return json.loads(Path(text).read_bytes())
    if text and "=" in text:
        entries = (entry.partition("=") for entry in text.split(";") if entry.strip())
        return {name.strip(): [member.strip() for member in members.split(",")] for name, _, members in entries}
    return text
