"""red-simplify"""

from __future__ import annotations

from collections.abc import Hashable

from mlir import ir
from redsched.passes.base import module_pass

from redsched.dialect.function import Function, fusions, is_scheduled
from redsched.dialect.syntax import attribute, children, create, producer, static_shape, to_attribute


@module_pass("red-simplify")
def simplify(module: ir.Operation) -> None:
    """Removes dead and repeated values, and folds a maximum and its sum of exponentials into one reduction.

    With m = max(x), the sum of exp(x - m) would need a second sweep and a second exchange. As the running pair
    `max_sum_exp` it needs neither.
    """
    for op in fusions(module):
        if is_scheduled(op) or isinstance(attribute(op, "red.schedule"), list):
            continue
        Function(op)  # refuses what is not a fusion, before anything is dropped
        for broadcast in children(op, "red.broadcast"):
            _skip_inner_broadcast(broadcast)
        _merge_repeats(op)
        for reduction in children(op, "red.reduce"):
            _fold_running_pair(reduction)
        for child in reversed(children(op)[:-1]):
            if not any(True for result in child.results for _ in result.uses):
                child.erase()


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


def _fold_running_pair(total: ir.Operation) -> None:
    if attribute(total, "kind") != "sum":
        return
    exponential = producer(total.operands[0], "math.exp")
    difference = exponential and producer(exponential.operands[0], "arith.subf")
    broadcast = difference and producer(difference.operands[1], "red.broadcast")
    maximum = broadcast and producer(broadcast.operands[0], "red.reduce")
    if not (difference and broadcast and maximum) or attribute(maximum, "kind") != "max":
        return
    x, axes = difference.operands[0], attribute(total, "axes")
    kept = tuple(dim for dim in range(len(static_shape(x))) if dim not in axes)
    if maximum.operands[0] != x or attribute(maximum, "axes") != axes or attribute(broadcast, "dims") != kept:
        return
    if maximum.result.type != total.result.type:
        return
    with ir.InsertionPoint(maximum), total.location:
        pair = create("red.reduce", [x], [total.result.type] * 2, {"kind": "max_sum_exp", "axes": axes})
    maximum.result.replace_all_uses_with(pair.results[0])
    total.result.replace_all_uses_with(pair.results[1])
