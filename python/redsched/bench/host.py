"""What a call costs on the host: the first, which compiles, a repeated one, and one with a new number of rows.

Also a repeated one on numba-cuda arrays, and loading a saved kernel.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

import redsched as rs
from redsched.bench import measure
from redsched.bench.workloads import Case

_CALLS, _ROUNDS = 200, 15
_NEW_CALLS, _NEW_ROUNDS, _FIRST_NEW_ROWS = 40, 9, 130
# In a new process, with NumPy imported and the driver up. Importing redsched is timed too.
_TIME_A_LOAD = """
import sys, time, ml_dtypes
from cuda.bindings import driver
driver.cuInit(0)
start = time.perf_counter()
import redsched
redsched.load(sys.argv[1])
print(time.perf_counter() - start)
"""


def forget_compilations() -> tempfile.TemporaryDirectory[str]:
    """Turns away from redsched's cache and the driver's. It must come before the driver starts."""
    folder = tempfile.TemporaryDirectory(prefix="redsched-bench-")
    os.environ.update(REDSCHED_CACHE_DIR=folder.name, CUDA_CACHE_DISABLE="1")
    return folder


def _microseconds(rounds: Iterable[Sequence[Callable[[], object]]]) -> float:
    """The median time of a call. A round has too few to fill the launch queue, so the host never waits."""
    times = []
    for calls in rounds:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for call in calls:
            call()
        times.append((time.perf_counter() - start) / len(calls) * 1e6)
    return statistics.median(times)


def _repeated(function: Callable[..., object], *args: Any, **kwargs: Any) -> float:
    return _microseconds([[partial(function, *args, **kwargs)] * _CALLS] * _ROUNDS)


def _new_rows_microseconds(case: Case, fusion: Callable[..., object]) -> float:
    """Times calls that each have a row count not seen before, in a size class that has been."""
    inputs = replace(case, rows=_FIRST_NEW_ROWS + _NEW_ROUNDS * _NEW_CALLS).make_inputs()
    calls = [
        partial(
            fusion, *(each if kind == "vector" else each[:rows] for kind, each in zip(case.workload.inputs, inputs))
        )
        for rows in range(len(inputs[0]), _FIRST_NEW_ROWS - 1, -1)
    ]
    calls.pop(0)()  # the largest, so that PyTorch's allocator has the memory for all
    return _microseconds(calls[first : first + _NEW_CALLS] for first in range(0, len(calls), _NEW_CALLS))


def _load_milliseconds(kernel: rs.Kernel) -> float:
    with tempfile.TemporaryDirectory() as folder:
        kernel.save(path := os.path.join(folder, "kernel.json"))
        seconds = [float(subprocess.check_output([sys.executable, "-c", _TIME_A_LOAD, path])) for _ in range(3)]
    return statistics.median(seconds) * 1e3


def run(cases: list[Case]) -> dict[str, Any]:
    """Prints each row as it is measured, and returns them all. Later calls are timed on a few rows."""
    headings = ["Case", "first call, s", "later calls, us", "a new row count, us", "eager, us"]
    device = measure.start_table([*headings, "numba-cuda with out=, us", "rs.load, ms"])
    rows: list[dict[str, Any]] = []
    for case in cases:
        inputs, fusion = case.make_inputs(), case.workload.fusion.copy()
        torch.cuda.synchronize()
        start = time.perf_counter()
        fusion(*inputs)
        first, few = time.perf_counter() - start, replace(case, rows=2).make_inputs()
        arrays = [rs.to_device(each) for each in few]
        figures = {
            "later_us": _repeated(fusion, *few),
            "new_rows_us": _new_rows_microseconds(case, fusion),
            "eager_us": _repeated(case.workload.plain, *few),
            "numba_us": _repeated(fusion, *arrays, out=fusion(*arrays)),
            "load_ms": _load_milliseconds(fusion.compile(*inputs)),
        }
        measure.print_row([case, f"{first:.2f}", *(f"{each:.1f}" for each in figures.values())])
        rows.append({"case": str(case), "first_seconds": first} | figures)
        torch.cuda.empty_cache()
    firsts = [row["first_seconds"] for row in rows]
    print(f"\nFirst calls: {statistics.median(firsts):.2f} s for the median case, and {max(firsts):.2f} s at most.")
    return {"device": device, "rows": rows}
