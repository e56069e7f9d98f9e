"""Names for an environment's features and actions: from its MuJoCo model, or from a small table."""

import re
from dataclasses import replace
from typing import Any

import gymnasium as gym

from rlshap.spaces.layout import Layout, lagged

LANDER = "x, y, vx, vy, angle, angular velocity, left leg contact, right leg contact"
LEGS = [f"{part} {leg}" for leg in (1, 2) for part in ("θ hip", "ω hip", "θ knee", "ω knee", "contact")]
WALKER = ", ".join(["θ hull, ω hull, vx, vy", *LEGS, *(f"lidar {ray}" for ray in range(10))])
# By class name: the features, then the possible sets of outputs.
TABLE = {
    "CartPoleEnv": ("cart position, cart velocity, pole angle, pole angular velocity", "push left, push right"),
    "PendulumEnv": ("cos θ, sin θ, ω", "torque"),
    "MountainCarEnv": ("position, velocity", "push left, coast, push right"),
    "Continuous_MountainCarEnv": ("position, velocity", "force"),
    "AcrobotEnv": ("cos θ1, sin θ1, cos θ2, sin θ2, ω1, ω2", "negative torque, no torque, positive torque"),
    "LunarLander": (LANDER, "main engine, side engines", "nothing, left engine, main engine, right engine"),
    "BipedalWalker": (WALKER, "hip 1, knee 1, hip 2, knee 2"),
}
QPOS_THEN_QVEL = {"AntEnv", "HalfCheetahEnv", "HopperEnv", "HumanoidEnv", "HumanoidStandupEnv", "SwimmerEnv"}
QPOS_THEN_QVEL |= {"Walker2dEnv", "InvertedPendulumEnv"}
STACKS = {"FrameStack", "FrameStackObservation"}


def describe(env: gym.Env, outputs: int) -> tuple[Layout, tuple[str, ...] | None]:
    """The environment's layout with the best names to be had, and its outputs' names if they are known."""
    core = env.unwrapped
    kind = type(core).__name__ if type(core).__module__.startswith("gymnasium.") else ""
    choices = [tuple(entry.split(", ")) for entry in TABLE.get(kind, ())[1:]]
    if hasattr(getattr(core, "model", None), "actuator_trnid"):
        choices.append(_actuators(core.model))  # type: ignore[attr-defined]
    fitting = (names for names in choices if len(set(names)) == len(names) == outputs)
    return _layout(env, kind), next(fitting, None)


def _layout(env: Any, kind: str) -> Layout:
    """Follows the wrappers outwards from the bare environment, carrying its names along."""
    layout = Layout.of_space(env.observation_space)
    if not isinstance(env, gym.Wrapper):
        names, joints = (
            _robot(env, layout.width) if kind in QPOS_THEN_QVEL else (TABLE.get(kind, ("",))[0].split(", "), None)
        )
        known = bool(kind) and all(names) and len(set(names)) == len(names) == layout.width
        return replace(layout, names=tuple(names), joints=joints, named=True) if known else layout
    if any(part.image for part in layout.parts):
        return layout
    wrapper, inside = type(env).__name__, env.env
    if wrapper in ("TimeFeatureWrapper", "HistoryWrapper"):  # these overwrite the space of what they wrap
        inside = getattr(inside, "env", inside)
    inner = _layout(inside, kind)
    if wrapper in STACKS and len(layout.parts) == 1 and (inner.is_flat or wrapper != "FrameStack"):
        return replace(layout.stacked(layout.width // inner.width, "time", inner.names), named=inner.named)
    if wrapper == "HistoryWrapper" and inner.width < layout.width:
        history = env.horizon  # type: ignore[attr-defined]
        actions = [f"a{index}" for index in range(layout.width // history - inner.width)]
        cells = [(name, lag) for lag in reversed(range(history)) for name in inner.names]
        cells += [(name, lag + 1) for lag in reversed(range(history)) for name in actions]
        return replace(layout, names=tuple(lagged(*cell) for cell in cells), sensors=tuple(name for name, _ in cells))
    if wrapper in ("TimeFeatureWrapper", "TimeAwareObservation") and inner.is_flat and layout.width == inner.width + 1:
        clock = "time left" if wrapper == "TimeFeatureWrapper" else "time"
        joints = inner.joints and (*inner.joints, clock)
        return replace(layout, names=(*inner.names, clock), joints=joints, named=inner.named)
    # A stranger's observation wrapper may reorder the inputs; a wrong name is worse than none.
    ours = type(env).__module__.startswith(("gymnasium.", "rlshap.", "rl_zoo3.", "stable_baselines3.", "sb3_contrib."))
    reorders = wrapper == "TransformObservation" or (isinstance(env, gym.ObservationWrapper) and not ours)
    flattened = wrapper == "FlattenObservation" and layout.width == inner.width
    return replace(inner, parts=layout.parts) if flattened or (layout.parts == inner.parts and not reorders) else layout


def _joint(model: Any, index: int) -> str:
    name = re.sub(r"_(joint|rot)$", "", model.joint(index).name).replace("_", " ")
    return name or f"joint {index}"


def _actuators(model: Any) -> tuple[str, ...]:
    on_joint = model.actuator_trntype == 0
    return tuple(
        _joint(model, int(model.actuator_trnid[i, 0])) if on_joint[i] else model.actuator(i).name or f"a{i}"
        for i in range(model.nu)
    )


def _robot(env: Any, width: int) -> tuple[list[str], tuple[str, ...]]:
    """Gymnasium's locomotion robots observe qpos without the leading position, qvel, then body quantities."""
    model, positions, velocities = env.model, [], []
    for index in range(model.njnt):
        body, joint = model.body(int(model.jnt_bodyid[index])).name, _joint(model, index)
        root = joint.startswith(("root", "free", "slider"))
        owner, axis = body if root else joint, "xyz"[int(abs(model.jnt_axis[index]).argmax())]
        if model.jnt_type[index] == 0:
            kinds = ["x", "y", "z", "qw", "qx", "qy", "qz"], ["vx", "vy", "vz", "ωx", "ωy", "ωz"]
        else:
            kinds = ([axis], [f"v{axis}"]) if model.jnt_type[index] == 2 else (["θ"], ["ω"])
        positions += [(f"{kind} {owner}", owner) for kind in kinds[0]]
        velocities += [(f"{kind} {owner}", owner) for kind in kinds[1]]
    hidden = getattr(env, "_exclude_current_positions_from_observation", "Standup" in type(env).__name__)
    skipped = hidden * (1 if type(env).__name__ in ("HopperEnv", "Walker2dEnv", "HalfCheetahEnv") else 2)
    cells = positions[skipped:] + velocities
    if width > len(cells):
        cells += _body_quantities(env, width - len(cells))
    return [name for name, _ in cells], tuple(owner for _, owner in cells)


def _body_quantities(env: Any, count: int) -> list[tuple[str, str]]:
    model, trimmed = env.model, hasattr(env, "observation_structure")  # v5 leaves out the world and the root
    bodies = [model.body(i).name.replace("_", " ") or f"body {i}" for i in range(trimmed, model.nbody)]
    dofs = [(_joint(model, int(model.dof_jntid[i])), i) for i in range(6 * trimmed, model.nv)]

    def each(quantity: str, size: int) -> list[tuple[str, str]]:
        return [(f"{quantity} {body}[{index}]", body) for body in bodies for index in range(size)]

    forces = [(f"force {joint}" + f"[{dof}]" * (dof < 6), joint) for joint, dof in dofs]
    options = [each("contact", 6), each("inertia", 10) + each("velocity", 6) + forces + each("contact", 6)]
    return next((cells for cells in options if len(cells) == count), [(f"x{i}", f"x{i}") for i in range(count)])
