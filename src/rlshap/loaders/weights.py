"""Reading the tensors that torch.save wrote, without running any code.

Many of RL Zoo's agents hold their weights in the format of torch 1.5 and earlier, which torch 2.16 only reads
unsafely. That format is five pickles (three headers, the object, and the keys of its storages), followed by each
storage as its length in 8 bytes and then its numbers.
"""

import io
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from rlshap.errors import RlshapError
from rlshap.file_kinds import LEGACY_TORCH_MAGIC, FileKind, kind_of, reading
from rlshap.loaders.pickles import StubUnpickler

MOST_BYTES = 2**31
TENSOR_TYPES = {
    "Float": torch.float32,
    "Double": torch.float64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Bool": torch.bool,
}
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


def read_torch_file(path: str | Path) -> Any:
    """Read what `torch.save` wrote, in its present format or in that of torch 1.5, without running any code.

    Args:
        path: A file of weights, such as a state dict for a network that you build yourself.

    Returns:
        The saved data, with its tensors on the CPU. Any other object is replaced by one that does nothing.
    """
    path = Path(path).expanduser()
    with reading(path, "a file of weights", FileKind.ZIP, FileKind.LEGACY_TORCH):
        return _saved_object(path)


def _saved_object(path: Path) -> Any:
    if kind_of(path) is FileKind.LEGACY_TORCH:
        return read_weights(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) >= MOST_BYTES:
            raise RlshapError(f"{path} is larger than the limit of {MOST_BYTES:,} bytes. Export the actor alone.")
        return _ArchiveUnpickler(archive).load()


class _ArchiveUnpickler(StubUnpickler):
    """torch.save's present format is a zip with the pickle FOLDER/data.pkl, and each storage as FOLDER/data/KEY."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        name = next(name for name in archive.namelist() if name.endswith("data.pkl"))
        super().__init__(io.BytesIO(archive.read(name)))
        self.archive = archive
        self.folder = name.removesuffix("data.pkl")
        self.storages: dict[str, torch.Tensor] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: storage.as_strided(shape, strides, offset)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module == "torch" and name.endswith("Storage"):
            return TENSOR_TYPES.get(name.removesuffix("Storage"), torch.uint8)
        return super().find_class(module, name)

    def persistent_load(self, reference: Any) -> torch.Tensor:
        _, dtype, key, _, _ = reference
        if key not in self.storages:
            content = np.frombuffer(self.archive.read(f"{self.folder}data/{key}"), np.uint8)
            self.storages[key] = torch.from_numpy(content.copy()).view(dtype) if len(content) else torch.empty(0)
        return self.storages[key]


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
