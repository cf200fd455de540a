"""Climbing from the default schedule, one choice at a time, for as long as that helps and time remains."""

from __future__ import annotations

import math
import numbers
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from redsched.driver import cache
from redsched.driver.kernel import Kernel
from redsched.dtypes import as_dtype
from redsched.errors import ArgumentError, CompileError, DeviceError, at_user
from redsched.runtime import devices, driver
from redsched.runtime.arrays import HOST, NUMPY, ArrayView
from redsched.schedule.options import Schedule
from redsched.testing import accuracy
from redsched.tuning.neighbours import completed, neighbours

MARGIN = 0.005  # a smaller gain is noise
_PIECE = 2**16

# Gives a kernel's results as NumPy arrays, and its time in seconds.
Trial = Callable[[Kernel], tuple[Sequence[Any], float]]


def fastest(
    build: Callable[[Schedule], Kernel],
    arguments: Sequence[ArrayView | float],
    fixed: Schedule,
    budget: float,
    quiet: bool,
) -> Schedule:
    if not isinstance(budget, numbers.Real) or not budget >= 0:
        raise ArgumentError(at_user(f"autotune's budget is a number of seconds, not {budget!r}"))
    if fixed.batch_invariant:
        raise ArgumentError(at_user("a tuned schedule depends on the number of rows, so it cannot be batch-invariant"))
    views = [argument for argument in arguments if isinstance(argument, ArrayView)]
    name, default = _gpu_name(views), build(fixed)
    key = cache.key(f"{name} {[view.layout for view in views]} {default.ir()}")
    entry = cache.load(key)
    if entry is None or entry["budget"] < budget:
        winner, gain, tried, wrong = climb(build, lambda kernel: kernel.trial(arguments), fixed, budget, quiet)
        entry = {"budget": budget, "schedule": winner.given(), "gain": gain, "tried": tried, "wrong": wrong}
        cache.store(key, entry)
    winner = Schedule.from_mapping(entry["schedule"])
    if not quiet:
        wrong = f", {entry['wrong']} of them dropped for other results" if entry["wrong"] else ""
        print(f"{default.plan.name} on {name}: the best of {entry['tried']} schedules{wrong}", end=" ")
        print(f"is {entry['gain']:.3f} times as fast as the default:\n    schedule=rs.{winner!r}")
    return winner


def _gpu_name(views: Sequence[ArrayView]) -> str:
    """Returns the name of the GPU that will time a call on these arrays, or raises if there is none."""
    if not driver.is_available():
        raise DeviceError(at_user("autotune times kernels, and there is no GPU; the default schedule needs none"))
    if not views or (views[0].device == HOST and views[0].kind is not NUMPY):
        raise ArgumentError(at_user("autotune takes arrays on a GPU, or NumPy arrays"))
    return devices.device(devices.current_ordinal() if views[0].device == HOST else views[0].device).name


def climb(
    build: Callable[[Schedule], Kernel], trial: Trial, fixed: Schedule, budget: float, quiet: bool
) -> tuple[Schedule, float, int, int]:
    """Returns the fastest schedule, its speed over the default's, how many ran, and how many gave other results."""
    start, best = time.monotonic(), fixed
    expected, default = trial(build(fixed))
    least, seen, tried, wrong = default, {fixed, _identity(build(fixed))}, 1, 0
    pending = list(neighbours(best, completed(build(best)), fixed))
    shape = "autotune {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} s{postfix}"
    with tqdm(total=budget, bar_format=shape, disable=quiet or not math.isfinite(budget), file=sys.stderr) as bar:
        while pending and time.monotonic() - start < budget:
            if (schedule := pending.pop(0)) in seen:
                continue
            seen.add(schedule)
            try:
                kernel = build(schedule)
                if _identity(kernel) in seen:
                    continue
                seen.add(_identity(kernel))
                results, seconds = trial(kernel)
            except (CompileError, DeviceError):  # it is not legal, or does not fit this device
                continue
            tried += 1
            if not all(map(_agree, results, expected)):
                wrong += 1
            elif seconds < least * (1 - MARGIN) and (seconds := max(seconds, trial(kernel)[1])) < least * (1 - MARGIN):
                best, least = schedule, seconds
                pending = [*neighbours(best, completed(kernel), fixed), *pending]
            bar.set_postfix_str(f"{tried} tried, best {least * 1e6:.1f} us", refresh=False)
            bar.update(min(budget, time.monotonic() - start) - bar.n)
    return best, default / least, tried, wrong


def _identity(kernel: Kernel) -> Any:
    return kernel.ptx, *(step.grid for step in kernel.plan.steps)


def _agree(result: Any, expected: Any) -> bool:
    """Whether two results differ only by rounding. They are compared in pieces, so that a local fault shows."""
    result, expected = result.reshape(-1), expected.reshape(-1)
    dtype = as_dtype(expected.dtype)
    for start in range(0, len(expected), _PIECE):
        got, want = result[start : start + _PIECE], expected[start : start + _PIECE]
        if not np.array_equal(got.view(f"u{dtype.itemsize}"), want.view(f"u{dtype.itemsize}")):
            want = want.astype(np.float64) if dtype.is_float else want
            if accuracy.relative_error(got, want) > 2 * accuracy.tolerance(dtype):
                return False
    return True
