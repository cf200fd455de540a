"""The one MLIR context of the process, with the dialect loaded."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from mlir import ir
from mlir.dialects import irdl

from redsched.dialect import definition

_lock = threading.RLock()


@cache
def _create() -> ir.Context:
    # The bindings look for this module each time they meet a `red` op, and do not remember failing to find it.
    sys.modules.setdefault("mlir.dialects.red", definition)
    context = ir.Context(load_on_create_dialects=["arith", "math", "func", "tensor", "scf", "vector", "gpu", "nvvm"])
    # Python passes hold the GIL, so MLIR's worker threads could only wait for it.
    context.enable_multithreading(False)
    with context, ir.Location.unknown():
        irdl.load_dialects(ir.Module.parse(definition.irdl_source()))
    return context


@contextmanager
def mlir_context() -> Iterator[ir.Context]:
    """Enters the context. A context without threading is not thread-safe, so this also takes its lock."""
    with _lock, _create() as context, ir.Location.unknown():
        yield context
