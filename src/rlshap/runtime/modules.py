"""A torch module as a Function: exported to an ONNX graph for the CPU, and run as it is on a GPU."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from rlshap.errors import RlshapWarning
from rlshap.execution.resources import ParallelMap
from rlshap.runtime.export import NotExportable, to_onnx
from rlshap.runtime.functions import Function, TensorFunction, agree, policy_errors
from rlshap.runtime.graphs import GraphFunction
from rlshap.runtime.moving import copy_on

EXAMPLE_ROWS = 3  # exporters treat a batch of 1 as a special case


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def probing() -> Iterator[None]:
    """For trying a policy on a few rows.

    A policy that samples must not advance the user's generator. And on a busy machine, waiting for torch's
    threads takes far longer than such small products do.
    """
    with torch.random.fork_rng(devices=[]), torch_threads(1):
        yield


class TorchFunction(Function):
    """`module` maps a tensor (row, input) to one of shape (row, output), and belongs to this object."""

    def __init__(self, module: nn.Module, dtype: type[np.floating] = np.float32) -> None:
        self.module = module
        self.graph: GraphFunction | None = None
        self._dtype = dtype
        self._export_tried = False
        self._on_device: dict[torch.device, nn.Module] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Workers get the graph alone, and so start without importing torch."""
        return self.graph.__reduce__() if self.graph else (TorchFunction, (self.module, self._dtype))

    @property
    def dtype(self) -> type[np.floating]:
        return self._dtype

    @property
    def thread_safe(self) -> bool:
        return self.graph is not None

    @property
    def cost(self) -> int:
        return self.graph.cost if self.graph else super().cost

    @property
    def batch_size(self) -> int:
        return self.graph.batch_size if self.graph else super().batch_size

    @property
    def prunable(self) -> bool:
        return self.graph is not None and self.graph.prunable

    def pruned(self, probes: np.ndarray, parallel_map: ParallelMap = map) -> Function:
        return self.graph.pruned(probes, parallel_map) if self.graph else self

    def rounded(self, examples: np.ndarray) -> Function | None:
        return self.graph.rounded(examples) if self.graph else None

    def shuffled(self, rng: np.random.Generator) -> Function | None:
        return self.graph.shuffled(rng) if self.graph else None

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.graph(rows) if self.graph else self.original(rows)

    def original(self, rows: np.ndarray) -> np.ndarray:
        """The outputs of the module itself."""
        with policy_errors(rows), torch.no_grad():
            return self.module(self._tensor(rows)).numpy()

    def _tensor(self, rows: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.array(rows, self._dtype))

    def tune(self, rows: np.ndarray) -> None:
        if self._export_tried and self.graph is None:
            return
        with probing():
            expected = self.original(rows)
            try:
                self.graph = self.graph or self._exported(rows)
                if np.isfinite(expected).all() and not agree(self.graph(rows), expected):
                    raise NotExportable("the exported graph gives other outputs than the module")
            except Exception as error:  # ONNX Runtime, too, may refuse the graph
                self.graph = None
                warnings.warn(
                    f"The policy could not be exported to ONNX ({str(error)[:200]}). It runs in torch instead, "
                    "which gives the same values but takes several times as long.",
                    RlshapWarning,
                    stacklevel=2,
                )

    def _exported(self, rows: np.ndarray) -> GraphFunction:
        self._export_tried = True
        example = np.resize(rows, (EXAMPLE_ROWS, rows.shape[1]))
        return GraphFunction(to_onnx(self.module, self._tensor(example)), rows.shape[1:])

    def on_gpu(self, device: torch.device) -> TensorFunction:
        if device not in self._on_device:
            self._on_device[device] = copy_on(self.module, device)
        return torch.no_grad()(self._on_device[device].forward)
