"""The one rollout loop: several episodes are stepped together, with one call of the policy per step."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rlshap.agent import Actor
from rlshap.errors import RlshapError
from rlshap.execution.resources import Arrays
from rlshap.execution.seeds import episode_generator
from rlshap.execution.watchdog import IF_SLOW, Hung, heartbeat, not_answering, watching
from rlshap.faults.active import ActiveFaults
from rlshap.faults.base import Condition, describe
from rlshap.rollouts.jitter import Jitter
from rlshap.rollouts.recorder import Recorder
from rlshap.simulators.base import Environment, NoMasks, Simulator, SlotError
from rlshap.simulators.mujoco_profiler import mujoco_profiler_paused

MOST_STEPS = 100_000  # of an episode in an environment without a time limit
RANDOM_STEPS_PER_DRAW = 256

PolicyMode = Literal["deterministic", "stochastic", "random", "idle"]
Observer = Callable[[Simulator], bool]
"""Is called before every step. If it returns False, the episodes that are still running are abandoned."""


@dataclass(frozen=True)
class Episodes:
    """A task: one episode per seed, each with the faults of its entry in `conditions`."""

    seeds: np.ndarray
    conditions: tuple[Condition, ...] | None = None
    policy: PolicyMode = "deterministic"
    record: bool = False
    measure_jitter: bool = False
    most_steps: int | None = None  # after which an episode is cut off
    most_recorded: int | None = None  # about how many steps of a longer episode are recorded

    def __str__(self) -> str:
        seeds = ", ".join(map(str, self.seeds[:4]))
        more = ", ..." if len(self.seeds) > 4 else ""
        return f"{len(self.seeds)} {self.policy} episodes (seeds {seeds}{more})"


class Runner:
    """Plays tasks, and keeps its simulator from one task to the next."""

    def __init__(self, actor: Actor, env: Environment, idle_outputs: np.ndarray | None) -> None:
        self.actor = actor
        self.env = env
        self.idle_outputs = idle_outputs
        self.simulator: Simulator | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self.actor, self.env, self.idle_outputs)

    def __call__(self, task: Episodes, observer: Observer | None = None) -> Arrays:
        """Return `return`, `length`, `terminated` and `finished` of each episode, and the task's `seconds`.

        A recorded task also has `rows`, `action`, `reward` and `time` of its steps, episode after episode, and
        `n_recorded` of each episode. With faults it has `healthy_rows` or `executed_action` too. `jitter` is the RMS
        change of the action from step to step.
        """
        try:
            with watching(f"playing {task} of {self.env.label}"):
                self.simulator = self.simulator or self.env.open(self.env.slots)
                return Rollout(self, self.simulator, task).run(observer)
        except Hung:
            raise RlshapError(f"In {task}, the policy or the simulator {not_answering()}. {IF_SLOW}") from None

    def close(self) -> None:
        if self.simulator is not None:
            self.simulator.close()
            self.simulator = None


class Rollout:
    """One task in progress. Each slot holds a running episode, and takes the next one when that ends."""

    def __init__(self, runner: Runner, simulator: Simulator, task: Episodes) -> None:
        self.runner = runner
        self.actor = runner.actor
        self.simulator = simulator
        self.task = task
        self.width = self.actor.layout.width
        self.step_limit = max(MOST_STEPS, simulator.time_limit or 0)
        self.faults: ActiveFaults | None = None
        if task.conditions and any(task.conditions):
            self.faults = ActiveFaults(task.conditions, task.seeds, self.actor.layout)
        self.jitter = Jitter(len(task.seeds), self.actor.actions) if task.measure_jitter else None

        n_episodes = len(task.seeds)
        self.n_started = 0
        self.results = {
            "return": np.zeros(n_episodes),
            "length": np.zeros(n_episodes, int),
            "terminated": np.zeros(n_episodes, bool),
            "finished": np.zeros(n_episodes, bool),
        }
        self.policy_rngs = [episode_generator(seed, "policy") for seed in task.seeds.tolist()]
        self.random_outputs: dict[int, np.ndarray] = {}
        self.recorder = Recorder(task.most_recorded)
        self.records_bytes = self.actor.layout.holds_bytes and not self.actor.context_size and not self.faults

        # These have one entry per running episode. A slot is removed when no episode is left to start.
        self.slots: list[int] = []
        self.episodes = np.zeros(0, int)
        self.steps = np.zeros(0, int)
        self.returns = np.zeros(0)
        self.rows = np.zeros((0, self.width + self.actor.context_size), self.actor.layout.row_dtype)

    def run(self, observer: Observer | None) -> Arrays:
        start = time.perf_counter()
        try:
            self._fill_slots()
            while self.slots and (observer is None or observer(self.simulator)):
                self._step()
                heartbeat.beat()
        except SlotError as error:
            raise self._error(self.slots.index(error.slot), error.what, error.remedy) from error.__cause__
        self.results["length"][self.episodes] = self.steps  # of any that were abandoned
        if self.jitter:
            self.results["jitter"] = self.jitter.by_episode()
        return (
            self.results
            | self.recorder.result(self.results["length"])
            | {"seconds": np.array([time.perf_counter() - start])}
        )

    def _fill_slots(self) -> None:
        """Start as many of the waiting episodes as there are slots, all of which are free."""
        n_slots = min(self.runner.env.slots, len(self.task.seeds) - self.n_started)
        self.slots = list(range(n_slots))
        self.episodes = np.zeros(n_slots, int)
        self.steps = np.zeros(n_slots, int)
        self.returns = np.zeros(n_slots)
        self.rows = np.zeros((n_slots, self.rows.shape[1]), self.rows.dtype)
        self._start_episodes(np.arange(n_slots))

    def _start_episodes(self, positions: np.ndarray) -> None:
        episodes = self.n_started + np.arange(len(positions))
        self.n_started += len(positions)
        self.episodes[positions] = episodes
        self.steps[positions] = 0
        self.returns[positions] = 0
        self.rows[positions] = 0
        slots = [self.slots[position] for position in positions]
        self.rows[positions, : self.width] = self.simulator.reset(slots, self.task.seeds[episodes].tolist())
        if self.faults:
            self.faults.start(episodes, running=self.episodes)

    def _step(self) -> None:
        self._require(np.isfinite(self.rows), "gave a NaN or infinite observation")
        if self.actor.masked:
            self.rows[:, self.width : self.width + self.actor.mask_size] = self._legal_actions()
        seen = self.rows.copy()
        if self.faults:
            self.faults.on_observations(seen[:, : self.width], self.rows[:, : self.width], self.steps)
        actions = self.actor.actions.decide(self._outputs(seen.copy() if self.task.record else seen))
        executed = self._executed(actions)
        if self.jitter:
            self.jitter.add(self.episodes, actions)

        with mujoco_profiler_paused():
            step = self.simulator.step(self.slots, executed)
        self._require(np.isfinite(step.rewards), "gave a NaN or infinite reward")
        if self.task.record:
            self._record_step(seen, actions, executed, step.rewards)
        self.rows[:, : self.width] = step.rows
        self.returns += step.rewards
        self.steps += 1
        ended = step.terminated | step.truncated
        if self.task.most_steps is not None:
            ended = ended | (self.steps >= self.task.most_steps)
        if ended.any():
            self._end_episodes(np.flatnonzero(ended), step.terminated)
        elif self.steps.max() >= self.step_limit:
            position = int(self.steps.argmax())
            raise self._error(position, "has not ended the episode", "Wrap it in gymnasium.wrappers.TimeLimit.")

    def _legal_actions(self) -> np.ndarray | int:
        try:
            return self.simulator.action_masks(self.slots)
        except NoMasks:
            if not self.actor.masks_are_optional:
                raise
            return 1

    def _executed(self, actions: np.ndarray) -> np.ndarray:
        """The actions after their faults. Where a fault would make an illegal move, the agent's own stands."""
        if not self.faults or "actions" not in self.faults.places:
            return actions
        space = self.actor.actions
        executed = space.nearest_valid(self.faults.on_actions(actions, self.steps), actions.dtype)
        if not self.actor.masked:
            return executed
        masks = self.rows[:, self.width : self.width + self.actor.mask_size]
        return np.where(space.are_legal(executed, masks), executed, actions)

    def _outputs(self, seen: np.ndarray) -> np.ndarray:
        actor = self.actor
        if self.task.policy in ("random", "idle"):
            outputs = self._baseline_outputs()
            if actor.mask_size != outputs.shape[1]:
                return outputs
            return np.where(seen[:, self.width : self.width + actor.mask_size] > 0, outputs, -np.inf)
        noise = None
        if self.task.policy == "stochastic":
            noise = np.array([actor.actions.sampling_noise(self.policy_rngs[episode]) for episode in self.episodes])
        if actor.next_memory:
            self.rows[:, -actor.memory_size :] = actor.next_memory(seen)
        outputs = actor.outputs(seen, noise)
        sound = np.isfinite(outputs) if actor.actions.continuous else ~np.isnan(outputs)  # a score of −∞ is a mask
        self._require(sound, "got a NaN or infinite action from the policy")
        return outputs

    def _baseline_outputs(self) -> np.ndarray:
        if self.task.policy == "idle":
            assert self.runner.idle_outputs is not None
            return np.tile(self.runner.idle_outputs, (len(self.slots), 1))
        outputs = []
        for episode, step in zip(self.episodes.tolist(), (self.steps % RANDOM_STEPS_PER_DRAW).tolist(), strict=True):
            if step == 0:
                rng = self.policy_rngs[episode]
                self.random_outputs[episode] = self.actor.actions.random_outputs(rng, RANDOM_STEPS_PER_DRAW)
            outputs.append(self.random_outputs[episode][step])
        return np.array(outputs)

    def _end_episodes(self, positions: np.ndarray, terminated: np.ndarray) -> None:
        episodes = self.episodes[positions]
        self.results["return"][episodes] = self.returns[positions]
        self.results["length"][episodes] = self.steps[positions]
        self.results["terminated"][episodes] = terminated[positions]
        self.results["finished"][episodes] = True
        n_waiting = len(self.task.seeds) - self.n_started
        n_starting = 0 if self.simulator.resets_together else n_waiting
        if n_starting:
            self._start_episodes(positions[:n_starting])
        if len(positions) > n_starting:
            self._remove_slots(positions[n_starting:])
        if not self.slots and self.n_started < len(self.task.seeds):
            self._fill_slots()

    def _remove_slots(self, positions: np.ndarray) -> None:
        kept = np.ones(len(self.slots), bool)
        kept[positions] = False
        self.slots = [slot for slot, stays in zip(self.slots, kept, strict=True) if stays]
        self.episodes = self.episodes[kept]
        self.steps = self.steps[kept]
        self.returns = self.returns[kept]
        self.rows = self.rows[kept]
        if self.faults:
            self.faults.regroup(self.episodes)

    def _record_step(self, seen: np.ndarray, actions: np.ndarray, executed: np.ndarray, rewards: np.ndarray) -> None:
        step = {"rows": seen.astype(np.uint8) if self.records_bytes else seen, "action": actions.copy()}
        step["reward"] = np.array(rewards, float)
        places = self.faults.places if self.faults else set()
        if "sensors" in places:
            step["healthy_rows"] = self.rows[:, : self.width].copy()
        if "actions" in places:
            step["executed_action"] = executed.copy()
        self.recorder.add(self.episodes, self.steps, step)

    def _require(self, sound: np.ndarray, what: str) -> None:
        """Stop unless everything is sound. `sound` has one entry, or one row, per running episode."""
        if not sound.all():
            position = int(sound.reshape(len(sound), -1).all(1).argmin())
            raise self._error(position, what, "Reset it with that seed to find the cause.")

    def _error(self, position: int, what: str, remedy: str) -> RlshapError:
        episode = self.episodes[position]
        condition = f"{self.task.policy} policy"
        if self.faults and (description := describe(self.faults.conditions[episode])):
            condition += f", with {description}"
        where = f"step {self.steps[position]:,} of the episode with seed {self.task.seeds[episode]} ({condition})"
        return RlshapError(f"At {where}, the environment {what.rstrip('.')}. {remedy}")
