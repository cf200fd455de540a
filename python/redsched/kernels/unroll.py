"""Laying out a body's inner axes as a schedule asks: term by term, or as loops of a few terms each."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

import numpy as np

from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import Signature
from redsched.dialect.ops.elementwise import meaning_of
from redsched.dialect.reductions import SUM, Reduction
from redsched.dialect.shapes.extents import Extent
from redsched.dtypes import int64
from redsched.kernels.body import Body, BodyBuilder, Store, axis_digits
from redsched.kernels.digits import Digit, Index, join, whole
from redsched.kernels.graph import InnerAxis, Node, reachable

MOST_NODES = 100_000
_INDEX_MATHS = ("arith.addi", "arith.subi", "arith.minsi", "arith.maxsi", "arith.cmpi")
_NEED_ALL_THREADS = ("reduce", "group", "scan")

Point = Mapping[InnerAxis, Index]  # what stands for each inner axis


def unrolled(function: Signature, body: Body, terms: int | None = None) -> Body:
    """Returns a body without inner folds, and with a store for each point of a store's inner axes.

    A plain fold of more than `terms` terms becomes a loop. It adds them in the same order, and so gives the same bits.
    """
    has_inner_stores = any(digit.source.inner for store in body.stores for digit, _ in store.access.offset)
    if not has_inner_stores and not any(node.inner or node.op == "inner fold" for node in body.nodes):
        return body
    unroller = _Unroller(function, body, terms)
    return unroller.finish([each for store in body.stores for each in unroller.stores(store)])


class _Unroller(BodyBuilder):
    def __init__(self, function: Signature, body: Body, terms: int | None) -> None:
        super().__init__(function, body.row_axes, body.column_axes, body.location)
        self._terms, self._loops = terms, itertools.count()
        self._copies: dict[tuple[Node, frozenset[tuple[InnerAxis, Index]]], Node] = {}

    def stores(self, store: Store) -> list[Store]:
        axes = [digit.source.detail for digit in axis_digits(store.indices) if digit.source.op == "inner"]
        stores = []
        for numbers in itertools.product(*(range(axis.extent) for axis in axes)):
            point = {axis: self._at(number, axis.extent) for axis, number in zip(axes, numbers)}
            value, indices = self._copy(store.value, point), self._indices(store.indices, point)
            stores.append(self.store(store.access.buffer, indices, value, store.fold))
        return stores

    def _at(self, number: int, extent: int) -> Index:
        return whole(self.constant(number), Extent(extent))

    def _copy(self, node: Node, point: Point) -> Node:
        """Returns the value of a node at a point. What varies along other inner axes is left to their folds."""

        def key(each: Node) -> tuple[Node, frozenset[tuple[InnerAxis, Index]]]:
            return each, frozenset((axis, point.get(axis, ())) for axis in each.inner)

        for each in reachable([node], stop=lambda each: key(each) in self._copies):
            if key(each) not in self._copies and each.inner <= point.keys():
                self._copies[key(each)] = self._rebuilt(each, point)
        if len(self._copies) > MOST_NODES:
            raise refuse(node.location, f"unrolled, this kernel has more than {MOST_NODES} operations")
        return self._copies[key(node)]

    def _rebuilt(self, node: Node, point: Point) -> Node:
        if node.op == "inner fold":
            return self._fold(node, point)
        operands, detail = [self._copy(each, point) for each in node.operands], node.detail
        indices = self._indices(detail.indices, point) if node.op in ("load", "random") else ()
        self.location = node.location
        match node.op:
            case "inner":
                return self.number(point[detail])
            case "load":
                return self.load(detail.buffer, indices)
            case "random":
                return self.draw(operands[0], operands[1], detail.buffer.shape, indices)
            case "linear":
                terms = sorted(detail, key=lambda term: (not term[0].is_offset, term[1].magnitude), reverse=True)
                return self.number(self._indices((tuple(digit for digit, _ in terms),), point)[0])
            case "arith.select" if operands[0].op == "constant":
                return operands[1 if operands[0].detail else 2]
        known = [_known_integer(each) for each in operands]
        if node.op in _INDEX_MATHS and None not in known:
            result = meaning_of(node.op, np.dtype(np.int64), detail)(*(np.array([each], np.int64) for each in known))
            return self.constant(result[0], node.dtype)
        return self.add(node.op, node.dtype, *operands, detail=detail)

    def _indices(self, indices: tuple[Index, ...], point: Point) -> tuple[Index, ...]:
        return tuple(join(self._digits(digit, point) for digit in index) for index in indices)

    def _digits(self, digit: Digit, point: Point) -> Index:
        source, rest = digit.source, digit.total.over(digit.step * digit.extent)
        if source.op == "inner" and rest and digit.total == Extent(source.detail.extent):
            return self.delinearize(point[source.detail], (rest, digit.extent, digit.step))[1]
        return (Digit(self._copy(source, point), digit.total, digit.step, digit.extent),)

    def _fold(self, node: Node, point: Point) -> Node:
        kind, axis, result = node.detail
        value, count = node.operands[0], axis.extent
        if not kind.combining_ops or value.dtype.is_narrow:
            places = [{**point, axis: self._at(number, count)} for number in range(count)]
            terms = [self._copy(operand, place) for operand in node.operands for place in places]
            self.location = node.location
            return self.add("terms", node.dtype, *terms, detail=(kind, count, result))
        varying = reachable([value], stop=lambda each: axis not in each.inner)
        may_loop = not any(axis in each.inner and each.op in _NEED_ALL_THREADS for each in varying)
        if self._terms is None or count <= self._terms or not may_loop:
            places = [{**point, axis: self._at(number, count)} for number in range(count)]
            return self._chain(kind, self._copy(value, places[0]), node, places[1:])
        step = max(size for size in range(1, self._terms + 1) if count % size == 0)
        own = InnerAxis(count // step, next(self._loops))
        (counter,) = self.inner(own)
        carried = self.add("carried", value.dtype, counter.source, detail=own.number)
        places = [{**point, axis: (counter, *self._at(number, step))} for number in range(step)]
        following = self._chain(kind, carried, node, places)
        return self.add("loop", value.dtype, self._identity(kind, value), carried, following, detail=own)

    def _identity(self, kind: Reduction, value: Node) -> Node:
        assert kind.identity is not None
        if value.dtype.is_float or np.isfinite(kind.identity):
            return self.constant(-0.0 if kind is SUM else kind.identity, value.dtype)  # -0 + x is x, even for x = -0
        limits = np.iinfo(value.dtype.numpy)
        return self.constant(limits.max if kind.identity > 0 else limits.min, value.dtype)

    def _chain(self, kind: Reduction, total: Node, fold: Node, places: list[dict[InnerAxis, Index]]) -> Node:
        """Returns `total` after it has taken the fold's terms at these places."""
        (value,) = fold.operands
        is_product = kind is SUM and value.op == "arith.mulf"
        for place in places:
            operands = [self._copy(each, place) for each in (value.operands if is_product else [value])]
            self.location = fold.location
            if is_product:
                total = self.add("math.fma", value.dtype, *operands, total)
            else:
                total = self.add(kind.combining_op(value.dtype), value.dtype, total, *operands)
        return total


def _known_integer(node: Node) -> int | None:
    if node.op == "extent":
        return node.detail.static  # type: ignore[no-any-return]
    return node.detail if node.op == "constant" and node.dtype is int64 else None
