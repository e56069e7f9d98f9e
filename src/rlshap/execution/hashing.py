"""Hashes that name a task by what it is done on."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass

import numpy as np


def fingerprint(*parts: object) -> str:
    """A hash of arrays, dataclasses and plain values that is the same in every process."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode() + np.ascontiguousarray(part).tobytes())
        elif is_dataclass(part):
            digest.update(fingerprint(*(getattr(part, field.name) for field in fields(part))).encode())
        elif isinstance(part, Mapping):
            digest.update(fingerprint(*part.items()).encode())
        elif isinstance(part, list | tuple):
            digest.update(fingerprint(*part).encode())
        else:
            digest.update(part if isinstance(part, bytes) else f"{part!r};".encode())
    return digest.hexdigest()
