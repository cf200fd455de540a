"""An order of a line's elements in which each group is one run: from offsets, from sorted ids, or by a sort."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from redsched.passes.canonical.expressions import Expression
from redsched.passes.canonical.terms import View
from redsched.passes.groups.lines import Line
from redsched.passes.groups.sorting import Sorted, any_falls

from redsched.dialect.reductions import MAX
from redsched.dialect.shapes.extents import Extent
from redsched.dtypes import int32, int64


class Bounds(NamedTuple):
    """Some runs."""

    start: Expression
    stop: Expression
    group: Expression  # the id of each one's elements


class Runs(ABC):
    """The runs of `count` groups. `ids` gives the group of each element, in the line's own order."""

    is_in_place = True  # whether the order is the line's own

    def __init__(self, line: Line, ids: Expression, count: Extent) -> None:
        self.line, self.count, self._ids = line, count, _plain(ids.view)

    def has_ids(self, index: View, wraps: bool) -> bool:
        """Whether an index holds the group of each element that is in one, perhaps once it `wraps` if negative."""
        own, index = [self._ids], _plain(index)
        if (choice := own[-1].operands("arith.select")) and choice[2].number == -1:
            own.append(_plain(choice[1]))
        if wraps and (unwrapped := self._unwrapped(own[-1])):
            own.append(_plain(unwrapped))
        return (index.term, index.dims) in [(each.term, each.dims) for each in own]

    def _unwrapped(self, ids: View) -> View | None:
        """Returns i, if the ids are where(i < 0, i + count, i)."""
        if not (choice := ids.operands("arith.select")) or ids.term.dtype is not int64:
            return None
        plain = Expression(self.line.builder, choice[2])
        return plain.view if (plain + self.line.size(self.count, plain)).where(plain < 0, plain).view == ids else None

    def source(self, positions: Expression) -> Expression:
        """Returns where the elements at these positions of the order lie in the line."""
        return positions

    @abstractmethod
    def bounds(self) -> Bounds:
        """Returns the run of each group."""

    @abstractmethod
    def owners(self, chunks: Extent, size: int, needed: Expression) -> Expression:
        """Returns 1 more than the group at every `size`-th position, or 0 for none. It matters only if `needed`."""


def _plain(ids: View) -> View:
    """Returns what ids are without their checks and in their first type."""
    while operands := ids.operands("red.check") or ids.operands("arith.extsi"):
        ids = operands[-1]
    return ids


def owners_of(line: Line, offsets: Expression) -> Expression:
    """Returns the group of each position, or -1: each group marks its start, and a scan carries the marks on."""
    offsets = offsets.astype(int64)
    numbers, count = line.positions(offsets.shape[0]) + 1, line.size(offsets.shape[0], offsets)
    starts = offsets.where(line.take(offsets, numbers).differs_from(offsets) | numbers.equals(count), -1)
    marks = line.builder.number(0, int32, line.shape).scatter(MAX.name, starts, numbers.astype(int32), line.axis)
    following = marks.scan(MAX, line.axis)
    ids = (following - 1).where(following < line.size(offsets.shape[0], following).astype(int32), -1)
    return ids.stored("each element's group is found once")


class ByOffsets(Runs):
    def __init__(self, line: Line, ids: Expression, count: Extent, offsets: Expression) -> None:
        super().__init__(line, ids, count)
        self._offsets = offsets.astype(int64).broadcast([line.axis], line.at(offsets.shape[0]))

    def bounds(self) -> Bounds:
        groups = self.line.positions(self.count)
        return Bounds(self.line.take(self._offsets, groups), self.line.take(self._offsets, groups + 1), groups)

    def owners(self, chunks: Extent, size: int, needed: Expression) -> Expression:
        line = self.line
        following = line.bisect(self._offsets, line.positions(chunks) * size + 1)
        is_owned = following < line.size(self._offsets.shape[line.axis], following)
        return following.where(is_owned).stored("it takes a bisection", needed)


class ByKeys(Runs):
    """The `ids` never fall, unless they are to be sorted. The elements of no group then come last."""

    def __init__(self, line: Line, ids: Expression, count: Extent, sorts: bool = False) -> None:
        super().__init__(line, ids, count)
        self.keys, self._moved, self.is_in_place = ids.astype(int64), None, not sorts
        if sorts:
            most = line.size(count, ids)
            self._moved = Sorted(line, self.keys.where((self.keys >= 0) & (self.keys < most), most), count)
            self.keys = self._moved.keys()

    def source(self, positions: Expression) -> Expression:
        return self._moved.source(positions) if self._moved else positions

    def bounds(self) -> Bounds:
        line, groups = self.line, self.line.positions(self.count)
        wanted = line.positions(line.builder.extents.quotient(self.count, 1, plus=1))
        offsets = line.bisect(self.keys, wanted).stored("it takes a bisection")
        return Bounds(line.take(offsets, groups), line.take(offsets, groups + 1), groups)

    def bounds_of_firsts(self) -> Bounds:
        """Returns the run that begins at each position. It is empty unless that is the first of its key."""
        line, positions = self.line, self.line.positions(self.line.length)
        is_first = positions.equals(0) | line.take(self.keys, positions - 1).differs_from(self.keys)
        stop = line.size(line.length, positions).where(is_first, positions)
        stop = line.bisect(self.keys, self.keys + 1, positions, stop).stored("it takes a bisection")
        return Bounds(positions, stop, self.keys)

    def owners(self, chunks: Extent, size: int, needed: Expression) -> Expression:
        line, first = self.line, self.line.positions(chunks) * size
        keys = line.take(self.keys, first)
        is_owned = (keys >= 0) & (keys < line.size(self.count, keys)) & (first < line.size(line.length, first))
        return (keys + 1).where(is_owned)


class IfInOrder(ByKeys):
    """The runs of ids that may happen to be in order. Where they are not, `is_mixed` holds, and all runs are empty."""

    def __init__(self, line: Line, ids: Expression, count: Extent) -> None:
        super().__init__(line, ids, count)
        self.is_mixed = any_falls(line, self.keys)

    def bounds(self) -> Bounds:
        start, stop, groups = super().bounds()
        return Bounds(start, start.where(self.is_mixed.broadcast((), start.shape), stop), groups)
