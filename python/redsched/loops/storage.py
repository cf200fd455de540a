"""The layout of a kernel's shared memory."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from redsched.dialect.function import Buffer
from redsched.dialect.ops.loops import THREAD_INDICES
from redsched.dialect.ops.selection import HISTOGRAM_BYTES, TOTALS_BYTES
from redsched.dialect.shapes.extents import round_up
from redsched.dialect.syntax import attribute
from redsched.kernels.access import WIDEST_ACCESS, Access
from redsched.kernels.graph import Node
from redsched.kernels.layout import slot_words
from redsched.kernels.phase import MOST_COUNTERS, Phase
from redsched.kernels.tiling import PANEL_ALIGN, TENSOR_MAP_BYTES, Tiling
from redsched.loops.domain import Domain
from redsched.target import WARP

BARRIER_BYTES = 8
SHORT_ROW_BYTES = 1100
_LONGER = 4  # how much longer a warp's runs must become, for a result to go through shared memory
_ROOM_FOR_SPANS = 48 * 1024  # which every GPU gives a block


class Allocation(NamedTuple):
    """One use of shared memory, in bytes."""

    offset: int
    size: int
    align: int


@dataclass(frozen=True)
class Region:
    offset: int
    pitch: int  # the bytes of one row of a slab, or of one set of slots


@dataclass(frozen=True)
class ExchangeStep:
    """One step of a reduction across threads: a `red.all_reduce`, or a `red.grid_gather`."""

    blocks: int  # of a cluster, or of the grid
    merged: bool = False
    slots: Region | None = None  # None for the grid, whose slots are in global memory
    barriers: int = 0


class ScanSlots(NamedTuple):
    """Where the parts of a scan meet. Each is an offset, but for the `size` of one total."""

    size: int
    of_warps: int  # [tile][warp][row]
    of_blocks: int  # [set][block][row]
    barriers: int


class SearchMemory(NamedTuple):
    """What the searches of a phase take in turn."""

    histograms: int  # how many one sweep fills
    counters: int
    totals: int  # the block's, the cluster's, and then the search's two results
    slots: int  # [set][block][bin]
    barriers: dict[Node, int]


class RingMemory(NamedTuple):
    """The stages of a ring of tiles, and its barriers: first those that say a stage is full, then that it is free."""

    stages: int
    offset: int
    pitch: int
    barriers: int


class SharedLayout:
    """Slabs of [stage][row], each sweep's exchange slots, the barriers, and the results that a block stores together.

    When blocks loop over rows, consecutive exchanges alternate between two sets of slots. A thread can run at most one
    exchange ahead of the others, so it never overwrites a slot that is still being read.

    Allocations follow one another from `start` on, unless `offsets` places them by name.
    """

    def __init__(self, domain: Domain, start: int, offsets: Mapping[str, int] | None = None) -> None:
        self._domain, self._offsets, self._end = domain, offsets or {}, start
        self.bytes, self.is_written = start, offsets is not None
        self.allocations: dict[str, Allocation] = {}
        self.counters: dict[Buffer, Region] = {}
        self.spans: dict[Access, Region] = {}
        self.turned: dict[Access, Region] = {}
        if domain.tiles:
            self._take_for_tiles(domain.tiles.tiling)
        else:
            self._take_for_sweeps(domain)

    def _take_for_tiles(self, tiling: Tiling) -> None:
        offsets = {
            name: self._take(f"ring of {name}", math.prod(each), PANEL_ALIGN) for name, each in tiling.rings.items()
        }
        self.tensor_maps = self._take("tensor maps", len(tiling.copied) * TENSOR_MAP_BYTES, TENSOR_MAP_BYTES)
        self.rings = {
            name: RingMemory(
                stages, offsets[name], pitch, self._take(f"barriers of {name}", 2 * stages * BARRIER_BYTES)
            )
            for name, (stages, pitch) in tiling.rings.items()
        }

    def _take_for_sweeps(self, domain: Domain) -> None:
        held = domain.held_in("shared") + domain.held_in("ring")
        self.is_ring = bool(domain.held_in("ring"))
        self.stages = max((domain.placements[access.buffer].stages for access in held), default=0)
        self.sets = 2 if domain.row_loop else 1

        self.slabs: dict[Access, Region] = {}
        for access in held:
            spare = 0 if domain.alignment.starts_on_boundary(access) else WIDEST_ACCESS
            columns = domain.chunk if self.is_ring else domain.slab
            pitch = round_up(columns * access.buffer.dtype.itemsize, WIDEST_ACCESS) + spare
            size = pitch * domain.rows_per_block * self.stages
            self.slabs[access] = Region(self._take(f"stages of {access.buffer.name}", size, 128), pitch)

        self.caches: dict[Access, Region] = {}
        for access in domain.held_in("cached"):
            if len(domain.sweeps_reading(access)) > 1 and domain.alignment.pattern(access) != "same":
                tiles = domain.size("unroll", role="columns") * domain.layout.size
                pitch = tiles * domain.vector * access.buffer.dtype.itemsize
                offset = self._take(f"cache of {access.buffer.name}", pitch * domain.cached_iterations)
                self.caches[access] = Region(offset, pitch)

        levels = [level for level, sweep in enumerate(domain.phase.sweeps) if sweep.merged]
        others = [node for node in domain.phase.reductions if not node.detail.accumulators]
        self.exchanges = (len(levels) + len(others)) * self.sets if domain.blocks > 1 else 0
        self.exchange_barriers = self._take("exchange barriers", self.exchanges * BARRIER_BYTES, BARRIER_BYTES)
        self.exchange_steps = {level: self._exchange_steps(level, count) for count, level in enumerate(levels)}
        first = self.exchange_barriers + len(levels) * self.sets * BARRIER_BYTES
        barriers = {node: first + count * self.sets * BARRIER_BYTES for count, node in enumerate(others)}
        self.scans = {
            node: self._scan_slots(node, barriers[node]) for node in others if node not in domain.phase.searches
        }
        self.searches = self._search_memory(
            {node: barriers[node] for node in sorted(domain.phase.searches, key=_in_turn)}
        )
        # A ring starts afresh in each sweep, on barriers of that sweep's own.
        rounds = len(domain.phase.sweeps) if self.is_ring else 1
        self.copy_barriers = self._take("copy barriers", rounds * self.stages * BARRIER_BYTES, BARRIER_BYTES)
        # Where the rows of one block merge their column partials, one vector at a time.
        widest = max((store.value.dtype.itemsize for store in domain.phase.partials), default=0)
        senders = domain.layout.transposed.groups
        pitch = 4 * slot_words(max(4, widest) * domain.vector) * senders * domain.threads
        self.partial_slots = self._take("column partials", 2 * pitch if widest and senders > 1 else 0)
        self.partial_pitch = pitch

        self.counters = {
            buffer: Region(self._take(f"counters of {buffer.name}", size), size)
            for buffer, size in _small_tables(domain)
        }
        for access in _short_results(domain):
            size = domain.rows_per_block * domain.phase.width * access.buffer.dtype.itemsize
            pitch = round_up(size, WIDEST_ACCESS) + WIDEST_ACCESS
            if self._end + pitch * self.sets < _ROOM_FOR_SPANS:
                self.spans[access] = Region(self._take(f"span of {access.buffer.name}", pitch * self.sets), pitch)
        for access in _turned_results(domain):
            # One piece more for each row keeps neighbouring rows in different banks.
            pitch = (domain.threads + 1) * domain.consecutive_columns * access.buffer.dtype.itemsize
            size = pitch * domain.rows_per_block * domain.vector
            if self._end + size < _ROOM_FOR_SPANS:
                self.turned[access] = Region(self._take(f"tile of {access.buffer.name}", size), pitch)

    def _take(self, name: str, size: int, align: int = WIDEST_ACCESS) -> int:
        """Allocates `size` bytes, and returns their offset."""
        if not size:
            return self._end
        while name in self.allocations:
            name += "'"
        self._end = round_up(self._end, align) + size
        offset = self._offsets.get(name, self._end - size)
        self.allocations[name], self.bytes = Allocation(offset, size, align), max(self.bytes, offset + size)
        return offset

    def _scan_slots(self, prefix: Node, barriers: int) -> ScanSlots:
        domain, size = self._domain, _total_bytes(self._domain, prefix)
        groups = domain.layout.groups
        runs, row = domain.size("unroll", role="columns") // domain.consecutive_columns, size * domain.rows_per_block
        of_warps = self._take("a scan's totals of warps", runs * groups * row if groups > 1 else 0)
        of_blocks = self._take("a scan's totals of blocks", self.sets * domain.blocks * row if domain.blocks > 1 else 0)
        return ScanSlots(size, of_warps, of_blocks, barriers)

    def _search_memory(self, barriers: dict[Node, int]) -> SearchMemory:
        phase, blocks = self._domain.phase, self._domain.blocks
        histograms = max((len(sweep.searches) for sweep in phase.sweeps), default=0)
        sizes = histograms * HISTOGRAM_BYTES, 2 * TOTALS_BYTES + 16, 2 * blocks * TOTALS_BYTES if blocks > 1 else 0
        names = "counters of histograms", "totals of a histogram", "slots of histograms"
        counters, totals, slots = (self._take(name, size if barriers else 0) for name, size in zip(names, sizes))
        return SearchMemory(histograms, counters, totals, slots, barriers)

    def _exchange_steps(self, level: int, count: int) -> list[ExchangeStep]:
        domain = self._domain
        groups = domain.layout.groups
        barriers = self.exchange_barriers + count * self.sets * BARRIER_BYTES

        def step(blocks: int, merged: bool = False) -> ExchangeStep:
            senders = blocks * (1 if merged else groups)
            pitch = slot_bytes(domain, level) * senders * domain.rows_per_block if senders > 1 else 0
            return ExchangeStep(
                blocks, merged, Region(self._take(f"slots of sweep {level}", pitch * self.sets), pitch), barriers
            )

        if domain.is_cooperative:
            return [step(1), ExchangeStep(domain.spread), step(1)]
        if domain.blocks > 1 and domain.layout.stride > 1:  # a slot for every warp of the cluster would be too many
            return [step(1), step(domain.blocks, merged=True)]
        return [step(domain.blocks)]


def _in_turn(node: Node) -> tuple[int, int]:
    return node.level, node.number


def _total_bytes(domain: Domain, prefix: Node) -> int:
    """The size of one total of a scan."""
    lanes = domain.vector // domain.alignment.columns
    return 4 * slot_words(lanes * len(prefix.operands) * prefix.dtype.itemsize)


def grid_crossings(phase: Phase) -> list[Node | int]:
    """What crosses a grid barrier for each row, in that order: the number of a sweep for its totals, or a prefix."""
    crossings: list[Node | int] = []
    for level, sweep in enumerate(phase.sweeps):
        crossings += [level, *sweep.prefixes] if sweep.merged else sweep.prefixes
    return crossings


def _small_tables(domain: Domain) -> Iterator[tuple[Buffer, int]]:
    """Yields each table that a block adds many integers to, and so had better count in by itself, with its bytes."""
    room = min(MOST_COUNTERS, domain.slab * domain.rows_per_block // 2)
    for buffer, count in domain.phase.small_tables:
        if count <= room and not domain.joins:
            room -= count
            yield buffer, 4 * count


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


def _turned_results(domain: Domain) -> Iterator[Access]:
    """Those that are contiguous along the columns, where a block has much longer runs of each row than a warp has."""
    loops = [[each.to for each in domain.bound_to(*THREAD_INDICES, role=role)] for role in ("rows", "columns")]
    is_plain = loops == [["threadIdx.x"], ["threadIdx.y"]] and not domain.joins and domain.layout.size % WARP == 0
    if is_plain and min(WARP, domain.threads) >= _LONGER * max(1, WARP // domain.rows_per_block):
        for access in (store.access for store in domain.phase.stores if not store.fold):
            is_one_piece = domain.consecutive_columns * access.buffer.dtype.itemsize <= WIDEST_ACCESS
            if is_one_piece and domain.alignment.is_transposed(access, domain.consecutive_columns):
                yield access


def slot_bytes(domain: Domain, level: int) -> int:
    """The size of one thread's accumulators for a sweep."""
    phase, lanes = domain.phase, domain.vector // domain.alignment.columns
    types = phase.accumulator_types(phase.sweeps[level])
    return 4 * slot_words(lanes * sum(dtype.itemsize for dtype in types))


def shared_layout(domain: Domain) -> SharedLayout:
    """Returns the layout that the phase's `red.reserve` ops give, or a new one if they do not match its loops."""
    start = shared_layout(domain.joined).bytes if domain.joined else 0
    layout, written = SharedLayout(domain, start), domain.reservations
    needed = sorted((name, each.size) for name, each in layout.allocations.items())
    if sorted((attribute(op, "for"), attribute(op, "bytes")) for op in written) != needed:
        return layout
    return SharedLayout(domain, start, {attribute(op, "for"): attribute(op, "offset") for op in written})


def shared_bytes(domain: Domain) -> int:
    """Returns what the kernel of a phase needs, with any phase that joins it."""
    return shared_layout(domain.ending or domain).bytes


class GridScratch:
    """The workspace of a reduction over the grid: for each block along x a counter, then for each two sets of slots."""

    COUNTER_BYTES = 32  # a sector each

    def __init__(self, domain: Domain) -> None:
        if domain.tiles:  # which lays out its own
            self.pitch, self.slots, self.bytes = 0, domain.tiles.counter_bytes, domain.tiles.scratch_bytes
            return
        if domain.ending:  # one barrier of the whole grid, and no slots
            self.pitch, self.slots, self.bytes = 0, self.COUNTER_BYTES, self.COUNTER_BYTES
            return
        crossings = grid_crossings(domain.phase)
        largest = max(slot_bytes(domain, n) if isinstance(n, int) else _total_bytes(domain, n) for n in crossings)
        self.pitch = round_up(largest * domain.spread * domain.rows_per_block, WIDEST_ACCESS)
        self.slots = (domain.row_blocks or 1) * self.COUNTER_BYTES
        self.bytes = self.slots + (domain.row_blocks or 1) * 2 * self.pitch
