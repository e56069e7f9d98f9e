"""Reading, writing and tracing TorchScript, which is the form in which many robot policies are shipped.

torch 2.16 no longer exports these functions from `torch.jit`, so they come from the modules that define them.
"""

import io
import warnings
from typing import Any

import torch
from torch import nn


def from_bytes(content: bytes) -> torch.jit.ScriptModule:
    """The module on the CPU, wherever it was saved."""
    from torch.jit._serialization import load

    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        script = load(io.BytesIO(content), map_location="cpu")
    _rename_devices_to_cpu(script)
    return script


def to_bytes(script: Any) -> bytes:
    return script.save_to_buffer()


def traced(module: nn.Module, example: torch.Tensor) -> torch.jit.ScriptModule:
    from torch.jit._trace import trace

    return trace(module, (example,), check_trace=False)


def _rename_devices_to_cpu(script: Any) -> None:
    """Tracing writes the name of the GPU into the code, where `map_location` does not reach."""
    for part in script.modules():
        for name in part._c._method_names():
            for node in part._c._get_method(name).graph.findAllNodes("prim::Constant"):
                if node.output().type().kind() == "DeviceObjType":
                    node.s_("value", "cpu")
