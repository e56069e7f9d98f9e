"""From what a module, a graph or a function returns to the actions that are executed, or to their scores."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rlshap.errors import RlshapError
from rlshap.loaders.base import OutputChoice
from rlshap.runtime.functions import Function, Postprocessed, PythonFunction
from rlshap.spaces.actions import Actions


@dataclass(frozen=True)
class Selection:
    """Which part of a policy's result is the action: an item of a tuple, a dict or an array, and then some columns."""

    item: int | str | None = None
    columns: slice | None = None

    @classmethod
    def parse(cls, output: OutputChoice | None) -> Selection:
        """From a value such as 0, "mean", "0:3", slice(0, 3) or "mean,0:3"."""
        if isinstance(output, slice):
            return cls(columns=output)
        if not isinstance(output, str):
            return cls(output)
        item, _, last = output.rpartition(",")
        start, colon, stop = last.partition(":")
        columns = None
        if colon and f"{start}{stop}".isdigit():
            columns = slice(int(start or 0), int(stop) if stop else None)
        else:
            item = output
        return cls(int(item) if item.isdigit() else item or None, columns)

    def key(self, result: Mapping[Any, Any] | tuple[Any, ...]) -> Any:
        """The key of the chosen item in a dict or a tuple of results."""
        keys = list(result) if isinstance(result, Mapping) else list(range(len(result)))
        if self.item in keys:
            return self.item
        if len(keys) == 1 and not isinstance(self.item, str):
            return keys[0]
        if isinstance(self.item, int) and 0 <= self.item < len(keys):
            return keys[self.item]
        shapes = ", ".join(f"{key}: {_shape_or_type(result[key])}" for key in keys)
        raise RlshapError(
            f"The policy returns {len(keys)} parts ({shapes}). Say which is the action with output= (--output)."
        )

    def pick(self, result: Any) -> Any:
        return result[self.key(result)] if isinstance(result, tuple | Mapping) else result

    def remainder(self, result: Any) -> Selection:
        """What is left to select within `pick(result)`."""
        if isinstance(result, tuple | Mapping) and (len(result) > 1 or isinstance(self.item, str)):
            return Selection(columns=self.columns)
        return self


def _shape_or_type(part: Any) -> str:
    return f"shape {tuple(part.shape)}" if hasattr(part, "shape") else type(part).__name__


@dataclass(frozen=True)
class Context:
    """What a policy takes after its observation: the legal actions, and then its memory."""

    mask_size: int = 0
    memory_size: int = 0
    next_memory: Function | None = None

    @property
    def size(self) -> int:
        return self.mask_size + self.memory_size

    def added_to(self, probe: np.ndarray) -> np.ndarray:
        """Rows to try the policy on. Their memories differ, so that a mix-up between rows would show."""
        memories = np.random.default_rng(0).uniform(-0.5, 0.5, (len(probe), self.memory_size))
        return np.hstack([probe, np.ones((len(probe), self.mask_size)), memories]).astype(probe.dtype)


class RawPolicy(NamedTuple):
    """A function whose outputs are arrays of `shape`, flattened. `selection` is still to be applied to those.

    The other fields are for a policy that knows more of itself: its `actions` and their `names` where no environment
    says otherwise, the `targets` to explain in place of its outputs, and its critic's `value`.
    """

    function: Function
    shape: tuple[int, ...]
    selection: Selection
    context: Context = Context()
    actions: Actions | None = None
    names: tuple[str, ...] | None = None
    targets: Mapping[str, Function] | None = None
    value: Function | None = None


class Policy(NamedTuple):
    """A function whose outputs `actions.decide` takes. `target` is what those outputs are called."""

    function: Function
    actions: Actions
    target: str


def as_policy(raw: RawPolicy, probe: np.ndarray, actions: Actions | None, bounds: tuple[Any, Any] | None) -> Policy:
    """Select the action from the outputs, check it against the action space, and clip it."""
    function = raw.function
    if (columns := _action_columns(raw, actions)) is not None:
        function = Postprocessed(function, lambda outputs: outputs[:, columns])
    sample = function(probe.copy())
    width = sample.shape[1]
    if not width or (actions is None and sample.dtype.kind in "iu"):
        raise RlshapError(
            "The policy returns integers, or nothing. An action's number is no quantity to explain: return its "
            "probabilities or Q-values, or give the environment or --discrete N (discrete=). "
            "If the integers are quantities, return them as floats."
        )
    actions = actions or Actions.unbounded(width)
    if bounds is not None:
        actions = _with_bounds(actions, bounds)
    if actions.sizes and width == actions.count != actions.outputs:
        return Policy(Postprocessed(PythonFunction(function), partial(_indicators, actions)), actions, "choice")
    if width != actions.outputs:
        remedy = "Check that this is its environment."
        if width > actions.outputs:
            remedy = (
                "If only some columns are the action, as with means followed by spreads, say which: "
                f"output='0:{actions.outputs}' (--output 0:{actions.outputs})."
            )
        raise RlshapError(
            f"The policy gives shape (batch, {width}), but the environment needs {actions.outputs} "
            f"{'actions' if actions.continuous else 'scores'}. {remedy}"
        )
    if sample.dtype.kind != "f":
        function = Postprocessed(PythonFunction(function), lambda outputs: outputs.astype(float))
    if not actions.continuous:
        return Policy(function, actions, "score" if sample.dtype.kind == "f" or actions.sizes else "choice")
    if np.isfinite([actions.low, actions.high]).any():
        function = Postprocessed(function, partial(_clip, actions.low, actions.high))
    return Policy(function, actions, "action")


def _action_columns(raw: RawPolicy, actions: Actions | None) -> list[int] | None:
    """Which of the flattened outputs are the action, or None for all of them."""
    item = raw.selection.item
    columns = raw.selection.columns
    size = math.prod(raw.shape)
    indices = np.arange(size).reshape(raw.shape).squeeze()
    if indices.ndim > 1 and isinstance(item, int) and 0 <= item < min(indices.shape):
        indices = indices.take([item], axis=int(np.argmin(indices.shape))).squeeze()
    elif item not in (None, 0):
        raise RlshapError(
            f"output is {item!r}, but the policy returns one array of shape {raw.shape} per observation. "
            "Give columns such as 0:3, or leave it out."
        )
    elif indices.ndim > 1 and columns is None and (actions is None or actions.outputs != size):
        raise RlshapError(
            f"The policy returns an array of shape {indices.shape} per observation, such as means and spreads. Say "
            f"which part is the action with output=0 (--output 0), or with output='0:{size}' that all of it is."
        )
    chosen = indices.ravel()[columns or slice(None)].tolist()
    return None if len(chosen) == size else chosen


def _with_bounds(actions: Actions, bounds: tuple[Any, Any]) -> Actions:
    if not actions.continuous:
        raise RlshapError("action_bounds applies to continuous actions, and these are discrete. Leave it out.")
    wrong = RlshapError(f"action_bounds is {bounds!r}. Give (low, high): two numbers, or {actions.count} of each.")
    try:
        low, high = (np.broadcast_to(np.asarray(side, float), actions.count) for side in bounds)
    except (TypeError, ValueError) as error:
        raise wrong from error
    if not (low < high).all():
        raise wrong
    return Actions("continuous", actions.shape, low, high)


def _indicators(actions: Actions, chosen: np.ndarray) -> np.ndarray:
    """A policy that only tells its choice has probabilities of 0 and 1."""
    blocks = [chosen[:, [index]] - actions.low[index] == np.arange(size) for index, size in enumerate(actions.sizes)]
    indicators = np.hstack(blocks)
    if (indicators.sum(1) != actions.count).any():
        raise RlshapError(
            "The policy returned a number that is not one of the environment's discrete actions. Check that this is "
            "its environment. A policy for discrete actions returns the chosen one, or one score for each."
        )
    return indicators.astype(float)


def _clip(low: np.ndarray, high: np.ndarray, outputs: Any) -> Any:
    if not isinstance(outputs, np.ndarray):
        return outputs.clamp(outputs.new_tensor(low), outputs.new_tensor(high))
    if low.min() == low.max() and high.min() == high.max():  # several times faster than bounds by column
        return outputs.clip(float(low[0]), float(high[0]))
    return outputs.clip(low.astype(outputs.dtype), high.astype(outputs.dtype))
