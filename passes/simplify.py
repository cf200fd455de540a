"""red-simplify"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import NamedTuple

import ml_dtypes
from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.stage_reductions import axes_across_pieces

from redsched.analysis.fuse import reduced_width
from redsched.dialect.elementwise import FLOAT_PREDICATES
from redsched.dialect.extents import ONE, ZERO, Extent
from redsched.dialect.function import Function, fusions, is_scheduled
from redsched.dialect.syntax import (
    attribute,
    children,
    create,
    dtype_of,
    producer,
    remove_dead,
    splat_value,
    static_shape,
    to_attribute,
)

# A shorter row always stays on chip, where a second sweep costs less than merging four accumulators would.
LONG_ROW = 16384


@module_pass("red-simplify")
def simplify(module: ir.Operation) -> None:
    """Removes dead and repeated values, and folds dependent reductions into their running forms.

    With m = max(x), the sum of exp(x - m) would need a second sweep and a second exchange. As the running pair
    `max_sum_exp` it needs neither. Likewise a long sum of (x - mean(x))^2 becomes `m2`.

    The mean that goes with a variance is made exact where all values are equal, so that their norm is 0.
    """
    for op in fusions(module):
        if is_scheduled(op) or isinstance(attribute(op, "red.schedule"), list):
            continue
        Function(op)  # refuses what is not a fusion, before anything is dropped
        for broadcast in children(op, "red.broadcast"):
            _skip_inner_broadcast(broadcast)
        remove_dead(op)
        _merge_repeats(op)
        remove_dead(op)
        function = Function(op)
        means = [mean for each in children(op, "red.reduce") if (mean := _match_mean(function, each))]
        for mean, is_exact in [(mean, _is_exact_for_equal_values(function, mean)) for mean in means]:
            moments = _fold_deviations(function, mean)
            for quotient in () if is_exact else mean.quotients:
                _keep_equal_values(mean, quotient, moments)
        for reduction in children(op, "red.reduce"):
            _fold_running_pair(reduction)
        remove_dead(op)


def _skip_inner_broadcast(op: ir.Operation) -> None:
    inner = producer(op.operands[0], "red.broadcast")
    if inner is not None and len(inner.operands) == 1:
        outer_dims = attribute(op, "dims")
        op.attributes["dims"] = to_attribute(tuple(outer_dims[dim] for dim in attribute(inner, "dims")))
        op.operands[0] = inner.operands[0]


def _merge_repeats(function: ir.Operation) -> None:
    shapes = Function(function)
    seen: dict[Hashable, ir.Operation] = {}
    for op in shapes.ops:
        marks = tuple((op.attributes[i].name, op.attributes[i].attr) for i in range(len(op.attributes)))
        # Two `?` of the same type can be different extents.
        results = tuple((result.type, shapes.shape(result)) for result in op.results)
        first = seen.setdefault((op.name, tuple(op.operands), marks, results), op)
        if first != op:
            for repeat, original in zip(op.results, first.results):
                repeat.replace_all_uses_with(original)


def _centred(total: ir.Operation, value: ir.Value) -> tuple[ir.Value, ir.Value] | None:
    """x and c, if `value` is x - c, with one c for each total of the reduction `total`."""
    difference = producer(value, "arith.subf")
    broadcast = difference and producer(difference.operands[1], "red.broadcast")
    if not (difference and broadcast):
        return None
    x, centre = difference.operands[0], broadcast.operands[0]
    kept = tuple(dim for dim in range(len(static_shape(x))) if dim not in attribute(total, "axes"))
    # With keepdims, the arithmetic on a total is done on a tensor that still has the reduced dimensions.
    return (x, centre) if attribute(broadcast, "dims") in (kept, tuple(range(len(static_shape(x))))) else None


def _total_of(total: ir.Operation, value: ir.Value, kind: str) -> ir.Operation | None:
    """The reduction that `value` is, if it is of that kind and over the same axes as `total`."""
    axes, rank = attribute(total, "axes"), len(static_shape(total.operands[0]))
    if keepdims := producer(value, "red.broadcast"):
        if attribute(keepdims, "dims") != tuple(dim for dim in range(rank) if dim not in axes):
            return None
        value = keepdims.operands[0]
    op = producer(value, "red.reduce")
    same = op and (attribute(op, "kind"), attribute(op, "axes")) == (kind, axes) and value.type == total.results[0].type
    return op if same else None


def _fold_running_pair(total: ir.Operation) -> None:
    exponential = attribute(total, "kind") == "sum" and producer(total.operands[0], "math.exp")
    centred = exponential and _centred(total, exponential.operands[0])
    maximum = centred and _total_of(total, centred[1], "max")
    if not (centred and maximum) or maximum.operands[0] != centred[0]:
        return
    marks = {"kind": "max_sum_exp", "axes": attribute(total, "axes")}
    with ir.InsertionPoint(maximum), total.location:
        pair = create("red.reduce", [centred[0]], [total.result.type] * 2, marks)
    maximum.result.replace_all_uses_with(pair.results[0])
    total.result.replace_all_uses_with(pair.results[1])


class _Mean(NamedTuple):
    """The mean of an x whose deviations from it are squared, as for a variance."""

    x: ir.Value
    total: ir.Operation  # the sum of x
    quotients: list[ir.Operation]  # that sum over the count, with or without the reduced dimensions
    squares: list[ir.Operation]


def _match_mean(function: Function, total: ir.Operation) -> _Mean | None:
    if attribute(total, "kind") != "sum" or (width := reduced_width(function, total)) == ZERO:
        return None
    # The mean may be written as sum(x * c) / (n * c), which cannot overflow.
    readings = [(total.operands[0], 1.0)]
    if (scaled := producer(total.operands[0], "arith.mulf")) and (scale := _monomial(function, scaled.operands[1]))[
        1
    ] == ONE:
        readings.append((scaled.operands[0], scale[0]))
    sums = [total.result, *(each.result for each in _users(total.result, "red.broadcast"))]
    divisions = [op for each in sums for op in _users(each, "arith.divf") if _total_of(total, op.operands[0], "sum")]
    for x, factor in readings:
        count = factor * width.factor, Extent(1, width.symbols)
        quotients = [op for op in divisions if _monomial(function, op.operands[1]) == count]
        centres = [(x, op.result) for op in quotients]
        deviations = [op.result for op in _users(x, "arith.subf") if _centred(total, op.result) in centres]
        squares = [op for each in deviations for op in _users(each, "arith.mulf") if op.operands[0] == op.operands[1]]
        if squares:
            return _Mean(x, total, quotients, squares)
    return None


def _fold_deviations(function: Function, mean: _Mean) -> ir.Operation | None:
    """Turns a long sum of the squared deviations from `mean` into `m2`, and returns that."""
    axes = attribute(mean.total, "axes")
    is_last = axes[-1] == len(static_shape(mean.x)) - 1
    is_long = function.widths(reduced_width(function, mean.total)).most >= (LONG_ROW if is_last else LONG_ROW // 16)
    if not (is_long or axes_across_pieces(function, mean.total)):
        return None
    sums = [op for each in mean.squares for op in _users(each.result, "red.reduce")]
    sums = [op for op in sums if _total_of(mean.total, op.results[0], "sum")]
    if not sums:
        return None
    with ir.InsertionPoint.after(mean.total), sums[0].location:
        moments = create("red.reduce", [mean.x], [mean.total.result.type] * 2, {"kind": "m2", "axes": axes})
    sums[0].result.replace_all_uses_with(moments.results[0])
    return moments


def _is_exact_for_equal_values(function: Function, mean: _Mean) -> bool:
    """Whether a row of equal values has an exact sum, as 16-bit values in a wider type do up to some length."""
    widened, width = producer(mean.x, "arith.extf"), function.widths(reduced_width(function, mean.total)).most
    stored = dtype_of(widened.operands[0] if widened else mean.x)
    spare_bits = ml_dtypes.finfo(dtype_of(mean.x).numpy).nmant - ml_dtypes.finfo(stored.numpy).nmant
    return bool(width <= 2**spare_bits) or dtype_of(mean.x).is_narrow


def _keep_equal_values(mean: _Mean, division: ir.Operation, moments: ir.Operation | None) -> None:
    """Makes the mean of equal values be that value. A norm would blow the rounding of their sum up to the size of 1."""
    quotient = division.result
    users = [(use.owner.operation, use.operand_number) for use in quotient.uses]
    kind, flags = quotient.type, ir.RankedTensorType.get(quotient.type.shape, ir.IntegerType.get_signless(1))
    kept = tuple(dim for dim in range(len(static_shape(mean.x))) if dim not in attribute(mean.total, "axes"))

    def beside_mean(total: ir.Value) -> ir.Value:
        return total if total.type == kind else create("red.broadcast", [total], [kind], {"dims": kept}).result

    def extreme(name: str) -> ir.Value:
        marks = {"kind": name, "axes": attribute(mean.total, "axes")}
        return beside_mean(create("red.reduce", [mean.x], [mean.total.result.type], marks).result)

    with ir.InsertionPoint.after(division), division.location:
        if moments:  # its running mean is exact, and serves wherever both are finite: there, gap - gap is not NaN
            exact = beside_mean(moments.results[1])
            gap = create("arith.subf", [quotient, exact], [kind]).result
            compared = [create("arith.subf", [gap, gap], [kind]).result] * 2
        else:
            compared = [exact := extreme("max"), extreme("min")]
        holds = create("arith.cmpf", compared, [flags], {"predicate": FLOAT_PREDICATES.index("oeq")}).result
        chosen = create("arith.select", [holds, exact, quotient], [kind]).result
    for user, number in users:
        user.operands[number] = chosen


def _users(value: ir.Value, name: str) -> list[ir.Operation]:
    return list(dict.fromkeys(use.owner.operation for use in value.uses if use.owner.operation.name == name))


def _monomial(function: Function, value: ir.Value) -> tuple[float, Extent]:
    """A uniform value as a number times run-time extents. The number is NaN for any other value."""
    op = producer(value)
    if op is None:
        return math.nan, ONE
    if op.name == "arith.constant":
        return splat_value(op), ONE
    if extent := function.shapes.extent(value):
        return extent.factor, Extent(1, extent.symbols)
    if op.name in ("red.broadcast", "arith.index_cast", "arith.sitofp", "arith.extf", "arith.truncf"):
        return _monomial(function, op.operands[0])
    if op.name in ("arith.mulf", "arith.muli"):
        (a, left), (b, right) = (_monomial(function, operand) for operand in op.operands)
        return a * b, left * right
    return math.nan, ONE
