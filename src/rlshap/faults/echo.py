"""Inputs that repeat the agent's last action.

On a robot the controller fills these in from its own output, so a fault of the actuators does not change them. A
simulator fills them in from the action that it is given, which is the faulty one. That has to be undone.
"""

import re
from dataclasses import dataclass

import numpy as np

from rlshap.spaces.groups import Groups
from rlshap.spaces.layout import Layout

ACTION_NAME = re.compile(r"action|(\b|_)act(\b|_)|^a\d+ t-1$", re.IGNORECASE)
MOST_COMPARED_STEPS = 200


@dataclass(frozen=True)
class Echo:
    """Each of the `inputs` reads the previous value of its entry of `actions`, times its entry of `scales`."""

    inputs: np.ndarray
    actions: np.ndarray
    scales: np.ndarray

    @classmethod
    def find(cls, layout: Layout, groups: Groups, rows: np.ndarray, taken: np.ndarray) -> Echo | None:
        """Both the name and the data must show it, because a sensor may also measure what an actuator really did.

        `rows` are consecutive observations of one episode, and `taken` has the action for each.
        """
        later_rows = rows[1:MOST_COMPARED_STEPS] / layout.input_scales
        earlier_actions = taken[: len(later_rows)]
        if layout.has_image or len(later_rows) < 2:
            return None
        varying = np.ptp(earlier_actions, axis=0) > 0
        pairs = []
        for column, name in enumerate(layout.names):
            if ACTION_NAME.search(name) or ACTION_NAME.search(groups.names[groups.feature_of_input[column]]):
                matches = np.isclose(later_rows[:, [column]], earlier_actions, atol=1e-6).all(0) & varying
                if matches.any():
                    pairs.append((column, matches.argmax()))
        if not pairs:
            return None
        inputs, actions = np.array(pairs).T
        return cls(inputs, actions, layout.input_scales[inputs])
