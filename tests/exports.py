"""Recurrent policies in the forms that Isaac Lab and Unitree export."""

import warnings

import numpy as np
import torch
from torch import nn
from torch.jit._script import script


class Stateful(nn.Module):
    """Keeps its memory in buffers, which `forward` overwrites."""

    def __init__(self, memory, actor):
        super().__init__()
        self.memory = memory
        self.actor = actor
        self.register_buffer("hidden_state", torch.zeros(memory.num_layers, 1, memory.hidden_size))
        self.register_buffer("cell_state", torch.zeros(memory.num_layers, 1, memory.hidden_size))

    def forward(self, x):
        out, (h, c) = self.memory(x.unsqueeze(0), (self.hidden_state, self.cell_state))
        self.hidden_state[:] = h
        self.cell_state[:] = c
        return self.actor(out.squeeze(0))

    @torch.jit.export
    def reset_memory(self):
        self.hidden_state[:] = 0.0
        self.cell_state[:] = 0.0


class Passing(nn.Module):
    def __init__(self, memory, actor):
        super().__init__()
        self.memory = memory
        self.actor = actor

    def forward(self, x, h_in, c_in):
        out, (h, c) = self.memory(x.unsqueeze(0), (h_in, c_in))
        return self.actor(out.squeeze(0)), h, c


def export(module, arguments, path, inputs, outputs, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, arguments, path, input_names=inputs, output_names=outputs, dynamo=False, **options)
    return path


def as_onnx(memory, actor, path, batch=1):
    state = torch.zeros(memory.num_layers, batch, memory.hidden_size)
    arguments = torch.zeros(batch, memory.input_size), state, state.clone()
    names = ["obs", "h_in", "c_in"], ["actions", "h_out", "c_out"]
    return export(Passing(memory, actor), arguments, path, *names, opset_version=11)


def as_torchscript(memory, actor, path):
    """It is saved in the middle of an episode, as can happen."""
    module = script(Stateful(memory, actor))
    with torch.no_grad():
        module(torch.ones(1, memory.input_size))
    module.save(str(path))
    return path


def g1_network(folder):
    """The published G1 policy, from its arrays."""
    network = nn.ModuleDict(
        {"memory": nn.LSTM(47, 64), "actor": nn.Sequential(nn.Linear(64, 32), nn.ELU(), nn.Linear(32, 12))}
    )
    network.load_state_dict({name: torch.tensor(array) for name, array in np.load(folder / "weights.npz").items()})
    return network["memory"], network["actor"]
