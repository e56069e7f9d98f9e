"""The verdict on each question of trust, from the study that answers it."""

import math
from typing import Literal, NamedTuple

from rlshap.phrases import counted, listed
from rlshap.report.chapters.background import source_of
from rlshap.report.chapters.margin_texts import cells
from rlshap.report.chapters.margins import foretells
from rlshap.report.chapters.saliency import has_map, shuffled_sentence
from rlshap.report.numbers import correlation, percent, with_range
from rlshap.results import flagged
from rlshap.runs.folder import Run
from rlshap.studies.closed_loop.agreement import predicts
from rlshap.studies.closed_loop.diagnosis import POOR_FIT
from rlshap.studies.policy.saliency import OURS

Status = Literal["holds", "doubtful", "fails", "finding", "not run"]
PRECISE = 0.2  # the sampling error, as a share of the values' size
STEADY = 0.25  # the background's error, as a share of the values' spread
MOSTLY_UNREAL = 0.5
UNRELATED = 0.5  # a correlation between two maps
ROUNDING = 1e-6
USES_IS_NOT_NEEDS = "Importance describes what the agent uses, and here that is not what it needs"


class Judgement(NamedTuple):
    """`word` answers the question, and `text` says why and what follows. A `warning` goes to the top of the page."""

    status: Status
    word: str
    text: str
    warning: str = ""


def judge_checks(run: Run) -> Judgement:
    checks = run.checks[["status", "detail"]].to_dataframe()
    counts = checks["status"].value_counts()
    n_run = len(checks) - counts.get("not run", 0)
    passed = f"It passed {counts.get('holds', 0)} of {n_run} checks"
    passed += f"; {len(checks) - n_run} more did not apply." if n_run < len(checks) else "."
    if len(failed := checks["detail"][checks["status"] == "fails"]):
        warning = "A check of the set-up failed, so the results may not be those of the real agent."
        return Judgement("fails", "no", f"{passed} {failed.iloc[0]}", warning)
    doubts = checks["detail"][checks["status"] == "doubtful"]
    if "log" in run and run.log.sizes["override"]:
        doubts = doubts.drop("logged actions replay", errors="ignore")
        passed = (
            f"The agent reproduces the logged actions in {percent(1 - run.log['overridden_steps'] / run.log['steps'])} "
            f"of the steps. The others form {counted(run.log.sizes['override'], 'block')}, where probably an operator "
            "or another controller acted, and are left out."
        )
        if not len(doubts):
            return Judgement("holds", "yes", passed)
    if len(doubts):
        warning = f"The set-up leaves {counted(len(doubts), 'doubt')}, which the first of the checks below explains."
        return Judgement("doubtful", "unsure", " ".join([passed, *doubts]), warning)
    return Judgement("holds", "yes", f"{passed} So nothing suggests that it was loaded wrongly.")


def judge_estimator(run: Run) -> Judgement:
    values = run.explanation if "explanation" in run else run.why
    error, total = (math.sqrt(((values[key] / values["unit"]) ** 2).mean()) for key in ("stderr", "shap"))
    size = math.sqrt(max(total**2 - error**2, 0))
    opening = "Each output in each step is split into contributions of the features (Shapley values). These"
    if error <= ROUNDING:
        return Judgement("holds", "yes", f"{opening} were computed exactly.")
    share = f"{percent(error / size)} of" if error < 10 * size else "far above"
    text = f"{opening} are estimated by sampling, with an error that is {share} their size."
    if error <= PRECISE * size:
        text += " More computing would change little."
        if "importance" in run and not has_map(run):
            text += " The figure's intervals also cover the variation within the data, so they can be wide."
        return Judgement("holds", "yes", text)
    warning = "The computation is rough, so small differences between the features mean nothing."
    text += " The run should be repeated with more sampling."
    return (
        Judgement("doubtful", "not very", text, warning) if error <= size else Judgement("fails", "no", text, warning)
    )


def judge_background(run: Run) -> Judgement:
    study = run.background
    error = float(study["episode_error"])
    spread = float(study["tolerance_line"])
    if error <= ROUNDING:
        return Judgement("holds", "yes", "With other data, the contributions would be the same.")
    bound = "at most " if study.attrs.get("episode_error_is_bound") else ""
    share = f"{bound}{percent(error / spread)} of" if error < 10 * spread else "far more than"
    text = (
        f"A feature's contribution is found by swapping its reading for others from {source_of(run)}. With another "
        f"sample of that size, the contributions would change by {share} their standard deviation."
    )
    if error <= STEADY * spread:
        return Judgement("holds", "yes", f"{text} So a contribution depends little on that choice.")
    warning = "There is little data, so other data would give noticeably different importances."
    if error <= 2 * STEADY * spread:
        return Judgement("doubtful", "roughly", f"{text} More data would steady them.", warning)
    return Judgement("fails", "no", f"{text} The run should be repeated with more data.", warning)


def judge_realism(run: Run) -> Judgement:
    share = float(run.realism["off_share"].sel(source=run.explanation.attrs["removal"]))
    text = (
        "To measure a contribution, the agent is shown mixtures of real observations. Of those mixtures, "
        f"{percent(share)} are unlike anything that it really meets."
    )
    if share <= MOSTLY_UNREAL:
        return Judgement("holds", "mostly", f"{text} So the importances mainly describe familiar situations.")
    warning = f"The importances come from mixtures of observations, of which {percent(share)} are unlike any real one."
    consequence = "So the importances also describe how it would act in situations that never arise."
    return Judgement("finding", "no", f"{text} {consequence}", warning)


def judge_closed_loop(run: Run) -> Judgement:
    found = run.agreement
    if found["all_critical"]:
        return _all_critical(run)
    if found["pearson_r"].isnull():
        return Judgement("finding", "cannot tell", "Too few features differ for their two rankings to be compared.")
    text = (
        "The correlation between a feature's importance and the return when it is blinded is "
        f"{correlation(found, 'pearson_r', explained=True)}."
    )
    if surprises := flagged(found, "surprise"):
        example = f"needs {listed(surprises)}, whose estimated importance is in the lower half"
        text += f" And the agent {example}. So a low importance does not mean that a sensor can be spared."
        word = "not fully" if predicts(found) else "no"
        return Judgement("finding", word, text, f"{USES_IS_NOT_NEEDS}: it {example}.")
    if predicts(found):
        return Judgement("holds", "yes", f"{text} So the more important features are, on the whole, those it needs.")
    text += " So do not choose sensors to spare by their importance."
    if found["pearson_r"] >= 0:
        return Judgement("finding", "no", text, f"{USES_IS_NOT_NEEDS}.")
    return Judgement("finding", "not clearly", text, "Importance does not clearly tell what the agent needs.")


def _all_critical(run: Run) -> Judgement:
    found = run.agreement
    n_needed, n_tested = int(found["critical"].sum()), int((~found["constant"]).sum())
    needed = f"{'all' if n_needed == n_tested else n_needed} of its {n_tested} features"
    text = f"The agent needs {needed}, whether their importance is high or low."
    warning = f"Importance does not show which features could be spared: the agent needs {needed}."
    if "fade_margins" not in run or run.fade_margins["importance_rho"].isnull().any():
        return Judgement(
            "finding", "no", f"{text} So a low importance does not mean that a sensor can be spared.", warning
        )
    fade = run.fade_margins.sel(fault="fade")
    text += (
        " Fading is a gentler test than blinding. The correlation between a feature's importance and the largest fade "
        f"that the agent tolerates is {correlation(fade, 'importance_rho', explained=True)}."
    )
    if foretells(fade, "importance"):
        consequence = "So importance shows which sensors must be most accurate, but not that any can be spared."
        return Judgement("finding", "in part", f"{text} {consequence}", warning)
    return Judgement("finding", "no", f"{text} So importance does not clearly show which are most fragile.", warning)


def judge_curves(run: Run) -> Judgement:
    is_ahead = run.saliency_checks["lead_low"].sel(ranking=OURS) > 0
    text = (
        "Pixels were restored to a blank or a noisy image, or removed from the frame, in the order of the map. In "
        f"{int(is_ahead.sum())} of these {is_ahead.size} tests, that changed the decision clearly faster than a random "
        "order."
    )
    if is_ahead.all():
        return Judgement("holds", "yes", f"{text} So the marked regions are those that the decision rests on.")
    if is_ahead.any():
        return Judgement("finding", "in part", f"{text} So how good the map looks depends on the test.")
    warning = "The maps did not clearly beat random ones when pixels were restored or removed."
    return Judgement("doubtful", "not clearly", f"{text} So do not rely on single maps.", warning)


def judge_shuffled(run: Run) -> Judgement:
    checks = run.saliency_checks
    text = shuffled_sentence(checks)
    if checks["shuffled_correlation"].isnull():
        return Judgement("not run", "not tested", text)
    if checks["shuffled_correlation_high"] < UNRELATED:
        return Judgement("holds", "yes", f"{text} So the maps show the agent, and not merely what is in the picture.")
    warning = "An untrained network may give similar maps, so they may mostly show what is in the picture."
    return Judgement("doubtful", "not clearly", f"{text} So they may mostly show what is in the picture.", warning)


def judge_hiding(run: Run) -> Judgement:
    result = run.hiding
    text = (
        "The return with as many other regions hidden, minus that with the salient ones hidden, is "
        f"{with_range(result['cost'], result['cost_low'], result['cost_high'])}."
    )
    if result["cost_low"] > 0:
        return Judgement("holds", "yes", f"{text} So the task suffers more without the regions that the map marks.")
    if not result["full_return"].mean() > result["random_return"].mean():
        cause = "In these steps the agent does no better than random actions even with nothing hidden."
        return Judgement("doubtful", "cannot tell", f"{text} {cause}", "The maps could not be tested in the game.")
    warning = "Hiding what the maps mark does not clearly cost more than hiding other regions."
    word = "no" if result["cost"] <= 0 else "not clearly"
    return Judgement("finding", word, f"{text} So the map does not show what the task needs.", warning)


def judge_margins(run: Run) -> Judgement:
    above_zero = [cell for cell in cells(run.margins) if cell["margin"] > 0]
    n_confirmed = sum(cell["confirmed"] for cell in above_zero)
    n_odd = int((~run.margins["monotone"]).sum())
    text = (
        f"Each margin above zero was tried again in new episodes, which confirmed {n_confirmed} of {len(above_zero)}."
    )
    if n_confirmed == len(above_zero) and not n_odd:
        return Judgement("holds", "yes", f"{text} So they hold in this simulator, for one faulty sensor at a time.")
    if n_odd:
        text += f" For {counted(n_odd, 'margin')}, a larger fault did less harm than a smaller one."
    warning = "Some margins are uncertain, and the table of margins marks them."
    return Judgement("doubtful", "not all", f"{text} The table of margins marks those that are in doubt.", warning)


def judge_replay(run: Run) -> Judgement:
    if run.failure["exact"]:
        return Judgement(
            "holds", "yes", "Playing it again gave the same steps, so the branches start from real states."
        )
    text = f"Playing it again differed from step {int(run.failure['parted_at'])} on, so no branches could be made."
    return Judgement(
        "doubtful", "no", text, "The simulator does not repeat the episode, so only similar ones were tested."
    )


def judge_physics(run: Run) -> Judgement:
    result = run.diagnosis
    ratio = float(result["repaired_error_ratio"])
    text = f"{'With the repairs, the' if result.sizes['finding'] else 'The'} model of the physics predicts the log "
    if ratio <= POOR_FIT:
        return Judgement("holds", "yes", f"{text}about as well as healthy episodes, so no large fault is left.")
    text += (
        f"with errors {ratio:.1f} times as large as in healthy episodes. Stumbling, noisy sensors or another load do "
        "that too, but a further fault cannot be ruled out."
    )
    return Judgement(
        "finding", "not fully", text, "The log still differs from healthy ones, so it may hide another fault."
    )
