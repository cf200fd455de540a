"""The bounded table in which traces, compilations and generated code are kept.

Dropping an entry is always safe. Loaded code is unloaded only once nothing refers to it and its launches have ended,
and a CUDA graph refers to the code that it has captured: see `devices.Module`.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

_lock = threading.RLock()


class Table(dict[Key, Value]):
    """A dict of at most `size` entries. Any thread may read it as a dict, but changes go through these methods."""

    def __init__(self, size: int) -> None:
        self.size = size

    def add(self, key: Key, value: Value) -> Value:
        """Makes `value` the newest entry, and returns it. If the table is full, the oldest entry is dropped."""
        with _lock:
            self.pop(key, None)
            self[key] = value
            if len(self) > self.size:
                del self[next(iter(self))]
        return value

    def obtain(self, key: Key, make: Callable[[], Value]) -> Value:
        """Returns the entry for `key`, from `make` if there is none. It becomes the newest."""
        with _lock:
            if key in self:
                return self.add(key, self[key])
        return self.add(key, make())
