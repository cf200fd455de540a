"""The values that a fusion reads from outside its arguments. A kernel has them compiled in, so they key it."""

from __future__ import annotations

import dis
import types
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numpy as np

_MISSING = object()


def snapshot(function: Callable[..., Any]) -> Hashable:
    """Its globals and closure as they are now, through attribute chains, containers and the functions it names."""
    return _freeze(function, set())


def freeze(value: Any) -> Hashable:
    """A key that differs whenever a compiled-in argument does. 1, 1.0 and True differ, as do 0.0 and -0.0."""
    return _freeze(value, set())


def _freeze(value: Any, seen: set[int]) -> Any:
    if value is None or isinstance(value, int | str):
        return type(value), value
    if isinstance(value, float | np.generic):
        return repr(value)
    value = getattr(value, "__wrapped__", value) if callable(value) else value
    if id(value) in seen:
        return None
    if isinstance(value, types.FunctionType):
        if (value.__module__ or "").startswith("redsched."):
            return value
        seen.add(id(value))
        return value.__code__, _freeze(value.__defaults__, seen), *(_freeze(each, seen) for each in _reads(value))
    if isinstance(value, tuple | list | dict):
        items = value.items() if isinstance(value, dict) else value
        return type(value), *(_freeze(item, seen | {id(value)}) for item in items)
    return value if isinstance(value, Hashable) else (type(value), repr(value))


def _reads(function: types.FunctionType) -> list[Any]:
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or ()))
    values = []
    for is_global, name, *attributes in _chains(code):
        if is_global:
            value = function.__globals__.get(name, _MISSING)
        else:
            try:
                value = cells[name].cell_contents
            except (KeyError, ValueError):  # a nested function's own cell, or one that is not filled yet
                continue
        for attribute in attributes:
            if isinstance(value, dict | list) or (found := getattr(value, attribute, _MISSING)) is _MISSING:
                break
            value = found
        values.append(value)
    return values


@cache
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
