"""The GPU path beside Captum, from stored arrays.

python benchmarks/gpu.py store cheetah.npz    on a machine with the simulator and the public agents
python benchmarks/gpu.py run cheetah.npz      on the GPU machine, with no simulator and no SB3
"""

import sys

import numpy as np
import torch
from common import error, load, reference, thousand_states, timed

import rlshap


def store(path):
    agent, known = load("HalfCheetah"), reference("HalfCheetah")
    actor = agent.actor.policy.module.policy.actor
    weights = [parameter.numpy() for parameter in (*actor.latent_pi.parameters(), *actor.mu.parameters())]
    np.savez(path, *weights, **known | {"states": thousand_states(agent, known["states"])})


def network_from(arrays):
    nn = torch.nn
    network = nn.Sequential(
        nn.Linear(17, 256), nn.ReLU(True), nn.Linear(256, 256), nn.ReLU(True), nn.Linear(256, 6), nn.Tanh()
    )
    for index, parameter in enumerate(network.requires_grad_(False).parameters()):
        parameter.copy_(torch.from_numpy(arrays[f"arr_{index}"]))
    return network


def captum_values(network, states, background, walks, seed=0):
    """Captum's best use: every feature order gets fresh rows, and all states go through in one batch."""
    from captum.attr import ShapleyValueSampling

    torch.manual_seed(seed)
    (rows, orders), total = walks, 0
    inputs, sampler = states.repeat_interleave(rows, 0), ShapleyValueSampling(network)
    for _ in range(orders):
        drawn = background[torch.randint(len(background), (len(inputs),), device=states.device)]
        total += (
            sampler.attribute(inputs, baselines=drawn, n_samples=1)
            .reshape(len(states), rows, -1, states.shape[1])
            .mean(1)
        )
    return (total / orders).transpose(1, 2).cpu().numpy()


def run(path):
    known = dict(np.load(path))
    network, states, background = network_from(known), known["states"], known["background"]
    agent = rlshap.load_agent(network).bound(states)
    print(torch.cuda.get_device_name(), "torch", torch.__version__)

    def ours():
        return rlshap.explain(agent, states, background=background, device="cuda")

    cold = timed(ours)[1]
    result, seconds = timed(ours, 7)
    miss = error(result.shap.values, known)
    print(
        f"rlshap  {seconds:.3f} s warm ({cold:.2f} s cold), error {miss:.4f}, "
        f"{result.evaluations / 1e6:.0f} million evaluations"
    )
    on_card = [torch.tensor(array, dtype=torch.float32, device="cuda") for array in (states, background)]
    network.cuda()
    for walks in ((1, 256), (4, 256), (16, 256), (64, 128)):
        values, theirs = timed(lambda: captum_values(network, *on_card, walks), 2)
        ratio = theirs * error(values, known) ** 2 / (seconds * miss**2)
        print(
            f"Captum  {theirs:.3f} s, error {error(values, known):.4f} with {walks[0]} rows × {walks[1]} orders: "
            f"{ratio:.0f}× at equal error"
        )


if __name__ == "__main__":
    {"store": store, "run": run}[sys.argv[1]](sys.argv[2])
