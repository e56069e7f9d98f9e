"""Ant and Humanoid agents whose contact inputs were always zero in training.

In gym's v2 and v3 of these robots, the 84 contact forces stayed zero under MuJoCo 2.0 and later. An agent that
learned so fails if it is given real forces, although the shapes match.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from gymnasium import spaces

from rlshap.errors import RlshapError
from rlshap.loaders.sb3.checkpoints import Checkpoint
from rlshap.loaders.sb3.normaliser import InputStatistics, last_row
from rlshap.simulators.gym import GymEnvironment
from rlshap.simulators.ids import split_id
from rlshap.spaces.layout import Layout

CONTACT_INPUTS = {"AntEnv": np.arange(27, 111), "HumanoidEnv": np.arange(292, 376)}
NO_INPUTS = np.arange(0)


@dataclass(frozen=True)
class ContactFix:
    """`missing` are inputs of the network that the environment lacks, and `muted` those that it must not see."""

    env: GymEnvironment
    missing: np.ndarray
    muted: np.ndarray
    notes: tuple[str, ...] = ()


def fix_contacts(
    env: GymEnvironment, checkpoint: Checkpoint, network: Layout, statistics: InputStatistics | None, named_env: str
) -> ContactFix:
    """`named_env` is the id that the Zoo's files or the user gave, before a retired one was replaced."""
    unchanged = ContactFix(env, NO_INPUTS, NO_INPUTS)
    with env.inspected() as made:
        contacts = CONTACT_INPUTS.get(type(made.unwrapped).__name__)
        shape = made.observation_space.shape or ()
        is_v5 = hasattr(made.unwrapped, "observation_structure")
    if contacts is None or not network.is_flat or len(shape) != 1 or network.width <= contacts[-1]:
        return unchanged
    env_lacks_contacts = network.width - shape[0] == len(contacts)
    if not env_lacks_contacts and (network.width != shape[0] or is_v5):
        return unchanged

    zero = _were_zero(checkpoint, network, statistics, contacts)
    if zero is None:
        version = split_id(named_env)[1]
        if version is None and env_lacks_contacts:
            raise RlshapError(
                "This agent takes Ant's contact forces, and its checkpoint does not show whether they were zero in "
                "training. If they were, name the environment Ant-v3. If not, pass use_contact_forces=True to it."
            )
        zero = version is not None and version < 4
    if zero:
        notes = (f"{len(contacts)} contact inputs were always zero in training, so they are held at zero.",)
        if env_lacks_contacts:
            return replace(unchanged, missing=contacts, notes=notes)
        return replace(unchanged, muted=contacts, notes=notes)
    if env_lacks_contacts and env.registered_id == "Ant-v4":
        notes = ("The agent was trained with contact forces, so Ant-v4 runs with use_contact_forces=True.",)
        return replace(unchanged, env=replace(env, kwargs={**env.kwargs, "use_contact_forces": True}), notes=notes)
    return unchanged


def _were_zero(
    checkpoint: Checkpoint, network: Layout, statistics: InputStatistics | None, columns: np.ndarray
) -> bool | None:
    """Whether these inputs were zero throughout training, or None if the checkpoint does not show it.

    A stored observation can only prove the opposite: its robot may have been in the air.
    """
    if statistics is not None:
        return not statistics.mean[columns].any()
    for batch in (checkpoint.last_input, checkpoint.last_raw):
        if (row := last_row(network, batch)) is not None and row[columns].any():
            return False
    # The gradient of a first-layer weight is zero whenever its input is, and optimisers keep its mean square.
    for state in checkpoint.optimiser_state().values():
        squares = state.get("exp_avg_sq", state.get("square_avg"))
        if squares is not None and squares.shape[1:] == (network.width,) and squares.any():
            return not squares[:, columns].any()
    return None


def remove_inputs(policy: torch.nn.Module, columns: np.ndarray) -> None:
    """Take inputs that are always zero out of the policy's first layers, which also makes it faster."""
    space: spaces.Box = policy.observation_space  # type: ignore[assignment]
    actions: spaces.Box = policy.action_space  # type: ignore[assignment]
    first_layer_widths = (space.shape[0], space.shape[0] + actions.shape[0])  # of the actor, and of a Q critic
    for layer in policy.modules():
        if isinstance(layer, torch.nn.Linear) and layer.in_features in first_layer_widths:
            kept = layer.weight[:, np.delete(np.arange(layer.in_features), columns)].contiguous()
            layer.weight = torch.nn.Parameter(kept, requires_grad=False)
    low, high = (np.delete(bound, columns) for bound in (space.low, space.high))
    policy.observation_space = spaces.Box(low, high, dtype=low.dtype.type)  # type: ignore[assignment]
