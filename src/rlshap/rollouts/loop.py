"""The one rollout loop: several environments stepped together, with one policy call a step."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlshap.agent import Actor
from rlshap.errors import RlshapError
from rlshap.execution.resources import Arrays
from rlshap.shapley.conditional import Mixture
from rlshap.simulators.environments import EnvMaker
from rlshap.spaces.groups import Groups

SLOTS = 16  # episodes that are stepped together
MOST_STEPS = 100_000  # of an episode in an environment without a time limit
DRAWS = 256  # random actions drawn at a time


@dataclass(frozen=True)
class Blindfold:
    """What replaces a hidden feature: a fixed row, or a draw given the other features."""

    groups: Groups
    fill: np.ndarray | Mixture


@dataclass(frozen=True)
class Episodes:
    """A task: one episode a seed, each with its `hidden` features (episode, feature)."""

    seeds: np.ndarray
    hidden: np.ndarray | None = None
    policy: str = "deterministic"  # or "stochastic" or "random"
    record: bool = False

    def __str__(self) -> str:
        hidden = np.flatnonzero(self.hidden.any(0)).tolist() if self.hidden is not None else []
        blinded = f", blinded to features among {hidden}" if hidden else ""
        return f"{len(self.seeds)} {self.policy} episodes (seeds {', '.join(map(str, self.seeds[:4]))}, ...{blinded})"


class Stage:
    """Plays tasks. It keeps its environments from one task to the next."""

    def __init__(self, actor: Actor, maker: EnvMaker, blindfold: Blindfold | None) -> None:
        self.actor, self.maker, self.blindfold = actor, maker, blindfold
        self.envs: list[Any] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Stage, (self.actor, self.maker, self.blindfold)

    def __call__(self, task: Episodes) -> Arrays:
        while len(self.envs) < min(SLOTS, len(task.seeds)):
            self.envs.append(self.maker())
            if len(self.envs) == 2 and self.envs[0].unwrapped is self.envs[1].unwrapped:
                raise RlshapError("The environment factory returns the same object twice. Make it create a new one.")
        return Playing(self, task).run()

    def close(self) -> None:
        while self.envs:
            self.envs.pop().close()


class Playing:
    """One task in progress. Each slot holds a running episode, and takes the next when that ends."""

    def __init__(self, stage: Stage, task: Episodes, watch: Callable[[Any], None] | None = None) -> None:
        self.actor, self.blindfold, self.task, self.watch = stage.actor, stage.blindfold, task, watch
        self.envs, self.width = stage.envs[: len(task.seeds)], stage.actor.layout.width
        slots, count = len(self.envs), len(task.seeds)
        space = self.envs[0].observation_space
        self.rows = np.zeros(
            (slots, self.width + self.actor.context), np.float32 if space.dtype == np.float32 else float
        )
        self.hidden = np.zeros(self.rows.shape, bool)
        self.episode, self.waiting = [0] * slots, iter(range(count))
        self.rngs: list[Any] = [None] * slots
        self.extra: list[Any] = [None] * slots  # random actions to come, or a conditional draw's matrices
        self.returns, self.lengths, self.terminated = [0.0] * count, [0] * count, [False] * count
        self.steps: list[tuple[np.ndarray, ...]] = []
        self.limit = max(MOST_STEPS, getattr(self.envs[0].spec, "max_episode_steps", None) or 0)

    def run(self) -> Arrays:
        active = [slot for slot in range(len(self.envs)) if self._start(slot)]
        while active:
            rows = self.rows[active]
            if not np.isfinite(rows).all():
                raise self._fault(active[int(np.isfinite(rows).all(1).argmin())], "gave a NaN or infinite observation")
            actions = self._act(active, rows)
            episodes = [self.episode[slot] for slot in active]
            rewards, active = self._step(active, actions)
            if self.task.record:
                self.steps.append((np.array(episodes), rows, actions, np.array(rewards)))
        result = {
            "return": np.array(self.returns),
            "length": np.array(self.lengths),
            "terminated": np.array(self.terminated),
        }
        if self.task.record:
            episode, *columns = map(np.concatenate, zip(*self.steps, strict=True))
            order = np.argsort(episode, kind="stable")
            result |= {name: column[order] for name, column in zip(("rows", "action", "reward"), columns, strict=True)}
        return result

    def _start(self, slot: int) -> bool:
        episode = next(self.waiting, None)
        if episode is None:
            return False
        self.episode[slot], seed = episode, int(self.task.seeds[episode])
        self.rngs[slot] = np.random.default_rng([seed, 1])
        if self.blindfold and self.task.hidden is not None:
            self.hidden[slot, : self.width] = self.task.hidden[episode][self.blindfold.groups.owner]
            if isinstance(self.blindfold.fill, Mixture):
                self.extra[slot] = self.blindfold.fill.given(~self.hidden[[slot], : self.width])
        self.rows[slot] = 0
        try:
            self._observe(slot, self.envs[slot].reset(seed=seed)[0])
        except RlshapError:
            raise
        except Exception as error:
            raise self._fault(slot, f"raised {type(error).__name__} on reset: {error}") from error
        return True

    def _observe(self, slot: int, observation: Any) -> None:
        self.rows[slot, : self.width] = self.actor.layout.row(observation)
        if self.actor.masked:
            self.rows[slot, self.width : self.width + self.actor.actions.outputs] = _legal_actions(self.envs[slot])
        if self.watch:
            self.watch(self.envs[slot])

    def _act(self, active: list[int], rows: np.ndarray) -> np.ndarray:
        actor, actions = self.actor, self.actor.actions
        if self.task.policy == "random":
            outputs = np.array([self._random_output(slot) for slot in active])
            legal = rows[:, self.width : self.width + actions.outputs] > 0 if actor.masked else True
            return actions.decide(np.where(legal, outputs, -np.inf))
        seen = self._blinded(active, rows)
        noise = (
            np.array([actions.noise(self.rngs[slot]) for slot in active]) if self.task.policy == "stochastic" else None
        )
        if actor.remember:
            self.rows[active, -actor.memory :] = actor.remember(seen)
        outputs = actor.outputs(seen, noise)
        sound = np.isfinite(outputs) if actions.continuous else ~np.isnan(outputs)  # a score of −∞ masks its action
        if not sound.all():
            raise self._fault(active[int(sound.all(1).argmin())], "got a NaN or infinite action from the policy")
        return actions.decide(outputs)

    def _random_output(self, slot: int) -> np.ndarray:
        step = self.lengths[self.episode[slot]] % DRAWS
        if not step:
            self.extra[slot] = self.actor.actions.at_random(self.rngs[slot], DRAWS)
        return self.extra[slot][step]

    def _blinded(self, active: list[int], rows: np.ndarray) -> np.ndarray:
        seen = rows.copy()
        if self.blindfold is None or self.task.hidden is None:
            return seen
        fill, hidden = self.blindfold.fill, self.hidden[active, : self.width]
        if isinstance(fill, Mixture):
            given: Any = tuple(map(np.concatenate, zip(*(self.extra[slot] for slot in active), strict=True)))
            u = np.array([self.rngs[slot].random() for slot in active])
            fill = fill.draw(rows[:, None, : self.width], ~hidden, given, u)[:, 0]
        np.copyto(seen[:, : self.width], fill, where=hidden, casting="same_kind")
        return seen

    def _step(self, active: list[int], actions: np.ndarray) -> tuple[list[float], list[int]]:
        rewards, still = [], []
        plain = self.actor.layout.is_flat and not (self.actor.context or self.watch)
        for slot, action in zip(active, actions.reshape(-1, *self.actor.actions.shape).copy(), strict=True):
            episode = self.episode[slot]
            try:
                observation, reward, terminated, truncated, _ = self.envs[slot].step(action)
                reward = float(reward)
                if plain:
                    self.rows[slot] = observation
                elif not (terminated or truncated):
                    self._observe(slot, observation)
            except RlshapError:
                raise
            except Exception as error:
                raise self._fault(slot, f"raised {type(error).__name__}: {error}") from error
            if not math.isfinite(reward):
                raise self._fault(slot, "gave a NaN or infinite reward")
            rewards.append(reward)
            self.returns[episode] += reward
            self.lengths[episode] += 1
            if terminated or truncated:
                self.terminated[episode] = bool(terminated)
                if not self._start(slot):
                    continue
            elif self.lengths[episode] >= self.limit:
                raise self._fault(slot, "has not ended the episode", "Wrap it in gymnasium.wrappers.TimeLimit.")
            still.append(slot)
        return rewards, still

    def _fault(self, slot: int, what: str, remedy: str = "Reset it with that seed to find the fault.") -> RlshapError:
        episode, condition = self.episode[slot], f"{self.task.policy} policy"
        if self.blindfold and self.task.hidden is not None and self.task.hidden[episode].any():
            condition += ", blinded to " + ", ".join(np.array(self.blindfold.groups.names)[self.task.hidden[episode]])
        where = f"step {self.lengths[episode]:,} of the episode with seed {self.task.seeds[episode]} ({condition})"
        return RlshapError(f"At {where}, the environment {what.rstrip('.')}. {remedy}")


def _legal_actions(env: Any) -> np.ndarray:
    try:
        method = env.get_wrapper_attr("action_masks")
    except AttributeError as error:
        raise RlshapError(
            "A MaskablePPO agent needs the legal actions, but the environment has no action_masks method. "
            "Give a factory that wraps it in sb3_contrib's ActionMasker."
        ) from error
    return np.ravel(method())
