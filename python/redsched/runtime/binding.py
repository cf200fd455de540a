"""From a plan and the layouts of one call to its launches."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, Protocol

from redsched.dtypes import as_dtype
from redsched.errors import ArgumentError, at_user
from redsched.plan import Formula, Launch, Plan, Slot, evaluate, show, symbols_in
from redsched.runtime import guards
from redsched.runtime.devices import Device
from redsched.runtime.executors import Call
from redsched.runtime.guards import Guard, Measured, all_hold
from redsched.runtime.launcher import Launcher
from redsched.runtime.layout import Layout
from redsched.runtime.overlap import overlaps_itself
from redsched.runtime.recognition import remember

_FULL_ENOUGH = 0.9

Resident = dict[str, tuple[Formula, Callable[[int], int]]]  # as in `Call`
SizeClass = tuple[Guard, ...]


class Card(Protocol):
    @property
    def sms(self) -> int: ...


class Compiled(Protocol):
    """One compilation of a function."""

    ptx: str
    plan: Plan
    place: str  # where it comes from, for messages

    @property
    def target(self) -> Card:
        """The GPU that it was compiled for."""

    @property
    def lowered(self) -> str:
        """The MLIR text that the simulator runs."""

    @property
    def simulated(self) -> Any:
        """That text, decoded for the simulator."""


class Binding(NamedTuple):
    """A compilation, its call, and the guards of the size class for which that compilation is the one to choose."""

    program: Compiled
    call: Call
    size_class: SizeClass


class Compilations(ABC):
    """The compilations of one function, which differ in the layouts and the sizes that they serve."""

    def __init__(self, first: Compiled) -> None:
        self.first = first
        self._bindings: dict[tuple[tuple[Measured, ...], bool, Device | None], Binding] = {}

    def bind(self, call: Sequence[Measured], any_divisor: bool, device: Device | None) -> Binding:
        """Returns a compilation for a call, on that GPU or else for the simulator.

        `call` has an entry for each argument and each result. `any_divisor` says that a scalar by which the function
        divides is too small or too large for its reciprocal to serve.
        """
        key = tuple(call), any_divisor, device
        if (known := self._bindings.get(key)) is None:
            remember(self._bindings, key, known := self._bind(list(call), any_divisor, device))
        return known

    def _bind(self, call: list[Measured], any_divisor: bool, device: Device | None) -> Binding:
        first, plan = self.first, self.first.plan
        extents = guards.solve_extents(plan, call, first.place)
        _complete_results(plan, call, extents)
        extents |= guards.measure(call)
        if not _has_no_work(plan, call, extents):
            return self._choose(call, extents, any_divisor, device)
        layouts = [each if isinstance(each, Layout) else None for each in call]
        idle = replace(plan, workspaces=(), steps=(), ranges=())
        return Binding(first, Call(first.ptx, idle, layouts, _with_strides(idle, call, extents), [], device), ())

    @abstractmethod
    def _choose(
        self, call: list[Measured], extents: dict[str, int], any_divisor: bool, device: Device | None
    ) -> Binding:
        """`extents` holds the measurements of the call, and the extents that follow from them."""


def all_symbols(
    program: Compiled, call: list[Measured], extents: dict[str, int], device: Device | None
) -> tuple[dict[str, int], Resident]:
    """Returns the extents together with the strides and the numbers of resident clusters, and how those are chosen."""
    resident, values = _resident_choices(program, extents, device), _with_strides(program.plan, call, extents)
    return values | {name: choose(evaluate(most, values)) for name, (most, choose) in resident.items()}, resident


def resident_clusters(program: Compiled, launch: Launch, device: Device | None) -> int | None:
    """Returns how many clusters of a launch fit on a GPU at once. The simulator has no limit."""
    if device is None:
        return None
    with device.activated():
        blocks = Launcher(device, program.ptx, program.plan.chip, launch, 1).resident_blocks(launch)
    return blocks // math.prod(launch.cluster or (1,))


def _resident_choices(program: Compiled, extents: dict[str, int], device: Device | None) -> Resident:
    """For each symbol that counts resident clusters: the most that are of use, and how to choose, given that."""
    choices: Resident = {}
    for step in (step for step in program.plan.steps if step.resident):
        symbol, useful = step.resident or ()
        useful = ("min", useful, choices[str(symbol)][0]) if symbol in choices else useful
        one_each = step.launch(extents | {str(symbol): 1})  # a cluster for each group of rows
        groups = max(1, one_each.grid[0] // (step.cluster or (1,))[0])
        fitting = resident_clusters(program, replace(one_each, grid=step.cluster or (1, 1, 1)), device)
        fitting = fitting and max(1, fitting // groups)
        period = max((each.widths[2] for each in program.plan.steps if each.widths and each.width == symbol), default=1)
        choices[str(symbol)] = useful, lru_cache(maxsize=None)(partial(_whole_waves, fitting=fitting, period=period))
    return choices


def _whole_waves(most: int, fitting: int | None, period: int) -> int:
    """A multiple of `period`, up to `most`, that fills nearly whole waves of `fitting` clusters: as few as will do."""
    most = max(period, most)
    if not fitting or most <= fitting:
        return most
    counts = [waves * fitting // period * period for waves in range(1, most // fitting + 1)]
    fills = [min(_FULL_ENOUGH, count / (waves * fitting)) for waves, count in enumerate(counts, 1)]
    return counts[fills.index(max(fills))] or period


def _dense(slot: Slot, values: dict[str, int]) -> Layout:
    return Layout.dense(as_dtype(slot.dtype), tuple(evaluate(extent, values) for extent in slot.shape or ()))


def _complete_results(plan: Plan, call: list[Measured], extents: dict[str, int]) -> None:
    """Gives a dense layout to each result that has no `out=`."""
    for number, slot in enumerate(plan.results, len(plan.arguments)):
        if not isinstance(given := call[number], Layout):
            call[number] = _dense(slot, extents)
        elif overlaps_itself(given.shape, given.strides):
            raise ArgumentError(at_user("out= is a broadcast array or a sliding window, whose elements share memory"))


def _has_no_work(plan: Plan, call: list[Measured], values: dict[str, int]) -> bool:
    """Whether all results are empty. Otherwise raises, unless the plan's assumptions about extents hold."""
    shapes = [each.shape for each in call[len(plan.arguments) :] if isinstance(each, Layout)]
    if all(min(shape, default=1) == 0 for shape in shapes):
        return True
    for guard in guards.assumption_guards(plan):
        if not guard.holds(values):
            names = dict.fromkeys(symbols_in(guard.right))
            known = ", ".join(f"{name} = {values[name]}" for name in names)
            shown = "; ".join(
                f"{slot.name} is [{', '.join(map(show, slot.shape))}]" for slot in plan.arguments if slot.shape
            )
            raise ArgumentError(
                at_user(f"{plan.name} was compiled for {guard} ({shown}), but {known}; compile for this shape")
            )
    return False


def _arrays(plan: Plan, call: list[Measured]) -> list[tuple[int, Slot]]:
    """Returns the number and the slot of each argument and result that has elements."""
    slots = enumerate(zip(plan.arguments + plan.results, call))
    return [(number, slot) for number, (slot, each) in slots if isinstance(each, Layout) and 0 not in each.shape]


def _with_strides(plan: Plan, call: list[Measured], extents: dict[str, int]) -> dict[str, int]:
    strides = [each for number, slot in _arrays(plan, call) for each in guards.define_strides(slot, number)]
    return guards.apply_definitions(strides, {f"s{number}": 0 for number in range(plan.symbols)} | extents)


def layouts_fit(plan: Plan, call: list[Measured], extents: dict[str, int]) -> bool:
    values = _with_strides(plan, call, extents)
    return all(all_hold(guards.layout_guards(slot, number), values) for number, slot in _arrays(plan, call))


def make_call(
    program: Compiled,
    call: list[Measured],
    values: dict[str, int],
    device: Device | None,
    resident: Resident,
) -> Call:
    plan = program.plan
    layouts = [each if isinstance(each, Layout) else None for each in call]
    layouts += [_dense(slot, values) for slot in plan.workspaces]
    launches = []
    for step in plan.steps:
        has_rows, has_columns = (evaluate(extent, values) > 0 for extent in (step.rows, step.width or 1))
        is_empty = [0 in layout.shape for slot in step.buffers if (layout := layouts[slot])]
        if has_rows and (any(is_empty) or not has_columns) and not (step.width and all(is_empty)):
            raise ArgumentError(
                at_user(f"a run-time extent of {plan.name} is 0 but rows remain; compile for that shape")
            )
        # Without rows, the partials are still stored, as identities.
        if has_columns and (has_rows or step.resident):
            launches.append((step, step.launch(values)))
    return Call(program.ptx, plan, layouts, values, launches, device, resident)
