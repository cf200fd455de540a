"""Counting a kernel's rows and columns in the order in which they lie in memory.

The sum over the channels and pixels of a channels-last image takes its terms as (channel, pixel). Counted as (pixel,
channel), the same columns are one contiguous row.
"""

from __future__ import annotations

from collections import Counter

from redsched.dialect.function import Signature
from redsched.dialect.shapes.extents import ONE, ZERO, Extent, product
from redsched.kernels.access import Access
from redsched.kernels.body import Body
from redsched.kernels.digits import Digit, Index, cut, whole
from redsched.kernels.graph import COLUMN, ROW, Axis, Node
from redsched.kernels.rebuild import Rebuilder

Order = tuple[Digit, ...]  # all digits of the row or the column, from the outermost in memory to the innermost


def in_memory_order(function: Signature, body: Body, keeps_sums: bool) -> Body:
    """Returns a body that stores the same. With `keeps_sums`, its folds still take their terms in the same order."""
    if any(store.fold for store in body.stores) or any(
        node.op in ("register", "depth") or node.inner for node in body.nodes
    ):
        return body
    rows = _best_order(body.accesses, body.graph.row, product(body.row_axes))
    columns = _best_order(body.accesses, body.graph.column, product(body.column_axes))
    if any(store.every > 1 for store in body.stores) or any(_needs_order(node, keeps_sums) for node in body.nodes):
        columns = ()
    if not (rows or columns):
        return body
    row_axes, column_axes = (tuple(digit.extent for digit in order) for order in (rows, columns))
    builder = Rebuilder(function, row_axes or body.row_axes, column_axes or body.column_axes, body.location)
    point: dict[Axis, Index] = {}
    for axis, order, counter in ((ROW, rows, builder.row), (COLUMN, columns, builder.column)):
        if order:
            parts = dict(zip(order, builder.delinearize(counter, tuple(digit.extent for digit in order))))
            point[axis] = tuple(each for digit in _by_step(order) for each in parts[digit])
    reordered = builder.finish([builder.copy_store(store, point) for store in body.stores])
    # An access whose digits do not fit the new ones would need its index computed.
    return reordered if _computed_indices(reordered) <= _computed_indices(body) else body


def _needs_order(node: Node, keeps_sums: bool) -> bool:
    return node.op in ("group", "scan") or (node.op == "reduce" and (keeps_sums or node.detail.gives_index))


def _computed_indices(body: Body) -> int:
    return sum(access.is_gathered for access in body.accesses)


def _by_step(order: Order) -> Order:
    return tuple(sorted(order, key=lambda digit: digit.step.magnitude, reverse=True))


def _best_order(accesses: list[Access], counter: Node, total: Extent) -> Order:
    """Returns the order that most bytes have, or nothing if that is the present one. Contiguous accesses come first."""
    contiguous, others = Counter[Order](), Counter[Order]()
    for access in accesses:
        terms = [(digit, weight) for digit, weight in access.offset if digit.source is counter]
        by_stride = sorted(terms, key=lambda term: (len(term[1].symbols), abs(term[1].factor)), reverse=True)
        order = tuple(digit for digit, _ in by_stride)
        shape = [digit.extent for digit in _by_step(order)]
        is_large = access.column_part and (access.by_row or not any(each.by_row for each in accesses))
        if not is_large or product(shape) != total or total == ZERO:
            continue
        if cut(whole(counter, total), shape) == tuple((digit,) for digit in _by_step(order)):
            votes = contiguous if any(weight == ONE for _, weight in terms) else others
            votes[() if order == _by_step(order) else order] += access.buffer.dtype.itemsize
    votes = contiguous or others
    return max(votes, key=lambda order: (votes[order], not order), default=())
