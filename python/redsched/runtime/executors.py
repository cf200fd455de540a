"""Carrying out a call: finding memory for it, and running its launches on a GPU or wherever else."""

from __future__ import annotations

import ctypes
import numbers
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from redsched.dtypes import DType, as_dtype, float64, int32
from redsched.plan import Formula, Launch, Plan, Step
from redsched.runtime import devices
from redsched.runtime.arrays import View, allocation_failure
from redsched.runtime.driver import call
from redsched.runtime.graphs import keep_for_graph
from redsched.runtime.launcher import Launcher
from redsched.runtime.layout import ALIGN, Layout
from redsched.runtime.overlap import overlaps


@dataclass
class Call:
    """A plan whose guards hold for some layouts: all that is the same from one call with them to the next."""

    ptx: str
    plan: Plan
    layouts: list[Layout | None]  # of every slot; None for a scalar
    values: dict[str, int]  # of the symbols and the measurements
    launches: list[tuple[Step, Launch]]  # without those that have no rows
    device: devices.Device | None  # None for the simulator
    # For each symbol that counts resident clusters: the most that are of use, and the function that chooses from that.
    resident: dict[str, tuple[Formula, Callable[[int], int]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.symbols = [self.values[f"s{number}"] for number in range(self.plan.symbols)]
        first = len(self.plan.arguments) + len(self.plan.results)
        # The workspaces that begin with counters, and their words. Each call has its own, so streams cannot mix.
        self.zeroed = [(slot, each.zeroed) for slot, each in enumerate(self.plan.workspaces, first) if each.zeroed]
        self.launchers = [
            Launcher(self.device, self.ptx, self.plan.chip, launch, len(step.buffers) + len(self.symbols))
            for step, launch in self.launches
            if self.device
        ]
        self.modules = {launcher.module for launcher in self.launchers}

    @property
    def gpu(self) -> devices.Device:
        assert self.device is not None
        return self.device

    def launch(self, values: list[int], stream: int) -> None:
        """Starts the kernels on the GPU. `values` holds each slot's address or bits."""
        if not keep_for_graph(stream, self.modules) and self.gpu.unused_modules:
            self.gpu.unload_unused()
        for slot, words in self.zeroed:
            with self.gpu.activated():
                call("cuMemsetD32Async", values[slot], 0, words, stream)
        for (step, _), launcher in zip(self.launches, self.launchers):
            launcher([values[slot] for slot in step.buffers] + self.symbols, stream)


class Executor(ABC):
    """Runs one call on arrays that are all where `like` is."""

    def __init__(self, bound: Call, views: list[View]) -> None:
        self.call, self.views, self.like = bound, views, views[0]
        self._temporaries: list[Any] = []  # workspaces, and copies of arguments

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
        self._temporaries += arrays[len(plan.results) :]
        self._launch(values)
        return [array if out else self.like.kind.finished(array, self.like) for array, out in zip(arrays, outs)]

    def _address(self, index: int, argument: View, outs: Sequence[View | None]) -> int:
        """An argument that a result would overwrite too early is read from a copy."""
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

    def __init__(self, bound: Call, views: list[View]) -> None:
        super().__init__(bound, views)
        self._stream = self.like.kind.stream(views)
        self.like.kind.before_launch(views, self._stream)

    def _copy(self, target: int, source: int, size: int) -> None:
        with self.call.gpu.activated():
            call("cuMemcpyDtoDAsync", target, source, size, self._stream)

    def _launch(self, values: list[int]) -> None:
        self.call.launch(values, self._stream)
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
            self._launch_on_device(on_device)
            for download in downloads:
                _download(*download)

    def _launch_on_device(self, values: list[int]) -> None:
        self.call.launch(values, 0)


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


def _bits(value: float, name: str) -> int:
    if name == float64.name:
        return int(struct.unpack("<q", struct.pack("<d", value))[0])
    if isinstance(value, numbers.Integral) and int(value) >= 2**63:  # a seed
        return int(value) - 2**64
    return int.from_bytes(as_dtype(name).round(value).tobytes(), "little", signed=True)
