"""Timing a call on the GPU with nothing but the driver."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from redsched.runtime.arrays import View
from redsched.runtime.driver import call
from redsched.runtime.executors import Call, DeviceExecutor, HostExecutor

REPEATS = 9


def median_seconds(bound: Call, values: list[int]) -> float:
    """The median time between events around the call, each after the L2 cache has been overwritten."""
    gpu = bound.gpu
    with gpu.activated(), ExitStack() as resources:
        size = 4 * gpu.l2_bytes
        scrub = call("cuMemAlloc", size)
        resources.callback(call, "cuMemFree", scrub)
        start, stop = events = [call("cuEventCreate", 0) for _ in range(2)]
        for event in events:
            resources.callback(call, "cuEventDestroy", event)
        times = []
        for _ in range(REPEATS):
            call("cuMemsetD8Async", scrub, 0, size, 0)
            call("cuEventRecord", start, 0)
            bound.launch(values, 0)
            call("cuEventRecord", stop, 0)
            call("cuEventSynchronize", stop)
            times.append(call("cuEventElapsedTime", start, stop) / 1000)
    return float(statistics.median(times))


class Stopwatch(HostExecutor):
    """Runs a call on host arrays, and times it while they are on the GPU."""

    seconds = 0.0

    def _launch_on_device(self, values: list[int]) -> None:
        super()._launch_on_device(values)
        self.seconds = median_seconds(self.call, values)


class DeviceStopwatch(DeviceExecutor):
    """Runs a call on device arrays and times it. Its results, poisoned beforehand, are copied to the host."""

    seconds = 0.0

    def run(self, arguments: Sequence[View | float], outs: Sequence[View | None]) -> list[Any]:
        super().run(arguments, outs)
        return self._copies

    def _launch(self, values: list[int]) -> None:
        first, self._copies = len(self.call.plan.arguments), []
        layouts = self.call.layouts[first : first + len(self.call.plan.results)]
        results = [(address, layout) for address, layout in zip(values[first:], layouts) if layout]
        with self.call.gpu.activated():
            call("cuCtxSynchronize")
            for address, layout in results:
                call("cuMemsetD8", address, 0xFF, layout.span[1])
            self.seconds = median_seconds(self.call, values)
            for address, layout in results:
                self._copies.append(copy := np.empty(layout.shape, layout.dtype.numpy))
                call("cuMemcpyDtoH", copy.ctypes.data, address, copy.nbytes)
