"""`--dry-run`: how long a job would take, from small timed trials and each study's declared cost."""

import time
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

import rlshap
from rlshap.execution.resources import resources
from rlshap.execution.seeds import episode_seeds
from rlshap.explanation.engine import MOST_STATES
from rlshap.jobs.study import Cost, Job
from rlshap.rollouts.loop import Episodes
from rlshap.rollouts.play import play_until, seconds_per_episode
from rlshap.studies.closed_loop.experiment import BlindingOptions, Experiment

BASE_BYTES = 1.2e9  # the libraries, with torch's build for CUDA, and one batch's working memory
BYTES_PER_VALUE = 64
SHARING_EXPONENT = 0.3  # in a batch of n, a state costs about n ** −0.3 of what it costs alone
LEAST_EVALUATIONS = 500  # per state, for the pilot
TRIAL_STATES = 32
TRIAL_FRAMES = 8
TRIAL_TOLERANCE = 0.015
TRIAL_EPISODES = 32
TRIAL_SECONDS = 3  # for episodes


class Trial(NamedTuple):
    """A small explanation, from which larger ones are forecast."""

    evaluations: float
    seconds: float
    n_states: int
    n_outputs: int
    tolerance: float
    was_sampled: bool
    shares_work: bool

    @property
    def evaluations_per_second(self) -> float:
        return self.evaluations / self.seconds or 1e6

    def scaled(self, n_states: int, tolerance: float) -> Cost:
        per_state = self.evaluations / self.n_states
        if self.was_sampled:
            sharing = (self.n_states / min(n_states, MOST_STATES)) ** SHARING_EXPONENT if self.shares_work else 1
            per_state = max(LEAST_EVALUATIONS, per_state * sharing * (self.tolerance / tolerance) ** 2)
        total = n_states * per_state
        return Cost(f"{n_states:,} states, about {total:,.0f} policy evaluations", total / self.evaluations_per_second)


class EpisodeTrial(NamedTuple):
    """The time of one episode on one core, and the share of the blinded episodes that ended early."""

    blinded_seconds: float
    intact_seconds: float
    ended_early: float


class Speeds:
    """How fast this agent is explained and played on this machine. Each is measured when it is first asked for.

    `n_steps` is the number of steps that the job will explain from, which may be more than the trials have.
    """

    def __init__(self, job: Job, n_steps: int) -> None:
        self.job = job
        self.n_steps = n_steps

    @property
    def evaluations_per_second(self) -> float:
        return self._default_trial.evaluations_per_second

    def explaining(self, n_states: int, tolerance: float) -> Cost:
        """With the default method, whatever the job's own is."""
        return self._default_trial.scaled(min(n_states, self.n_steps), tolerance)

    def main_explanation(self) -> Cost:
        settings = self.job.settings
        is_sampled = settings.method == "auto" and settings.tolerance > 0
        trial = self._default_trial
        if settings.reduce or not is_sampled:
            options = settings.only("method", "reduce", "background_size")
            tolerance = settings.tolerance and trial.tolerance
            trial = self._trial(TRIAL_STATES if is_sampled else 2, tolerance=tolerance, **options)
        return trial.scaled(min(settings.n_states, self.n_steps), settings.tolerance or 1)

    def playing(self, n_episodes: int, relative_length: float = 1) -> Cost:
        """`relative_length` compares these episodes with those in which a single feature is blinded."""
        seconds = n_episodes * relative_length * self._episode_trial.blinded_seconds / resources().cores
        return Cost(f"{n_episodes:,} episodes", seconds)

    def playing_well(self, n_episodes: int) -> Cost:
        """Episodes with mild faults, which mostly last as long as intact ones."""
        return Cost(f"{n_episodes:,} episodes", n_episodes * self._episode_trial.intact_seconds / resources().cores)

    @property
    def blinding_looks_ruinous(self) -> bool:
        return self._episode_trial.ended_early >= 0.9

    def peak_bytes(self) -> float:
        """Of the main process."""
        job = self.job
        n_values = min(job.settings.n_states, self.n_steps) * len(job.groups) * self._default_trial.n_outputs
        pool_bytes = job.pool["observation"].nbytes * (
            1 if job.agent.layout.has_image else self.n_steps / job.episodes.sizes["step"]
        )
        return BASE_BYTES + BYTES_PER_VALUE * n_values + 4 * pool_bytes

    @cached_property
    def _default_trial(self) -> Trial:
        self._trial(1, tolerance=1)  # warms up
        n_states = TRIAL_FRAMES if self.job.agent.layout.has_image else TRIAL_STATES
        return self._trial(n_states, tolerance=max(self.job.settings.tolerance, TRIAL_TOLERANCE))

    def _trial(self, n_states: int, **options: Any) -> Trial:
        job = self.job
        start = time.perf_counter()
        result = rlshap.explain(
            job.agent, job.episodes, n_states=n_states, removal=job.settings.removal, **job.policy_options, **options
        )
        return Trial(
            result.attrs["evaluations"],
            time.perf_counter() - start,
            result.sizes["state"],
            result.sizes["output"],
            result.attrs["tolerance"],
            was_sampled=result.attrs["method"] == "sampled",
            shares_work=not job.agent.layout.has_image,
        )

    @cached_property
    def _episode_trial(self) -> EpisodeTrial:
        """From one batch of episodes, in each of which another feature is blinded."""
        job = self.job
        options = BlindingOptions(
            job.groups, job.blinding_options["removal"], job.settings.stochastic, ignore_checks=True
        )
        experiment = Experiment.set_up(job.agent, job.episodes, options)
        intact_seconds = seconds_per_episode(job.agent, experiment.policy)
        features = np.linspace(0, len(job.groups) - 1, TRIAL_EPISODES).round().astype(int)
        conditions = tuple(map(experiment.condition, np.eye(len(job.groups), dtype=bool)[features]))
        task = Episodes(episode_seeds(0, len(features)), conditions, experiment.policy)
        played = play_until(job.agent, task, time.monotonic() + TRIAL_SECONDS, lambda: None)
        if not played["finished"].all():
            return EpisodeTrial(intact_seconds, intact_seconds, ended_early=0)
        blinded_seconds = seconds_per_episode(job.agent, experiment.policy)
        seconds_per_step = blinded_seconds / played["length"].mean()
        intact_length = float(job.episodes["length"].mean()) if "length" in job.episodes else played["length"].max()
        return EpisodeTrial(blinded_seconds, seconds_per_step * intact_length, played["terminated"].mean())
