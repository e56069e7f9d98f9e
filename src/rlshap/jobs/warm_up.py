"""What a command's workers do while the command imports torch. Nothing here may import torch."""

import importlib

from rlshap.report.figures import rehearse

MODULES_FOR_EPISODES = ("rlshap.rollouts.loop", "rlshap.simulators.gym", "rlshap.runtime.graphs")


def warm_up() -> None:
    for module in MODULES_FOR_EPISODES:
        importlib.import_module(module)
    rehearse()
