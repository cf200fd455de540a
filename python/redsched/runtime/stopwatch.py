"""Timing a call on the GPU with nothing but the driver."""

from __future__ import annotations

import statistics
from contextlib import ExitStack

from redsched.runtime import devices
from redsched.runtime.driver import call
from redsched.runtime.executors import Call, HostExecutor

REPEATS = 9


def median_seconds(bound: Call, ordinal: int, values: list[int]) -> float:
    """The median time between events around the call, each after the L2 cache has been overwritten."""
    gpu = devices.device(ordinal)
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
            bound.launch(ordinal, values, 0)
            call("cuEventRecord", stop, 0)
            call("cuEventSynchronize", stop)
            times.append(call("cuEventElapsedTime", start, stop) / 1000)
    return float(statistics.median(times))


class Stopwatch(HostExecutor):
    """Runs a call on host arrays, and times it while they are on the GPU."""

    seconds = 0.0

    def _launch_on_device(self, ordinal: int, values: list[int]) -> None:
        super()._launch_on_device(ordinal, values)
        self.seconds = median_seconds(self.call, ordinal, values)
