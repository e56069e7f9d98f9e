"""Modules that keep their memory in buffers, as the TorchScript exports of Isaac Lab and Unitree do."""

import copy
import re
import threading
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlshap.loaders.bare import Adaptation
from rlshap.loaders.outputs import Context, RawPolicy, Selection
from rlshap.loaders.recurrent.memory_shape import MemoryShape, observation_of
from rlshap.runtime import torchscript
from rlshap.runtime.functions import Function, PolicyError, agree, policy_errors
from rlshap.spaces.layout import Layout

STATISTICS = re.compile(
    r".*(mean|var|std|count|num_batches).*", re.IGNORECASE
)  # of a normaliser that is still training
RESET_METHODS = ("reset_memory", "reset")


class BufferedFunction(Function):
    """A module that keeps its memory in the buffers `names`. Before each call they are set from the rows.

    A row holds the difference from the buffers' first values, so that every episode starts from zeros.
    """

    def __init__(
        self, module: nn.Module, layout: Layout, names: list[str], selection: Selection | None, batched: bool
    ) -> None:
        self.module = module
        self.layout = layout
        self.names = names
        self.selection = selection  # None asks for the next memory
        self.batched = batched
        buffers = dict(module.named_buffers())
        self.memory = MemoryShape(tuple(tuple(buffers[name].shape) for name in names))
        self.first_memory = self.memory.columns([buffers[name].float() for name in names])
        self._copies = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        module: Any = self.module
        if isinstance(module, torch.jit.ScriptModule):  # pickle does not take these
            module = torchscript.to_bytes(module)
        return _unpickle, (module, self.layout, self.names, self.selection, self.batched)

    @property
    def dtype(self) -> type[np.floating]:
        return np.float32

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        with policy_errors(rows), torch.no_grad():
            inputs = torch.from_numpy(np.array(rows, np.float32))
            return torch.cat([self._step(batch) for batch in ([inputs] if self.batched else inputs.split(1))]).numpy()

    def result(self, rows: Tensor) -> Any:
        module = self._own_copy()
        tensors = self.memory.tensors(rows[:, self.layout.width :] + self.first_memory)
        for name, tensor in zip(self.names, tensors, strict=True):
            setattr(*_owner_and_attribute(module, name), tensor)
        result = module(observation_of(self.layout, rows))
        return tuple(result) if isinstance(result, list) else result

    def _step(self, rows: Tensor) -> Tensor:
        result = self.result(rows)
        if self.selection is not None:
            return self.selection.pick(result).reshape(len(rows), -1)
        buffers = [getattr(*_owner_and_attribute(self._own_copy(), name)) for name in self.names]
        return self.memory.columns(buffers) - self.first_memory

    def _own_copy(self) -> nn.Module:
        """Each thread has its own buffers."""
        if not hasattr(self._copies, "module"):
            self._copies.module = copy.deepcopy(self.module)
        return self._copies.module


def _owner_and_attribute(module: Any, name: str) -> tuple[Any, str]:
    *path, attribute = name.split(".")
    for step in path:
        module = getattr(module, step)
    return module, attribute


def _unpickle(module: Any, *fields: Any) -> BufferedFunction:
    return BufferedFunction(torchscript.from_bytes(module) if isinstance(module, bytes) else module, *fields)


def buffered_memory(module: nn.Module, request: Adaptation) -> RawPolicy | None:
    """None if no buffer changes when the module is called."""
    candidates = [name for name, buffer in module.named_buffers() if buffer.is_floating_point()]
    candidates = [name for name in candidates if not STATISTICS.fullmatch(name.rpartition(".")[2])]
    if not candidates:
        return None
    with torch.no_grad():
        tried = copy.deepcopy(module)
        try:
            for row in torch.tensor(request.probe, dtype=torch.float32):
                tried(observation_of(request.layout, row[None]))
        except Exception:  # it may take its observations in another way, which is found later
            return None
        before, after = (dict(each.named_buffers()) for each in (module, tried))
        names = [name for name in candidates if not torch.equal(before[name], after[name])]
        if not names:
            return None
        if reset := next((getattr(module, name) for name in RESET_METHODS if hasattr(module, name)), None):
            reset()  # the module may have been saved in the middle of an episode

    def functions(batched: bool) -> list[BufferedFunction]:
        return [
            BufferedFunction(module, request.layout, names, wanted, batched) for wanted in (request.selection, None)
        ]

    action, next_memory = functions(batched=False)
    rows = Context(memory_size=action.memory.size).added_to(request.probe)
    with policy_errors(rows), torch.no_grad():
        result = action.result(torch.tensor(rows[:1], dtype=torch.float32))
    shape = tuple(request.selection.pick(result).squeeze(0).shape)
    if not request.one_row and _work_alike(functions(batched=True), [action, next_memory], rows):
        action, next_memory = functions(batched=True)
    return RawPolicy(action, shape, request.selection.remainder(result), Context(0, action.memory.size, next_memory))


def _work_alike(batched: list[BufferedFunction], single: list[BufferedFunction], rows: np.ndarray) -> bool:
    try:
        return all(agree(fast(rows), slow(rows)) for fast, slow in zip(batched, single, strict=True))
    except PolicyError:  # it has its batch size built in
        return False
