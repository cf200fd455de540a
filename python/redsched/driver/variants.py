"""Choosing a compilation whose guards hold for a call. Where none does, the function is compiled again."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from redsched.dialect.context import mlir_context
from redsched.dialect.shapes.extents import Extent, product
from redsched.dialect.syntax import FLAG
from redsched.driver.compiler import Program
from redsched.errors import CompileError, InternalError, at_user
from redsched.plan import Formula, Plan, Step, Triple, evaluate, factors_of, symbols_in
from redsched.runtime import guards
from redsched.runtime.binding import Call, Compilations, Compiled, Facts, SizeClass, Unserved, layouts_fit, prepare
from redsched.runtime.devices import Device
from redsched.runtime.functions import DoesNotFit, GridTooLarge
from redsched.runtime.guards import Guard, all_hold
from redsched.runtime.layout import Layout, Requirement
from redsched.schedule import classes
from redsched.target import AnyCard, Target


class Variants(Compilations):
    """Compiles the function again as calls need it. `on_compile` is called for each new compilation."""

    first: Program

    def __init__(self, program: Program, on_compile: Callable[[], None] = lambda: None) -> None:
        super().__init__({program: []})
        self._on_compile = on_compile
        self._largest = replace(program.target, sms=max(program.target.sms, program.target.most_sms), most_sms=0)

    def to_save(self) -> dict[Compiled, list[SizeClass]]:
        """A saved kernel never compiles, so this adds the compilations that the other cards with its chip will need."""
        found = {program: each for program, each in super().to_save().items() if each or program is self.first}
        for program, size_classes in list(found.items()):
            assert isinstance(program, Program)
            for other in self._for_other_cards(program):
                same = next((each for each in found if each.ptx == other.ptx), other)
                found[same] = list(dict.fromkeys(found.get(same, []) + size_classes))
        return found

    def _for_other_cards(self, program: Program) -> Iterator[Program]:
        if program.target.most_sms > program.target.sms:
            yield _retargeted(program, self._largest)
        for card in program.target.smaller_cards():
            if not (program.is_scheduled or _surely_fits(program.plan, card)):
                with suppress(CompileError):  # the user's own schedule needs a larger card
                    yield (program := _retargeted(program, card))

    def size_class(self, values: dict[str, int]) -> tuple[dict[str, object], list[Guard]]:
        """Returns the function attributes that suit these extents, and guards for all the extents that they suit."""
        first, plan = self.first, self.first.plan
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
        rows = None if self.first.is_batch_invariant else evaluate(step.rows, values)
        least, most, divisor = classes.width_class(width, rows, factor)
        conditions = [*guards.range_guards(step.width, (least, most, divisor))]
        if rows is not None:
            low, high = classes.rows_alike(rows)
            conditions += [Guard(low, "<=", step.rows), Guard(step.rows, "<=", high)]
        if classes.width_class(most, rows, factor).divisor > divisor:  # aligned widths have a kernel of their own
            conditions.append(Guard(("mod", step.width, classes.ALIGNED), "!=", 0))
        return (least, most, divisor), conditions

    def _choose(self, facts: Facts) -> Call:
        device, target = facts.device, self.first.target
        attributes, size_class = self.size_class(facts.values)
        if facts.any_divisor:
            attributes["red.any_divisor"] = FLAG
        if device and target.most_sms and device.sms > target.sms:
            attributes["red.target"] = asdict(self._largest)
        refused: DoesNotFit | None = None
        tried = set[str]()
        while True:
            try:
                program, chosen_for = self._variant(facts, attributes)
            except CompileError as error:  # a fixed schedule cannot shrink, and its grid is then the cause
                raise refused or error from None
            try:
                bound = prepare(program, facts, tuple(size_class))
            except Unserved as error:
                missing = error.values and _missing_attributes(program.plan, error.values, attributes)
                if not missing or repr(missing) in tried:
                    raise InternalError(at_user(f"no compilation of {program.plan.name} serves {error}")) from None
                attributes |= missing
                tried.add(repr(missing))
            except DoesNotFit as error:
                assert device is not None
                smaller = _shrunk(program.target, device, error)
                if program.is_scheduled or smaller is None or (refused and str(error) == str(refused)):
                    raise
                refused, attributes["red.target"] = error, asdict(smaller)
            else:
                if bound.size_class not in chosen_for:
                    chosen_for.append(bound.size_class)
                return bound

    def _variant(self, facts: Facts, attributes: dict[str, object]) -> tuple[Any, list[SizeClass]]:
        """Returns the table's entry for the call's layouts and these attributes, and compiles it if it is new."""
        first = self.first
        if not attributes and layouts_fit(first.plan, facts):
            return self.table.obtain(first, lambda: (first, []))
        requirements: list[Requirement | None] = [
            each.requirement([not isinstance(extent, int) for extent in slot.shape or ()])
            if isinstance(each, Layout)
            else None
            for slot, each in zip(first.plan.slots, facts.slots)
        ]

        def compile_variant() -> tuple[Program, list[SizeClass]]:
            program = first.variant(requirements, attributes)
            self._on_compile()
            return program, []

        return self.table.obtain(repr((requirements, attributes)), compile_variant)


def for_common_card(program: Program, chip: AnyCard) -> Program:
    """Returns a program whose own PTX launches on all of the chip's usual cards. Larger ones still get theirs."""
    if chip.common.sms == chip.sms or _blocks_at_barrier(program.plan) <= chip.common.sms:
        return program
    with suppress(CompileError):
        if _blocks_at_barrier((smaller := _retargeted(program, chip.common)).plan) < _blocks_at_barrier(program.plan):
            return smaller
    return program  # the user has fixed its grid


def _retargeted(program: Program, target: Target) -> Program:
    with mlir_context():
        module = program.module()
        target.store(module.operation)
        return Program(module.operation)


def _shrunk(target: Target, device: Device, error: DoesNotFit) -> Target | None:
    """Returns the target to try once a GPU has refused a launch, or None if there is no smaller one."""
    sms = min(target.sms, device.sms)
    if isinstance(error, GridTooLarge) and sms == target.sms:
        sms = sms * error.resident // math.prod(error.launch.grid)
    limits = {name: min(getattr(target, name), getattr(device, name)) for name in ("max_cluster", "shared_per_block")}
    smaller = replace(target, sms=max(1, sms), **limits)
    return replace(smaller, most_sms=0) if sms and smaller != target else None


def _blocks_at_barrier(plan: Plan) -> int:
    """Returns the most blocks that must be resident at once, whatever the GPU has room for."""
    large = {f"s{number}": 2**20 for number in range(plan.symbols)}
    fixed = [step for step in plan.steps if step.cooperative and not step.resident]
    return max((math.prod(step.launch(large).grid) for step in fixed), default=0)


def _surely_fits(plan: Plan, card: Target) -> bool:
    """Whether all launches fit even if each block takes a whole SM."""
    return _blocks_at_barrier(plan) <= card.sms and all(
        math.prod(step.cluster or (1,)) <= card.max_cluster
        and step.shared_bytes <= card.shared_per_block
        and not (step.cooperative and step.resident)
        for step in plan.steps
    )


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
    widths = {step.width: evaluate(step.width, values) for step in run_time_width_steps(plan) if step.width}
    classed = {str(_extent(formula)): tuple(classes.width_class(width)) for formula, width in widths.items()}
    given = attributes.get("red.widths")
    return {"red.widths": classed | (given if isinstance(given, dict) else {})}


def _extent(formula: Formula) -> Extent:
    return product(Extent.parse(str(factor)) for factor in factors_of(formula))
