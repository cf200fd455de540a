"""Carrying out a call: finding memory for it, and running its launches on a GPU or wherever else."""

from __future__ import annotations

import ctypes
import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from redsched.dtypes import DType, as_dtype, float64, int32
from redsched.plan import Launch, Plan, Step
from redsched.runtime import devices
from redsched.runtime.arrays import View, allocation_failure
from redsched.runtime.driver import call
from redsched.runtime.launcher import Launcher
from redsched.runtime.layout import ALIGN, Layout


@dataclass
class Call:
    """A plan whose guards hold for some layouts: all that is the same from one call with them to the next."""

    ptx: str
    plan: Plan
    layouts: list[Layout | None]  # of every slot; None for a scalar
    symbols: list[int]
    launches: list[tuple[Step, Launch]]  # without those that have no rows
    launchers: dict[int, list[Launcher]] = field(default_factory=dict)  # by device

    @cached_property
    def zeroed(self) -> list[tuple[int, int]]:
        """The workspaces that begin with counters, and their words. Each call has its own, so streams cannot mix."""
        first = len(self.plan.arguments) + len(self.plan.results)
        return [(slot, each.zeroed) for slot, each in enumerate(self.plan.workspaces, first) if each.zeroed]

    def launchers_on(self, ordinal: int) -> list[Launcher]:
        if ordinal not in self.launchers:
            device = devices.device(ordinal)
            self.launchers[ordinal] = [
                Launcher(device, self.ptx, self.plan.chip, launch, len(step.buffers) + len(self.symbols))
                for step, launch in self.launches
            ]
        return self.launchers[ordinal]

    def launch(self, ordinal: int, values: list[int], stream: int) -> None:
        """`values` holds each slot's address or bits."""
        for slot, words in self.zeroed:
            with devices.device(ordinal).activated():
                call("cuMemsetD32Async", values[slot], 0, words, stream)
        for (step, _), launcher in zip(self.launches, self.launchers_on(ordinal)):
            launcher([values[slot] for slot in step.buffers] + self.symbols, stream)


class Executor(ABC):
    """Runs one call on arrays that are all where `like` is."""

    def __init__(self, bound: Call, views: list[View]) -> None:
        self.call, self.views, self.like = bound, views, views[0]
        self._held: list[Any] = []

    @abstractmethod
    def _launch(self, values: list[int]) -> None: ...

    def _copy(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def _empty(self, shape: tuple[int, ...], dtype: DType) -> tuple[Any, int]:
        try:
            return self.like.kind.empty(self.like, shape, dtype)
        except (MemoryError, RuntimeError) as error:
            raise allocation_failure(error) from None

    def run(self, arguments: Sequence[View | float], outs: Sequence[View | None]) -> list[Any]:
        plan, layouts = self.call.plan, self.call.layouts
        values = [
            self._address(index, argument, outs) if isinstance(argument, View) else _bits(argument, slot.dtype)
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
        self._launch(values)
        return arrays[: len(plan.results)]

    def _address(self, index: int, argument: View, outs: Sequence[View | None]) -> int:
        """An argument that a result would overwrite too early is read from a copy."""
        for slot, out in zip(self.call.plan.results, outs):
            if out is None or not _overlap(argument, out):
                continue
            if index in slot.in_place and (out.address, out.layout[1:]) == (argument.address, argument.layout[1:]):
                continue
            low, high = argument.layout.span
            scratch, address = self._empty(((high - low + ALIGN) // 4 + 1,), int32)
            self._held.append(scratch)
            address += (argument.address + low) % ALIGN
            self._copy(address, argument.address + low, high - low)
            return address - low
        return argument.address


class DeviceExecutor(Executor):
    """Device arrays, in place, on their own device and current stream."""

    def __init__(self, bound: Call, views: list[View]) -> None:
        super().__init__(bound, views)
        self._stream = self.like.kind.stream(views)

    def _copy(self, target: int, source: int, size: int) -> None:
        with devices.device(self.like.device).activated():
            call("cuMemcpyDtoDAsync", target, source, size, self._stream)

    def _launch(self, values: list[int]) -> None:
        self.call.launch(self.like.device, values, self._stream)


class HostExecutor(Executor):
    """Host arrays, taken to the current GPU and back."""

    def _launch(self, values: list[int]) -> None:
        ordinal, first_result = devices.current_ordinal(), len(self.call.plan.arguments)
        results = range(first_result, first_result + len(self.call.plan.results))
        with devices.device(ordinal).activated(), ExitStack() as memory:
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
            self._launch_on_device(ordinal, on_device)
            for download in downloads:
                _download(*download)

    def _launch_on_device(self, ordinal: int, values: list[int]) -> None:
        self.call.launch(ordinal, values, 0)


def _download(address: int, start: int, layout: Layout) -> None:
    """Copies a result's elements to the host, and leaves whatever lies between them."""
    low, high = layout.span
    if layout.is_dense:
        call("cuMemcpyDtoH", address, start, high)
        return
    fetched, size = np.empty(high - low, np.uint8), layout.dtype.itemsize
    call("cuMemcpyDtoH", fetched.ctypes.data, start, high - low)
    target, source = (
        np.ndarray(layout.shape, f"u{size}", memory, -low, [stride * size for stride in layout.strides])
        for memory in (host_bytes(address + low, high - low), fetched)
    )
    target[...] = source


def host_bytes(address: int, size: int) -> np.ndarray:
    return (
        np.frombuffer(memoryview((ctypes.c_uint8 * size).from_address(address)), np.uint8)
        if size
        else np.empty(0, np.uint8)
    )


def _overlap(a: View, b: View) -> bool:
    (a_low, a_high), (b_low, b_high) = a.layout.span, b.layout.span
    return a.address + a_low < b.address + b_high and b.address + b_low < a.address + a_high


def _bits(value: float, name: str) -> int:
    if name == float64.name:
        return int(struct.unpack("<q", struct.pack("<d", value))[0])
    return int.from_bytes(as_dtype(name).round(value).tobytes(), "little", signed=True)
