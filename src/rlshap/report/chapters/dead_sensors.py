"""Which sensors can the agent not do without, if a dead one reads zero?"""

from rlshap.phrases import listed
from rlshap.report import questions
from rlshap.report.chapters.margin_texts import LEAD
from rlshap.report.parts import Answer, Chapter
from rlshap.runs.folder import Run


def dead_sensors_text(run: Run) -> str:
    verdicts = run.dead_sensors["verdict"].to_series()
    if (verdicts == "fail").all():
        return "The agent misses the requirement if any one sensor is dead and reads zero."
    clauses = {
        "fail": "The agent misses the requirement if {} is dead and reads zero.",
        "pass": "It still meets it if {} reads zero.",
        "undecided": "For {}, the episodes could not tell.",
    }
    if not (verdicts == "fail").any():
        clauses["pass"] = "The agent still meets the requirement if {} is dead and reads zero."
        clauses["undecided"] = "The episodes could not tell whether it does if {} reads zero."
    present = {text: verdicts.index[verdicts == verdict] for verdict, text in clauses.items()}
    return " ".join(text.format(listed(names, joint="or")) for text, names in present.items() if len(names))


def dead_answers(run: Run) -> list[Answer]:
    """The blinding study answers this better, if the run has that too."""
    verdicts = run.dead_sensors["verdict"].to_series()
    needed, undecided = (verdicts.index[verdicts == verdict] for verdict in ("fail", "undecided"))
    attrs = run.dead_sensors.attrs
    if "max_falls" in attrs:
        outcome = f"over {100 * attrs['max_falls']:g}% of its episodes end early"
    else:
        outcome = f"it loses over {100 * (1 - attrs['share']):g}% of its {LEAD}"
    if len(needed):
        names = "every sensor" if len(needed) == len(verdicts) > 1 else listed(needed, 6)
        text = (
            f"It needs {names}. If {'that' if len(needed) == 1 else 'one of these'} is dead and reads zero, {outcome}."
        )
    else:
        text = "No single sensor was found to be indispensable, when each in turn was dead and read zero."
    if len(undecided):
        text += f" For {listed(undecided)}, the test could not tell."
    return [] if "agreement" in run else [Answer(questions.NEEDS, text)]


CHAPTER = Chapter("dead_sensors", table_along="feature", answers=dead_answers)
