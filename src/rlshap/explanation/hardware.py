"""Where a Function runs while it is explained: on a thread a core, or on a GPU."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from rlshap.errors import RlshapError
from rlshap.execution.resources import on_threads, resources
from rlshap.runtime.functions import Function
from rlshap.runtime.modules import torch_threads
from rlshap.shapley.masking import Model, Runner

GPU_BATCH = 2**20
GPU_SPEED = 100  # roughly, against a CPU core; planning gains little from a GPU


def chosen_device() -> torch.device:
    name = resources().device or ("cuda" if torch.cuda.is_available() else "cpu")
    if name != "cpu" and not (name.startswith("cuda") and torch.cuda.is_available()):
        found = "torch finds no CUDA device here" if name.startswith("cuda") else "only cpu and cuda are supported"
        raise RlshapError(f"device is {name!r}, but {found}. Use cpu.")
    return torch.device(name)


@dataclass(frozen=True)
class Placed:
    runner: Runner
    device: torch.device


@contextmanager
def placed(function: Function) -> Iterator[Placed]:
    """The function on tensors, with threads to spread work over. Torch's own threads rest meanwhile:
    whole units of work on each core beat splitting every small product."""
    device, threads = chosen_device(), torch.get_num_threads()
    with ExitStack() as stack:
        stack.enter_context(torch_threads(1))
        spread = on_threads if function.thread_safe else map
        if device.type == "cuda" and (model := function.on_gpu(device)):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            stack.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
            torch.set_float32_matmul_precision("highest")  # TF32 would add an error that stderr does not count
            yield Placed(Runner(model, GPU_BATCH, spread, effort=function.effort // GPU_SPEED), device)
            return

        def narrow(probes: torch.Tensor) -> Model:
            return _on_tensors(function.narrowed(probes.numpy(), spread), threads)

        model, shares = _on_tensors(function, threads), 8 if function.thread_safe else 1
        runner = Runner(model, function.batch, spread, narrow if function.narrows else None, shares, function.effort)
        yield Placed(runner, torch.device("cpu"))


def _on_tensors(function: Function, threads: int) -> Model:
    def tuned(rows: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(function(rows.numpy()))

    def users(rows: torch.Tensor) -> torch.Tensor:
        with torch_threads(threads):  # it is called from one thread, and may use torch's
            outputs = function(rows.numpy())
        return torch.from_numpy(np.ascontiguousarray(outputs, np.promote_types(outputs.dtype, np.float32)))

    return tuned if function.thread_safe else users
