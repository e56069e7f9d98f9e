"""Shapley values of an agent's outputs, with standard errors."""

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from rlshap.errors import RlshapWarning, check_choice, check_positive
from rlshap.execution.resources import compute
from rlshap.explanation.backgrounds import check_reduction, reduce_rows
from rlshap.explanation.engine import METHODS, Problem, Sampled
from rlshap.explanation.question import Question, pose
from rlshap.explanation.targets import DESCRIPTIONS
from rlshap.spaces.groups import discrete_inputs


def explain(
    agent: Any,
    states: Any,
    *,
    background: Any,
    n_states: int | None = None,
    tolerance: float = 0.01,
    seed: int = 0,
    target: str | None = None,
    groups: Any = None,
    method: str = "auto",
    removal: str = "marginal",
    reduce: str | None = None,
    background_size: int = 100,
    context: Any = None,
    feature_names: Any = None,
    ignore_checks: bool = False,
    workers: int | None = None,
    device: str | None = None,
) -> xr.Dataset:
    """Split each output's deviation from its background mean among the features (the paper's Eq. 1).

    Args:
        agent: What `load_agent` returns or takes: a batched function and a torch module will do.
        states: Episodes from `collect` or `read_log`, or an array of observations.
        background: The same kinds; absent features take their values from its rows.
        n_states: Explain this many states, drawn at random. By default all, in order.
        tolerance: The RMS standard error of each state's values, in units of `scale`.
        target: "action", "probability", "logit", "q", "margin" or "value"; by default what the agent acts on.
        groups: Inputs that play as one feature: a rule, a mapping of names to inputs, or a label an input.
        method: "auto" samples, or enumerates where that is cheaper; "exact"; or the paper's "kernel".
        removal: "marginal" as in the paper, or "conditional" on the present features.
        reduce: "sample" or "kmeans" first reduce the background to `background_size` rows.
        context: Masks or memory for an array of states, if the agent has them.
        ignore_checks: Go on although a set-up check fails. The result records it.

    Returns:
        `shap` and `stderr` (state, feature, output), `base` and `prediction` (state, output),
        `observation(state, feature)` and `scale(output)`; see docs/reference.md for the rest.
    """
    check_choice("method", method, METHODS)
    check_positive("tolerance", tolerance, zero=True)
    check_reduction(reduce, background_size, removal)
    with compute(workers=workers, device=device):
        options = {"n_states": n_states, "target": target, "groups": groups, "context": context}
        question = pose(
            agent, states, background, seed=seed, feature_names=feature_names, ignore_checks=ignore_checks, **options
        )
        problem = question.problem((seed, 1), removal, tolerance=tolerance, method=method)
        problem.episodes = Sampled(replace(problem, background=question.pool.rows, mixture=None), question.pool.blocks)
        if reduce is not None:
            discrete, rng = discrete_inputs(question.agent.layout, problem.background), np.random.default_rng([seed, 2])
            rows, weights = reduce_rows(problem.background, reduce, background_size, discrete, rng)
            problem = replace(problem, background=rows, weights=weights)
        if reduce == "sample" and background_size < len(question.pool.rows):
            # Its rows are drawn one by one, and their luck outweighs that of the episodes.
            problem.episodes = Sampled(replace(problem, episodes=None), np.arange(len(problem.background)))
        for verdict in question.verdicts:
            if verdict.status == "doubtful":
                warnings.warn(verdict.detail, RlshapWarning, stacklevel=2)
        return explain_question(question, problem, reduce)


def explain_question(question: Question, problem: Problem, reduce: str | None = None) -> xr.Dataset:
    solved = problem.solve(question.inputs, question.identity)
    agent, groups, steps, chosen = question.agent, question.groups, question.steps, question.chosen
    each, per_output = ("state", "feature", "output"), ("state", "output")
    dataset = xr.Dataset(
        {
            "shap": (each, solved["shap"]),
            "stderr": (each, solved["stderr"]),
            "base": (per_output, solved["base"]),
            "prediction": (per_output, solved["prediction"]),
            "observation": (("state", "feature"), groups.means(steps.rows[chosen])),
            "scale": ("output", question.scale),
            "unit": ("output", question.unit),
            "saturated": ("output", question.saturated),
            "estimator_error": ("feature", np.sqrt(solved["estimator"])),
            "background_error": ("feature", np.sqrt(solved["background"])),
        },
        {
            "state": np.arange(len(chosen)),
            "feature": list(groups.names),
            "output": list(question.target.outputs),
            "step": ("state", chosen),
            "episode_index": ("state", steps.episode[chosen]),
        },
        {
            "agent": agent.name,
            "target": question.target.name,
            "explained": DESCRIPTIONS[question.target.name],
            "held_fixed": "the mask of legal actions"
            if agent.actor.masked
            else "the memory" * bool(agent.actor.memory),
            "method": "exact" if solved["exact"].all() else "kernel" if problem.method == "kernel" else "sampled",
            "tolerance": problem.tolerance,
            "seed": problem.seed[0],
            "removal": "conditional" if problem.mixture else "marginal",
            "background": reduce or "pool",
            "background_rows": len(problem.background),
            "evaluations": math.fsum(solved["evaluations"]),
            "whole_episodes": int(steps.labelled),
            "background_episodes": len(np.unique(question.pool.episode)) * question.pool.labelled,
            "size": f"{len(chosen)}×{len(question.scale)}",
            "doubts": " ".join(verdict.detail for verdict in question.verdicts if verdict.status == "doubtful"),
            "failed_checks": "; ".join(verdict.name for verdict in question.verdicts if verdict.status == "fails"),
        },
    )
    if not groups.trivial:
        dataset.coords["group"] = xr.DataArray(
            [groups.names[j] for j in groups.owner], {"input": list(agent.feature_names)}
        )
    return dataset
