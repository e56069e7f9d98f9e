"""The agents of peers.py, each with a background, 1,000 states, and the true values of the first 16."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from common import SIX, folder, g1, go1, load, reference, thousand_states

import rlshap
from rlshap.checks.policy import mixed_rows
from rlshap.loaders.load import DEMO
from rlshap.runtime.functions import agree
from rlshap.runtime.graphs import GraphFunction

N_STATES = 1000
N_CHECKED = 16
FINE_TOLERANCE = 0.0025
PRUNING_PROBES = 48_000  # as many as rlshap takes


@dataclass
class Case:
    """`background` and `states` are arrays, or recorded steps if the agent has a memory."""

    agent: rlshap.Agent
    background: object
    states: object
    known: dict | None = None

    def explain(self, states=None, **options):
        return rlshap.explain(
            self.agent, self.states if states is None else states, background=self.background, **options
        )

    @cached_property
    def truth(self):
        """Where no independent values exist, these are rlshap's own at a quarter of the error."""
        if self.known:
            return self.known
        first = slice(N_CHECKED)
        states = self.states.isel(step=first) if self.memory_size else self.states[first]
        fine = self.explain(states, tolerance=FINE_TOLERANCE, seed=99)
        return {"shap": fine.shap.values, "scale": fine.unit.values}

    @property
    def memory_size(self):
        return self.agent.actor.context_size

    def rows(self, data):
        """All that the network takes."""
        return np.asarray(np.hstack([data.observation, data.context]) if self.memory_size else data, "f4")

    @cached_property
    def graphs(self):
        """The whole network and the pruned one."""
        policy = self.agent.actor.policy
        whole = getattr(policy, "graph", getattr(policy, "inner", policy))
        states, background = self.rows(self.states), self.rows(self.background)
        inputs = np.arange(states.shape[1])
        probes = mixed_rows(states, background, inputs, np.random.default_rng(0), PRUNING_PROBES)
        assert agree(whole(probes), policy(probes))
        return {"whole": whole.model, "pruned": whole.pruned(probes).model}

    @cached_property
    def rounded(self):
        """The pruned network in bfloat16, or None if rlshap would not use that here."""
        states = self.rows(self.states)
        return GraphFunction(self.graphs["pruned"], states.shape[1:]).rounded(states)


def public(name):
    agent, known = load(name), reference(name)
    return Case(agent, known["background"], thousand_states(agent, known["states"]), known)


def played(agent):
    pool, episodes = (rlshap.collect(agent, seed=seed) for seed in (0, 1))
    states = episodes.isel(step=np.random.default_rng(0).permutation(episodes.sizes["step"])[:N_STATES])
    if agent.actor.context_size:
        return Case(agent, pool, states)
    return Case(agent, pool.observation.values, states.observation.values)


def random_network(like, widths, activation):
    """On a public agent's states, with weights large enough to be far from linear."""
    other, nn = public(like), torch.nn
    torch.manual_seed(0)
    sizes = [other.states.shape[1], *widths, len(other.known["scale"])]
    layers = [nn.Linear(*pair) for pair in itertools.pairwise(sizes)]
    for layer in layers:
        nn.init.kaiming_normal_(layer.weight.requires_grad_(False))
    layers[0].weight /= torch.tensor(other.background.std(0), dtype=torch.float32)
    layers[0].bias.data = -layers[0].weight @ torch.tensor(other.background.mean(0), dtype=torch.float32)
    network = nn.Sequential(*(part for layer in layers[:-1] for part in (layer, activation())), layers[-1], nn.Tanh())
    return Case(rlshap.load_agent(network).bound(other.states), other.background, other.states)


CASES = {name: lambda name=name: public(name) for name in SIX} | {
    "PPO HalfCheetah, 2×256 ReLU": lambda: played(rlshap.load_agent(folder("ppo", "HalfCheetah"))),
    "TRPO Hopper, 2×64 tanh": lambda: played(rlshap.load_agent(DEMO)),
    "Random, 3×128 ELU": lambda: random_network("Walker2d", [128] * 3, torch.nn.ELU),
    "Random, 1×512 SiLU": lambda: random_network("Ant", [512], torch.nn.SiLU),
    "Go1": lambda: played(go1()),
    "G1": lambda: played(g1()),
}
