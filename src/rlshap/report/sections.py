"""The page's sections in order, each a question, its answer, and the figures and tables that show it."""

from collections.abc import Iterator

from rlshap.report.loop_sections import blinding_section, deletion_section, returns_section, sensors_section
from rlshap.report.parts import Section, records
from rlshap.report.policy_sections import (
    background_section,
    drivers_section,
    pairs_section,
    realism_section,
    shapes_section,
    timeline_section,
)
from rlshap.runs.folder import Run


def sections(run: Run) -> Iterator[Section]:
    parts = {
        "importance": drivers_section,
        "explanation": shapes_section,
        "agreement": blinding_section,
        "returns": returns_section,
        "deletion": deletion_section,
    }
    parts |= {
        "sensors": sensors_section,
        "interactions": pairs_section,
        "timeline": timeline_section,
        "background": background_section,
        "realism": realism_section,
        "checks": checks_section,
    }
    for name, build in parts.items():
        if name in run:
            yield build(run)


def checks_section(run: Run) -> Section:
    table = [
        ["Check", "Verdict", "Detail"],
        *([row["check"], row["status"], row["detail"]] for row in records(run.checks, "check")),
    ]
    return Section("checks", "Is this the agent that was trained?", " ".join(run.info["agent"]["notes"]), table=table)
