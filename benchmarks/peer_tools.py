"""The policy as the peers get it, a loop over states, and shapiq for several outputs."""

import time

import numpy as np
import onnxruntime
from lightgbm import LGBMRegressor
from shapiq import approximator

from rlshap.execution.resources import thread_map
from rlshap.runtime.modules import torch_threads

ROWS_PER_CALL = 4096


def onnx_function(graph, memories=None):
    """The policy in ONNX Runtime, on all cores and in batches that fit the cache, which is faster than torch.

    The peers have no feature of several inputs. So with `memories`, a row's last entry is the number of its memory.
    """
    session = onnxruntime.InferenceSession(graph)
    port = session.get_inputs()[0].name

    def batch(rows):
        if memories is not None:
            rows = np.hstack([rows[:, :-1], memories[rows[:, -1].astype(int)]])
        return session.run(None, {port: rows})[0]

    def function(rows):
        parts = np.array_split(np.asarray(rows, "f4"), 1 + len(rows) // ROWS_PER_CALL)
        return np.concatenate([batch(part) for part in parts])

    return function


def on_all_cores(rounded):
    """The policy in bfloat16, with a batch on each core as rlshap runs it."""

    def function(rows):
        parts = np.array_split(np.asarray(rows, "f4"), min(len(rows), 2 + 2 * (len(rows) // (2 * ROWS_PER_CALL))))
        with torch_threads(1):
            return np.concatenate(list(thread_map(rounded, parts)))

    return function


def first_states(explain, states, patience, together=1):
    """The values of as many states as `patience` seconds allow, but of at least two, and the seconds for each."""
    values = []
    start = time.perf_counter()
    while len(values) < 2 or (len(values) < len(states) and time.perf_counter() - start < patience):
        some = states[len(values) : len(values) + together]
        values.extend(np.reshape(explain(some), (*some.shape, -1)))
    return np.array(values), (time.perf_counter() - start) / len(values)


def shapiq_values(function, state, name, rows, weights, budget, seed):
    """Each output has an approximator with the same seed, so that the coalitions are evaluated only once."""
    cache = {}

    def worth(masks):
        masks = np.atleast_2d(masks).astype(bool)
        if (key := masks.tobytes()) not in cache:
            mixed = np.where(masks[:, None], state, rows).reshape(-1, len(state))
            cache[key] = weights @ function(mixed).reshape(len(masks), len(rows), -1)
        return cache[key]

    def values(output):
        # With its default proxy, xgboost 3.5, RegressionMSR's values are 3.3 times too large even in an additive game.
        options = {"index": "SV", "proxy_model": LGBMRegressor(verbose=-1)} if name == "RegressionMSR" else {}
        estimator = getattr(approximator, name)(n=len(state), random_state=seed, **options)
        return estimator.approximate(budget, lambda masks: worth(masks)[:, output]).get_n_order_values(1)

    return np.stack([values(output) for output in range(function(state[None]).shape[1])], 1)
