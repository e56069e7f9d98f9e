"""What a command's workers do while the command imports torch. Nothing here may import torch."""

import importlib

from rlshap.report.figures import rehearse

MODULES_FOR_EPISODES = ("rlshap.rollouts.loop", "rlshap.simulators.gym", "rlshap.runtime.graphs")
MODULES_FOR_CLUSTERING = ("rlshap.studies.policy.background_reductions", "sklearn.cluster")


def warm_up() -> None:
    for module in MODULES_FOR_EPISODES:
        importlib.import_module(module)
    rehearse()


def warm_up_for_audit() -> None:
    warm_up()
    for module in MODULES_FOR_CLUSTERING:
        importlib.import_module(module)
