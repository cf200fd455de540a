"""Schedules for phases that reduce along rows and down columns at once, and for the sum of their partials."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from redsched.dialect.shapes.extents import ONE, round_up
from redsched.kernels.alignment import Alignment
from redsched.kernels.phase import Phase
from redsched.machine import MACHINES
from redsched.plan import PORTABLE_CLUSTER
from redsched.schedule.classes import power_of_two
from redsched.schedule.heuristics.chooser import KIB
from redsched.schedule.heuristics.inner import RAGGED_VECTOR, SHORT_RAGGED_ROW, InnerChooser
from redsched.schedule.options import Schedule, triple
from redsched.target import MAX_THREADS, REGISTERS_PER_SM, WARP, Target

LARGEST_BLOCK = 512  # which leaves each thread 128 registers
WORDS_PER_SM = 20 * KIB  # the partials that one SM's registers hold beside the rows in hand
MOST_STAGES, BYTES_IN_FLIGHT = 4, 72 * KIB
NARROW_ROW, NARROW_BLOCK_THREADS, NARROW_STAGES = 1024, 128, 2
SHIFTED_ROW = 640  # a longer one that is misaligned gets a block of its own, so that its vectors can be shifted
LONG_RAGGED_ROW = 2560
THIRD_OF_REGISTERS = 168  # for each thread, where three warps share a quarter of an SM
NEEDED_REGISTERS = 0.777  # of those that ptxas takes when it is free to, the share that it needs not to spill
BUSY_VECTORS = 700  # in hand on each SM, to hide a row's exchange; half as many again where masks add to the work
CLUSTER_SMS = 16  # a cluster lies within a group of about so many SMs


def partials_fit(words: int, target: Target) -> bool:
    """Whether one cluster has the registers for so many 32-bit column accumulators."""
    return words <= target.max_cluster * WORDS_PER_SM


class InnerOuterChooser(InnerChooser):
    """Each thread owns a few vectors of columns for the whole kernel. Rows come to it through shared memory."""

    def _choose(self) -> Schedule:
        given, phase = self.given, self.phase
        if given.memory in ("cached", "ring", "streamed") or given.spread or given.along == "rows":
            raise self._refuse("column partials need the row in registers or 'shared', within one block or cluster")
        self.words = self.vector * sum(max(1, store.value.dtype.itemsize // 4) for store in phase.partials)
        if phase.row_groups != ONE:  # neighbouring rows are of different groups, whose partials must not be merged
            given = self.given = replace(given, rows_per_block=given.rows_per_block or 1)
        self._align(given.rows_per_block or 1 + (phase.width <= SHIFTED_ROW))
        is_narrow = phase.width <= NARROW_ROW and self.alignment.leader is None
        cluster, threads = self._narrow_shape() if is_narrow else max(self._shapes(), key=self._merit)[:2]
        rows = given.rows_per_block or (max(1, NARROW_BLOCK_THREADS // threads) if is_narrow else 1)
        if is_narrow and not given.rows_per_block and self.vector == 1 and WARP < threads < NARROW_BLOCK_THREADS:
            rows *= 1 + (rows * threads < NARROW_BLOCK_THREADS)  # spans of more rows have fewer edges
        rows = min(rows, 64) if isinstance(given.threads, tuple) else rows
        self._align(rows)
        per_thread = math.ceil(math.ceil(self.alignment.vectors / threads) / cluster)

        slab = threads * per_thread * self.vector_bytes * (1 if given.rows_per_block else rows)
        self.cooperative = False
        in_flight = int(BYTES_IN_FLIGHT * self._haste)
        stages = given.stages or (NARROW_STAGES if is_narrow else max(2, min(MOST_STAGES, in_flight // slab)))
        if not given.stages and cluster > PORTABLE_CLUSTER and threads > LARGEST_BLOCK // 2 and self.alignment.leader:
            stages = max(3, stages)  # no other block fills its SM while it waits for the cluster
        while not given.stages and stages > 1 and not self._fits_shared(stages * slab):
            stages -= 1
        memory = given.memory or ("shared" if self._may_copy() and threads >= WARP else "registers")
        memory = "shared" if self.given.wants_copies else memory
        self.reasons.append("resident blocks walk the rows and keep the column partials, so each input is read once")
        self._explain_memory(memory)
        return Schedule(
            cluster=cluster if cluster > 1 else 0,
            threads=threads,
            vector=self.vector,
            rows_per_block=rows,
            memory=memory,
            stages=stages if memory == "shared" else None,
            unroll=self._unroll("registers", per_thread, per_thread),
        )

    def _vector(self) -> int:
        """Short rows that cannot be shifted into alignment are cheaper in small pieces than through funnel shifts."""
        phase, vector = self.phase, self._widest_vector()
        if phase.widths.divisor % vector and not phase.groups:
            if phase.width <= SHIFTED_ROW:
                return 1
            # Half vectors halve the work on masks. They pay from registers, and where each thread can have many.
            pays = not SHORT_RAGGED_ROW < phase.width <= LONG_RAGGED_ROW
            if pays and vector > RAGGED_VECTOR and self._stays_in_step(RAGGED_VECTOR):
                return RAGGED_VECTOR
        # Halves that fill a warp are better than whole vectors that leave a quarter of it idle, or more.
        leaves_idle = WARP * vector < phase.width <= WARP * vector * 3 // 2 and not phase.groups
        return vector // 2 if leaves_idle and vector > 4 else vector

    def _stays_in_step(self, vector: int) -> bool:
        shifts = period(self.phase, replace(self.given, vector=vector))
        alignment = Alignment.choose(self.phase, vector, "columns", bool(self.given.batch_invariant), shifts)
        return all(map(alignment.is_aligned, self.phase.matrices))

    def _copies_pay(self) -> bool:
        """Vectors below 16 bytes come through shared memory only where rows are too long to be prefetched."""
        is_long = self.phase.width > SHORT_RAGGED_ROW and self.vector == RAGGED_VECTOR
        return is_long or super()._copies_pay()

    def _align(self, rows: int) -> None:
        shifts = period(self.phase, replace(self.given, vector=self.vector, rows_per_block=rows))
        self.alignment = Alignment.choose(self.phase, self.vector, "columns", bool(self.given.batch_invariant), shifts)

    def _threads_for(self, cluster: int, per_thread: int, unit: int = WARP) -> int:
        wanted = math.ceil(self.alignment.vectors / (cluster * per_thread))
        least = max((node.detail[1] // self.vector for node in self.phase.groups), default=1)
        wanted = round_up(wanted, unit) if wanted > WARP else max(least, power_of_two(wanted))
        most = min(LARGEST_BLOCK, MAX_THREADS // (self.given.rows_per_block or 1))
        return math.prod(triple(self.given.threads or min(wanted, most)))

    def _narrow_shape(self) -> tuple[int, int]:
        """About 16 columns a thread, or more if that keeps a row in one warp, which needs no barrier."""
        cluster, vectors = triple(self.given.cluster or 1)[0], self.alignment.vectors
        in_one_warp = math.ceil(vectors / WARP)
        if in_one_warp > 2 and self.words <= 2 * self.vector and self._may_go_deep(WARP, in_one_warp):
            return cluster, self._threads_for(cluster, in_one_warp)
        per_thread = max(1, min(16 // self.vector, 32 // self.words, 2 if self.vector > 2 else 8))
        is_thin = self.vector == 1 and self._is_narrow_typed
        per_thread += is_thin
        if WARP * per_thread < vectors <= WARP * per_thread * 3 // 2:
            if (self.vector > 4 or is_thin) and not self.phase.groups:  # more for each thread would halve the occupancy
                return cluster, self._threads_for(cluster, per_thread, WARP // 2)
            per_thread = in_one_warp
        return cluster, self._threads_for(cluster, per_thread)

    @property
    def _haste(self) -> float:
        """How many times faster its memory is than an H100's. More must then be in flight, and waiting costs more."""
        return max(1, self.target.machine.gigabytes_per_second / MACHINES[90].gigabytes_per_second)

    @property
    def _lacks_instructions(self) -> bool:
        """Whether instructions, and not memory, set the pace of whole vectors: narrow types from a fast memory."""
        return self._haste > 1 and self.vector > RAGGED_VECTOR and not (self.alignment.leader or self.phase.groups)

    def _most_registers(self, threads: int) -> int:
        warps = math.ceil(threads * (self.given.rows_per_block or 1) / WARP)
        return min(255, REGISTERS_PER_SM // (WARP * round_up(warps, 4)) // 8 * 8)

    def _may_go_deep(self, threads: int, per_thread: int) -> bool:
        """Whether threads may take all the registers that they can have, for many vectors. Long formulas would spill.

        A row in one warp has no barrier, so the compilers keep its values where they would load them again.
        """
        values = per_thread * sum(node.by_column for node in self.phase.nodes)
        return self._lacks_instructions and values <= self._most_registers(threads) * (2 / 3 if threads > WARP else 0.4)

    @property
    def _is_crowded(self) -> bool:
        return self.alignment.vectors > self.target.max_cluster * MAX_THREADS

    @property
    def _most_per_thread(self) -> int:
        """Vectors. Only a thread's first and last have masks, so a shifted row gains from more, if they are small."""
        if self._lacks_instructions:
            return 5
        if not self.alignment.leader or self.vector > RAGGED_VECTOR or self.phase.width <= LONG_RAGGED_ROW:
            return 4
        if self._is_crowded or self._is_narrow_typed:
            return 6
        return 5 if self.alignment.vectors > PORTABLE_CLUSTER * BUSY_VECTORS * 1.5 else 4

    @property
    def _is_narrow_typed(self) -> bool:
        return all(access.buffer.dtype.itemsize < 4 for access in self.loads)

    def _shapes(self) -> Iterator[tuple[int, int, int]]:
        """Clusters, the threads of each block, and the vectors that each thread then has."""
        usable = self.target.max_cluster if self.target.is_hopper_or_later else 1
        sizes = range(1, usable + 1) if self.given.cluster is None else [triple(self.given.cluster or 1)[0]]
        shares = (2, 3, 1, 4, 5, 6)[: self._most_per_thread]
        for cluster, per_thread in itertools.product(sizes, shares):
            threads = self._threads_for(cluster, per_thread)
            yield cluster, threads, math.ceil(math.ceil(self.alignment.vectors / threads) / cluster)

    def _merit(self, shape: tuple[int, int, int]) -> float:
        """The share of the GPU that would do useful work. A shape that would spill has less than none."""
        (cluster, threads, per_thread), is_shifted = shape, self.alignment.leader is not None
        registers = 28 + per_thread * (self.words * 3 // 2 + 2 * self.vector + self.vector_bytes // 4)
        registers -= 4 if per_thread > 2 else -8 * is_shifted  # as ptxas allots them
        if self._most_per_thread == 6 and self._is_crowded and registers <= THIRD_OF_REGISTERS * 8 // 7:
            registers = min(registers, THIRD_OF_REGISTERS)  # it keeps a third warp, at the risk of spilling a word
        block_warps = math.ceil(threads * (self.given.rows_per_block or 1) / WARP)
        is_deep = cluster <= 2 and self._may_go_deep(threads, per_thread)  # larger clusters need warps to hide waits
        if is_deep and registers * NEEDED_REGISTERS <= self._most_registers(threads):
            registers = min(registers, self._most_registers(threads))
        warps = REGISTERS_PER_SM // (4 * WARP * round_up(registers, 8)) * 4  # each quarter of an SM has its own
        blocks = warps // block_warps if registers < 256 else 0
        if not blocks or (self._lacks_instructions and per_thread > 4 and not is_deep):
            return -registers * threads
        share, places = self.alignment.vectors / cluster, CLUSTER_SMS * blocks
        placed = 1 if cluster <= 2 else 0.92 * (places // cluster * cluster) / places
        busy = min(1, blocks * share / (BUSY_VECTORS * (1.5 if is_shifted else 1)))
        # Small blocks and large clusters spend more of their time on exchanges, and leave more partials to sum.
        overhead = (1 - 0.01 * math.log2(cluster)) * (1 - 0.002 * blocks)
        if is_deep:  # each thread pays once for a row's exchange, and an SM waits for its busiest quarter
            overhead *= (1.1 - 0.2 / per_thread) * (blocks * block_warps / round_up(blocks * block_warps, 4)) ** 0.25
        elif per_thread in (1, 4):
            overhead *= 0.9
        if cluster > 2 and blocks == 1 and not is_shifted:  # its SM is idle while it waits for the cluster
            overhead /= math.sqrt(self._haste)
        if is_shifted:  # each thread pays for masks once, and other blocks must fill the longer waits
            has_company = blocks > 1 and busy > 0.95 and per_thread * self.vector > 16
            overhead *= (1 - 0.3 / per_thread) * (0.96 if has_company else 0.9 if per_thread <= 4 else 0.82)
        return math.sqrt(share / (threads * per_thread)) * placed * busy * overhead


def period(phase: Phase, schedule: Schedule) -> int:
    """What the number of resident clusters must be a multiple of, for each to meet rows of one alignment."""
    if not phase.partials or schedule.cooperative or (schedule.rows_per_block or 1) > 1:
        return 1
    vector = schedule.vector or 1
    return vector if Alignment.choose(phase, vector, "columns", bool(schedule.batch_invariant), vector).leader else 1


def resident_clusters(phase: Phase, schedule: Schedule, target: Target) -> int:
    """The most clusters that are worth having resident for each group of rows. The launch lowers it to what fits."""
    cluster, rows = schedule.cluster_shape or (1, 1, 1), schedule.rows_per_block or 1
    row_bytes = phase.width * sum(access.buffer.dtype.itemsize for access in phase.matrices)
    shared = row_bytes // cluster[0] * rows * (schedule.stages or 0) + 2048
    threads = math.prod(triple(schedule.threads or 1)) * rows
    per_sm = max(1, min(target.shared_per_block // shared, target.threads_per_sm // 2 // threads, 16))
    count = max(1, target.sms * per_sm // math.prod(cluster) // phase.row_groups.factor)
    unit = period(phase, schedule)
    return count if unit == 1 else round_up(max(count, unit * unit), unit)  # room for several waves


def ending_schedule(main: Schedule) -> Schedule:
    """What the sum of the partials must keep to, if it is to run in the same kernel."""
    if not main.cooperative:
        return Schedule()
    block = math.prod(triple(main.threads or 1)) * (main.rows_per_block or 1)
    across = math.gcd(block, 8)
    return Schedule(along="rows", cluster=0, spread=1, rows_per_block=across, threads=block // across)
