"""Recognising a call on GPU arrays that is like an earlier one, so that it can skip tracing and binding.

A call has a *signature* (its types, devices, alignments and compiled-in values) and *dimensions* (its shapes and
strides). There are three ways to its launches, from the quickest: it is like the last call; its signature and
dimensions have been seen; or its signature has, and a `Specialiser` accepts its dimensions.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Hashable
from functools import partial
from typing import Any

from redsched.dtypes import DType
from redsched.runtime.arrays import CUPY, LOW_ADDRESS, PYTORCH, has_memory
from redsched.runtime.kinds import kind_of
from redsched.runtime.layout import ALIGN
from redsched.runtime.numba_arrays import NUMBA, address_of, ordinal_of
from redsched.runtime.table import Table
from redsched.runtime.writer import as_tuple, define, function_text

_CONSTANTS = frozenset((int, bool, str, type(None), DType, type))
_MOST_SHAPES, _MOST_SIGNATURES, _MOST_SPECIALISERS = 4096, 512, 128
_tensor_types: set[type] = set()  # PyTorch's Tensor and Parameter, once it is in use

# Takes a word for each of a call's values (an array's address, or a number) and its out=. Returns the results, or None
# if the call must take the long way after all.
Shortcut = Callable[[list[Any], Any], Any]
# Takes a call's dimensions and words. Returns a shortcut for those dimensions, or None if its guards refuse them.
Specialiser = Callable[[tuple[Any, ...], list[Any]], Shortcut | None]
# Takes the args and kwargs of a call without out=. Returns the results, or None if it is not like the last call.
Repeat = Callable[[tuple[Any, ...], dict[str, Any]], Any]
# Takes the args and kwargs of a call, and its shortcut. Returns what takes that shortcut for calls just like it.
Repeater = Callable[[tuple[Any, ...], dict[str, Any], Shortcut], Repeat]
# The positions and keywords whose ints are run-time scalars.
Dynamic = Collection[int | str]


class _Signature:
    """What is known about the calls of one signature."""

    def __init__(self, repeater: Repeater | None) -> None:
        self.repeater = repeater
        self.seen = Table[Hashable, list[Any]](_MOST_SHAPES)  # by dimensions: a shortcut, and later its Repeat
        self.specialisers: list[tuple[bool, Hashable, Specialiser]] = []  # as given to `learn`


class CallCache:
    """The shortcuts of one fusion or kernel."""

    def __init__(self, dynamic: Dynamic = ()) -> None:
        self.dynamic = dynamic
        self.latest: Repeat | None = None  # callers try this themselves, which spares a call
        self._signatures = Table[Hashable, _Signature](_MOST_SIGNATURES)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        """Makes the call by a shortcut and returns its results, or returns None if there is none."""
        signature, dimensions, words = describe(args, kwargs, out, self.dynamic)
        if (known := self._signatures.get(signature)) is None:
            return None
        self.latest = None
        if (seen := known.seen.get(dimensions)) and (results := seen[0](words, out)) is not None:
            if len(seen) == 1:
                seen.append(known.repeater and known.repeater(args, kwargs, seen[0]))
            self.latest = seen[1]
            return results
        for entry in known.specialisers:
            if (shortcut := entry[2](dimensions, words)) and (results := shortcut(words, out)) is not None:
                known.seen.add(dimensions, [shortcut])
                if entry is not known.specialisers[0]:
                    known.specialisers = _with_first(entry, known.specialisers)
                return results
        return None

    def learn(
        self,
        call: tuple[tuple[Any, ...], dict[str, Any], Any],
        identity: Hashable,
        is_general: bool,
        build: Callable[[], Specialiser | None],
    ) -> None:
        """Adds the specialiser that `build` makes, after a call (args, kwargs, out) that took the long way.

        One with the same `identity` is not built again. A general one, which serves a range of widths, is tried only
        after those that have their widths compiled in.
        """
        if (signature := describe(*call, self.dynamic)[0]) is None:
            return
        known = self._signatures.obtain(signature, lambda: _Signature(write_repeater(*call, self.dynamic)))
        if all(entry[1] != identity for entry in known.specialisers) and (specialiser := build()):
            known.specialisers = _with_first((is_general, identity, specialiser), known.specialisers)

    def clear(self) -> None:
        self._signatures, self.latest = Table(_MOST_SIGNATURES), None


def _with_first(entry: tuple[bool, Any, Any], entries: list[Any]) -> list[Any]:
    others = [each for each in entries if each is not entry]
    return sorted([entry, *others[: _MOST_SPECIALISERS - 1]], key=lambda each: each[0])


def describe(
    args: tuple[Any, ...], kwargs: dict[str, Any], out: Any, dynamic: Dynamic = ()
) -> tuple[Hashable, tuple[Any, ...], list[Any]]:
    """Returns a call's signature (None if it can have no shortcut), its dimensions, and a word for each value.

    Arrays that have streams of their own add one last word, which holds those by position.
    """
    signature: list[Any] = [len(args), *kwargs]
    dimensions: list[Any] = []
    words: list[Any] = []
    streams: dict[int, Any] = {}
    values = args
    if kwargs or out is not None:
        signature.append(isinstance(out, tuple | list))
        values = in_order(args, kwargs, out)
    for value in values:
        cls = type(value)
        if cls in _tensor_types:
            try:
                word = value.data_ptr()
                dimensions += value.shape, value.stride()
            except RuntimeError:  # it is sparse, or has no memory
                return None, (), []
            if word < LOW_ADDRESS and not has_memory(value):
                return None, (), []
            signature += value.dtype, value.dim(), value.get_device(), word % ALIGN, value.is_neg(), value.requires_grad
        elif cls is float:
            word = value
            signature.append(float if value else str(value).encode())
        elif cls is int and dynamic and is_dynamic(len(words), args, kwargs, dynamic):
            word = value
            signature.append(...)
        elif cls in _CONSTANTS:
            word = None
            signature += cls, value
        elif (kind := kind_of(value)) is NUMBA:
            word, streams[len(words)] = address_of(value), value.stream
            signature += kind, value.dtype, value.ndim, ordinal_of(word), word % ALIGN
            dimensions += value.shape, value.strides
        elif kind is CUPY:
            word = value.data.ptr
            signature += value.dtype, len(value.shape), value.data.device_id, word % ALIGN
            dimensions += value.shape, value.strides
        elif _is_constant(value):
            word = None
            signature.append((repr(value),))
        elif not _tensor_types and kind is PYTORCH:
            _tensor_types.update((sys.modules["torch"].Tensor, sys.modules["torch"].nn.Parameter))
            return describe(args, kwargs, out, dynamic)
        else:
            return None, (), []
        words.append(word)
    if streams:
        words.append(streams)
    return tuple(signature), tuple(dimensions), words


def in_order(args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> tuple[Any, ...]:
    """Returns a call's values in the order of its words."""
    return *args, *kwargs.values(), *(() if out is None else out if isinstance(out, tuple | list) else (out,))


def is_dynamic(position: int, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic: Dynamic) -> bool:
    """Whether an int at that position of `in_order` is a run-time scalar."""
    if position < len(args):
        return position in dynamic
    return position < len(args) + len(kwargs) and list(kwargs)[position - len(args)] in dynamic


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(type(each) in _CONSTANTS or _is_constant(each) for each in value)
    return type(value).__name__ == "dtype" and type(value).__module__ == "torch"


def write_repeater(args: tuple[Any, ...], kwargs: dict[str, Any], out: Any, dynamic: Dynamic = ()) -> Repeater | None:
    """Returns the repeater for calls with this one's signature, if they are on PyTorch's tensors and have no `out=`.

    PyTorch can compare tensors with earlier ones in a fifth of the time that it takes to read their attributes. A
    repeater's function may fail to recognise a call, but never takes another for one.
    """
    values = {f"v{position}": value for position, value in enumerate(in_order(args, kwargs, None))}
    tensors = {name: value for name, value in values.items() if type(value) in _tensor_types}
    if out is not None or not tensors or any(kind_of(value) in (CUPY, NUMBA) for value in values.values()):
        return None
    try:  # what Dynamo's own guards use
        guards = sys.modules["torch"]._C._dynamo.guards.TensorGuards
        (comparer := partial(guards, dynamic_dims_sizes=None, dynamic_dims_strides=None))(*tensors.values())
    except (AttributeError, TypeError):
        return None
    tests, words, constants = [f"same({', '.join(tensors)})"], [], []
    for position, (name, value) in enumerate(values.items()):
        words.append(f"a{name}" if name in tensors else name)
        if name in tensors:
            tests.append(f"(a{name} := {name}.data_ptr()) % {ALIGN} == {value.data_ptr() % ALIGN}")
            tests.append(f"(a{name} >= {LOW_ADDRESS} or has_memory({name}))")
        elif type(value) is int and is_dynamic(position, args, kwargs, dynamic):
            tests.append(f"type({name}) is int")
        elif type(value) is float and value:
            tests.append(f"type({name}) is float and {name}")
        else:
            constants.append(f"k{name} = {name}")
            tests.append(f"{name} is k{name}")
    unpack = f"{as_tuple(values)} = {'*args, *kwargs.values()' if kwargs else 'args'}"
    repeat = [
        f"if len(args) != {len(args)} or {'(*kwargs,) != keywords' if kwargs else 'kwargs'}: return None",
        unpack,
        f"try: is_same = {' and '.join(tests)}",
        "except RuntimeError: return None",  # a tensor that has no memory
        f"if is_same: return shortcut([{', '.join(words)}], None)",
    ]
    body = [unpack, *constants, f"same = comparer({', '.join(tensors)}).check"]
    body += [function_text("repeat(args, kwargs)", repeat), "return repeat"]
    scope = {"keywords": tuple(kwargs), "has_memory": has_memory, "comparer": comparer}
    return define(function_text("repeater(args, kwargs, shortcut)", body), scope)
