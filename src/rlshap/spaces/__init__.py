"""Observations and actions: their layout as flat rows, their names, and groups of inputs."""
