"""Carrying out a call: finding memory for it, and running its launches on a GPU or wherever else."""

from __future__ import annotations

import ctypes
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from redsched.dtypes import DType, as_dtype, float64, int32, uint8
from redsched.runtime.arrays import ArrayView, allocation_failure
from redsched.runtime.binding import Call
from redsched.runtime.driver import call
from redsched.runtime.layout import ALIGN, Layout
from redsched.runtime.overlap import overlaps


class Executor(ABC):
    """Runs one call. Its results are of the same library, and in the same place, as its first array."""

    def __init__(self, bound: Call, views: list[ArrayView]) -> None:
        self.call, self.views, self.like = bound, views, views[0]
        self._temporaries: list[Any] = []  # workspaces, and copies of arguments
        self.start: Callable[[list[Any], int], None] = bound.launch  # takes the words of the slots, and a stream

    @abstractmethod
    def _launch(self, values: list[int]) -> None: ...

    def _copy(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def _empty(self, shape: tuple[int, ...], dtype: DType) -> tuple[Any, int]:
        try:
            return self.like.kind.empty(self.like, shape, dtype)
        except (MemoryError, RuntimeError) as error:
            raise allocation_failure(error) from None

    def run(self, arguments: Sequence[ArrayView | float], outs: Sequence[ArrayView | None]) -> list[Any]:
        plan, layouts = self.call.plan, self.call.layouts
        values: list[Any] = [
            self._address(index, argument, outs) if isinstance(argument, ArrayView) else _word(argument, slot.dtype)
            for index, (slot, argument) in enumerate(zip(plan.arguments, arguments))
        ]
        arrays = []
        for index, layout in enumerate(layouts[len(arguments) :]):
            assert layout is not None
            if index < len(outs) and (out := outs[index]):
                out.kind.overwrite(out.array)
                array, address = out.array, out.address
            else:
                array, address = self._empty(layout.shape, layout.dtype)
            arrays.append(array)
            values.append(address)
        self._temporaries += arrays[len(plan.results) :]
        self._launch(values)
        return [array if out else self.like.kind.finished(array, self.like) for array, out in zip(arrays, outs)]

    def _address(self, index: int, argument: ArrayView, outs: Sequence[ArrayView | None]) -> int:
        """Returns an argument's address, or that of a copy if a result would overwrite the argument too early."""
        for slot, out in zip(self.call.plan.results, outs):
            if out is None or not overlaps(argument.layout, out.layout, argument.address - out.address):
                continue
            if index in slot.in_place and (out.address, out.layout[1:]) == (argument.address, argument.layout[1:]):
                continue
            low, high = argument.layout.span
            scratch, address = self._empty(((high - low + ALIGN) // 4 + 1,), int32)
            self._temporaries.append(scratch)
            address += (argument.address + low) % ALIGN
            self._copy(address, argument.address + low, high - low)
            return address - low
        return argument.address


class DeviceExecutor(Executor):
    """Device arrays, in place, on their own device and current stream."""

    def __init__(self, bound: Call, views: list[ArrayView]) -> None:
        super().__init__(bound, views)
        self._stream = self.like.kind.stream(views)
        self.like.kind.before_launch(views, self._stream)

    def _copy(self, target: int, source: int, size: int) -> None:
        with self.call.gpu.activated():
            call("cuMemcpyDtoDAsync", target, source, size, self._stream)

    def _launch(self, values: list[int]) -> None:
        self.start(values, self._stream)
        self.like.kind.after_launch(self.views, self._stream, self._temporaries)


class HostExecutor(Executor):
    """Host arrays, taken to the current GPU and back."""

    def _launch(self, values: list[int]) -> None:
        first_result = len(self.call.plan.arguments)
        results = range(first_result, first_result + len(self.call.plan.results))
        with self.call.gpu.activated(), ExitStack() as memory:
            on_device, downloads = list(values), []
            for slot, layout in enumerate(self.call.layouts):
                low, high = layout.span if layout else (0, 0)
                if layout is None or low == high:
                    continue
                block = call("cuMemAlloc", (values[slot] + low) % ALIGN + high - low)
                memory.callback(call, "cuMemFree", block)
                start = int(block) + (values[slot] + low) % ALIGN
                on_device[slot] = start - low
                if slot < first_result:
                    call("cuMemcpyHtoD", start, values[slot] + low, high - low)
                elif slot in results:
                    downloads.append((values[slot], start, layout))
            self.start(on_device, 0)
            for download in downloads:
                _download(*download)


def _download(address: int, start: int, layout: Layout) -> None:
    """Copies a result's elements to the host, and leaves whatever lies between them."""
    low, high = layout.span
    if layout.is_dense:
        call("cuMemcpyDtoH", address, start, high)
        return
    fetched = np.empty(high - low, np.uint8)
    call("cuMemcpyDtoH", fetched.ctypes.data, start, high - low)
    layout.bits_at(address)[...] = layout.bits_at(fetched.ctypes.data - low)


def host_bytes(address: int, size: int) -> np.ndarray:
    """Returns a NumPy view of so many bytes of the host's memory."""
    return Layout.dense(uint8, (size,)).bits_at(address) if size else np.empty(0, np.uint8)


def _word(value: float, name: str) -> float:
    """Returns a scalar as a launch takes it: a float64 as it is, and any other as its bits."""
    if name == float64.name:
        return float(value)
    if isinstance(value, numbers.Integral) and int(value) >= 2**63:  # a seed
        return int(value) - 2**64
    return int.from_bytes(as_dtype(name).round(value).tobytes(), "little", signed=True)
