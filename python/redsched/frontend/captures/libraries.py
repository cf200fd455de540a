"""What is assumed of code that a trace runs but that is not followed: redsched's own, C code and a few libraries."""

from __future__ import annotations

import io
import pickle
import random
import re
import sys
import types
from typing import Any

import numpy as np

# The results of these modules' Python functions depend only on their arguments, whatever they cache.
_PURE = re.compile(r"(numpy|ml_dtypes|re|enum|typing|abc|random|torch\.overrides|torch\._tensor)(\.|$)")
_LIBRARIES = sys.stdlib_module_names | {"numpy", "ml_dtypes", "torch", "mlir"}
_LOGGING = frozenset({"debug", "info", "warning", "warn", "error", "exception", "critical", "log", "getLogger"})
_REPORTERS = frozenset({"warnings", "_py_warnings", "traceback", "pdb", "bdb"})
_IMPORTERS = frozenset({"importlib._bootstrap", "_frozen_importlib"})

# C functions that read the world outside the process's objects.
_WORLDLY_MODULES = frozenset({"time", "posix", "nt", "_socket", "select", "_posixsubprocess", "resource", "_uuid"})
_WORLDLY_NAMES = frozenset(
    {"open", "input", "fromfile", "start_new_thread", "start_joinable_thread"}
    | {"datetime.now", "datetime.utcnow", "datetime.today", "date.today"}
)
_HARMLESS_NAMES = frozenset({"sleep", "fspath", "_path_normpath", "_path_splitroot_ex", "write"})
_GETTER = re.compile(r"_?(cuda_)?(get|is|has|are)[_A-Z]|get(pid|cwd|recursionlimit)$|cpu_count$")

# C types whose objects never change and compare by value.
_VALUE_TYPES = frozenset({"torch.device", "torch.Size", "torch.finfo", "torch.iinfo"})
# The modules of C types whose methods tell nothing that changes, and methods of any type that only give output.
_STATELESS_MODULES = frozenset({"builtins", "re", "datetime", "decimal", "_struct", "_thread", "numpy", "torch"})
_OUTPUT_METHODS = frozenset({"write", "writelines", "flush", "put", "put_nowait", "__enter__", "__exit__"})


def is_ours(module: Any) -> bool:
    """Returns whether a module, given by name, is part of redsched. The examples count as a user's code."""
    return isinstance(module, str) and module.partition(".")[0] == "redsched" and ".examples" not in module


def is_library(module: str) -> bool:
    """Returns whether a module is one that redsched's own code calls into."""
    return module.partition(".")[0] in _LIBRARIES or module.startswith("namedtuple_")


def is_pure(module: str, code: types.CodeType) -> bool:
    """Returns whether a Python function need not be followed, since `reach` knows all that it reads."""
    return bool(_PURE.match(module)) or (module, code.co_name) == ("torch.nn.modules.module", "__getattr__")


def is_aside(module: str, code: types.CodeType) -> bool:
    """Returns whether a Python function, with all that it calls, has no bearing on the kernel."""
    is_logging = module == "logging" and code.co_name in _LOGGING
    return is_logging or module in _REPORTERS or module in _IMPORTERS or code.co_name == "__del__"


def is_output(function: Any) -> bool:
    """Returns whether a C function only reports something, so that what it calls has no bearing on the kernel."""
    return function.__module__ in ("builtins", "_warnings") and function.__name__ in ("print", "warn", "breakpoint")


def is_getter(function: Any) -> bool:
    """Returns whether a C function gives a setting, as `torch.is_grad_enabled` does, and so may be called again."""
    is_method = hasattr(type(function.__self__), function.__name__)
    is_operator = function.__qualname__.startswith("_VariableFunctions")  # such as `torch.is_complex`
    package = str(function.__module__).partition(".")[0]
    is_setting = bool(_GETTER.match(function.__name__)) and "torch_function" not in function.__name__
    return package in ("torch", "posix", "sys") and is_setting and not (is_method or is_operator)


def is_worldly(function: Any) -> bool:
    """Returns whether a C function reads a clock, a file or the like, or hands work to a thread that is not seen."""
    is_listed = function.__module__ in _WORLDLY_MODULES or function.__qualname__ in _WORLDLY_NAMES
    return is_listed and function.__name__ not in _HARMLESS_NAMES


def may_read_hidden_state(method: Any) -> bool:
    """Returns whether a bound C method may tell of state in its object that `reach` cannot compare."""
    owner, name = method.__self__, method.__name__
    definer = next((kind for kind in type(owner).__mro__ if name in vars(kind)), object)
    return definer.__module__ not in _STATELESS_MODULES and name not in _OUTPUT_METHODS


def is_foreign_method(member: Any, kind: type) -> bool:
    """Returns whether a class's member is a method of a C extension, whose calls the profile hook cannot see."""
    is_compiled = type(member).__name__ in ("instancemethod", "cython_function_or_method", "nb_method")
    return is_compiled and not any(is_library(str(owner.__module__)) for owner in kind.__mro__[:-1])


def is_value_type(kind: type) -> bool:
    """Returns whether the objects of a C type never change, so that equal ones are interchangeable."""
    return issubclass(kind, np.dtype) or f"{kind.__module__}.{kind.__name__}" in _VALUE_TYPES


def is_default_type_reader(value: Any) -> bool:
    """Returns whether a value is `torch.finfo`, which describes PyTorch's default type when it is given none."""
    return value is getattr(sys.modules.get("torch"), "finfo", NotImplemented)


def is_tensor(value: Any) -> bool:
    """Returns whether a value is a PyTorch tensor, without importing PyTorch."""
    return issubclass(type(value), getattr(sys.modules.get("torch"), "Tensor", ()))


def is_torch_module(value: Any) -> bool:
    """Returns whether a value is a `torch.nn.Module`, without importing PyTorch."""
    return issubclass(type(value), getattr(sys.modules.get("torch.nn"), "Module", ()))


def is_stream(value: Any) -> bool:
    """Returns whether a value is an open file or is used like one."""
    return issubclass(type(value), io.IOBase)


def is_input(stream: Any) -> bool:
    """Returns whether a stream is open only for reading, so that handing it on cannot be for output."""
    return not stream.closed and stream.readable() and not stream.writable()


def generator_state(value: Any) -> Any:
    """Returns the state of one of Python's or NumPy's random generators, and None for any other value."""
    kind = type(value)
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return random.Random.getstate(value)
    numpy = sys.modules.get("numpy.random")
    if numpy and issubclass(kind, numpy.Generator | numpy.RandomState | numpy.BitGenerator):
        return pickle.dumps(value)
    return None
