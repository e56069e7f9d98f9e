"""An SB3 policy as plain modules from raw rows to what is executed, scored or valued."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.preprocessing import preprocess_obs
from torch import Tensor, nn

from rlshap.spaces.actions import Actions
from rlshap.spaces.layout import Layout

ILLEGAL = -1e8  # the logit that MaskablePPO gives a masked action


class Head(nn.Module):
    """`forward` is the method called `kind`. Rows are [observation | legal actions | memory | noise]."""

    def __init__(
        self, kind: str, policy: Any, layout: Layout, normaliser: tuple[np.ndarray, ...] | None, masked: bool
    ) -> None:
        super().__init__()
        self.kind, self.policy, self.layout = kind, policy, layout
        self.actions = Actions.of_space(policy.action_space)
        self.masks = masked * self.actions.outputs
        self.lstm = getattr(policy, "lstm_actor", None)
        self.memory = memory_size(policy)
        self.normalised = normaliser is not None
        low, high = self.actions.low, self.actions.high
        constants = {"low": low, "high": high, "radius": (high - low) / 2, "middle": (high + low) / 2}
        if normaliser is not None:
            constants |= dict(zip(("mean", "gain", "clip"), normaliser, strict=True))
        for name, value in constants.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32))
        self.limit = _common(normaliser[2]) if normaliser is not None else None
        self.bounds = _common(low), _common(high)
        self.training = False

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name)

    def forward(self, rows: Tensor) -> Tensor:
        return getattr(self, self.kind)(rows)

    def inputs(self, rows: Tensor) -> Any:
        """What SB3 would hand to the policy."""
        whole = not (self.masks or self.memory or self.kind == "sample")
        x = rows if whole else rows[:, : self.layout.width]
        if self.normalised:
            x = (x - self.mean) * self.gain
            x = x.clamp(-self.clip, self.clip) if self.limit is None else x.clamp(-self.limit, self.limit)
        batch, space = self.layout.structure(x), self.policy.observation_space
        for part in self.layout.parts:  # SB3 stores image spaces with the channels first
            if part.path and part.shape != space[part.path[0]].shape and part.image:
                batch[part.path[0]] = batch[part.path[0]].permute(0, 3, 1, 2)
            elif not part.path and part.shape != space.shape and part.image:
                batch = batch.permute(0, 3, 1, 2)
        return batch

    def _features(self, rows: Tensor, extractor: Any) -> Tensor:
        return extractor(preprocess_obs(self.inputs(rows), self.policy.observation_space, self.policy.normalize_images))

    def _recur(self, rows: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        assert self.lstm is not None
        start = self.layout.width + self.masks
        memory = rows[:, start : start + self.memory].reshape(-1, 2, self.lstm.num_layers, self.lstm.hidden_size)
        hidden, cell = (memory[:, index].transpose(0, 1).contiguous() for index in (0, 1))
        output, after = self.lstm(self._features(rows, self.policy.pi_features_extractor)[None], (hidden, cell))
        return output[0], after

    def remember(self, rows: Tensor) -> Tensor:
        return torch.cat([part.transpose(0, 1).flatten(1) for part in self._recur(rows)[1]], 1)

    def _latent(self, rows: Tensor) -> Tensor:
        features = self._recur(rows)[0] if self.lstm else self._features(rows, self.policy.pi_features_extractor)
        return self.policy.mlp_extractor.forward_actor(features)

    def _execute(self, actions: Tensor) -> Tensor:
        """From the network's range to the actuators': rescale what was squashed, clip what was not."""
        if self.policy.squash_output:
            return actions if self.bounds == (-1, 1) else actions * self.radius + self.middle
        return actions.clamp(self.low, self.high) if None in self.bounds else actions.clamp(*self.bounds)

    def _unit_action(self, rows: Tensor) -> Tensor:
        """An off-policy actor's action in [−1, 1]."""
        actor = self.policy.actor
        features = self._features(rows, actor.features_extractor)
        return actor.mu(actor.latent_pi(features)).tanh() if hasattr(actor, "latent_pi") else actor.mu(features)

    def action(self, rows: Tensor) -> Tensor:
        if hasattr(self.policy, "actor"):
            return self._execute(self._unit_action(rows))
        mean = self.score(rows)
        return self._execute(
            mean.tanh() if self.policy.squash_output and hasattr(self.policy, "mlp_extractor") else mean
        )

    def score(self, rows: Tensor) -> Tensor:
        """Q-values, logits, or the output of the last layer."""
        policy = self.policy
        if hasattr(policy, "q_net"):
            return policy.q_net(self.inputs(rows))
        if hasattr(policy, "quantile_net"):
            return policy.quantile_net(self.inputs(rows)).mean(1)
        if not hasattr(policy, "mlp_extractor"):
            return policy.action_net(self._features(rows, policy.features_extractor))
        return policy.action_net(self._latent(rows))

    def legal_score(self, rows: Tensor) -> Tensor:
        if not self.masks:
            return self.score(rows)
        return self.score(rows).masked_fill(rows[:, self.layout.width : self.layout.width + self.masks] < 0.5, ILLEGAL)

    def probability(self, rows: Tensor) -> Tensor:
        logits = self.legal_score(rows)
        if self.actions.kind == "multibinary":
            return logits.sigmoid()
        return torch.cat([logits[:, block].softmax(1) for block in self.actions.blocks], 1)

    def sample(self, rows: Tensor) -> Tensor:
        """The action for given standard normal noise. gSDE's noise is drawn anew at every step."""
        if hasattr(self.policy, "actor"):
            owner = self.policy.actor
            mean, log_std, extra = owner.get_action_dist_params(self.inputs(rows))
            latent = extra.get("latent_sde")
        else:
            owner, latent = self.policy, self._latent(rows)
            mean, log_std = owner.action_net(latent), owner.log_std
        spread = log_std.exp()
        if owner.use_sde:
            spread = (latent.square() @ owner.action_dist.get_std(log_std).square() + 1e-6).sqrt()
        drawn = mean + spread * rows[:, -self.actions.count :]
        return self._execute(drawn.tanh() if self.policy.squash_output else drawn)

    def value(self, rows: Tensor) -> Tensor:
        """V(s), or Q(s, π(s)) averaged over critics and quantiles."""
        policy = self.policy
        if hasattr(policy, "actor"):
            values = policy.critic(self.inputs(rows), self._unit_action(rows))
            return (torch.cat(values, 1) if isinstance(values, tuple) else values.flatten(1)).mean(1, keepdim=True)
        if not hasattr(policy, "mlp_extractor"):
            return self.score(rows).amax(1, keepdim=True)
        return policy.value_net(policy.mlp_extractor.forward_critic(self._features(rows, policy.vf_features_extractor)))


def memory_size(policy: Any) -> int:
    lstm = getattr(policy, "lstm_actor", None)
    return 2 * lstm.num_layers * lstm.hidden_size if lstm else 0


def _common(values: np.ndarray) -> float | None:
    """The one value that all entries share: scalar bounds fuse into the layer before them."""
    return float(values[0]) if (values == values[0]).all() else None
