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
from redsched.schedule.classes import power_of_two

MOST_SORTED = 2**31 - 1  # elements, and groups
_LEAST_CHUNK, _MOST_CHUNK = 32, 128  # elements, which compare their digits with each other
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
        digits = list(self._digits(most))
        # The table of counts has an entry for each digit and chunk, and so about two for each element.
        radix = max(each.static or 2**_BITS for _, _, each in digits)
        self._chunk = min(_MOST_CHUNK, max(_LEAST_CHUNK, power_of_two(radix - 1) // 2))
        self._chunks = line.builder.extents.quotient(line.length, self._chunk, plus=1)
        self._pairs = ((self._keys << _POSITION_BITS) | positions).stored(_REASON, self._needed)
        for shift, mask, radix in digits:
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
            chunks = (product(self._line.shape).static or _SMALL_TABLE * _MOST_CHUNK) // _MOST_CHUNK + 1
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
        slots = digits * line.size(self._chunks, digits) + (positions >> (self._chunk.bit_length() - 1))
        counts = line.builder.number(0, int32, line.at(radix * self._chunks))
        counts = counts.scatter(SUM.name, slots, line.builder.number(1, int32, slots.shape), line.axis, needed)
        ends = counts.scan(SUM, line.axis).stored(_REASON, needed)

        own, digits = positions.astype(int32), digits.astype(int32)
        first = own & own.like(-self._chunk)
        others = line.inserted(first, Extent(self._chunk))
        others += line.builder.positions(others.shape, [line.axis + 1]).astype(int32)
        is_same = line.take(digits, others).equals(line.inserted(digits, Extent(self._chunk)))
        stop = line.size(line.length, first).astype(int32) - first
        (following,) = line.fold(SUM, own - first, stop, [is_same.astype(int32)], self._chunk // 2)
        places = line.take(ends, slots) - following
        return positions.like(0).scatter(SET, places, self._pairs, line.axis, needed, unique=FLAG, overwrites=FLAG)


def _within_limits(line: Line, keys: Expression, most: Extent) -> Expression:
    for extent in (line.length, most):
        if extent.factor >= MOST_SORTED:
            raise refuse(line.builder.graph.location, f"unsorted indices take axes below 2^31, and this has {extent}")
        if extent.symbols:
            keys = (line.size(extent, keys) < MOST_SORTED).apply("red.check", keys)
    return keys
