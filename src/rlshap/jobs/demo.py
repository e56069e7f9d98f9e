"""A light audit of the small Hopper agent that ships with the package."""

from pathlib import Path

from rlshap.jobs.runner import Request, run_job
from rlshap.jobs.settings import Settings
from rlshap.loaders.load import DEMO, load_agent
from rlshap.runs.folder import Run


def demo(out: Path, seed: int, command: str) -> Run:
    settings = Settings(
        seed=seed,
        episodes=6,
        n_states=500,
        blind_episodes=16,
        background_states=24,
        background_sizes=(1, 5, 20, 100),
        repeats=3,
        timeline_steps=300,
    )
    return run_job(Request(load_agent(DEMO), out, settings, "audit"), command)
