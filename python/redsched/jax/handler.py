"""Answering XLA's custom call. The call holds the whole IR, so its kernel can be dropped and compiled again."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from redsched.dialect.context import mlir_context
from redsched.driver.compiler import Program
from redsched.driver.kernel import Kernel, target_of
from redsched.dtypes import DType, as_dtype
from redsched.errors import ArgumentError
from redsched.jax import xla
from redsched.plan import Slot
from redsched.runtime import devices
from redsched.runtime.arrays import NUMPY, ArrayView, Kind
from redsched.runtime.devices import Device
from redsched.runtime.executors import DeviceExecutor, host_bytes
from redsched.runtime.layout import ALIGN, Layout
from redsched.runtime.placement import device_for
from redsched.text.parser import parse

_MOST_KERNELS = 1024


def attributes(text: str, numbers: Sequence[float]) -> dict[str, str]:
    """Returns the attributes of the custom call that runs some IR. `numbers` are its scalar arguments."""
    return {"function": text, "numbers": json.dumps(list(numbers))}


@lru_cache(maxsize=_MOST_KERNELS)
def _kernel(text: bytes, device: Device | None) -> Kernel:
    with mlir_context():
        module = parse(text.decode())
        target_of(device).store(module.operation)
        return Kernel(Program(module.operation))


def _layout(slot: Slot, array: xla.Array) -> Layout:
    """Returns the layout that the kernel gives a buffer, which may hold each 64-bit element as two of 32."""
    dtype, shape = as_dtype(slot.dtype), array.shape[: len(slot.shape or ())]
    if array.address % dtype.itemsize and 0 not in shape:
        raise ArgumentError(f"XLA's buffer for {slot.name} is not aligned to its own {dtype}")
    return Layout.dense(dtype, shape)._replace(misalignment=array.address % ALIGN)


def _arguments(kernel: Kernel, frame: xla.Frame, numbers: bytes) -> Iterator[tuple[int, Layout] | float]:
    """Yields each argument of the kernel: a number, or an array's address and layout."""
    arrays, scalars = iter(frame.arguments), iter(json.loads(numbers))
    for slot in kernel.plan.arguments:
        yield next(scalars) if slot.shape is None else ((array := next(arrays)).address, _layout(slot, array))


def _results(kernel: Kernel, frame: xla.Frame) -> list[tuple[int, Layout]]:
    return [(each.address, _layout(slot, each)) for slot, each in zip(kernel.plan.results, frame.results, strict=True)]


def run_on_host(frame: xla.Frame) -> None:
    """XLA's buffers are then like NumPy's arrays: they go to the simulator, or to a GPU and back."""

    def as_numpy(address: int, layout: Layout) -> Any:
        return host_bytes(address, layout.span[1]).view(layout.dtype.numpy).reshape(layout.shape)

    given = frame.strings()
    kernel = _kernel(given[b"function"], device_for([]))
    arguments = _arguments(kernel, frame, given[b"numbers"])
    views = [NUMPY.view(as_numpy(*each)) if isinstance(each, tuple) else each for each in arguments]
    kernel.run(views, [as_numpy(*each) for each in _results(kernel, frame)])


class _Buffers(Kind):
    """The buffers of one call on a GPU."""

    name = "XLA"

    def __init__(self, frame: xla.Frame) -> None:
        self._frame, self._stream = frame, frame.stream()
        self.ordinal = devices.ordinal_of(next(each.address for each in frame.results if 0 not in each.shape))

    def view(self, array: tuple[int, Layout]) -> ArrayView:
        return ArrayView(None, self, self.ordinal, *array)

    def empty(self, like: ArrayView, shape: tuple[int, ...], dtype: DType) -> tuple[Any, int]:
        return None, self._frame.allocate(math.prod(shape) * dtype.itemsize)

    def stream(self, views: list[ArrayView]) -> int:
        return self._stream

    def after_launch(self, views: list[ArrayView], stream: int, temporaries: list[Any]) -> None:
        """XLA orders all other work by the stream, and never captures this call."""


def run_on_gpu(frame: xla.Frame) -> None:
    """Queues the kernels on XLA's stream. Nothing is copied, and nothing waits."""
    if all(0 in each.shape for each in frame.results):
        return
    given, buffers = frame.strings(), _Buffers(frame)
    device = devices.for_stream(buffers.ordinal, buffers.stream([]))
    kernel = _kernel(given[b"function"], device)
    arguments = _arguments(kernel, frame, given[b"numbers"])
    views = [buffers.view(each) if isinstance(each, tuple) else each for each in arguments]
    outs = [buffers.view(each) for each in _results(kernel, frame)]
    DeviceExecutor(kernel.bind(views, outs, device), outs).run(views, outs)


HANDLERS = {"cpu": xla.as_handler(run_on_host), "CUDA": xla.as_handler(run_on_gpu)}  # by XLA's name for the platform
