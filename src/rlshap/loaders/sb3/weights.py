"""Reading the tensors in a checkpoint's .pth members, without running any code.

Many of RL Zoo's agents hold their weights in the format of torch 1.5 and earlier, which torch 2.16 only reads
unsafely. That format is five pickles (three headers, the object, and the keys of its storages), followed by each
storage as its length in 8 bytes and then its numbers.
"""

import io
import pickle
from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np
import torch

from rlshap.file_kinds import LEGACY_TORCH_MAGIC

STORAGE_TYPES = {"FloatStorage": "<f4", "DoubleStorage": "<f8", "HalfStorage": "<f2", "LongStorage": "<i8"}


class _View(NamedTuple):
    """A tensor whose storage has not been read yet."""

    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _LegacyUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, dtypes: dict[str, str]) -> None:
        super().__init__(file)
        self.dtypes = dtypes

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _View(*arguments[:4])
        if module == "torch" and name in STORAGE_TYPES:
            return STORAGE_TYPES[name]
        raise pickle.UnpicklingError(f"it names {module}.{name}")

    def persistent_load(self, reference: Any) -> str:
        _, dtype, key, _, _, is_view = reference
        if is_view or dtype not in STORAGE_TYPES.values():
            raise pickle.UnpicklingError("it has an unknown kind of storage")
        self.dtypes[key] = dtype
        return key


def read_weights(content: bytes) -> Any:
    """Nested dictionaries of tensors. Anything else in the file raises `pickle.UnpicklingError`."""
    file = io.BytesIO(content)
    if LEGACY_TORCH_MAGIC not in content[:32]:
        return torch.load(file, map_location="cpu", weights_only=True)
    dtypes: dict[str, str] = {}
    *_, saved, keys = (_LegacyUnpickler(file, dtypes).load() for _ in range(5))
    storages = {}
    for key in keys:
        dtype = np.dtype(dtypes[key])
        count = int.from_bytes(file.read(8), "little")
        storages[key] = torch.from_numpy(np.frombuffer(file.read(count * dtype.itemsize), dtype, count).copy())

    def with_tensors(value: Any) -> Any:
        if isinstance(value, _View):
            return storages[value.key].as_strided(value.shape, value.strides, value.offset)
        if isinstance(value, dict):
            return {key: with_tensors(item) for key, item in value.items()}
        return value

    return with_tensors(saved)
