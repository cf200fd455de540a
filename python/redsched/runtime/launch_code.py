"""Writing the Python lines that start a call's kernels, which are many times quicker than loops over its plan.

The text holds only names and numbers made here. Everything else is reached through the function's globals.
"""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from redsched.dtypes import float64
from redsched.plan import Formula, Slot
from redsched.runtime import devices, driver
from redsched.runtime.arrays import Primitives
from redsched.runtime.executors import Call
from redsched.runtime.graphs import LEGACY_STREAM, keep_for_graph
from redsched.runtime.launcher import launch_config

WORKSPACE_ALIGN = 256
_PYTHON = {
    "+": "({} + {})",
    "*": "({} * {})",
    "mod": "({} % {})",
    "floordiv": "({} // {})",
    "ceildiv": "-(-{} // {})",
    "min": "min({}, {})",
    "max": "max({}, {})",
}


def as_python(formula: Formula) -> str:
    if isinstance(formula, int | str):
        return str(formula)
    return _PYTHON[formula[0]].format(as_python(formula[1]), as_python(formula[2]))


def as_tuple(formulas: Iterable[Formula]) -> str:
    return "(" + "".join(f"{as_python(formula)}, " for formula in formulas) + ")"


class LaunchWriter:
    """Collects, in `each`, the body of a function that makes calls like `bound`. `scope` holds its globals."""

    def __init__(self, bound: Call, primitives: Primitives, stream: str | None = None) -> None:
        """`stream` is an expression for the handle of the stream to launch on. By default that is the current one."""
        self.bound, self.plan, self.device, self.primitives = bound, bound.plan, bound.gpu, primitives
        self.slots: tuple[Slot, ...] = self.plan.arguments + self.plan.results + self.plan.workspaces
        self.each = ["global last, last_grids", f"now = {stream or f'stream({self.device.ordinal})'}"]
        self.scope: dict[str, Any] = primitives._asdict() | {"last": 0, "last_grids": None, "__name__": __name__}
        self.configs = [self.name(launch_config(launch)) for _, launch in bound.launches]

    def name(self, value: Any) -> str:
        """Returns the name of a new global that holds `value`."""
        self.scope[name := f"k{len(self.scope)}"] = value
        return name

    def context_test(self) -> str:
        """Returns a test of whether the current stream, `now`, is in the context that the kernels were loaded into."""
        device = self.device  # the generated code must not keep the writer, which may hold a call's arrays
        ordinal, context = device.ordinal, int(device.context)
        in_context = self.name(lambda stream: devices.for_stream(ordinal, stream) is device)
        current = self.name(driver.api().cuCtxGetCurrent)
        # A default stream belongs to whichever context is current. Any other keeps its own.
        is_known = f"(now == last if now > {devices.LAST_DEFAULT_STREAM} else int({current}()[1]) == {context})"
        return f"current_device() == {ordinal} and ({is_known} or {in_context}(now))"

    def launch(self, parameters: Sequence[str], grid_fields: Sequence[str] = (), workspace: str = "") -> None:
        """`parameters` gives the value of each slot, and then of each symbol. `grid_fields` are set from `grids`.

        `workspace` names what a CUDA graph must keep, besides the code.

        One buffer holds every parameter, and each launch points at its own. All calls share it, under a lock.
        """
        buffer = (ctypes.c_int64 * len(parameters))()
        codes = "".join("d" if slot.dtype == float64.name and slot.shape is None else "q" for slot in self.slots)
        self.scope["pack"] = partial(struct.Struct("<" + codes.ljust(len(buffer), "q")).pack_into, buffer, 0)
        self.scope |= {"lock": threading.Lock(), "in_context": partial(_in_context, self.device)}
        is_captured = f"now > {LEGACY_STREAM} and {self.name(driver.api().cuStreamIsCapturing)}(now)[1]"
        needed = f"({self.name(self.bound.modules)}, {workspace})"
        self.each.append(f"if {is_captured}: {self.name(keep_for_graph)}(now, {needed})")
        for slot, count in self.bound.zeroed:
            self.each.append(self._driver_call("cuMemsetD32Async", f"{parameters[slot]}, 0, {count}, now"))
        self.each += ["with lock:", f" pack({', '.join(parameters)})"]
        self.each.append(" if now != last: " + "".join(f"{each}.hStream = " for each in self.configs) + "last = now")
        if grid_fields:
            self.each.append(f" if grids is not last_grids: {as_tuple(grid_fields)} = last_grids = grids")
        for (step, _), launcher, config in zip(self.bound.launches, self.bound.launchers, self.configs):
            used = (*step.buffers, *range(len(self.slots), len(buffer)))
            self.name(pointers := (ctypes.c_void_p * len(used))(*(ctypes.addressof(buffer) + 8 * n for n in used)))
            arguments = f"{config}, {self.name(launcher.function)}, {ctypes.addressof(pointers)}, 0"
            self.each.append(" " + self._driver_call("cuLaunchKernelEx", arguments))

    def _driver_call(self, function: str, arguments: str) -> str:
        """A thread that has no context yet fails the first time, and tries again inside the device's."""
        self.scope[function] = getattr(driver.api(), function)
        return f"if {function}({arguments})[0]: in_context('{function}', {arguments})"


def _in_context(device: devices.Device, name: str, *arguments: Any) -> None:
    with device.activated():
        driver.call(name, *arguments)
