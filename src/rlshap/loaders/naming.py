"""Giving a loaded agent the names, the terms and the history that the user declares."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlshap.agent import Agent
from rlshap.errors import RlshapError
from rlshap.file_kinds import as_path
from rlshap.loaders.layout_files import deploy_file_beside, read_layout
from rlshap.spaces.history import Stacking, declare_stack, rename_sensors
from rlshap.spaces.layout import Layout
from rlshap.spaces.matrices import named_matrix
from rlshap.spaces.names import Names, checked_names, is_renaming, some_names, split_names
from rlshap.spaces.terms import DeclaredTerms, describe_terms, parse_terms, with_terms

type LayoutLike = Mapping[str, Any] | str | os.PathLike[str]


@dataclass(frozen=True)
class Naming:
    """The options of `load_agent` that describe the inputs and the outputs. `file` is the policy's, if it has one."""

    feature_names: Names | Mapping[str, str] | None
    row_names: Names | None
    column_names: Names | None
    action_names: Names | None
    layout: LayoutLike | None
    stacking: Stacking
    file: Path | None

    def applied_to(self, agent: Agent) -> Agent:
        layout, notes = self._structured(agent)
        if self.row_names is not None or self.column_names is not None:
            layout = named_matrix(layout, self.row_names, self.column_names)
        if self.feature_names is not None:
            layout = self._renamed(layout, self.feature_names)
            if layout.is_nested:
                pairs = [f"{old} is {new}" for old, new in zip(agent.feature_names, layout.names, strict=True)]
                notes.append(f"The inputs are named in the order of the observation space: {some_names(pairs)}.")
        agent = replace(agent.with_layout(layout), notes=(*agent.notes, *notes))
        if self.action_names is None:
            return agent
        return replace(agent, output_names=checked_names(self.action_names, len(agent.output_names), "action"))

    def whole_lists(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The names of all inputs and of all actions, as far as they are known without the agent."""
        actions = tuple(split_names(self.action_names or []))
        names = self.feature_names
        if names is None or isinstance(names, Mapping) or is_renaming(names) or self.stacking.frames:
            return (), actions
        return tuple(split_names(names)), actions

    def _declared_terms(self, agent: Agent) -> DeclaredTerms | None:
        """The user's come first. A deploy.yaml knows more than an environment or metadata: the scales."""
        if isinstance(self.layout, str | os.PathLike):
            return read_layout(as_path(self.layout, "layout"))
        if self.layout is not None:
            return DeclaredTerms(self.layout)
        deploy_file = self.file and deploy_file_beside(self.file)
        return read_layout(deploy_file) if deploy_file else agent.terms

    def _structured(self, agent: Agent) -> tuple[Layout, list[str]]:
        """The layout with its terms and its history, and a note of what was understood."""
        stacking = self.stacking
        layout = agent.layout
        notes = []
        if (declared := self._declared_terms(agent)) is not None:
            stacking = replace(stacking, order=stacking.order or declared.order)
            try:
                terms = parse_terms(declared.entries)
                layout = with_terms(layout, terms, stacking)
            except RlshapError as error:
                if not declared.source:
                    raise
                raise RlshapError(f"The layout from {declared.source} does not fit. {error}") from error
            notes.append(describe_terms(terms, stacking, declared.source))
        elif stacking.frames and layout.sensors is None:
            layout = declare_stack(layout, stacking, None)
        if layout.sensors is None and (self.stacking.order not in ("time", None) or stacking.newest_first):
            raise RlshapError(
                "frame_order and newest_first describe a stack of frames. Give their number too, with frames= "
                "(--frames)."
            )
        return layout, notes

    def _renamed(self, layout: Layout, names: Names | Mapping[str, str]) -> Layout:
        """With `frames`, a list of names is of the sensors."""
        if isinstance(names, Mapping) or is_renaming(names) or not self.stacking.frames or layout.sensors is None:
            return layout.renamed(names)
        return rename_sensors(layout, names)
