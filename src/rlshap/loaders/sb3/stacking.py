"""Rebuilding the VecFrameStack that an SB3 agent was trained inside, from the shapes in its checkpoint."""

import numpy as np

from rlshap.loaders.sb3.normaliser import Normaliser
from rlshap.simulators.gym import GymEnvironment
from rlshap.simulators.wrappers import FrameStack
from rlshap.spaces.layout import Layout, Part, channel_move


def with_frame_stack(
    env: GymEnvironment, network: Layout, frames: int, normaliser: Normaliser | None
) -> GymEnvironment:
    """The environment with its frames stacked, or as it is if stacking would not give the network's inputs."""
    network_parts = {part.path: part for part in network.parts}
    axes = []
    padding = []
    for part in env.interface().layout.parts:
        axis = _axis(part, network_parts[part.path], frames) if part.path in network_parts else None
        if axis is None:
            return env
        axes.append(axis)
        padding.append(_padding(part, normaliser))
    return env.wrapped(FrameStack, frames=frames, axes=axes, padding=padding)


def _axis(frame: Part, stacked: Part, frames: int) -> int | None:
    """The axis along which frames give the stacked shape, whose channels SB3 may have moved to the front."""
    if not frame.shape:
        return None
    candidates = []
    for axis in (-1, 0):
        shape = list(frame.shape)
        shape[axis] *= frames
        candidates.append((axis, tuple(shape)))
    exact = [axis for axis, shape in candidates if shape == stacked.shape]
    transposed = [axis for axis, shape in candidates if channel_move(shape, stacked.shape)]
    return next(iter(exact + transposed), None)


def _padding(frame: Part, normaliser: Normaliser | None) -> np.ndarray | None:
    """Statistics of a single frame show that SB3 normalised first. Its padding of zeros then stands for the mean."""
    mean = normaliser.mean_of(frame) if normaliser else None
    if mean is None or mean.size != frame.size:
        return None
    axes = channel_move(mean.shape, frame.shape)
    return mean.transpose(axes) if axes else mean.reshape(frame.shape)
