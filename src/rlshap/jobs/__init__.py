"""Whole jobs: settings → studies → run folder → report."""
