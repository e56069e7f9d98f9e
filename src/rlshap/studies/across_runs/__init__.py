"""Studies that set several agents side by side."""
