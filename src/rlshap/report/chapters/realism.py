"""Is the policy asked about states that it never meets?"""

from rlshap import plots
from rlshap.report.chapters.importance import side_by_side
from rlshap.report.parts import Chapter, Exhibit, Section
from rlshap.runs.folder import Run


def section(run: Run) -> Section:
    realism = run.realism
    share = realism["off_share"].to_series()
    answer = (
        f"Marginal removal fills in an absent feature from an unrelated step. {share['marginal']:.0%} of these mixed "
        "states are farther from the background than 99% of real states are."
    )
    if "conditional" in share:
        answer += (
            " Conditional removal draws the absent features given the present ones. Then "
            f"{share['conditional']:.0%} of the mixed states are that far."
        )
    exhibits = [
        Exhibit(
            "off_distribution",
            "The further right a curve is, the less its states are like those that the agent meets.",
            lambda: plots.off_distribution(realism),
            realism[["distance"]],
        )
    ]
    if "conditional_importance" in run:
        caption = (
            "Marginal removal credits what the policy reads. Conditional removal also credits features that merely "
            "carry the same information."
        )
        rankings = {"marginal removal": "importance", "conditional removal": "conditional_importance"}
        exhibits.append(side_by_side(run, "removal", caption, rankings))
    return Section("realism", "Is the policy asked about states that it never meets?", answer, exhibits)


CHAPTER = Chapter("realism", section)
