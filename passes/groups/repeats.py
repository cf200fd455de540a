"""Settling the indices that repeat, so that a plain store can do the rest and gives the same bits on every run."""

from __future__ import annotations

from dataclasses import dataclass

from redsched.passes.canonical.expressions import Expression
from redsched.passes.groups.lines import Line, widened

from redsched.dialect.reductions import MAX, MIN, Reduction
from redsched.dialect.reductions.groups import FEW, SET, identity_of
from redsched.dialect.shapes.extents import ONE, Extent, product
from redsched.dialect.syntax import FLAG
from redsched.dtypes import int32, int64

_REASON = "many elements share each index"
_MANY_ELEMENTS = 2**20  # from which a kernel for the indices alone saves more than its launch


@dataclass(frozen=True)
class Patch:
    """`base`, with other `values` at some places along `axis`. No `index` repeats, except those out of range."""

    base: Expression
    index: Expression
    values: Expression
    axis: int
    across: tuple[int, ...] | None = None  # as for a `red.scatter`
    is_few: bool = False  # likewise

    def applied(self) -> Expression:
        dims, index = self.across or (self.axis,), widened(self.index, self.values.shape)
        if product(self.base.shape[dim] for dim in dims) != ONE:
            flags = {"across": self.across, "unique": FLAG, "few": FLAG if self.is_few else None}
            return self.base.scatter(SET, index, self.values, self.axis, **flags)
        # There is one place, and the last index that names it is kept.
        builder, base = self.base.builder, self.base.merged(dims)
        place = builder.positions(index.shape, [self.axis]).where(index.equals(0), -1).reduce(MAX, [self.axis])
        place = widened(place, base.shape)
        return self.values.gather(place, self.axis).where(place >= 0, base).split(dims, self.base.shape)


def last_of_each(line: Line, index: Expression, values: Expression, count: Extent, is_few: bool) -> Expression:
    """Returns the index, with -1 wherever a later one is equal. `count` is the extent that it points into."""
    positions = line.positions(line.length)
    if count == ONE:
        return index  # see `Patch.applied`, which takes the last
    if is_few:
        is_same = _with_all(line, index).equals(line.inserted(index, line.length)).astype(int32)
        (later,) = line.fold(MAX, positions + 1, line.size(line.length, index), [is_same], _steps(line))
        kept = index.where(later < 1, -1)
        return kept.stored(_REASON) if product(values.shape).factor >= _MANY_ELEMENTS else kept
    # Only the entries that some index names are ever touched. Whatever they held, the minimum makes them negative.
    winners = line.builder.number(0, int64, line.at(count))
    winners = winners.scatter(MIN.name, index, index.like(-1), line.axis, overwrites=FLAG)
    winners = winners.scatter(MAX.name, index, positions, line.axis)
    return index.where(line.take(winners, index).equals(positions), -1)


def totals_of_few(line: Line, kind: Reduction, index: Expression, values: Expression) -> tuple[Expression, Expression]:
    """Returns the index, with -1 wherever an earlier one is equal, and beside each first one the total of them all."""
    positions, length = line.positions(line.length), line.length
    is_same = _with_all(line, index).equals(line.inserted(index, length))
    others = _with_all(line, positions).where(is_same, -1)
    (before,) = line.fold(MAX, positions.like(0), positions, [others], _steps(line))
    (last,) = line.fold(MAX, positions, line.size(length, positions), [others], _steps(line))
    stop = (last + 1).where(before < 0, positions)
    stop = stop if values.shape == line.shape else stop.stored(_REASON)
    terms = _with_all(line, values)
    terms = terms.where(widened(is_same, terms.shape), identity_of(kind, values.dtype))
    return index.where(stop > positions, -1), line.fold(kind, positions, stop, [terms], 2)[0]


def _steps(line: Line) -> int:
    return (line.length.static or FEW) // 2


def _with_all(line: Line, value: Expression) -> Expression:
    """Returns the whole line beside each of its positions, along a new dimension after the axis."""
    dims = [dim + (dim >= line.axis) for dim in range(len(value.shape))]
    return value.broadcast(dims, line.inserted(value, line.length).shape)
