"""`diagnose`: the sensor of a field log that is wired wrongly, and the repair that explains the log."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from rlshap.agent import Agent
from rlshap.blocks import consecutive_blocks, rows_by_block
from rlshap.checks.gate import Evidence as CheckedData
from rlshap.checks.gate import gate_for_data, gate_for_play, log_checks
from rlshap.checks.matching import replayed_actions
from rlshap.checks.verdicts import Verdict, as_attributes, enforce
from rlshap.errors import CheckWarning, RlshapError, check_seed
from rlshap.execution.hashing import fingerprint
from rlshap.execution.progress import announce
from rlshap.execution.resources import compute
from rlshap.explanation.explain import explain
from rlshap.faults.injector import Injector
from rlshap.faults.stacks import Stack
from rlshap.rollouts.steps import Data, Steps, agent_and_steps
from rlshap.runtime.modules import torch_threads
from rlshap.spaces.groups import Groups, GroupsLike
from rlshap.studies.closed_loop.diagnosis import POOR_FIT
from rlshap.studies.closed_loop.diagnosis.dynamics import Dynamics
from rlshap.studies.closed_loop.diagnosis.exploration import explore
from rlshap.studies.closed_loop.diagnosis.families import families_of
from rlshap.studies.closed_loop.diagnosis.repairs import Wiring
from rlshap.studies.closed_loop.diagnosis.search import Evidence, Family, Search, Tried
from rlshap.studies.closed_loop.diagnosis.signals import ACTUATORS, Episodes, Signals, signals_of
from rlshap.studies.closed_loop.diagnosis.verdict import Outcome, dead_sensors, judge, outcome_of_dead
from rlshap.studies.closed_loop.diagnosis.wording import described
from rlshap.studies.closed_loop.injection import injector_for, reference_or_default

NO_REFERENCE = "diagnose needs healthy episodes. Give a simulator (--env), or a healthy log (--reference)."
LEAST_STEPS = 50
LEAST_REFERENCE_STEPS_PER_COLUMN = 10
OTHER_COMMANDS = 2  # times the least gain, where the robot is sent where no healthy episode went
SHIFT_STATES = 500
SHIFT_TOLERANCE = 0.1  # of one state's values, whose mean is far more precise


def diagnose(
    agent: Any,
    log: Data,
    *,
    reference: Data = None,
    groups: GroupsLike = None,
    seed: int = 0,
    ignore_checks: bool = False,
    workers: int | None = None,
) -> xr.Dataset:
    """Test a log against the physics of healthy episodes, and find the repair under which it follows them.

    A repair is a sign, an order, a scale, an offset, a rotation or a delay, of sensors or of actuators.

    Args:
        log: What the policy read in the field, in the order of time, as `read_log` returns it.
        reference: A healthy log. By default, or with episodes from `collect`, the simulator shows the physics.

    The other options are as in `margins`.

    Returns:
        `verdict`, which is "miswired", "cannot tell" or "no fault found". `suspect(feature)` marks the features at
        fault, with their `repair` as text and its `repair_kind`. `actuators_suspect` is the same for the actions.
        `shift(feature, output)` is each feature's Shapley value for the shift of the mean outputs from the healthy
        ones, and `shift_share(feature)` its share of that shift. docs/field-logs.md has the rest.
    """
    check_seed(seed)
    agent, steps = agent_and_steps(agent, log, "logged steps")
    if reference is None and agent.env is None:
        raise RlshapError(NO_REFERENCE)
    if (steps.previous >= 0).sum() < LEAST_STEPS:
        raise RlshapError(f"The log has under {LEAST_STEPS} steps that follow on another. Give a longer one.")
    with compute(workers=workers):
        reference = reference_or_default(agent, reference, "deterministic")
        agent, healthy, injector = injector_for(agent, reference, groups)
        uses_simulator = agent.env is not None and isinstance(reference, xr.Dataset) and "seed" in reference
        verdicts = _checks(agent, steps, healthy, uses_simulator, seed, ignore_checks)
        with torch_threads(1):
            models = _models(agent, healthy, injector, uses_simulator, seed)
            has_other_commands = _has_other_commands(steps, healthy, models)
            caution = OTHER_COMMANDS if has_other_commands else 1
            outcomes = [model.judged(_episodes(agent, steps), caution, seed) for model in models]
        shift = _shift(agent, log, reference, injector.groups, seed)
    attrs = {
        "agent": agent.name,
        "reference": "simulator" if uses_simulator else "log",
        "reference_steps": models[0].n_steps,
        "log_steps": len(steps.rows),
        "other_commands": int(has_other_commands),
        **as_attributes(verdicts),
    }
    return _result(models, outcomes, shift["feature"].values.tolist()).merge(shift).assign_attrs(attrs)


def _checks(
    agent: Agent, steps: Steps, healthy: Steps, uses_simulator: bool, seed: int, ignore_checks: bool
) -> list[Verdict]:
    """The agent is judged by the healthy episodes, because odd readings in the log are what is to be explained."""
    if uses_simulator:
        verdicts = gate_for_play(agent, ignore_checks=ignore_checks)
    else:
        data = CheckedData(healthy, agent.with_context(healthy.rows, healthy.context), healthy.rows)
        verdicts = gate_for_data(agent, data, seed, ignore_checks=ignore_checks)
    of_log = log_checks(agent, steps)
    enforce(of_log, ignore_checks)
    return [*verdicts, *of_log]


def _episodes(agent: Agent, steps: Steps) -> Episodes:
    """Where the log has no actions, they are those that the policy gives for its readings."""
    taken = steps.logged_actions
    if taken is None or taken.shape[1] != agent.actor.actions.count:
        taken = replayed_actions(agent, agent.with_context(steps.rows, steps.context))
    return Episodes(steps.rows, taken, steps.previous)


@dataclass(frozen=True)
class Model:
    """What the healthy episodes show of some signals, with the repairs that are tried on those."""

    signals: Signals
    dynamics: Dynamics
    families: list[Family]
    healthy_misfit: float
    n_steps: int

    @classmethod
    def fit(cls, signals: Signals, fitted: Episodes, healthy: Episodes, seed: int) -> Model:
        recording = signals.recording(fitted)
        n_steps = int((recording.previous >= 0).sum())
        if n_steps < (least := LEAST_REFERENCE_STEPS_PER_COLUMN * len(signals.names)):
            raise RlshapError(f"The reference has {n_steps:,} usable steps. Give one with at least {least:,}.")
        dynamics = Dynamics.fit(recording, signals.n_sensors, seed, is_linear=signals.are_echoes)
        evidence = Evidence.of(dynamics, signals.recording(healthy), seed)
        misfit = Search(evidence, Wiring.as_logged(len(signals.names))).misfit
        return cls(signals, dynamics, families_of(signals, recording, dynamics), misfit, n_steps)

    def judged(self, log: Episodes, caution: float, seed: int) -> Outcome:
        recording = self.signals.recording(log)
        evidence = Evidence.of(self.dynamics, recording, seed)
        if dead := dead_sensors(recording, self.dynamics):
            return outcome_of_dead(evidence, dead)
        return judge(evidence, self.families, self.signals.features, caution)

    def error_ratio(self, misfit: float) -> float:
        """The typical size of the model's errors, as a multiple of that in the healthy episodes."""
        return float(np.exp((misfit - self.healthy_misfit) / self.signals.n_sensors))


def _models(agent: Agent, healthy: Steps, injector: Injector, uses_simulator: bool, seed: int) -> list[Model]:
    """They are fitted once for each agent and reference."""
    names = agent.feature_names, agent.output_names
    key = f"dynamics {fingerprint(healthy.rows, healthy.logged_actions, injector.groups, names, uses_simulator, seed)}"
    if key not in agent.cache:
        all_signals = signals_of(agent, injector, healthy.previous)
        own = _episodes(agent, healthy)
        fitted = explore(agent, injector, seed) if uses_simulator else own
        announce(f"Learning the physics from {len(fitted.rows):,} healthy steps.")
        agent.cache[key] = [Model.fit(signals, fitted, own, seed) for signals in all_signals]
    return agent.cache[key]


def _has_other_commands(steps: Steps, healthy: Steps, models: list[Model]) -> bool:
    """Whether an input that is not tested, such as a command, is often outside its healthy range."""
    is_tested = np.isin(np.arange(steps.rows.shape[1]), np.concatenate([model.signals.inputs for model in models]))
    if (stack := Stack.of(models[0].signals.agent.layout)) is not None:
        is_tested = is_tested[stack.newest]
    logged, usual = steps.rows[:, ~is_tested], healthy.rows[:, ~is_tested]
    slack = 0.25 * np.ptp(usual, axis=0) + 1e-6
    return bool((((logged < usual.min(0) - slack) | (logged > usual.max(0) + slack)).mean(0) > 0.25).any())


class Finding(NamedTuple):
    features: list[str]
    kind: str
    text: str
    gain: float


def _findings(signals: Signals, repairs: list[Tried]) -> list[Finding]:
    findings = []
    for repair, gain in repairs:
        features = dict.fromkeys(signals.features[repair.columns].tolist())
        names = ["actuators" if feature == ACTUATORS else signals.groups.names[feature] for feature in features]
        findings.append(Finding(names, repair.kind.replace("offsets", "offset"), described(repair, signals), gain))
    return findings


def _result(models: list[Model], outcomes: list[Outcome], features: list[str]) -> xr.Dataset:
    accepted, tied, others = (
        [
            finding
            for model, own in zip(models, outcomes, strict=True)
            for finding in _findings(model.signals, getattr(own, part))
        ]
        for part in ("accepted", "tied", "others")
    )
    tested = {
        model.signals.groups.names[feature]
        for model in models
        for feature in model.signals.features
        if feature != ACTUATORS
    }

    def about(name: str) -> dict[str, Any]:
        own = [finding for finding in accepted if name in finding.features]
        return {
            "suspect": bool(own),
            "repair": " ".join(finding.text for finding in own),
            "repair_kind": " and ".join(dict.fromkeys(finding.kind for finding in own)),
            "gain": max([0.0, *(finding.gain for finding in own or others if name in finding.features)]),
        }

    rows = [about(name) for name in features]
    variables: dict[str, Any] = {key: ("feature", [row[key] for row in rows]) for key in rows[0]}
    variables["tested"] = "feature", [name in tested for name in features]
    variables |= {f"actuators_{key}": value for key, value in about("actuators").items()}
    for dim, findings in (("finding", accepted), ("candidate", tied)):
        variables[dim] = dim, np.array([finding.text for finding in findings], str)
        variables[f"{dim}_gain"] = dim, np.array([finding.gain for finding in findings], float)
    physics, outcome = models[0], outcomes[0]
    error_ratio = physics.error_ratio(outcome.misfit)
    verdict = "cannot tell" if tied or error_ratio > POOR_FIT else "no fault found"
    variables |= {
        "verdict": "miswired" if accepted else verdict,
        "least_gain": outcome.least_gain,
        "error_ratio": error_ratio,
        "repaired_error_ratio": physics.error_ratio(outcome.repaired_misfit),
    }
    return xr.Dataset(variables, {"feature": features})


def _shift(agent: Agent, log: Data, reference: Data, groups: Groups, seed: int) -> xr.Dataset:
    """The mean of the log's Shapley values against the healthy episodes. Its shares add up to 1."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CheckWarning)  # the log is expected to leave the healthy range
        options: dict[str, Any] = {
            "n_states": SHIFT_STATES,
            "tolerance": SHIFT_TOLERANCE,
            "groups": groups,
            "seed": seed,
        }
        explanation = explain(agent, log, background=reference, ignore_checks=True, **options)
    values = explanation["shap"].values / explanation["unit"].values
    total = values.mean(0).sum(0)
    shares = values @ total / max(total @ total, 1e-300)  # each value's part along the whole shift
    blocks = rows_by_block(consecutive_blocks(len(shares)))
    by_block = np.array([shares[rows].mean(0) for rows in blocks])
    totals = np.array([values[rows].mean(0).sum(0) for rows in blocks])
    return xr.Dataset(
        {
            "shift": explanation["shap"].mean("state").reset_coords(drop=True),
            "shift_size": np.sqrt(np.mean(total**2)),
            "shift_size_stderr": np.sqrt(totals.var(0, ddof=1).mean() / len(blocks)),
            "shift_share": ("feature", shares.mean(0)),
            "shift_share_stderr": ("feature", by_block.std(0, ddof=1) / np.sqrt(len(blocks))),
        }
    )
