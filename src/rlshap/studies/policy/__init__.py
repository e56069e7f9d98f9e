"""Studies of what the policy computes. They need observations, but no simulator."""
