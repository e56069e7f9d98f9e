"""Reading the pickles of SB3 and VecNormalize without running anything that they name."""

import builtins
import collections
import functools
import io
import pickle
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from rlshap.errors import RlshapError, untrusted

_REAL = {("collections", "OrderedDict"): collections.OrderedDict, ("builtins", "set"): builtins.set}


class Inert:
    """Stands for any class or function that a pickle names, and only records what it is given."""

    origin: ClassVar[tuple[str, str]] = ("", "")
    args: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *args: Any, **kwargs: Any) -> "Inert":
        self = super().__new__(cls)
        self.args = args
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> "Inert":
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        pass

    def append(self, item: Any) -> None:
        self.args += (item,)


class _Dtype(Inert):
    def real(self) -> np.dtype:
        dtype = np.dtype(str(self.args[0]))
        if dtype.kind not in "biuf":
            raise ValueError(f"an array of {dtype}")
        return dtype.newbyteorder(self.state[1])


class _Array(Inert):
    """Rebuilt from its bytes by `settle`: NumPy's own unpickling trusts the sizes and types it is told."""

    def real(self) -> Any:
        if self.origin[1] == "scalar":
            return np.frombuffer(self.args[1], self.args[0].real())[0]
        if self.origin[1] == "_frombuffer":
            return np.frombuffer(self.args[0], self.args[1].real()).reshape(self.args[2], order=self.args[3]).copy()
        _, shape, dtype, fortran, data = self.state
        return np.frombuffer(data, dtype.real()).reshape(shape, order="F" if fortran else "C").copy()


class _Reader(pickle._Unpickler):  # the Python one: the C one allocates whatever a damaged file asks for
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _REAL:
            return _REAL[module, name]
        numpy = module.partition(".")[0] == "numpy"
        arrays = numpy and name in ("_reconstruct", "scalar", "_frombuffer")
        return type(
            name, (_Array if arrays else _Dtype if numpy and name == "dtype" else Inert,), {"origin": (module, name)}
        )


def read_inert(data: bytes) -> Any:
    return _Reader(io.BytesIO(data)).load()


def settle(value: Any) -> Any:
    """The value with its arrays made real, through dicts and lists."""
    if isinstance(value, _Array | _Dtype):
        return value.real()
    if isinstance(value, dict):
        return {key: settle(item) for key, item in value.items()}
    return type(value)(map(settle, value)) if isinstance(value, list | tuple) else value


def revive_space(stub: Inert) -> spaces.Space:
    """The Gymnasium space that a pickled gym or Gymnasium space describes."""
    kind, state = stub.origin[1], stub.state
    if kind == "Box":
        low, high = settle(state["low"]), settle(state["high"])
        return spaces.Box(low, high, dtype=low.dtype)
    if kind == "Discrete":
        return spaces.Discrete(int(settle(state["n"])), start=int(settle(state.get("start", 0))))
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(settle(state["nvec"]), start=settle(state.get("start")))
    if kind == "MultiBinary":
        return spaces.MultiBinary(settle(state["n"]))
    if kind == "Dict":  # a list keeps the saved order, in which the network concatenates its inputs
        return spaces.Dict([(key, revive_space(inner)) for key, inner in state["spaces"].items()])
    raise needs_code(stub)


def revive(value: Any) -> Any:
    """A policy class or its keyword arguments. Only layers and policies of torch and SB3 come alive."""
    if isinstance(value, dict):
        return {key: revive(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(revive, value))
    if isinstance(value, _Array):
        return value.real()
    if isinstance(value, Inert) and value.origin == ("functools", "partial"):
        function, args, kwargs, _ = value.state
        return functools.partial(revive(function), *revive(args), **revive(kwargs or {}))
    if isinstance(value, type) and issubclass(value, Inert):
        return _known_class(value)
    if isinstance(value, Inert):
        raise needs_code(value)
    return value


def _known_class(stub: type[Inert]) -> type:
    import sys

    import sb3_contrib  # noqa: F401
    from torch import nn

    module, name = stub.origin
    if module.startswith(("torch.nn.modules.", "stable_baselines3.", "sb3_contrib.")):
        found = vars(sys.modules.get(module, builtins)).get(name)
        if (
            isinstance(found, type)
            and issubclass(found, nn.Module)
            and found.__module__.startswith(module.split(".")[0])
        ):
            return found
    raise needs_code(stub)


def needs_code(stub: Inert | type[Inert]) -> RlshapError:
    module, name = stub.origin
    if module.startswith("cloudpickle"):  # pickled by value: a class or lambda of the training script
        named = [arg for arg in stub.args if isinstance(arg, str)]
        module, name = "__main__", named[0] if named else "<lambda>"
    return untrusted(f"{module}.{name}")
