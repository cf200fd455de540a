"""red-simplify"""

from __future__ import annotations

import math
from collections.abc import Hashable

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.stage_reductions import axes_across_pieces

from redsched.dialect.extents import ONE, Extent
from redsched.dialect.function import Function, fusions, is_scheduled
from redsched.dialect.syntax import (
    attribute,
    children,
    create,
    producer,
    remove_dead,
    splat_value,
    static_shape,
    to_attribute,
)
from redsched.schedule.fuse import reduced_width

# A shorter row always stays on chip, where a second sweep costs less than merging four accumulators would.
LONG_ROW = 16384


@module_pass("red-simplify")
def simplify(module: ir.Operation) -> None:
    """Removes dead and repeated values, and folds dependent reductions into their running forms.

    With m = max(x), the sum of exp(x - m) would need a second sweep and a second exchange. As the running pair
    `max_sum_exp` it needs neither. Likewise a long sum of (x - mean(x))^2 becomes `m2`.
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
        for reduction in children(op, "red.reduce"):
            _fold_deviations(function, reduction)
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
    same = op and (attribute(op, "kind"), attribute(op, "axes")) == (kind, axes) and value.type == total.result.type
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


def _fold_deviations(function: Function, total: ir.Operation) -> None:
    width, axes = reduced_width(function, total), attribute(total, "axes")
    is_last = axes[-1] == len(static_shape(total.operands[0])) - 1
    is_long = function.widths(width).most >= (LONG_ROW if is_last else LONG_ROW // 16)
    if attribute(total, "kind") != "sum" or not (is_long or axes_across_pieces(function, total)):
        return
    square = producer(total.operands[0], "arith.mulf")
    centred = square and square.operands[0] == square.operands[1] and _centred(total, square.operands[0])
    quotient = centred and producer(centred[1], "arith.divf")
    inner = quotient and _total_of(total, quotient.operands[0], "sum")
    if not (centred and quotient and inner):
        return
    # The mean may be written as sum(x * c) / (n * c), which cannot overflow.
    summed, scale = inner.operands[0], (1.0, ONE)
    if summed != centred[0] and (scaled := producer(summed, "arith.mulf")):
        summed, scale = scaled.operands[0], _monomial(function, scaled.operands[1])
    factor, symbols = _monomial(function, quotient.operands[1])
    if (
        summed == centred[0]
        and (scale[1], symbols.symbols) == (ONE, width.symbols)
        and factor == scale[0] * width.factor
    ):
        total.operands[0] = summed
        total.attributes["kind"] = to_attribute("m2")


def _monomial(function: Function, value: ir.Value) -> tuple[float, Extent]:
    """A uniform value as a number times run-time extents. The number is NaN for any other value."""
    op = producer(value)
    if op is None:
        return math.nan, ONE
    if op.name == "arith.constant":
        return splat_value(op), ONE
    if op.name == "tensor.dim":
        extent = function.shape(op.operands[0])[function.shapes.integer(op.operands[1]) or 0]
        return extent.factor, Extent(1, extent.symbols)
    if op.name in ("red.broadcast", "arith.index_cast", "arith.sitofp", "arith.extf", "arith.truncf"):
        return _monomial(function, op.operands[0])
    if op.name in ("arith.mulf", "arith.muli"):
        (a, left), (b, right) = (_monomial(function, operand) for operand in op.operands)
        return a * b, left * right
    return math.nan, ONE
