"""What the chapters say of one run, gathered for the page and the terminal."""

from rlshap.phrases import listed
from rlshap.report.chapters import CHAPTERS
from rlshap.report.parts import Chapter, Section
from rlshap.runs.folder import Run


def chapters_of(run: Run) -> list[Chapter]:
    return [chapter for chapter in CHAPTERS if chapter.result in run]


def sections(run: Run) -> list[Section]:
    return [chapter.section(run) for chapter in chapters_of(run) if chapter.section]


def findings(run: Run) -> list[str]:
    return _caveats(run) + [sentence for chapter in chapters_of(run) for sentence in chapter.findings(run)]


def methods(run: Run) -> str:
    """A paragraph for a paper, from what the run really did."""
    return " ".join(sentence for chapter in chapters_of(run) for sentence in chapter.methods(run))


def check_details(run: Run, status: str) -> list[str]:
    if "checks" not in run:
        return []
    return run.checks["detail"].values[run.checks["status"].values == status].tolist()


def _caveats(run: Run) -> list[str]:
    """What a reader must know before any result."""
    sentences = []
    if failed := check_details(run, "fails"):
        sentences.append(
            f"A set-up check failed and was overridden, so this may not explain the deployed agent. {failed[0]}"
        )
    accounted_for = {"data", *run, *run.info["not_run"]}
    if missing := [name for name in run.info["settings"] if name not in accounted_for]:
        sentences.append(f"This run is unfinished: it lacks {listed(missing)}. Run its command again.")
    for name in run.info.get("failed", ()):
        sentences.append(f"The study {name} is missing from this report. {run.info['not_run'][name]}")
    return sentences
