"""A stable counting sort of small integers, some bits at a time. It does nothing where they are in order already."""

from __future__ import annotations

import math
from collections.abc import Iterator

from redsched.passes.canonical.expressions import Expression
from redsched.passes.groups.lines import Line

from redsched.dialect.diagnostics import refuse
from redsched.dialect.reductions import SUM
from redsched.dialect.reductions.groups import SET
from redsched.dialect.shapes.extents import Extent, product
from redsched.dialect.syntax import FLAG
from redsched.dtypes import int32

MOST_SORTED = 2**31 - 1  # elements, and groups
_CHUNK = 128  # elements, which compare their digits with each other
_BITS, _MOST_BITS, _SMALL_TABLE = 8, 11, 2**20  # a pass takes more bits while its table of counts stays small
_POSITION_BITS = 32
_REASON = "a sort moves it"


def any_falls(line: Line, keys: Expression) -> Expression:
    """Returns whether any key is below the one before it, as one stored value."""
    positions = line.positions(line.length)
    return line.anywhere((line.take(keys, positions - 1) > keys) & (positions > 0))


class Sorted:
    """The `keys` of a line, which lie from 0 to `most`, in rising order."""

    def __init__(self, line: Line, keys: Expression, most: Extent) -> None:
        self._line, self._keys, positions = line, _within_limits(line, keys, most), line.positions(line.length)
        self._needed = any_falls(line, self._keys)
        self._chunks = line.builder.extents.quotient(line.length, _CHUNK, plus=1)
        self._pairs = ((self._keys << _POSITION_BITS) | positions).stored(_REASON, self._needed)
        for shift, mask, radix in self._digits(most):
            self._pairs = self._sorted_by((self._pairs >> (_POSITION_BITS + shift)) & positions.like(mask), radix)

    def keys(self) -> Expression:
        """Returns the keys in order."""
        return (self._pairs >> _POSITION_BITS).where(self._is_moved(self._keys), self._keys)

    def source(self, positions: Expression) -> Expression:
        """Returns where the elements that belong at these positions lie now."""
        is_moved = self._is_moved(positions)
        pairs = self._line.take(self._pairs, positions.where(is_moved))  # or else all read one element
        return (pairs & pairs.like(2**_POSITION_BITS - 1)).astype(positions.dtype).where(is_moved, positions)

    def _is_moved(self, like: Expression) -> Expression:
        return self._needed.broadcast((), like.shape)

    def _digits(self, most: Extent) -> Iterator[tuple[int, int, Extent]]:
        """Yields the shift, the mask and the number of values of each digit, from the lowest on."""
        bits, passes = _BITS, 3
        if most.static is not None:
            chunks = product(self._line.at(self._chunks)).static or _SMALL_TABLE
            widest = max(_BITS, min(_MOST_BITS, (_SMALL_TABLE // chunks).bit_length() - 1))
            passes = math.ceil(most.factor.bit_length() / widest)
            bits = math.ceil(most.factor.bit_length() / passes)
        for number in range(passes - 1):
            yield number * bits, 2**bits - 1, Extent(2**bits)
        shift = (passes - 1) * bits
        yield shift, -1, self._line.builder.extents.quotient(most, 2**shift, plus=1)

    def _sorted_by(self, digits: Expression, radix: Extent) -> Expression:
        """Each pair goes before those of its digit in later chunks, and those that follow it in its own."""
        line, needed, positions = self._line, self._needed, self._line.positions(self._line.length)
        slots = digits * line.size(self._chunks, digits) + (positions >> (_CHUNK.bit_length() - 1))
        counts = line.builder.number(0, int32, line.at(radix * self._chunks))
        counts = counts.scatter(SUM.name, slots, line.builder.number(1, int32, slots.shape), line.axis, needed)
        ends = counts.scan(SUM, line.axis).stored(_REASON, needed)

        first = positions & positions.like(-_CHUNK)
        others = line.inserted(first, Extent(_CHUNK))
        others += line.builder.positions(others.shape, [line.axis + 1])
        is_same = line.take(digits, others).equals(line.inserted(digits, Extent(_CHUNK)))
        stop = line.size(line.length, first) - first
        (following,) = line.fold(SUM, positions - first, stop, [is_same.astype(int32)], _CHUNK // 2)
        places = line.take(ends, slots) - following
        return positions.like(0).scatter(SET, places, self._pairs, line.axis, needed, unique=FLAG, overwrites=FLAG)


def _within_limits(line: Line, keys: Expression, most: Extent) -> Expression:
    for extent in (line.length, most):
        if extent.factor >= MOST_SORTED:
            raise refuse(line.builder.graph.location, f"unsorted indices take axes below 2^31, and this has {extent}")
        if extent.symbols:
            keys = (line.size(extent, keys) < MOST_SORTED).apply("red.check", keys)
    return keys
