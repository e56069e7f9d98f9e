"""Designs and estimators for Shapley values. Knows nothing of RL, files or xarray."""
