"""The positions of the best k elements along an axis, best first. Of equal elements the earlier is better."""

from __future__ import annotations

import math
from dataclasses import dataclass

from redsched.passes.canonical.expressions import Expression, joined
from redsched.passes.selection.cutoffs import SEARCHED_FROM, Line, cutoff_key
from redsched.passes.selection.keys import Keys

from redsched.dialect.ops.selection import MOST_STEPS
from redsched.dialect.reductions import ARGMAX, MAX, MIN, SUM
from redsched.dialect.reductions.groups import SET
from redsched.dialect.shapes.extents import ONE, Extent, replaced
from redsched.dialect.shapes.numbering import Shape
from redsched.dialect.syntax import FLAG
from redsched.dtypes import float64, int32, int64

_LONGEST_STRUCK_OUT = 2048  # a row in registers remembers which elements are taken; any other would ask again each time
_CHUNKS = range(32, 257)  # the sizes of the chunks that a long row is first cut into
_LEAST_SAVING = 8  # how much shorter than the row its best chunks must be


@dataclass(frozen=True)
class TopK:
    """One `red.topk` of x."""

    x: Expression
    shape: Shape  # of the result
    is_smallest: bool
    is_sorted: bool
    line: Line
    is_large: bool = False  # whether x takes much longer to read than kernels take to start

    @property
    def count(self) -> int:
        return self.shape[self.line.axis].factor

    @property
    def is_few(self) -> bool:
        """Where a cutoff has histograms, it is worth half as many sweeps."""
        return self.is_sorted and self.count <= (MOST_STEPS // 2 if self.line.is_searched else MOST_STEPS)

    def positions(self) -> Expression:
        if not self.count:
            return self.x.builder.number(0, int64, self.shape)
        keys = Keys(self.x, self.is_smallest)
        if self.is_few:
            return joined(self._one_by_one(keys), self.line.axis)
        if self.is_large and (size := self._chunk_size()):
            return self._within_best_chunks(keys, size)
        return self._sorted(keys, self._chosen(keys)) if self.is_sorted else self._chosen(keys)

    def _chunk_size(self) -> int | None:
        """Returns the size at which the chunks are about as many as the elements of the best k, if those are few."""
        width = self.x.shape[-1].static
        if not width or self.line.axis != len(self.shape) - 1:
            return None
        size = min(_CHUNKS[-1], max(_CHUNKS[0], 1 << math.isqrt(width // self.count).bit_length() - 1))
        return size if _LEAST_SAVING * self.count * size <= width else None

    def _within_best_chunks(self, keys: Keys, size: int) -> Expression:
        """The best k elements lie in the k chunks whose own best are the best, or after the last whole chunk.

        Only one plain sweep reads the whole row. The chunks keep their order, which settles ties.
        """
        builder, axis, rows, reason = self.x.builder, self.line.axis, self.shape[:-1], "a top-k looks at these again"
        chunks, rest = divmod(self.x.shape[axis].factor, size)
        whole = keys.values if self.is_smallest else self.x
        if rest:
            whole = builder.op("red.slice", [whole.view], (*rows, Extent(chunks * size)), axis=axis, start=0)
        peaks = whole.reshape((*rows, Extent(chunks), Extent(size))).reduce(MAX, [axis + 1]).without(axis + 1)
        among_chunks = self._among(peaks.stored(reason), is_smallest=False, is_sorted=self.count <= MOST_STEPS)
        best = among_chunks.positions().stored(reason)
        best = self._in_order_of(~best, best) if among_chunks.is_sorted else best

        def in_row(places: Expression) -> Expression:
            number = places >> (size.bit_length() - 1)
            chunk = best.gather(number.apply("arith.minsi", number.like(self.count - 1)), axis)
            return chunk.where(number < self.count, chunks) * size + (places & places.like(size - 1))

        places = builder.positions((*rows, Extent(self.count * size + rest)), [axis])
        candidates = self.x.gather(in_row(places), axis).stored(reason)
        return in_row(self._among(candidates, self.is_smallest, self.is_sorted).positions().stored(reason))

    def _among(self, x: Expression, is_smallest: bool, is_sorted: bool) -> TopK:
        width = x.shape[-1].factor
        line = Line(self.line.axis, width, self.line.is_searched and width >= SEARCHED_FROM)
        return TopK(x, self.shape, is_smallest, is_sorted, line)

    def _one_by_one(self, keys: Keys) -> list[Expression]:
        axes, values, found = [self.line.axis], keys.values, list[Expression]()
        columns, lowest = self.x.builder.positions(self.x.shape, axes), -(2 ** (8 * values.dtype.itemsize - 1))
        is_left, best = None, values
        for _ in range(self.count):
            if keys.has_room and self.line.longest <= _LONGEST_STRUCK_OUT:
                values = values.where(columns.differs_from(found[-1]), lowest) if found else values
                found.append(values.reduce(ARGMAX, axes))
                continue
            if found and keys.has_room:  # after the last position, an equal key is left too
                is_left = values < (best + 1).where(columns > found[-1], best)
            elif found:
                is_left = (values < best) | (values.equals(best) & (columns > found[-1]))
            left = values if is_left is None else values.where(is_left, lowest)
            best = left.reduce(MAX, axes)
            if is_left is None or keys.has_room:
                found.append(left.reduce(ARGMAX, axes))
            else:
                found.append(columns.where(is_left & values.equals(best), 2**62).reduce(MIN, axes))
        return [each.broadcast(range(len(self.shape)), replaced(self.shape, self.line.axis, ONE)) for each in found]

    def _chosen(self, keys: Keys) -> Expression:
        """Returns the positions of the best k, in rising order."""
        builder, axis, shape = self.x.builder, self.line.axis, self.x.shape
        last = cutoff_key(keys, builder.number(self.count, float64, shape), None, self.line)
        # One scan counts both the better elements, in the high bits, and those that tie with the last.
        low_bits = self.line.longest.bit_length()
        one = builder.number(1, int32 if self.count << low_bits < 2**31 else int64, shape)
        is_better, is_tied = keys.values > last, keys.values.equals(last)
        room = self.count - one.where(is_better).reduce(SUM, [axis])
        counts = one.like(1 << low_bits).where(is_better, one.where(is_tied)).scan(SUM, axis)
        ties = counts & one.like((1 << low_bits) - 1)
        places = (counts >> low_bits) + ties.apply("arith.minsi", room) - 1
        return self._placed(builder.positions(shape, [axis]), places.where(is_better | (is_tied & (ties <= room)), -1))

    def _sorted(self, keys: Keys, chosen: Expression) -> Expression:
        return self._in_order_of(keys.values.gather(chosen, self.line.axis).stored("a top-k sorts these"), chosen)

    def _in_order_of(self, own: Expression, chosen: Expression) -> Expression:
        """Each element counts those with a greater key than its `own`, which gives its place."""
        builder, axis, same = self.x.builder, self.line.axis, range(len(self.shape))
        pairs, last = (*self.shape, self.shape[axis]), len(self.shape)
        moved = [last if dim == axis else dim for dim in same]
        mine, other = own.broadcast(same, pairs), own.broadcast(moved, pairs)
        place, other_place = (builder.positions(pairs, [dim]) for dim in (axis, last))
        is_better = (other > mine) | (other.equals(mine) & (other_place < place))
        return self._placed(chosen, builder.number(1, int32, pairs).where(is_better).reduce(SUM, [last]).without(last))

    def _placed(self, positions: Expression, places: Expression) -> Expression:
        """Returns the positions at those places, which fill the result. Those with the place -1 are left out."""
        result = self.x.builder.number(0, int64, self.shape)
        return result.scatter(SET, places, positions, self.line.axis, unique=FLAG, overwrites=FLAG)
