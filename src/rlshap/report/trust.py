"""The trust table: four questions, each with a verdict, its figure and the rule behind it."""

from dataclasses import dataclass

import numpy as np

from rlshap.report.wording import correlation, episode_error, listed, predicts, where
from rlshap.runs.folder import Run


@dataclass(frozen=True)
class Row:
    topic: str
    status: str
    figure: str
    rule: str


RULES = {
    "Set-up checks": "Takes the worst verdict of the checks that could run.",
    "Estimator error": "Holds if the RMS standard error is under a fifth of the values' RMS, "
    "and fails if it exceeds that RMS. --tolerance sets it.",
    "Background": "Holds if other episodes would move the values by under a quarter of their spread, "
    "and fails above half. --episodes lowers it.",
    "Closed loop": "Holds if r is −0.3 or lower, clear of zero, and there is no surprise. Fails if r is not negative, "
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
    values = run.explanation
    if values.attrs["method"] == "exact":
        return "holds", "none: the values are exact"
    error, total = (float(np.sqrt(((values[key] / values["unit"]) ** 2).mean())) for key in ("stderr", "shap"))
    size = np.sqrt(max(total**2 - error**2, 0))
    return _graded(error, size / 5 + 1e-6, size + 1e-6), f"{error:.2g} σ, in values of typically {size:.2g} σ"


def _background(run: Run) -> tuple[str, str]:
    study = run.background
    error, spread = float(study["episode_error"]), float(study["tolerance_line"])
    figure = (
        f"{episode_error(study)} from having {study.attrs['episodes']} episodes, which is "
        f"{error / (spread or np.inf):.0%} of the values' spread"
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
    return "holds" if predicts(found) and not surprises else "doubtful", figure
