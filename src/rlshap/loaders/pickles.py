"""Reading the pickles of SB3 and VecNormalize without running anything that they name."""

import builtins
import collections
import functools
import io
import pickle
import sys
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from rlshap.errors import RlshapError, untrusted

HARMLESS = {("collections", "OrderedDict"): collections.OrderedDict, ("builtins", "set"): builtins.set}
NETWORK_MODULES = ("torch.nn.modules.", "stable_baselines3.", "sb3_contrib.")


class Stub:
    """Stands for any class or function that a pickle names, and only records what it is given."""

    origin: ClassVar[tuple[str, str]] = ("", "")  # the module and the name
    args: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Stub:
        self = super().__new__(cls)
        self.args = args
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Stub:
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        pass

    def append(self, item: Any) -> None:
        self.args += (item,)


class _DtypeStub(Stub):
    def real(self) -> np.dtype:
        dtype = np.dtype(str(self.args[0]))
        if dtype.kind not in "biufSU":
            raise ValueError(f"it holds an array of {dtype}")
        return dtype.newbyteorder(self.state[1])


class _ArrayStub(Stub):
    """It is rebuilt from its bytes, because NumPy's own unpickling trusts the sizes and types that it is told."""

    def real(self) -> Any:
        if self.origin[1] == "scalar":
            dtype, data = self.args
            return np.frombuffer(data, dtype.real())[0]
        if self.origin[1] == "_frombuffer":
            data, dtype, shape, order, *axis_order = self.args
            flat = np.frombuffer(data, dtype.real())
            if order == "K" and axis_order:  # a transposed array: `shape` is in the order of its memory
                return flat.reshape(shape).transpose(axis_order[0]).copy()
            return flat.reshape(shape, order=order).copy()
        _, shape, dtype, fortran_order, data = self.state
        return np.frombuffer(data, dtype.real()).reshape(shape, order="F" if fortran_order else "C").copy()


def stub_class(module: str, name: str) -> type[Stub]:
    base: type[Stub] = Stub
    if module.partition(".")[0] == "numpy":
        if name in ("_reconstruct", "scalar", "_frombuffer"):
            base = _ArrayStub
        elif name == "dtype":
            base = _DtypeStub
    return type(name, (base,), {"origin": (module, name)})


class StubUnpickler(pickle._Unpickler):  # the Python one, because the C one allocates whatever a damaged file asks for
    def find_class(self, module: str, name: str) -> Any:
        return HARMLESS.get((module, name)) or stub_class(module, name)


def read_stubs(data: bytes) -> Any:
    """The pickled value, with a Stub in place of every object that would take code to make."""
    try:
        return StubUnpickler(io.BytesIO(data)).load()
    except MemoryError:
        raise
    except Exception as error:
        raise pickle.UnpicklingError(str(error)) from error


def with_arrays(value: Any) -> Any:
    """The value with real arrays in place of their stubs, through dicts, lists and tuples."""
    if isinstance(value, _ArrayStub | _DtypeStub):
        return value.real()
    if isinstance(value, dict):
        return {key: with_arrays(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(with_arrays, value))
    return value


def revive_space(stub: Stub) -> spaces.Space:
    """The Gymnasium space that a pickled gym or Gymnasium space describes."""
    kind = stub.origin[1]
    if kind == "Dict":  # a list keeps the saved order, in which the network concatenates its inputs
        return spaces.Dict([(key, revive_space(inner)) for key, inner in stub.state["spaces"].items()])
    state = with_arrays(stub.state)
    if kind == "Box":
        return spaces.Box(state["low"], state["high"], dtype=state["low"].dtype)
    if kind == "Discrete":
        return spaces.Discrete(int(state["n"]), start=int(state.get("start", 0)))
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(state["nvec"], start=state.get("start"))
    if kind == "MultiBinary":
        return spaces.MultiBinary(state["n"])
    raise needs_code(stub)


def revive(value: Any) -> Any:
    """A policy class or its keyword arguments. Only the layers and the policies of torch and SB3 become real."""
    if isinstance(value, dict):
        return {key: revive(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(revive, value))
    if isinstance(value, _ArrayStub):
        return value.real()
    if isinstance(value, Stub) and value.origin == ("functools", "partial"):
        function, args, kwargs, _ = value.state
        return functools.partial(revive(function), *revive(args), **revive(kwargs or {}))
    if isinstance(value, type) and issubclass(value, Stub):
        return _network_class(value)
    if isinstance(value, Stub):
        raise needs_code(value)
    return value


def _network_class(stub: type[Stub]) -> type:
    """It is looked up among the modules that are imported already, so that no file decides what is imported."""
    import sb3_contrib  # noqa: F401
    from torch import nn

    module, name = stub.origin
    if module.startswith(NETWORK_MODULES) and module in sys.modules:
        found = vars(sys.modules[module]).get(name)
        package = module.partition(".")[0]
        if isinstance(found, type) and issubclass(found, nn.Module) and found.__module__.startswith(package):
            return found
    raise needs_code(stub)


def needs_code(stub: Stub | type[Stub]) -> RlshapError:
    module, name = stub.origin
    if module.startswith("cloudpickle"):  # a class or a lambda of the training script, pickled by value
        names = [argument for argument in stub.args if isinstance(argument, str)]
        return untrusted(f"__main__.{names[0] if names else '<lambda>'}")
    return untrusted(f"{module}.{name}")
