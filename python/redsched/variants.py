"""Guards. What a compilation assumed is checked for each call, and a failure means another compilation."""

from __future__ import annotations

import math
from dataclasses import asdict, replace

from redsched.compiler import Program
from redsched.dialect.extents import Extent, product
from redsched.dialect.syntax import FLAG
from redsched.dtypes import as_dtype
from redsched.errors import ArgumentError, at_user
from redsched.plan import Formula, Plan, Step, evaluate
from redsched.runtime.arrays import HOST
from redsched.runtime.executors import Call
from redsched.runtime.launcher import GridTooLarge
from redsched.runtime.layout import Layout, check_shape, fits, shape_of, solve_extents
from redsched.schedule.heuristics.classes import width_class

Layouts = tuple[Layout | None, ...]

_MAX_REMEMBERED_CALLS = 4096


class Variants:
    """The compilations of one function."""

    def __init__(self, program: Program) -> None:
        self._first = program
        self._programs: dict[str, Program] = {}
        self._calls: dict[tuple[Layouts, int], tuple[Program, Call]] = {}

    def bind(self, layouts: Layouts, device: int) -> tuple[Program, Call]:
        """A program whose guards hold for these arguments and results, on that GPU or for the simulator."""
        if (known := self._calls.get((layouts, device))) is None:
            if len(self._calls) >= _MAX_REMEMBERED_CALLS:
                self._calls.clear()
            known = self._calls[layouts, device] = self._choose(list(layouts), device)
        return known

    def _choose(self, layouts: list[Layout | None], device: int) -> tuple[Program, Call]:
        program, plan = self._first, self._first.plan
        extents = solve_extents(plan, layouts, program.place)
        _complete_results(plan, layouts, extents)
        assumptions = self._assumptions(extents)
        refused = None
        while True:
            if assumptions or not _fit(plan, layouts, dict(extents)):
                requirements = [layout and layout.requirement() for layout in layouts]
                key = repr((requirements, assumptions))
                program = self._programs[key] = self._programs.get(key) or self._first.variant(
                    requirements, assumptions
                )
            bound = _call(program, layouts, extents)
            try:
                if device != HOST:
                    bound.launchers_on(device)
                return program, bound
            except GridTooLarge as error:
                sms = program.target.sms * error.resident // math.prod(error.launch.grid)
                if program.is_scheduled or sms < 1 or error.launch.grid == refused:
                    raise
                refused = error.launch.grid
                assumptions["red.target"] = asdict(replace(program.target, sms=sms))

    def _assumptions(self, extents: dict[str, int]) -> dict[str, object]:
        """The attributes that a compilation for these extents needs, beyond those of the first."""
        steps, assumptions = self._first.plan.steps, dict[str, object]()
        if any(step.max_rows is not None and evaluate(step.rows, extents) > step.max_rows for step in steps):
            assumptions["red.unbounded"] = FLAG
        widths = {step.width: evaluate(step.width, extents) for step in steps if step.width}
        # Kernels that the user has scheduled by hand are used wherever they are right, and others where they are fast.
        served = all(_serves(step, widths[step.width], self._first.is_scheduled) for step in steps if step.width)
        if not served:
            assumptions["red.widths"] = {str(_extent(formula)): tuple(width_class(n)) for formula, n in widths.items()}
        return assumptions


def _serves(step: Step, width: int, at_any_speed: bool) -> bool:
    assert step.widths is not None
    least, most, divisor = step.widths
    own = width_class(width)
    is_fast = (least, most) == own[:2] and divisor % own.divisor == 0
    return least <= width <= most and width % divisor == 0 and (at_any_speed or is_fast)


def _extent(formula: Formula) -> Extent:
    if isinstance(formula, tuple):
        return product(map(_extent, formula[1:]))
    return Extent.parse(str(formula))


def _complete_results(plan: Plan, layouts: list[Layout | None], extents: dict[str, int]) -> None:
    for index, slot in enumerate(plan.results, len(plan.arguments)):
        if given := layouts[index]:
            check_shape(slot, given, extents, f"out= of {plan.name}")
            if any(size > 1 and stride == 0 for size, stride in zip(given.shape, given.strides)):
                raise ArgumentError(at_user("out= is a broadcast array, whose elements share memory"))
        else:
            layouts[index] = Layout.dense(as_dtype(slot.dtype), shape_of(slot, extents))


def _fit(plan: Plan, layouts: list[Layout | None], symbols: dict[str, int]) -> bool:
    return all(fits(slot, layout, symbols) for slot, layout in zip(plan.arguments + plan.results, layouts) if layout)


def _call(program: Program, layouts: list[Layout | None], extents: dict[str, int]) -> Call:
    plan = program.plan
    symbols = {f"s{index}": extents.get(f"s{index}", 0) for index in range(plan.symbols)}
    fitted = _fit(plan, layouts, symbols)
    assert fitted
    layouts = layouts + [Layout.dense(as_dtype(slot.dtype), shape_of(slot, symbols)) for slot in plan.workspaces]
    steps = [step for step in plan.steps if evaluate(step.rows, symbols)]
    for step in steps:
        is_empty = [0 in layout.shape for slot in step.buffers if (layout := layouts[slot])]
        if any(is_empty) and not (step.width and all(is_empty)):
            raise ArgumentError(
                at_user(f"a run-time extent of {plan.name} is 0 but rows remain; compile for that shape")
            )
    launches = [(step, step.launch(symbols)) for step in steps if not step.width or evaluate(step.width, symbols)]
    return Call(program.ptx, plan, layouts, list(symbols.values()), launches)
