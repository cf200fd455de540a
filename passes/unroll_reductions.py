"""red-unroll-reductions"""

from __future__ import annotations

from collections.abc import Iterator

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.outline.dimensions import Dimensions

from redsched.dialect.function import Function, unsettled
from redsched.dialect.reductions import reduction_of
from redsched.dialect.reductions.ops import MOST_INNER_TERMS, MOST_INNER_TOTALS, MOST_WINDOW_PLACES, is_inner_fold
from redsched.dialect.shapes.extents import ONE, Extent
from redsched.dialect.syntax import attribute, children, dtype_of, to_attribute

_MOST_COMPONENTS = 8


@module_pass("red-unroll-reductions")
def unroll_reductions(module: ir.Operation) -> None:
    """Marks as `inner` the short axes that each thread should walk alone. The schedule unrolls them, or loops.

    One kind is reduced, where the input exists only as a combination of smaller tensors. The squared distance from
    each point to each centre is such a sum. It then stays in the registers of whatever uses it, and needs no workspace
    for all pairs.

    So does a reduction over windows that overlap. The windows that one thread takes then share their loads.

    The other kind counts a few totals of one row, such as a token's products with each of 8 experts, which are then
    reduced among themselves. One sweep finds them all, and the reductions over them are inner too.

    A few totals whose terms share an inner reduction are found in one sweep as well, so that it is computed once. The
    components of a force share the distance in this way.
    """
    for op in unsettled(module):
        function = Function(op)
        for reduction in children(op, "red.reduce"):  # in order, since one may use the totals of another
            if "inner" not in reduction.attributes and _is_over_windows(function, reduction):
                reduction.attributes["inner"] = reduction.attributes["axes"]
        reductions = [each for each in children(op, "red.reduce") if "inner" not in each.attributes]
        # All are chosen first: the reduction that uses an inner one is then still seen to take totals, and stays.
        for reduction in [each for each in reductions if _is_short_expansion(function, each)]:
            reduction.attributes["inner"] = reduction.attributes["axes"]
        for reduction in reductions:
            if not is_inner_fold(reduction) and (found := list(_totals_of_one_row(function, reduction))):
                reduction.attributes["inner"] = reduction.attributes["axes"]
                for wide, dim in found:
                    wide.attributes["inner"] = to_attribute((dim,))
        for reduction in (each for each in reductions if "inner" not in each.attributes):
            if (shared := _dimension_of_components(function, reduction)) is not None:
                reduction.attributes["inner"] = to_attribute((shared,))


def _is_over_windows(function: Function, reduction: ir.Operation) -> bool:
    count, source = function.reduced_width(reduction).static or 0, reduction.operands[0]
    if not 1 < count <= MOST_WINDOW_PLACES or len(reduction.operands) > 1 or "combine" in reduction.attributes:
        return False
    return Dimensions(function, source).has_windows(set(attribute(reduction, "axes")))


def _is_short_expansion(function: Function, reduction: ir.Operation) -> bool:
    count, source = function.reduced_width(reduction).static or 0, reduction.operands[0]
    if not reduction_of(reduction).combining_ops or dtype_of(source).is_narrow or not 1 < count <= MOST_INNER_TERMS:
        return False
    dimensions, axes = Dimensions(function, source), set(attribute(reduction, "axes"))
    if dimensions.products:  # each score has all its terms in the thread that holds it
        return not dimensions.totals and all(each.dims.isdisjoint(axes) for each in dimensions.products)
    is_expansion = not dimensions.matrices and sum(bool(dims & axes) for dims in dimensions.side_operands) > 1
    return is_expansion and bool(dimensions.all - axes) and not dimensions.totals


def _dimension_of_components(function: Function, wide: ir.Operation) -> int | None:
    """Returns a short kept dimension of a reduction over all pairs, if its terms have a costly part in common."""
    shape, axes = function.shape(wide.operands[0]), attribute(wide, "axes")
    short = [
        dim for dim, extent in enumerate(shape) if dim not in axes and 1 < (extent.static or 0) <= _MOST_COMPONENTS
    ]
    if len(short) != 1 or len(wide.operands) > 1 or not reduction_of(wide).combining_ops:
        return None
    dimensions = Dimensions(function, wide.operands[0])
    if dimensions.matrices or dimensions.products or dimensions.totals:
        return None
    return short[0] if dimensions.all - {short[0]} in dimensions.inner_folds else None


def _totals_of_one_row(function: Function, short: ir.Operation) -> Iterator[tuple[ir.Operation, int]]:
    """Yields each reduction whose totals of one row a short one combines, with the dimension that counts them."""
    count, axes = function.reduced_width(short), attribute(short, "axes")
    if not 1 < (count.static or 0) <= MOST_INNER_TOTALS:
        return
    found = []
    for total, sources in Dimensions(function, short.operands[0]).totals:
        wide = total.owner.operation
        counting = [place for place, dims in enumerate(sources) if not dims.isdisjoint(axes)]
        if not counting:
            continue
        if wide.name != "red.reduce" or len(counting) > 1 or not sources[counting[0]].issubset(axes):
            return
        dim = [dim for dim in range(wide.operands[0].type.rank) if dim not in attribute(wide, "axes")][counting[0]]
        if attribute(wide, "inner", (dim,)) != (dim,) or not _shares_rows(function, wide, dim, count):
            return
        found.append((wide, dim))
    yield from found


def _shares_rows(function: Function, wide: ir.Operation, dim: int, count: Extent) -> bool:
    """Whether the totals along `dim` all read one contiguous row, and otherwise only smaller tensors."""
    dimensions, axes = Dimensions(function, wide.operands[0]), set(attribute(wide, "axes"))
    rows = [access for access, dims in dimensions.loads.items() if dims == dimensions.all - {dim}]
    is_contiguous = bool(rows) and dimensions.with_stride(ONE, rows) in axes
    has_own_rows = dimensions.matrices and dimensions.all != axes | {dim}
    return is_contiguous and not has_own_rows and function.shape(wide.operands[0])[dim] == count
