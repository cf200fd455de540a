"""Laying out a body's inner axes as a schedule asks: term by term, or as loops of a few terms each."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import Signature
from redsched.dialect.reductions import SUM, Reduction
from redsched.dialect.reductions.groups import identity_of
from redsched.dialect.shapes.extents import Extent
from redsched.kernels.body import Body, Store, axis_digits
from redsched.kernels.digits import Index, whole
from redsched.kernels.graph import InnerAxis, Node, reachable
from redsched.kernels.rebuild import Point, Rebuilder

MOST_NODES = 100_000
_NEED_ALL_THREADS = ("reduce", "group", "scan")


def unrolled(function: Signature, body: Body, terms: int | None = None) -> Body:
    """Returns a body without inner folds, and with a store for each point of a store's inner axes.

    A plain fold of more than `terms` terms becomes a loop. It adds them in the same order, and so gives the same bits.
    """
    has_inner_stores = any(digit.source.inner for store in body.stores for digit, _ in store.access.offset)
    if not has_inner_stores and not any(node.inner or node.op == "inner fold" for node in body.nodes):
        return body
    unroller = _Unroller(function, body, terms)
    return unroller.finish([each for store in body.stores for each in unroller.stores(store)])


class _Unroller(Rebuilder):
    def __init__(self, function: Signature, body: Body, terms: int | None) -> None:
        super().__init__(function, body.row_axes, body.column_axes, body.location)
        self._terms, self._loops = terms, itertools.count()

    def stores(self, store: Store) -> list[Store]:
        axes = [digit.source.detail for digit in axis_digits(store.indices) if digit.source.op == "inner"]
        places = [[self._at(number, axis.extent) for number in range(axis.extent)] for axis in axes]
        return [self.copy_store(store, dict(zip(axes, point))) for point in itertools.product(*places)]

    def _at(self, number: int, extent: int) -> Index:
        return whole(self.constant(number), Extent(extent))

    def _rebuilt(self, node: Node, point: Point) -> Node:
        if len(self._copies) > MOST_NODES:
            raise refuse(node.location, f"unrolled, this kernel has more than {MOST_NODES} operations")
        return self._fold(node, point) if node.op == "inner fold" else super()._rebuilt(node, point)

    def _fold(self, node: Node, point: Point) -> Node:
        kind, axis, result = node.detail
        value, count = node.operands[0], axis.extent
        if not kind.combining_ops or value.dtype.is_narrow:
            places = [{**point, axis: self._at(number, count)} for number in range(count)]
            terms = [self.copy(operand, place) for operand in node.operands for place in places]
            self.location = node.location
            return self.add("terms", node.dtype, *terms, detail=(kind, count, result))
        varying = reachable([value], stop=lambda each: axis not in each.inner)
        may_loop = not any(axis in each.inner and each.op in _NEED_ALL_THREADS for each in varying)
        if self._terms is None or count <= self._terms or not may_loop:
            places = [{**point, axis: self._at(number, count)} for number in range(count)]
            return self._chain(kind, self.copy(value, places[0]), node, places[1:])
        step = max(size for size in range(1, self._terms + 1) if count % size == 0)
        own = InnerAxis(count // step, next(self._loops))
        (counter,) = self.inner(own)
        carried = self.add("carried", value.dtype, counter.source, detail=own.number)
        places = [{**point, axis: (counter, *self._at(number, step))} for number in range(step)]
        following = self._chain(kind, carried, node, places)
        return self.add("loop", value.dtype, self._identity(kind, value), carried, following, detail=own)

    def _identity(self, kind: Reduction, value: Node) -> Node:
        is_sum = kind is SUM and value.dtype.is_float  # -0 + x is x, even for x = -0
        return self.constant(-0.0 if is_sum else identity_of(kind, value.dtype), value.dtype)

    def _chain(self, kind: Reduction, total: Node, fold: Node, places: Sequence[Point]) -> Node:
        """Returns `total` after it has taken the fold's terms at these places."""
        (value,) = fold.operands
        is_product = kind is SUM and value.op == "arith.mulf"
        for place in places:
            operands = [self.copy(each, place) for each in (value.operands if is_product else [value])]
            self.location = fold.location
            if is_product:
                total = self.add("math.fma", value.dtype, *operands, total)
            else:
                total = self.add(kind.combining_op(value.dtype), value.dtype, total, *operands)
        return total
