"""red-stage-reductions"""

from __future__ import annotations

import math
from collections.abc import Sequence

from mlir import ir
from redsched.passes.base import module_pass

from redsched.analysis.alignment import WIDEST_ACCESS
from redsched.dialect.function import Function, fusions, is_scheduled
from redsched.dialect.reductions import M2, SUM, Reduction, reduction_of
from redsched.dialect.syntax import attribute, children, create, dtype_of, static_shape

SECTOR_BYTES = 32
SHORT_PIECE_BYTES = 256  # a longer one wastes little at its edges, aligned or not
MANY_PIECES = 64


@module_pass("red-stage-reductions")
def stage_reductions(module: ir.Operation) -> None:
    """Reduces rows that lie in many short pieces in two stages: across the pieces, then within what is left of one.

    Channels-last group norm has such rows, and so has batch norm of 7 x 7 images. The first stage keeps the last axes,
    so its loads are wide and its lines whole. The second is small.
    """
    for op in fusions(module):
        if is_scheduled(op) or isinstance(attribute(op, "red.schedule"), list):
            continue
        function = Function(op)
        for reduction, outer in [(each, axes_across_pieces(function, each)) for each in children(op, "red.reduce")]:
            if outer and (reduction_of(reduction).is_fold or reduction_of(reduction) is M2):
                with ir.InsertionPoint(reduction), reduction.location:
                    for old, new in zip(reduction.results, _in_stages(reduction, outer)):
                        old.replace_all_uses_with(new)
                reduction.erase()


def axes_across_pieces(function: Function, reduction: ir.Operation) -> tuple[int, ...]:
    """The reduced axes that stand before a kept one, if the run of reduced axes at the end is a short piece."""
    shape, axes = static_shape(reduction.operands[0]), attribute(reduction, "axes")
    kept = [dim for dim, size in enumerate(shape) if dim not in axes and size != 1]
    outer = tuple(dim for dim in axes if kept and dim < kept[-1])
    matrices = [each for each in function.inputs if each.shape == function.shape(reduction.operands[0])]
    matrices = matrices or [each for each in function.inputs if len(each.shape) > 1]
    if any(shape[dim] is None for dim in axes) or not matrices or not all(each.dense for each in matrices):
        return ()
    pieces, piece = (math.prod(shape[dim] or 0 for dim in axes if (dim in outer) == side) for side in (True, False))
    size = piece * min(each.dtype.itemsize for each in matrices)
    is_short = size < SECTOR_BYTES or (size % WIDEST_ACCESS and size < SHORT_PIECE_BYTES)
    is_wide = not dtype_of(reduction.operands[0]).is_narrow  # or the first stage's totals would be rounded
    return outer if piece > 1 and is_short and pieces >= MANY_PIECES and is_wide else ()


def _in_stages(reduction: ir.Operation, outer: tuple[int, ...]) -> list[ir.Value]:
    x, kind, axes = reduction.operands[0], reduction_of(reduction), attribute(reduction, "axes")
    inner = tuple(dim - len(outer) for dim in axes if dim not in outer)
    if kind.is_fold:
        return [_reduce(kind, _reduce(kind, x, outer), inner)]
    # The deviations within each position of a piece, plus those of the positions' means. The means are taken about
    # the row's first element, or their rounding would swamp a small variance.
    first = x
    for dim in axes:
        shape = [1 if each == dim else size for each, size in enumerate(first.type.shape)]
        first = create("red.slice", [first], [_like(x, shape)], {"axis": dim, "start": 0}).result
    pivot = create("red.broadcast", [first], [x.type], {"dims": tuple(range(x.type.rank))}).result
    centred = create("arith.subf", [x, pivot], [x.type]).result
    within = _reduce(SUM, _reduce(M2, centred, outer), inner)
    sums = _reduce(SUM, centred, outer)
    between = _scaled(_reduce(M2, sums, inner), 1 / math.prod(x.type.shape[dim] for dim in outer))
    results = [create("arith.addf", [within, between], [within.type]).result]
    if len(reduction.results) > 1:
        shift = _scaled(_reduce(SUM, sums, inner), 1 / math.prod(x.type.shape[dim] for dim in axes))
        results.append(
            create("arith.addf", [create("red.reshape", [first], [shift.type]).result, shift], [shift.type]).result
        )
    return results


def _scaled(x: ir.Value, factor: float) -> ir.Value:
    element = x.type.element_type
    scale = create("arith.constant", [], [element], {"value": ir.FloatAttr.get(element, factor)}).result
    return create("arith.mulf", [x, create("red.broadcast", [scale], [x.type], {"dims": ()}).result], [x.type]).result


def _like(value: ir.Value, shape: Sequence[int]) -> ir.Type:
    return ir.RankedTensorType.get(list(shape), value.type.element_type)


def _reduce(kind: Reduction, x: ir.Value, axes: tuple[int, ...]) -> ir.Value:
    kept = [size for dim, size in enumerate(x.type.shape) if dim not in axes]
    return create("red.reduce", [x], [_like(x, kept)], {"kind": kind.name, "axes": axes}).result
