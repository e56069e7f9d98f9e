"""One function per figure. Each takes Datasets, and `ax=` to draw into your own axes.

A figure of one panel returns its Axes, and one of several its Figure. No global style is changed, and
your own rcParams come before rlshap's. With `size=(3.3, 2.3)`, in inches, a figure fits one column of a paper.
"""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that a report's workers need not wait for matplotlib.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("closed_loop", "field", "maps", "margin_plots", "theme", "time")]
