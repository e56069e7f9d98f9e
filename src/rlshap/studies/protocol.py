"""Whether a study follows rlshap's defaults, or the paper to the letter."""

from typing import Literal, get_args

Protocol = Literal["default", "paper"]
PROTOCOLS = get_args(Protocol)
