"""Checks that the policy is a function of one observation, and that it responds to the data."""

import time

import numpy as np

from rlshap.agent import Agent
from rlshap.checks.verdicts import Verdict
from rlshap.errors import RlshapError
from rlshap.runtime.functions import Function, agree
from rlshap.runtime.modules import probing

SAME_TWICE = "same answer twice"
BATCH_AND_ROW = "batch and single row"
RESPONDS = "output varies"

MOST_PROBED_INPUTS = 2**22  # which bounds a batch of images
SMALL_BATCH = 32
MOST_SECONDS = 2  # for a large batch; a slow policy is probed with fewer rows
SINGLE_ROWS = 8
ENOUGH_STATES = 100  # distinct ones, after which an agent is not probed again
LEAST_VARIED_STATES = 8


def mixed_rows(
    states: np.ndarray, pool: np.ndarray, feature_of_input: np.ndarray, rng: np.random.Generator, count: int
) -> np.ndarray:
    """Rows such as the estimator asks about: states in which some features come from a row of the pool."""
    mixed = states[rng.integers(len(states), size=count)].astype(np.result_type(states, pool, np.float32))
    absent_features = rng.random((count, feature_of_input.max() + 1)) < rng.random((count, 1))
    fill = pool[rng.integers(len(pool), size=count)]
    np.copyto(mixed[:, : len(feature_of_input)], fill, where=absent_features[:, feature_of_input])
    return mixed


def check_consistency(
    agent: Agent, states: np.ndarray, pool: np.ndarray, feature_of_input: np.ndarray, rng: np.random.Generator
) -> list[Verdict]:
    """`states` have their context. The batch is as large as the estimator's, because some faults are rare."""
    if SAME_TWICE in agent.cache:
        return agent.cache[SAME_TWICE]
    policy = agent.actor.policy
    batch_size = max(SMALL_BATCH, min(policy.batch_size, MOST_PROBED_INPUTS // states.shape[1]))
    probes = mixed_rows(states, pool, feature_of_input, rng, batch_size)
    with probing():
        policy.tune(probes[: 2 * SMALL_BATCH])
        start = time.perf_counter()
        policy(probes[:SMALL_BATCH].copy())
        affordable = int(SMALL_BATCH * MOST_SECONDS / (time.perf_counter() - start + 1e-9))
        verdicts = _consistency(policy, probes[: max(SMALL_BATCH, affordable)])
    if len(pool) >= ENOUGH_STATES and len(np.unique(probes.sum(1))) >= min(ENOUGH_STATES, batch_size // 2):
        agent.cache[SAME_TWICE] = verdicts
    return verdicts


def _consistency(policy: Function, probes: np.ndarray) -> list[Verdict]:
    first = policy(probes.copy()).copy()
    second = policy(probes.copy()).copy()
    if np.isnan(first).any():
        return [Verdict(check, "not run", "The policy gave NaN.") for check in (SAME_TWICE, BATCH_AND_ROW)]
    if not agree(first, second):
        detail = (
            "The policy gives different answers for the same observation: it samples, has dropout on, or keeps "
            "state. Make it deterministic, for example by calling .eval() or by returning the distribution's mean."
        )
        return [
            Verdict(SAME_TWICE, "fails", detail),
            Verdict(BATCH_AND_ROW, "not run", "The policy is not deterministic."),
        ]
    repeats = Verdict(SAME_TWICE, "holds", "The same observation gives the same answer.")
    if _same_alone(policy, probes, first):
        return [repeats, Verdict(BATCH_AND_ROW, "holds", "A row gives the same answer alone and in a batch.")]
    detail = (
        "The policy's answer for one row differs from its answer in a batch: batch norm is in training mode, or it "
        "normalises or filters across rows. Call .eval() and freeze any statistics. If it is written for one "
        "observation, pass --one-row (one_row=True)."
    )
    return [repeats, Verdict(BATCH_AND_ROW, "fails", detail)]


def _same_alone(policy: Function, probes: np.ndarray, in_batch: np.ndarray) -> bool:
    """Tries the first rows alone, and those with the most extreme outputs."""
    rows = np.unique(np.r_[np.arange(SINGLE_ROWS), in_batch.argmax(0)[:SINGLE_ROWS], in_batch.argmin(0)[:SINGLE_ROWS]])
    alone = in_batch.copy()
    try:
        alone[rows] = np.concatenate([policy(probes[[row]]).copy() for row in rows])
    except RlshapError, ValueError:
        return False
    return agree(alone, in_batch)


def check_response(agent: Agent, states: np.ndarray) -> Verdict:
    """A policy whose inputs are in the wrong order or units often sits at one limit throughout."""
    states = states[:: 1 + states.size // MOST_PROBED_INPUTS]
    if len(np.unique(states[:1000].sum(1))) < LEAST_VARIED_STATES:
        return Verdict(RESPONDS, "not run", "There are too few different states to tell.")
    for some in (states[:: 1 + len(states) // 256], states):  # a sample settles nearly every case
        actions = agent.actor.actions.decide(agent.actor.policy.in_batches(some))
        if not (np.ptp(actions, axis=0) <= 1e-5 * np.abs(actions).max(0)).all():
            return Verdict(RESPONDS, "holds", "The actions vary with the observations.")
    detail = (
        "The policy takes the same action in every state, although the states vary. Unless that is its nature, "
        "check the order and the units of the observation's columns."
    )
    return Verdict(RESPONDS, "doubtful", detail)
