"""redsched compiles fused reductions into NVIDIA Hopper kernels that read memory once.

Names are imported on first use, so that `redsched.runtime` can be used without loading MLIR.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from redsched.api import *  # noqa: F403

_SUBMODULES = (
    "api",
    "cache",
    "compiler",
    "dtypes",
    "errors",
    "examples",
    "explanation",
    "accuracy",
    "inputs",
    "kernel",
    "passes",
    "plan",
    "reference",
    "resources",
    "runtime",
    "tools",
    "torch",
    "tuning",
)


def __getattr__(name: str) -> Any:
    # `from redsched import cache` asks here first, possibly while `api` is itself being imported.
    if name not in _SUBMODULES and (name == "__all__" or not name.startswith("_")):
        api = import_module("redsched.api")
        if name == "__all__" or name in api.__all__:
            globals()[name] = getattr(api, name)
            return globals()[name]
    raise AttributeError(f"module 'redsched' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted(import_module("redsched.api").__all__)
