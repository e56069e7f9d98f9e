"""Recognising torch modules, without importing torch for sources that are something else."""

import sys
from typing import Any

from rlshap.agent import Agent, UnboundAgent
from rlshap.loaders.bare import bare_agent
from rlshap.loaders.base import Loader, LoadOptions


class ModuleLoader(Loader):
    description = "torch modules"

    def recognises(self, source: Any) -> bool:
        return "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module)

    def load(self, source: Any, options: LoadOptions) -> Agent | UnboundAgent:
        from rlshap.loaders.module_policy import ModulePolicy

        return bare_agent(ModulePolicy(source), options)
