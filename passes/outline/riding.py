"""Finding the column reductions that can ride along with work on the same rows."""

from __future__ import annotations

from typing import NamedTuple

from mlir import ir

from redsched.dialect.function import Function, is_batch_invariant
from redsched.dialect.reductions import reduction_of
from redsched.dialect.reductions.ops import is_swept
from redsched.dialect.shapes.extents import ONE, ZERO, Extent, product
from redsched.dialect.syntax import attribute, dtype_of, producer
from redsched.schedule.heuristics.inner_outer import partials_fit
from redsched.target import Target

NARROWEST_IN_GROUPS = 256  # a block then takes one row at a time, and a shorter one leaves it waiting for memory
# What comes from one of these has no kernel with partials.
_APART = ("red.cut", "red.search", "red.scan", "red.range", "red.product")


class Matrix(NamedTuple):
    """The input of a reduction over consecutive axes, as rows and columns. Each group of rows has its own totals."""

    groups: Extent
    rows: Extent  # of all groups
    width: Extent


def as_matrix(function: Function, reduction: ir.Operation) -> Matrix | None:
    """Returns a reduction's input as a matrix whose columns it sums, if its axes are consecutive."""
    shape, axes = function.shape(reduction.operands[0]), attribute(reduction, "axes")
    if not axes or axes != tuple(range(axes[0], axes[-1] + 1)):
        return None
    return Matrix(product(shape[: axes[0]]), product(shape[: axes[-1] + 1]), product(shape[axes[-1] + 1 :]))


def riding_reductions(function: Function, target: Target, by_groups: bool) -> list[ir.Operation]:
    """Reductions down the columns of data that is also reduced along its rows, or mapped to a result, without them.

    They all have the same rows and columns, as one set of resident blocks keeps their partials. With `by_groups`,
    those with totals for each group of rows are among them, and one of those comes first.
    """
    # A single row has no partials to keep, so rows that ride with them would be summed otherwise than one alone.
    schedule = attribute(function.op, "red.schedule", {})
    if is_batch_invariant(function.op) or any(op.name == "red.partial" for op in function.ops):
        return []
    reductions = [op for op in function.ops if op.name == "red.reduce" and "inner" not in op.attributes]
    matrices = {op: matrix for op in reductions if (matrix := as_matrix(function, op)) and _may_ride(op, matrix)}
    found: list[ir.Operation] = []
    for op, matrix in sorted(matrices.items(), key=lambda item: item[1].groups == ONE):
        lead = matrices[found[0]] if found else matrix
        if matrix[1:] != lead[1:] or matrix.groups not in ((ONE, lead.groups) if by_groups else (ONE,)):
            continue
        shapes = {function.shape(each.operands[0]) for each in (op, *found[:1])}
        if len(shapes) > 1 and isinstance(schedule, list):  # it was scheduled with a kernel of its own
            continue
        if _has_partner(function, op, matrix, reductions):
            found.append(op)
    if not found:
        return found
    words = sum(max(1, dtype_of(op.result).itemsize // 4) for op in found)
    return found if partials_fit(words * function.widths(matrices[found[0]].width).most, target) else []


def _may_ride(op: ir.Operation, matrix: Matrix) -> bool:
    is_plain = reduction_of(op).is_fold and not dtype_of(op.operands[0]).is_narrow
    if matrix.groups != ONE and (matrix.width.static or NARROWEST_IN_GROUPS) < NARROWEST_IN_GROUPS:
        return False
    return is_plain and not {matrix.rows, matrix.width, matrix.rows.over(matrix.groups)} & {ZERO, ONE, None}


def _has_partner(function: Function, op: ir.Operation, matrix: Matrix, reductions: list[ir.Operation]) -> bool:
    """Whether other work along the rows reads an input of the reduction `op`."""
    source, size = op.operands[0], matrix.rows * matrix.width
    results = [result for result in function.results if product(function.shape(result)) == size]
    if any(op.result in _sources(result) for result in results):
        return False  # that result must sweep the columns again anyway, and can find the totals itself
    partners = [other.operands[0] for other in reductions if _is_along_rows(function, other, matrix)]
    partners += [result for result in results if function.shape(result)[-1:] == function.shape(source)[-1:]]
    inputs = _matrices(function, source, matrix)
    return any(inputs & _matrices(function, partner, matrix) for partner in partners)


def _is_along_rows(function: Function, reduction: ir.Operation, matrix: Matrix) -> bool:
    return as_matrix(function, reduction) == Matrix(matrix.rows, matrix.rows * matrix.width, ONE)


def _sources(value: ir.Value) -> set[ir.Value]:
    """The value, and all whose elements go into it."""
    seen, pending = set[ir.Value](), [value]
    while pending:
        if (each := pending.pop()) not in seen:
            seen.add(each)
            op = producer(each)
            pending += op.operands if op and op.name != "tensor.dim" else ()
    return seen


def _matrices(function: Function, value: ir.Value, matrix: Matrix) -> set[ir.Value]:
    """The full-size arguments that `value` comes from; none if it needs a reduction that is not along its rows."""
    size, sources = matrix.rows * matrix.width, _sources(value)
    for op in filter(None, map(producer, sources)):
        if op.name in _APART or (is_swept(op) and not _is_along_rows(function, op, matrix)):
            return set()
    return {each for each in sources if producer(each) is None and product(function.shape(each)) == size}
