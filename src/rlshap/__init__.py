"""rlshap: Shapley values for reinforcement-learning agents, and how far to trust them."""

from importlib import import_module
from typing import Any

from rlshap.errors import RlshapError, RlshapWarning, SetupError

# Imported on first use, so that `--help`, workers and `open_run` do not wait for torch.
_HOMES = {
    "Agent": "agent",
    "load_agent": "loaders.load",
    "collect": "rollouts.collect",
    "read_log": "logs.read",
    "explain": "explanation.explain",
    "to_shap": "explanation.export",
    "check": "checks.setup",
    "importance": "studies.policy.importance",
    "background_study": "studies.policy.background",
    "blind": "studies.closed_loop.blinding",
    "agreement": "studies.closed_loop.agreement",
    "timeline": "studies.policy.timeline",
    "explain_return": "studies.closed_loop.returns",
    "interactions": "studies.policy.interactions",
    "deletion_curves": "studies.closed_loop.deletion",
    "select_sensors": "studies.closed_loop.sensors",
    "off_distribution": "studies.policy.realism",
    "compare": "studies.across_runs.comparison",
    "record_videos": "rollouts.video",
    "train": "training",
    "audit": "jobs.audit",
    "retrain": "jobs.retrain",
    "reproduce": "jobs.reproduce",
    "write_report": "report.page",
    "open_run": "runs.folder",
    "compute": "execution.resources",
}
__all__ = ["RlshapError", "RlshapWarning", "SetupError", "plots", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("rlshap.plots")
    if name == "__version__":
        return import_module("importlib.metadata").version("rlshap")
    if name not in _HOMES:
        raise AttributeError(f"module 'rlshap' has no attribute {name!r}")
    return getattr(import_module(f"rlshap.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
