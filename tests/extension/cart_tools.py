"""A package that adds a loader, a fault, a simulator and a study to rlshap, through `rlshap.extend` alone."""

import json
from pathlib import Path

import numpy as np
import xarray as xr
from gymnasium import spaces

from rlshap import extend


class GainsLoader(extend.Loader):
    description = "linear controllers (.gains)"

    def recognises(self, source):
        return isinstance(source, Path) and source.suffix == ".gains"

    def load(self, source, options):
        gains = np.array(json.loads(source.read_text()))
        return lambda observations: observations @ gains.T


class Inverted(extend.Fault):
    def transform(self, readings, steps, memories):
        return -readings

    def describe(self):
        return "an inverted sign"


class Carts(extend.Simulator):
    """Point masses that are pushed to the origin, all in one array."""

    def __init__(self, n_slots):
        self.state = np.zeros((n_slots, 2))
        self.time = np.zeros(n_slots)

    def reset(self, slots, seeds):
        self.state[slots] = [np.random.default_rng(seed).normal(size=2) for seed in seeds]
        self.time[slots] = 0
        return self.state[slots]

    def step(self, slots, actions):
        self.state[slots] += 0.2 * np.c_[self.state[slots, 1], actions]
        self.time[slots] += 1
        rows = self.state[slots]
        return extend.Transitions(rows, -(rows[:, 0] ** 2), np.zeros(len(rows), bool), self.time[slots] >= 30)


class CartEnvironment(extend.Environment):
    label = "carts"

    def interface(self):
        layout = extend.Layout.of_space(spaces.Box(-np.inf, np.inf, (2,), float)).renamed(["position", "speed"])
        return extend.Interface(layout, extend.Actions.of_space(spaces.Box(-5, 5, (1,), float)))

    def open(self, n_slots, *, render=False):
        return Carts(n_slots)


def effort(job):
    return xr.Dataset({"effort": abs(job.episodes["action"]).mean("step")})


def effort_findings(run):
    return [f"The mean push is {run.effort['effort'].item():.2f}."]


LOADER = GainsLoader()
ENVIRONMENT = CartEnvironment()
STUDY = extend.Study("effort", effort, cost=lambda job, speeds: extend.Cost("one mean", 1))
CHAPTER = extend.Chapter(
    "effort",
    section=lambda run: extend.Section("effort", "How hard does the agent push?", effort_findings(run)[0]),
    findings=effort_findings,
    table_along="output",
)
