"""The positions of the best k elements along an axis, best first. Of equal elements the earlier is better."""

from __future__ import annotations

from dataclasses import dataclass

from redsched.passes.canonical.expressions import Expression
from redsched.passes.selection.cutoffs import Line, cutoff_key
from redsched.passes.selection.keys import Keys

from redsched.dialect.ops.selection import MOST_SELECTED
from redsched.dialect.reductions import ARGMAX, MAX, MIN, SUM
from redsched.dialect.shapes.extents import ONE, Extent, replaced
from redsched.dialect.shapes.numbering import Shape
from redsched.dtypes import float64, int16, int32, int64

MOST_STEPS = 16  # each takes a sweep. Where a cutoff has histograms, it is worth half as many.
_LONGEST_STRUCK_OUT = 2048  # a row in registers remembers which elements are taken; any other would ask again each time


@dataclass(frozen=True)
class TopK:
    """One `red.topk` of x."""

    x: Expression
    shape: Shape  # of the result
    is_smallest: bool
    line: Line

    @property
    def count(self) -> int:
        return self.shape[self.line.axis].factor

    @property
    def is_few(self) -> bool:
        return self.count <= (MOST_STEPS // 2 if self.line.is_searched else MOST_STEPS)

    def positions(self) -> Expression:
        if not self.count:
            return self.x.builder.number(0, int64, self.shape)
        keys = Keys(self.x, self.is_smallest)
        return self._joined(self._one_by_one(keys)) if self.is_few else self._sorted(keys, self._chosen(keys))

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

    def _joined(self, parts: list[Expression]) -> Expression:
        if len(parts) == 1:
            return parts[0]
        halves = [self._joined(half).view for half in (parts[: len(parts) // 2], parts[len(parts) // 2 :])]
        shape = replaced(self.shape, self.line.axis, Extent(len(parts)))
        return self.x.builder.op("red.concat", halves, shape, axis=self.line.axis)

    def _chosen(self, keys: Keys) -> Expression:
        """Returns the positions of the best k, in rising order."""
        builder, axis, shape = self.x.builder, self.line.axis, self.x.shape
        last = cutoff_key(keys, builder.number(self.count, float64, shape), None, self.line)
        # One scan counts both the better elements, in the high bits, and those that tie with the last.
        low_bits = self.line.longest.bit_length()
        one = builder.number(1, int32 if MOST_SELECTED << low_bits <= 2**31 else int64, shape)
        room = self.count - one.where(keys.values > last).reduce(SUM, [axis])
        counts = one.like(1 << low_bits).where(keys.values > last, one.where(keys.values.equals(last))).scan(SUM, axis)
        ties = (counts & one.like((1 << low_bits) - 1)).apply("arith.minsi", room)
        so_far = ((counts >> low_bits) + ties).astype(int16).stored("a top-k finds its elements by their running count")

        wanted, width = builder.positions(self.shape, [axis]), builder.size(shape[axis], int64, self.shape)
        before = wanted.like(0)  # so many elements are known to lie before the wanted one
        for bit in reversed(range((self.line.longest - 1).bit_length())):
            trial = (before + (1 << bit)).apply("arith.minsi", width)
            count = so_far.gather(trial - 1, axis)
            before = trial.where(count.astype(int32).astype(int64) <= wanted, before)
        return before

    def _sorted(self, keys: Keys, chosen: Expression) -> Expression:
        """Each element counts the better ones, which gives its place."""
        builder, axis, same, reason = self.x.builder, self.line.axis, range(len(self.shape)), "a top-k sorts these"
        own = keys.values.gather(chosen, axis).stored(reason)
        pairs, last = (*self.shape, self.shape[axis]), len(self.shape)
        moved = [last if dim == axis else dim for dim in same]
        mine, other = own.broadcast(same, pairs), own.broadcast(moved, pairs)
        place, other_place = (builder.positions(pairs, [dim]) for dim in (axis, last))
        is_better = (other > mine) | (other.equals(mine) & (other_place < place))
        ranks = builder.number(1, int32, pairs).where(is_better).reduce(SUM, [last]).without(last).stored(reason)
        is_here = ranks.broadcast(moved, pairs).equals(place.astype(int32))
        return chosen.stored(reason).broadcast(moved, pairs).where(is_here).reduce(SUM, [last]).without(last)
