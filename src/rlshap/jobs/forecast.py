"""`--dry-run`: what a job would do, and how long it would take, from small timed trials."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

import rlshap
from rlshap.execution.resources import compute, resources
from rlshap.explanation.engine import MOST_STATES
from rlshap.jobs.plan import Inputs, Settings, steps
from rlshap.rollouts.steps import as_steps
from rlshap.studies.closed_loop.returns import EPISODES_PER_FEATURE
from rlshap.studies.policy.background import budget_for

BASE_BYTES = 800e6  # the libraries, and one batch's working memory
SHARING = 0.3  # a state costs about n ** −SHARING of its lone cost in a batch of n
TRIAL_STATES = 32


@dataclass(frozen=True)
class Item:
    study: str
    tasks: str
    seconds: float


@dataclass(frozen=True)
class Trial:
    """A small explanation, from which larger ones are foretold."""

    result: xr.Dataset
    seconds: float

    @property
    def rate(self) -> float:
        return self.result.attrs["evaluations"] / self.seconds or 1e6

    def scaled(self, states: int, tolerance: float) -> tuple[str, float]:
        attrs, tried = self.result.attrs, self.result.sizes["state"]
        each = attrs["evaluations"] / tried
        if attrs["method"] == "sampled":
            each *= (attrs["tolerance"] / tolerance) ** 2 * (tried / min(states, MOST_STATES)) ** SHARING
            each = max(500, each)
        return f"{states:,} states, about {states * each:,.0f} policy evaluations", states * each / self.rate


def forecast(inputs: Inputs, settings: Settings, depth: str) -> tuple[list[Item], float]:
    """The studies with their work and time, and the peak memory of the main process in bytes."""
    s, features, cores = settings, len(inputs.groups), resources().cores
    asked: dict[str, Any] = {"background": inputs.pool, "groups": inputs.groups, "ignore_checks": True}
    asked |= s.section("target", "removal")
    available, tolerance = inputs.episodes.sizes["step"], max(s.tolerance, 0.015)
    rlshap.explain(inputs.agent, inputs.episodes, n_states=1, tolerance=1, **asked)  # warms up

    def tried(count: int, **options: Any) -> Trial:
        return Trial(*_timed(lambda: rlshap.explain(inputs.agent, inputs.episodes, n_states=count, **asked, **options)))

    usual = own = tried(TRIAL_STATES, tolerance=tolerance)  # the other studies do not take the explanation's method
    if s.method != "auto" or s.reduce or not s.tolerance:
        count = TRIAL_STATES if s.method == "auto" and s.tolerance else 2
        own = tried(count, tolerance=s.tolerance and tolerance, **s.section("method", "reduce", "background_size"))
    rate = usual.rate

    def explaining(states: int, at: float) -> tuple[str, float]:
        return usual.scaled(min(states, available), at)

    first_episode = int((as_steps(inputs.agent, inputs.episodes, "states").episode == 0).sum())
    first_episode = first_episode if "episode_index" in inputs.episodes.coords else available
    per_episode = 0.0
    if inputs.agent.env and depth != "explain":
        with compute(workers=1):
            some = list(range(0, features, -(-features // 16)))
            _, per_episode = _timed(
                lambda: rlshap.blind(
                    inputs.agent, reference=inputs.episodes, episodes=2, features=some, groups=inputs.groups
                )
            )
        per_episode /= (2 * len(some) + 8) * cores

    def playing(episodes: int, length: float = 1) -> tuple[str, float]:
        return f"{episodes:,} episodes", episodes * per_episode * length

    sizes = [*s.background_sizes, *s.background_sizes, inputs.pool.sizes["step"]]
    states = min(s.background_states, available)
    queries = (
        s.repeats
        * states
        * sum(min(budget_for(size, states, features), 2 ** min(features, 30) * size) for size in sizes)
    )
    work = {
        "explanation": own.scaled(min(s.n_states, available), s.tolerance or 1),
        "blinding": playing((features + 2) * s.blind_episodes),
        "timeline": explaining(min(s.timeline_steps, first_episode), 0.02),
        "background": (f"{len(sizes) * s.repeats} backgrounds", 0.7 * queries / rate + 1.5 * s.repeats),
        "returns": playing(EPISODES_PER_FEATURE * features, 0.7),
        "deletion": playing(8 * min(features, 12) * max(4, s.blind_episodes // 6), 0.7),
        "sensors": playing(30 * features + 6 * s.blind_episodes),
        "interactions": ("32 states", 3 * 32 * 2**16 / rate),
        "conditional_importance": ("300 states", 6 * explaining(300, 0.03)[1] + 2),
        "critic_importance": ("300 states", 4 * explaining(300, 0.02)[1]),
    }
    planned = [step for step in steps(inputs, s, depth) if step.name in work]
    items = [Item(step.name, *((step.obstacle, 0) if step.obstacle else work[step.name])) for step in planned]
    values = min(s.n_states, available) * int(np.prod(own.result["shap"].shape[1:]))
    memory = BASE_BYTES + 64 * values + 4 * inputs.pool["observation"].nbytes
    return [*items, Item("report", "figures and page", {"explain": 5, "audit": 10, "deep": 13}[depth])], memory


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start
