import shutil

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from toys import normal

import rlshap
from rlshap.report.numbers import plus_minus, rounded


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_numbers_are_rounded_to_their_error():
    assert plus_minus(3321.4, 539) == "3,300 ± 500"
    assert plus_minus(0.12345, 0.0123) == "0.123 ± 0.012"
    assert rounded(-0.001, 0.05) == "0.00"


def test_plots_pick_axes_by_name_although_the_shape_cannot_tell():
    result = rlshap.explain(lambda x: x @ normal(2, 3, 3), normal(0, 3, 3), background=normal(1, 9, 3))
    swapped = result.transpose("output", "state", "feature")
    bars = rlshap.plots.waterfall(swapped, state=1, output="a2")
    drawn = {
        label.get_text()[:2]: bar.get_width() for label, bar in zip(bars.get_yticklabels(), bars.patches, strict=True)
    }
    assert drawn == pytest.approx(result.shap[1, :, 2].to_series().to_dict())
    dots = rlshap.plots.dependence(swapped, feature="x1", output="a0").axes[0].collections[0].get_offsets()
    np.testing.assert_allclose(dots, np.c_[result.observation[:, 1], result.shap[:, 1, 0]])
    heatmap = rlshap.plots.output_heatmap(rlshap.importance(swapped).transpose())
    order = [label.get_text() for label in heatmap.get_yticklabels()]
    np.testing.assert_allclose(
        heatmap.images[0].get_array(), (abs(result.shap).mean("state") / result.scale).sel(feature=order)
    )


def test_plots_draw_into_given_axes_and_change_no_style(deep_run):
    before, (_, axes) = dict(matplotlib.rcParams), plt.subplots(2, 3)
    assert rlshap.plots.importance(deep_run.importance, ax=axes[0, 0]) is axes[0, 0]
    assert rlshap.plots.importance_vs_return(deep_run.importance, deep_run.blinding, ax=axes[0, 1]) is axes[0, 1]
    assert (
        rlshap.plots.rankings(deep_run.importance, deep_run.blinding, deep_run.returns, ax=axes[1]) is axes[0, 0].figure
    )
    assert len(plt.get_fignums()) == 1
    assert dict(matplotlib.rcParams) == before


@pytest.mark.parametrize("width", [27, 348])
def test_labels_do_not_collide(width):
    weights = np.random.default_rng(0).random(width) ** 3
    names = [f"ω ankle {index}" for index in range(width)]
    ranking = rlshap.importance(
        rlshap.explain(lambda x: x @ weights, normal(0, 2, width), background=normal(1, 1, width), feature_names=names)
    )
    returns = {"episode_return": (("feature", "episode"), 100 * normal(2, width, 5) + 3000 * (weights < 0.1)[:, None])}
    returns |= {"terminated": (("feature", "episode"), np.zeros((width, 5))), "seed": ("episode", np.arange(5))}
    blinded = xr.Dataset(
        returns | {"full_return": ("episode", 3000 + np.arange(5)), "random_return": ("episode", np.zeros(5))},
        {"feature": names},
    )
    bars, scatter = rlshap.plots.importance(ranking), rlshap.plots.importance_vs_return(ranking, blinded)
    for axes, labels in ((bars, bars.get_yticklabels()), (scatter, scatter.texts)):
        axes.figure.draw_without_rendering()
        boxes = [matplotlib.text.Text.get_window_extent(label) for label in labels]
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert bars.get_yticklabels()[-1].get_text().endswith("321 others") == (width == 348)


def test_every_figure_has_its_files_and_names_stay_text_in_tables(deep_run):
    figures = deep_run.folder / "figures"
    assert len(stems := {path.stem for path in figures.iterdir()}) >= 18
    assert all((figures / f"{stem}.{suffix}").stat().st_size for stem in stems for suffix in ("png", "pdf", "csv"))
    for path in deep_run.folder.rglob("*.csv"):
        cells = pd.read_csv(path, dtype=str, header=None).to_numpy().ravel()
        assert not any(str(cell).startswith("=") for cell in cells)
    assert "'=1+1" in pd.read_csv(deep_run.folder / "importance.csv").feature.tolist()


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=path, args=["--disable-background-networking", "--disable-component-update"]
        )


@pytest.mark.parametrize(("scheme", "width"), [("light", 1200), ("dark", 360)])
def test_the_explorer_shows_the_stored_numbers_offline(browser, deep_run, scheme, width):
    page, trouble = browser.new_page(offline=True, color_scheme=scheme, viewport={"width": width, "height": 800}), []
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("dialog", trouble.append)
    page.on("request", lambda request: request.url.startswith("http") and trouble.append(request.url))
    page.goto((deep_run.folder / "report.html").as_uri())
    assert "<b>" in page.inner_text("#findings")
    assert "</script>" in page.inner_text("#findings")
    assert page.evaluate("document.documentElement.scrollWidth") <= width

    for output, presses, step in ((0, 3, 3), (2, 4, 7)):
        page.select_option("#output", index=output)
        for _ in range(presses):
            page.press("#step", "ArrowRight")
        page.wait_for_function(f"document.getElementById('readout').textContent.startsWith('Step {step}:')")
        stored = deep_run.timeline.isel(state=step, output=output)
        assert f"{stored.output.item()} is {stored.prediction:#.3g}".replace("-", "−") in page.inner_text("#readout")
        labels = [text.partition(" = ")[0] for text in page.locator("#waterfall .ytick text").all_text_contents()]
        shown = [float(text.replace("−", "-")) for text in page.locator("#waterfall text.bartext").all_text_contents()]
        np.testing.assert_allclose(shown, stored.shap.sel(feature=labels), rtol=6e-3, atol=1e-9)
    page.select_option("#mode", "share")
    heat = page.evaluate("Array.from(document.getElementById('course').data[2].z, row => row[7])")
    np.testing.assert_allclose(sorted(heat), sorted(stored.share.values), atol=1e-6)
    assert not page.locator("main b, img[src=x]").count()
    assert not trouble
