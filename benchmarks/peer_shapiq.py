"""Times shapiq's estimators for peers.py. It runs in its own Python (3.12, with shapiq[proxy] and onnxruntime)."""

import pickle
import sys
import time
import warnings

import numpy as np
import onnxruntime
from shapiq import approximator

warnings.simplefilter("ignore")
graph, name, states, rows, weights, budget = pickle.load(sys.stdin.buffer)
session = onnxruntime.InferenceSession(graph)


def explain(state):
    """One approximator an output, with the same seed, so that the coalitions are evaluated only once."""
    cache = {}

    def worth(masks):
        if new := list({mask.tobytes(): mask for mask in masks if mask.tobytes() not in cache}.values()):
            for part in np.array_split(np.array(new), 1 + len(new) * len(rows) // 4096):
                mixed = np.where(part[:, None], state, rows).reshape(-1, len(state)).astype(np.float32)
                outputs = session.run(None, {"rows": mixed})[0].reshape(len(part), len(rows), -1) if len(part) else []
                cache.update({mask.tobytes(): weights @ block for mask, block in zip(part, outputs, strict=True)})
        return np.array([cache[mask.tobytes()] for mask in masks])

    def values(output):
        options = {"index": "SV"} if name == "RegressionMSR" else {}
        estimator = getattr(approximator, name)(n=len(state), random_state=0, **options)
        game = lambda masks: worth(np.atleast_2d(masks).astype(bool))[:, output]  # noqa: E731
        return estimator.approximate(min(budget, 2 ** len(state)), game).get_n_order_values(1)

    return np.stack([values(output) for output in range(worth(np.ones((1, len(state)), bool)).shape[1])], 1)


start = time.perf_counter()
found = [explain(state).tolist() for state in states]
sys.stdout.buffer.write(pickle.dumps((found, time.perf_counter() - start)))
