"""Times shapiq's estimators for peers.py. It runs in its own Python (3.12, with shapiq[proxy] and onnxruntime)."""

import pickle
import sys
import warnings

import numpy as np
from peer_tools import first_states, onnx_function
from shapiq import approximator

warnings.simplefilter("ignore")
graph, states, settings = pickle.load(sys.stdin.buffer)
function = onnx_function(graph)
outputs = function(states).shape[1]


def explain(state, name, rows, weights, budget):
    """One approximator an output, with the same seed, so that the coalitions are evaluated only once."""
    cache = {}

    def worth(masks):
        masks = np.atleast_2d(masks).astype(bool)
        if (key := masks.tobytes()) not in cache:
            mixed = np.where(masks[:, None], state.astype("f4"), rows).reshape(-1, len(state))
            cache[key] = weights @ function(mixed).reshape(len(masks), len(rows), outputs)
        return cache[key]

    def values(output):
        options = {"index": "SV"} if name == "RegressionMSR" else {}
        estimator = getattr(approximator, name)(n=len(state), random_state=0, **options)
        return estimator.approximate(budget, lambda masks: worth(masks)[:, output]).get_n_order_values(1)

    return np.stack([values(output) for output in range(outputs)], 1)


found = []
for name, rows, weights, budget in settings:
    rows = rows.astype("f4")
    explain(states[0], name, rows[:1], weights[:1], budget)  # loads what it needs, which is not counted
    values, seconds = first_states(lambda state: explain(state[0], name, rows, weights, budget), states)
    found.append((values.tolist(), seconds))
sys.stdout.buffer.write(pickle.dumps(found))
