"""Migrating scheduled IR of the formats 1 and 2, whose phases stand beside the maths and list what they store."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from redsched.passes.outline.fuse import NeedsCut
from redsched.passes.outline.roots import Axes, find_root, fuse_roots

from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import Function
from redsched.dialect.ops.record import check_dims
from redsched.dialect.shapes.extents import ONE, product
from redsched.dialect.syntax import attribute, attributes, children, create, producer
from redsched.kernels.body import Body
from redsched.kernels.host import check_order, nonempty


def bodies_of_phases(function: Function) -> list[Body]:
    """Returns the body of each `red.phase`."""
    phases, bodies = children(function.op, "red.phase"), []
    for op in phases:
        stores = attribute(op, "stores")
        if not stores or not all(0 <= i < len(function.stored) and nonempty([function.stored[i]]) for i in stores):
            raise refuse(
                op, f"'stores' must list some of the {len(function.stored)} results and cuts, none of them empty"
            )
        try:
            segment = fuse_roots(function, [find_root(function, function.stored[index]) for index in stores])
        except NeedsCut as needed:
            raise refuse(
                needed.value, f"this needs a kernel of its own: {needed.reason}; run red-segment first"
            ) from None
        bodies.append(segment.body)
        for axis in filter(None, map(_axis_of, op.operands)):
            _check_axis(function, axis, segment.axes)
    stored = check_order(function, bodies, phases)
    for buffer in (buffer for buffer in nonempty(function.stored) if buffer not in stored):
        raise refuse(function.op, f"no phase stores {buffer.name}; add it to a phase's 'stores'")
    return bodies


def _axis_of(loop: ir.Value) -> ir.Operation | None:
    while (op := producer(loop)) and op.name in ("red.bind", "red.split"):
        loop = op.operands[0]
    return producer(loop, "red.axis")


def _check_axis(function: Function, axis: ir.Operation, axes: Axes) -> None:
    """Such an axis names dimensions of a tensor. The maths decides those, so it cannot exchange or reorder them."""
    role = attribute(axis, "role")
    if not axis.operands or "dims" not in axis.attributes:
        return
    shape, dims = function.shape(axis.operands[0]), check_dims(axis, "dims", axis.operands[0].type.rank)
    expected, wanted = (axes.rows, axes.row_dims) if role == "rows" else (axes.width, axes.column_dims)
    if (extent := product(shape[dim] for dim in dims)) != expected:
        raise refuse(axis, f"this axis has extent {extent}, but the phase has {expected} {role}")
    given = [dim for dim in dims if shape[dim] != ONE]
    own = [dim for dim in wanted if shape[dim] != ONE] if shape == function.shape(axes.tensor) else sorted(given)
    if given != own:
        raise refuse(axis, f"the {role} of this phase are the dimensions {own}, in that order, not {given}")


def point_phases_at(function: Function, kernels: Sequence[str], cuts: dict[ir.Value, ir.Value]) -> None:
    """Makes each phase name its kernel, and frees its ops from the maths. `cuts` has the allocation of each cut."""
    for op, kernel in zip(children(function.op, "red.phase"), kernels):
        op.attributes["kernel"] = ir.FlatSymbolRefAttr.get(kernel)
        for name in attributes(op).keys() & {"stores", "sweeps"}:
            del op.attributes[name]
    for op in children(function.op, "red.axis"):
        with ir.InsertionPoint(op), op.location:
            axis = create("red.axis", [], [op.result.type], attributes(op) | {"dims": None})
        op.result.replace_all_uses_with(axis.result)
        op.erase()
    for op in children(function.op, "red.place"):
        if op.operands[1] not in function.readable:
            raise refuse(op, "only an argument or a cut can be placed, and only once in a phase")
        op.operands[1] = cuts.get(op.operands[1], op.operands[1])
