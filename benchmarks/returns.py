"""Adds the deep audit to a reproduction's runs, and prints the tables of docs/returns.md.

rlshap reproduce --agents $RLSHAP_TEST_DATA/agents -o runs/paper
python benchmarks/returns.py runs/paper [NAME ...]
"""

import sys
from dataclasses import asdict
from pathlib import Path

from common import SIX, load

import rlshap
from rlshap.jobs.reproduce import FULL
from rlshap.report.numbers import with_range
from rlshap.report.summary import findings

MAX_STEPS = {"Ant": 1_000_000}  # its steps are the dearest

if __name__ == "__main__":
    for name in sys.argv[2:] or SIX:
        run = rlshap.audit(
            load(name),
            out=Path(sys.argv[1]) / SIX[name][1],
            deep=True,
            **asdict(FULL) | {"max_steps": MAX_STEPS.get(name)},
        )
        table = run.deletion[["area", "area_low", "area_high"]].to_dataframe()
        areas = [f"{ranking}: {with_range(*row)}" for ranking, *row in table.itertuples()]
        print(f"## {name}", *areas, *findings(run), sep="\n", flush=True)
