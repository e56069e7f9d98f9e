"""The other tools, each with the settings that peers.py tries."""

from functools import cache

import numpy as np
import shap
import torch
from common import timed
from gpu import captum_values
from peer_tools import first_states, on_all_cores, onnx_function, shapiq_values
from shap.utils._legacy import DenseData
from sklearn.cluster import KMeans

PAPER = "shap Kernel, sampled"
SAMPLING = "shap Sampling"
FEW_FEATURES = 8  # they allow every coalition, and many centres are then the cheaper gain


def settings(n_features):
    """For each tool. A setting of two numbers is the background's rows and the coalitions, or the orders."""
    if n_features <= FEW_FEATURES:
        on_centres = [(size, budget) for size in (5, 10, 20, 50, 100, 200) for budget in (64, 128, 256)]
        with_trees = [(size, 256) for size in (10, 100, 200)]  # fitting trees takes so long that less gains nothing
    else:
        on_centres = [(10, 200), (30, 300), (30, 1000), (100, 300), (100, 1000), (300, 500), (300, 1000)]
        on_centres += [(100, 2048), (300, 2048), (1000, 1000), (1000, 2048)]
        with_trees = [(100, 1000), (300, 1000)]
    return {
        SAMPLING: [(5000,), (20_000,)],
        "shap Kernel, KMeans": on_centres,
        "shap Permutation": [(500, 4), (1500, 16)],
        "Captum": [(16, 64), (64, 256)],
        "shapiq LeverageSHAP": on_centres,
        "shapiq OddSHAP": with_trees,
        "shapiq RegressionMSR": with_trees,
    }


class Peers:
    """Runs the tools on one case."""

    def __init__(self, case):
        self.case = case
        self.memories = np.empty((0, case.memory_size), "f4") if case.memory_size else None
        self.background = self.as_features(case.rows(case.background))
        self.states = self.as_features(case.rows(case.states))
        self.centres = cache(self._centres)
        self.warm = set()

    def as_features(self, rows):
        """A memory is replaced by its number, as `onnx_function` takes it."""
        if self.memories is None:
            return rows
        inputs, memories = np.hsplit(rows, [-self.case.memory_size])
        numbers = len(self.memories) + np.arange(len(rows), dtype="f4")
        self.memories = np.vstack([self.memories, memories])
        return np.c_[inputs, numbers]

    def _centres(self, size, seed):
        """The centres, their weights, and the seconds. `shap.kmeans` would take ten times as long, for ten starts."""
        rows = self.case.rows(self.case.background)
        model, seconds = timed(lambda: KMeans(size, n_init=1, random_state=seed).fit(rows))
        weights = np.bincount(model.labels_, minlength=size) / len(rows)
        return self.as_features(model.cluster_centers_), weights, seconds

    def run(self, tool, setting, seed, n_states, patience, network):
        """The values of the first states, the seconds for each, and those of the set-up."""
        np.random.seed(seed)  # noqa: NPY002, because shap draws from this generator
        states = self.states[:n_states]
        uses_centres = tool.startswith("shapiq") or tool.endswith("KMeans")
        rows, weights, set_up = self.centres(setting[0], seed) if uses_centres else (self.background, None, 0)
        if network == "rounded":
            function = on_all_cores(self.case.rounded)
        else:
            function = onnx_function(self.case.graphs[network], self.memories)  # with the centres' memories
        explain = self._explainer(tool, setting, seed, function, rows, weights)
        if tool.startswith("shapiq") and tool not in self.warm:  # its imports are not counted
            explain(states[:1])
            self.warm.add(tool)
        return *first_states(explain, states, patience, together=4 if tool == "Captum" else 1), set_up

    def _explainer(self, tool, setting, seed, function, rows, weights):
        n_features = rows.shape[1]
        if tool == SAMPLING:
            explainer = shap.SamplingExplainer(function, rows)
            return lambda states: explainer.shap_values(states, nsamples=setting[0], silent=True)
        if tool.startswith("shapiq"):
            name = tool.split()[1]
            return lambda states: shapiq_values(function, states[0], name, rows, weights, setting[1], seed)
        if tool == "Captum":
            rows = torch.from_numpy(rows)
            return lambda states: captum_values(
                lambda inputs: torch.from_numpy(function(inputs.numpy())), torch.from_numpy(states), rows, setting, seed
            )
        if tool == "shap Permutation":
            size, orders = setting
            per_order = 2 * n_features + 1
            masker = shap.maskers.Independent(shap.sample(rows, size, random_state=seed), size)
            explainer = shap.PermutationExplainer(function, masker)
            explainer(self.states[:1], max_evals=per_order, silent=True)  # compiles with Numba, which is not counted
            return lambda states: explainer(states, max_evals=orders * per_order, silent=True).values
        if tool == PAPER:
            explainer = shap.KernelExplainer(self.case.agent.actor.policy.original, shap.sample(rows, setting[0]))
        else:
            explainer = shap.KernelExplainer(
                function, DenseData(rows, list(map(str, range(n_features))), None, weights)
            )
        options = {"l1_reg": False, "nsamples": setting[1], "silent": True, "gc_collect": False}
        return lambda states: explainer.shap_values(states, **options)
