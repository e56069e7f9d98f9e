"""Naming work by what it is done on."""

import hashlib
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np


def fingerprint(*parts: Any) -> str:
    """A hash of arrays, dataclasses and plain values that is the same in every process."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode() + np.ascontiguousarray(part).tobytes())
        elif is_dataclass(part):
            digest.update(fingerprint(*(getattr(part, field.name) for field in fields(part))).encode())
        elif isinstance(part, list | tuple):
            digest.update(fingerprint(*part).encode())
        else:
            digest.update(part if isinstance(part, bytes) else f"{part!r};".encode())
    return digest.hexdigest()
