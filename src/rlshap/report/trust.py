"""The trust table: four questions, each with a verdict, its figure and the rule behind it."""

from dataclasses import dataclass

import numpy as np

from rlshap.report.wording import correlation, episode_error, listed, where
from rlshap.runs.folder import Run


@dataclass(frozen=True)
class Row:
    topic: str
    status: str
    figure: str
    rule: str


RULES = {
    "Set-up checks": "Takes the worst verdict of the checks that could run.",
    "Estimator error": "Holds if the RMS standard error is at most 0.02 σ, and fails above 0.1 σ.",
    "Background": "Holds if other episodes would move the values by under a quarter of their spread, "
    "and fails above half.",
    "Closed loop": "Holds if r is clearly negative and there is no surprise. Fails if r is not negative, "
    "or every feature is critical.",
}


def trust(run: Run) -> list[Row]:
    rows = []
    judges = ("checks", _checks), ("explanation", _estimator), ("background", _background), ("agreement", _closed_loop)
    for (topic, rule), (name, judge) in zip(RULES.items(), judges, strict=True):
        reason = run.info["not_run"].get("blinding" if name == "agreement" else name, "`rlshap audit` runs this.")
        status, figure = judge(run) if name in run else ("not run", reason)
        rows.append(Row(topic, status, figure, rule))
    return rows


def _graded(value: float, good: float, bad: float) -> str:
    return "holds" if value <= good else "doubtful" if value <= bad else "fails"


def _checks(run: Run) -> tuple[str, str]:
    status = run.checks["status"].to_series()
    worst = next(verdict for verdict in ("fails", "doubtful", "holds") if (status == verdict).any())
    named = f"; {worst}: {listed(status.index[status == worst])}" * (worst != "holds")
    return worst, f"{(status == 'holds').sum()} of {(status != 'not run').sum()} hold{named}"


def _estimator(run: Run) -> tuple[str, str]:
    error = float(np.sqrt(((run.explanation["stderr"] / run.explanation["unit"]) ** 2).mean()))
    return _graded(error, 0.02, 0.1), "none: the values are exact" if run.explanation.attrs[
        "method"
    ] == "exact" else f"{error:.2g} σ"


def _background(run: Run) -> tuple[str, str]:
    study = run.background
    error, spread = float(study["episode_error"]), float(study["tolerance_line"])
    figure = (
        f"{episode_error(study)} from having {study.attrs['episodes']} episodes; the values spread by {spread:.2g} σ"
    )
    return _graded(error, spread / 4, spread / 2), figure


def _closed_loop(run: Run) -> tuple[str, str]:
    found = run.agreement
    surprises, figure = len(where(found, "surprise")), f"r = {correlation(found, 'pearson_r')}"
    if found["all_critical"]:
        return "fails", f"{figure}; every feature is critical"
    figure += f"; {surprises or 'no'} surprise{'s' * (surprises != 1)}"
    if found["pearson_r"] >= 0:
        return "fails", figure
    return "holds" if found["pearson_r_high"] < 0 and not surprises else "doubtful", figure
