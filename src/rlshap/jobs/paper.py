"""The paper's own figures (Engelhardt, Lange, Wiskott and Konen, 2024), and ours set against them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pandas as pd

from rlshap.phrases import listed
from rlshap.report.numbers import correlation
from rlshap.results import flagged
from rlshap.runs.folder import Run
from rlshap.studies.closed_loop.agreement import predicts


class Benchmark(NamedTuple):
    env: str
    algorithm: str
    mean_return: float
    return_sd: float
    pearson_r: float
    r_squared: float


class Claim(NamedTuple):
    text: str
    held: bool
    figure: str


# These are the paper's Tables 1 and 2. Its LunarLanderContinuous-v2 is retired.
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
            "ended_early": float(run.blinding["full_terminated"].mean()),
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
    table = pd.DataFrame(
        {
            "claim": claim.text,
            "environment": name,
            "verdict": "held" if claim.held else "did not hold",
            "figure": claim.figure,
        }
        for name, run in runs.items()
        for claim in (*_background_claims(run), *closed_loop_claims(name, run))
    )
    claim_number = pd.factorize(table["claim"])[0]
    return table.iloc[claim_number.argsort(kind="stable")]


def _background_claims(run: Run) -> Iterator[Claim]:
    study = run.background
    slope = float(study["exponent"].sel({"method": "sample"}))
    yield Claim("sampling error falls as 1/√N", abs(slope + 0.5) <= 0.1, f"slope {slope:.2f}")

    error = study["rmse"].sel(size=slice(None, study.attrs["largest_compared"])).mean("repeat")
    error = error.clip(study["resolution"].sel(size=error["size"]))  # a smaller error is only known to be below this
    ratio = (error.sel({"method": "kmeans"}) / error.sel({"method": "sample"})).values
    yield Claim(
        "KMeans is better than sampling",
        bool((ratio < 1).all()),
        f"{ratio.min():.2f} to {ratio.max():.2f} of its error",
    )

    with_five_rows = float(error.sel(size=5).max() / study["tolerance_line"])
    yield Claim("five rows suffice", with_five_rows < 1, f"error is {with_five_rows:.2f} of the tolerance line")


def closed_loop_claims(name: str, run: Run) -> Iterator[Claim]:
    agreement = run.agreement
    r = f"r = {correlation(agreement, 'pearson_r')}"
    if name == "Hopper":
        yield Claim("importance does not predict return on Hopper", not predicts(agreement), r)
    else:
        yield Claim("importance correlates with return", predicts(agreement), r)
    if name == "Swimmer":
        bimodal = flagged(agreement, "bimodal")
        yield Claim("returns are bimodal without θ tip", "θ torso" in bimodal, f"bimodal: {listed(bimodal) or 'none'}")
