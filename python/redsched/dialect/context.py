"""The one MLIR context of the process, with the dialect loaded.

A context keeps every constant, location and resource that it has ever seen, so from time to time a new one takes its
place. That waits until no IR of the old one is left, since IR of two contexts cannot be mixed.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import irdl

from redsched.dialect import definition, syntax
from redsched.dialect.lowered import values

_LIFETIME = 2**21  # the bytes of text that one context reads
_EACH_USE = 2**14  # what a use counts for, as IR is also built without any text
_CACHES = (values.mlir_type, values.parsed, syntax._read_type)  # all that hold IR


class _Current:
    """The context, and how much use it has had."""

    def __init__(self) -> None:
        # The bindings look for this module each time they meet a `red` op, and do not remember failing to find it.
        sys.modules.setdefault("mlir.dialects.red", definition)
        dialects = ["arith", "math", "func", "tensor", "scf", "vector", "gpu", "nvvm"]
        self.context = ir.Context(load_on_create_dialects=dialects)
        # Python passes hold the GIL, so MLIR's worker threads could only wait for it.
        self.context.enable_multithreading(False)
        with self.context, ir.Location.unknown():
            irdl.load_dialects(ir.Module.parse(definition.irdl_source()))
        self.depth = self.age = 0
        self._references = sys.getrefcount(self.context)

    def has_ir(self) -> bool:
        """Whether any Python object holds IR of this context. Each one that does refers to the context."""
        for cache in _CACHES:
            cache.cache_clear()
        if sys.getrefcount(self.context) > self._references:
            gc.collect()
        return sys.getrefcount(self.context) > self._references


_lock = threading.RLock()
_current: _Current | None = None


@contextmanager
def mlir_context(text_bytes: int = 0) -> Iterator[ir.Context]:
    """Enters the context, to read so much text. One without threading is not thread-safe, so this takes its lock."""
    global _current
    with _lock:
        if _current is not None and not _current.depth and _current.age > _LIFETIME:
            _current.age, _current = 0, _current if _current.has_ir() else None
        current = _current = _current or _Current()
        current.age += text_bytes + _EACH_USE * (not current.depth)
        current.depth += 1
        try:
            with current.context as context, ir.Location.unknown():
                yield context
        finally:
            current.depth -= 1
