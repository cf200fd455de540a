"""Front ends reduce several axes one after another. As one reduction, that needs one kernel and not several."""

from __future__ import annotations

from mlir import ir
from redsched.passes.linalg.builder import ShapedBuilder

from redsched.dialect.reductions import reduction_of
from redsched.dialect.shapes.extents import Extent, product
from redsched.dialect.syntax import attribute, children, producer, remove_dead


def merge_chains(function: ir.Operation, builder: ShapedBuilder) -> None:
    """Merges each reduction with one of the same kind that feeds it and nothing else."""
    widths: dict[ir.Value, set[Extent]] = {}  # of the reductions that each value is computed from
    builder.rewind()
    for op in children(function):
        inner, axes = _inner_reduction(op, builder) if op.name == "red.reduce" else (None, [])
        # Rows that have totals of their own are on chip, and their kernel does the inner reduction for free.
        if inner and _width(inner, builder) not in widths.get(inner.operands[0], ()):
            with ir.InsertionPoint(op), op.location:
                total = _merged(inner, axes, builder)
                result = builder.fit(builder.reshape(total, builder.shape(op.result)), op.result.type)
            op.result.replace_all_uses_with(result)
            widths[result] = {*widths.get(inner.operands[0], ()), _width(total.owner, builder)}
            continue
        own = {_width(op, builder)} if op.name == "red.reduce" else set()
        widths |= dict.fromkeys(op.results, own.union(*(widths.get(each, ()) for each in op.operands)))
    remove_dead(function)


def _width(reduction: ir.Operation, builder: ShapedBuilder) -> Extent:
    return product(builder.shape(reduction.operands[0])[axis] for axis in attribute(reduction, "axes"))


def _inner_reduction(outer: ir.Operation, builder: ShapedBuilder) -> tuple[ir.Operation | None, list[int]]:
    """Returns the reduction, and the axes of its result that `outer` reduces. Axes of 1 may come and go between."""
    value, axes = outer.operands[0], list(attribute(outer, "axes"))
    while (op := producer(value)) and len(list(value.uses)) == 1:
        if op.name == "red.reduce":
            return op if reduction_of(op) is reduction_of(outer) and reduction_of(op).is_fold else None, axes
        places = builder.places(op)
        if places is None or product(builder.shape(op.operands[0])) != product(builder.shape(value)):
            break
        if list(places.values()) != sorted(places.values()):
            break
        value, axes = op.operands[0], [axis for axis, place in places.items() if place in axes]
    return None, []


def _merged(inner: ir.Operation, axes: list[int], builder: ShapedBuilder) -> ir.Value:
    source, own = inner.operands[0], attribute(inner, "axes")
    kept = [axis for axis in range(len(builder.shape(source))) if axis not in own]
    return builder.reduce(reduction_of(inner), source, sorted([*own, *(kept[axis] for axis in axes)]))
