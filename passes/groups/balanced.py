"""The totals of runs of any lengths, in a time that does not depend on those lengths.

The line is cut into equal chunks. A first kernel combines each chunk that lies within one run, and further ones combine
chunks of those totals. A run then takes its own two ends from the line, and its middle from the levels above. So each
element is read once, no thread walks more than two chunks of a level, and the order of a sum follows from the bounds.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from redsched.passes.canonical.expressions import Expression
from redsched.passes.groups.lines import Line, widened
from redsched.passes.groups.runs import Runs

from redsched.dialect.reductions import SUM, Reduction
from redsched.dialect.shapes.extents import Extent, product, without
from redsched.schedule.classes import power_of_two
from redsched.target import WARP

Totals = list[Expression]  # one for each entry of a tuple
_STEPS, _STEPS_OF_A_LANE = 64, 32  # that a thread takes in a chunk: alone, and beside others
_SECTOR = 8  # elements of 32 bits
_BUSY = 2**16  # totals that are in the making at once, on a GPU that has work for all its threads
_TYPICAL_LENGTH, _TYPICAL_RUN = 2**24, 32  # where they are known only at run time


class _Level(NamedTuple):
    values: Sequence[Expression]
    source: Callable[[Expression], Expression] = lambda positions: positions


def run_totals(
    runs: Runs, kind: Reduction, values: Sequence[Expression], start: Expression, stop: Expression, is_short: bool
) -> Totals:
    """Returns the total of each run from `start` up to `stop`. `is_short` says so of a line of run-time length."""
    line, shape = runs.line, values[0].shape
    stop = stop.apply("arith.minsi", line.size(line.length, stop))
    start = start.apply("arith.maxsi", start.like(0)).apply("arith.minsi", stop)
    if kind is SUM and line.axis not in values[0].varying:
        sizes = line.beside(stop - start, values[0])
        return [(widened(values[0], sizes.shape) * sizes.astype(values[0].dtype)).where(sizes > 0)]

    length, count = line.length.static or (_STEPS if is_short else _TYPICAL_LENGTH), start.shape[line.axis].static
    typical = math.ceil(length / count) if count and line.length.static else _TYPICAL_RUN
    inner = product(shape[line.axis + 1 :]).static or _SECTOR
    lanes = max(1, min(_SECTOR // power_of_two(inner), power_of_two(typical) // 4))  # so that they share sectors
    size = _STEPS if lanes == 1 else _STEPS_OF_A_LANE * lanes
    levels = _levels(runs, kind, _Level(values, runs.source), size, lanes, length, typical)

    if count and (others := product(without(shape, [line.axis])).static):  # few runs take more threads each
        lanes = max(lanes, min(WARP, power_of_two(_BUSY // (count * others) + 1) // 2, power_of_two(typical) // 8))
    parts, expected = [], min(typical, size)
    for level in levels[:-1]:
        first, last = (each >> (size.bit_length() - 1) for each in (start + (size - 1), stop))
        last = last.apply("arith.maxsi", first)
        gap = first * size, (last - first) * size
        parts.append(_by_lanes(line, kind, level, start, stop - gap[1], lanes, Extent(2 * size), expected, gap))
        start, stop, expected = first, last, 4 * lanes
    top = levels[-1].values[0].shape[line.axis]
    parts.append(_by_lanes(line, kind, levels[-1], start, stop, lanes, top, expected))
    return _across_lanes(line, kind, functools.reduce(functools.partial(combined, kind), parts))


def combined(kind: Reduction, a: Sequence[Expression], b: Sequence[Expression]) -> Totals:
    """Returns the totals of two parts together."""
    if kind.combine:
        return a[0].builder.call(kind.combine, [*a, *b])
    return [a[0].apply(kind.combining_op(a[0].dtype), b[0])]


def _levels(
    runs: Runs, kind: Reduction, first: _Level, size: int, lanes: int, length: int, typical: int
) -> list[_Level]:
    line, levels = runs.line, [first]
    while length > 2 * size ** len(levels):
        chunks = line.builder.extents.quotient(line.length, size ** len(levels), plus=1)
        start = line.positions(chunks) * size
        if len(levels) == 1:  # the other chunks are read by their runs
            stop = (start + size).where(runs.are_whole(chunks, size), start)
        else:
            stop = (start + size).apply("arith.minsi", line.size(levels[-1].values[0].shape[line.axis], start))
        expected = size if len(levels) > 1 or typical >= 2 * size else 4 * lanes
        totals = _across_lanes(
            line, kind, _by_lanes(line, kind, levels[-1], start, stop, lanes, Extent(size), expected)
        )
        levels.append(_Level([each.stored("long groups are added up in chunks") for each in totals]))
    return levels


def _by_lanes(
    line: Line,
    kind: Reduction,
    level: _Level,
    start: Expression,
    stop: Expression,
    lanes: int,
    most: Extent,
    expected: int,
    gap: tuple[Expression, Expression] | None = None,
) -> Totals:
    """Returns a total for each lane of each range, whose elements the lanes take in turn.

    A range has at most `most` elements. Those from the first number of `gap` on lie further by the second.
    """
    steps = most if most.symbols else Extent(max(2, math.ceil(most.factor / lanes)))
    first = line.inserted(start, Extent(lanes))
    first += line.builder.positions(first.shape, [line.axis + 1])
    count = (line.inserted(stop, Extent(lanes)) - first + (lanes - 1)) >> (lanes.bit_length() - 1)
    positions = line.inserted(first, steps, after=1)
    positions += line.builder.positions(positions.shape, [line.axis + 2]) * lanes
    if gap:
        edge, distance = (line.inserted(line.inserted(each, Extent(lanes)), steps, after=1) for each in gap)
        positions += distance.where(positions >= edge)
    terms = [line.take(each, level.source(positions)) for each in level.values]
    return line.fold(kind, count.like(0), count, terms, math.ceil(expected / lanes))


def _across_lanes(line: Line, kind: Reduction, totals: Totals) -> Totals:
    axis, shape = line.axis + 1, without(totals[0].shape, [line.axis + 1])
    if totals[0].shape[axis].static == 1:
        return [each.reshape(shape) for each in totals]
    return line.builder.totals("red.reduce", totals, shape, kind, len(totals), axes=(axis,))
