"""red-stage-reductions"""

from __future__ import annotations

import math

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.outline.dimensions import Dimensions

from redsched.dialect.builder import Builder
from redsched.dialect.function import Function, unsettled
from redsched.dialect.reductions import M2, SUM, reduction_of
from redsched.dialect.shapes.extents import ONE, ZERO, Extent, product
from redsched.dialect.syntax import attribute, children, dtype_of, static_shape
from redsched.kernels.access import WIDEST_ACCESS

SECTOR_BYTES = 32
SHORT_PIECE_BYTES = 256  # a longer one wastes little at its edges, aligned or not
MANY_PIECES = 64


@module_pass("red-stage-reductions")
def stage_reductions(module: ir.Operation) -> None:
    """Reduces in two stages where the first can then keep the contiguous axes, with wide loads and whole lines.

    Channels-last group norm has rows that lie in many short pieces, and so has batch norm of 7 x 7 images. They are
    reduced across the pieces, and then within what is left of one. A sum over the samples and pixels of channels-last
    images, whose terms take statistics of each sample, goes over the pixels first. The second stage is small.
    """
    for op in unsettled(module):
        function = Function(op)
        for reduction, first in [(each, _first_stage(function, each)) for each in children(op, "red.reduce")]:
            if first:
                with ir.InsertionPoint(reduction), reduction.location:
                    for old, new in zip(reduction.results, _in_stages(reduction, first)):
                        old.replace_all_uses_with(new)
                reduction.erase()


def _first_stage(function: Function, reduction: ir.Operation) -> tuple[int, ...]:
    if reduction_of(reduction).is_fold:
        return axes_across_pieces(function, reduction) or _axes_under_side_operands(function, reduction)
    return axes_across_pieces(function, reduction) if reduction_of(reduction) is M2 else ()


def _may_stage(reduction: ir.Operation) -> bool:
    """Totals of a narrow type would be rounded between the stages."""
    is_narrow = dtype_of(reduction.operands[0]).is_narrow
    return len(attribute(reduction, "axes")) > 1 and "inner" not in reduction.attributes and not is_narrow


def axes_across_pieces(function: Function, reduction: ir.Operation) -> tuple[int, ...]:
    """The reduced axes that lie outside a kept one in memory, if the run of reduced axes inside it is short."""
    shape, axes = static_shape(reduction.operands[0]), attribute(reduction, "axes")
    if not _may_stage(reduction) or any(shape[dim] is None for dim in axes):
        return ()
    dimensions, piece, outer = Dimensions(function, reduction.operands[0]), 1, list(axes)
    while (dim := dimensions.with_stride(Extent(piece))) is not None and dim in outer:
        piece *= shape[dim] or 0
        outer.remove(dim)
    if dim is None or piece == 1:
        return ()
    size = piece * min(access.buffer.dtype.itemsize for access in dimensions.matrices)
    is_short = size < SECTOR_BYTES or (size % WIDEST_ACCESS and size < SHORT_PIECE_BYTES)
    is_worth = is_short or _is_stored_across_pieces(function, reduction, dimensions)
    return tuple(outer) if is_worth and math.prod(shape[dim] or 0 for dim in outer) >= MANY_PIECES else ()


def _is_stored_across_pieces(function: Function, reduction: ir.Operation, dimensions: Dimensions) -> bool:
    """Whether a result as large as the input is contiguous along another dimension. One row could not suit both."""
    shape = function.shape(reduction.operands[0])
    step = product(shape[(dimensions.with_stride(ONE) or 0) + 1 :])
    for buffer in (each for each in function.outputs if product(each.shape) == product(shape)):
        contiguous = [dim for dim, size in enumerate(buffer.shape) if size != ONE and buffer.strides[dim] == ONE]
        if contiguous and product(buffer.shape[contiguous[0] + 1 :]) != step:
            return True
    return False


def _axes_under_side_operands(function: Function, reduction: ir.Operation) -> tuple[int, ...]:
    """The reduced axes along which small operands stay the same, if they change along the others and the kept ones."""
    if not _may_stage(reduction):
        return ()
    dimensions, axes = Dimensions(function, reduction.operands[0]), set(attribute(reduction, "axes"))
    changing = {dim for dims in dimensions.side_operands if dims - axes for dim in dims & axes}
    if not changing or dimensions.products or dimensions.with_stride(ONE) not in dimensions.all - axes:
        return ()
    steady = tuple(sorted(axes - changing))
    size = product(function.shape(reduction.operands[0])[dim] for dim in steady)
    return steady if size.symbols or size.factor >= MANY_PIECES else ()


def _in_stages(reduction: ir.Operation, outer: tuple[int, ...]) -> list[ir.Value]:
    build, x, kind, axes = Builder(), reduction.operands[0], reduction_of(reduction), attribute(reduction, "axes")
    inner = tuple(dim - sum(each < dim for each in outer) for dim in axes if dim not in outer)
    if kind.is_fold:
        return [build.reduce(kind, build.reduce(kind, x, outer), inner)]
    # The deviations within each position of a piece, plus those of the positions' means. The means are taken about
    # the row's first element, or their rounding would swamp a small variance.
    first = x
    for dim in axes:
        first = build.slice(first, dim, ZERO, ONE)
    centred = build.apply("arith.subf", x, build.spread(first, build.shape(x)))
    deviations, means = build.reduce(M2, centred, outer, count=2).owner.results
    of_means, shift = build.reduce(M2, means, inner, count=2).owner.results
    between = build.apply("arith.mulf", of_means, math.prod(x.type.shape[dim] for dim in outer))
    results = [build.apply("arith.addf", build.reduce(SUM, deviations, inner), between)]
    if len(reduction.results) > 1:
        results.append(build.apply("arith.addf", build.without_units(first, axes), shift))
    return results
