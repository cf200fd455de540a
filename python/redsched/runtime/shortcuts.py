"""Repeating a call on GPU arrays: all that was checked the first time is a key, and the rest is allocate and launch."""

from __future__ import annotations

import ctypes
import struct
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from redsched.dtypes import DType, float64, int32
from redsched.runtime import devices, driver
from redsched.runtime.arrays import CUPY, PYTORCH, Primitives, View, allocation_failure, kind_of
from redsched.runtime.executors import Call
from redsched.runtime.launcher import launch_config
from redsched.runtime.layout import ALIGN

_MAX_SHORTCUTS = 1024
_WORKSPACE_ALIGN = 256
_CONSTANTS = frozenset((int, bool, str, type(None), DType, type))
_tensor_types: set[type] = set()  # PyTorch's Tensor and Parameter, once it is in use

# Puts a call's arguments in the order of the plan's. It must hand each on as it is.
Arrange = Callable[[tuple[Any, ...], dict[str, Any]], Sequence[Any]]


def describe(args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> tuple[Hashable, list[Any]]:
    """A call's key, or None if it can have no shortcut; and a word for each value: its address, or itself."""
    key: list[Any] = [len(args), *kwargs]
    words = []
    if kwargs or out is not None:
        args = _in_order(args, kwargs, out)
    for value in args:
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
        else:
            return None, []
        words.append(word)
    return tuple(key), words


def _in_order(args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> tuple[Any, ...]:
    return *args, *kwargs.values(), *(() if out is None else out if isinstance(out, tuple | list) else (out,))


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(type(each) in _CONSTANTS or _is_constant(each) for each in value)
    return type(value).__name__ == "dtype" and type(value).__module__ == "torch"


def remember(table: dict[Hashable, Any], key: Hashable, entry: Any) -> None:
    if len(table) >= _MAX_SHORTCUTS:
        table.clear()
    if key is not None:
        table[key] = entry


class _Word(float):
    """Stands for the value at `position` of a call."""

    position: int


class Shortcut:
    """Gives the results, or None where the call must take the long way after all."""

    def __init__(self, bound: Call, like: View, primitives: Primitives, as_tuple: bool) -> None:
        plan, self._bound, self._kind = bound.plan, bound, like.kind
        self._ordinal, self._as_tuple = like.device, as_tuple
        self._current, self._stream, _, self._address = primitives
        self._first_result = len(plan.arguments)
        self._first_workspace = self._first_result + len(plan.results)
        self._defaults: list[Any] = [0] * len(bound.layouts) + bound.symbols
        self._given: list[tuple[int, int]] = []  # a slot, and the position of its word
        self._fixed: list[tuple[int, float]] = []  # floats that were compiled in
        self._outs: list[int] = []  # the results that the caller has memory for
        self._overlaps: list[tuple[int, int, int, int, bool]] = []

        layouts = [layout for layout in bound.layouts[self._first_result :] if layout]
        self._makers = [primitives.allocator(each.shape, each.dtype) for each in layouts[: len(plan.results)]]
        self._offsets, size = [], 0
        for slot, layout in enumerate(layouts[len(plan.results) :], self._first_workspace):
            self._offsets.append((slot, size))
            size += -(-layout.span[1] // _WORKSPACE_ALIGN) * _WORKSPACE_ALIGN
        self._make_workspace = primitives.allocator((size // int32.itemsize,), int32) if size else None

        # One buffer holds every parameter, and each launch points at its own.
        codes = ["d" if slot.shape is None else "q" for slot in plan.arguments]
        self._pack = struct.Struct("<" + "".join(codes).ljust(len(self._defaults), "q")).pack_into
        self._buffer, self._lock = (ctypes.c_int64 * len(self._defaults))(), threading.Lock()
        self._launch, self._launches = driver.api().cuLaunchKernelEx, []
        for (step, launch), launcher in zip(bound.launches, bound.launchers_on(like.device)):
            slots = [*step.buffers, *range(len(bound.layouts), len(self._defaults))]
            pointers = (ctypes.c_void_p * len(slots))(*(ctypes.addressof(self._buffer) + 8 * slot for slot in slots))
            self._launches.append((launch_config(launch), launcher.function, ctypes.addressof(pointers), pointers))
        self._last_stream = 0

    @classmethod
    def of(
        cls, bound: Call, like: View, as_tuple: bool, arrange: Arrange, call: tuple[Any, dict[str, Any], Any]
    ) -> Shortcut | None:
        """For later calls with the key of `call`, which has just been made."""
        (args, kwargs, out), primitives = call, like.kind.shortcuts(like.device)
        scalars = [slot.dtype for slot in bound.plan.arguments if slot.shape is None]
        if primitives is None or any(dtype != float64.name for dtype in scalars):
            return None
        values, shortcut = list(_in_order(args, kwargs, out)), cls(bound, like, primitives, as_tuple)
        if like.kind is PYTORCH:
            _tensor_types.update((sys.modules["torch"].Tensor, sys.modules["torch"].nn.Parameter))
        marked = list(values)
        for position, value in enumerate(values):
            if type(value) is float or kind_of(value):
                marked[position] = _Word(value if type(value) is float else 0)
                marked[position].position = position
        count = len(args) + len(kwargs)
        shortcut._wire(arrange(tuple(marked[: len(args)]), dict(zip(kwargs, marked[len(args) :]))), marked[count:])
        used = {position for _, position in shortcut._given}
        shortcut._fixed = [(at, each) for at, each in enumerate(values) if type(each) is float and at not in used]
        return shortcut

    def _wire(self, arguments: Sequence[Any], outs: Sequence[Any]) -> None:
        for slot, value in enumerate([*arguments, *outs]):
            if isinstance(value, _Word):
                self._given.append((slot, value.position))
            elif value is not None:
                self._defaults[slot] = value
        layouts = self._bound.layouts
        for result, value in enumerate(outs):
            if value is None:
                continue
            self._outs.append(result)
            own = layouts[self._first_result + result]
            for slot, position in self._given:
                if own and (other := layouts[slot]) and position != value.position:
                    may_coincide = slot in self._bound.plan.results[result].in_place and own[1:] == other[1:]
                    low, high = other.span[0] - own.span[1], other.span[1] - own.span[0]
                    self._overlaps.append((value.position, position, low, high, may_coincide))

    def __call__(self, words: list[Any], out: Any) -> Any:
        if self._current() != self._ordinal:
            return None
        for position, number in self._fixed:
            if words[position] != number:
                return None
        for result, other, low, high, may_coincide in self._overlaps:
            distance = words[result] - words[other]
            if low < distance < high and (distance or not may_coincide):
                return None
        values, address, slot = self._defaults.copy(), self._address, self._first_result
        try:
            results = self._results(out) if self._outs else [make() for make in self._makers]
            if self._make_workspace:
                workspace = self._make_workspace()  # held until the launches are on its stream
                for each, offset in self._offsets:
                    values[each] = address(workspace) + offset
        except (MemoryError, RuntimeError) as error:
            raise allocation_failure(error) from None
        for array in results:
            values[slot] = address(array)
            slot += 1
        for slot, position in self._given:
            values[slot] = words[position]
        stream = self._stream(self._ordinal)
        for slot, count in self._bound.zeroed:
            self._in_context("cuMemsetD32Async", values[slot], 0, count, stream)
        with self._lock:
            self._pack(self._buffer, 0, *values)
            if stream != self._last_stream:
                for config, *_ in self._launches:
                    config.hStream = self._last_stream = stream
            for config, function, parameters, _ in self._launches:
                if self._launch(config, function, parameters, 0)[0]:  # this thread may have no context yet
                    self._in_context("cuLaunchKernelEx", config, function, parameters, 0)
        return tuple(results) if self._as_tuple else results[0]

    def _results(self, out: Any) -> list[Any]:
        arrays = out if isinstance(out, tuple | list) else (out,)
        for result in self._outs:
            self._kind.overwrite(arrays[result])
        return [make() if array is None else array for array, make in zip(arrays, self._makers)]

    def _in_context(self, name: str, *arguments: Any) -> None:
        with devices.device(self._ordinal).activated():
            driver.call(name, *arguments)
