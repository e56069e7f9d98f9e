"""A torch module as a Function: traced to an ONNX graph for the CPU, and run as it is on a GPU."""

import copy
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from rlshap.errors import RlshapError
from rlshap.execution.resources import Spread
from rlshap.runtime.functions import Function, agree, blaming_the_policy
from rlshap.runtime.graphs import GraphFunction
from rlshap.spaces.layout import Layout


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
    """For trying a policy on a few rows. One that samples must not advance the user's generator, and on a
    busy machine waiting for threads takes far longer than such small products do."""
    with torch.random.fork_rng(devices=[]), torch_threads(1):
        yield


class Adapter(nn.Module):
    """A user's module, made to take flat rows and give one tensor (row, output).

    `feed` is "batch", "indices" for a batch of integers, or says how to map over rows a module that takes a single one.
    """

    def __init__(self, inner: nn.Module, layout: Layout, pick: Callable[[Any], Any], feed: str) -> None:
        super().__init__()
        self.inner, self.layout, self.pick, self.feed = inner, layout, pick, feed

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        batch = self.layout.structure(rows)
        if self.feed in ("batch", "indices"):
            outputs = self._tensor(batch if self.feed == "batch" else self.layout.structure(rows.long()))
        else:
            outputs = torch.vmap(lambda one: self._tensor(one if self.feed == "mapped rows" else one[None]))(batch)
        return outputs.flatten(1) if outputs.dim() > 1 else outputs.reshape(-1, 1)

    def _tensor(self, batch: Any) -> torch.Tensor:
        result = self.inner(batch)
        picked = self.pick(tuple(result) if isinstance(result, list) else result)
        if not isinstance(picked, torch.Tensor):
            raise RlshapError(f"The module returns a {type(picked).__name__}. Wrap it so that it returns a tensor.")
        return picked


class TorchFunction(Function):
    """`module` maps a tensor (row, input) to one of (row, output), and belongs to this object."""

    def __init__(self, module: nn.Module, dtype: type[np.floating] = np.float32) -> None:
        self.module, self.dtype = module, dtype
        self.graph: GraphFunction | None = None
        self._traced = False
        self._copies: dict[torch.device, nn.Module] = {}

    @property
    def thread_safe(self) -> bool:  # type: ignore[override]
        return self.graph is not None

    @property
    def narrows(self) -> bool:  # type: ignore[override]
        return self.graph is not None and self.graph.narrows

    @property
    def effort(self) -> int:
        return self.graph.effort if self.graph else super().effort

    def __reduce__(self) -> tuple[Any, ...]:
        """Workers get the graph alone, and so start without importing torch."""
        return self.graph.__reduce__() if self.graph else (TorchFunction, (self.module, self.dtype))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self.graph(rows) if self.graph else self.original(rows)

    def original(self, rows: np.ndarray) -> np.ndarray:
        """The outputs of the module itself."""
        with blaming_the_policy(rows), torch.no_grad():
            return self.module(torch.from_numpy(np.array(rows, self.dtype))).numpy()

    def tune(self, rows: np.ndarray) -> None:
        with probing():
            expected = self.original(rows)
            try:
                if not self._traced:
                    self._traced, self.graph = True, self._trace(np.resize(rows, (3, rows.shape[1])))
                if self.graph and not agree(self.graph(rows), expected):
                    self.graph = None
            except Exception:  # a module that cannot be traced runs in torch, more slowly
                self.graph = None

    def _trace(self, rows: np.ndarray) -> GraphFunction:
        file = io.BytesIO()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # A trace would freeze a branch on the data. Torch's own modules branch on shapes only.
            warnings.filterwarnings("error", category=torch.jit.TracerWarning, module=r"(?!torch\.)")
            example = (torch.from_numpy(np.array(rows, self.dtype)),)
            scripted = any(isinstance(part, torch.jit.ScriptModule) for part in self.module.modules())
            torch.onnx.export(
                torch.jit.trace(self.module, example, check_trace=False) if scripted else self.module,
                example,
                file,  # type: ignore[arg-type]
                input_names=["rows"],
                output_names=["outputs"],
                dynamic_axes={"rows": {0: "batch"}, "outputs": {0: "batch"}},
                opset_version=17,
                training=torch.onnx.TrainingMode.PRESERVE,
                dynamo=False,  # the newer exporter takes seconds
            )
        return GraphFunction(file.getvalue(), rows.shape[1:])

    def narrowed(self, probes: np.ndarray, spread: Spread = map) -> Function:
        return self.graph.narrowed(probes, spread) if self.graph else self

    def on_gpu(self, device: torch.device) -> Callable[[torch.Tensor], torch.Tensor]:
        if device not in self._copies:
            self._copies[device] = copy.deepcopy(self.module).to(device)
        return torch.no_grad()(self._copies[device].forward)
