"""What the peers share, whichever Python they run in."""

import time

import numpy as np
import onnxruntime

PATIENCE = 3  # seconds after which a setting explains no further state


def onnx_function(graph):
    """The policy in ONNX Runtime, on all cores and in batches that fit the cache: faster than torch."""
    session = onnxruntime.InferenceSession(graph)

    def function(rows):
        parts = np.array_split(np.asarray(rows, "f4"), 1 + len(rows) // 4096)
        return np.concatenate([session.run(None, {"rows": part})[0] for part in parts])

    return function


def first_states(explain, states, together=1):
    """Values of as many states as patience allows, but at least two, and the seconds for each."""
    values, start = [], time.perf_counter()
    while len(values) < 2 or (len(values) < len(states) and time.perf_counter() - start < PATIENCE):
        found = explain(states[len(values) : len(values) + together])
        values.extend(np.reshape(found, (together, states.shape[1], -1)))
    return np.array(values), (time.perf_counter() - start) / len(values)
