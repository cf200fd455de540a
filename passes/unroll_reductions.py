"""red-unroll-reductions"""

from __future__ import annotations

import itertools

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.outline.dimensions import Dimensions

from redsched.dialect.function import Function, unsettled
from redsched.dialect.reductions import SUM, reduction_of
from redsched.dialect.syntax import attribute, children, create, dtype_of, producer, remove_dead, reshape, static_shape

MOST_TERMS = 128
MOST_NODES = 1024  # in all terms together, which bounds the size of the kernel


@module_pass("red-unroll-reductions")
def unroll_reductions(module: ir.Operation) -> None:
    """Writes out a short reduction term by term, if its input exists only as a combination of smaller tensors.

    The squared distance from each point to each centre is such a sum. As elementwise work it stays in the registers of
    whatever uses it. As a reduction it would need a kernel of its own, and a workspace for all pairs.
    """
    for op in unsettled(module):
        function = Function(op)
        # All are chosen first: the reduction that uses an unrolled one is then still seen to take totals, and stays.
        for reduction in [each for each in children(op, "red.reduce") if _is_short_expansion(function, each)]:
            with ir.InsertionPoint(reduction), reduction.location:
                reduction.result.replace_all_uses_with(_term_by_term(reduction))
            reduction.erase()
        remove_dead(op)


def _is_short_expansion(function: Function, reduction: ir.Operation) -> bool:
    count, source = function.reduced_width(reduction).static, reduction.operands[0]
    if not reduction_of(reduction).combining_ops or dtype_of(source).is_narrow or not 1 < (count or 0) <= MOST_TERMS:
        return False
    dimensions, axes = Dimensions(function, source), set(attribute(reduction, "axes"))
    is_expansion = not dimensions.matrices and sum(bool(dims & axes) for dims in dimensions.side_operands) > 1
    is_small = (count or 0) * len(dimensions.nodes) <= MOST_NODES
    return is_expansion and is_small and bool(dimensions.all - axes) and not dimensions.uses_totals


def _term_by_term(reduction: ir.Operation) -> ir.Value:
    source, kind, axes = reduction.operands[0], reduction_of(reduction), attribute(reduction, "axes")
    combine = kind.combining_op(dtype_of(source))
    factors = producer(source, "arith.mulf") if kind is SUM else None

    def term(value: ir.Value, place: tuple[int, ...]) -> ir.Value:
        for axis, start in zip(axes, place):
            shape = [1 if dim == axis else size for dim, size in enumerate(value.type.shape)]
            part = ir.RankedTensorType.get(shape, value.type.element_type)
            value = create("red.slice", [value], [part], {"axis": axis, "start": start}).result
        return value

    first, *others = itertools.product(*(range(static_shape(source)[axis] or 0) for axis in axes))
    total = term(source, first)
    for place in others:
        if factors:
            total = create("math.fma", [*(term(each, place) for each in factors.operands), total], [total.type]).result
        else:
            total = create(combine, [total, term(source, place)], [total.type]).result
    return reshape(total, [(total, dim) for dim in range(total.type.rank) if dim not in axes])
