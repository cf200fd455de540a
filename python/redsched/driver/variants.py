"""Choosing a compilation whose guards hold for a call. Where none does, the function is compiled again."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import lru_cache, partial
from typing import NamedTuple

from redsched.dialect.extents import Extent, product
from redsched.dialect.syntax import FLAG
from redsched.driver.compiler import Program
from redsched.dtypes import as_dtype
from redsched.errors import ArgumentError, CompileError, InternalError, at_user
from redsched.plan import Formula, Launch, Plan, Slot, Step, Triple, evaluate, factors_of, show, symbols_in
from redsched.runtime import guards
from redsched.runtime.devices import Device
from redsched.runtime.executors import Call
from redsched.runtime.guards import Guard, Measured, all_hold
from redsched.runtime.launcher import GridTooLarge, Launcher
from redsched.runtime.layout import Layout, Requirement
from redsched.runtime.overlap import overlaps_itself
from redsched.runtime.recognition import remember
from redsched.schedule import classes

_FULL_ENOUGH = 0.9


class Binding(NamedTuple):
    """A compilation, its call, and the guards of the size class for which that compilation is the one to choose."""

    program: Program
    call: Call
    size_class: tuple[Guard, ...]


class Variants:
    """The compilations of one function. `on_compile` is called for each new one."""

    def __init__(self, program: Program, on_compile: Callable[[], None] = lambda: None) -> None:
        self._first, self._on_compile = program, on_compile
        self._programs: dict[str, Program] = {}
        self._bindings: dict[tuple[tuple[Measured, ...], bool, Device | None], Binding] = {}

    def bind(self, call: Sequence[Measured], any_divisor: bool, device: Device | None) -> Binding:
        """Returns a compilation for a call, on that GPU or else for the simulator.

        `call` has an entry for each argument and each result. `any_divisor` says that a scalar by which the function
        divides is too small or too large for its reciprocal to serve.
        """
        key = tuple(call), any_divisor, device
        if (known := self._bindings.get(key)) is None:
            remember(self._bindings, key, known := self._choose(list(call), any_divisor, device))
        return known

    def size_class(self, values: dict[str, int]) -> tuple[dict[str, object], list[Guard]]:
        """Returns the function attributes that suit these extents, and guards for all the extents that they suit."""
        first, plan = self._first, self._first.plan
        attributes, conditions = dict[str, object](), list[Guard]()
        if any(step.max_rows is not None and evaluate(step.rows, values) > step.max_rows for step in plan.steps):
            attributes["red.unbounded"] = FLAG
        widths: dict[Formula, Triple] = {}
        is_served = all(all_hold(guards.range_guards(*each), values) for each in _given_ranges(plan))
        for step in run_time_width_steps(plan):
            assert step.width is not None and step.widths is not None
            is_right = all_hold(guards.range_guards(step.width, step.widths), values)
            # Kernels that the user has scheduled by hand are used wherever they are right.
            is_served &= is_right
            if not first.is_scheduled:
                bounds, own = self._width_class(step, values)
                conditions += own
                is_served &= bounds == classes.FEW_SHORT_ROWS or bounds == step.widths
                widths[step.width] = min(bounds, widths.get(step.width, bounds), key=lambda each: each[1] - each[0])
        if not is_served:
            attributes["red.widths"] = {str(_extent(formula)): bounds for formula, bounds in widths.items()}
        return attributes, conditions

    def _width_class(self, step: Step, values: dict[str, int]) -> tuple[Triple, list[Guard]]:
        assert step.width is not None
        width, factor = evaluate(step.width, values), _extent(step.width).factor
        # The class of a batch-invariant kernel must not depend on the rows.
        rows = None if self._first.is_batch_invariant else evaluate(step.rows, values)
        least, most, divisor = classes.width_class(width, rows, factor)
        conditions = [*guards.range_guards(step.width, (least, most, divisor))]
        if rows is not None:
            low, high = classes.rows_alike(rows)
            conditions += [Guard(low, "<=", step.rows), Guard(step.rows, "<=", high)]
        if classes.width_class(most, rows, factor).divisor > divisor:  # aligned widths have a kernel of their own
            conditions.append(Guard(("mod", step.width, classes.ALIGNED), "!=", 0))
        return (least, most, divisor), conditions

    def _choose(self, call: list[Measured], any_divisor: bool, device: Device | None) -> Binding:
        program, plan = self._first, self._first.plan
        extents = guards.solve_extents(plan, call, program.place)
        _complete_results(plan, call, extents)
        extents |= guards.measure(call)
        if _has_no_work(plan, call, extents):
            layouts = [each if isinstance(each, Layout) else None for each in call]
            idle = replace(plan, workspaces=(), steps=(), ranges=())
            return Binding(
                program, Call(program.ptx, idle, layouts, _with_strides(idle, call, extents), [], device), ()
            )
        attributes, size_class = self.size_class(extents)
        attributes |= {"red.any_divisor": FLAG} if any_divisor else {}
        refused: GridTooLarge | None = None
        tried = set[str]()
        while True:
            if attributes or not _layouts_fit(plan, call, extents):
                try:
                    program = self._variant(call, attributes)
                except CompileError as error:  # a fixed schedule cannot shrink, and its grid is then the cause
                    raise refused or error from None
            resident = _resident_choices(program, extents, device)
            values = _with_strides(program.plan, call, extents)
            values |= {name: choose(evaluate(most, values)) for name, (most, choose) in resident.items()}
            if (missing := _missing_attributes(program.plan, values, attributes)) and repr(missing) not in tried:
                attributes |= missing
                tried.add(repr(missing))
                continue
            if missing or not _layouts_fit(program.plan, call, extents):
                raise InternalError(at_user(f"no compilation of {plan.name} passes its guards for this call"))
            try:
                return Binding(program, _call(program, call, values, device, resident), tuple(size_class))
            except GridTooLarge as error:
                sms = program.target.sms * error.resident // math.prod(error.launch.grid)
                if program.is_scheduled or sms < 1 or (refused and error.launch.grid == refused.launch.grid):
                    raise
                refused = error
                attributes["red.target"] = asdict(replace(program.target, sms=sms))

    def _variant(self, call: list[Measured], attributes: dict[str, object]) -> Program:
        plan = self._first.plan
        requirements: list[Requirement | None] = [
            each.requirement([not isinstance(extent, int) for extent in slot.shape or ()])
            if isinstance(each, Layout)
            else None
            for slot, each in zip(plan.arguments + plan.results, call)
        ]
        if (key := repr((requirements, attributes))) not in self._programs:
            self._programs[key] = self._first.variant(requirements, attributes)
            self._on_compile()
        return self._programs[key]


def resident_clusters(program: Program, launch: Launch, device: Device | None) -> int | None:
    """Returns how many clusters of a launch fit on a GPU at once. The simulator has no limit."""
    if device is None:
        return None
    with device.activated():
        blocks = Launcher(device, program.ptx, program.plan.chip, launch, 1).resident_blocks(launch)
    return blocks // math.prod(launch.cluster or (1,))


def _resident_choices(
    program: Program, extents: dict[str, int], device: Device | None
) -> dict[str, tuple[Formula, Callable[[int], int]]]:
    """For each symbol that counts resident clusters: the most that are of use, and how to choose, given that."""
    choices: dict[str, tuple[Formula, Callable[[int], int]]] = {}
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


def _resident_symbols(plan: Plan) -> set[Formula]:
    return {step.resident[0] for step in plan.steps if step.resident}


def run_time_width_steps(plan: Plan) -> list[Step]:
    """Returns the steps whose width follows from the call. That of a sum of partials is the runtime's own choice."""
    return [step for step in plan.steps if step.width and step.width not in _resident_symbols(plan)]


def _given_ranges(plan: Plan) -> list[tuple[Formula, Triple]]:
    return [each for each in plan.ranges if not _resident_symbols(plan).intersection(symbols_in(each[0]))]


def _missing_attributes(plan: Plan, values: dict[str, int], attributes: dict[str, object]) -> dict[str, object]:
    """Returns what a compilation still lacks. Other attributes may cut a function differently, into other widths."""
    if not all_hold(guards.grid_guards(plan), values):
        return {"red.unbounded": FLAG}
    if all_hold(guards.width_guards(plan), values):
        return {}
    widths = {step.width: evaluate(step.width, values) for step in run_time_width_steps(plan) if step.width}
    classed = {str(_extent(formula)): tuple(classes.width_class(width)) for formula, width in widths.items()}
    given = attributes.get("red.widths")
    return {"red.widths": classed | (given if isinstance(given, dict) else {})}


def _extent(formula: Formula) -> Extent:
    return product(Extent.parse(str(factor)) for factor in factors_of(formula))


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


def _layouts_fit(plan: Plan, call: list[Measured], extents: dict[str, int]) -> bool:
    values = _with_strides(plan, call, extents)
    return all(all_hold(guards.layout_guards(slot, number), values) for number, slot in _arrays(plan, call))


def _call(
    program: Program,
    call: list[Measured],
    values: dict[str, int],
    device: Device | None,
    resident: dict[str, tuple[Formula, Callable[[int], int]]],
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
