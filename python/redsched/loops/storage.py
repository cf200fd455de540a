"""The layout of a kernel's shared memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from redsched.analysis.access import Access
from redsched.analysis.alignment import WIDEST_ACCESS
from redsched.dialect.definition import THREAD_INDICES
from redsched.dialect.extents import round_up
from redsched.dialect.target import WARP
from redsched.loops.domain import Domain

BARRIER_BYTES = 8
SHORT_ROW_BYTES = 1100
_ROOM_FOR_SPANS = 48 * 1024  # which every GPU gives a block


def slot_words(state_bytes: int) -> int:
    """The 32-bit words of a slot, which is moved in whole accesses of 1, 2 or 4 words."""
    words = state_bytes // 4
    return words if words <= 2 else round_up(words, 4)


def shuffle_lanes(threads: int, stride: int) -> int:
    """The largest group of a row's threads that always lies within one warp, where they are `stride` apart."""
    if stride > 1 and (WARP % stride or threads * stride % WARP):
        return 1
    return math.gcd(threads, WARP // stride)


@dataclass(frozen=True)
class Region:
    offset: int
    pitch: int  # the bytes of one row of a slab, or of one set of slots


@dataclass(frozen=True)
class Rung:
    """One step of a reduction's ladder, above the thread: a `red.all_reduce`, or a `red.grid_gather`."""

    blocks: int  # of a cluster, or of the grid
    merged: bool = False
    slots: Region | None = None  # None for the grid, whose slots are in global memory
    barriers: int = 0


class SharedLayout:
    """Slabs of [stage][row], each sweep's exchange slots, the barriers, and the spans of results with short rows.

    When blocks loop over rows, consecutive exchanges alternate between two sets of slots. A thread can run at most one
    exchange ahead of the others, so it never overwrites a slot that is still being read.
    """

    def __init__(self, domain: Domain, start: int = 0) -> None:
        self._domain, self.bytes = domain, start
        held = domain.held_in("shared") + domain.held_in("ring")
        self.is_ring = bool(domain.held_in("ring"))
        self.stages = max((domain.placements[access.buffer].stages for access in held), default=0)
        self.sets = 2 if domain.row_loop else 1

        self.slabs: dict[Access, Region] = {}
        for access in held:
            spare = 0 if domain.alignment.starts_on_boundary(access) else WIDEST_ACCESS
            columns = domain.chunk if self.is_ring else domain.slab
            pitch = round_up(columns * access.buffer.dtype.itemsize, WIDEST_ACCESS) + spare
            self.slabs[access] = Region(self._take(pitch * domain.rows_per_block * self.stages, 128), pitch)

        levels = [level for level, sweep in enumerate(domain.phase.sweeps) if sweep.reductions]
        self.exchanges = len(levels) * self.sets if domain.blocks > 1 else 0
        self.exchange_barriers = self._take(self.exchanges * BARRIER_BYTES, BARRIER_BYTES)
        self.ladders = {level: self._ladder(level, count) for count, level in enumerate(levels)}
        # A ring starts afresh in each sweep, on barriers of that sweep's own.
        rounds = len(domain.phase.sweeps) if self.is_ring else 1
        self.copy_barriers = self._take(rounds * self.stages * BARRIER_BYTES, BARRIER_BYTES)
        # Where the rows of one block merge their column partials, one vector at a time.
        widest = max((store.value.dtype.itemsize for store in domain.phase.partials), default=0)
        senders = domain.rows_per_block // shuffle_lanes(domain.rows_per_block, domain.threads)
        pitch = 4 * slot_words(max(4, widest) * domain.vector) * senders * domain.threads
        self.partial_slots = self._take(2 * pitch if widest and senders > 1 else 0, WIDEST_ACCESS)
        self.partial_pitch = pitch

        self.spans: dict[Access, Region] = {}
        for access in _short_results(domain):
            size = domain.rows_per_block * domain.phase.width * access.buffer.dtype.itemsize
            pitch = round_up(size, WIDEST_ACCESS) + WIDEST_ACCESS
            if self.bytes + pitch * self.sets < _ROOM_FOR_SPANS:
                self.spans[access] = Region(self._take(pitch * self.sets, WIDEST_ACCESS), pitch)

    def _take(self, size: int, align: int) -> int:
        if size:
            self.bytes = round_up(self.bytes, align) + size
        return self.bytes - size

    def _ladder(self, level: int, count: int) -> list[Rung]:
        domain = self._domain
        groups = domain.threads // shuffle_lanes(domain.threads, domain.thread_stride)
        barriers = self.exchange_barriers + count * self.sets * BARRIER_BYTES

        def rung(blocks: int, merged: bool = False) -> Rung:
            senders = blocks * (1 if merged else groups)
            pitch = slot_bytes(domain, level) * senders * domain.rows_per_block if senders > 1 else 0
            return Rung(blocks, merged, Region(self._take(pitch * self.sets, WIDEST_ACCESS), pitch), barriers)

        if domain.is_cooperative:
            return [rung(1), Rung(domain.spread), rung(1)]
        if domain.blocks > 1 and domain.thread_stride > 1:  # a slot for every warp of the cluster would be too many
            return [rung(1), rung(domain.blocks, merged=True)]
        return [rung(domain.blocks)]


def _short_results(domain: Domain) -> Iterator[Access]:
    """Those whose rows are short and misaligned, and of which a block stores one unbroken run of rows."""
    phase, beside = domain.phase, domain.bound_to(*THREAD_INDICES, role="rows")
    if [loop.stride for loop in beside] != [1] or domain.sharing or domain.joins or math.prod(domain.block) < WARP:
        return
    for store in phase.stores:
        access, size = store.access, store.access.buffer.dtype.itemsize
        steps = [(digit.source, digit.extent, weight) for digit, weight in access.row_part]
        is_dense = domain.alignment.has_window(access) and steps == [(phase.graph.row, phase.rows, phase.columns)]
        is_short = phase.widths.divisor * size % WIDEST_ACCESS and phase.width * size <= SHORT_ROW_BYTES
        if is_dense and is_short:
            yield access


def slot_bytes(domain: Domain, level: int) -> int:
    """The size of one thread's accumulators for a sweep."""
    phase, lanes = domain.phase, domain.vector // domain.alignment.columns
    types = phase.accumulator_types(phase.sweeps[level])
    return 4 * slot_words(lanes * sum(dtype.itemsize for dtype in types))


def shared_bytes(domain: Domain) -> int:
    """What the kernel of a phase needs, with any phase that joins it."""
    own = SharedLayout(domain).bytes
    return SharedLayout(domain.ending, own).bytes if domain.ending else own


class GridScratch:
    """The workspace of a reduction over the grid: for each block along x a counter, then for each two sets of slots."""

    COUNTER_BYTES = 32  # a sector each

    def __init__(self, domain: Domain) -> None:
        if domain.ending:  # one barrier of the whole grid, and no slots
            self.pitch, self.slots, self.bytes = 0, self.COUNTER_BYTES, self.COUNTER_BYTES
            return
        largest = max(slot_bytes(domain, level) for level in range(len(domain.phase.sweeps)))
        self.pitch = round_up(largest * domain.spread * domain.rows_per_block, WIDEST_ACCESS)
        self.slots = (domain.row_blocks or 1) * self.COUNTER_BYTES
        self.bytes = self.slots + (domain.row_blocks or 1) * 2 * self.pitch
