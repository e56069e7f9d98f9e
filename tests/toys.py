"""Environments, policies and games whose answers are known."""

import itertools
import math
import os

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import rlshap


class Toy(gym.Env):
    """One configurable environment. By default observations are independent ±1 signals.

    `reward(observation, action)` scores a step. The other arguments change the spaces or plant a fault.
    """

    def __init__(self, width=3, *, reward=None, steps=10, observe=None, space=None, actions=None, fault=None, noise=0):
        self.observation_space = space or spaces.Box(-np.inf, np.inf, (width,), np.float64)
        self.action_space = actions or spaces.Box(-10, 10, (width,), np.float64)
        self.reward = reward or (lambda x, a: float(x @ a))
        self.observe = observe or (lambda rng, t: rng.choice([-1.0, 1.0], width) + 1e-6 * rng.random(width))
        self.steps, self.fault, self.noise = steps, fault, noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rng = np.random.default_rng() if self.fault == "unseeded" else self.np_random
        self.time, self.gain = 0, 1 + self.noise * self.rng.standard_normal()
        self.state = self.observe(self.rng, 0)
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action, self.action_space.dtype))
        self.time += 1
        if self.time == 3 and self.fault == "raise":
            raise ZeroDivisionError("the solver broke")
        if self.time == 3 and self.fault == "die":
            os._exit(1)
        reward = np.nan if self.fault == "nan reward" else self.gain * self.reward(self.state, action)
        self.state = self.observe(self.rng, self.time)
        if self.fault == "nan observation":
            self.state = self.state * np.nan
        return self.state, reward, False, self.time >= self.steps and self.fault != "endless", {}


def relay(x):
    """Passes each signal on, so that the reward shows which ones the agent sees."""
    return x


def seen(x, a):
    """Which signals got through. A blinded one is near its mean, zero."""
    return x * a > 0.5


def toy_agent(policy=relay, width=3, **options):
    return rlshap.load_agent(policy, env=lambda: Toy(width, **options))


def weighted():
    """A factory for the command line: x0 is worth most, and x2 nothing."""
    return Toy(3, reward=lambda x, a: float(x * a @ [3, 1, 0]))


def slow_weighted(pause=0.001):
    import time

    return Toy(3, reward=lambda x, a: time.sleep(pause) or float(x * a @ [3, 1, 0]))


def brute_force(function, state, background, weights=None):
    """Eq. 1 as an average over all feature orders, written independently of the product."""
    count = len(state)
    weights = np.full(len(background), 1 / len(background)) if weights is None else weights
    worth = {
        mask: weights @ np.reshape(function(np.where(mask, state, background)), (len(background), -1))
        for mask in itertools.product([False, True], repeat=count)
    }
    values = np.zeros((count, len(worth[(False,) * count])))
    for mask, without in worth.items():
        for j in (j for j in range(count) if not mask[j]):
            orders = math.factorial(sum(mask)) * math.factorial(count - sum(mask) - 1)
            values[j] += orders / math.factorial(count) * (worth[(*mask[:j], True, *mask[j + 1 :])] - without)
    return values


class Polynomial:
    """A sum of products of up to four inputs, with its Shapley values in closed form for any width."""

    def __init__(self, width, seed, outputs=2, terms=12):
        rng = np.random.default_rng(seed)
        self.terms = [rng.choice(width, min(width, 1 + k % 4), replace=False) for k in range(terms)]
        self.coefficients = rng.standard_normal((terms, outputs))

    def __call__(self, x):
        return np.stack([x[:, term].prod(1) for term in self.terms], 1) @ self.coefficients

    def shapley(self, states, background):
        values = np.zeros((*states.shape, self.coefficients.shape[1]))
        for term, coefficient in zip(self.terms, self.coefficients, strict=True):
            for index, state in enumerate(states):
                values[index, term] += brute_force(lambda x: x.prod(1), state[term], background[:, term]) * coefficient
        return values


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape)
