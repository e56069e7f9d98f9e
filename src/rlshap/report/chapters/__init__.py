"""How each study is reported, in the order of the page. jobs/catalogue.py declares how each is run."""

from rlshap.registry import Registry
from rlshap.report.chapters import (
    background,
    blinding,
    checks,
    deletion,
    explanation,
    importance,
    interactions,
    realism,
    retraining,
    returns,
    sensors,
    timeline,
)
from rlshap.report.parts import Chapter

CHAPTERS: Registry[Chapter] = Registry(
    "rlshap.chapters",
    [
        importance.CHAPTER,
        explanation.CHAPTER,
        blinding.CHAPTER,
        returns.CHAPTER,
        deletion.CHAPTER,
        sensors.CHAPTER,
        retraining.CHAPTER,
        interactions.CHAPTER,
        timeline.CHAPTER,
        background.CHAPTER,
        realism.CHAPTER,
        checks.CHAPTER,
    ],
)
