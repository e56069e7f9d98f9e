"""Seeded episodes, many at a time, with any faults."""
