"""Checks that play episodes: does the agent beat random play, and does it play as it did in training?"""

from typing import NamedTuple

import numpy as np

from rlshap.agent import Agent
from rlshap.checks.training import FIND_STATISTICS
from rlshap.checks.trials import TIME_LIMIT, Trials
from rlshap.checks.verdicts import Status, Verdict
from rlshap.phrases import counted, four_digits
from rlshap.rollouts.loop import PolicyMode
from rlshap.rollouts.play import repeats_itself

REPEATS = "environment repeats"
BEATS_RANDOM = "beats random play"
NEAR_TRAINING = "near training return"
SAMPLING_GAP = "sampling gap"
CLOSED_LOOP_CHECKS = (REPEATS, BEATS_RANDOM, NEAR_TRAINING, SAMPLING_GAP)

FIRST_ROUND = 3  # episodes, so that even a slow simulator gives some
USUAL_ROUND = 10
FURTHER_ROUNDS = (40, 160, 640, 1280)  # while the lead over random play is unclear
MOST_STEPS = 200_000
CLEAR_LEAD = 20  # standard errors, which leaves room for their being estimated from three episodes
# Shares of the training return above random play that may be missing
SMALL_LOSS = 0.1
TOLERATED_LOSS = 0.3
GRAVE_LOSS = 0.75


class Difference(NamedTuple):
    mean: float
    stderr: float


def difference(first: np.ndarray, second: np.ndarray) -> Difference:
    """Between the means of two independent samples."""
    variance = sum(values.var(ddof=1) / len(values) for values in (first, second) if len(values) > 1)
    return Difference(float(first.mean() - second.mean()), float(np.sqrt(variance)))


def play_enough(trials: Trials) -> None:
    """Play the agent, random actions and the sampling agent, for as long as more episodes could change a verdict."""
    for count in (FIRST_ROUND, USUAL_ROUND):
        trials.ensure("deterministic", count)
        trials.ensure("random", count)
        if trials.agent.actor.sample:
            trials.ensure("stochastic", count)
        if _is_beyond_doubt(trials):
            return
    for count in FURTHER_ROUNDS:
        if trials.cut_short or 4 * trials.steps_played > MOST_STEPS:
            return
        lead = difference(trials.returns("deterministic"), trials.returns("random"))
        if abs(lead.mean) >= 3 * lead.stderr:
            return
        trials.ensure("deterministic", count)
        trials.ensure("random", count)


def _is_beyond_doubt(trials: Trials) -> bool:
    """Whether the agent is far above random play, and as good as in training, where it sampled its actions."""
    trained = trials.agent.training.returns
    returns = trials.returns("deterministic")
    if trained is None or len(returns) < USUAL_ROUND or not _has_baseline(trials):
        return False
    lead = difference(returns, trials.returns("random"))
    best_elsewhere = np.r_[trained.mean(), trials.returns("stochastic")].max()
    return bool(lead.mean > CLEAR_LEAD * lead.stderr and best_elsewhere - returns.mean() < SMALL_LOSS * lead.mean)


def _best_policy(trials: Trials) -> PolicyMode:
    """Training returns are those of the sampling policy, which may do better than the deterministic one.

    The figures of the checks say so where they are of that policy.
    """
    sampled = trials.returns("stochastic")
    better = len(sampled) and sampled.mean() > trials.returns("deterministic").mean()
    return "stochastic" if better else "deterministic"


def _figure(trials: Trials, policy: PolicyMode) -> str:
    """The mean return, with what it is the mean of."""
    returns = trials.returns(policy)
    sample = f"the mean of {counted(len(returns), 'episode')}"
    if policy == "stochastic":
        sample += " with sampled actions"
    if (endings := trials.ended_early(policy)).any():
        sample += f", of which {endings.sum():.0f} end early"
    return f"{four_digits(returns.mean())} ({sample})"


def _out_of_time(check: str) -> Verdict:
    detail = (
        f"rlshap cannot tell: the simulator finished too few episodes in the {TIME_LIMIT:g} s that the checks may take."
    )
    return Verdict(check, "not run", detail)


def _has_baseline(trials: Trials) -> bool:
    return len(trials.returns("deterministic")) > 0 and len(trials.returns("random")) > 0


def learned_in_training(trials: Trials) -> bool:
    """Whether the training returns are clearly above those of random play."""
    trained = trials.agent.training.returns
    if trained is None or not _has_baseline(trials):
        return False
    random = trials.returns("random")
    lead = difference(trained, random)
    return lead.mean > max(3 * lead.stderr, 2 * random.std())


def likely_cause(agent: Agent, statistics_suspected: bool) -> str:
    """Why an agent might play badly. It names statistics only where the checkpoint leaves room for that."""
    training = agent.training
    if training.other_env:
        return f"It was trained on {training.other_env}. Name that environment, or leave out env (--env)."
    if statistics_suspected:
        return f"Its VecNormalize statistics are most likely missing. {FIND_STATISTICS}"
    causes = "a missing wrapper, another version of the environment, or an untrained checkpoint"
    if training.normalisation == "unrecorded":
        causes = f"observation statistics that were never saved, {causes}"
    return f"The likely causes are {causes}."


def check_repeats(trials: Trials) -> Verdict:
    if repeats_itself(trials.agent, deadline=trials.start + TIME_LIMIT / 10):
        return Verdict(REPEATS, "holds", "The same seed gives the same episode.")
    detail = "The same seed gives different episodes, so comparisons are unpaired and seeds do not replay."
    return Verdict(REPEATS, "doubtful", f"{detail} {trials.agent.environment().why_episodes_differ()}")


def check_beats_random(trials: Trials, cause: str, statistics_suspected: bool) -> Verdict:
    if not _has_baseline(trials):
        return _out_of_time(BEATS_RANDOM)
    policy = _best_policy(trials)
    returns = trials.returns(policy)
    random = trials.returns("random")
    lead = difference(returns, random)
    figures = f"it returns {_figure(trials, policy)}, and random play {_figure(trials, 'random')}"
    if lead.mean > (2 if len(random) >= USUAL_ROUND else 4) * lead.stderr:
        return Verdict(BEATS_RANDOM, "holds", f"The agent beats random play: {figures}.")
    if np.ptp(np.concatenate([returns, random])) == 0:
        detail = f"Every episode returns {four_digits(returns[0])}, whatever is played. Check the reward."
        return Verdict(BEATS_RANDOM, "doubtful", detail)
    training = trials.agent.training
    if (
        training.returns is not None
        and not learned_in_training(trials)
        and not (statistics_suspected or training.other_env)
    ):
        detail = (
            f"The agent does not clearly beat random play: {figures}. It did little better in training, where it "
            f"returned {four_digits(training.returns.mean())}, so it is a weak agent and not a faulty set-up."
        )
        return Verdict(BEATS_RANDOM, "doubtful", detail)
    if trials.cut_short and lead.mean > -4 * lead.stderr:
        detail = f"rlshap cannot tell whether the agent beats random play ({figures}), because the simulator is slow."
        return Verdict(BEATS_RANDOM, "doubtful", detail)
    if lead.mean > lead.stderr:
        return Verdict(BEATS_RANDOM, "doubtful", f"The agent hardly beats random play: {figures}. {cause}")
    return Verdict(BEATS_RANDOM, "fails", f"The agent plays no better than chance: {figures}. {cause}")


def check_near_training(trials: Trials, cause: str, statistics_suspected: bool) -> Verdict:
    training = trials.agent.training
    if training.returns is None:
        return Verdict(NEAR_TRAINING, "not run", "The policy stores no training returns.")
    if not len(trials.returns("deterministic")):
        return _out_of_time(NEAR_TRAINING)
    policy = _best_policy(trials)
    loss = difference(training.returns, trials.returns(policy))
    figures = f"{_figure(trials, policy)} here, and was {four_digits(training.returns.mean())} at the end of training"
    holds = Verdict(NEAR_TRAINING, "holds", f"The return is {figures}.")
    if loss.mean <= 0:
        return holds
    if not _has_baseline(trials):
        return _out_of_time(NEAR_TRAINING)
    span = abs(training.returns.mean() - trials.returns("random").mean())
    sure_loss = loss.mean - 2 * loss.stderr
    few_episodes = len(trials.returns(policy)) < USUAL_ROUND
    if sure_loss <= TOLERATED_LOSS * span:
        return _out_of_time(NEAR_TRAINING) if few_episodes and loss.mean > TOLERATED_LOSS * span else holds
    grave = learned_in_training(trials) and (statistics_suspected or sure_loss > GRAVE_LOSS * span)
    status: Status = "fails" if grave or training.other_env else "doubtful"
    return Verdict(NEAR_TRAINING, status, f"The return is far below training: it is {figures}. {cause}")


def check_sampling_gap(trials: Trials) -> Verdict:
    if trials.agent.actor.sample is None:
        return Verdict(SAMPLING_GAP, "not run", "The policy has no action distribution.")
    sampled = trials.returns("stochastic")
    if not len(sampled) or not _has_baseline(trials):
        return _out_of_time(SAMPLING_GAP)
    gap = difference(sampled, trials.returns("deterministic"))
    figures = (
        f"The return is {_figure(trials, 'stochastic')}, and {_figure(trials, 'deterministic')} when the agent is "
        "deterministic."
    )
    if gap.mean > max(2 * gap.stderr, 0.2 * (sampled.mean() - trials.returns("random").mean())):
        remedy = "If it samples where it is deployed, pass --stochastic (stochastic=True)."
        return Verdict(SAMPLING_GAP, "doubtful", f"{figures} {remedy}")
    return Verdict(SAMPLING_GAP, "holds", figures)
