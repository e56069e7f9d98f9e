"""What an agent's outputs mean as actions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rlshap.errors import RlshapError, check_count


@dataclass(frozen=True)
class Actions:
    """Continuous actions within bounds, or choices: one among `sizes[i]` scores for each action i.

    A MultiBinary action has one score, and is on where that is positive.
    """

    kind: str  # continuous, discrete, multidiscrete or multibinary
    shape: tuple[int, ...]
    low: np.ndarray
    high: np.ndarray
    sizes: tuple[int, ...] = ()

    @classmethod
    def of_space(cls, space: Any) -> "Actions":
        from gymnasium import spaces

        shape = tuple(space.shape or ())
        if isinstance(space, spaces.Box):
            return cls("continuous", shape, space.low.ravel(), space.high.ravel())
        if isinstance(space, spaces.MultiBinary):
            return cls("multibinary", shape, np.zeros(shape, int).ravel(), np.ones(shape, int).ravel())
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            single = isinstance(space, spaces.Discrete)
            sizes, start = (
                np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec),
                np.ravel(space.start),
            )
            return cls(
                "discrete" if single else "multidiscrete", shape, start, start + sizes - 1, tuple(sizes.tolist())
            )
        raise RlshapError(f"{type(space).__name__} actions are not supported. Wrap them into a Box or a MultiDiscrete.")

    @classmethod
    def choice(cls, count: int) -> "Actions":
        check_count("discrete", count, 2)
        return cls("discrete", (), np.zeros(1, int), np.array([count - 1]), (count,))

    @classmethod
    def unbounded(cls, count: int) -> "Actions":
        return cls("continuous", (count,), np.full(count, -np.inf), np.full(count, np.inf))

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
        ends = np.cumsum(self.sizes, dtype=int).tolist()
        return [slice(end - size, end) for size, end in zip(self.sizes, ends, strict=True)]

    def names(self) -> tuple[str, ...]:
        return tuple(f"a{index}" for index in range(self.count))

    def output_names(self) -> tuple[str, ...]:
        if self.kind == "discrete":
            return tuple(f"action {int(self.low[0]) + choice}" for choice in range(self.sizes[0]))
        choices = [
            f"a{i} is {int(self.low[i]) + choice}" for i, size in enumerate(self.sizes) for choice in range(size)
        ]
        return tuple(choices) or self.names()

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        """The actions (row, action) that a deterministic policy's outputs stand for."""
        if self.continuous:
            whole = self.low.dtype.kind in "iu" and (outputs == outputs.round()).all()
            return outputs.astype(self.low.dtype) if whole else outputs
        if self.kind == "multibinary":
            return (outputs > 0).astype(int)
        return np.stack([outputs[:, block].argmax(1) for block in self.blocks], axis=1) + self.low

    def noise(self, rng: np.random.Generator) -> np.ndarray:
        """Added to logits before `decide`, this samples from them; for continuous actions it is N(0, 1)."""
        draw = rng.standard_normal if self.continuous else rng.logistic if self.kind == "multibinary" else rng.gumbel
        return draw(size=self.outputs)

    def at_random(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        """Outputs (step, output) of a policy that acts uniformly at random."""
        normal = rng.standard_normal((steps, self.outputs))
        if not self.continuous:
            return normal
        bounded = np.isfinite(self.low) & np.isfinite(self.high)
        uniform = rng.uniform(np.where(bounded, self.low, 0), np.where(bounded, self.high, 1), normal.shape)
        return np.where(bounded, uniform, normal.clip(self.low, self.high)).astype(self.low.dtype)
