"""Where a Function runs while it is explained: on one thread per core, or on a GPU."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch

from rlshap.errors import RlshapError, RlshapWarning
from rlshap.execution.resources import ParallelMap, resources, thread_map
from rlshap.runtime.functions import Function, TensorFunction
from rlshap.runtime.modules import torch_threads
from rlshap.shapley.masking import Model

GPU_BATCH_FACTOR = 32  # times the CPU's batch size, which fills a large card and fits on a small one
GPU_SPEED = 100  # roughly, against one CPU core
CALLS_FOR_THREADS = 8
MOST_EXAMPLES = 256


def chosen_device() -> torch.device:
    name = resources().device or ("cuda" if torch.cuda.is_available() else "cpu")
    if name != "cpu" and not name.startswith("cuda"):
        raise RlshapError(f"device is {name!r}, but only cpu and cuda are supported. Use one of them.")
    if name != "cpu" and not torch.cuda.is_available():
        raise RlshapError(f"device is {name!r}, but torch finds no CUDA device here. Use cpu.")
    return torch.device(name)


@contextmanager
def model_on_device(function: Function, examples: np.ndarray) -> Iterator[tuple[Model, torch.device]]:
    """The function on tensors, and the device that they must be on. A GPU is first tried on the rows `examples`.

    Torch's own threads rest meanwhile, because a whole task per core is faster than splitting every small product.
    """
    device = chosen_device()
    users_threads = torch.get_num_threads()
    parallel_map: ParallelMap = thread_map if function.thread_safe else map
    with torch_threads(1):
        if device.type == "cuda" and (forward := _on_gpu(function, device, examples)):
            batch_size = GPU_BATCH_FACTOR * function.batch_size
            with _without_tf32():
                yield Model(forward, batch_size, function.cost // GPU_SPEED, parallel_map), device
            return
        yield _cpu_model(function, examples, parallel_map, users_threads), torch.device("cpu")


def _cpu_model(function: Function, examples: np.ndarray, parallel_map: ParallelMap, users_threads: int) -> Model:
    def prune(probes: torch.Tensor) -> Model:
        return _cpu_model(function.pruned(probes.numpy(), parallel_map), examples, parallel_map, users_threads)

    @cache
    def rounded() -> Model | None:
        faster = function.rounded(examples[:MOST_EXAMPLES])
        return None if faster is None else _cpu_model(faster, examples, parallel_map, users_threads)

    return Model(
        _on_cpu_tensors(function, users_threads),
        function.batch_size,
        function.cost,
        parallel_map,
        least_calls=CALLS_FOR_THREADS if function.thread_safe else 1,
        prune=prune if function.prunable else None,
        rounded=rounded,
    )


def _on_gpu(function: Function, device: torch.device, examples: np.ndarray) -> TensorFunction | None:
    """None if the function runs on the CPU only. It may also call NumPy, or the card may be full or too old."""
    try:
        forward = function.on_gpu(device)
        if forward is None:
            return None
        forward(torch.tensor(examples[:2], device=device))
    except Exception as error:
        cause = str(error).strip().splitlines()[-1:]
        warnings.warn(
            f"The policy does not run on the GPU ({type(error).__name__}: {''.join(cause)[:200]}). It is explained on "
            "the CPU instead. Pass --device cpu (device='cpu') to skip this attempt.",
            RlshapWarning,
            stacklevel=2,
        )
        return None
    turn = threading.Lock()

    def one_call_at_a_time(rows: torch.Tensor) -> torch.Tensor:
        """The card works through calls in order anyway, and only one of them then holds its activations."""
        with turn:
            return forward(rows)

    return one_call_at_a_time


@contextmanager
def _without_tf32() -> Iterator[None]:
    """TF32 would add an error that the standard errors do not count."""
    cudnn: Any = torch.backends.cudnn
    backends = torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn
    precisions = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        for backend, precision in zip(backends, precisions, strict=True):
            backend.fp32_precision = precision


def _on_cpu_tensors(function: Function, users_threads: int) -> TensorFunction:
    def on_any_thread(rows: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(function(rows.numpy()))

    def on_one_thread(rows: torch.Tensor) -> torch.Tensor:
        with torch_threads(users_threads):  # so it may use torch's threads itself
            outputs = function(rows.numpy())
        return torch.from_numpy(np.ascontiguousarray(outputs, np.promote_types(outputs.dtype, np.float32)))

    return on_any_thread if function.thread_safe else on_one_thread
