"""Which features earn the return, alone and together?"""

import math

import numpy as np
import xarray as xr

from rlshap import plots
from rlshap.phrases import listed
from rlshap.report.numbers import percent, plus_minus, rounded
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
        "values of the return share this difference out among the features. These are other episodes than in the "
        "sections above, so the return with none blinded may differ a little from theirs."
    )
    if "unseen_rate" in result.attrs:
        answer += f" A failure in under {result.attrs['unseen_rate']:.1%} of the episodes could have been missed."
    exhibit = Exhibit(
        "return_interactions",
        f"How pairs of features interact in earning the return. A dot marks those that are more than "
        f"{plots.closed_loop.CLEAR} standard errors from zero.",
        lambda: plots.interactions(result),
    )
    return Section(
        "returns",
        "Which features earn the return, alone and together?",
        answer,
        [exhibit],
        table,
        findings=_findings(result),
    )


def _end(result: xr.Dataset, end: str) -> str:
    """The return with no feature ("base") or with all ("full")."""
    text = rounded(result[end], 1.96 * result["stderr"].max())
    if f"{end}_ended_early" in result:
        text += f" ({float(result[f'{end}_ended_early']):.0%} of the episodes end early)"
    return text


def _findings(result: xr.Dataset) -> list[str]:
    rows = records(result.sortby(-result["shap"]), "feature")
    earning = [row for row in rows[:3] if row["shap"] > 1.96 * row["stderr"]]
    leaders = [f"{row['feature']} ({plus_minus(row['shap'], 1.96 * row['stderr'])})" for row in earning]
    total = float(result["full"] - result["base"])
    sentences = ["No feature clearly earns a part of the return."]
    if earning and total > 0:
        share = percent(sum(row["shap"] for row in earning) / total)
        sentences = [
            f"Together the features earn {rounded(total, 1.96 * result['stderr'].max())}. The largest "
            f"{'part is that' if len(earning) == 1 else 'parts are those'} of {listed(leaders)}, which is {share} of "
            "it."
        ]
    single, pairs = result["unexplained"].values
    if math.isfinite(single):
        sentences.append(f"Adding up the effects of single features misses {percent(single)} of the return's variance.")
    if math.isfinite(single) and math.isfinite(pairs):
        sentences[-1] += f" With the effects of pairs, {percent(pairs)} is missed."
    is_clear = abs(result["interaction"]) > plots.closed_loop.CLEAR * result["interaction_stderr"]
    clear = result["interaction"].where(is_clear, 0).values
    for sign, meaning in ((1, "are needed together"), (-1, "stand in for each other")):
        if (sign * clear).max() > 1e-9 * abs(result["full"]):
            pair = np.unravel_index((sign * clear).argmax(), clear.shape)
            sentences.append(f"{listed(result['feature'].values[list(pair)])} {meaning}.")
    return sentences


def methods(run: Run) -> list[str]:
    return [
        f"Shapley values of the return were computed from {run.returns.attrs['episodes']:,} episodes in which the "
        "features outside the coalition were blinded throughout."
    ]


CHAPTER = Chapter("returns", section, methods=methods, table_along="feature")
