"""Knowing a call on GPU arrays again: by a key, or more quickly by comparing it with the one before."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from typing import Any

from redsched.dtypes import DType
from redsched.runtime.arrays import CUPY, PYTORCH, kind_of
from redsched.runtime.layout import ALIGN

_CONSTANTS = frozenset((int, bool, str, type(None), DType, type))
_tensor_types: set[type] = set()  # PyTorch's Tensor and Parameter, once it is in use

# Takes a call's words and its out=. Gives the results, or None where the call must take the long way after all.
Shortcut = Callable[[list[Any], Any], Any]
# The same, from the args and kwargs of a call without out=.
Repeat = Callable[[tuple[Any, ...], dict[str, Any]], Any]


def describe(args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> tuple[Hashable, list[Any]]:
    """A call's key, or None if it can have no shortcut; and a word for each value: its address, or itself."""
    key: list[Any] = [len(args), *kwargs]
    words = []
    values = args
    if kwargs or out is not None:
        key.append(isinstance(out, tuple | list))
        values = in_order(args, kwargs, out)
    for value in values:
        cls = type(value)
        if cls in _tensor_types:
            try:
                word = value.data_ptr()
                key += value.dtype, value.shape, value.stride(), value.get_device(), word % ALIGN, value.is_neg()
            except RuntimeError:  # it is sparse, or has no memory
                return None, []
        elif cls is float:
            word = value
            key.append(float if value else str(value).encode())
        elif cls in _CONSTANTS:
            word = None
            key += cls, value
        elif kind_of(value) is CUPY:
            word = value.data.ptr
            key += value.dtype, value.shape, value.strides, value.data.device_id, word % ALIGN
        elif _is_constant(value):
            word = None
            key.append((repr(value),))
        elif not _tensor_types and kind_of(value) is PYTORCH:
            _tensor_types.update((sys.modules["torch"].Tensor, sys.modules["torch"].nn.Parameter))
            return describe(args, kwargs, out)
        else:
            return None, []
        words.append(word)
    return tuple(key), words


def in_order(args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> tuple[Any, ...]:
    return *args, *kwargs.values(), *(() if out is None else out if isinstance(out, tuple | list) else (out,))


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(type(each) in _CONSTANTS or _is_constant(each) for each in value)
    return type(value).__name__ == "dtype" and type(value).__module__ == "torch"


def repeater(
    args: tuple[Any, ...], kwargs: dict[str, Any], shortcut: Shortcut, holds: Callable[[], bool] | None = None
) -> Repeat | None:
    """Takes `shortcut` for calls that have this one's key, if `holds()`. It may fail to know one of them.

    PyTorch can compare tensors with earlier ones in a fifth of the time that it takes to read their attributes.
    """
    values = in_order(args, kwargs, None)
    tensors = {f"v{position}": value for position, value in enumerate(values) if type(value) in _tensor_types}
    if not tensors or any(kind_of(value) is CUPY for value in values):
        return None
    try:  # what Dynamo's own guards use
        guards = sys.modules["torch"]._C._dynamo.guards.TensorGuards
        same = guards(*tensors.values(), dynamic_dims_sizes=None, dynamic_dims_strides=None).check
    except (AttributeError, TypeError):
        return None
    scope: dict[str, Any] = {"same": same, "holds": holds, "shortcut": shortcut, "names": list(kwargs)}
    tests, words = [f"same({', '.join(tensors)})"], []
    for position, value in enumerate(values):
        name = f"v{position}"
        if name in tensors:
            tests.append(f"({name} := {name}.data_ptr()) % {ALIGN} == {value.data_ptr() % ALIGN}")
        elif type(value) is float and value:
            tests.append(f"type({name}) is float and {name}")
        else:
            scope[f"k{position}"] = value
            tests.append(f"{name} is k{position}")
        words.append(name)
    lines = [
        "def repeat(args, kwargs):",
        f"if len(args) != {len(args)} or {'[*kwargs] != names' if kwargs else 'kwargs'}: return None",
        f"{', '.join(words)}, = {'*args, *kwargs.values()' if kwargs else 'args'}",
        f"try: is_same = {' and '.join(tests)}",
        "except RuntimeError: return None",  # a tensor that has no memory
        f"if is_same{' and holds()' if holds else ''}: return shortcut([{', '.join(words)}], None)",
    ]
    exec("\n ".join(lines), scope)
    repeat: Repeat = scope["repeat"]
    return repeat
