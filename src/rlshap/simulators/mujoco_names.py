"""Names for the inputs and the actions of Gymnasium's MuJoCo robots, read from their model."""

import re
from typing import Any, NamedTuple

# These robots observe qpos, then qvel, then quantities of their bodies. The number says how many leading
# entries of qpos, the position on the floor, they leave out by default.
HIDDEN_POSITIONS = {
    "AntEnv": 2,
    "HalfCheetahEnv": 1,
    "HopperEnv": 1,
    "HumanoidEnv": 2,
    "HumanoidStandupEnv": 2,
    "InvertedPendulumEnv": 0,
    "SwimmerEnv": 2,
    "Walker2dEnv": 1,
}
FREE_JOINT = 0
SLIDE_JOINT = 2
JOINT_TRANSMISSION = 0
FREE_JOINT_DOFS = 6


class Input(NamedTuple):
    name: str
    joint: str


def actuator_names(model: Any) -> tuple[str, ...]:
    names = []
    for index in range(model.nu):
        if model.actuator_trntype[index] == JOINT_TRANSMISSION:
            names.append(_joint_name(model, int(model.actuator_trnid[index, 0])))
        else:
            names.append(model.actuator(index).name or f"a{index}")
    return tuple(names)


def robot_inputs(env: Any, width: int) -> list[Input]:
    model = env.model
    positions = []
    velocities = []
    for index in range(model.njnt):
        joint = _joint_name(model, index)
        if joint.startswith(("root", "free", "slider")):  # it moves the whole robot, so its body names it better
            joint = model.body(int(model.jnt_bodyid[index])).name
        position_symbols, velocity_symbols = _symbols(model, index)
        positions += [Input(f"{symbol} {joint}", joint) for symbol in position_symbols]
        velocities += [Input(f"{symbol} {joint}", joint) for symbol in velocity_symbols]
    if getattr(env, "_exclude_current_positions_from_observation", True):
        positions = positions[HIDDEN_POSITIONS[type(env).__name__] :]
    inputs = positions + velocities
    if width > len(inputs):
        inputs += _body_quantities(env, width - len(inputs))
    return inputs


def _symbols(model: Any, joint: int) -> tuple[list[str], list[str]]:
    """The symbols of a joint's entries in qpos and in qvel."""
    if model.jnt_type[joint] == FREE_JOINT:
        return ["x", "y", "z", "qw", "qx", "qy", "qz"], ["vx", "vy", "vz", "ωx", "ωy", "ωz"]
    if model.jnt_type[joint] == SLIDE_JOINT:
        axis = "xyz"[int(abs(model.jnt_axis[joint]).argmax())]
        return [axis], [f"v{axis}"]
    return ["θ"], ["ω"]


def _joint_name(model: Any, index: int) -> str:
    name = re.sub(r"_(joint|rot)$", "", model.joint(index).name).replace("_", " ")
    return name or f"joint {index}"


def _body_quantities(env: Any, count: int) -> list[Input]:
    """Ant adds contact forces. Humanoid adds inertias, velocities, actuator forces and contact forces."""
    model = env.model
    is_v5 = hasattr(env, "observation_structure")  # v5 leaves out the world body, and the forces on the free joint
    bodies = [model.body(index).name.replace("_", " ") or f"body {index}" for index in range(int(is_v5), model.nbody)]

    def per_body(quantity: str, size: int) -> list[Input]:
        return [Input(f"{quantity} {body}[{index}]", body) for body in bodies for index in range(size)]

    forces = []
    for dof in range(FREE_JOINT_DOFS if is_v5 else 0, model.nv):
        joint = _joint_name(model, int(model.dof_jntid[dof]))
        forces.append(Input(f"force {joint}[{dof}]" if dof < FREE_JOINT_DOFS else f"force {joint}", joint))
    ant = per_body("contact", 6)
    humanoid = per_body("inertia", 10) + per_body("velocity", 6) + forces + per_body("contact", 6)
    for inputs in (ant, humanoid):
        if len(inputs) == count:
            return inputs
    return [Input(f"x{index}", f"x{index}") for index in range(count)]
