"""An agent that SB3 has trained and saved plays the same episode in rlshap as in SB3's own wrappers.

RLSHAP_COMBINATIONS sets how many seeded combinations are drawn.
"""

import os
import random
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib as contrib
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import rlshap

STEPS = 12
VECTOR = spaces.Box(-np.inf, np.inf, (4,), np.float32)
CHANNELS_LAST = spaces.Box(0, 255, (36, 40, 3), np.uint8)
CHANNELS_FIRST = spaces.Box(0, 255, (2, 36, 40), np.uint8)
OBSERVATIONS = {
    "vector": VECTOR,
    "float64": spaces.Box(-np.inf, np.inf, (3,), np.float64),
    "matrix": spaces.Box(-np.inf, np.inf, (2, 3), np.float32),
    "image last": CHANNELS_LAST,
    "image first": CHANNELS_FIRST,
    "dict": spaces.Dict({"vector": VECTOR, "goal": spaces.Box(-np.inf, np.inf, (2,), np.float64)}),
    "dict image last": spaces.Dict({"vector": VECTOR, "camera": CHANNELS_LAST}),
    "dict image first": spaces.Dict({"vector": VECTOR, "camera": CHANNELS_FIRST}),
    "dict discrete": spaces.Dict({"vector": VECTOR, "gear": spaces.Discrete(3)}),
}
ACTIONS = {
    "box": spaces.Box(np.float32([-2, 0]), np.float32([3, 0.5])),
    "discrete": spaces.Discrete(3),
    "discrete from 1": spaces.Discrete(3, start=1),
    "multidiscrete": spaces.MultiDiscrete([2, 3]),
    "multibinary": spaces.MultiBinary(3),
}
ON_POLICY = {"n_steps": 8}
BATCHED = ON_POLICY | {"batch_size": 8}
OFF_POLICY = {"buffer_size": 30, "learning_starts": 14, "batch_size": 4}
CHOICES = ["discrete"]  # SB3 cannot train a Q agent whose actions do not start at 0
ALGORITHMS = {
    "PPO": (sb3.PPO, BATCHED | {"n_epochs": 1}, list(ACTIONS)),
    "A2C": (sb3.A2C, ON_POLICY, list(ACTIONS)),
    "TRPO": (contrib.TRPO, BATCHED | {"cg_max_steps": 1, "n_critic_updates": 1}, list(ACTIONS)),
    "RecurrentPPO": (contrib.RecurrentPPO, BATCHED | {"n_epochs": 1}, ["box", "discrete", "multidiscrete"]),
    "SAC": (sb3.SAC, OFF_POLICY, ["box"]),
    "TD3": (sb3.TD3, OFF_POLICY, ["box"]),
    "DDPG": (sb3.DDPG, OFF_POLICY, ["box"]),
    "TQC": (contrib.TQC, OFF_POLICY, ["box"]),
    "DQN": (sb3.DQN, OFF_POLICY, CHOICES),
    "QRDQN": (contrib.QRDQN, OFF_POLICY, CHOICES),
}
NORMALISERS = {
    "raw": None,
    "normalised": {},
    "clipped": {"clip_obs": 0.8, "epsilon": 0.1, "norm_reward": False},
    "rewards only": {"norm_obs": False},
    "one key": {"norm_obs_keys": ["vector"]},
}


class Combination(NamedTuple):
    algorithm: str
    observation: str
    action: str
    normaliser: str
    frames: int
    stack_first: bool
    n_envs: int

    @classmethod
    def drawn(cls, seed):
        rng = random.Random(seed)
        observation = list(OBSERVATIONS)[seed % len(OBSERVATIONS)]
        while True:
            algorithm = rng.choice(list(ALGORITHMS))
            combination = cls(
                algorithm,
                observation,
                action=rng.choice(ALGORITHMS[algorithm][2]),
                normaliser=rng.choice(list(NORMALISERS)),
                frames=rng.choice([1, 1, 2, 4]),
                stack_first=rng.random() < 0.5,
                n_envs=rng.choice([1, 2]),
            )
            if combination.sb3_can_train():
                return combination

    def sb3_can_train(self):
        normalises_all = self.normaliser in ("normalised", "clipped")
        if self.normaliser == "one key" and not self.observation.startswith("dict"):
            return False
        if self.observation == "dict discrete" and (normalises_all or self.frames > 1):
            return False
        # A replay buffer takes its observations from the VecNormalize, so nothing may reshape them after that.
        stacked_after = self.frames > 1 and not self.stack_first
        transposed_after = self.observation.endswith("image last") and not normalises_all
        has_buffer = ALGORITHMS[self.algorithm][1] is OFF_POLICY
        return not (has_buffer and self.normaliser != "raw" and (stacked_after or transposed_after))

    def env(self):
        return Echo(OBSERVATIONS[self.observation], ACTIONS[self.action])

    def wrapped(self, n_envs, normalise):
        """`normalise` puts a VecNormalize around the vectorised environment that it is given."""
        venv = DummyVecEnv([self.env] * n_envs)
        if self.frames > 1 and self.stack_first:
            venv = VecFrameStack(venv, self.frames)
        if NORMALISERS[self.normaliser] is not None:
            venv = normalise(venv)
        if self.frames > 1 and not self.stack_first:
            venv = VecFrameStack(venv, self.frames)
        return venv


class Echo(gym.Env):
    """Readings are far from zero and follow the last action. The reward tells which action was taken."""

    is_far = False  # float64 readings are so large that float32 cannot hold their variation

    def __init__(self, observation_space, action_space):
        self.observation_space = observation_space
        self.action_space = action_space

    def reading(self, space, push):
        if isinstance(space, spaces.Dict):
            return {key: self.reading(part, push) for key, part in space.items()}
        if isinstance(space, spaces.Discrete):
            return int(self.np_random.integers(space.n))
        if space.dtype == np.uint8:
            stripes = self.np_random.integers(0, 256, (*space.shape[:-2], 1, space.shape[-1]))
            return ((stripes + self.np_random.integers(0, 40, space.shape)) % 256).astype(np.uint8)
        centre = 5.4e6 if space.dtype == np.float64 and self.is_far else 3
        return (centre + 0.1 * push + self.np_random.standard_normal(space.shape)).astype(space.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.reading(self.observation_space, 0), {}

    def step(self, action):
        self.time += 1
        push = float(np.ravel(action) @ 4.0 ** np.arange(np.size(action)))
        return self.reading(self.observation_space, push), push, False, self.time == STEPS, {}


def trained(combination, seed):
    kind, options, _ = ALGORITHMS[combination.algorithm]
    settings = NORMALISERS[combination.normaliser]
    venv = combination.wrapped(combination.n_envs, lambda inner: VecNormalize(inner, **settings))
    space = venv.observation_space
    policy_kwargs = {"net_arch": [16]}
    policy = "Mlp"
    if isinstance(space, spaces.Dict):
        policy = "MultiInput"
        policy_kwargs["features_extractor_kwargs"] = {"cnn_output_dim": 8}
    elif space.dtype == np.uint8 or combination.observation == "image first":
        policy = "Cnn"
        policy_kwargs |= {"features_extractor_kwargs": {"features_dim": 8}, "normalize_images": space.dtype == np.uint8}
    if kind is contrib.RecurrentPPO:
        policy += "Lstm"
        policy_kwargs["lstm_hidden_size"] = 8
    model = kind(f"{policy}Policy", venv, seed=seed, device="cpu", policy_kwargs=policy_kwargs, **options).learn(16)
    with torch.no_grad():  # so short a training leaves the actions near zero, whatever the observations are
        for parameter in model.policy.parameters():
            parameter += torch.randn_like(parameter) / parameter[0].numel() ** 0.5 * (parameter.ndim > 1)
    return model


def played_by_sb3(combination, folder, seed):
    def frozen(inner):
        normaliser = VecNormalize.load(folder / "vecnormalize.pkl", inner)
        normaliser.training = normaliser.norm_reward = False
        return normaliser

    model = ALGORITHMS[combination.algorithm][0].load(folder / "model.zip", device="cpu")
    venv = combination.wrapped(1, frozen)
    venv.seed(seed)
    observation = venv.reset()
    memory = None
    rewards = []
    for _ in range(STEPS):
        action, memory = model.predict(observation, memory, deterministic=True)
        observation, reward, _, _ = venv.step(action)
        rewards.append(reward[0])
    return rewards


@pytest.mark.parametrize("seed", range(int(os.environ.get("RLSHAP_COMBINATIONS", 45))))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_episode_equals_that_of_sb3(tmp_path, monkeypatch, seed):
    combination = Combination.drawn(seed)
    print(combination)
    monkeypatch.setattr(Echo, "is_far", combination.normaliser in ("normalised", "clipped") and combination.frames == 1)
    model = trained(combination, seed)
    model.save(tmp_path / "model.zip")
    if normaliser := model.get_vec_normalize_env():
        normaliser.save(tmp_path / "vecnormalize.pkl")

    agent = rlshap.load_agent(
        tmp_path, env=combination.env, frames=combination.frames if combination.frames > 1 else None
    )
    episode = rlshap.collect(agent, episodes=1, workers=1)
    np.testing.assert_allclose(episode.reward, played_by_sb3(combination, tmp_path, episode.seed.item()), atol=2e-3)
