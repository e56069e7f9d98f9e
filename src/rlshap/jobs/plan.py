"""Which studies a job runs, with which settings, and from which earlier results."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

import rlshap
from rlshap.agent import Agent
from rlshap.errors import check_choice, check_count, check_positive, check_seed, check_share
from rlshap.explanation.backgrounds import check_reduction
from rlshap.explanation.engine import METHODS
from rlshap.shapley.conditional import REMOVALS, obstacle
from rlshap.spaces.groups import Groups
from rlshap.studies.closed_loop import returns
from rlshap.studies.policy import background, interactions

Results = Mapping[str, xr.Dataset]


@dataclass(frozen=True)
class Settings:
    """Everything that decides a run's results. `rlshap.audit` takes each field as a keyword."""

    seed: int = 0
    episodes: int = 10  # for the background, and as many again to explain
    stochastic: bool = False
    groups: Any = None
    target: str | None = None
    n_states: int = 1000
    tolerance: float = 0.01
    method: str = "auto"
    removal: str = "marginal"
    reduce: str | None = None
    background_size: int = 100
    blind_episodes: int = 100
    background_states: int = 50
    background_sizes: tuple[int, ...] = background.SIZES
    repeats: int = 5
    timeline_steps: int = 1000
    share: float = 0.95
    max_steps: int | None = None
    protocol: str = "default"
    ignore_checks: bool = False

    def __post_init__(self) -> None:
        check_seed(self.seed)
        for name in ("episodes", "n_states", "background_size", "background_states", "timeline_steps"):
            check_count(name, getattr(self, name))
        check_count("blind_episodes", self.blind_episodes, 2)
        background.check_settings(self.background_sizes, self.repeats, self.protocol)
        if self.max_steps is not None:
            check_count("max_steps", self.max_steps, most=10**13)
        check_positive("tolerance", self.tolerance, zero=True)
        check_share(self.share)
        check_choice("method", self.method, METHODS)
        check_choice("removal", self.removal, REMOVALS)
        check_reduction(self.reduce, self.background_size, self.removal)

    def section(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class Step:
    """A result to make. `obstacle` says why it cannot be made for this agent."""

    name: str
    make: Callable[[Results], xr.Dataset]
    settings: dict[str, Any] = field(default_factory=dict)
    obstacle: str = ""


@dataclass(frozen=True)
class Inputs:
    agent: Agent
    pool: xr.Dataset
    episodes: xr.Dataset
    groups: Groups


def reference_of(inputs: Inputs, settings: Settings, run: Results) -> xr.Dataset:
    """The steps whose mean replaces a blinded feature. The paper takes the explained states."""
    chosen = run["explanation"]["step"].values if settings.protocol == "paper" else slice(None)
    return inputs.episodes.isel(step=chosen)


def steps(inputs: Inputs, s: Settings, depth: str) -> Iterator[Step]:
    agent, pool, episodes = inputs.agent, inputs.pool, inputs.episodes
    asked: dict[str, Any] = {
        "background": pool,
        "seed": s.seed,
        "groups": inputs.groups,
        **s.section("target", "ignore_checks"),
    }
    played: dict[str, Any] = {"seed": s.seed + 2, "groups": inputs.groups, **s.section("removal", "stochastic")}
    no_simulator = "" if agent.env else f"There is no simulator. {agent.no_env}"

    reference = partial(reference_of, inputs, s)

    own = s.section("n_states", "tolerance", "method", "removal", "reduce", "background_size")
    yield Step("explanation", lambda run: rlshap.explain(agent, episodes, **asked, **own), own | s.section("target"))
    yield Step("importance", lambda run: rlshap.importance(run["explanation"], seed=s.seed))
    if depth == "explain":
        return

    def blind(run: Results) -> xr.Dataset:
        return rlshap.blind(agent, reference=reference(run), episodes=s.blind_episodes, protocol=s.protocol, **played)

    def study_background(run: Results) -> xr.Dataset:
        sizes: dict[str, Any] = {"sizes": s.background_sizes, "n_states": s.background_states}
        return rlshap.background_study(
            agent, episodes, **asked, **sizes, **s.section("repeats", "episodes", "protocol", "stochastic")
        )

    yield Step("blinding", blind, s.section("blind_episodes"), no_simulator)
    yield Step("agreement", lambda run: rlshap.agreement(run["importance"], run["blinding"]), obstacle=no_simulator)
    yield Step(
        "timeline",
        lambda run: rlshap.timeline(agent, episodes, steps=s.timeline_steps, removal=s.removal, **asked),
        s.section("timeline_steps"),
    )
    yield Step("background", study_background, s.section("background_states", "background_sizes", "repeats"))
    if depth == "audit":
        return

    most = min(returns.MOST_FEATURES, interactions.MOST_FEATURES)
    too_many = f"It takes at most {most} features; join them with --groups." * (len(inputs.groups) > most)
    too_many = too_many or "It takes at least 2 features." * (len(inputs.groups) < 2)

    def delete(run: Results) -> xr.Dataset:
        rankings = {
            "SHAP importance": run["importance"],
            "return Shapley value": run["returns"],
            "single blinding": run["blinding"],
        }
        return rlshap.deletion_curves(
            agent, rankings, reference=reference(run), episodes=max(4, s.blind_episodes // 6), **played
        )

    def select(run: Results) -> xr.Dataset:
        return rlshap.select_sensors(
            agent, reference=reference(run), share=s.share, episodes=s.blind_episodes, **played
        )

    def realism(run: Results) -> xr.Dataset:
        if pool is not episodes:
            return rlshap.off_distribution(agent, episodes, **asked)
        later = np.arange(pool.sizes["step"]) >= pool.sizes["step"] // 2  # a log is its own background
        return rlshap.off_distribution(agent, pool.isel(step=later), **asked | {"background": pool.isel(step=~later)})

    def conditional(run: Results) -> xr.Dataset:
        return rlshap.importance(
            rlshap.explain(
                agent, episodes, n_states=min(s.n_states, 300), tolerance=0.03, removal="conditional", **asked
            )
        )

    closed = no_simulator or too_many
    yield Step(
        "returns",
        lambda run: rlshap.explain_return(agent, reference=reference(run), max_steps=s.max_steps, **played),
        s.section("max_steps"),
        closed,
    )
    yield Step("deletion", delete, obstacle=closed)
    yield Step("sensors", select, s.section("share"), closed)
    yield Step(
        "interactions",
        lambda run: rlshap.interactions(agent, episodes, n_states=min(s.n_states, 32), removal=s.removal, **asked),
        obstacle=too_many,
    )
    yield Step("realism", realism)
    if s.removal == "marginal":
        yield Step("conditional_importance", conditional, obstacle=obstacle(pool.sizes["step"], agent.layout.width))
    if "value" in agent.targets and s.target != "value":
        critic = asked | {"target": "value", "tolerance": 0.02, "n_states": min(s.n_states, 300), "removal": s.removal}
        yield Step("critic_importance", lambda run: rlshap.importance(rlshap.explain(agent, episodes, **critic)))
