"""The one writer of launch code. Straight-line Python is many times quicker than loops over a plan.

Every launch on a GPU runs lines that `LaunchWriter.launch` wrote: a first call, a repeated one, and one from Inductor.
The text holds only names and numbers made here. Everything else is reached through the function's globals.
"""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from redsched.dtypes import DType, as_dtype, float64, int32
from redsched.plan import Formula, Plan, evaluate, multiply, symbols_in
from redsched.runtime import devices, driver
from redsched.runtime.arrays import Primitives
from redsched.runtime.functions import LoadedFunction, launch_config
from redsched.runtime.graphs import LEGACY_STREAM, keep_for_graph

_WORKSPACE_ALIGN = 256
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


def function_text(heading: str, body: Iterable[str]) -> str:
    return "\n".join([f"def {heading}:", *body]).replace("\n", "\n ")


def define(text: str, scope: dict[str, Any]) -> Callable[..., Any]:
    """Returns the one function that `text` defines, with `scope` as its globals."""
    scope["__name__"], defined = __name__, dict[str, Callable[..., Any]]()
    exec(text, scope, defined)
    return defined.popitem()[1]


class LaunchWriter:
    """Collects the `lines` of a function that launches these functions on the stream `now`. `scope` holds its globals.

    If it serves just one set of shapes, `values` gives the plan's symbols. Otherwise they are its variables.
    """

    def __init__(
        self,
        plan: Plan,
        device: devices.Device,
        functions: Sequence[LoadedFunction],
        values: dict[str, int] | None = None,
    ) -> None:
        self.plan, self.device, self.functions, self.values = plan, device, functions, values
        self.lines = ["global last, last_grids"]
        self.scope: dict[str, Any] = {"last": 0, "last_grids": None}

    def name(self, value: Any) -> str:
        """Returns the name of a new global that holds `value`."""
        self.scope[name := f"k{len(self.scope)}"] = value
        return name

    def fold(self, formula: Formula) -> Formula:
        """Returns the formula's value if all calls of the function share it, and otherwise the formula."""
        return formula if self.values is None else evaluate(formula, self.values)

    def per_shape(self, expression: str) -> str:
        """Returns an expression for a value that depends only on the shapes, which a call need not compute again."""
        return f"({expression})"  # if it is of numbers, Python computes it as it compiles the text

    def find_stream(self, library: Primitives, own_stream: str = "") -> str:
        """Sets `now` to the library's current stream, or to an array's own.

        Returns a test of whether that stream is in the context that the functions were loaded into.
        """
        device = self.device  # the generated code must not keep the writer, which may hold a call's arrays
        ordinal, context = device.ordinal, int(device.context)
        self.scope |= library._asdict()
        self.lines.append(f"now = {own_stream or f'stream({ordinal})'}")
        in_context = self.name(lambda stream: devices.for_stream(ordinal, stream) is device)
        current = self.name(driver.api().cuCtxGetCurrent)
        # A default stream belongs to whichever context is current. Any other keeps its own.
        is_known = f"(now == last if now > {devices.LAST_DEFAULT_STREAM} else int({current}()[1]) == {context})"
        return f"current_device() == {ordinal} and ({is_known} or {in_context}(now))"

    def empty(self, shape: Iterable[Formula], strides: Iterable[Formula], dtype: DType, own_stream: str = "") -> str:
        """Returns an expression for a new array of the library that `find_stream` was given."""
        layout = ", ".join(self.per_shape(as_tuple(each)) for each in (shape, strides))
        return f"empty({layout}, {self.name(self.scope['element_type'](dtype))}, {own_stream})"

    def allocate_workspaces(self, indent: str = "") -> list[str]:
        """Adds a line that allocates all workspaces as one array. Returns an expression for the address of each."""
        addresses, end = [], "0"
        for slot in self.plan.workspaces:
            size = "max", 1, multiply([*(slot.shape or ()), as_dtype(slot.dtype).itemsize])
            blocks = self.fold(("ceildiv", size, _WORKSPACE_ALIGN))
            addresses.append(f"start + {end}")
            end = self.per_shape(f"{end} + {as_python(blocks)} * {_WORKSPACE_ALIGN}")
        if addresses and self.scope["scratch"]:
            self.lines.append(f"{indent}start = (workspace := scratch({end}, now)).address")
        elif addresses:
            words = f"{end} // {int32.itemsize}"
            self.lines.append(f"{indent}start = address(workspace := {self.empty([words], [1], int32)})")
        return addresses

    def launch(self, slots: Sequence[str], workspace: str = "") -> None:
        """Adds the lines that clear the counters and start the kernels. `slots` gives each one's address or value.

        `workspace` names what a CUDA graph must keep, besides the code.
        """
        needed = f"({self.name({each.module for each in self.functions})}, {workspace})"
        is_captured = f"now > {LEGACY_STREAM} and {self.name(driver.api().cuStreamIsCapturing)}(now)[1]"
        self.lines.append(f"if {is_captured}: {self.name(keep_for_graph)}(now, {needed})")
        for number, slot in enumerate(self.plan.slots):
            if slot.zeroed:
                self.lines.append(self._driver_call("cuMemsetD32Async", f"{slots[number]}, 0, {slot.zeroed}, now"))

        # One buffer holds every parameter, and each launch points at its own. All calls share it, under a lock.
        parameters = [*slots, *(str(self.fold(f"s{number}")) for number in range(self.plan.symbols))]
        buffer = (ctypes.c_int64 * len(parameters))()
        codes = "".join("d" if slot.dtype == float64.name and slot.shape is None else "q" for slot in self.plan.slots)
        pack = self.name(partial(struct.Struct("<" + codes.ljust(len(buffer), "q")).pack_into, buffer, 0))
        configs = [self.name(launch_config(each.launch)) for each in self.functions]
        self.lines += [f"with {self.name(threading.Lock())}:", f" {pack}({', '.join(parameters)})"]
        self.lines.append(" if now != last: " + "".join(f"{each}.hStream = " for each in configs) + "last = now")
        grids = {
            f"{config}.gridDim{dim}": size
            for config, each in zip(configs, self.functions)
            for dim, size in zip("XYZ", each.step.grid)
            if symbols_in(self.fold(size))
        }
        if grids:
            sizes = self.per_shape(as_tuple(grids.values()))
            self.lines.append(f" if {sizes} is not last_grids: {as_tuple(grids)} = last_grids = {sizes}")
        for config, each in zip(configs, self.functions):
            used = (*each.step.buffers, *range(len(slots), len(buffer)))
            self.name(pointers := (ctypes.c_void_p * len(used))(*(ctypes.addressof(buffer) + 8 * n for n in used)))
            arguments = f"{config}, {self.name(each.handle)}, {ctypes.addressof(pointers)}, 0"
            if each.step.copies:
                self.lines.append(" if {} != {}:".format(*(slots[number] for number in each.step.copies)))
            self.lines.append(("  " if each.step.copies else " ") + self._driver_call("cuLaunchKernelEx", arguments))

    def _driver_call(self, function: str, arguments: str) -> str:
        """Returns a line that calls the driver. A thread with no context fails, and tries again in the GPU's."""
        again = self.name(partial(_in_context, self.device, function))
        return f"if {self.name(getattr(driver.api(), function))}({arguments})[0]: {again}({arguments})"


def _in_context(device: devices.Device, name: str, *arguments: Any) -> None:
    with device.activated():
        driver.call(name, *arguments)
