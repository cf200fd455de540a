"""Tiles: the vectors that a thread takes along a row, and which of them need a mask."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass

from redsched.passes.emit.control import Condition

from redsched.dialect.lowered.values import Val, constant, lane_numbers
from redsched.dialect.ops.loops import THREAD_INDICES
from redsched.kernels.alignment import Alignment
from redsched.loops.domain import Domain


@dataclass(frozen=True)
class Reach:
    """Where a tile can lie, for some thread of some block. Tiles in the middle of a row need no test at all."""

    offset: int  # from the first column of its iteration
    head: bool  # within a vector of the row's start
    tail: bool  # within two vectors of its end
    beyond: bool  # wholly past its end


@dataclass(frozen=True)
class Stretch:
    """Consecutive iterations whose tiles have the same reach, and so share one loop body."""

    start: int
    step: int
    count: int
    reaches: tuple[Reach, ...]
    is_cached: bool  # whether shared memory has room for their tiles of a row that is placed as 'cached'


def stretches(domain: Domain) -> Iterator[Stretch]:
    alignment, (least, most, _) = domain.alignment, domain.phase.widths
    vector, windows = alignment.columns, filter(alignment.has_window, domain.phase.loads)
    threads = sum(((loop.extent or 1) - 1) * loop.stride for loop in domain.bound_to(*THREAD_INDICES, role="columns"))
    blocks, pitch = domain.blocks * domain.spread, domain.slab
    exact = not alignment.is_ragged and all(map(alignment.is_aligned, windows))

    def reach(start: int, offset: int) -> Reach:
        low, high = start + offset - alignment.max_shift, start + offset + threads  # in the first block
        nearest = max(0, (least - 2 * vector - high) // pitch + 1)  # the first block that gets near the row's end
        tail = not exact and nearest < blocks and low + nearest * pitch < most + vector
        return Reach(offset, not exact and low < vector, tail, high + (blocks - 1) * pitch >= least)

    stretch = None
    for number, iteration in enumerate(domain.iterations):
        reaches = tuple(reach(iteration.start, offset) for offset in iteration.offsets)
        is_cached = number < domain.cached_iterations
        if stretch and (stretch.reaches, stretch.is_cached) == (reaches, is_cached) and iteration.start > stretch.start:
            step = stretch.step if stretch.count > 1 else iteration.start - stretch.start
            if iteration.start == stretch.start + stretch.count * step:
                stretch = Stretch(stretch.start, step, stretch.count + 1, reaches, is_cached)
                continue
        if stretch and stretch.reaches:
            yield stretch
        stretch = Stretch(iteration.start, 0, 1, reaches, is_cached)
    if stretch and stretch.reaches:
        yield stretch


class Tile:
    """One vector of one thread. Its tests are built up front, so that they dominate every branch that uses them."""

    def __init__(self, alignment: Alignment, width: Val, first: Val, reach: Reach) -> None:
        self.first, self.reach = first + reach.offset, reach
        self.width, self.vector, self.is_across = width, alignment.vector, alignment.along == "rows"
        # Whether any of it is in the row.
        self.valid: Condition = self.first.lt(width) if reach.beyond else True
        # Which lanes are, if it can lie across an edge.
        self.lanes: Val | None = None
        self.whole = self.valid
        if alignment.is_ragged and (reach.tail or (reach.head and alignment.max_shift)):
            self.lanes = self._inside()
            self.whole = self.first.compare("ult", (width - (self.vector - 1)).max(0))

    def unmasked(self) -> Tile:
        """For values whose masked lanes already hold an identity."""
        tile = copy.copy(self)
        tile.lanes, tile.valid = None, True
        return tile

    def _inside(self) -> Val:
        """From one word with a bit for each lane, which a single instruction turns into predicates."""
        if self.vector > 16:
            return self.columns.compare("ult", self.width)
        ones = constant((1 << self.vector) - 1, "i32")
        past = ((self.first + self.vector) - self.width).max(0).min(self.vector).resize("i32")
        bits = ones >> past if self.reach.tail or self.reach.beyond else ones
        bits = bits & (ones << (0 - self.first).max(0).resize("i32")) if self.reach.head else bits
        return (bits.splat(self.vector) & (bits.like(1).splat(self.vector) << lane_numbers("i32", self.vector))).ne(0)

    @property
    def columns(self) -> Val:
        """The column of each lane; one scalar if the vector lies across rows."""
        return self.first if self.is_across else lane_numbers(self.first.element, self.vector) + self.first
