"""Counting what one schedule of a phase asks of the GPU."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from redsched.dialect.function import Buffer
from redsched.dialect.shapes.extents import product
from redsched.kernels.access import Access
from redsched.kernels.layout import slot_words
from redsched.kernels.phase import Phase, Sweep
from redsched.schedule.estimate.accesses import TileCost, distinct_bytes, run_bytes, strides_of, tile_cost
from redsched.schedule.estimate.geometry import Geometry, typical
from redsched.schedule.estimate.instructions import Maths, SweepWork
from redsched.schedule.estimate.moves import Moves
from redsched.schedule.heuristics.chooser import WIDENED_VALUES
from redsched.schedule.heuristics.placement import placed_loads
from redsched.schedule.options import Schedule

_SETUP, _LOOP = 40, 6  # the instructions that start a row, and those that each iteration of a loop adds


class Crowd(NamedTuple):
    """The 32-bit words that a thread keeps during one sweep, by what they hold."""

    row: float  # values that are the same all along the row
    state: float  # accumulators
    live: float  # one tile's intermediate values
    held: float  # the row itself
    terms: float  # of a reduction that takes all of an iteration at once
    loading: float  # the tiles of one iteration
    addresses: float  # of those of its accesses that cannot step from a common one


@dataclass
class Demand:
    """Counts that do not depend on the GPU."""

    geometry: Geometry
    is_persistent: bool  # whether resident blocks walk the rows, and so start only once
    # For the whole kernel
    bytes: float = 0  # that must cross from or to memory
    read_runs: float = 0  # the contiguous runs that those are in
    write_runs: float = 0
    reread_bytes: float = 0  # those of them that a later sweep loads again
    rereads: int = 0  # how many times
    split_reads: float = 0  # the bytes of the sectors that warps touch, beyond those that they move
    split_writes: float = 0
    halved_writes: float = 0  # the bytes that threads store as two halves of a sector
    # For one thread, or one block, and one row
    instructions: float = _SETUP
    special: float = 0
    lines: float = 0
    memory_waits: float = 0
    barriers: int = 0
    sweeps: int = 0
    cluster_exchanges: int = 0
    grid_exchanges: int = 0
    exchanged_bytes: float = 0  # that a block receives of the totals of other blocks
    shared_bytes: int = 0
    partial_words: int = 0
    crowds: list[Crowd] = field(default_factory=list)


class Counter:
    """Counts the demands of many schedules of one phase, and keeps what they have in common."""

    def __init__(self, phase: Phase) -> None:
        self._phase = phase
        self._maths: dict[tuple[int, str], Maths] = {}
        self._costs: dict[tuple[int, str, int, int], dict[int, TileCost]] = {}
        self._moves: dict[Hashable, Moves] = {}
        self._reads = self._by_buffer(access for access in phase.loads if access not in phase.fallbacks)
        self._writes = self._by_buffer(store.access for store in phase.stores if not store.fold)
        self._strides = {id(access): strides_of(phase, access) for access, _ in self._reads + self._writes}
        self._times_read = {
            (id(access), is_shared): len(phase.sweeps_reading(access, is_shared))
            for access in phase.row_loads
            for is_shared in (False, True)
        }

    @property
    def least_bytes(self) -> float:
        """What any schedule must move."""
        return sum(size for _, size in self._reads + self._writes)

    def _by_buffer(self, accesses: Iterable[Access]) -> list[tuple[Access, float]]:
        """Returns the largest access of each buffer, with the bytes that they all touch."""
        groups: dict[Buffer, list[Access]] = {}
        for access in accesses:
            groups.setdefault(access.buffer, []).append(access)
        found = []
        for buffer, group in groups.items():
            whole = typical(self._phase, product(buffer.shape))
            if not any(each.symbols for each in (*buffer.shape, *buffer.strides)):  # its elements may overlap
                whole = min(
                    whole, 1 + sum((n.factor - 1) * abs(s.factor) for n, s in zip(buffer.shape, buffer.strides))
                )
            whole *= buffer.dtype.itemsize
            sizes = [distinct_bytes(self._phase, access) for access in group]
            found.append((group[sizes.index(max(sizes))], min(whole, sum(sizes))))
        return found

    def demand(self, schedule: Schedule) -> Demand:
        """Returns the counts for a complete schedule."""
        phase, shape = self._phase, Geometry(self._phase, schedule)
        demand = Demand(shape, bool(phase.partials) or (shape.memory == "shared" and shape.stages > 1))
        if (key := (shape.vector, shape.along)) not in self._maths:
            self._maths[key] = Maths(phase, *key)
        maths = self._maths[key]
        if (costs := self._costs.get((*key, shape.abreast, shape.run))) is None:
            costs = {
                id(access): tile_cost(maths.alignment, access, shape.abreast, shape.run) for access in phase.accesses
            }
            self._costs[(*key, shape.abreast, shape.run)] = costs
        placed = placed_loads(phase, shape.memory)
        self._count_traffic(demand, placed)
        if (kind := (*key, shape.abreast, shape.run, shape.memory, shape.sharing > 1)) not in self._moves:
            self._moves[kind] = Moves(phase, shape, costs, placed)
        self._count_work(demand, maths, self._moves[kind], placed)
        demand.split_reads = sum(size * costs[id(access)].waste for access, size in self._reads)
        for access, size in self._writes:
            if (cost := costs[id(access)]).is_halved:
                demand.halved_writes += size
            else:
                demand.split_writes += size * cost.waste
        for work in (work for work in maths.sweeps if work.state_words):
            _count_exchange(demand, work.state_words)
        return demand

    def _count_traffic(self, demand: Demand, placed: list[Access]) -> None:
        phase, shape, copied = self._phase, demand.geometry, {id(access) for access in placed}
        is_copied = shape.memory in ("shared", "ring")
        for access, size in self._reads:
            if is_copied and id(access) in copied and (mask := phase.masks.get(access)) and mask.condition.by_row:
                size *= 2  # bulk copies skip nothing
            demand.bytes += size
            demand.read_runs += size / run_bytes(access, self._strides[id(access)], shape)
            times = self._times_read.get((id(access), shape.sharing > 1), 1)
            is_kept = id(access) in copied and shape.memory in ("registers", "shared")
            if times > 1 and not is_kept:
                demand.reread_bytes += size * (1 - shape.cached if id(access) in copied else 1)
                demand.rereads = max(demand.rereads, times - 1)
            if times > 1 and id(access) in copied and shape.cached:
                tiles = min(shape.stages, shape.iterations) * shape.unroll * shape.block
                demand.shared_bytes += tiles * shape.vector * access.buffer.dtype.itemsize
        for access, size in self._writes:
            demand.bytes += size
            demand.write_runs += size / run_bytes(access, self._strides[id(access)], shape) if access.column_part else 0
        if is_copied:
            columns = shape.threads * shape.vector * (shape.tiles if shape.memory == "shared" else shape.unroll)
            row_bytes = sum(min(columns, phase.width) * access.buffer.dtype.itemsize + 128 for access in placed)
            demand.shared_bytes += row_bytes * shape.rows_per_block * shape.stages
        words = sum(max(1, store.value.dtype.itemsize // 4) for store in phase.partials)
        demand.partial_words = words * shape.vector * shape.tiles
        if words and shape.rows_per_block > 1:
            demand.shared_bytes += 16 * max(4, shape.vector) * shape.block

    def _count_work(self, demand: Demand, maths: Maths, moves: Moves, placed: list[Access]) -> None:
        shape = demand.geometry
        demand.instructions += maths.per_row + moves.once.instructions + shape.tiles * moves.held.instructions
        demand.lines += moves.once.lines + shape.tiles * moves.held.lines
        demand.memory_waits += moves.loads_ahead / (shape.stages if demand.is_persistent else 1)
        narrow = 0 if self._phase.partials else sum(access.buffer.dtype.is_narrow for access in placed)
        is_kept = shape.memory == "registers" and narrow * shape.tiles * shape.vector <= WIDENED_VALUES
        works = maths.unrolled_sweeps if is_kept else maths.sweeps
        for number, own in moves.sweeps.items():
            work = works[number]
            demand.sweeps += 1
            demand.instructions += shape.tiles * (work.per_tile + own.per_tile.instructions)
            demand.instructions += shape.iterations * (work.per_iteration + _LOOP + own.per_iteration.instructions)
            demand.instructions += shape.cached * shape.tiles * own.per_cached_tile.instructions
            demand.special += shape.tiles * work.special_per_tile
            demand.lines += shape.tiles * own.per_tile.lines + shape.iterations * own.per_iteration.lines
            demand.lines += shape.cached * shape.tiles * own.per_cached_tile.lines
            if own.waits:
                demand.memory_waits += shape.iterations * (1 - shape.cached if own.finds_cached else 1)
            _count_scans(demand, self._phase.sweeps[number], work)
            if shape.memory == "ring" and own.takes_staged:
                demand.memory_waits += (shape.iterations - 1) / shape.stages + own.stages_again
            words = work.row_words, work.state_words, work.live_words
            in_registers = shape.tiles * moves.held_words, shape.unroll * work.term_words
            demand.crowds.append(Crowd(*words, *in_registers, shape.unroll * own.words, shape.unroll * own.addresses))


def _count_scans(demand: Demand, sweep: Sweep, work: SweepWork) -> None:
    """Adds the meetings of a scan's threads: once for each run, or once at the end where they only find a prefix."""
    shape, words = demand.geometry, work.scan_words
    if not words:
        return
    lanes, groups = shape.layout.lanes, shape.layout.groups
    meetings = 1 if sweep.prefixes else shape.tiles / shape.run
    demand.instructions += meetings * words * (4 * math.log2(lanes) + (2.5 * groups if groups > 1 else 1))
    demand.lines += meetings * words * (math.log2(lanes) + (groups if groups > 1 else 0))
    if groups > 1:
        demand.barriers += 2 if sweep.prefixes else 2 * shape.iterations
        demand.shared_bytes += 4 * words * groups * shape.rows_per_block * shape.unroll // shape.run
    if sweep.prefixes and shape.sharing > 1:
        demand.cluster_exchanges += shape.cluster > 1
        demand.grid_exchanges += shape.is_cooperative
        demand.exchanged_bytes += shape.sharing * shape.rows_per_block * 4 * words
        demand.instructions += 2 * words * max(8, shape.sharing)


def _count_exchange(demand: Demand, words: int) -> None:
    """Adds the merging of one sweep's accumulators, which take so many words."""
    shape = demand.geometry
    layout = shape.layout
    lanes, senders, slot = layout.lanes, layout.groups, 4 * slot_words(4 * words)
    # The slots that the threads of a row read, in each step of the exchange.
    if shape.is_cooperative:
        steps = [senders, senders]
    else:
        steps = [senders, shape.cluster] if layout.stride > 1 else [senders * shape.cluster]
    for count in steps:
        reads = math.ceil(count / lanes) if count > 1 else 0
        demand.instructions += words * (3 * math.log2(lanes) * (1 + (count > 1)) + 2.5 * reads)
        demand.lines += words * (math.log2(lanes) * (1 + (count > 1)) + reads)
        demand.shared_bytes += slot * count * shape.rows_per_block if count > 1 else 0
        demand.barriers += count > 1
    demand.cluster_exchanges += shape.cluster > 1
    if shape.sharing > 1:
        demand.exchanged_bytes += shape.sharing * shape.rows_per_block * slot
    if shape.is_cooperative:
        demand.grid_exchanges += 1
        demand.instructions += words * 2.5 * math.ceil(shape.spread / shape.threads)
