"""A user's torch module, made to take flat rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from rlshap.errors import RlshapError
from rlshap.loaders.bare import Adaptation, BarePolicy, Convention, conventions, first_that_works
from rlshap.loaders.outputs import RawPolicy, Selection
from rlshap.loaders.recurrent.buffered import buffered_memory
from rlshap.loaders.recurrent.passed import passed_memory
from rlshap.runtime.functions import Function, PythonFunction, policy_errors
from rlshap.runtime.modules import TorchFunction, probing
from rlshap.runtime.moving import CPU, copy_on
from rlshap.spaces.layout import Layout


class ModulePolicy(BarePolicy):
    """It works on a copy of the module, in the mode that the module is in."""

    algorithm = "torch module"

    def __init__(self, module: nn.Module) -> None:
        self.module = copy_on(module, CPU)

    def adapt(self, request: Adaptation) -> RawPolicy:
        with probing():
            if recurrent := passed_memory(self.module, request) or buffered_memory(self.module, request):
                return recurrent
            candidates = self._candidates(request.layout, request.probe, request.selection, request.one_row)
            raw = first_that_works(candidates, request.probe)
        raw.function.tune(request.probe)
        return raw

    def _candidates(
        self, layout: Layout, probe: np.ndarray, selection: Selection, one_row: bool
    ) -> Iterator[Callable[[], RawPolicy]]:
        """A module that takes one observation is vectorised if torch can do that, and called in a loop if not.

        Observations come in the environment's own dtypes if the module takes those, and otherwise as floats.
        """
        stored = {tensor.dtype for tensor in self.module.state_dict().values()}
        double = torch.float64 in stored or (torch.float32 not in stored and probe.dtype == np.float64)
        input_types: list[tuple[type[np.floating], bool]] = [(np.float64 if double else np.float32, True)]
        if double or layout.integer.any():
            input_types.append((np.float64 if stored == {torch.float64} else np.float32, False))
        for vectorised in (True, False):
            for convention in conventions(one_row or not vectorised):
                for float_type, keep_integers in input_types:
                    adapter = Adapter(self.module, layout, selection, convention, keep_integers, vectorised)
                    yield partial(_raw_policy, adapter, float_type, probe)

    def identity(self, function: Function, probe: np.ndarray) -> object:
        weights = [tensor.detach().double().numpy() for tensor in self.module.state_dict().values()]
        return weights or super().identity(function, probe)


def _raw_policy(adapter: Adapter, dtype: type[np.floating], probe: np.ndarray) -> RawPolicy:
    with policy_errors(probe), torch.no_grad():
        shape, remainder = adapter.output_shape(torch.from_numpy(probe.astype(dtype)))
    function = TorchFunction(adapter, dtype)
    return RawPolicy(function if adapter.vectorised else PythonFunction(function.original), shape, remainder)


class Adapter(nn.Module):
    """Takes flat rows, calls the module in one convention, and gives one tensor (row, output)."""

    def __init__(
        self,
        inner: nn.Module,
        layout: Layout,
        selection: Selection,
        convention: Convention,
        keep_integers: bool,
        vectorised: bool,
    ) -> None:
        super().__init__()
        self.inner = inner
        self.layout = layout
        self.selection = selection
        self.convention = convention
        self.vectorised = vectorised
        self.integer_types = [
            torch.from_numpy(np.empty(0, part.dtype)).dtype if keep_integers and part.integer else None
            for part in layout.parts
        ]

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        pieces = self._pieces(rows)
        if self.convention is Convention.BATCH:
            outputs = self._action(*pieces)
        elif self.vectorised:
            outputs = torch.vmap(self._action)(*pieces)
        else:
            outputs = torch.stack([self._action(*observation) for observation in zip(*pieces, strict=True)])
        return outputs.flatten(1) if outputs.dim() > 1 else outputs.reshape(-1, 1)

    def output_shape(self, rows: torch.Tensor) -> tuple[tuple[int, ...], Selection]:
        """The shape of one observation's output, and what is left to select within it."""
        pieces = self._pieces(rows)
        if self.convention is not Convention.BATCH:
            pieces = [piece[0] for piece in pieces]
        result = self._result(*pieces)
        shape = tuple(self._tensor(result).shape)
        return shape if self.convention is Convention.ONE_OBSERVATION else shape[1:], self.selection.remainder(result)

    def _pieces(self, rows: torch.Tensor) -> list[torch.Tensor]:
        pieces = zip(self.layout.pieces(rows), self.integer_types, strict=True)
        return [piece if dtype is None else piece.round().to(dtype) for piece, dtype in pieces]

    def _action(self, *pieces: torch.Tensor) -> torch.Tensor:
        return self._tensor(self._result(*pieces))

    def _result(self, *pieces: torch.Tensor) -> Any:
        if self.convention is Convention.BATCH_OF_ONE:
            pieces = tuple(piece[None] for piece in pieces)
        result = self.inner(self.layout.nest(pieces))
        return tuple(result) if isinstance(result, list) else result

    def _tensor(self, result: Any) -> torch.Tensor:
        picked = self.selection.pick(result)
        if not isinstance(picked, torch.Tensor):
            raise RlshapError(f"The module returns a {type(picked).__name__}. Wrap it so that it returns a tensor.")
        return picked
