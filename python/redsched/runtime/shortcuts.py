"""Repeating a call on GPU arrays: all that was checked the first time is a key, and the rest is allocate and launch."""

from __future__ import annotations

import ctypes
import itertools
import struct
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from redsched.dtypes import float64, int32
from redsched.runtime import devices, driver
from redsched.runtime.arrays import Primitives, View, allocation_failure, kind_of
from redsched.runtime.executors import Call
from redsched.runtime.launcher import launch_config
from redsched.runtime.recognition import Shortcut, in_order

_MAX_REMEMBERED = 4096
_WORKSPACE_ALIGN = 256

# Puts a call's arguments in the order of the plan's. It must hand each on as it is.
Arrange = Callable[[tuple[Any, ...], dict[str, Any]], Sequence[Any]]
CallArguments = tuple[tuple[Any, ...], dict[str, Any], Any]  # args, kwargs and out


def remember(table: dict[Hashable, Any], key: Hashable, entry: Any) -> None:
    if len(table) >= _MAX_REMEMBERED:
        table.clear()
    table[key] = entry


class _Word(float):
    """Stands for the value at `position` of a call."""

    position: int


def make_shortcut(bound: Call, like: View, as_tuple: bool, arrange: Arrange, call: CallArguments) -> Shortcut | None:
    """For later calls with the key of `call`, which has just been made."""
    (args, kwargs, out), primitives = call, like.kind.shortcuts(like.device)
    if primitives is None or any(slot.shape is None and slot.dtype != float64.name for slot in bound.plan.arguments):
        return None
    values = in_order(args, kwargs, out)
    marked = list(values)
    for position, value in enumerate(values):
        if type(value) is float or kind_of(value):
            marked[position] = _Word(value if type(value) is float else 0)
            marked[position].position = position
    arguments = arrange(tuple(marked[: len(args)]), dict(zip(kwargs, marked[len(args) :])))
    outs = marked[len(args) + len(kwargs) :] or [None] * len(bound.plan.results)
    writer = _Writer(bound, like, primitives, [*arguments, *outs])
    writer.guard(values)
    writer.allocate(isinstance(out, tuple | list))
    writer.launch()
    return writer.finish(as_tuple)


class _Writer:
    """Writes a shortcut as straight-line Python, which is quicker than loops over the plan.

    The text holds only names and numbers made here. Everything else is reached through the function's globals.
    """

    def __init__(self, bound: Call, like: View, primitives: Primitives, given: list[Any]) -> None:
        self.bound, self.ordinal, self.primitives = bound, like.device, primitives
        self.positions = {slot: value.position for slot, value in enumerate(given) if isinstance(value, _Word)}
        self.results = range(len(bound.plan.arguments), len(given))
        self.lines: list[str] = []
        self.scope: dict[str, Any] = primitives._asdict() | {"overwrite": like.kind.overwrite}
        self.scope |= {"failure": allocation_failure, "in_context": partial(_in_context, like.device)}
        self.parameters = [
            f"words[{self.positions[slot]}]" if slot in self.positions else self._name(value)
            for slot, value in enumerate(given)
        ]

    def _name(self, value: Any) -> str:
        self.scope[name := f"k{len(self.scope)}"] = value
        return name

    def guard(self, values: Sequence[Any]) -> None:
        """What the key leaves open: the current device, floats that were compiled in, and results over arguments."""
        tests = [f"current_device() != {self.ordinal}"]
        for position, value in enumerate(values):
            if type(value) is float and position not in self.positions.values():
                tests.append(f"words[{position}] != {self._name(value)}")
        layouts = self.bound.layouts
        for result, slot in itertools.permutations(self.positions, 2):
            if result in self.results and (own := layouts[result]) and (other := layouts[slot]):
                distance = f"{self.parameters[result]} - {self.parameters[slot]}"
                in_place = self.bound.plan.results[result - self.results.start].in_place
                unless = f" and {distance}" if slot in in_place and own[1:] == other[1:] else ""
                tests.append(f"({other.span[0] - own.span[1]} < {distance} < {other.span[1] - own.span[0]}{unless})")
        self.lines.append(f"if {' or '.join(tests)}: return None")

    def allocate(self, out_is_tuple: bool) -> None:
        """The workspaces share one allocation."""
        self.lines.append("try:")
        size = 0
        for slot, layout in enumerate(self.bound.layouts):
            if slot < self.results.start or layout is None:
                continue
            if slot in self.positions:
                array = f"out[{slot - self.results.start}]" if out_is_tuple else "out"
                self.lines.append(f" overwrite(r{slot} := {array})")
            elif slot in self.results:
                self.lines.append(f" r{slot} = {self._name(self.primitives.allocator(layout.shape, layout.dtype))}()")
                self.parameters[slot] = f"address(r{slot})"
            else:
                self.parameters.append(f"start + {size}")
                size += -(-max(1, layout.span[1]) // _WORKSPACE_ALIGN) * _WORKSPACE_ALIGN
        if size:
            allocator = self._name(self.primitives.allocator((size // int32.itemsize,), int32))
            self.lines.append(f" start = address(workspace := {allocator}())")
        self.lines.append("except (MemoryError, RuntimeError) as error: raise failure(error) from None")

    def launch(self) -> None:
        """One buffer holds every parameter, and each launch points at its own."""
        bound, slots = self.bound, len(self.parameters)
        buffer = (ctypes.c_int64 * (slots + len(bound.symbols)))(*[0] * slots, *bound.symbols)
        codes = "".join("d" if slot.shape is None else "q" for slot in bound.plan.arguments).ljust(slots, "q")
        self.scope |= {"buffer": buffer, "pack": struct.Struct(f"<{codes}").pack_into, "lock": threading.Lock()}
        self.scope |= {"launch": driver.api().cuLaunchKernelEx, "last": 0}
        self.lines.append(f"now = stream({self.ordinal})")
        for slot, count in bound.zeroed:
            self.lines.append(f"in_context('cuMemsetD32Async', {self.parameters[slot]}, 0, {count}, now)")
        configs = [self._name(launch_config(launch)) for _, launch in bound.launches]
        self.lines += ["with lock:", f" pack(buffer, 0, {', '.join(self.parameters)})"]
        self.lines.append(" if now != last: " + "".join(f"{config}.hStream = " for config in configs) + "last = now")
        for (step, _), launcher, config in zip(bound.launches, bound.launchers_on(self.ordinal), configs):
            places = [ctypes.addressof(buffer) + 8 * slot for slot in (*step.buffers, *range(slots, len(buffer)))]
            self._name(pointers := (ctypes.c_void_p * len(places))(*places))
            arguments = f"{config}, {self._name(launcher.function)}, {ctypes.addressof(pointers)}, 0"
            # A thread that has no context yet fails here, and tries again inside the device's.
            self.lines.append(f" if launch({arguments})[0]: in_context('cuLaunchKernelEx', {arguments})")

    def finish(self, as_tuple: bool) -> Shortcut:
        returned = "".join(f"r{slot}" + "," * as_tuple for slot in self.results)
        exec("\n ".join(["def run(words, out):", "global last", *self.lines, f"return {returned}"]), self.scope)
        run: Shortcut = self.scope["run"]
        return run


def _in_context(ordinal: int, name: str, *arguments: Any) -> None:
    with devices.device(ordinal).activated():
        driver.call(name, *arguments)
