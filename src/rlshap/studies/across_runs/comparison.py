"""Where do several agents for one environment really differ?"""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from rlshap.errors import RlshapError
from rlshap.results import aligned, result_of
from rlshap.studies.statistics import ranks

MATERIAL = 0.25  # of the larger importance: smaller differences are real but change no conclusion


def compare(rankings: Mapping[str, xr.Dataset], *, relative: bool = False) -> xr.Dataset:
    """Several results of `importance`, by name, on the features that they share.

    `differs(feature)` is true where two runs' intervals are apart by more than a quarter of the larger
    importance; `rank_correlation(run, other)` is Spearman's ρ between the rankings. With `relative`,
    each importance is first divided by its run's total.
    """
    if not isinstance(rankings, Mapping) or len(rankings) < 2:
        raise RlshapError("A comparison takes at least two rankings by name. Give {'a': ranking, 'b': ranking}.")
    first, *others = (result_of("importance", ranking) for ranking in rankings.values())
    shared = first["feature"][
        [all(name in other["feature"].values for other in others) for name in first["feature"].values]
    ]
    if 2 * len(shared) <= max(ranking.sizes["feature"] for ranking in rankings.values()):
        raise RlshapError(
            "These runs have few features in common. Compare agents for one environment, "
            "with the same names and groups."
        )
    columns = ["importance", "low", "high", "rank"]
    joined = xr.concat(
        [aligned(ranking[columns], shared, "run") for ranking in rankings.values()], "run", combine_attrs="drop"
    )
    if relative:
        total = joined["importance"].sum("feature").clip(1e-300)
        joined = joined.assign({key: joined[key] / total for key in columns[:3]}).assign_attrs(relative=1)
    gap = (joined["low"].max("run") - joined["high"].min("run")).clip(0)
    return joined.assign(
        gap=gap,
        differs=gap > MATERIAL * joined["importance"].max("run"),
        rank_correlation=(("run", "other"), np.corrcoef(ranks(joined["importance"].values))),
    ).assign_coords(run=list(rankings), other=list(rankings))
