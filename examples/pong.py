"""The recurrent Pong agent of greydanus/baby-a3c, and the game as that agent sees it. It needs the package ale-py.

In a folder with the agent's weights, model.80.tar:

    rlshap audit pong:policy --env pong:make -o runs/pong
"""

import ale_py
import gymnasium as gym
import numpy as np
from torch import nn

import rlshap


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(1, 32, 3, stride=2, padding=1)
        self.conv2, self.conv3, self.conv4 = (nn.Conv2d(32, 32, 3, stride=2, padding=1) for _ in range(3))
        self.gru = nn.GRUCell(800, 256)
        self.critic_linear = nn.Linear(256, 1)
        self.actor_linear = nn.Linear(256, 6)

    def forward(self, screens, memory):
        features = screens[:, None]
        for layer in (self.conv1, self.conv2, self.conv3, self.conv4):
            features = nn.functional.elu(layer(features))
        memory = self.gru(features.flatten(1), memory)
        return self.actor_linear(memory), memory


class Court(gym.ObservationWrapper):
    """The screen without the score, in grey, at half its size, and stretched to the range from 0 to 1.

    The game itself has no randomness, so each episode starts with some random actions.
    """

    observation_space = gym.spaces.Box(0, 1, (80, 80), np.float32)

    def reset(self, **options):
        screen, info = self.env.reset(**options)
        for action in self.np_random.integers(self.action_space.n, size=self.np_random.integers(1, 30)):
            screen, *_, info = self.env.step(action)
        return self.observation(screen), info

    def observation(self, screen):
        lines = screen[35:195].reshape(80, 2, -1).sum(1, dtype=np.float32)
        grey = lines.reshape(80, 80, 6) @ np.ones(6, np.float32)
        return (grey - grey.min()) / (np.ptp(grey) or 1)


def load(path):
    network = Network().eval()
    network.load_state_dict(rlshap.read_torch_file(path))
    return network


def make(**options):
    gym.register_envs(ale_py)
    return Court(gym.make("ALE/Pong-v5", repeat_action_probability=0, **options))


def __getattr__(name):
    if name != "policy":
        raise AttributeError(name)
    return load("model.80.tar")
