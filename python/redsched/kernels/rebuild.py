"""Copying a body's nodes into a new graph, with other indices in place of some of its axes."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from mlir import ir

from redsched.dialect.function import Signature
from redsched.dialect.ops.elementwise import meaning_of
from redsched.dialect.shapes.extents import Extent
from redsched.dialect.shapes.numbering import Shape
from redsched.kernels.body import BodyBuilder, Store
from redsched.kernels.digits import Digit, Index, extent_of, join
from redsched.kernels.graph import Axis, Node, reachable
from redsched.kernels.lines import Line, known_integer, line_of

_INDEX_MATHS = ("arith.addi", "arith.subi", "arith.muli", "arith.minsi", "arith.maxsi", "arith.cmpi")

Point = Mapping[Axis, Index]  # the index that stands for each axis that is replaced


class Rebuilder(BodyBuilder):
    """Makes the copies. Index arithmetic on constants is done on the way."""

    def __init__(self, function: Signature, row_axes: Shape, column_axes: Shape, location: ir.Location) -> None:
        super().__init__(function, row_axes, column_axes, location)
        self._copies: dict[tuple[Node, frozenset[tuple[Axis, Index]]], Node] = {}

    def copy_store(self, store: Store, point: Point) -> Store:
        value, indices = self.copy(store.given, point), self._indices(store.indices, point)
        if store.scatter:
            return self.scatter(store.scatter, store.access.buffer, indices, value)
        return self.store(store.access.buffer, indices, value, store.fold)

    def copy(self, node: Node, point: Point) -> Node:
        """Returns the value of a node at a point. What varies along other inner axes is left to their folds."""

        def key(each: Node) -> tuple[Node, frozenset[tuple[Axis, Index]]]:
            return each, frozenset((axis, point.get(axis, ())) for axis in each.inner)

        for each in reachable([node], stop=lambda each: key(each) in self._copies):
            if key(each) not in self._copies and each.inner <= point.keys():
                self._copies[key(each)] = self._rebuilt(each, point)
        return self._copies[key(node)]

    def _rebuilt(self, node: Node, point: Point) -> Node:
        if node.op == "range":  # its own axis stays as it is
            point = {**point, node.operands[0].detail: ()}
        if node.op == "load":  # With a stride of 0, it has an index along a range and yet does not vary with that.
            axes = (axis for index in node.detail.indices for digit in index for axis in digit.source.inner)
            point = {**{axis: () for axis in axes if axis.number < 0}, **point}
        operands, detail = [self.copy(each, point) for each in node.operands], node.detail
        indices = self._indices(detail.indices, point) if node.op in ("load", "random") else ()
        self.location = node.location
        if (axis := _axis_of(node)) in point:
            return self.number(point[axis])
        match node.op:
            case "load":
                return self.load(detail.buffer, tuple(map(self._as_slice, indices)))
            case "random":
                return self.draw(operands[0], operands[1], detail.buffer.shape, indices)
            case "linear":
                terms = sorted(detail, key=lambda term: (not term[0].is_offset, term[1].magnitude), reverse=True)
                return self.number(self._indices((tuple(digit for digit, _ in terms),), point)[0])
            case "arith.select" if operands[0].op == "constant":
                return operands[1 if operands[0].detail else 2]
        known = [known_integer(each) for each in operands]
        if node.op in _INDEX_MATHS and None not in known:
            result = meaning_of(node.op, np.dtype(np.int64), detail)(*(np.array([each], np.int64) for each in known))
            return self.constant(result[0], node.dtype)
        return self.add(node.op, node.dtype, *operands, detail=detail)

    def _indices(self, indices: tuple[Index, ...], point: Point) -> tuple[Index, ...]:
        return tuple(join(self._digits(digit, point) for digit in index) for index in indices)

    def _as_slice(self, index: Index) -> Index:
        """An index that is computed as an axis plus a constant, as one place of a window is, becomes a slice."""
        if len(index) != 1 or index[0].extent != index[0].total or not index[0].source.op.startswith("arith."):
            return index
        line = line_of(index[0].source, self.totals_of_axes)
        is_slice = line is not None and line.shift >= 0 and line == Line(line.digit, 1, line.shift)
        return self.shift((line.digit,), Extent(line.shift)) if line and is_slice else index

    def _digits(self, digit: Digit, point: Point) -> Index:
        axis, rest = _axis_of(digit.source), digit.total.over(digit.step * digit.extent)
        if axis in point and rest and digit.total == extent_of(point[axis]):
            return self.delinearize(point[axis], (rest, digit.extent, digit.step))[1]
        return (Digit(self.copy(digit.source, point), digit.total, digit.step, digit.extent),)


def _axis_of(node: Node) -> Axis:
    """Returns the axis that a node counts along. For any other node it is no axis's name."""
    return node.detail if node.op == "inner" else node.op  # type: ignore[no-any-return]
