"""What an agent's outputs mean as actions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from rlshap.errors import RlshapError, check_count

if TYPE_CHECKING:
    from gymnasium import Space

ActionKind = Literal["continuous", "discrete", "multidiscrete", "multibinary"]


@dataclass(frozen=True)
class Actions:
    """An action space, flattened: each action lies between its `low` and its `high`.

    A policy gives one output per continuous action. For a discrete action i it gives `sizes[i]` scores, of which
    the highest is chosen. A MultiBinary action has one score, and is on where that is positive.
    """

    kind: ActionKind
    shape: tuple[int, ...]
    low: np.ndarray
    high: np.ndarray
    sizes: tuple[int, ...] = ()

    @classmethod
    def of_space(cls, space: Space) -> Actions:
        from gymnasium import spaces

        shape = tuple(space.shape or ())
        if isinstance(space, spaces.Box):
            return cls("continuous", shape, space.low.ravel(), space.high.ravel())
        if isinstance(space, spaces.MultiBinary):
            return cls("multibinary", shape, np.zeros(shape, int).ravel(), np.ones(shape, int).ravel())
        if isinstance(space, spaces.Discrete):
            return cls._choices("discrete", shape, np.ravel(space.n), np.ravel(space.start))
        if isinstance(space, spaces.MultiDiscrete):
            return cls._choices("multidiscrete", shape, space.nvec.ravel(), space.start.ravel())
        raise RlshapError(f"{type(space).__name__} actions are not supported. Wrap them into a Box or a MultiDiscrete.")

    @classmethod
    def _choices(cls, kind: ActionKind, shape: tuple[int, ...], sizes: np.ndarray, start: np.ndarray) -> Actions:
        return cls(kind, shape, start, start + sizes - 1, tuple(sizes.tolist()))

    @classmethod
    def branches(cls, sizes: Sequence[int]) -> Actions:
        """One discrete action for each size."""
        for size in sizes or [0]:
            check_count("discrete", size, 2)
        if len(sizes) == 1:
            return cls._choices("discrete", (), np.array(sizes), np.zeros(1, int))
        return cls._choices("multidiscrete", (len(sizes),), np.array(sizes), np.zeros(len(sizes), int))

    @classmethod
    def bounded(cls, low: np.ndarray, high: np.ndarray) -> Actions:
        return cls("continuous", (len(low),), low, high)

    @classmethod
    def unbounded(cls, count: int) -> Actions:
        return cls("continuous", (count,), np.full(count, -np.inf), np.full(count, np.inf))

    def counted_from_zero(self) -> Actions:
        """The same choices, numbered from zero whatever the space's `start` says."""
        return replace(self, low=np.zeros_like(self.low), high=self.high - self.low) if self.sizes else self

    @property
    def count(self) -> int:
        return len(self.low)

    @property
    def continuous(self) -> bool:
        return self.kind == "continuous"

    @property
    def outputs(self) -> int:
        """How many numbers a policy gives: actions, or scores."""
        return sum(self.sizes) or self.count

    @property
    def blocks(self) -> list[slice]:
        """Where the scores of each discrete action lie among the outputs."""
        ends = np.cumsum(self.sizes, dtype=int).tolist()
        return [slice(end - size, end) for size, end in zip(self.sizes, ends, strict=True)]

    def names(self) -> tuple[str, ...]:
        return tuple(f"a{index}" for index in range(self.count))

    def output_names(self) -> tuple[str, ...]:
        if not self.sizes:
            return self.names()
        prefixes = ["action"] if self.kind == "discrete" else [f"{name} is" for name in self.names()]
        return tuple(
            f"{prefix} {choice}"
            for prefix, low, high in zip(prefixes, self.low, self.high, strict=True)
            for choice in range(low, high + 1)
        )

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        """The actions (row, action) that the outputs (row, output) stand for."""
        if self.kind == "multibinary":
            return (outputs > 0).astype(int)
        if self.sizes:
            return np.stack([outputs[:, block].argmax(1) for block in self.blocks], axis=1) + self.low
        if self.low.dtype.kind in "iu" and (outputs == outputs.round()).all():
            return outputs.astype(self.low.dtype)
        return outputs

    def nearest_valid(self, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """The actions (row, action) of this type that lie in the space and are nearest to the values."""
        return (values if dtype.kind == "f" else values.round()).clip(self.low, self.high).astype(dtype)

    def are_legal(self, actions: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """For each discrete action (row, action), whether the masks (row, output) allow it."""
        columns = actions - self.low + [block.start for block in self.blocks]
        return np.take_along_axis(masks, columns, axis=1) > 0

    def sampling_noise(self, rng: np.random.Generator) -> np.ndarray:
        """Standard normal noise for continuous actions. For others, noise that makes `decide` sample from logits."""
        if self.continuous:
            return rng.standard_normal(self.outputs)
        if self.kind == "multibinary":
            return rng.logistic(size=self.outputs)
        return rng.gumbel(size=self.outputs)

    def random_outputs(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        """Outputs (step, output) of a policy that acts uniformly at random. An unbounded action is normal."""
        normal = rng.standard_normal((steps, self.outputs))
        if not self.continuous:
            return normal
        bounded = np.isfinite(self.low) & np.isfinite(self.high)
        uniform = rng.uniform(np.where(bounded, self.low, 0), np.where(bounded, self.high, 1), normal.shape)
        return np.where(bounded, uniform, normal.clip(self.low, self.high)).astype(self.low.dtype)

    def idle_outputs(self, no_op: int | None) -> np.ndarray | None:
        """The outputs that do nothing, or None if there are none. `no_op` is a discrete choice known to do nothing."""
        if self.kind == "discrete" and no_op is not None:
            return np.eye(self.outputs)[no_op]
        if self.sizes or (self.low > 0).any() or (self.high < 0).any():
            return None
        return np.zeros(self.outputs, self.low.dtype)
