"""Checkpoints of Stable-Baselines3 and sb3-contrib, with the files that RL Zoo puts beside them."""
