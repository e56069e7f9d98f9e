"""An ONNX file as a policy, at full batch speed wherever its graph allows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rlshap.errors import RlshapError
from rlshap.file_kinds import FileKind, reading
from rlshap.loaders.bare import PROBE_ROWS, Adaptation, BarePolicy
from rlshap.loaders.graphs import ml_agents
from rlshap.loaders.graphs.ports import RECURRENT_LAYERS, find_ports, likely_actions, observation_columns, total_size
from rlshap.loaders.graphs.rewriting import Output, as_function_of_rows, read_model
from rlshap.loaders.layout_files import terms_from_metadata
from rlshap.loaders.outputs import Context, RawPolicy, Selection
from rlshap.runs.files import sha256
from rlshap.runtime.functions import Function, Reordered, agree, policy_errors
from rlshap.runtime.graphs import GraphFunction, open_session
from rlshap.spaces.actions import Actions
from rlshap.spaces.layout import Layout
from rlshap.spaces.terms import DeclaredTerms

MOST_BYTES = 2**31
FORGETS = (
    "The graph has a recurrent layer but no input for its memory, so it forgets everything at every step. Unless its "
    "observation holds the whole history, export it again with the memory as an input and an output (h_in, h_out)."
)


class OnnxPolicy(BarePolicy):
    algorithm = "ONNX"

    def __init__(self, path: Path) -> None:
        if path.stat().st_size >= MOST_BYTES:
            raise RlshapError(f"{path} is larger than the limit of {MOST_BYTES:,} bytes. Export the actor alone.")
        self.path = path
        with reading(path, "an ONNX model", FileKind.PROTOBUF):
            self.model = read_model(path)
            open_session(self.model.SerializeToString())
            self.ports = find_ports(self.model.graph, path.name)
        self.context = Context(total_size(self.ports.masks), total_size(self.ports.memories))

    @property
    def _metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.model.metadata_props}

    def terms(self, layout: Layout) -> DeclaredTerms | None:
        return terms_from_metadata(self._metadata, layout.width)

    def notes(self) -> tuple[str, ...]:
        notes = []
        if "observation_names" in self._metadata and self.terms(self.ports.layout) is None:
            notes.append(
                f"The file names the terms {self._metadata['observation_names'][:300]}, but not their widths. They are "
                "only used if you give those with layout= (--layout)."
            )
        if self.ports.masks:
            notes.append("All actions count as legal, unless the environment or the data gives action masks.")
        return tuple(notes)

    def own_inputs(self) -> tuple[Layout, np.ndarray]:
        layout = self.ports.layout
        rows = np.random.default_rng(0).standard_normal((PROBE_ROWS, layout.width))
        return layout, np.where(layout.integer, rows > 0, rows)

    def identity(self, function: Function, probe: np.ndarray) -> object:
        return sha256(self.path)

    def doubts(self) -> dict[str, str]:
        is_recurrent = any(node.op_type in RECURRENT_LAYERS for node in self.model.graph.node)
        return {"memory is kept": FORGETS} if is_recurrent and not self.ports.memories else {}

    def adapt(self, request: Adaptation) -> RawPolicy:
        columns = observation_columns(self.ports, request.layout, self.path.name)
        columns = np.r_[columns, len(columns) + np.arange(self.context.size)]
        compiler = _Compiler(self, columns, self.context.added_to(request.probe), request.one_row)
        context = self.context
        if self.ports.memories:
            pairs = zip(self.ports.next_memories, self.ports.memories, strict=True)
            outputs = [Output(name, port.batch_axis) for name, port in pairs]
            context = replace(context, next_memory=compiler.function(outputs))
        if ml_agents.is_ml_agents(self.model.graph):
            return self._ml_agents_policy(compiler, request.selection)._replace(context=context)
        return self._plain_policy(compiler, request.selection)._replace(context=context)

    def _plain_policy(self, compiler: _Compiler, selection: Selection) -> RawPolicy:
        names = list(self.ports.outputs) if selection.item is not None else likely_actions(self.ports.outputs)
        samples = {name: compiler.sample(name) for name in names}
        are_logits = all("logit" in name.casefold() and sample.ndim == 2 for name, sample in samples.items())
        if are_logits and selection == Selection() and min(sample.shape[1] for sample in samples.values()) > 1:
            actions = Actions.branches([sample.shape[1] for sample in samples.values()])
            function = compiler.function(compiler.outputs(names))
            return RawPolicy(function, (actions.outputs,), selection, actions=actions)
        name = selection.key(samples)
        return RawPolicy(
            compiler.function(compiler.outputs([name])), samples[name].shape[1:], selection.remainder(samples)
        )

    def _ml_agents_policy(self, compiler: _Compiler, selection: Selection) -> RawPolicy:
        """A hybrid has no single action space here. Its outputs are its continuous actions and then its logits."""
        heads = ml_agents.deterministic_heads(self.model.graph, selection.item, self.path.name)
        n_continuous = sum(compiler.sample(name).shape[1] for name in heads.continuous)
        sizes = [compiler.sample(name).shape[1] for name in heads.logits]
        rest = Selection(columns=selection.columns)
        if not heads.continuous:
            legal_logits, logits, probabilities = (
                compiler.function(compiler.outputs(names))
                for names in (heads.legal_logits, heads.logits, heads.probabilities)
            )
            targets = {"logit": logits, "probability": probabilities}
            return RawPolicy(legal_logits, (sum(sizes),), rest, actions=Actions.branches(sizes), targets=targets)
        function = compiler.function(compiler.outputs(heads.continuous + heads.logits))
        names = Actions.unbounded(n_continuous).names()
        names += tuple(f"branch {branch} logit {choice}" for branch, size in enumerate(sizes) for choice in range(size))
        actions = None if sizes else Actions.bounded(-np.ones(n_continuous), np.ones(n_continuous))
        return RawPolicy(function, (len(names),), rest, actions=actions, names=names if sizes else None)


class _Compiler:
    """Makes functions of the graph's tensors. Input i of the graph is the column `columns[i]` of a row."""

    def __init__(self, policy: OnnxPolicy, columns: np.ndarray, probe: np.ndarray, one_row: bool) -> None:
        self.model = policy.model
        self.inputs = policy.ports.inputs
        self.columns = columns
        self.rows = probe[:, columns]
        self.one_row = one_row
        self.batch_size = self.inputs[0].fixed_batch or 1  # the size that is sure to work

    def outputs(self, names: Sequence[str]) -> list[Output]:
        return [Output(name, None if self.inputs[0].batch_axis is None else 0) for name in names]

    def _graph(self, outputs: Sequence[Output], *, free_batch: bool, flat: bool = True) -> GraphFunction:
        model = as_function_of_rows(self.model, self.inputs, outputs, free_batch=free_batch, flat=flat)
        return GraphFunction(model, (len(self.columns),), None if free_batch else self.batch_size)

    def sample(self, name: str) -> np.ndarray:
        """The tensor for one batch, with the rows on its first axis."""
        with policy_errors(self.rows):
            graph = self._graph([Output(name)], free_batch=False, flat=False)
            values = graph.raw_output(np.resize(self.rows, (self.batch_size, len(self.columns))))
        has_batch_axis = self.inputs[0].batch_axis is not None and values.shape[:1] == (self.batch_size,)
        return values if has_batch_axis else values.reshape(self.batch_size, -1)

    def function(self, outputs: Sequence[Output]) -> Function:
        with policy_errors(self.rows):
            function = self._graph(outputs, free_batch=False, flat=len(outputs) > 1 or outputs[0].batch_axis == 1)
            expected = function(self.rows)
        if not self.one_row:
            function = self._batched(outputs, expected) or function
        is_in_order = (self.columns == np.arange(len(self.columns))).all()
        return function if is_in_order else Reordered(function, self.columns)

    def _batched(self, outputs: Sequence[Output], expected: np.ndarray) -> GraphFunction | None:
        """The graph for batches of any size, if that gives the same outputs."""
        try:
            batched = self._graph(outputs, free_batch=True)
            return batched if agree(batched(self.rows), expected) else None
        except Exception:  # the graph has its batch size built in
            return None
