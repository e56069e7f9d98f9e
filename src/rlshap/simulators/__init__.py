"""Environments behind one interface that resets and steps a batch of episodes."""
