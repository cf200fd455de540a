"""Choosing which dimensions are the columns of a result that no reduction feeds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from redsched.passes.outline.dimensions import Dimensions
from redsched.passes.outline.roots import Frame, Root, Segment, find_root, fuse_roots

from redsched.dialect.function import Buffer, Function
from redsched.dialect.shapes.extents import ONE, product
from redsched.dialect.shapes.numbering import Shape
from redsched.kernels.phase import Phase
from redsched.schedule.options import Schedule
from redsched.schedule.selection import choose, is_clearly_faster
from redsched.target import Target

Dims = tuple[int, ...]


def choose_columns(function: Function, segment: Segment, target: Target, may_search: bool) -> dict[Buffer, Dims]:
    """Returns the column dimensions of each such full-size store of a kernel, unless they are simply its last.

    Beside a reduction, they are those that it reduces. In a kernel of its own, and with `may_search`, they are those
    that give the best estimate.
    """
    frame = segment.frame
    roots = [find_root(function, buffer) for buffer in segment.body.stored]
    if may_search and not any(root.frame for root in roots):
        frame = _fastest_frame(function, segment, roots, target)
    if frame is segment.frame and frame.column_dims == tuple(
        range(len(frame.row_dims), len(function.shape(frame.tensor)))
    ):
        return {}
    found = {root.buffer: _same_columns(function, frame, root.buffer.shape) for root in roots if root.frame is None}
    return {buffer: dims for buffer, dims in found.items() if dims}


def _same_columns(function: Function, frame: Frame, shape: Shape) -> Dims | None:
    """Returns the dimensions of a reshape of the frame's tensor that are its columns, if none is partly one."""
    own = function.shape(frame.tensor)
    if product(shape) != product(own):
        return None
    bounds = [(product(own[:dim]), product(own[: dim + 1])) for dim in range(len(own)) if own[dim] != ONE]
    is_column = [dim in frame.column_dims for dim in range(len(own)) if own[dim] != ONE]
    dims = []
    for dim in (dim for dim in range(len(shape)) if shape[dim] != ONE):
        start, end = product(shape[:dim]), product(shape[: dim + 1])
        roles = {role for (low, high), role in zip(bounds, is_column) if not (start.over(high) or low.over(end))}
        if len(roles) != 1:
            return None
        dims += [dim] * roles.pop()
    return tuple(dims) if product(shape[dim] for dim in dims) == frame.width else None


def _fastest_frame(function: Function, segment: Segment, roots: list[Root], target: Target) -> Frame:
    best, least = segment.frame, None
    for dims in dict.fromkeys(_column_choices(function, segment.frame)):
        frame = Frame.of(function, segment.frame.tensor, dims, segment.frame.location)
        columns = [_same_columns(function, frame, root.buffer.shape) for root in roots]
        if dims == segment.frame.column_dims or not all(columns):
            continue
        laid = [
            replace(r, layout=Frame.of(function, r.value, own or (), frame.location)) for r, own in zip(roots, columns)
        ]
        least = least or choose(Phase(function, segment.body), target, Schedule()).estimate.microseconds
        time = choose(Phase(function, fuse_roots(function, laid).body), target, Schedule()).estimate.microseconds
        if is_clearly_faster(time, least):
            best, least = frame, time
    return best


def _column_choices(function: Function, frame: Frame) -> Iterator[Dims]:
    """Yields the dimensions along which no small operand changes, and those that are contiguous in memory."""
    dimensions, shape = Dimensions(function, frame.tensor), function.shape(frame.tensor)
    steady = dimensions.all.difference(*dimensions.side_operands)
    contiguous: list[int] = []
    while (dim := dimensions.with_stride(product(shape[dim] for dim in contiguous))) not in (None, *contiguous):
        contiguous += [] if dim is None else [dim]
    for dims in (steady, contiguous[:1], dimensions.all.difference(contiguous[:1])):
        # A width that varies would need a kernel for each of its size classes.
        if dims and len(dims) < len(dimensions.all) and all(shape[dim].static for dim in dims):
            yield tuple(sorted(dims))
