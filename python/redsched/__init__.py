"""redsched compiles fused reductions into NVIDIA Hopper kernels that read memory once.

Names are imported on first use. Those that a deployed kernel needs, such as `load`, do not import MLIR.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from redsched import frameworks

__version__ = "0.2.0"

if TYPE_CHECKING:
    from redsched.api import *  # noqa: F403

_WITHOUT_COMPILER = {
    "errors": ("Error", "ArgumentError", "CompileError", "DeviceError", "InternalError", "SimulationError",
               "TraceError"),
    "dtypes": ("DType", "float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu",
               "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"),
    "plan": ("Launch",),
    "runtime.placement": ("gpu_name",),
    "runtime.transfer": ("to_device",),
    "driver.loading": ("load",),
}  # fmt: skip


def __getattr__(name: str) -> Any:
    for module in (module for module, names in _WITHOUT_COMPILER.items() if name in names):
        globals()[name] = getattr(import_module(f"{__name__}.{module}"), "bool_" if name == "bool" else name)
        return globals()[name]
    # `from redsched import plan` asks here first, possibly while `api` is itself being imported.
    is_module = name != "ops" and name.isidentifier() and find_spec(f"{__name__}.{name}") is not None
    if name == "__all__":
        return __dir__()
    if not (name.startswith("_") or is_module) and name in vars(api := import_module("redsched.api")):
        globals()[name] = getattr(api, name)
        return globals()[name]
    raise AttributeError(f"module 'redsched' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted(name for name in vars(import_module("redsched.api")) if not name.startswith("_"))


def _is_compiling() -> Any:
    return (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling()


def _compiled_calls() -> Any:
    from redsched.torch import compiled_fusions  # Dynamo can trace this statement, but not `import_module`

    return compiled_fusions


def _recorded_calls() -> Any:
    from redsched.torch.fusions import RecordedCalls

    return RecordedCalls


def _holds(kind: type, value: Any) -> Any:
    if type(value) in (list, tuple):  # in this module, `any` and `bool` may be redsched's
        return True in (_holds(kind, each) for each in value)
    return isinstance(value, kind)


def _transformed_call(values: tuple[Any, ...]) -> Any:
    if (core := sys.modules.get("jax.core")) and _holds(core.Tracer, values):
        return import_module("redsched.jax").call
    return None


# The frameworks are registered here, so that a program need import nothing more to use fusions with them.
frameworks.transformed_call = _transformed_call
frameworks.is_compiling = _is_compiling
frameworks.compiled_calls, frameworks.recorded_calls = _compiled_calls, _recorded_calls
