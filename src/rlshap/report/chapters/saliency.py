"""Where in the image does the agent look, and does that map tell the truth?"""

from typing import NamedTuple

import numpy as np
import xarray as xr

from rlshap import plots
from rlshap.phrases import counted, listed
from rlshap.report import questions
from rlshap.report.numbers import correlation, percent, percent_interval, return_text, with_range
from rlshap.report.parts import SALIENCY_FILM, Answer, Chapter, Exhibit, Section, Table, film_cell, films_of
from rlshap.runs.folder import Run
from rlshap.studies.policy.saliency import OURS, RANDOM, Regions, support_of

MOST_OF_IT = 0.8  # of the values of one frame
NOTABLE = 0.05  # of the importance
HOW_TO_READ = (
    "Orange regions speak for what the agent did, and blue ones against it. Values that are within their sampling "
    "noise are faded out."
)
COMPARED_WITH = {
    "marginal": "what other frames show there",
    "conditional": "what is likely there, given the rest",
    "blur": "a blurred copy",
}


class Weights(NamedTuple):
    """How the importance is divided. `n_leading` regions hold most of the images' part in a typical frame."""

    in_images: float
    n_regions: int
    n_leading: int
    others: list[str]  # the notable features outside the images


def has_map(run: Run) -> bool:
    """Whether an image is cut into places. Frames, channels and keys span all of it, and so have no map."""
    if "explanation" not in run or "image" not in run.explanation.coords:
        return False
    features = Regions.of(run.explanation).features
    return bool((features != features[:, :1, :1]).any())


def _is_region(explanation: xr.Dataset) -> np.ndarray:
    return np.any([Regions.of(explanation, image).areas > 0 for image in range(explanation.sizes["image"])], axis=0)


def _weights(run: Run) -> Weights:
    is_region = _is_region(run.explanation)
    importance = run.importance["importance"].to_series()
    sizes = abs(run.explanation["shap"] / run.explanation["unit"]).mean("output").values[:, is_region]
    cumulative = np.sort(sizes)[:, ::-1].cumsum(1)
    n_leading = 1 + (cumulative < MOST_OF_IT * cumulative[:, -1:]).sum(1)
    others = importance[~is_region & (importance > NOTABLE * importance.sum())].sort_values(ascending=False)
    in_images = importance[is_region].sum() / importance.sum()
    return Weights(in_images, int(is_region.sum()), round(float(np.median(n_leading))), others.index.tolist())


def drivers(run: Run) -> str:
    """The answer at the top of the page, for an agent whose outputs vary."""
    weights = _weights(run)
    text = (
        f"The image is cut into {weights.n_regions:,} regions. In a typical frame, {weights.n_leading:,} of them "
        f"account for {MOST_OF_IT:.0%} of its effect on the outputs, and the figure shows where they lie."
    )
    if weights.in_images < 1 - 1e-9:
        text += (
            f" The image holds {percent(weights.in_images)} of the importance, which is how far a feature moves the "
            "outputs on average."
        )
    if weights.others:
        text += f" Outside it, {listed(weights.others, 3)} {'matters' if len(weights.others) == 1 else 'matter'} most."
    return text


def _suffixed(name: str, index: int) -> str:
    return f"{name}_{index}" if index else name


def _of_image(explanation: xr.Dataset, index: int) -> str:
    return f" This is the image {explanation['image'].values[index]}." if explanation.sizes["image"] > 1 else ""


def _telling_states(explanation: xr.Dataset) -> list[int]:
    """States from the half in which the images matter most, evenly spread over that half."""
    support = abs(support_of(explanation)[0][:, _is_region(explanation)]).sum(1)
    ranked = np.argsort(-support)[: max(plots.maps.PANELS, len(support) // 2)]
    positions = ranked[np.unique(np.linspace(0, len(ranked) - 1, plots.maps.PANELS).astype(int))]
    return explanation["state"].values[np.sort(positions)].tolist()


def map_exhibits(run: Run) -> list[Exhibit]:
    explanation = run.explanation
    states = _telling_states(explanation)

    def of_image(index: int) -> list[Exhibit]:
        return [
            Exhibit(
                _suffixed("saliency", index),
                f"Some frames in which the image matters more than usual, with their maps. {HOW_TO_READ}"
                f"{_of_image(explanation, index)}",
                lambda: plots.saliency(explanation, state=states, image=index),
                is_key=True,
            ),
            Exhibit(
                _suffixed("mean_saliency", index),
                "The mean map, over the mean of the explained frames. It shows where the things that drive the agent "
                f"usually are.{_of_image(explanation, index)}",
                lambda: plots.mean_saliency(explanation, image=index),
            ),
        ]

    return [exhibit for index in range(explanation.sizes["image"]) for exhibit in of_image(index)]


def about_maps(run: Run) -> str:
    explanation = run.explanation
    text = (
        "A saliency map shows the contribution of each region of one frame, compared with "
        f"{COMPARED_WITH[explanation.attrs['removal']]}."
    )
    if explanation.attrs["removal"] == "marginal":
        text += " So an empty region can contribute too, if something is often there."
    if (explanation["cell"].values != np.arange(explanation.sizes["feature"])).any():
        text += " Where a frame's contributions are small, neighbouring regions were joined, and share theirs evenly."
    return text


def film_section(run: Run) -> Section | None:
    if SALIENCY_FILM not in films_of(run):
        return None
    table = [["Film", ""], [f"The first {counted(run.timeline.sizes['state'], 'step')}", film_cell(SALIENCY_FILM)]]
    return Section("film", "How does the map move during play?", HOW_TO_READ, table=table)


def _leads(checks: xr.Dataset) -> Table:
    table = [["Test", "Start", "Mean support with the map", "With a random map", "Lead (95% interval)"]]
    for test in checks["test"].values:
        for start in checks["start"].values:
            own, random = (checks.sel(ranking=name, test=test, start=start) for name in (OURS, RANDOM))
            areas = [f"{float(each['area']):.2f}".replace("-", "−") for each in (own, random)]
            table.append([test, start, *areas, with_range(own["lead"], own["lead_low"], own["lead_high"])])
    return table


def shuffled_sentence(checks: xr.Dataset) -> str:
    if checks["shuffled_correlation"].isnull():
        return "The agent's weights are not accessible, so they could not be shuffled."
    return (
        "With the weights of each layer shuffled, the network has lost what it learned. The correlation of its maps "
        f"with the real ones is {correlation(checks, 'shuffled_correlation', explained=True)}."
    )


def checks_section(run: Run) -> Section:
    checks = run.saliency_checks
    answer = (
        "The support for a decision is how far the outputs lean towards what the agent did, in their standard "
        "deviations (σ). The insertion test starts from a blank image, or from noise, and restores a frame's pixels in "
        "the order of the map. With a true map, the support rises fast. The deletion test removes the pixels in that "
        "order, and the support should fall fast. The result can depend on the start, so both are shown. The lead is "
        "how much better the map does than a random one."
    )
    caption = f"The mean support over {counted(checks.sizes['state'], 'frame')}, as more and more pixels are changed."
    exhibits = [Exhibit("saliency_curves", caption, lambda: plots.saliency_curves(checks))]
    question = "Does the map mark what single decisions rest on?"
    findings = [shuffled_sentence(checks)]
    return Section("map-tests", question, answer, exhibits, _leads(checks), table_first=True, findings=findings)


def _regions_text(result: xr.Dataset) -> str:
    count = int(result["regions"])
    return "the most salient region" if count == 1 else f"the {count} most salient regions"


def hiding_sentence(result: xr.Dataset) -> str:
    def mean(returns: xr.DataArray) -> str:
        return return_text(returns.mean(), result)

    salient, others = (result["episode_return"].sel(hidden=name) for name in ("salient", "others"))
    within = f" in its first {int(result['max_steps']):,} steps" if result["cut_off"] else ""
    return (
        f"If {_regions_text(result)} of each frame {'is' if result['regions'] == 1 else 'are'} hidden, the agent's "
        f"return{within} goes from {mean(result['full_return'])} to {mean(salient)}. With as many other regions "
        f"hidden it is {mean(others)}, and random actions return {mean(result['random_return'])}."
    )


def hiding_section(run: Run) -> Section:
    result = run.hiding
    answer = (
        "In every step the frame gets a quick map, and its most salient regions are those with the largest "
        "contributions to the decision. To hide a region is to replace it by what it typically shows. Only regions "
        "that show something else are hidden, as far as there are any. The agent's lead is its return above that of "
        f"random actions. Each condition played {counted(result.sizes['episode'], 'episode')}."
    )
    table = [["Hidden", "Mean return", "Lead kept (95% interval)"]]
    for name, label in (("salient", _regions_text(result)), ("others", "as many other regions")):
        own = result.sel(hidden=name)
        table.append([label, return_text(own["episode_return"].mean(), result), percent_interval(own, "kept")])
    caption = "The return of each episode, and the means with their 95% intervals."
    exhibits = [Exhibit("hiding", caption, lambda: plots.hiding(result))]
    return Section("hiding", "Does the agent need what the map marks?", answer, exhibits, table, table_first=True)


def _checks_methods(run: Run) -> list[str]:
    shuffled = ", and against those of the network with shuffled weights (Adebayo and others, 2018)"
    return [
        f"The saliency maps of {counted(run.saliency_checks.sizes['state'], 'frame')} were tested by insertion and "
        "deletion from blank and from noise images (Huber and others, 2022)"
        f"{'' if run.saliency_checks['shuffled_correlation'].isnull() else shuffled}."
    ]


def _hiding_methods(run: Run) -> list[str]:
    result = run.hiding
    cut = f" of at most {int(result['max_steps']):,} steps" if result["cut_off"] else ""
    return [
        f"In closed loop, {_regions_text(result)} of {int(result['all_regions'])}, or as many others, were replaced by "
        f"their typical content in every step of {counted(result.sizes['episode'], 'episode')}{cut}."
    ]


def _needs(run: Run) -> list[Answer]:
    return [Answer(questions.NEEDS, hiding_sentence(run.hiding))]


CHECKS_CHAPTER = Chapter(
    "saliency_checks", checks_section, methods=_checks_methods, table_along=("ranking", "test", "start")
)
HIDING_CHAPTER = Chapter("hiding", hiding_section, methods=_hiding_methods, table_along="hidden", answers=_needs)
FILM_CHAPTER = Chapter("timeline", film_section)
