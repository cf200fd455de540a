"""The method: check against float64, then take the median of the profiler's device time, with a cold L2 cache."""

from __future__ import annotations

import itertools
import math
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from tqdm import tqdm

from redsched.bench.workloads import Case
from redsched.errors import DeviceError

REPEATS = 9
COPY_BYTES = 2**31
_FLUSH_BYTES = 2**28
_CHECKED_ELEMENTS = 2**26  # at a time, in float64


@cache
def _flush_buffer() -> Tensor:
    return torch.ones(_FLUSH_BYTES // 8, dtype=torch.int64, device="cuda")


def _activity(work: Callable[[], object]) -> list[Any]:
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True) as profile:
        work()
        torch.cuda.synchronize()
    events = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    return sorted(events, key=lambda event: event.time_range.start)


def device_seconds(call: Callable[[], object]) -> float:
    """The median over calls of the summed time of their kernels, memsets and copies."""
    mark = partial(torch.cuda._sleep, 1)  # a kernel that no measured call has

    def work() -> None:
        for _ in range(REPEATS + 1):
            _flush_buffer().max()  # by reads: after writes, the call would pay for evicting dirty lines
            mark()
            call()
            mark()

    call()
    stretches = itertools.groupby(_activity(work), key=lambda event: "spin_kernel" in event.name)
    # Stretches alternate between a flush and a call. Counting from the end survives the loss of the first records.
    spans = [sum(event.device_time for event in events) for is_marker, events in stretches if not is_marker]
    if len(spans) < 2 * REPEATS - 1:
        raise DeviceError("the CUDA profiler recorded too little; another profiler may be attached")
    return float(statistics.median(spans[::-2][:REPEATS])) / 1e6


def wall_seconds(call: Callable[[], object], calls: int) -> float:
    """The time of one call among several that are made back to back, as in a training loop."""
    call()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def peak_bytes(call: Callable[[], object]) -> int:
    """The most memory that a call uses beyond its inputs."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return int(torch.cuda.max_memory_allocated() - before)


def copy_bandwidth() -> float:
    """Bytes a second of a large device-to-device copy, reads and writes both counted."""
    source = torch.randint(256, (COPY_BYTES,), dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)
    return 2 * COPY_BYTES / device_seconds(lambda: target.copy_(source))


def relative_error(case: Case, inputs: Sequence[Tensor], results: Any) -> float:
    """The largest relative L2 error, against float64, of the results that the plain formula has too."""
    results, step = tree_leaves(results), max(1, _CHECKED_ELEMENTS // case.width)
    squares: dict[int, Tensor] = {}
    sums: dict[int, Tensor] = {}

    def compare(index: int, got: Tensor, want: Tensor) -> None:
        squares[index] = squares.get(index, 0) + torch.stack(
            [(got.double() - want).square().sum(), want.square().sum()]
        )

    for start in range(0, case.rows, step):
        rows = slice(start, start + step)
        chunk = [each if kind == "vector" else each[rows] for kind, each in zip(case.workload.inputs, inputs)]
        expected = case.workload.plain(*(each.double() if each.is_floating_point() else each for each in chunk))
        for index, want in enumerate(tree_leaves(expected)):
            if index in case.workload.across_rows:
                sums[index] = sums.get(index, 0) + want
            else:
                compare(index, results[index][rows], want)
    for index, want in sums.items():
        compare(index, results[index], want)
    errors = [float((wrong / size).sqrt()) for wrong, size in squares.values()]
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def start_table(headings: Sequence[str], note: str = "") -> str:
    """Prints what is being measured on, and the head of a Markdown table. Returns the name of the GPU."""
    device: str = torch.cuda.get_device_name()
    print(f"{device}, PyTorch {torch.__version__}{note}\n")
    print_row(headings)
    print("|---" * len(headings) + "|", flush=True)
    return device


def print_row(cells: Sequence[object]) -> None:
    tqdm.write(f"| {' | '.join(map(str, cells))} |")  # which keeps clear of a progress bar
    sys.stdout.flush()


def cell(figure: float | None, form: str) -> str:
    return "-" if figure is None else format(figure, form)
