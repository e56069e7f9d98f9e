"""How a study is declared for jobs: what it needs, how it is run, and what it costs."""

from __future__ import annotations  # so that inspect.signature works without the imports for type checking

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import xarray as xr

from rlshap.agent import Agent
from rlshap.jobs.settings import Settings
from rlshap.spaces.groups import Groups

if TYPE_CHECKING:
    from rlshap.jobs.forecast import Speeds

Depth = Literal["explain", "audit", "deep", "stress", "sheet", "why", "diagnose"]
"""The commands `explain`, `audit`, `audit --deep`, `stress`, `stress --sheet`, `why` and `diagnose`."""
INCLUDED: dict[Depth, tuple[Depth, ...]] = {
    "explain": ("explain",),
    "audit": ("explain", "audit"),
    "deep": ("explain", "audit", "deep"),
    "stress": ("explain", "stress"),
    "sheet": ("explain", "sheet"),
    "why": ("why",),
    "diagnose": ("diagnose",),
}
"""For each command, the depths of the studies that it runs."""


@dataclass(frozen=True)
class Job:
    """What a study is run on. `pool` is the background, `episodes` are explained, and `results` are those so far."""

    agent: Agent
    pool: xr.Dataset
    episodes: xr.Dataset
    groups: Groups
    target: str
    settings: Settings
    results: Mapping[str, xr.Dataset] = field(default_factory=dict)

    @property
    def policy_options(self) -> dict[str, Any]:
        """The keyword arguments that every study of the policy takes. The job has passed the checks already."""
        options = {"background": self.pool, "groups": self.groups, "target": self.target, "ignore_checks": True}
        return options | self.settings.only("seed", "memory")

    @property
    def blinding_options(self) -> dict[str, Any]:
        """The keyword arguments that every study in closed loop takes."""
        options = {
            "reference": self.reference,
            "groups": self.groups,
            "seed": self.settings.seed + 2,
            "ignore_checks": True,
        }
        removal = "conditional" if self.settings.removal == "conditional" else "marginal"
        return options | {"removal": removal, "stochastic": self.settings.stochastic}

    @property
    def reference(self) -> xr.Dataset:
        """The steps whose mean replaces a blinded feature. The paper takes only the explained states."""
        if self.settings.protocol == "paper" and "explanation" in self.results:
            return self.episodes.isel(step=self.results["explanation"]["step"].values)
        return self.episodes


class Cost(NamedTuple):
    """`work` is a few words for the forecast, such as "500 episodes"."""

    work: str
    seconds: float


@dataclass(frozen=True)
class Study:
    """A result that jobs make. It is stored as `name`.nc, and studies run in the order of their declaration."""

    name: str
    run: Callable[[Job], xr.Dataset]
    depth: Depth | tuple[Depth, ...] = "audit"
    """The shallowest command that runs it, or several."""
    needs: tuple[str, ...] = ()
    """The earlier studies whose results it reads from `Job.results`."""
    needs_simulator: bool = False
    settings: tuple[str, ...] = ()
    """The fields of `Settings` that only this study depends on. Once it has begun, a folder takes no other values."""
    applies: Callable[[Job], bool] = lambda job: True
    """Whether it is meant for this kind of agent. If not, no plan, forecast or report mentions it."""
    obstacle: Callable[[Job], str | None] = lambda job: None
    """Says why it cannot be run for this agent, if that is so."""
    is_needed: Callable[[Job], bool] = lambda job: True
    """Is asked once the earlier studies have run. A study that is not needed is left out without a remark."""
    check: Callable[[Job], None] = lambda job: None
    """Raises an error if its settings do not fit the agent. It is called before any folder is made."""
    starts_early: Callable[[Job], bool] = lambda job: False
    """Whether idle workers may play its first episodes during the earlier studies. `run` is then called twice."""
    cost: Callable[[Job, Speeds], Cost] | None = None
    """A study without one is taken to be instant."""
