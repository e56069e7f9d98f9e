"""Briefly trained SB3 agents, and the files that RL Zoo writes beside them."""

import stable_baselines3 as sb3
import yaml
from stable_baselines3.common.vec_env import DummyVecEnv

ON_POLICY = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}
OFF_POLICY = {"buffer_size": 100, "learning_starts": 20, "batch_size": 8}


def trained(env, kind=sb3.PPO, policy="MlpPolicy", steps=32, **options):
    if callable(env):
        env = DummyVecEnv([env])
    defaults = ON_POLICY if kind is sb3.PPO else OFF_POLICY
    return kind(policy, env, **{"seed": 0, "device": "cpu"} | defaults | options).learn(steps)


def zoo_folder(folder, model, env, config=None, env_kwargs=None):
    """The layout of the Zoo's uploads."""
    folder.mkdir(exist_ok=True)
    model.save(folder / "model.zip")
    (folder / "args.yml").write_text(yaml.dump({"env": env, "env_kwargs": env_kwargs}))
    (folder / "config.yml").write_text(yaml.dump({"n_timesteps": 32} | (config or {})))
    return folder
