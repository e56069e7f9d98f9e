"""The run folder: atomic writes, the format version, resuming."""
