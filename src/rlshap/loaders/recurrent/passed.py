"""Modules that take their memory as an argument, and return the next one."""

import inspect
import re
from annotationlib import Format
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlshap.errors import RlshapError
from rlshap.loaders.bare import Adaptation
from rlshap.loaders.outputs import Context, RawPolicy
from rlshap.loaders.recurrent.memory_shape import MemoryShape, observation_of
from rlshap.runtime.functions import PolicyError, agree
from rlshap.runtime.modules import TorchFunction

MEMORY_ARGUMENT = re.compile(r"h|hx|h_?in|h0|carry|.*(hidden|state|memory).*", re.IGNORECASE)


def _flattened(result: Any) -> list[Any]:
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in _flattened(item)]
    return [result]


def _memory_arguments(module: nn.Module) -> int:
    """How many arguments after the observation take the memory."""
    if isinstance(module, torch.jit.ScriptModule):
        schema = getattr(getattr(module, "forward", None), "schema", None)
        arguments = [(item.name, item.has_default_value()) for item in (schema.arguments[2:] if schema else [])]
    else:
        signature = inspect.signature(module.forward, annotation_format=Format.FORWARDREF)
        parameters = list(signature.parameters.values())[1:]
        arguments = [(p.name, p.default is not p.empty) for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    n_required = sum(not has_default for _, has_default in arguments)
    return n_required or int(bool(arguments) and MEMORY_ARGUMENT.fullmatch(arguments[0][0]) is not None)


class _Passing(nn.Module):
    """Calls `inner(observation, memory)`, and gives the action or the next memory.

    The memory is one argument, which may be a pair, or else one argument per tensor.
    """

    def __init__(self, inner: nn.Module, request: Adaptation, memory: MemoryShape, spread: bool, wanted: str) -> None:
        super().__init__()
        self.inner = inner
        self.layout = request.layout
        self.selection = request.selection
        self.memory = memory
        self.spread = spread
        self.wanted = wanted

    def results(self, rows: Tensor) -> tuple[tuple[Any, ...], list[Tensor]]:
        tensors = self.memory.tensors(rows[:, self.layout.width :])
        arguments = tensors if self.spread or len(tensors) == 1 else [tuple(tensors)]
        leaves = _flattened(self.inner(observation_of(self.layout, rows), *arguments))
        if len(leaves) <= len(tensors):
            raise ValueError("it does not return its next memory after its action")
        return tuple(leaves[: -len(tensors)]), leaves[-len(tensors) :]

    def forward(self, rows: Tensor) -> Tensor:
        others, memory = self.results(rows)
        if self.wanted == "memory":
            return self.memory.columns(memory)
        return self.selection.pick(others).reshape(rows.shape[0], -1)


def _without_memory(module: nn.Module, observation: Any, n_arguments: int) -> tuple[Any, ...] | None:
    """What the module returns when it is given None for its memory, if it takes that."""
    is_script = isinstance(module, torch.jit.ScriptModule)
    if is_script and "Optional" not in str(module.forward.schema.arguments[2].type):  # type: ignore[attr-defined]
        return None  # such a call would leave it unusable
    try:
        returned = module(observation, *[None] * n_arguments)
    except Exception:
        return None
    return (
        tuple(returned)
        if isinstance(returned, tuple | list) and all(map(torch.is_tensor, _flattened(returned)))
        else None
    )


def _memory_shapes(module: nn.Module, observation: Any, n_arguments: int) -> Iterator[MemoryShape]:
    """What the module returns when it is given no memory, and then what its recurrent layer's weights allow."""
    if returned := _without_memory(module, observation, n_arguments):
        yield MemoryShape(tuple(tuple(tensor.shape) for tensor in _flattened(returned[-n_arguments:])))
    weights = [weight for name, weight in module.state_dict().items() if re.search(r"weight_hh(_l\d+)?$", name)]
    if weights:
        gates, units = weights[0].shape
        count = 2 if gates == 4 * units else 1  # an LSTM has a cell state too
        yield MemoryShape(((len(weights), 1, units),) * count)
        yield MemoryShape(((1, units),) * count)


def passed_memory(module: nn.Module, request: Adaptation) -> RawPolicy | None:
    """None if the module takes only observations."""
    if not (n_arguments := _memory_arguments(module)):
        return None
    first = observation_of(request.layout, torch.tensor(request.probe[:1], dtype=torch.float32))
    cause = "it has no recurrent layer of torch's, and does not take None for its first memory"
    with torch.no_grad():
        shapes = list(_memory_shapes(module, first, n_arguments))
    for memory in shapes:
        context = Context(memory_size=memory.size)
        rows = context.added_to(request.probe)
        action, next_memory = (
            TorchFunction(_Passing(module, request, memory, n_arguments > 1, wanted)) for wanted in ("action", "memory")
        )
        try:
            alone = np.vstack([next_memory(row[None]) for row in rows])
            if not agree(next_memory(rows), alone) or alone.shape[1] != memory.size:
                raise PolicyError("its memory in a batch differs from that of single rows")
        except PolicyError as error:
            cause = str(error.__cause__ or error)
            continue
        with torch.no_grad():
            start = torch.tensor(np.c_[request.probe[:1], np.zeros((1, memory.size))], dtype=torch.float32)
            others, _ = _Passing(module, request, memory, n_arguments > 1, "action").results(start)
            own_start = _without_memory(module, first, n_arguments)
        if own_start and not torch.allclose(_flattened(own_start)[0], others[0], atol=1e-5):
            raise RlshapError(  # an episode starts with zeros here
                "The module's first memory is not zero. Wrap it so that it takes and returns the difference from that."
            )
        for function in (action, next_memory):
            function.tune(rows)
        shape = tuple(request.selection.pick(others).shape[1:])
        return RawPolicy(action, shape, request.selection.remainder(others), Context(0, memory.size, next_memory))
    raise RlshapError(
        f"The module takes further arguments, which rlshap could not fill with a memory ({cause[:200]}). Give it a "
        "method forward(observations, memory) that returns (actions, next memory), or one that takes observations only."
    )
