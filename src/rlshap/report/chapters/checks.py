"""Is this the agent that was trained?"""

from rlshap.report.parts import Chapter, Section, records
from rlshap.runs.folder import Run


def section(run: Run) -> Section:
    rows = [[row["check"], row["status"], row["detail"]] for row in records(run.checks, "check")]
    notes = " ".join(run.info["agent"]["notes"])
    return Section(
        "checks", "Is this the agent that was trained?", notes, table=[["Check", "Verdict", "Detail"], *rows]
    )


CHAPTER = Chapter("checks", section, table_along="check")
