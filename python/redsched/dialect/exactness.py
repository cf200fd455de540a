"""Where the last bit of a value can be seen, and which values are the same numbers in another place."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable

from mlir import ir

from redsched.dialect.definition import ops_with
from redsched.dialect.function import Function
from redsched.dialect.ops.elementwise import CASTS
from redsched.dialect.ops.record import Trait
from redsched.dialect.reductions import MAX, MAX_SUM_EXP, MAX_SUM_SCALED_EXP, reduction_of
from redsched.dialect.syntax import attribute, dtype_of, producer, splat_value, static_shape

_REPEATS, _PICKS = ops_with(Trait.REPEATS), ops_with(Trait.REPEATS | Trait.PICKS)
_STEPS, _COMPARES, _TRANSCENDENTAL = ops_with(Trait.STEPS), ops_with(Trait.COMPARES), ops_with(Trait.TRANSCENDENTAL)
_KEEPS_ERROR = _PICKS | _COMPARES | ops_with(Trait.KEEPS_ERROR)


def is_picked(value: ir.Value) -> bool:
    """Whether a value is the result of a reduction or a scan that gives one of its elements, as a maximum does."""
    op = producer(value, "red.reduce") or producer(value, "red.scan") or producer(value, "red.partial")
    return op is not None and value.result_number in reduction_of(op).picked_results


def origin(value: ir.Value) -> Hashable:
    """Returns what a value repeats or converts: another value, or for a constant its number."""
    while (op := producer(value)) and (op.name in _REPEATS or (op.name in CASTS and dtype_of(value).itemsize >= 4)):
        value = op.operands[0]
    return splat_value(op) if op and op.name == "arith.constant" else value


def picked_from(value: ir.Value) -> ir.Value:
    """Returns the earliest value that has all the elements of this one among its own."""
    while (op := producer(value)) and (op.name in _PICKS or is_picked(value)):
        value = op.operands[0]
    return value


def centre_of(difference: ir.Operation, reduction: ir.Operation) -> ir.Value | None:
    """Returns c, if `difference` is x - c with one element of c for each total of `reduction`."""
    broadcast = producer(difference.operands[1], "red.broadcast")
    if broadcast is None:
        return None
    centre = broadcast.operands[0]
    dims = [dim for dim, size in zip(attribute(broadcast, "dims"), static_shape(centre)) if size != 1]
    axes, shape = attribute(reduction, "axes"), static_shape(reduction.operands[0])
    return centre if dims == [dim for dim, size in enumerate(shape) if size != 1 and dim not in axes] else None


def maximum_behind(centre: ir.Value | None, x: ir.Value, total: ir.Operation) -> ir.Operation | None:
    """Returns the reduction that gives `centre`, if that is the maximum of x along the axes of `total`."""
    op = centre and producer(centre, "red.reduce")
    is_alike = op and (op.operands[0], op.results[0], op.attributes["axes"]) == (x, centre, total.attributes["axes"])
    return op if is_alike and reduction_of(op) in (MAX, MAX_SUM_EXP, MAX_SUM_SCALED_EXP) else None


def reaching_steps(function: Function) -> set[ir.Value]:
    """Returns the values whose last bit may flip a comparison, a rounding to an integer or to fp8, or a ranking."""
    exact, ordered = set[ir.Value](), set[ir.Value]()
    for op in function.ops:
        if op.name in _STEPS or (op.name == "arith.truncf" and dtype_of(op.result).itemsize == 1):
            exact.update(op.operands)
        elif _tests_for_infinity(op):
            continue
        elif op.name in _COMPARES:
            (ordered if _compares_only_order(*op.operands) else exact).update(op.operands)
        elif op.name in ("math.absf", "red.topk", "red.cutoff") or _finds_position(op):
            ordered.add(op.operands[0])
    return _sources(function, exact, ordered, through_sums=True)


def reaching_results(function: Function) -> set[ir.Value]:
    """Returns the values whose last bit may show in a result. Rounding to 16 bits hides it, unless terms cancel."""
    wide = [value for value in function.results if not dtype_of(value).is_narrow]
    return _sources(function, wide, function.results, through_sums=False)


def reaching_exponentials(function: Function) -> set[ir.Value]:
    """Returns the values from which an exponent is computed, element by element."""
    exponents = [op.operands[0] for op in function.ops if op.name == "math.exp"]
    return _sources(function, exponents, (), through_sums=False)


def _tests_for_infinity(op: ir.Operation) -> bool:
    """Whether it is a comparison with an infinity, or a magnitude that only goes into such ones."""
    if op.name == "math.absf":
        return all(each.name == "arith.cmpf" and _tests_for_infinity(each) for each in _users(op.result))
    return op.name == "arith.cmpf" and not {math.inf, -math.inf}.isdisjoint(map(origin, op.operands))


def _users(value: ir.Value) -> list[ir.Operation]:
    return [use.owner.operation for use in value.uses]


def _finds_position(op: ir.Operation) -> bool:
    return op.name == "red.reduce" and reduction_of(op).gives_index


def _compares_only_order(a: ir.Value, b: ir.Value) -> bool:
    """Whether scaling both sides alike keeps the answer: they are elements of one tensor, or one is 0 or infinite."""
    return picked_from(a) == picked_from(b) or bool({origin(a), origin(b)} & {0.0, math.inf, -math.inf})


def _sources(
    function: Function, exact: Iterable[ir.Value], close: Iterable[ir.Value], through_sums: bool
) -> set[ir.Value]:
    """Returns the values that must be exact, so that `exact` are, and `close` are off by only a rounding."""
    exact, close = set(exact), set(close)
    for op in reversed(function.ops):
        if op.name in _TRANSCENDENTAL:
            continue
        for result in op.results:
            if not (result in exact or result in close) or not dtype_of(result).is_float:
                continue
            is_total = op.name in ("red.reduce", "red.partial", "red.product") and not is_picked(result)
            if is_total and not through_sums:
                continue
            is_hidden = not through_sums and op.name == "arith.truncf" and dtype_of(result).is_narrow
            keeps_error = op.name in _KEEPS_ERROR or is_picked(result)
            may_be_close = is_hidden or (result not in exact and keeps_error)
            (close if may_be_close else exact).update(op.operands)
    return exact
