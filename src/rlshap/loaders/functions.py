"""Policies that are plain Python functions of NumPy arrays."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rlshap.agent import Agent, UnboundAgent
from rlshap.errors import RlshapError
from rlshap.execution.progress import announce
from rlshap.loaders.bare import Adaptation, BarePolicy, Convention, bare_agent, conventions, first_that_works
from rlshap.loaders.base import Loader, LoadOptions
from rlshap.loaders.outputs import RawPolicy, Selection
from rlshap.runtime.functions import PythonFunction, policy_errors
from rlshap.spaces.layout import Layout, Observation, as_array


class FunctionLoader(Loader):
    description = "functions"

    def recognises(self, source: Any) -> bool:
        return callable(source) and not inspect.isclass(source) and not isinstance(source, Path)

    def load(self, source: Callable[..., Any], options: LoadOptions) -> Agent | UnboundAgent:
        if inspect.isfunction(source) and not inspect.signature(source, annotation_format=Format.FORWARDREF).parameters:
            raise RlshapError(f"{options.name} takes no observation, like a factory. Give the policy that it returns.")
        return bare_agent(FunctionPolicy(source), options)


@dataclass
class FunctionPolicy(BarePolicy):
    call: Callable[[Observation], Any]
    algorithm = "function"

    def adapt(self, request: Adaptation) -> RawPolicy:
        probe = request.probe
        selection = request.selection

        def attempt(convention: Convention) -> RawPolicy:
            caller = _Caller(self.call, request.layout, selection, convention)
            with policy_errors(probe):
                result = caller.result(probe.copy() if convention is Convention.BATCH else probe[:1].copy())
                shape = caller.numbers(result).shape
            if convention is not Convention.ONE_OBSERVATION:
                shape = shape[1:]
            if convention is not Convention.BATCH and not request.one_row:
                announce(
                    "The function takes only one observation per call, which makes explaining it slow. If you can, "
                    "let it take a batch with one row per observation."
                )
            return RawPolicy(PythonFunction(caller), shape, selection.remainder(result))

        return first_that_works([partial(attempt, convention) for convention in conventions(request.one_row)], probe)


@dataclass
class _Caller:
    """Calls the function in one convention, on flat rows."""

    call: Callable[[Observation], Any]
    layout: Layout
    selection: Selection
    convention: Convention

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        if self.convention is not Convention.BATCH:
            return np.stack([self.numbers(self.result(row[None])).flatten() for row in rows])
        outputs = self.numbers(self.result(rows))
        if outputs.shape[:1] != rows.shape[:1] and len(rows) > 1:
            raise ValueError(f"it returned shape {outputs.shape} for {len(rows)} rows")
        return outputs.reshape(len(rows), -1).copy()  # the function may reuse its buffer

    def result(self, rows: np.ndarray) -> Any:
        if self.convention is Convention.ONE_OBSERVATION:
            return self.call(self.layout.single(rows[0]))
        return self.call(self.layout.structure(rows))

    def numbers(self, result: Any) -> np.ndarray:
        picked = self.selection.pick(result)
        values = as_array(picked)
        if values.dtype.kind not in "biuf":
            raise RlshapError(
                f"The policy returned a {type(picked).__name__}, not numbers. Return an array of actions."
            )
        return values
