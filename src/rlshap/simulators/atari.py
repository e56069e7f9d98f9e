"""Whole Atari games with their true scores, for environments inside SB3's Atari wrappers.

Those wrappers end an episode with every lost life, and clip each reward to its sign. That serves training. What is
reported of an Atari agent, by SB3's Monitor too, is the score of a whole game.
"""

from typing import Any

import gymnasium as gym

from rlshap.simulators.layers import layers

Step = tuple[Any, float, bool, bool, dict[str, Any]]


def with_whole_games(env: gym.Env) -> gym.Env:
    """The environment as it is, unless it is inside SB3's wrappers for lives or for clipped rewards."""
    by_name = {type(layer).__name__: layer for layer in layers(env) if "stable_baselines3" in type(layer).__module__}
    if "EpisodicLifeEnv" not in by_name and "ClipRewardEnv" not in by_name:
        return env
    return WholeGames(env, by_name.get("EpisodicLifeEnv"))


class ScoreKeeper(gym.Wrapper):
    """Adds up the rewards of the bare game, before any wrapper has changed them."""

    score = 0.0
    games = 0

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self.games += 1
        return self.env.reset(**options)

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.score += float(reward)
        return observation, float(reward), terminated, truncated, info


class WholeGames(gym.Wrapper):
    """After a lost life, this resets the wrappers inside it and plays on.

    The agent thus meets what it met in training: FIRE is pressed for it, and its frame stack is cleared.
    """

    def __init__(self, env: gym.Env, life_wrapper: Any) -> None:
        super().__init__(env)
        self._life_wrapper = life_wrapper
        bare, innermost_wrapper = layers(env)[:2]
        self._keeper = ScoreKeeper(bare)
        innermost_wrapper.env = self._keeper  # type: ignore[attr-defined]

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        if self._life_wrapper is not None:
            self._life_wrapper.was_real_done = True  # or it would go on with the next life, and ignore the seed
        self._keeper.score = 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> Step:
        observation, _, terminated, truncated, info = self.env.step(action)
        if terminated and self._life_wrapper is not None and not self._life_wrapper.was_real_done:
            games_before = self._keeper.games
            observation, info = self.env.reset()
            terminated = self._keeper.games > games_before  # the game ended during the reset
        reward = self._keeper.score
        self._keeper.score = 0.0
        return observation, reward, terminated, truncated, info
