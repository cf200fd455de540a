"""Guards: every fact about a call that a plan's kernels rely on, as comparisons of formulas.

The formulas use the plan's symbols, and *measurements* of the call. For the argument or result in slot 2 those are
`shape2_0`, `stride2_0` and so on for each dimension, `address2` (modulo 16), or for an integer scalar `value2`.
A first call evaluates the guards, and `shortcuts` compiles the same list into Python for later calls.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from redsched.dtypes import as_dtype
from redsched.errors import ArgumentError, at_user
from redsched.plan import Definition, Formula, Plan, Slot, Triple, evaluate, show, solve, symbols_in
from redsched.runtime.layout import Layout

# What is known of a slot in one call: an array's layout, the value of an int that is used as a size, or nothing.
Measured = Layout | int | None

_RELATIONS = {"==": operator.eq, "!=": operator.ne, "<=": operator.le}


class Guard(NamedTuple):
    left: Formula
    relation: str  # "==", "!=" or "<="
    right: Formula

    def holds(self, values: Mapping[str, int]) -> bool:
        return bool(_RELATIONS[self.relation](evaluate(self.left, values), evaluate(self.right, values)))

    @property
    def symbols(self) -> list[str]:
        return list(dict.fromkeys(symbols_in(self.left) + symbols_in(self.right)))

    def show_symbols(self, values: Mapping[str, int]) -> str:
        return ", ".join(f"{name} = {values[name]}" for name in self.symbols)

    def __str__(self) -> str:
        return f"{show(self.left)} {self.relation} {show(self.right)}"


def all_hold(guards: Iterable[Guard], values: Mapping[str, int]) -> bool:
    return all(guard.holds(values) for guard in guards)


def measure(call: Sequence[Measured]) -> dict[str, int]:
    """Returns the measurements of a call's arguments and results."""
    values: dict[str, int] = {}
    for number, each in enumerate(call):
        if isinstance(each, Layout):
            values |= {f"shape{number}_{dim}": size for dim, size in enumerate(each.shape)}
            values |= {f"stride{number}_{dim}": stride for dim, stride in enumerate(each.strides)}
            values[f"address{number}"] = each.misalignment
        elif each is not None:
            values[f"value{number}"] = each
    return values


def define_extents(plan: Plan) -> list[Definition]:
    """Returns how each run-time extent follows from the measurements of the arguments."""
    equations = [pair for number, slot in enumerate(plan.arguments) for pair in _extents_of(slot, number)]
    return solve([pair for pair in equations if not isinstance(pair[0], int)], plan.derived)


def define_strides(slot: Slot, number: int) -> list[Definition]:
    """Returns the run-time strides of a slot. That of a dimension of 1 is arbitrary, and counts as 0."""
    return [
        (stride, ("*", f"stride{number}_{dim}", ("min", ("+", f"shape{number}_{dim}", -1), 1)))
        for dim, stride in enumerate(slot.strides or ())
        if isinstance(stride, str)
    ]


def apply_definitions(definitions: Iterable[Definition], values: dict[str, int]) -> dict[str, int]:
    """Adds the symbols to `values`, and returns it."""
    for name, formula in definitions:
        values[name] = evaluate(formula, values)
    return values


def shape_guards(slot: Slot, number: int) -> Iterator[Guard]:
    """Guards that an array has the slot's shape, or that an int which is used as a size equals that size."""
    return (Guard(measured, "==", extent) for extent, measured in _extents_of(slot, number))


def assumption_guards(plan: Plan) -> Iterator[Guard]:
    """No extent is negative, slices lie within their inputs, and what the traced function took for granted holds."""
    derived = dict(plan.derived)
    yield from (Guard(0, "<=", name) for name, value in define_extents(plan) if not _is_plain(name, value, derived))
    yield from (Guard(0, "<=", formula) for formula in plan.assumptions)


def extent_guards(plan: Plan) -> Iterator[Guard]:
    """All that the plan asks of the shapes of its arguments."""
    for number, slot in enumerate(plan.arguments):
        yield from shape_guards(slot, number)
    yield from assumption_guards(plan)


def layout_guards(slot: Slot, number: int) -> Iterator[Guard]:
    """An array that is not empty has the slot's strides, and its address and run-time strides are aligned."""
    yield Guard(("mod", f"address{number}", slot.align), "==", 0)
    for dim, (size, expected) in enumerate(zip(slot.shape or (), slot.strides or slot.dense_strides)):
        if slot.strides and isinstance(expected, str):
            yield Guard(("mod", expected, max(1, slot.align // as_dtype(slot.dtype).itemsize)), "==", 0)
            if slot.is_forward:
                yield Guard(0, "<=", expected)
        elif not isinstance(size, int):  # where the size is 1, any stride will do
            steps: Formula = ("+", size, -1)
            yield Guard(("*", steps, f"stride{number}_{dim}"), "==", ("*", steps, expected))
        elif size > 1:
            yield Guard(f"stride{number}_{dim}", "==", expected)


def range_guards(extent: Formula, bounds: Triple) -> Iterator[Guard]:
    """An extent is 0, or lies between the least and the most of `bounds` and is a multiple of its divisor."""
    least, most, divisor = bounds
    if least > 1:
        yield Guard(("*", ("min", extent, 1), least), "<=", extent)
    yield Guard(extent, "<=", most)
    if divisor > 1:
        yield Guard(("mod", extent, divisor), "==", 0)


def width_guards(plan: Plan) -> Iterator[Guard]:
    """Each run-time width is one that the loops and masks were built for."""
    ranges = [*plan.ranges, *((step.width, step.widths) for step in plan.steps if step.width and step.widths)]
    return (guard for extent, bounds in ranges for guard in range_guards(extent, bounds))


def grid_guards(plan: Plan) -> Iterator[Guard]:
    """Guards that a kernel without a loop over rows has a block for every row."""
    for step in plan.steps:
        if step.max_rows is not None:
            yield Guard(step.rows, "<=", step.max_rows)
        if step.min_grid is not None:
            yield Guard(step.min_grid, "<=", step.grid[0])


def solve_extents(plan: Plan, call: Sequence[Measured], place: str) -> dict[str, int]:
    """Returns the measurements and the run-time extents of a call. Raises if a type or a shape is not the plan's."""
    slots = list(enumerate(zip(plan.arguments + plan.results, call)))
    for _, (slot, given) in slots:
        if isinstance(given, Layout) and (given.dtype.name, len(given.shape)) != (slot.dtype, len(slot.shape or ())):
            raise _mismatch(plan, slot, given, {}, place)
    values = apply_definitions(define_extents(plan), measure(call))
    for number, (slot, given) in slots:
        if given is not None and not all_hold(shape_guards(slot, number), values):
            raise _mismatch(plan, slot, given, values, place)
    return values


def _mismatch(plan: Plan, slot: Slot, given: Layout | int, values: dict[str, int], place: str) -> ArgumentError:
    extents = ", ".join(show(extent) for extent in slot.shape or ())
    wanted = f"of {slot.dtype}[{extents}]" if slot.size is None else f"= {show(slot.size)}"
    got = f"{given.dtype}{list(given.shape)}" if isinstance(given, Layout) else given
    derived = {name: show(formula) + " = " for name, formula in plan.derived}
    known = "".join(f", {name} = {derived.get(name, '')}{size}" for name, size in values.items() if name in wanted)
    kernel = f"out= of {plan.name}" if slot in plan.results else f"{plan.name} ({place})"
    advice = "pass such an array, or compile for this one"
    return ArgumentError(at_user(f"{kernel} was compiled for {slot.name} {wanted}{known}, but got {got}; {advice}"))


def _extents_of(slot: Slot, number: int) -> list[tuple[Formula, str]]:
    if slot.size is not None:
        return [(slot.size, f"value{number}")]
    return [(extent, f"shape{number}_{dim}") for dim, extent in enumerate(slot.shape or ())]


def _is_plain(name: str, value: Formula, derived: Mapping[str, Formula]) -> bool:
    """Whether a symbol needs no guard of its sign: it is an array's extent, or an assumption covers it."""
    return name in derived or (isinstance(value, str) and value.startswith("shape"))
