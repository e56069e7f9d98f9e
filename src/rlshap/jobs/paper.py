"""The paper's own figures (Engelhardt, Lange, Wiskott and Konen, 2024), and ours set against them."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from rlshap.report.wording import correlation, listed, where
from rlshap.runs.folder import Run


class Benchmark(NamedTuple):
    env: str
    algorithm: str
    mean_return: float
    return_sd: float
    pearson_r: float
    r_squared: float


# Tables 1 and 2. The paper's LunarLanderContinuous-v2 is retired.
PAPER = {
    "LunarLanderContinuous": Benchmark("LunarLanderContinuous-v3", "TQC", 278.54, 29.29, -0.829, 0.687),
    "Swimmer": Benchmark("Swimmer-v4", "TD3", 353.50, 2.41, -0.909, 0.826),
    "Hopper": Benchmark("Hopper-v4", "TQC", 3659.89, 6.30, -0.0364, 0.00133),
    "Walker2d": Benchmark("Walker2d-v4", "TD3", 4470.01, 13.47, -0.687, 0.472),
    "HalfCheetah": Benchmark("HalfCheetah-v4", "TQC", 12098.48, 107.42, -0.530, 0.281),
    "Ant": Benchmark("Ant-v4", "TD3", 5966.68, 809.69, -0.557, 0.310),
}


def table_1(runs: Mapping[str, Run]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "environment": PAPER[name].env,
            "features": run.explanation.sizes["feature"],
            "actions": run.explanation.sizes["output"],
            "algorithm": run.info["agent"]["algorithm"],
            "return": float(run.blinding["full_return"].mean()),
            "return_sd": float(run.blinding["full_return"].std()),
            "paper_algorithm": PAPER[name].algorithm,
            "paper_return": PAPER[name].mean_return,
            "paper_return_sd": PAPER[name].return_sd,
        }
        for name, run in runs.items()
    )


def table_2(runs: Mapping[str, Run]) -> pd.DataFrame:
    ours = ("pearson_r", "pearson_r_low", "pearson_r_high", "r_squared", "spearman_rho")
    return pd.DataFrame(
        {"environment": PAPER[name].env}
        | {key: float(run.agreement[key]) for key in ours}
        | {"paper_pearson_r": PAPER[name].pearson_r, "paper_r_squared": PAPER[name].r_squared}
        for name, run in runs.items()
    )


def claims(runs: Mapping[str, Run]) -> pd.DataFrame:
    """Each claim of the paper on each environment: whether it held, and the figure that says so."""
    rows = []
    for name, run in runs.items():
        study, found = run.background, run.agreement
        slope = float(study["exponent"].sel({"method": "sample"}))
        error = study["rmse"].sel(size=slice(None, study.attrs["largest_compared"])).mean("repeat")
        error = error.clip(study["resolution"].sel(size=error["size"]))  # what is below it is only known to be so
        ratio = (error.sel({"method": "kmeans"}) / error.sel({"method": "sample"})).values
        five = float(error.sel(size=5).max() / study["tolerance_line"])
        tests = [
            ("sampling error falls as 1/√N", abs(slope + 0.5) <= 0.1, f"slope {slope:.2f}"),
            (
                "KMeans is better than sampling",
                (ratio < 1).all(),
                f"{ratio.min():.2f} to {ratio.max():.2f} of its error",
            ),
            ("five rows suffice", five < 1, f"error is {five:.2f} of the tolerance line"),
        ]
        r = f"r = {correlation(found, 'pearson_r')}"
        if name == "Hopper":
            tests.append(("importance does not predict return on Hopper", abs(found["pearson_r"]) < 0.3, r))
        else:  # the paper's weakest correlation is −0.53
            tests.append(("importance correlates with return", found["pearson_r"] <= -0.3, r))
        if name == "Swimmer":
            bimodal = where(found, "bimodal")
            tests.append(
                ("returns are bimodal without θ tip", "θ torso" in bimodal, f"bimodal: {listed(bimodal) or 'none'}")
            )
        rows += [
            {"claim": claim, "environment": name, "verdict": "held" if held else "did not hold", "figure": figure}
            for claim, held, figure in tests
        ]
    table = pd.DataFrame(rows)
    return table.iloc[pd.factorize(table["claim"])[0].argsort(kind="stable")]
