"""Maths along one axis, whose length changes from step to step while the other dimensions stay."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from redsched.passes.canonical.expressions import Expression, TermBuilder

from redsched.dialect.reductions import ANY, Reduction
from redsched.dialect.shapes.extents import ONE, Extent, product, replaced, without
from redsched.dialect.shapes.inference import Shape
from redsched.dialect.syntax import FLAG
from redsched.dtypes import int64

TWO = Extent(2)


def widened(value: Expression, shape: Shape) -> Expression:
    """Returns a value in a shape of the same rank, which differs only where it does not vary."""
    return value.broadcast(range(len(shape)), shape)


@dataclass(frozen=True)
class Line:
    """The axis of an index. `shape` is the index's, with 1 for each other dimension along which it stays the same."""

    builder: TermBuilder
    axis: int
    shape: Shape

    @classmethod
    def of(cls, index: Expression, axis: int) -> Line:
        kept = index.varying | {axis}
        return cls(index.builder, axis, tuple(each if dim in kept else ONE for dim, each in enumerate(index.shape)))

    @property
    def length(self) -> Extent:
        return self.shape[self.axis]

    def at(self, length: Extent) -> Shape:
        return replaced(self.shape, self.axis, length)

    def positions(self, length: Extent) -> Expression:
        return self.builder.positions(self.at(length), [self.axis])

    def size(self, extent: Extent, like: Expression) -> Expression:
        return self.builder.size(extent, int64, like.shape)

    def anywhere(self, holds: Expression) -> Expression:
        """Returns whether a condition holds for any element, as one stored value."""
        rank = len(holds.shape)
        return holds.reduce(ANY, range(rank)).broadcast([None] * rank, ()).stored("later kernels ask")

    def beside(self, index: Expression, values: Expression) -> Expression:
        """Returns an index, repeated along the other dimensions of `values`."""
        return widened(index, replaced(values.shape, self.axis, index.shape[self.axis]))

    def take(self, source: Expression, index: Expression) -> Expression:
        """Returns the elements of `source` at an index, which may have further dimensions after the axis."""
        axis, rank = self.axis, len(source.shape)
        own = index.shape[axis : axis + 1 + len(index.shape) - rank]
        index = self.beside(index.reshape(self.at(product(own))), source)
        taken = source.gather(index, axis, ids=FLAG)
        return taken.reshape((*source.shape[:axis], *own, *source.shape[axis + 1 :]))

    def inserted(self, value: Expression, extent: Extent, after: int = 0) -> Expression:
        """Returns a value that is repeated along a new dimension, which follows the axis and `after` others."""
        place = self.axis + 1 + after
        dims = [dim + (dim >= place) for dim in range(len(value.shape))]
        return value.broadcast(dims, (*value.shape[:place], extent, *value.shape[place:]))

    def fold(
        self, kind: Reduction, start: Expression, stop: Expression, terms: Sequence[Expression], expected: int
    ) -> list[Expression]:
        """Returns a `red.range`. The terms have one dimension more than the bounds, after those on the axis."""
        axis = self.axis + len(start.shape) - len(self.shape) + 1
        shape = without(terms[0].shape, [axis])
        operands = [widened(start, shape), widened(stop, shape), *terms]
        return self.builder.totals("red.range", operands, shape, kind, len(terms), axis=axis, expected=max(2, expected))

    def bisect(self, ordered: Expression, value: Expression, start: Any = 0, stop: Any = None) -> Expression:
        """Returns the first position at which `ordered` has reached each value."""
        length = ordered.shape[self.axis]
        bounds = value.like(start), self.size(length, value) if stop is None else stop
        ordered = widened(ordered, self.at(TWO)) if length == ONE else ordered
        operands = [each.view for each in (ordered.astype(int64), value, *bounds)]
        steps = (length.static or 2**20).bit_length()
        return self.builder.op("red.bisect", operands, value.shape, axis=self.axis, expected=steps)
