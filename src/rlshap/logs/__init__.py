"""Logged observations, for agents without a simulator."""
