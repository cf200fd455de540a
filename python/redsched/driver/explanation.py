"""The text of `kernel.explain()`."""

from __future__ import annotations

import contextlib
import math

from redsched.dialect.shapes.extents import round_up
from redsched.driver import resources
from redsched.dtypes import as_dtype
from redsched.errors import DeviceError
from redsched.plan import Formula, Plan, Slot, Step, evaluate, multiply, show, symbols_in
from redsched.runtime import devices, driver
from redsched.runtime.guards import apply_definitions
from redsched.runtime.interface import heading
from redsched.target import REGISTERS_PER_SM, WARP, Target

_RESERVED_SHARED = 1024  # bytes that the system takes for each block


def explain(plan: Plan, ptx: str, target: Target) -> str:
    usages, lines = resources.measure(ptx, plan.chip, [step.kernel for step in plan.steps]), [heading(plan)]
    for step in plan.steps:
        cluster = f"cluster {step.cluster}" if step.cluster else "no cluster"
        lines.append(f"kernel {step.kernel}")
        lines += [f"  {line}" for line in step.summary.splitlines()]
        lines.append(
            f"  launch: grid ({', '.join(map(show, step.grid))}), block {step.block}, {cluster}, "
            f"{step.shared_bytes} bytes of shared memory"
        )
        if step.cooperative:
            lines.append("  the launch is cooperative")
        if step.overlaps:
            lines.append("  the launch may begin before the kernel before it ends")
        lines += [f"  {verb} {show(size)} bytes" for verb, size in zip(("reads", "writes"), step.traffic)]
        usage = usages.get(step.kernel)
        if usage:
            lines.append(
                f"  {usage.registers} registers a thread, {usage.spilled_bytes} bytes of spills ({usage.source})"
            )
        else:
            lines.append("  registers and spills: unknown; pip install nvidia-cuda-nvcc, or put ptxas on the PATH")
        lines.append(f"  occupancy: {_occupancy(step, usage and usage.registers, target)}")
    return "\n".join([*lines, f"floor on time: {_floor(plan, target)}"])


def _occupancy(step: Step, registers: int | None, target: Target) -> str:
    warps, most = math.ceil(math.prod(step.block) / WARP), target.threads_per_sm // WARP
    limits = {
        "threads": most // warps,
        "the number of blocks": 32 if target.threads_per_sm >= 2048 else 16,
        "shared memory": (target.shared_per_block + _RESERVED_SHARED) // (step.shared_bytes + _RESERVED_SHARED),
    }
    if registers:  # each quarter of an SM has its own, and deals them in eights
        limits["registers"] = REGISTERS_PER_SM // (4 * WARP * round_up(registers, 8)) * 4 // warps
    limit = min(limits, key=limits.__getitem__)
    share = f"{limits[limit] * warps} of {most} warps"
    return f"{'' if registers else 'at most '}{limits[limit]} blocks an SM, {share}, limited by {limit}"


def _floor(plan: Plan, target: Target) -> str:
    """Describes the time to move each argument and result once, or the part that is used, at the memory's peak rate."""
    card, rate = target.machine.name, target.machine.gigabytes_per_second
    with contextlib.suppress(DeviceError):
        if driver.is_available() and (gpu := devices.device(devices.current_ordinal())).capability == target.capability:
            card, rate = gpu.name, round(gpu.peak_bandwidth / 1e9) or rate
    used = {number for step in plan.steps for number in step.buffers}
    slots = [slot for number, slot in enumerate(plan.arguments + plan.results) if number in used and slot.shape]
    symbols = apply_definitions(plan.derived, {f"s{number}": 4096 for number in range(plan.symbols)})
    whole = [_bytes(slot) for slot in slots]
    moved = [size for step in plan.steps for size in step.traffic or whole]
    least = min((whole, moved), key=lambda sizes: sum(evaluate(size, symbols) for size in sizes))
    names = {name for size in least for name in symbols_in(size)}
    for name, formula in reversed(plan.derived):  # each is computed from those before it
        if name in names:
            names.remove(name)
            names.update(symbols_in(formula))
    where = "".join(f" with {name} = 4096," for name in symbols if name in names)
    microseconds = max(0, sum(evaluate(size, symbols) for size in least)) / rate / 1e3
    return f"{microseconds:.1f} us,{where} to move the arguments and results once at {rate} GB/s ({card})"


def _bytes(slot: Slot) -> Formula:
    """The bytes of an array. Those that a broadcast repeats count once."""
    strides = slot.strides or slot.dense_strides
    return multiply(
        [as_dtype(slot.dtype).itemsize, *(n for n, stride in zip(slot.shape or (), strides) if stride != 0)]
    )
