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
from rlshap.report.findings import findings
from rlshap.report.wording import interval

MAX_STEPS = {"Ant": 1_000_000}  # its steps are the dearest

if __name__ == "__main__":
    for name in sys.argv[2:] or SIX:
        run = rlshap.audit(
            load(name),
            out=Path(sys.argv[1]) / SIX[name][1],
            deep=True,
            **asdict(FULL) | {"max_steps": MAX_STEPS.get(name)},
        )
        areas = [f"{key}: {interval(run.deletion.sel(ranking=key), 'area')}" for key in run.deletion.ranking.values]
        print(f"## {name}", *areas, *findings(run), sep="\n", flush=True)
