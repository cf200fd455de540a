"""redsched compiles fused reductions into NVIDIA Hopper kernels that read memory once.

Names are imported on first use, so that `redsched.runtime` can be used without loading MLIR.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from redsched.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # `from redsched import plan` asks here first, possibly while `api` is itself being imported.
    is_module = name != "ops" and name.isidentifier() and find_spec(f"{__name__}.{name}") is not None
    if name == "__all__" or not (name.startswith("_") or is_module):
        api = import_module("redsched.api")
        if name == "__all__" or name in api.__all__:
            globals()[name] = getattr(api, name)
            return globals()[name]
    raise AttributeError(f"module 'redsched' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted(import_module("redsched.api").__all__)
