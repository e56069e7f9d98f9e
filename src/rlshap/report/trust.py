"""How far a run can be believed: a few questions, each with its verdict, what follows from that, and its rule.

A verdict that "fails" is a fault of the run. A "finding" is a true result about the agent that limits how the other
results may be read.
"""

from collections.abc import Callable
from typing import NamedTuple

from rlshap.report.judgements import (
    MOSTLY_UNREAL,
    PRECISE,
    STEADY,
    UNRELATED,
    Judgement,
    Status,
    judge_background,
    judge_checks,
    judge_closed_loop,
    judge_curves,
    judge_estimator,
    judge_hiding,
    judge_margins,
    judge_physics,
    judge_realism,
    judge_replay,
    judge_shuffled,
)
from rlshap.runs.folder import Run
from rlshap.studies.closed_loop.agreement import PREDICTIVE_R
from rlshap.studies.closed_loop.diagnosis import POOR_FIT


class Topic(NamedTuple):
    """`judge` reads the study called `result`. A topic that `is_expected` is also shown where that did not run."""

    question: str
    result: str
    judge: Callable[[Run], Judgement]
    rule: str
    is_expected: bool = False


class Row(NamedTuple):
    question: str
    status: Status
    word: str
    text: str
    warning: str
    rule: str


TOPICS = (
    Topic(
        "Is this the agent that was trained?",
        "checks",
        judge_checks,
        "The checks look for signs of a wrongly loaded agent, such as inputs that are not scaled as in training.",
    ),
    Topic(
        "Is the computation accurate?",
        "explanation",
        judge_estimator,
        f"An error up to {PRECISE:.0%} counts as “yes”. A larger one is a warning, and one above 100% is a “no”.",
    ),
    Topic(
        "Is there enough data to compare with?",
        "background",
        judge_background,
        f"A change up to {STEADY:.0%} counts as “yes”, up to {2 * STEADY:.0%} as “roughly”, and more as “no”.",
    ),
    Topic(
        "Was the agent only asked about realistic situations?",
        "realism",
        judge_realism,
        "A mixture is unlike the real observations if it is farther from them than 99% of them are from each other. "
        f"The answer is no above {MOSTLY_UNREAL:.0%}.",
    ),
    Topic(
        "Does importance show what the agent needs?",
        "agreement",
        judge_closed_loop,
        "A correlation of −1 would be perfect: the more important a feature, the less the agent can bear to have it "
        f"disturbed. A “yes” takes −{-PREDICTIVE_R} or lower, an interval below zero, and no needed feature in the "
        "lower half by importance.",
        is_expected=True,
    ),
    Topic(
        "Does the map mark what a decision rests on?",
        "saliency_checks",
        judge_curves,
        "A test counts if its 95% interval lies above zero.",
    ),
    Topic(
        "Does the map depend on what the agent has learned?",
        "saliency_checks",
        judge_shuffled,
        f"The answer is yes if the whole interval lies below {UNRELATED}.",
    ),
    Topic(
        "Does the map show what the agent needs?",
        "hiding",
        judge_hiding,
        "The answer is yes if the 95% interval, in brackets, lies above zero.",
    ),
    Topic("Do the margins hold in new episodes?", "margins", judge_margins, ""),
    Topic("Can the failed episode be replayed?", "failure", judge_replay, ""),
    Topic(
        "Does the model of the physics explain the log?",
        "diagnosis",
        judge_physics,
        f"The answer is yes if its errors are at most {POOR_FIT} times those in healthy episodes.",
    ),
)


def trust(run: Run) -> list[Row]:
    rows = []
    for topic in TOPICS:
        if topic.result in run or (topic.result == "explanation" and "why" in run):
            rows.append(Row(topic.question, *topic.judge(run), topic.rule))
        elif topic.is_expected and "importance" in run and not {"margins", "data_sheet", "hiding"} & set(run):
            text = "Importance says what the agent uses. Whether it needs the same features was not tested."
            rows.append(Row(topic.question, "not run", "not tested", text, text, ""))
    return rows


def belief(run: Run) -> str:
    """The answer at the top of the page: every warning, the faults of the run first."""
    rows = trust(run)
    faults = [row.warning for status in ("fails", "doubtful") for row in rows if row.status == status]
    limits = [row.warning for row in rows if row.status in ("finding", "not run") and row.warning]
    if any(row.status == "fails" for row in rows):
        opening = "Not far."
    elif faults:
        opening = "Only with care."
    else:
        opening = "The run passed its own tests of set-up and accuracy." if len(rows) else "It has not been tested."
        if "tracking" in run:
            opening = (
                "The last checkpoints passed the checks of the set-up. Importance says what the agent uses, which may "
                "differ from what it needs."
            )
    return " ".join([opening, *faults, *limits])
