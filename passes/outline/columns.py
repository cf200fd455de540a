"""Choosing which dimensions are the columns of a result that no reduction feeds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from redsched.passes.outline.dimensions import Dimensions
from redsched.passes.outline.roots import Axes, Root, Segment, find_root, fuse_roots

from redsched.dialect.function import Buffer, Function
from redsched.dialect.shapes.extents import ONE, product
from redsched.dialect.shapes.numbering import Shape
from redsched.kernels.body import Body
from redsched.kernels.graph import COLUMN, ROW
from redsched.kernels.phase import Phase
from redsched.kernels.products import products_among
from redsched.kernels.reorder import in_memory_order
from redsched.schedule.options import Schedule
from redsched.schedule.selection import choose, default_terms, is_clearly_faster
from redsched.target import Target

Dims = tuple[int, ...]


def choose_columns(function: Function, segment: Segment, target: Target, may_search: bool) -> dict[Buffer, Dims]:
    """Returns the column dimensions of each such full-size store of a kernel, unless they are simply its last.

    Beside a reduction, they are those that it reduces. In a kernel of its own, and with `may_search`, they are those
    that give the best estimate.
    """
    if products_among(segment.body.nodes):  # its columns are one side of those
        return {}
    axes = segment.axes
    roots = [find_root(function, buffer) for buffer in segment.body.stored]
    if any(root.scatter or root.is_ragged for root in roots):
        may_search, roots = False, [root for root in roots if not root.scatter]
    if may_search and not any(root.axes for root in roots):
        axes = _fastest_axes(function, segment, roots, target)
    if axes is segment.axes and axes.column_dims == tuple(range(len(axes.row_dims), len(function.shape(axes.tensor)))):
        return {}
    found = {root.buffer: _same_columns(function, axes, root.buffer.shape) for root in roots if root.axes is None}
    return {buffer: dims for buffer, dims in found.items() if dims}


def _same_columns(function: Function, axes: Axes, shape: Shape) -> Dims | None:
    """Returns the dimensions of a reshape of these axes' tensor that are its columns, if none is partly one."""
    own = function.shape(axes.tensor)
    if product(shape) != product(own):
        return None
    bounds = [(product(own[:dim]), product(own[: dim + 1])) for dim in range(len(own)) if own[dim] != ONE]
    is_column = [dim in axes.column_dims for dim in range(len(own)) if own[dim] != ONE]
    dims = []
    for dim in (dim for dim in range(len(shape)) if shape[dim] != ONE):
        start, end = product(shape[:dim]), product(shape[: dim + 1])
        roles = {role for (low, high), role in zip(bounds, is_column) if not (start.over(high) or low.over(end))}
        if len(roles) != 1:
            return None
        if roles.pop():
            dims.append(dim)
    return tuple(dims) if product(shape[dim] for dim in dims) == axes.width else None


def _fastest_axes(function: Function, segment: Segment, roots: list[Root], target: Target) -> Axes:
    best, least = segment.axes, None
    for dims in dict.fromkeys(_column_choices(function, segment.axes)):
        axes = Axes.of(function, segment.axes.tensor, dims, segment.axes.location)
        columns = [_same_columns(function, axes, root.buffer.shape) for root in roots]
        if dims == segment.axes.column_dims or not all(columns):
            continue
        laid = [
            replace(r, layout=Axes.of(function, r.value, own or (), axes.location)) for r, own in zip(roots, columns)
        ]
        least = least or _microseconds(function, segment.body, target)
        time = _microseconds(function, fuse_roots(function, laid).body, target)
        # A transposition has the fewest edges where its columns are as many as can be.
        is_wider = axes.width.magnitude > best.width.magnitude and _transposes(segment.body)
        if is_clearly_faster(time, least) or (is_wider and not is_clearly_faster(least, time)):
            best, least = axes, time
    return best


def _transposes(body: Body) -> bool:
    """Whether one large access is contiguous along the columns, and another along the rows."""
    large = [access for access in body.accesses if access.by_row and access.column_part]
    return {digit.source.op for access in large for digit, weight in access.offset if weight == ONE} >= {ROW, COLUMN}


def _microseconds(function: Function, body: Body, target: Target) -> float:
    body = in_memory_order(function, body, keeps_sums=False)
    return choose(Phase(function, body, default_terms(body)), target, Schedule()).estimate.microseconds


def _column_choices(function: Function, axes: Axes) -> Iterator[Dims]:
    """Yields the dimensions along which no small operand changes, and those that are contiguous in memory."""
    dimensions, shape = Dimensions(function, axes.tensor), function.shape(axes.tensor)
    steady = dimensions.all.difference(*dimensions.side_operands)
    contiguous: list[int] = []
    while (dim := dimensions.with_stride(product(shape[dim] for dim in contiguous))) not in (None, *contiguous):
        contiguous += [] if dim is None else [dim]
    for dims in (steady, contiguous[:1], dimensions.all.difference(contiguous[:1])):
        # A width that varies would need a kernel for each of its size classes.
        if dims and len(dims) < len(dimensions.all) and all(shape[dim].static for dim in dims):
            yield tuple(sorted(dims))
