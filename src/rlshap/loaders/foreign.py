"""Policies from outside SB3: torch modules, ONNX files and plain functions."""

import copy
import itertools
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rlshap.errors import RlshapError
from rlshap.runtime.functions import Finished, Function, PythonFunction
from rlshap.spaces.actions import Actions
from rlshap.spaces.layout import Layout


@dataclass(frozen=True)
class Selection:
    """Which part of a policy's result is the action: an item of a tuple or dict, then some columns."""

    item: int | str | None = None
    columns: slice | None = None

    @classmethod
    def parse(cls, output: int | str | slice | None) -> "Selection":
        """From 0, "mean", "0:3", slice(0, 3) or "mean,0:3"."""
        if not isinstance(output, str):
            return cls(columns=output) if isinstance(output, slice) else cls(output)
        *rest, last = output.split(",")
        start, colon, stop = last.partition(":")
        if colon and f"{start}{stop}".isdigit():
            columns, item = slice(int(start or 0), int(stop) if stop else None), ",".join(rest)
            return cls(int(item) if item.isdigit() else item or None, columns)
        return cls(int(output) if output.isdigit() else output)

    def key(self, result: Any) -> Any:
        """The key of the chosen item in a tuple or dict of results."""
        keys = list(result) if isinstance(result, Mapping) else list(range(len(result)))
        if self.item is None and len(keys) == 1:
            return keys[0]
        if self.item in keys:
            return self.item
        if isinstance(self.item, int) and 0 <= self.item < len(keys):
            return keys[self.item]
        shapes = ", ".join(f"{key}: {_shape(result[key])}" for key in keys)
        raise RlshapError(
            f"The policy returns {len(keys)} parts ({shapes}). Say which is the action with output= (--output)."
        )

    def pick(self, result: Any) -> Any:
        return result[self.key(result)] if isinstance(result, tuple | Mapping) else result


@dataclass(frozen=True)
class Usage:
    """What the user has said about a policy that cannot tell it itself."""

    selection: Selection
    bounds: Any
    actions: Actions | None
    one_row: bool


def _shape(part: Any) -> str:
    return f"shape {tuple(part.shape)}" if hasattr(part, "shape") else type(part).__name__


def is_module(source: Any) -> bool:
    return "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module)


def module_function(module: Any, layout: Layout, selection: Selection, probe: np.ndarray, one_row: bool) -> Function:
    """A copy of the module, in the mode it is in. One that takes a fixed number of rows is fed that way."""
    import torch

    from rlshap.runtime.modules import Adapter, TorchFunction, probing

    with torch.no_grad():
        own = copy.deepcopy(module).cpu()
    stored = {tensor.dtype for tensor in own.state_dict().values()}
    double = torch.float64 in stored or (torch.float32 not in stored and probe.dtype == np.float64)
    dtypes: list[Any] = [np.float64, np.float32] if double else [np.float32]
    feeds = [
        *["batch", *["indices"] * int(layout.integer.all())] * (not one_row),
        "mapped rows",
        "mapped batches of one",
    ]
    with probing():
        for feed, dtype in itertools.product(feeds, dtypes):
            function = TorchFunction(Adapter(own, layout, selection.pick, feed), dtype)
            if _answers(function, probe):
                function.tune(probe)
                return function
    single = TorchFunction(Adapter(own, layout, selection.pick, "batch"), dtypes[-1])
    single(probe[:1])  # raises the policy's own error
    return PythonFunction(lambda rows: np.concatenate([single(row[None]) for row in rows]))


def callable_function(
    call: Callable[..., Any], layout: Layout, selection: Selection, probe: np.ndarray, one_row: bool
) -> Function:
    """Batches if the function takes them, else one observation at a time."""

    def array(result: Any) -> np.ndarray:
        picked = selection.pick(result)
        values = np.asarray(picked.detach().cpu() if hasattr(picked, "detach") else picked)
        if values.dtype.kind not in "biuf":
            raise RlshapError(
                f"The policy returned a {type(picked).__name__}, not numbers. Return an array of actions."
            )
        return values

    def batched(rows: np.ndarray) -> np.ndarray:
        values = array(call(layout.structure(rows)))
        if values.shape[:1] != rows.shape[:1] and len(rows) > 1:
            raise ValueError(f"it returned shape {values.shape} for {len(rows)} rows")
        return values.reshape(len(rows), -1).copy()  # the function may reuse its buffer

    def unbatch(batch: Any) -> Any:
        if isinstance(batch, dict):
            return {key: unbatch(part) for key, part in batch.items()}
        return tuple(map(unbatch, batch)) if isinstance(batch, tuple) else batch[0]

    def by_row(rows: np.ndarray) -> np.ndarray:
        return np.stack([array(call(unbatch(layout.structure(row[None])))).flatten() for row in rows])

    def by_batch_of_one(rows: np.ndarray) -> np.ndarray:
        return np.concatenate([batched(row[None]) for row in rows])

    feeds = [PythonFunction(feed) for feed in (batched, by_row, by_batch_of_one)[one_row:]]
    return next((function for function in feeds if _answers(function, probe)), feeds[0])


def _answers(function: Function, probe: np.ndarray) -> bool:
    """Whether it gives a row for each row, at two batch sizes: one might equal another size by chance."""
    try:
        first, second = (function(probe[:size].copy()) for size in (len(probe), len(probe) - 2))
    except RlshapError as error:
        if error.__cause__ is None:
            raise
        return False
    return len(first) == len(probe) == len(second) + 2 and first.shape[1] == second.shape[1]


def as_policy(
    function: Function, probe: np.ndarray, actions: Actions | None, columns: slice | None, bounds: Any
) -> tuple[Function, Actions, str]:
    """The function with its outputs made what is executed or scored, their meaning, and their name."""
    if columns is not None:
        function = Finished(function, lambda outputs: outputs[:, columns])
    sample = function(probe.copy())
    width, whole = sample.shape[1], sample.dtype.kind in "iu"
    if not width or (actions is None and whole):
        raise RlshapError(
            "The policy returns integers, or nothing. An action's number is no quantity to explain: return its "
            "probabilities or Q-values, or give the environment or --discrete N (discrete=). "
            "If the integers are quantities, return them as floats."
        )
    actions = actions or Actions.unbounded(width)
    if actions.sizes and width == actions.count != actions.outputs:
        return Finished(PythonFunction(function), partial(_indicators, actions)), actions, "choice"
    if width != actions.outputs:
        raise RlshapError(
            f"The policy gives shape (batch, {width}), but the environment needs {actions.outputs} "
            f"{'actions' if actions.continuous else 'scores'}. If only some columns are the action, as with means "
            f"followed by spreads, say which: output='0:{actions.outputs}' (--output 0:{actions.outputs})."
        )
    if sample.dtype.kind != "f":
        function = Finished(PythonFunction(function), lambda outputs: outputs.astype(float))
    if not actions.continuous:
        return function, actions, "score" if sample.dtype.kind == "f" or actions.sizes else "choice"
    if bounds is not None:
        try:
            low, high = (np.broadcast_to(np.asarray(side, float), width) for side in bounds)
            if not (low < high).all():
                raise ValueError("low is not below high")
        except (TypeError, ValueError) as error:
            raise RlshapError(f"action_bounds is {bounds!r}. Give (low, high): numbers, or {width} of each.") from error
        actions = Actions("continuous", actions.shape, low, high)
    if np.isfinite([actions.low, actions.high]).any():
        function = Finished(function, partial(_clip, actions.low, actions.high))
    return function, actions, "action"


def _indicators(actions: Actions, chosen: np.ndarray) -> np.ndarray:
    """A policy that only tells its choice has probabilities of 0 and 1."""
    hot = np.hstack([chosen[:, [i]] - actions.low[i] == np.arange(size) for i, size in enumerate(actions.sizes)])
    if (hot.sum(1) != actions.count).any():
        raise RlshapError("The policy returned something that is not one of the environment's actions. Return scores.")
    return hot.astype(float)


def _clip(low: np.ndarray, high: np.ndarray, outputs: Any) -> Any:
    if not isinstance(outputs, np.ndarray):
        return outputs.clamp(outputs.new_tensor(low), outputs.new_tensor(high))
    if low.min() == low.max() and high.min() == high.max():  # several times faster than bounds by column
        return outputs.clip(float(low[0]), float(high[0]))
    return outputs.clip(low.astype(outputs.dtype), high.astype(outputs.dtype))
