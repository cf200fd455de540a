"""Watching what containers, NumPy arrays and other buffers hold."""

from __future__ import annotations

import collections
import mmap
from collections.abc import Callable
from typing import Any

import numpy as np

from redsched.frontend.captures.keys import MISSING
from redsched.frontend.captures.mentions import WRITE, Origin, Path, Use, is_constant
from redsched.frontend.captures.watch import Checks

_MAPPINGS = (collections.OrderedDict, collections.defaultdict, dict)
_SEQUENCES = (list, tuple, collections.deque)
CONTAINERS = (*_MAPPINGS, *_SEQUENCES, set, frozenset)
_WRITERS = frozenset({"append", "appendleft", "extend", "add"})  # methods that tell nothing of what was there
LAYOUT = frozenset({"shape", "dtype", "ndim", "size", "strides", "itemsize", "nbytes", "device"})


def constant_key(path: Path) -> tuple[Any, Path] | None:
    """If a path takes one item by a constant, as `[key]` and `.get(key)` do, returns the key and the path's rest."""
    if path and path[0].kind == "item":
        return path[0].detail, path[1:]
    is_get = len(path) > 1 and path[0] == Use("attribute", "get") and path[1].kind == "call"
    return (path[1].detail[0], path[2:]) if is_get and path[1].detail and is_constant(path[1].detail[0]) else None


def is_buffer(value: Any) -> bool:
    """Returns whether a value lends out its memory, as a bytearray does."""
    try:
        memoryview(value).release()
    except (TypeError, ValueError, BufferError):
        return False
    return True


class ContentChecks:
    """Adds checks on the part of a container that a path reads, and hands what it holds to `reach`."""

    def __init__(self, checks: Checks, reach: Callable[[Any, Path, Origin], None]) -> None:
        self._checks, self._reach = checks, reach
        self._before: dict[int, Any] = {}  # a copy of each container, made when it was first reached
        self._whole: set[int] = set()  # those that are checked in full

    def follow(self, value: Any, path: Path, origin: Origin) -> None:
        """Watches what `path` reads of a container, an array or a buffer."""
        if isinstance(value, CONTAINERS):
            self._follow_container(value, path, origin)
        elif isinstance(value, np.ndarray) and path and path[0].kind == "attribute" and path[0].detail in LAYOUT:
            self._checks.expect(getattr(value, path[0].detail, None), "getattr({}, {}, None)", value, path[0].detail)
        elif self._is_new(value):
            self._checks.require("{}({}) == {}", _memory, value, _memory(value))
            if isinstance(value, np.ndarray) and value.dtype == object:
                self._reach(tuple(value.flat), (), origin)

    def _follow_container(self, value: Any, path: Path, origin: Origin) -> None:
        base: Any = next(kind for kind in CONTAINERS if isinstance(value, kind))
        is_mapping = base in _MAPPINGS
        if id(value) not in self._before:
            self._before[id(value)] = dict(base.items(value)) if is_mapping else tuple(base.__iter__(value))
        before = self._before[id(value)]
        if base is collections.defaultdict:
            self._reach(value.default_factory, (), origin)
        # A subclass may give any method another meaning.
        if path and type(value) in (base, collections.Counter):
            if path[0] == WRITE or (path[0].kind == "attribute" and path[0].detail in _WRITERS):
                return
            if is_mapping and (item := constant_key(path)):
                self._checks.expect_item(before.get(item[0], MISSING), value, item[0])
                self._reach(before.get(item[0]), item[1], origin)
                return
            index = path[0].detail if path[0].kind == "item" and path[1:] != (WRITE,) else None
            if base in _SEQUENCES and type(index) is int and -len(before) <= index < len(before):
                if base is not tuple:
                    self._checks.expect(before[index], "{}[{}]", value, index)
                self._reach(before[index], path[1:], origin)
                return
        if is_mapping and self._is_new(value):
            self._checks.require("same_items({}, {})", base.keys(value), tuple(before))
            self._checks.require("same_items({}, {})", base.values(value), tuple(before.values()))
        elif base not in (tuple, frozenset) and self._is_new(value):
            self._checks.require("same_items(tuple({}({})), {})", base.__iter__, value, before)
        for held in (*before, *before.values()) if is_mapping else before:
            self._reach(held, (), origin)

    def _is_new(self, value: Any) -> bool:
        is_new = id(value) not in self._whole
        self._whole.add(id(value))
        return is_new


def _memory(value: np.ndarray | bytearray | mmap.mmap) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, np.ndarray.tobytes(value)
    return bytes(memoryview(value))
