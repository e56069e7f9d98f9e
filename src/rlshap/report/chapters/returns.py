"""Which features earn the return, alone and together?"""

import math

import numpy as np
import xarray as xr

from rlshap import plots
from rlshap.phrases import listed
from rlshap.plots.closed_loop import CLEAR
from rlshap.report.numbers import plus_minus, rounded
from rlshap.report.parts import Chapter, Exhibit, Section, records
from rlshap.runs.folder import Run


def section(run: Run) -> Section:
    result = run.returns
    table = [["Feature", "Return (± 95%)", "Steps survived (± 95%)"]]
    for row in records(result.sortby(-result["shap"]), "feature"):
        if row["constant"]:
            table.append([row["feature"], "never varied, so not tested", ""])
        else:
            survival = plus_minus(row["survival_shap"], 1.96 * row["survival_stderr"])
            table.append([row["feature"], plus_minus(row["shap"], 1.96 * row["stderr"]), survival])
    answer = (
        f"The agent played {result.attrs['episodes']:,} episodes, each with another set of features blinded. It "
        f"returns {_end(result, 'base')} with all features blinded, and {_end(result, 'full')} with none. The Shapley "
        "values of the return share this difference out among the features."
    )
    if "unseen_rate" in result.attrs:
        answer += f" A failure in under {result.attrs['unseen_rate']:.1%} of the episodes could have been missed."
    exhibit = Exhibit(
        "return_interactions",
        f"How pairs of features interact in earning the return. A dot marks those that are more than {CLEAR} standard "
        "errors from zero.",
        lambda: plots.interactions(result),
        result[["interaction", "interaction_stderr"]],
    )
    return Section("returns", "Which features earn the return, alone and together?", answer, [exhibit], table)


def _end(result: xr.Dataset, end: str) -> str:
    """The return with no feature ("base") or with all ("full")."""
    text = rounded(result[end], 1.96 * result["stderr"].max())
    if f"{end}_ended_early" in result:
        text += f" ({float(result[f'{end}_ended_early']):.0%} of the episodes end early)"
    return text


def findings(run: Run) -> list[str]:
    result = run.returns
    rows = records(result.sortby(-result["shap"]), "feature")
    earning = [row for row in rows[:3] if row["shap"] > 0] or rows[:1]
    leaders = [f"{row['feature']} ({plus_minus(row['shap'], 1.96 * row['stderr'])})" for row in earning]
    earned = rounded(result["full"] - result["base"], 1.96 * result["stderr"].max())
    sentences = [f"Of the {earned} of return that the features earn together, most goes to {listed(leaders)}."]
    single, pairs = result["unexplained"].values
    if math.isfinite(single):
        sentences.append(f"Adding up the effects of single features misses {single:.0%} of the return's variance.")
    if math.isfinite(single) and math.isfinite(pairs):
        sentences.append(f"With the effects of pairs, {pairs:.0%} is missed.")
    clear = result["interaction"].where(abs(result["interaction"]) > CLEAR * result["interaction_stderr"], 0).values
    for sign, meaning in ((1, "are needed together"), (-1, "stand in for each other")):
        if (sign * clear).max() > 1e-9 * abs(result["full"]):
            pair = np.unravel_index((sign * clear).argmax(), clear.shape)
            sentences.append(f"{listed(result['feature'].values[list(pair)])} {meaning}.")
    return [" ".join(sentences)]


def methods(run: Run) -> list[str]:
    return [
        f"Shapley values of the return were computed from {run.returns.attrs['episodes']:,} episodes in which the "
        "features outside the coalition were blinded throughout."
    ]


CHAPTER = Chapter("returns", section, findings, methods, table_along="feature")
