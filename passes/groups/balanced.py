"""The totals of runs of any lengths, in a time that does not depend on those lengths.

The line is cut into equal chunks. One kernel combines each chunk that lies within a run, and a scan combines those of
each run. Both do nothing unless some run has such a chunk. A run then takes its own two ends from the line, and its
middle from that scan. So each element is read once, no thread walks more than two chunks, and the order of a sum
follows from the bounds.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from redsched.passes.canonical.expressions import Expression
from redsched.passes.canonical.terms import Term
from redsched.passes.groups.lines import widened
from redsched.passes.groups.runs import Bounds, Runs
from redsched.passes.groups.walks import Totals, Walker, combined

from redsched.dialect.reductions import SUM, Reduction, restarting
from redsched.dialect.reductions.groups import VECTOR
from redsched.dialect.shapes.extents import Extent, product, without
from redsched.dtypes import int32, int64
from redsched.schedule.classes import power_of_two
from redsched.target import WARP

_STEPS, _STEPS_OF_A_LANE = 64, 32  # that a thread takes in a chunk: alone, and beside others
_LINE = 32  # elements of 32 bits, which the lanes of a run take together
_BUSY = 2**16  # totals that are in the making at once, on a GPU that has work for all its threads
_TYPICAL_RUN = 32  # where nothing is known
_LEAST_JOINED = 8  # elements of a run, from which one more read of them costs more than one more store of its total
_REASON = "long groups are added up in chunks"


class Sizes(NamedTuple):
    """What is expected of a line and its runs, as far as anything is."""

    length: int | None
    run: int | None
    fits_32_bits: bool  # whether its positions do. This is a promise.


def run_totals(
    runs: Runs,
    kind: Reduction,
    values: Sequence[Expression],
    bounds: Bounds,
    sizes: Sizes,
    walked: Mapping[Term, frozenset[Term]] | None = None,
) -> Totals:
    """Returns the total of each run. `walked` says what earlier totals have read, if there is a run for each group."""
    line, shape = runs.line, values[0].shape
    stop = bounds.stop.apply("arith.minsi", line.size(line.length, bounds.stop))
    start = bounds.start.apply("arith.maxsi", stop.like(0)).apply("arith.minsi", stop)
    if kind is SUM and line.axis not in values[0].varying:
        counts = line.beside(stop - start, values[0])
        return [(widened(values[0], counts.shape) * counts.astype(values[0].dtype)).where(counts > 0)]

    count, typical = start.shape[line.axis].static, sizes.run or _TYPICAL_RUN
    walker = Walker(runs, kind, values, int32 if sizes.fits_32_bits else int64, typical > 2 * VECTOR)
    inner = VECTOR if walker.vector > 1 else power_of_two(product(shape[line.axis + 1 :]).static or _LINE)
    lanes = max(1, min(_LINE // inner, power_of_two(typical) // walker.vector // 4))
    size = _STEPS if lanes == 1 else _STEPS_OF_A_LANE * lanes
    if typical <= 2 * size:  # so that usual runs have no middle
        size = max(size, power_of_two(2 * typical))

    own_lanes = lanes
    if count and (others := product(without(shape, [line.axis])).static):  # few runs take more threads each
        most = min(WARP, power_of_two(_BUSY // (count * others) + 1) // 2, power_of_two(typical) // walker.vector // 8)
        own_lanes = max(lanes, most)
    bounds = Bounds(start.astype(walker.index), stop.astype(walker.index), bounds.group)
    joins = typical >= _LEAST_JOINED and walker.follows(walked or {})
    if sizes.length and sizes.length <= 2 * size:
        return walker.totals(bounds, own_lanes, line.length, min(typical, size), joins=joins)

    # The chunk of a run's last element is never part of its middle.
    first, last = (each >> (size.bit_length() - 1) for each in (bounds.start + (size - 1), bounds.stop - 1))
    has_middle = last > first
    gap = first * size, ((last - first) * size).where(has_middle)
    ends = walker.totals(bounds, own_lanes, Extent(2 * size), min(typical, size), gap, joins)
    if joins:  # the middles need the earlier totals from memory, so they come after that kernel
        ends = [each.stored("it is found together with an earlier total") for each in ends]
    so_far = _chunks_so_far(runs, walker, size, lanes, line.anywhere(has_middle))
    middle = [line.take(each, (last - 1).where(has_middle)) for each in so_far]
    whole = combined(kind, ends, middle)
    return [each.where(line.beside(has_middle, each), short) for each, short in zip(whole, ends)]


def _chunks_so_far(runs: Runs, walker: Walker, size: int, lanes: int, needed: Expression) -> Totals:
    """Returns, for each chunk in the middle of a run, the total of that middle up to and with it."""
    line = runs.line
    chunks = line.builder.extents.quotient(line.length, size, plus=1)
    numbers, owners = line.positions(chunks), runs.owners(chunks, size, needed)
    before, after = (line.take(owners, numbers + step) for step in (-1, 1))
    start = (numbers * size).astype(walker.index)
    stop = (start + size).where((owners > 0) & owners.equals(after), start)
    totals = walker.totals(Bounds(start, stop, owners - 1), lanes, Extent(size), size)
    totals = [each.stored(_REASON, needed) for each in totals]
    begins = totals[0].like(1).where(line.beside(owners.differs_from(before), totals[0]))
    operands, kind = [begins, *totals], restarting(walker.kind)
    _, *scanned = line.builder.totals("red.scan", operands, begins.shape, kind, len(operands), axes=(line.axis,))
    return [each.stored(_REASON, needed) for each in scanned]
