"""The paper's protocol on its six environments: Tables 1 and 2, and Figures 1 to 8."""

import io
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlshap import plots
from rlshap.agent import Agent
from rlshap.errors import RlshapError, check_choice
from rlshap.execution.progress import announce
from rlshap.execution.resources import compute
from rlshap.jobs.audit import run_job
from rlshap.jobs.identity import call_text
from rlshap.jobs.paper import PAPER, claims, table_1, table_2
from rlshap.jobs.plan import Settings
from rlshap.jobs.retrain import retrain
from rlshap.loaders.load import load_agent
from rlshap.plots.theme import detached, panels
from rlshap.report.figures import save_figure
from rlshap.rollouts.video import still_frames
from rlshap.runs.files import write_csv
from rlshap.runs.folder import Run
from rlshap.training import train

FULL = Settings(protocol="paper", reduce="sample", background_size=1000, background_states=1000, timeline_steps=100)
QUICK = replace(
    FULL,
    episodes=2,
    n_states=40,
    tolerance=0.05,
    blind_episodes=3,
    background_states=8,
    background_sizes=(1, 5, 10, 100),
    repeats=2,
    timeline_steps=20,
)
PREFERRED = ("tqc", "td3", "ddpg", "sac", "crossq", "trpo", "ppo", "a2c", "ars")  # after the paper's own


def reproduce(
    agents: str | os.PathLike[str] = "hub",
    *,
    out: str | os.PathLike[str],
    quick: bool = False,
    only: Sequence[str] | None = None,
    retrain_with: str | None = None,
    seed: int = 0,
    workers: int | None = None,
    cluster: Any = None,
    device: str | None = None,
    command: str | None = None,
) -> dict[str, pd.DataFrame]:
    """Audit an agent for each of the paper's environments as the paper does, and compare.

    `agents` is a folder in RL Zoo's layout, "hub" for the `sb3` models, or "train" to train the paper's
    algorithms first, which takes days. `only` picks environments by name, and `retrain_with` names an
    algorithm for Figure 6. Returns the tables `table1`, `table2` and `claims`, also written to `out` as CSV.
    """
    names, out = list(only or PAPER), Path(out)
    for name in names:
        check_choice("an environment in only", name, PAPER)
    if retrain_with and "Hopper" not in names:
        raise RlshapError("The paper retrains on Hopper alone. Add Hopper to only, or leave out retrain_with.")
    if out.is_file() or any(
        not path.name.startswith((*PAPER, "agents", "fig", "table", "claims", ".")) for path in out.glob("*")
    ):
        raise RlshapError(f"{out} holds something other than a reproduction. Choose another folder.")
    settings = replace(QUICK if quick else FULL, seed=seed)
    given = {"out": os.fspath(out), "quick": quick, "only": only, "retrain_with": retrain_with, "seed": seed}
    command = command or call_text("reproduce", repr(os.fspath(agents)), **given)
    with compute(workers=workers, cluster=cluster, device=device):
        loaded = {name: load_agent(_source(agents, name, out, seed, quick), env=PAPER[name].env) for name in names}
        runs = {}
        for name, agent in loaded.items():
            announce(f"{name}: {agent.algorithm} from {agent.name}")
            runs[name] = run_job(
                agent, out / name, replace(settings, ignore_checks=quick and agents == "train"), "audit", command
            )
        if retrain_with:
            runs["Hopper"] = retrain(
                out / "Hopper",
                algorithm=retrain_with,
                steps=1000 if quick else None,
                episodes=settings.blind_episodes,
                seed=seed,
            )
    tables = {"table1": table_1(runs), "table2": table_2(runs), "claims": claims(runs)}
    for name, table in tables.items():
        write_csv(out / f"{name}.csv", table)
    with detached():
        for number, figure in _figures(runs, loaded).items():
            save_figure(figure, out / "figures" / f"figure{number}")
    return tables


def _source(agents: str | os.PathLike[str], name: str, out: Path, seed: int, quick: bool) -> str | Path:
    algorithm = PAPER[name].algorithm.lower()
    if agents == "hub":
        return f"sb3/{algorithm}-{name}-{'v2' if name.startswith('Lunar') else 'v3'}"
    if agents == "train":
        return train(algorithm, PAPER[name].env, out=out / "agents" / name, seed=seed, steps=300 if quick else None)
    order = (algorithm, *PREFERRED)
    found = [
        path
        for depth in ("", "*/")
        for path in sorted(Path(agents).glob(f"{depth}*{name}-v*"))
        if path.is_dir() or path.suffix == ".zip"
    ]
    if not found:
        raise RlshapError(
            f"{agents} has no agent for {name}, such as {algorithm}/{name}-v4_1. Add one, "
            "or choose environments with --only."
        )
    return min(
        found,
        key=lambda path: next(
            (i for i, key in enumerate(order) if key in (path.parent.name, path.name.split("-")[0])), len(order)
        ),
    )


def _figures(runs: Mapping[str, Run], agents: Mapping[str, Agent]) -> dict[int, Any]:
    def grid(draw: Callable[[str, Any], Any], width: float, height: float, pad: float = 34) -> Any:
        columns = min(len(runs), 3 if width < 5 else 2)
        lines = -(-len(runs) // columns)
        figure, axes = panels(None, lines, columns, width * columns, height * lines)
        for name, ax in zip(runs, axes.flat, strict=False):
            ax.set_title(name, pad=pad, weight="bold")
        for name, ax in zip(runs, axes.flat, strict=False):
            draw(name, ax)
        for spare in axes.flat[len(runs) :]:
            spare.set_axis_off()
        return figure

    def rendering(name: str, ax: Any) -> None:
        from PIL import Image

        ax.imshow(np.asarray(Image.open(io.BytesIO(still_frames(agents[name], 0, [0, 40], size=480)[-1]))))
        ax.set_axis_off()

    def scatter(name: str, ax: Any = None, **options: Any) -> Any:
        return plots.importance_vs_return(runs[name].importance, runs[name].blinding, ax=ax, **options)

    figures = {
        3: grid(lambda name, ax: plots.background_error(runs[name].background, ax=ax), 4.6, 3.6),
        4: grid(lambda name, ax: plots.background_time(runs[name].background, ax=ax), 4.6, 3.6),
        5: grid(scatter, 6.2, 4.6),
    }
    try:
        figures[1] = grid(rendering, 2.8, 2.8, 6)
    except RlshapError as error:
        announce(f"Figure 1 is left out: {error}")
    if "Hopper" in runs:
        figures[6] = scatter("Hopper", retrained=runs["Hopper"].get("retraining"))
        if "retraining" not in runs["Hopper"]:
            announce("Figure 6 has no retrained agents. Add them with --retrain-with ALGORITHM.")
    if "Swimmer" in runs:
        swimmer = runs["Swimmer"]
        figures |= {
            2: plots.background_dependence(swimmer.background),
            7: scatter("Swimmer", distributions=True),
            8: plots.timeline(swimmer.timeline),
        }
    return figures
