"""Checks against what the checkpoint remembers: was it normalised, and did it see observations like these?"""

from enum import Enum, auto

import numpy as np

from rlshap.agent import Agent
from rlshap.blocks import consecutive_blocks
from rlshap.checks.data import features_are
from rlshap.checks.verdicts import Verdict

NORMALISATION = "normalisation"
FAMILIARITY = "observations fit training"
FIND_STATISTICS = "Put its vecnormalize.pkl beside the checkpoint, or name it with --vecnormalize (vecnormalize=)."
DECLARE_RAW = "If it was trained on raw observations, say so with --vecnormalize none (vecnormalize=False)."

FAR = 8  # standard deviations from the training mean
DECISIVE = 5  # a log-likelihood ratio
MOST_PER_INPUT = 3  # of that ratio, so that no single odd reading decides
MOST_ROWS = 4000


class LastInput(Enum):
    """What the checkpoint's last network input looks like, beside real observations."""

    RAW = auto()
    NORMALISED = auto()
    NEAR_THE_DATA = auto()  # it could be either, and is as close to the observations as they are to each other
    OFF_THE_DATA = auto()  # it could be either, but no observation is like it
    MISSING = auto()  # SB3 drops it from a checkpoint that is loaded and saved again


def is_undecided(agent: Agent) -> bool:
    """Whether only observations can tell if the agent was trained on normalised ones."""
    return agent.training.normalisation in ("likely", "possible")


def judge_last_input(agent: Agent, rows: np.ndarray) -> LastInput:
    """Compare two hypotheses for the last input: it is an observation like `rows`, or a vector of z-scores."""
    last_input = agent.training.last_input
    if last_input is None:
        return LastInput.MISSING
    step_sizes = np.sqrt(np.mean(np.diff(rows, axis=0) ** 2, axis=0)) if len(rows) > 1 else np.zeros(rows.shape[1])
    rows = rows[:: 1 + len(rows) // MOST_ROWS].astype(float)
    only_whole = (rows == rows.round()).all(0) & (np.ptp(rows, axis=0) > 0)
    if len(rows) >= 100 and (last_input != last_input.round())[only_whole].any():
        return LastInput.NORMALISED

    as_z_scores = _log_student(last_input, 0, 1, freedom=5)
    as_observation = _log_student(last_input, rows.mean(0), 2 * rows.std(0), freedom=3)
    hypotheses = [as_observation]
    if agent.training.normalisation == "possible" and agent.training.last_raw is not None:
        # Without a normaliser, an off-policy checkpoint's raw observation is that of the step before.
        hypotheses.append(_log_student(last_input, agent.training.last_raw, step_sizes, freedom=3))
    log_ratios = []
    for part, where in zip(agent.layout.parts, agent.layout.slices, strict=True):
        if not part.integer:  # a Dict may have had only some of its keys normalised
            terms = [(as_z_scores - raw)[where].clip(-MOST_PER_INPUT, MOST_PER_INPUT) for raw in hypotheses]
            log_ratios.append(min(term.sum() for term in terms) / max(1, part.size / 8) ** 0.5)  # inputs correlate
    if max(log_ratios) > DECISIVE:
        return LastInput.NORMALISED
    if max(log_ratios) < -DECISIVE:
        return LastInput.RAW
    return LastInput.NEAR_THE_DATA if _is_near(last_input, rows) else LastInput.OFF_THE_DATA


def _log_student(x: np.ndarray, centre: np.ndarray | float, scale: np.ndarray | float, freedom: int) -> np.ndarray:
    """The log density of Student's t, without a constant that is nearly the same for the freedoms used here."""
    scale = np.maximum(scale, 1e-9)
    return -np.log(scale) - (freedom + 1) / 2 * np.log1p(((x - centre) / scale) ** 2 / freedom)


def _is_near(point: np.ndarray, rows: np.ndarray) -> bool:
    """Whether the point is about as close to the rows as one block of them is to the other blocks."""
    from scipy.spatial.distance import cdist

    if len(rows) < 20:
        return False
    std = rows.std(0) + 1e-9
    blocks = consecutive_blocks(len(rows))
    sample = slice(None, None, 1 + len(rows) // 300)
    distances = cdist(rows[sample] / std, rows / std)
    distances[blocks[sample, None] == blocks] = np.inf
    return bool(cdist([point / std], rows / std).min() <= 1.5 * np.quantile(distances.min(1), 0.95))


def check_normalisation(agent: Agent, looks: LastInput | None, *, replays: bool, plays_as_trained: bool) -> Verdict:
    """`replays` and `plays_as_trained` say that logged actions, or the return in training, are reproduced."""
    training = agent.training
    lost = f"This agent was trained with VecNormalize ({training.evidence}), but its statistics were not found."
    if training.normalisation == "applied":
        return Verdict(NORMALISATION, "holds", "VecNormalize statistics were found, frozen and applied.")
    if training.normalisation == "absent":
        return Verdict(NORMALISATION, "holds", f"The agent takes raw observations: {training.evidence}.")
    if training.normalisation == "unrecorded":
        return Verdict(NORMALISATION, "not run", "The policy stores no training data.")
    if training.normalisation == "lost":
        return Verdict(NORMALISATION, "fails", f"{lost} {FIND_STATISTICS}")
    if training.normalisation == "foreign":
        detail = f"This agent was trained on raw observations: {training.evidence}. Leave out the statistics."
        return Verdict(NORMALISATION, "fails", detail)

    if replays:
        return Verdict(NORMALISATION, "holds", "The agent reproduces the logged actions without a normaliser.")
    if looks is LastInput.RAW:
        return Verdict(NORMALISATION, "holds", "The checkpoint's last input is like the raw observations.")
    no_sign_of_raw = looks in (LastInput.OFF_THE_DATA, LastInput.MISSING) and not plays_as_trained
    unexplained = looks is LastInput.NORMALISED or no_sign_of_raw
    if training.normalisation == "likely" and unexplained:
        return Verdict(NORMALISATION, "fails", f"{lost} {FIND_STATISTICS} {DECLARE_RAW}")
    if looks is LastInput.NORMALISED:
        detail = "The checkpoint's last input looks as if VecNormalize had normalised it, but no statistics were found."
    elif training.normalisation == "possible" and looks is LastInput.NEAR_THE_DATA and plays_as_trained:
        return Verdict(NORMALISATION, "holds", "Without a normaliser, the agent plays as well as it did in training.")
    else:
        detail = "rlshap cannot tell whether this agent was trained on observations that VecNormalize had normalised."
    return Verdict(NORMALISATION, "doubtful", f"{detail} If it was: {FIND_STATISTICS} {DECLARE_RAW}")


def check_familiarity(agent: Agent, rows: np.ndarray) -> Verdict:
    training = agent.training
    last = training.last_input if training.last_raw is None else training.last_raw
    if training.mean is not None and training.std is not None:
        basis = "the statistics stored in training"
        far = (np.abs(rows - training.mean) > FAR * training.std + 1e-3).mean(0) > 0.25
        grave = far.sum() > 0.25 * np.isfinite(training.std).sum()
    elif last is not None:
        basis = "the checkpoint's last observation"
        span = np.ptp(rows, axis=0)
        far = (np.maximum(rows.min(0) - last, last - rows.max(0)) > 3 * span) & (span > 0)
        far &= far.mean() > 0.3  # the one stored step may be from a fall, which the finished agent never has
        grave = False
    else:
        return Verdict(FAMILIARITY, "not run", "The policy stores no training data.")
    if not far.any():
        return Verdict(FAMILIARITY, "holds", f"The observations fit {basis}.")
    detail = (
        f"{features_are(agent, far)} far from {basis}. The environment's version, wrappers or units may differ, "
        "or the statistics may be another agent's."
    )
    return Verdict(FAMILIARITY, "fails" if grave else "doubtful", detail)
