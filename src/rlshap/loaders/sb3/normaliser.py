"""VecNormalize statistics: reading them, and telling whether a checkpoint was trained with them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlshap.agent import Normalisation
from rlshap.errors import RlshapError
from rlshap.file_kinds import FileKind, reading
from rlshap.loaders.pickles import Stub, read_stubs, with_arrays
from rlshap.loaders.sb3.checkpoints import Checkpoint
from rlshap.spaces.layout import Layout, Observation, Part

Key = str | None  # a key of a Dict observation, or None for any other observation
SAME_OBSERVATION = 0.05  # RMS, in standard deviations; the statistics may be one update ahead of the checkpoint


class InputStatistics(NamedTuple):
    """One entry per input. An input that is not normalised has mean 0, std 1 and an infinite clip."""

    mean: np.ndarray
    std: np.ndarray
    clip: np.ndarray

    @classmethod
    def neutral(cls, width: int) -> InputStatistics:
        return cls(np.zeros(width), np.ones(width), np.full(width, np.inf))

    def normalise(self, rows: np.ndarray) -> np.ndarray:
        return ((rows - self.mean) / self.std).clip(-self.clip, self.clip)


@dataclass(frozen=True)
class Normaliser:
    """Frozen statistics. The network sees clip((x − mean) / std, ±clip), and learned rewards / `reward_scale`."""

    mean: dict[Key, np.ndarray]
    std: dict[Key, np.ndarray]
    clip: float
    reward_scale: float
    last_raw: Observation | None

    @classmethod
    def of(cls, state: Mapping[str, Any]) -> Normaliser:
        """From the attributes of a VecNormalize, or of its stub."""
        running = state["obs_rms"] if state["norm_obs"] else {}
        by_key = running if isinstance(running, dict) else {None: running}
        epsilon = float(state["epsilon"])
        mean = {key: _moment(moments, "mean") for key, moments in by_key.items()}
        variance = {key: _moment(moments, "var") + epsilon for key, moments in by_key.items()}
        reward_variance = float(_moment(state["ret_rms"], "var")) + epsilon if state["norm_reward"] else 1.0
        clip = float(state["clip_obs"])
        finite = all(np.isfinite(values).all() for values in (*mean.values(), *variance.values(), reward_variance))
        if not finite or not all(np.all(values > 0) for values in (*variance.values(), reward_variance, clip)):
            raise ValueError("its numbers are not statistics")
        std = {key: np.sqrt(values) for key, values in variance.items()}
        return cls(mean, std, clip, reward_variance**0.5, with_arrays(state.get("old_obs")))

    def mean_of(self, part: Part) -> np.ndarray | None:
        return self.mean.get(_key(part))

    def by_input(self, layout: Layout) -> InputStatistics | None:
        """The statistics for the network's inputs, or None if they are of other observations.

        Statistics that were taken before frames were stacked are repeated for each frame.
        """
        if not self.mean.keys() <= {_key(part) for part in layout.parts}:
            return None
        statistics = InputStatistics.neutral(layout.width)
        for part, where in zip(layout.parts, layout.slices, strict=True):
            if (mean := self.mean_of(part)) is None:
                continue
            if mean.ndim != len(part.shape) or np.remainder(part.shape, mean.shape).any():
                return None
            repeats = np.floor_divide(part.shape, mean.shape)
            statistics.mean[where] = np.tile(mean, repeats).ravel()
            statistics.std[where] = np.tile(self.std[_key(part)], repeats).ravel()
            statistics.clip[where] = self.clip
        return statistics


def _key(part: Part) -> Key:
    return str(part.path[0]) if part.path else None


def _moment(running: Any, name: str) -> np.ndarray:
    return np.array(with_arrays(running.state[name]) if isinstance(running, Stub) else getattr(running, name), float)


def read_normaliser(path: Path) -> Normaliser:
    if not path.is_file():
        raise RlshapError(f"The statistics file {path} does not exist. Give the file that VecNormalize.save wrote.")
    with reading(path, "VecNormalize statistics", FileKind.PICKLE):
        saved = read_stubs(path.read_bytes())
        if not isinstance(getattr(saved, "state", None), dict) or "norm_obs" not in saved.state:
            raise RlshapError(f"{path} is a pickle of something else. Give the file that VecNormalize.save wrote.")
        return Normaliser.of(saved.state)


def last_row(layout: Layout, batch: Observation | None) -> np.ndarray | None:
    """The first environment's stored observation. None if there is none, or if it is a single frame of a stack."""
    try:
        return None if batch is None else layout.rows(batch)[0].astype(float)
    except RlshapError, IndexError:
        return None


def normalisation_without_statistics(
    checkpoint: Checkpoint, layout: Layout, configured: bool | None
) -> tuple[Normalisation, str]:
    """What the checkpoint and the Zoo's `normalize` setting show about normalisation, and how they show it."""
    if proof := proof_of_raw_inputs(checkpoint, layout):
        return "absent", proof
    if configured:
        return "lost", "its config.yml has normalize on"
    if any(_rounded_to_float32(checkpoint, part) for part in layout.parts):
        return "lost", "its last input is float32, as VecNormalize gives it, and its raw observations are float64"
    if configured is not None:
        return "absent", "its config.yml does not normalise observations"
    ran_inside_vecnormalize = checkpoint.on_policy and checkpoint.last_raw is not None
    if checkpoint.last_input is None and not ran_inside_vecnormalize:
        return "unrecorded", ""
    if all(part.integer for part in layout.parts):  # VecNormalize would have made an image's space a float one
        return "absent", "its observations are whole numbers"
    if ran_inside_vecnormalize:
        return "likely", "the checkpoint holds an unnormalised observation, which SB3 stores only then"
    return "possible", ""


def proof_of_raw_inputs(checkpoint: Checkpoint, layout: Layout) -> str:
    """A clause that says how the checkpoint proves that its network saw raw observations. Empty if it does not."""
    last_input = last_row(layout, checkpoint.last_input)
    if last_input is None:
        return ""
    if checkpoint.last_raw is None:
        return "SB3 leaves a trace in a checkpoint that was trained with VecNormalize, and this one has none"
    if np.array_equal(last_input, last_row(layout, checkpoint.last_raw)) and last_input.any():  # type: ignore[arg-type]
        return "the checkpoint's last input is its last raw observation"
    casts_to_float32 = checkpoint.sb3_version[:1] >= "2"  # earlier versions of VecNormalize gave float64
    float_parts = [
        last_input[where] for part, where in zip(layout.parts, layout.slices, strict=True) if not part.integer
    ]
    if casts_to_float32 and float_parts and not any(_fits(values, np.float32) for values in float_parts):
        return "the checkpoint's last input is float64, which VecNormalize never gives"
    return ""


def _fits(values: np.ndarray, dtype: type[np.floating]) -> bool:
    with np.errstate(over="ignore"):
        return bool((values.astype(dtype) == values).all())


def _rounded_to_float32(checkpoint: Checkpoint, part: Part) -> bool:
    if checkpoint.last_input is None or checkpoint.last_raw is None or part.integer:
        return False
    try:
        last_input, last_raw = (
            np.asarray(part.pick(batch), float) for batch in (checkpoint.last_input, checkpoint.last_raw)
        )
    except LookupError, TypeError, ValueError:
        return False
    round_numbers = _fits(last_input, np.float16)  # such as a start at zero, which fits any float type
    return _fits(last_input, np.float32) and not round_numbers and not _fits(last_raw, np.float32)


def belongs_to(normaliser: Normaliser, checkpoint: Checkpoint, layout: Layout) -> bool | None:
    """Whether the checkpoint was trained with these statistics. None if it does not show that."""
    if not normaliser.mean:  # it scaled only the rewards
        return False if checkpoint.last_input is not None and checkpoint.last_raw is None else None
    statistics = normaliser.by_input(layout)
    if statistics is None or proof_of_raw_inputs(checkpoint, layout):
        return False
    last_input = last_row(layout, checkpoint.last_input)
    if last_input is None:
        return None

    def distance(row: np.ndarray) -> float:
        return float(np.sqrt(np.mean((row - last_input) ** 2)))

    saved_with_statistics = last_row(layout, normaliser.last_raw)
    if saved_with_statistics is not None and distance(statistics.normalise(saved_with_statistics)) < SAME_OBSERVATION:
        return True
    last_raw = last_row(layout, checkpoint.last_raw)
    if checkpoint.on_policy or last_raw is None:  # on-policy algorithms keep the raw observation of the first step
        return None
    if distance(statistics.normalise(last_raw)) < max(SAME_OBSERVATION, distance(last_raw) / 3):
        return True
    return False if distance(last_raw) < distance(statistics.normalise(last_raw)) / 3 else None
