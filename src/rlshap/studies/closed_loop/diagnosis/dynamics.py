"""A model of one step of the physics: the next readings from the present readings and the action.

It is a linear model, whose errors a small network then reduces. Everything in it is in standard deviations.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from rlshap.execution.seeds import Stream, generator
from rlshap.studies.closed_loop.diagnosis.signals import Recording

NOISE_FLOOR = 0.02  # the readings are fitted with this much noise, so that the model relies on no more precision
RIDGE = 1e-4
UNITS = 128
BATCH = 512
MOST_UPDATES = 2500
MOST_EPOCHS = 60
MOST_STEPS = 200_000
DEGREES_OF_FREEDOM = 4  # of Student's distribution of the errors, whose heavy tails allow for impacts
PRIOR_STEPS = 30  # the weight of the healthy errors in the covariance of a log's errors
REWEIGHTINGS = 2
LARGEST_SINGLE = 1e3  # larger errors are summed in double precision, or they would drown the others


@dataclass(frozen=True)
class Dynamics:
    mean: np.ndarray  # of each column
    std: np.ndarray
    linear: Tensor  # (column and 1, sensor)
    whitening: Tensor  # (sensor, sensor), which makes the linear model's errors uncorrelated
    network: Callable[[Tensor], Tensor]
    covariance: Tensor  # of the errors in the healthy steps

    @classmethod
    def fit(cls, healthy: Recording, n_sensors: int, seed: int, *, is_linear: bool = False) -> Dynamics:
        rng = generator(seed, Stream.DYNAMICS)
        mean = healthy.values.mean(0)
        std = np.where(np.ptp(healthy.values, axis=0) > 0, healthy.values.std(0), 1)
        pairs = (healthy.windows(0, 1, MOST_STEPS) - mean) / std
        pairs[..., :n_sensors] += NOISE_FLOOR * rng.standard_normal(pairs[..., :n_sensors].shape)
        now, following = torch.from_numpy(pairs[:, 0]), torch.from_numpy(pairs[:, 1, :n_sensors])

        design = nn.functional.pad(now, (0, 1), value=1)
        gram = design.T @ design + RIDGE * len(design) * torch.eye(design.shape[1])
        linear = torch.linalg.solve(gram, design.T @ following)
        errors = following - design @ linear
        variances, directions = torch.linalg.eigh(errors.T @ errors / len(errors))
        whitening = directions / variances.clamp(min=NOISE_FLOOR**2).sqrt() @ directions.T
        targets = (errors @ whitening).float()
        network = _no_correction if is_linear else _trained(now.float(), targets, int(rng.integers(2**31)))
        with torch.no_grad():
            remaining = (targets - network(now.float()))[None]
        covariance = _robust_covariance(remaining, torch.eye(n_sensors))[0]
        return cls(mean, std, linear.float(), whitening.float(), network, covariance)

    @property
    def n_sensors(self) -> int:
        return self.linear.shape[1]

    def standardised(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.mean) / self.std).astype(np.float32)

    def errors(self, now: Tensor, following: Tensor) -> Tensor:
        """`now` (..., column) and `following` (..., sensor) are standardised."""
        return (following - now @ self.linear[:-1] - self.linear[-1]) @ self.whitening - self.network(now)

    def misfit(self, errors: Tensor) -> Tensor:
        """The negative log-likelihood per step of errors (candidate, step, sensor), which is about 0 if healthy.

        The covariance is estimated from these very errors. So a log whose sensors are merely noisier than the
        reference has a larger misfit, but no change of its wiring lowers that.
        """
        covariance = _robust_covariance(errors, self.covariance)
        volume = torch.logdet(covariance.double()) - torch.logdet(self.covariance.double())
        return volume / 2


def _robust_covariance(errors: Tensor, prior: Tensor) -> Tensor:
    """About zero, with the weights of Student's distribution."""
    errors = errors.double() if errors.detach().abs().max() > LARGEST_SINGLE else errors
    n_steps, width = errors.shape[1:]
    covariance = (errors.mT @ errors + PRIOR_STEPS * prior) / (n_steps + PRIOR_STEPS)
    for _ in range(REWEIGHTINGS):
        precision = torch.linalg.inv_ex(covariance.double()).inverse.to(errors.dtype)
        distances = (errors @ precision * errors).sum(-1, keepdim=True)
        weights = (DEGREES_OF_FREEDOM + width) / (DEGREES_OF_FREEDOM + distances.clamp(min=0))
        weights = weights / weights.mean(1, keepdim=True)
        covariance = ((errors * weights).mT @ errors + PRIOR_STEPS * prior) / (n_steps + PRIOR_STEPS)
    return covariance


def _no_correction(inputs: Tensor) -> Tensor:
    return inputs.new_zeros(())


def _trained(inputs: Tensor, targets: Tensor, seed: int) -> nn.Module:
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        layers = [nn.Linear(inputs.shape[1], UNITS), nn.ReLU(), nn.Linear(UNITS, UNITS), nn.ReLU()]
        network = nn.Sequential(*layers, nn.Linear(UNITS, targets.shape[1]))
        n_updates = min(MOST_UPDATES, 10 + MOST_EPOCHS * len(inputs) // BATCH)
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=n_updates, pct_start=0.15)
        for _ in range(n_updates):
            batch = torch.randint(len(inputs), (BATCH,))
            loss = nn.functional.smooth_l1_loss(network(inputs[batch]), targets[batch], beta=0.3)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
    return network.requires_grad_(False)
