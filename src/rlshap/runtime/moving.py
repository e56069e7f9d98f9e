"""Moving a user's torch module to another device, with all that `Module.to` leaves behind."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")


def copy_on(module: nn.Module, device: torch.device) -> nn.Module:
    """A copy on this device. That includes its plain tensors, and any attribute that names the module's device."""
    with torch.no_grad(), _CopyingTensorsTo(device):
        copied = copy.deepcopy(module)
    for part in copied.modules():
        for name, value in vars(part).items():
            if isinstance(value, torch.device):
                setattr(part, name, device)
            elif isinstance(value, str) and name.endswith("device"):
                setattr(part, name, str(device))
    return copied.to(device)


class _CopyingTensorsTo(TorchFunctionMode):
    """The copies are detached, because `deepcopy` refuses what a module has kept from its last pass in training."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is Tensor.__deepcopy__:
            return args[0].detach().clone().to(self.device)
        return function(*args, **(kwargs or {}))
