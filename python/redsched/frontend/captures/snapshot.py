"""The values that a fusion reads from outside its arguments. A kernel has them compiled in, so they key it."""

from __future__ import annotations

import dis
import enum
import functools
import types
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

_MISSING = object()


class Snapshot:
    """A function's globals and closure as they are now, through attributes, containers and the functions it names."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._reads: dict[tuple[int, str], tuple[Callable[..., Any], Any, str, Any]] = {}
        self._is_mutable = False  # whether something may change while staying the same object
        self.key = self._freeze(function, set())
        self._probes = list(self._reads.values())
        self.is_constant = not (self._probes or self._is_mutable)

    def holds(self) -> bool:
        """Whether they are still the same. It may say no when one has been replaced by its equal."""
        for read, holder, name, value in self._probes:
            if read(holder, name, _MISSING) is not value:
                return False
        return not self._is_mutable or Snapshot(self._function).key == self.key

    def _read(self, read: Callable[..., Any], holder: Any, name: str) -> Any:
        value = read(holder, name, _MISSING)
        if not (isinstance(holder, types.ModuleType) and _is_ours(holder.__name__)):
            self._reads[id(holder), name] = read, holder, name, value
        return value

    def _freeze(self, value: Any, seen: set[int]) -> Any:
        if value is None or isinstance(value, int | str):
            return type(value), value
        if isinstance(value, float | np.generic):
            return repr(value)
        value = getattr(value, "__wrapped__", value) if callable(value) else value
        if id(value) in seen:
            return None
        if isinstance(value, types.FunctionType):
            if _is_ours(value.__module__ or ""):
                return value
            seen.add(id(value))
            defaults = value.__defaults__, *(value.__kwdefaults__ or {}).items()
            return value.__code__, *(self._freeze(each, seen) for each in (defaults, *self._outside_values(value)))
        if isinstance(value, functools.partial):
            return self._freeze((value.func, value.args, tuple(value.keywords.items())), seen | {id(value)})
        if isinstance(value, types.MethodType):
            return self._freeze((value.__func__, value.__self__), seen)
        if isinstance(value, tuple | list | dict):
            self._is_mutable |= not isinstance(value, tuple)
            items = value.items() if isinstance(value, dict) else value
            return type(value), *(self._freeze(item, seen | {id(value)}) for item in items)
        if isinstance(value, np.ndarray):
            self._is_mutable = True
            return str(value.dtype), value.shape, value.tobytes()
        is_opaque = isinstance(value, types.ModuleType | type | enum.Enum) or _is_ours(type(value).__module__)
        if not is_opaque and isinstance(fields := getattr(value, "__dict__", None), dict):
            # An object that is handed on whole, such as a configuration: any of its plain fields may be read.
            self._is_mutable = True
            plain = [item for item in fields.items() if isinstance(item[1], int | float | str | np.generic | None)]
            return value if isinstance(value, Hashable) else (type(value), repr(value)), self._freeze(plain, seen)
        self._is_mutable |= not isinstance(value, Hashable)
        return value if isinstance(value, Hashable) else (type(value), repr(value))

    def _outside_values(self, function: types.FunctionType) -> list[Any]:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        values = []
        for is_global, name, *attributes in _chains(code):
            if is_global:
                value = self._read(dict.get, function.__globals__, name)
            elif name in cells:
                value = self._read(_contents, cells[name], name)
            else:  # a nested function's own cell
                continue
            for attribute in attributes:
                if isinstance(value, dict | list) or (found := self._read(getattr, value, attribute)) is _MISSING:
                    break
                value = found
            values.append(value)
        return values


def freeze(value: Any) -> Hashable:
    """A key that differs whenever a compiled-in argument does. 1, 1.0 and True differ, as do 0.0 and -0.0."""
    key: Hashable = Snapshot(value).key
    return key


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "redsched" and ".examples" not in module


def _contents(cell: types.CellType, name: str, default: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it is not filled yet
        return default


@functools.cache
def _chains(code: types.CodeType) -> tuple[tuple[Any, ...], ...]:
    """Each outside name that the code loads, with the attributes that it then takes: (is_global, name, ...)."""
    chains: list[tuple[Any, ...]] = []
    extending = False
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            chains.append((instruction.opname == "LOAD_GLOBAL", instruction.argval))
            extending = True
        elif extending and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chains[-1] += (instruction.argval,)
        else:
            extending = False
    for constant in code.co_consts:
        chains += _chains(constant) if isinstance(constant, types.CodeType) else ()
    return tuple(dict.fromkeys(chains))
