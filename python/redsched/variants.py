"""Guards. What a compilation assumed is checked for each call, and a failure means another compilation."""

from __future__ import annotations

import math
from dataclasses import asdict, replace

from redsched.compiler import Program
from redsched.dialect.extents import Extent, product
from redsched.dialect.syntax import FLAG
from redsched.dtypes import as_dtype
from redsched.errors import ArgumentError, at_user
from redsched.plan import Formula, Launch, Plan, Step, evaluate
from redsched.runtime import devices
from redsched.runtime.arrays import HOST
from redsched.runtime.executors import Call
from redsched.runtime.launcher import GridTooLarge, Launcher
from redsched.runtime.layout import Layout, check_shape, fits, shape_of, solve_extents
from redsched.schedule.heuristics.classes import width_class

Layouts = tuple[Layout | None, ...]

_MAX_REMEMBERED_CALLS = 4096
_FULL_ENOUGH = 0.9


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
            resident = _choose_resident(program, extents, device)
            symbols = extents | resident
            if any(step.min_grid and step.launch(symbols).grid[0] < step.min_grid for step in program.plan.steps):
                assumptions["red.unbounded"] = FLAG  # the final sum's split was elided for more blocks than fit
                continue
            bound = _call(program, layouts, symbols)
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
        counted = [step.resident[0] for step in steps if step.resident]  # these widths are ours to choose
        steps = tuple(step for step in steps if step.width not in counted)
        widths = {step.width: evaluate(step.width, extents) for step in steps if step.width}
        # Kernels that the user has scheduled by hand are used wherever they are right, and others where they are fast.
        served = all(_serves(step, widths[step.width], self._first.is_scheduled) for step in steps if step.width)
        if not served:
            assumptions["red.widths"] = {str(_extent(formula)): tuple(width_class(n)) for formula, n in widths.items()}
        return assumptions


def resident_clusters(program: Program, launch: Launch, device: int) -> int | None:
    """How many clusters of a launch fit on a GPU at once. The simulator has no limit."""
    if device == HOST:
        return None
    gpu = devices.device(device)
    with gpu.activated():
        blocks = Launcher(gpu, program.ptx, program.plan.chip, launch, 1).resident_blocks(launch)
    return blocks // math.prod(launch.cluster or (1,))


def _choose_resident(program: Program, extents: dict[str, int], device: int) -> dict[str, int]:
    chosen: dict[str, int] = {}
    for step in (step for step in program.plan.steps if step.resident):
        symbol, useful = step.resident or ()
        count = min(evaluate(useful, extents), chosen.get(str(symbol), 2**31))
        fitting = resident_clusters(program, step.launch(extents | {str(symbol): 1}), device)
        period = max((each.widths[2] for each in program.plan.steps if each.widths and each.width == symbol), default=1)
        chosen[str(symbol)] = _whole_waves(max(period, count), fitting or count or 1, period)
    return chosen


def _whole_waves(most: int, fitting: int, period: int) -> int:
    """A multiple of `period`, up to `most`, that fills nearly whole waves of `fitting` clusters: as few as will do."""
    if most <= fitting:
        return most
    counts = [waves * fitting // period * period for waves in range(1, most // fitting + 1)]
    fills = [min(_FULL_ENOUGH, count / (waves * fitting)) for waves, count in enumerate(counts, 1)]
    return counts[fills.index(max(fills))] or period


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
    # Without rows, the partials are still stored, as identities.
    steps = [step for step in plan.steps if evaluate(step.rows, symbols) or step.resident]
    for step in (step for step in steps if evaluate(step.rows, symbols)):
        is_empty = [0 in layout.shape for slot in step.buffers if (layout := layouts[slot])]
        if any(is_empty) and not (step.width and all(is_empty)):
            raise ArgumentError(
                at_user(f"a run-time extent of {plan.name} is 0 but rows remain; compile for that shape")
            )
    launches = [(step, step.launch(symbols)) for step in steps if not step.width or evaluate(step.width, symbols)]
    return Call(program.ptx, plan, layouts, list(symbols.values()), launches)
