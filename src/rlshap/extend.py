"""What another package needs to add a loader, a fault, a simulator or a study. docs/architecture.md shows each."""

from rlshap.faults.base import Fault
from rlshap.jobs.catalogue import STUDIES
from rlshap.jobs.study import Cost, Job, Study
from rlshap.loaders.base import Loader, LoadOptions
from rlshap.loaders.load import LOADERS
from rlshap.report.chapters import CHAPTERS
from rlshap.report.parts import Chapter, Exhibit, Section
from rlshap.simulators.base import Environment, Interface, Simulator, Transitions
from rlshap.spaces.actions import Actions
from rlshap.spaces.layout import Layout

__all__ = [
    "CHAPTERS",
    "LOADERS",
    "STUDIES",
    "Actions",
    "Chapter",
    "Cost",
    "Environment",
    "Exhibit",
    "Fault",
    "Interface",
    "Job",
    "Layout",
    "LoadOptions",
    "Loader",
    "Section",
    "Simulator",
    "Study",
    "Transitions",
]
