"""An order of a line's elements in which each group is one run: from offsets, from sorted ids, or by a sort."""

from __future__ import annotations

from abc import ABC, abstractmethod

from redsched.passes.canonical.expressions import Expression
from redsched.passes.groups.lines import Line
from redsched.passes.groups.sorting import Sorted, any_falls

from redsched.dialect.shapes.extents import Extent
from redsched.dtypes import int32, int64

_OWNER_STEP = 256  # of the positions whose groups are found among all offsets. The others look only between those.


class Runs(ABC):
    def __init__(self, line: Line) -> None:
        self.line = line

    def source(self, positions: Expression) -> Expression:
        """Returns where the elements at these positions of the order lie in the line."""
        return positions

    @abstractmethod
    def bounds(self, count: Extent) -> tuple[Expression, Expression]:
        """Returns the start and the stop of each group."""

    @abstractmethod
    def are_whole(self, chunks: Extent, size: int) -> Expression:
        """Returns whether each chunk of so many positions lies within one run."""


class ByOffsets(Runs):
    def __init__(self, line: Line, offsets: Expression) -> None:
        super().__init__(line)
        self._offsets = offsets.astype(int64).broadcast([line.axis], line.at(offsets.shape[0]))

    def bounds(self, count: Extent) -> tuple[Expression, Expression]:
        groups = self.line.positions(count)
        return self.line.take(self._offsets, groups), self.line.take(self._offsets, groups + 1)

    def are_whole(self, chunks: Extent, size: int) -> Expression:
        ends, following = (self.line.positions(chunks) + 1) * size, self._following(chunks, size)
        return (following > 0) & (self.line.take(self._offsets, following) >= ends)

    def ids(self) -> Expression:
        """Returns each position's group, or -1."""
        line, positions = self.line, self.line.positions(self.line.length)
        known = self._following(line.builder.extents.quotient(line.length, _OWNER_STEP, plus=2), _OWNER_STEP)
        low, high = (line.take(known, (positions >> (_OWNER_STEP.bit_length() - 1)) + step) for step in (0, 1))
        following = line.bisect(self._offsets, positions + 1, low, high, steps=3)
        ids = (following - 1).where(following < line.size(self._offsets.shape[line.axis], following), -1)
        return ids.astype(int32).stored("each element's group is found once")

    def _following(self, count: Extent, step: int) -> Expression:
        """Returns the number of the first offset after every `step`-th position."""
        return self.line.bisect(self._offsets, self.line.positions(count) * step + 1).stored("it takes a bisection")


class ByKeys(Runs):
    """`keys` never fall. With `moved`, they are the result of that sort."""

    def __init__(self, line: Line, keys: Expression, moved: Sorted | None = None) -> None:
        super().__init__(line)
        self.keys, self._moved = keys, moved

    @classmethod
    def sorting(cls, line: Line, ids: Expression, count: Extent) -> ByKeys:
        """The elements of no group come last."""
        most = line.size(count, ids)
        moved = Sorted(line, ids.where((ids >= 0) & (ids < most), most), count)
        return cls(line, moved.keys(), moved)

    def source(self, positions: Expression) -> Expression:
        return self._moved.source(positions) if self._moved else positions

    def bounds(self, count: Extent) -> tuple[Expression, Expression]:
        line, groups = self.line, self.line.positions(count)
        wanted = line.positions(line.builder.extents.quotient(count, 1, plus=1))
        offsets = line.bisect(self.keys, wanted).stored("it takes a bisection")
        return line.take(offsets, groups), line.take(offsets, groups + 1)

    def bounds_of_firsts(self) -> tuple[Expression, Expression]:
        """Returns the run that begins at each position. It is empty unless that is the first of its key."""
        line, positions = self.line, self.line.positions(self.line.length)
        is_first = positions.equals(0) | line.take(self.keys, positions - 1).differs_from(self.keys)
        stop = line.size(line.length, positions).where(is_first, positions)
        return positions, line.bisect(self.keys, self.keys + 1, positions, stop).stored("it takes a bisection")

    def are_whole(self, chunks: Extent, size: int) -> Expression:
        line, first = self.line, self.line.positions(chunks) * size
        is_same = line.take(self.keys, first).equals(line.take(self.keys, first + (size - 1)))
        return is_same & (first + size <= line.size(line.length, first))


class IfInOrder(ByKeys):
    """The runs of keys that may happen to be in order. Where they are not, `is_mixed` holds, and all runs are empty."""

    def __init__(self, line: Line, keys: Expression) -> None:
        super().__init__(line, keys)
        self.is_mixed = any_falls(line, keys)

    def bounds(self, count: Extent) -> tuple[Expression, Expression]:
        start, stop = super().bounds(count)
        return start, start.where(self.is_mixed.broadcast((), start.shape), stop)

    def are_whole(self, chunks: Extent, size: int) -> Expression:
        return super().are_whole(chunks, size) & ~self.is_mixed.broadcast((), self.line.at(chunks))
