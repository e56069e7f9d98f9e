"""Numbers rounded to their error, and names joined into phrases."""

import math
from collections.abc import Iterable
from typing import Any


def rounded(value: Any, error: Any) -> str:
    """The value to the decimal place of the error's first digit (or second, if the first is 1)."""
    value, error = float(value), abs(float(error))
    if not math.isfinite(value):
        return "n/a"
    if not math.isfinite(error) or error < 1e-4 * abs(value) or error < 1e-9:
        error = 1e-3 * abs(value) or 2.0
    places = -math.floor(math.log10(error / 2))
    return f"{round(value, places) + 0:,.{max(places, 0)}f}".replace("-", "−")


def with_range(value: Any, low: Any, high: Any, *, percent: bool = False, finest: float = math.inf) -> str:
    """`finest` asks for as many digits as an error of that size deserves."""
    factor, sign = (100, "%") if percent else (1, "")
    error = min(factor * (float(high) - float(low)) / 2, 9 if percent else finest)
    if math.isnan(float(low)):
        return rounded(factor * value, math.nan) + sign
    middle, start, stop = (
        rounded(factor * x, max(error, 0.5) if percent else error) + sign for x in (value, low, high)
    )
    return middle if start == stop else f"{middle} ({start} to {stop})"


def interval(dataset: Any, name: str, *, percent: bool = False) -> str:
    return with_range(*(dataset[name + suffix] for suffix in ("", "_low", "_high")), percent=percent)


def correlation(dataset: Any, name: str) -> str:
    value, low, high = (rounded(dataset[name + suffix], 0.05) for suffix in ("", "_low", "_high"))
    return value if value == "n/a" else f"{value} ({low} to {high})"


def plus_minus(value: Any, error: Any) -> str:
    return f"{rounded(value, error)} ± {rounded(error, error)}" if float(error) > 0 else rounded(value, 0)


def predicts(agreement: Any) -> bool:
    """Whether importance can be said to predict the blinded return."""
    return bool(agreement["pearson_r_high"] < 0 and agreement["pearson_r"] <= -0.3)


def episode_error(study: Any) -> str:
    return "at most " * bool(study.attrs.get("episode_error_is_bound")) + f"{float(study['episode_error']):.2g} σ"


def replacement(blinding: Any) -> str:
    """What the agent saw in place of a blinded feature."""
    discrete = " (its most frequent value if discrete)" * (blinding.attrs["protocol"] != "paper")
    return f"its mean{discrete}" if blinding.attrs["removal"] == "marginal" else "a draw given the other features"


def listed(names: Iterable[Any], most: int = 5, joint: str = "and") -> str:
    items = [str(name) for name in names]
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return f" {joint} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def where(dataset: Any, flag: str) -> list[str]:
    """The features for which a boolean variable is true."""
    return dataset["feature"].values[dataset[flag].values].tolist()
