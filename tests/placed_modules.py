"""One small network, in the forms that tie a module to a device."""

import torch
from torch import nn
from torch.jit._trace import trace
from toys import normal

import rlshap


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 2)).eval()


class Normalising(nn.Module):
    """Its mean is a plain attribute, which `to` does not move."""

    def __init__(self, device="cpu"):
        super().__init__()
        self.inner = network().to(device)
        self.mean = torch.zeros(4, device=device)

    def forward(self, observations):
        return self.inner(observations - self.mean)


class ThroughNumpy(Normalising):
    def forward(self, observations):
        return self.inner(torch.from_numpy(observations.numpy()))


class NamesItsDevice(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.device = torch.device(device)
        self.inner = network().to(device)

    def forward(self, observations):
        return self.inner(observations.to(self.device))


def traced(module, device, folder):
    trace(module, torch.ones(3, 4, device=device)).save(folder / "policy.pt")
    return folder / "policy.pt"


def exported(module, device, folder):
    example = (torch.ones(3, 4, device=device),)
    program = torch.export.export(module, example, dynamic_shapes=[{0: torch.export.Dim("batch")}])
    torch.export.save(program, folder / "policy.pt2")
    return folder / "policy.pt2"


def exact_values(source, device):
    agent = source if isinstance(source, rlshap.Agent) else rlshap.load_agent(source, trust_code=True)
    return rlshap.explain(agent, normal(0, 5, 4), background=normal(1, 50, 4), method="exact", device=device).shap
