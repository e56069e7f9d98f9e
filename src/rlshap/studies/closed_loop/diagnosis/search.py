"""The search for the repairs under which a log follows the healthy physics best."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from rlshap.execution.resources import thread_map
from rlshap.execution.seeds import Stream, generator
from rlshap.studies.closed_loop.diagnosis.dynamics import NOISE_FLOOR, Dynamics
from rlshap.studies.closed_loop.diagnosis.repairs import Channel, Kind, Repair, Wiring
from rlshap.studies.closed_loop.diagnosis.signals import Recording

MOST_STEPS = 800  # of the log, drawn at random
MOST_DELAY = 12
NUMBERS_PER_BATCH = 2**19
HOPELESS = 1e6
REFINED = 12  # of the families of repairs, those whose first tries gain most
MOST_ROUNDS = 16
LEAST_STEP_GAIN = 0.05  # for one more flip or swap
SCALES = (0.5, 2, 0.2, 5, 1 / 20, 20, np.pi / 180, 180 / np.pi, 1e-3, 1e3)
OFFSETS = (0.5, 1.5, 4, 12)  # in standard deviations
ANGLES = (10, 30, 90, 180)
DELAYS = (1, 2, 4, 8)


class Tried(NamedTuple):
    """`gain` is by how much the repair lowers the misfit."""

    repair: Repair
    gain: float


class Family(NamedTuple):
    """Repairs of one kind to the same channels, which differ only in their values."""

    kind: Kind
    channels: tuple[Channel, ...]


@dataclass(frozen=True)
class Evidence:
    """`windows` (step, shift, column) has each step of the log at the index `back`, between its neighbours."""

    dynamics: Dynamics
    windows: np.ndarray
    back: int
    n_sensors: int

    @classmethod
    def of(cls, dynamics: Dynamics, log: Recording, seed: int) -> Evidence:
        """The longer the log's segments are, the longer the delays that are tried.

        The readings get the model's noise floor. Without it, magnifying a very regular one would seem to gain.
        """
        n_sensors = dynamics.n_sensors
        values = log.values.copy()
        noise = generator(seed, Stream.DYNAMICS, 1).standard_normal((len(values), n_sensors))
        values[:, :n_sensors] += NOISE_FLOOR * noise * values[:, :n_sensors].std(0)
        usual_length = len(values) / (log.previous < 0).sum()
        longest_delay = int(np.clip(usual_length // 4, 1, MOST_DELAY))
        back = (longest_delay + 1) // 2
        return cls(dynamics, replace(log, values=values).windows(back, longest_delay + 1, MOST_STEPS), back, n_sensors)

    def is_longest_delay(self, repair: Repair) -> bool:
        """Whether the true delay could be longer than that of this repair."""
        longer = replace(repair, values=(repair.values[0] + 1,))
        as_logged = Wiring.as_logged(self.windows.shape[2])
        return repair.kind == "delay" and not self.can_shift(longer.applied_to(as_logged, self.n_sensors))

    def can_shift(self, wiring: Wiring) -> bool:
        ahead = self.windows.shape[1] - self.back - 2
        return bool(-self.back <= wiring.shift.min() and wiring.shift.max() <= ahead)

    def errors(self, wirings: Sequence[Wiring]) -> torch.Tensor:
        """Those of the model, as (wiring, step, sensor)."""
        dynamics = self.dynamics
        pairs = torch.stack([self._standardised(wiring) for wiring in wirings])
        return dynamics.errors(pairs[:, 0], pairs[:, 1, :, : self.n_sensors])

    def _standardised(self, wiring: Wiring) -> torch.Tensor:
        """The repaired steps and those after them, as (2, step, column)."""
        pairs = self._as_logged.clone()
        is_changed = (wiring.matrix != np.eye(len(wiring.shift))).any(1) | (wiring.offset != 0) | (wiring.shift != 0)
        if is_changed.any():
            sources = np.flatnonzero(wiring.matrix[is_changed].any(0))
            shifts = self.back + wiring.shift[sources] + np.arange(2)[:, None]
            logged = self._by_column[shifts, sources]  # (2, source, step)
            true = wiring.matrix[np.ix_(is_changed, sources)] @ logged + wiring.offset[is_changed, None]
            scaled = (true - self.dynamics.mean[is_changed, None]) / self.dynamics.std[is_changed, None]
            pairs.numpy()[:, :, is_changed] = scaled.transpose(0, 2, 1)
        return pairs

    @cached_property
    def _as_logged(self) -> torch.Tensor:
        pairs = self.windows[:, self.back : self.back + 2].transpose(1, 0, 2)
        return torch.from_numpy(np.ascontiguousarray(self.dynamics.standardised(pairs)))

    @cached_property
    def _by_column(self) -> np.ndarray:
        return np.ascontiguousarray(self.windows.transpose(1, 2, 0))

    def likeliest_offsets(self, wiring: Wiring, columns: list[int]) -> tuple[float, ...]:
        """One for each of these sensors, by gradient descent from the offsets that give them their healthy means."""
        pairs = self._standardised(wiring)
        offsets = -pairs[0][:, columns].mean(0)
        optimiser = torch.optim.LBFGS([offsets.requires_grad_()], max_iter=MOST_ROUNDS, line_search_fn="strong_wolfe")

        def misfit() -> torch.Tensor:
            optimiser.zero_grad()
            now, following = pairs + offsets @ torch.eye(pairs.shape[2])[columns]
            value = self.dynamics.misfit(self.dynamics.errors(now, following[:, : self.n_sensors])[None]).sum()
            value.nan_to_num().backward()
            return value.nan_to_num()

        optimiser.step(misfit)
        return tuple((offsets.detach().nan_to_num().numpy() * self.dynamics.std[columns]).tolist())

    def changed_plant(self, wiring: Wiring) -> tuple[int, float]:
        """The sensor whose own equation, if it is fitted to the log anew, lowers the misfit most, and by how much.

        Another load or a worn part changes the equation of one reading, with nothing wrong in the wiring.
        """
        dynamics = self.dynamics
        errors = self.errors([wiring])[0].double()
        design = torch.nn.functional.pad(self._standardised(wiring)[0], (0, 1), value=1).double()
        directions = dynamics.whitening.double()  # (sensor, error): how an error of that sensor alone shows
        weights = torch.linalg.solve(dynamics.covariance.double(), directions.T)
        own_errors = errors @ weights / (directions.T * weights).sum(0)
        fitted = design @ torch.linalg.lstsq(design, own_errors, driver="gelsd").solution
        misfits = [
            dynamics.misfit((errors - own[:, None] * row)[None]) for own, row in zip(fitted.T, directions, strict=True)
        ]
        gains = (dynamics.misfit(errors[None]) - torch.cat(misfits)).nan_to_num()
        return int(gains.argmax()), float(gains.max())

    def misfits(self, wirings: Sequence[Wiring]) -> np.ndarray:
        """A repair that shrinks the readings also shrinks their errors, which the Jacobian takes back."""
        per_batch = max(1, NUMBERS_PER_BATCH // self._as_logged.numel())
        batches = [wirings[start : start + per_batch] for start in range(0, len(wirings), per_batch)]
        misfits = torch.cat(list(thread_map(lambda batch: self.dynamics.misfit(self.errors(batch)), batches))).numpy()
        sensors = slice(self.n_sensors)
        jacobians = [np.linalg.slogdet(wiring.matrix[sensors, sensors])[1] for wiring in wirings]
        return np.nan_to_num(misfits - jacobians, nan=HOPELESS, posinf=HOPELESS, neginf=HOPELESS)


@dataclass(frozen=True)
class Search:
    """For one more repair, on top of `wiring`."""

    evidence: Evidence
    wiring: Wiring

    @cached_property
    def misfit(self) -> float:
        return float(self.evidence.misfits([self.wiring])[0])

    def tried(self, repairs: Sequence[Repair]) -> list[Tried]:
        wirings = [repair.applied_to(self.wiring, self.evidence.n_sensors) for repair in repairs]
        possible = [index for index, wiring in enumerate(wirings) if self.evidence.can_shift(wiring)]
        gains = np.full(len(repairs), -np.inf)
        if possible:
            gains[possible] = self.misfit - self.evidence.misfits([wirings[index] for index in possible])
        return list(map(Tried, repairs, gains.tolist(), strict=True))

    def best_repairs(self, families: Sequence[Family]) -> list[Tried]:
        """The best of each family, from the highest gain down. Only the most promising are refined."""
        tries = [list(self._first_tries(family)) for family in families]
        results = iter(self.tried([repair for own in tries for repair in own]))
        best = _by_gain([_by_gain([next(results) for _ in own])[0] for own in tries if own])
        return _by_gain([*map(self._refined, best[:REFINED]), *best[REFINED:]])

    def _first_tries(self, family: Family) -> Iterator[Repair]:
        kind, channels = family
        count = len(channels)
        values: list[tuple[float, ...]]
        if kind in ("sign", "order"):
            yield from _neighbours(Repair(kind, channels, tuple(range(count)) if kind == "order" else (1,) * count))
            values = [(-1,) * count] if kind == "sign" and count > 1 else []
        elif kind == "offsets":
            values = [self.evidence.likeliest_offsets(self.wiring, [column for (column,) in channels])]
        elif kind == "rotation":
            values = [tuple(sign * angle * axis) for axis in np.eye(3) for angle in ANGLES for sign in (1, -1)]
        elif kind == "offset":
            std = self.evidence.dynamics.std[channels[0][0]]
            values = [(sign * size * std,) for size in OFFSETS for sign in (1, -1)]
        else:
            values = [(value,) for value in (SCALES if kind == "scale" else DELAYS)]
        yield from (Repair(kind, channels, own) for own in values)

    def _refined(self, best: Tried) -> Tried:
        """Take the best of the neighbouring repairs for as long as that gains. For sizes, the stride then halves."""
        if best.repair.kind == "offsets":
            return best
        is_continuous = best.repair.kind in ("scale", "offset", "rotation")
        least_gain = LEAST_STEP_GAIN if best.repair.kind in ("sign", "order") else 1e-4
        stride = 0.5
        for _ in range(MOST_ROUNDS):
            nearby = _by_gain(self.tried(list(_neighbours(best.repair, stride))))
            if nearby and nearby[0].gain > best.gain + least_gain:
                best = nearby[0]
            elif is_continuous and stride > 0.02:
                stride /= 2
            else:
                break
        return best


def _by_gain(tried: Sequence[Tried]) -> list[Tried]:
    return sorted(tried, key=lambda each: -each.gain)


def _neighbours(repair: Repair, stride: float = 0) -> Iterator[Repair]:
    """With one more flip or swap, or with a size that differs by the share `stride`."""
    values = np.array(repair.values, float)
    if repair.kind == "sign":
        others = values * (1 - 2 * np.eye(len(values)))
    elif repair.kind == "order":
        pairs = np.array(list(itertools.combinations(range(len(values)), 2)))
        others = np.tile(values, (len(pairs), 1))
        others[np.arange(len(pairs))[:, None], pairs] = values[pairs[:, ::-1]]
    elif repair.kind == "rotation":
        others = values + stride * np.linalg.norm(values) * np.vstack([np.eye(3), -np.eye(3)])
    elif repair.kind == "delay":
        others = np.array([[steps] for steps in (values[0] - 1, values[0] + 1) if steps > 0])
    else:
        others = values * np.array([[1 + stride], [1 / (1 + stride)]])
    return (replace(repair, values=tuple(row)) for row in others.tolist())
