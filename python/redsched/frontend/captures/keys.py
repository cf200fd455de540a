"""Telling whether two compiled-in values are interchangeable."""

from __future__ import annotations

import contextlib
import decimal
import functools
import operator
import struct
import types
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from redsched.frontend.captures import libraries
from redsched.runtime.table import Table

MISSING = object()  # stands for an attribute, item or variable that has no value
_EXACT = frozenset({type(None), bool, int, str, bytes})
_NUMBERS = (float, complex, np.number, np.bool_, decimal.Decimal)

# The objects that were lately keyed by their fields, by id, each with its key.
_keyed_by_fields = Table[int, tuple[Any, Hashable]](256)


class _Identity:
    """A key that equals only another for the same object, which it keeps alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def freeze(value: Any) -> Hashable:
    """Returns the key of a static argument. 1, 1.0 and True differ, as do 0.0 and -0.0.

    Containers, functions and objects that define equality are keyed by what they hold, so that equal ones share a
    trace. Any other object is keyed by its identity, and the trace's Watch covers what it holds.
    """
    return _freeze(value, ())


def _freeze(value: Any, parents: tuple[int, ...]) -> Hashable:
    kind: Any = type(value)
    if kind in _EXACT:
        return kind, value
    if kind is float:
        return kind, struct.pack("d", value)
    if id(value) in parents:
        return parents.index(id(value))

    def all_of(*parts: Any) -> Hashable:
        return kind, *(_freeze(part, (*parents, id(value))) for part in parts)

    if kind in (tuple, list, set, frozenset):
        return all_of(*value)
    if kind is dict:
        return all_of(*value, *value.values())
    if kind is slice:
        return all_of(value.start, value.stop, value.step)
    if kind is types.FunctionType and not libraries.is_ours(value.__module__):
        cells = map(cell_value, value.__closure__ or ())
        parts = all_of(value.__defaults__, value.__kwdefaults__, vars(value), *cells)
        return _Identity(value.__code__), _Identity(value.__globals__), parts
    if kind is types.MethodType:
        return all_of(value.__func__, value.__self__)
    if kind is functools.partial:
        return all_of(value.func, value.args, value.keywords, vars(value))
    if kind is np.ndarray and not value.dtype.hasobject:
        return kind, value.dtype, value.shape, value.tobytes()
    if isinstance(value, _NUMBERS):
        return kind, repr(value)
    if isinstance(value, tuple | list | dict):
        contents = dict(value) if isinstance(value, dict) else list(value)
        return all_of(contents, _fields(value), getattr(value, "default_factory", None))
    if kind.__eq__ is object.__eq__ or libraries.is_tensor(value):
        return _Identity(value)
    if kind is types.SimpleNamespace or (isinstance(kind.__eq__, types.FunctionType) and _fields(value)):
        return _until_changed(value, all_of(_fields(value)))
    try:
        hash(value)
    except (TypeError, ValueError):
        return _Identity(value)
    return kind, value


def _fields(value: Any) -> dict[str, Any]:
    return dict(getattr(value, "__dict__", {})) | slot_values(value)


def _until_changed(value: Any, key: Hashable) -> Hashable:
    """Returns `key`, or the object's identity once it has changed in place, so a counter in it makes no more keys."""
    if _keyed_by_fields.obtain(id(value), lambda: (value, key))[1] != key:
        key = _Identity(value)
        _keyed_by_fields.add(id(value), (value, key))
    return key


def slot_values(value: Any) -> dict[str, Any]:
    """Returns the values in an object's `__slots__`, by name."""
    owners = [owner for owner in type(value).__mro__ if "__slots__" in vars(owner)]
    members = (item for owner in owners for item in vars(owner).items())
    return {name: described_value(slot, value) for name, slot in members if type(slot) is types.MemberDescriptorType}


def described_value(descriptor: Any, holder: Any) -> Any:
    """Returns what a descriptor that is written in C gives for an object, or MISSING."""
    with contextlib.suppress(Exception):
        return descriptor.__get__(holder)
    return MISSING


def cell_value(cell: types.CellType) -> Any:
    """Returns the value of a closure variable, or MISSING."""
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def same(new: Any, old: Any) -> bool:
    """Returns whether two values are one object, or are immutable and cannot be told apart."""
    if new is old:
        return True
    kind = type(old)
    if type(new) is not kind:
        return False
    if kind in _EXACT or kind is range or libraries.is_value_type(kind):
        return bool(new == old)
    if isinstance(old, tuple):
        return not hasattr(old, "__dict__") and same_items(new, old)
    return isinstance(old, _NUMBERS) and freeze(new) == freeze(old)


def same_items(new: Collection[Any], old: Collection[Any]) -> bool:
    """Returns whether two collections have the same items in the same order."""
    return len(new) == len(old) and (all(map(operator.is_, new, old)) or all(map(same, new, old)))
