"""Timing a call on the GPU with nothing but the driver."""

from __future__ import annotations

import statistics
from contextlib import ExitStack
from typing import Any

import numpy as np

from redsched.runtime.binding import Call
from redsched.runtime.driver import call

REPEATS = 9


class Stopwatch:
    """Stands in for a call's launch, and times it. Its `results`, poisoned beforehand, are copied to the host."""

    def __init__(self, bound: Call) -> None:
        self._call, self.seconds, self.results = bound, 0.0, list[Any]()

    def __call__(self, words: list[Any], stream: int) -> None:
        first, count = len(self._call.plan.arguments), len(self._call.plan.results)
        results = list(zip(words[first:], filter(None, self._call.layouts[first : first + count])))
        with self._call.gpu.activated():
            call("cuCtxSynchronize")
            for address, layout in results:
                if layout.span[1]:
                    call("cuMemsetD8", address, 0xFF, layout.span[1])
            self.seconds = self._median_seconds(words)
            for address, layout in results:
                self.results.append(copy := np.empty(layout.shape, layout.dtype.numpy))
                if copy.nbytes:
                    call("cuMemcpyDtoH", copy.ctypes.data, address, copy.nbytes)

    def _median_seconds(self, words: list[Any]) -> float:
        """The median time between events around the call, each after the L2 cache has been overwritten."""
        with ExitStack() as resources:
            size = 4 * self._call.gpu.l2_bytes
            scrub = call("cuMemAlloc", size)
            resources.callback(call, "cuMemFree", scrub)
            start, stop = events = [call("cuEventCreate", 0) for _ in range(2)]
            for event in events:
                resources.callback(call, "cuEventDestroy", event)
            times = []
            for _ in range(REPEATS):
                call("cuMemsetD8Async", scrub, 0, size, 0)
                call("cuEventRecord", start, 0)
                self._call.launch(words, 0)
                call("cuEventRecord", stop, 0)
                call("cuEventSynchronize", stop)
                times.append(call("cuEventElapsedTime", start, stop) / 1000)
        return float(statistics.median(times))
