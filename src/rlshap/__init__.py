"""rlshap: Shapley values for reinforcement-learning agents, and how far to trust them.

The public names are listed in __init__.pyi, where editors and mypy find their signatures. Each is imported on first
use, so that `--help`, workers and `open_run` do not wait for torch.
"""

import lazy_loader

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
