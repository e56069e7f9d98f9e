"""Does the task suffer if the agent cannot see what its saliency map marks?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
import xarray as xr

from rlshap.agent import Agent, UnboundAgent, playable
from rlshap.checks.gate import gate_for_play
from rlshap.checks.verdicts import as_attributes
from rlshap.errors import RlshapError, check_count
from rlshap.execution.hashing import fingerprint
from rlshap.execution.resources import compute, using
from rlshap.execution.seeds import EpisodeStream, Stream, episode_seeds, generator
from rlshap.explanation.hardware import model_on_device
from rlshap.explanation.pictures import decision_weights
from rlshap.explanation.question import Options, Question, pose
from rlshap.faults.base import Condition, Fault, Injection
from rlshap.rollouts.play import play, policy_mode
from rlshap.rollouts.steps import Data
from rlshap.shapley.masking import MaskingGame
from rlshap.shapley.walks import Walker, opposed_turns
from rlshap.spaces.discrete import typical_row
from rlshap.spaces.groups import GroupsLike
from rlshap.spaces.images import images_of
from rlshap.spaces.layout import float_rows
from rlshap.studies.statistics import kept_interval, mean_interval

Hidden = Literal["salient", "others"]
HIDDEN: tuple[Hidden, ...] = ("salient", "others")
BACKGROUND_FRAMES = 128
QUERIES_PER_STEP = 96
MOST_WALKS = 8  # for the map of one step
HIDDEN_SHARE = 0.05  # of the regions, at most, by default
# The default effort, in multiplications. A cheap network counts as one of LEAST_COST, for the work around it.
BUDGET = 1.8e12
LEAST_COST = 2e6
LEAST_EPISODES = 8
MOST_EPISODES = 40
LEAST_STEPS = 50  # of an episode


def hide_salient(
    agent: Agent | UnboundAgent,
    *,
    reference: Data,
    groups: GroupsLike = None,
    regions: int | None = None,
    episodes: int | None = None,
    max_steps: int | None = None,
    seed: int = 0,
    stochastic: bool = False,
    ignore_checks: bool = False,
    workers: int | None = None,
) -> xr.Dataset:
    """Play with the most salient regions hidden in every step, and with as many others hidden instead.

    Each step gets a quick map of the support for the action that the agent would take. A hidden region shows what
    it typically shows in `reference`, which in most games is the empty scene. A region that shows this anyway is
    only chosen when no other is left, so that both conditions hide something.

    Args:
        reference: Episodes of the agent. They are the background of the maps.
        groups: The regions, as in `explain`.
        regions: How many are hidden. By default it is half of those in which a frame usually shows something, and at
            most 5% of all.
        episodes, max_steps: Each condition plays so many episodes, and cuts them off after so many steps. By default
            they are chosen from the cost of the network, such that the test takes under a minute on two cores.

    Returns:
        `episode_return(hidden, episode)` with "salient" and "others" hidden, and `full_return` and `random_return`
        (episode) for the intact agent and for random actions. `kept(hidden)` is the share of the return above random
        play that is left. `cost` is by how much the return is lower with the salient regions hidden than with the
        others. Both have a 95% interval, as `_low` and `_high`.
    """
    for name, count in (("regions", regions), ("max_steps", max_steps)):
        check_count(name, 1 if count is None else count)
    check_count("episodes", 2 if episodes is None else episodes, 2)
    agent = playable(agent)
    if not agent.layout.has_image:
        raise RlshapError("The observation holds no image, so there is nothing to hide. Use rlshap.blind.")
    with compute(workers=workers):
        verdicts = gate_for_play(agent, ignore_checks=ignore_checks)
        options = Options(seed, groups=groups, ignore_checks=ignore_checks)
        maps = QuickMaps(pose(agent, reference, reference, options, n_states=1, keep_bytes=True))
        n_hidden = regions or maps.default_regions
        if 2 * n_hidden > maps.is_region.sum():
            raise RlshapError(
                f"The image has {maps.is_region.sum()} regions, which is too few to hide {n_hidden} and as many "
                "others. Hide fewer, or cut it into more with groups=."
            )
        default_episodes, n_steps = maps.affordable(reference)
        seeds = episode_seeds(seed, episodes or default_episodes, EpisodeStream.HIDING)
        max_steps = max_steps or max(LEAST_STEPS, n_steps // len(seeds))

        conditions: list[Condition] = []
        for hidden in HIDDEN:
            fault = HideRegions(maps, hidden, n_hidden)
            everywhere = np.ones(agent.layout.width, bool)
            conditions += [(Injection(fault, "inputs", everywhere, "the image", "fault hiding"),)] * len(seeds)
        common: dict[str, Any] = {"policy": policy_mode(stochastic), "most_steps": max_steps}
        played = play(agent, np.tile(seeds, len(HIDDEN)), conditions=conditions, label="Hiding regions", **common)
        intact = play(agent, seeds, **common)
        random = play(agent, seeds, policy="random", most_steps=max_steps, label="Playing at random")["return"]

    returns = played["return"].reshape(len(HIDDEN), -1)
    variables = {
        "episode_return": (("hidden", "episode"), returns),
        "full_return": ("episode", intact["return"]),
        "random_return": ("episode", random),
        "seed": ("episode", seeds),
        "regions": n_hidden,
        "all_regions": maps.is_region.sum(),
        "max_steps": max_steps,
        "cut_off": (intact["length"] >= max_steps).any(),
        **kept_interval(returns, intact["return"], random).as_variables("kept", "hidden"),
        **mean_interval(returns[1] - returns[0]).as_variables("cost"),
    }
    coords = {"hidden": list(HIDDEN), "episode": np.arange(len(seeds))}
    return xr.Dataset(variables, coords, {"policy": common["policy"], **as_attributes(verdicts)})


class QuickMaps:
    """Maps from a few walks each (see `shapley.walks`), which is enough to find the largest values."""

    def __init__(self, question: Question) -> None:
        agent = question.agent
        self.actor = replace(agent.actor, sample=None)
        self.function = question.target.function
        self.target = question.target.name
        self.unit = question.unit
        self.feature_of_input = question.groups.feature_of_input
        self.has_memory_as_feature = question.window is not None
        some = generator(question.seed, Stream.HIDING).permutation(len(question.pool.rows))[:BACKGROUND_FRAMES]
        self.background = question.pool.rows[some]
        outputs = self.function.in_batches(question.all_inputs[some])
        self.usual_outputs = outputs.mean(0)
        self.background_outputs = outputs if self.background.shape[1] == question.all_inputs.shape[1] else None

        self.region_of_input = question.own_groups.feature_of_input
        self.is_region = np.zeros(len(question.own_groups), bool)
        for image in images_of(agent.layout):
            self.is_region[self.region_of_input[image.where]] = True
        frames = float_rows(self.background[:, : agent.layout.width])
        self.typical = typical_row(frames, np.ones(agent.layout.width, bool), self.region_of_input)
        usually_shown = np.median([self.shows_something(frame).sum() for frame in frames])
        self.default_regions = int(max(1, min(usually_shown / 2, HIDDEN_SHARE * self.is_region.sum())))
        self.steps_per_walk = max(1, min(2 * usually_shown, self.is_region.sum())) + (~self.is_region).sum()
        self.n_walks = 2 * int(np.clip(QUERIES_PER_STEP / self.steps_per_walk / 2, 1, MOST_WALKS / 2))

    def shows_something(self, observation: np.ndarray) -> np.ndarray:
        """For each feature, whether it is a region that differs from its typical look."""
        return self.is_region & (np.bincount(self.region_of_input, observation != self.typical) > 0)

    def affordable(self, reference: Data) -> tuple[int, int]:
        """The default number of episodes in each condition, and of steps in all of those together."""
        per_step = len(HIDDEN) * self.n_walks * self.steps_per_walk * max(self.function.cost, LEAST_COST)
        n_steps = int(BUDGET / per_step)
        has_lengths = isinstance(reference, xr.Dataset) and "length" in reference
        length = float(reference["length"].max()) if has_lengths else math.inf
        return int(np.clip(n_steps / length, LEAST_EPISODES, MOST_EPISODES)), n_steps

    def support(self, observations: np.ndarray, rngs: Sequence[np.random.Generator]) -> np.ndarray:
        """(episode, feature), for observations with their context."""
        rows = observations
        if self.has_memory_as_feature:
            frames, masks, memory = np.split(rows, np.cumsum([self.actor.layout.width, self.actor.mask_size]), axis=1)
            rows = np.hstack([frames, memory, masks])
        features = np.arange(self.feature_of_input.max() + 1)
        known = None if self.background_outputs is None else torch.from_numpy(self.background_outputs)
        weights = np.full(len(self.background), 1 / len(self.background))
        with using(device="cpu", workers=1), model_on_device(self.function, rows) as (model, _):
            states, background = torch.from_numpy(rows), torch.from_numpy(self.background)
            walker = Walker(MaskingGame(model, states, background, weights, self.feature_of_input, known))
            values = []
            for state, rng in enumerate(rngs):
                starts = rng.integers(len(self.background), size=self.n_walks)
                turns = opposed_turns(self.n_walks, len(features), rng)
                values.append(walker.walk(state, starts, turns, features).gains.mean(0))
        deviation = walker.prediction - self.usual_outputs
        decision = decision_weights(self.actor, self.target, observations, deviation, self.unit)
        return (np.array(values) * decision[:, None]).sum(2)[:, : len(self.is_region)]


@dataclass
class _Episode:
    rng: np.random.Generator
    context: np.ndarray  # a copy of the agent's, in which all actions are legal


class HideRegions(Fault):
    def __init__(self, maps: QuickMaps, hidden: Hidden, count: int) -> None:
        self.maps = maps
        self.hidden = hidden
        self.count = count
        self._identity = fingerprint(maps.background, maps.feature_of_input, maps.target)

    def __repr__(self) -> str:
        """This names the stored episodes of a run folder."""
        return f"HideRegions({self._identity}, {self.hidden}, {self.count})"

    def describe(self) -> str:
        return f"the hiding of {self.count} regions ({self.hidden})"

    def start_episode(self, inputs: np.ndarray, rng: np.random.Generator) -> _Episode:
        actor = self.maps.actor
        return _Episode(rng, np.r_[np.ones(actor.mask_size), np.zeros(actor.memory_size)])

    def transform(self, readings: np.ndarray, steps: np.ndarray, memories: Sequence[_Episode]) -> np.ndarray:
        maps = self.maps
        contexts = np.array([episode.context for episode in memories], readings.dtype)
        support = maps.support(np.hstack([readings, contexts]), [episode.rng for episode in memories])
        for reading, values, episode in zip(readings, support, memories, strict=True):
            chosen = self._chosen(values, maps.shows_something(reading), episode.rng)
            np.copyto(reading, maps.typical, where=np.isin(maps.region_of_input, chosen), casting="unsafe")
        if maps.actor.next_memory:
            for episode, memory in zip(memories, maps.actor.next_memory(np.hstack([readings, contexts])), strict=True):
                episode.context[maps.actor.mask_size :] = memory
        return readings

    def _chosen(self, support: np.ndarray, shows_something: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        regions = np.flatnonzero(self.maps.is_region)
        ranked = regions[np.lexsort((-abs(support[regions]), ~shows_something[regions]))]
        if self.hidden == "salient":
            return ranked[: self.count]
        others = rng.permutation(ranked[self.count :])
        return others[np.argsort(~shows_something[others], kind="stable")][: self.count]
