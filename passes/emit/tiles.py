"""Tiles: the vectors that a thread takes along a row, and which of them need a mask."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from redsched.passes.emit.control import Condition
from redsched.passes.emit.values import Val, lane_numbers

from redsched.dialect.definition import CLUSTER_INDICES, THREAD_INDICES
from redsched.schedule.domain import Domain


@dataclass(frozen=True)
class Reach:
    """Where a tile can lie, for some thread of some block. Tiles in the middle of a row need no test at all."""

    offset: int  # from the first column of its turn
    head: bool  # within a vector of the row's start
    tail: bool  # within two vectors of its end
    beyond: bool  # wholly past its end


@dataclass(frozen=True)
class Run:
    """Consecutive turns whose tiles have the same reach, and so share one loop body."""

    start: int
    step: int
    count: int
    reaches: tuple[Reach, ...]


def runs(domain: Domain) -> Iterator[Run]:
    width, vector, alignment = domain.phase.width, domain.vector, domain.alignment
    threads = sum(((loop.extent or 1) - 1) * loop.stride for loop in domain.bound_to(*THREAD_INDICES, role="columns"))
    ranks = [rank * loop.stride for loop in domain.bound_to(*CLUSTER_INDICES, role="columns")
             for rank in range(loop.extent or 1)] or [0]  # fmt: skip
    exact = not alignment.is_ragged and all(alignment.is_aligned(a) for a in domain.phase.loads if a.is_contiguous)

    def reach(start: int, offset: int) -> Reach:
        spans = [(start + offset + rank - alignment.max_shift, start + offset + rank + threads) for rank in ranks]
        head = not exact and spans[0][0] < vector
        tail = not exact and any(low < width + vector and high > width - 2 * vector for low, high in spans)
        return Reach(offset, head, tail, spans[-1][1] >= width)

    run = None
    for turn in domain.turns:
        reaches = tuple(reach(turn.start, offset) for offset in turn.offsets)
        if run and run.reaches == reaches and turn.start > run.start:
            step = run.step if run.count > 1 else turn.start - run.start
            if turn.start == run.start + run.count * step:
                run = Run(run.start, step, run.count + 1, reaches)
                continue
        if run and run.reaches:
            yield run
        run = Run(turn.start, 0, 1, reaches)
    if run and run.reaches:
        yield run


class Tile:
    """One vector of one thread. Its tests are built up front, so that they dominate every branch that uses them."""

    def __init__(self, domain: Domain, first: Val, reach: Reach) -> None:
        self.first, self.reach = first + reach.offset, reach
        self.width, self.vector = domain.phase.width, domain.vector
        # Whether any of it is in the row.
        self.valid: Condition = self.first.lt(self.width) if reach.beyond else True
        # Which lanes are, if it can lie across an edge.
        self.lanes: Val | None = None
        self.whole = self.valid
        if domain.alignment.is_ragged and (reach.tail or (reach.head and domain.alignment.max_shift)):
            self.lanes = self.columns.compare("ult", self.width)
            self.whole = self.first.compare("ult", max(0, self.width - self.vector + 1))

    @cached_property
    def columns(self) -> Val:
        return lane_numbers(self.first.element, self.vector) + self.first
