"""Schedules whose vectors follow the reduced axes."""

from __future__ import annotations

import math

from redsched.dialect.shapes.extents import round_up
from redsched.kernels.access import WIDEST_ACCESS, Access
from redsched.kernels.alignment import Alignment
from redsched.kernels.masks import WINDOW_FROM
from redsched.kernels.phase import Phase
from redsched.plan import PORTABLE_CLUSTER
from redsched.schedule.classes import ROW_CLASSES, power_of_two
from redsched.schedule.heuristics.chooser import COOPERATIVE_BLOCKS_PER_SM, KIB, Chooser, has_special_functions
from redsched.schedule.options import Schedule, triple
from redsched.target import MAX_GRID, MAX_THREADS, WARP, Target

# A block's share of a row. Several such blocks fit on an SM, so that one loads while another computes or stores.
SLAB_BYTES = 32 * KIB
LARGE_SLAB_BYTES = 64 * KIB
SMALL_SLAB_BYTES = 4 * KIB  # below this, spreading a row further costs more in latency than it gains
GRID_SLAB_BYTES = 128 * KIB  # what each block of the largest cluster must have, before a grid barrier pays
REGISTER_ROW_BYTES = 16 * KIB  # longer slabs are faster from shared memory
CHUNK_BYTES = 16 * KIB  # the least that a stage of a ring holds, where the row is that long
RING_STAGES = 3
STREAMED_BYTES = 512  # the most that a thread loads in one iteration
BYTES_PER_THREAD = 64  # of a row in registers
SHORT_RAGGED_ROW, RAGGED_VECTOR, RAGGED_PER_THREAD = 1536, 4, 36  # in elements
SLAB_VECTORS_PER_THREAD = 20
BLOCK_THREADS = 128
FEW_ROWS_THREADS = 256  # where rows are few, more threads take longer to start and to meet than a second vector does
COUNTING_BLOCKS_PER_SM = 16
EXCHANGE_ROOM = 8 * KIB  # shared memory left for slots and barriers


def most_unrolled_from_shared(phase: Phase) -> int:
    """Returns the vectors of one iteration. Special functions of several rows would fill the registers with more."""
    return max(1, 4 // len(phase.matrices)) if has_special_functions(phase) and phase.matrices else 4


class InnerChooser(Chooser):
    def __init__(self, phase: Phase, target: Target, given: Schedule) -> None:
        super().__init__(phase, target, given)
        self.loads = phase.row_loads
        self.vector = given.vector or self._vector()
        self.alignment = Alignment.choose(phase, self.vector, "columns", bool(given.batch_invariant))
        self.vector_bytes = self.vector * max(2, sum(access.buffer.dtype.itemsize for access in self.loads))
        self.row_bytes = phase.width * self.vector_bytes // self.vector

    def _choose(self) -> Schedule:
        given = self.given
        cluster, spread = self._blocks()
        blocks = cluster * spread
        share = math.ceil(self.alignment.vectors / blocks)
        self.cooperative = spread > 1 and bool(self.phase.reductions)
        self.is_one_wave = self.rows * blocks <= 4 * self.target.sms
        memory = self._memory(share * self.vector_bytes)
        threads, per_thread = self._deal(share, blocks, memory)
        if memory == "registers" and not self._fits_registers(
            per_thread, self.vector_bytes, threads * (given.rows_per_block or 1) * (1 + self.cooperative)
        ):
            memory = self._memory_for_long_rows(share * self.vector_bytes)
            threads, per_thread = self._deal(share, blocks, memory)
        is_too_wide = not given.wants_copies and not self._fits_shared(2 * threads * self.vector_bytes)
        if memory == "ring" and is_too_wide:  # many arrays are read side by side
            memory = "streamed"
        most = max(1, min(4, STREAMED_BYTES // self.vector_bytes))
        most = min(most, most_unrolled_from_shared(self.phase)) if memory == "shared" else most
        unroll = self._chunk(threads, per_thread) if memory == "ring" else self._unroll(memory, per_thread, most)
        stages = {"shared": 1, "ring": self._ring_stages(threads, per_thread, given.unroll or unroll)}
        self._explain_memory(memory)
        return Schedule(
            cluster=cluster if cluster > 1 else 0,
            spread=spread if spread > 1 else None,
            threads=threads,
            vector=self.vector,
            rows_per_block=self._rows_per_block(threads, blocks, memory),
            stages=stages.get(memory),
            memory=memory,
            unroll=unroll,
        )

    def _vector(self) -> int:
        phase, vector = self.phase, self._widest_vector()
        if not phase.groups and any(self._slides_unaligned(access, vector) for access in self.loads):
            return 1
        has_many_edges = phase.widths.divisor % vector and phase.width <= SHORT_RAGGED_ROW and not phase.groups
        return min(vector, RAGGED_VECTOR) if has_many_edges else vector

    def _slides_unaligned(self, access: Access, vector: int) -> bool:
        """Whether it is one place of many in a window, each of whose vectors would have to be pieced together."""
        is_odd = self.phase.widths.divisor % vector != 0 or not access.buffer.dense
        size = access.buffer.dtype.itemsize
        starts = sorted(each.start for each in self.phase.loads_from_base(access))
        are_near = len(starts) >= WINDOW_FROM and (starts[1] - starts[0]) * size < WIDEST_ACCESS
        return access.is_contiguous and is_odd and are_near

    def _widest_vector(self) -> int:
        phase = self.phase
        accesses = self.loads + [store.access for store in phase.stores if store.every == 1]
        sizes = [access.buffer.dtype.itemsize for access in accesses]
        vector = min(WIDEST_ACCESS // min(sizes), 2 * WIDEST_ACCESS // max(sizes)) if sizes else 1

        def suits(vector: int) -> bool:
            patterns = [Alignment(phase, vector, "columns").pattern(access) for access in accesses]
            edges_outweigh = phase.widths.divisor % vector and phase.width < 4 * vector
            return not edges_outweigh and ("window" in patterns or ("run" in patterns and "scattered" not in patterns))

        while vector > 1 and not suits(vector):
            vector //= 2
        return self._within_groups(vector)

    def _within_groups(self, vector: int) -> int:
        """A block of columns that is reduced must be whole vectors of one warp."""
        groups = [node.detail[1] for node in self.phase.groups]
        return min(max(vector, max(groups) // WARP), min(groups)) if groups else vector

    def _blocks(self) -> tuple[int, int]:
        """How many blocks share a row: in a cluster, and across the grid."""
        if not self.phase.reductions:
            return self._share_without_exchange()
        size = max(1, self.row_bytes - KIB)  # a few columns more are not worth another block
        cluster = math.ceil(size / (SLAB_BYTES if self._is_reread else 2 * LARGE_SLAB_BYTES))
        if cluster > PORTABLE_CLUSTER:  # large clusters strand SMs, so let the slabs grow first
            largest = SLAB_BYTES * 5 // 4 if self.alignment.is_ragged else LARGE_SLAB_BYTES  # masks need the warps
            cluster = max(PORTABLE_CLUSTER, power_of_two(math.ceil(size / largest)) * self._is_reread)
        wide = min(4 * self.target.sms // self.rows, self.row_bytes // SMALL_SLAB_BYTES)
        is_few = wide > cluster and self.row_bytes > REGISTER_ROW_BYTES
        spread = self._cooperative_blocks * self.target.sms // self.rows
        if self.row_bytes <= self.target.max_cluster * GRID_SLAB_BYTES and not self.given.cooperative:
            spread = 1
        spread = max(spread, self._spread_to_stay_on_chip())
        cluster, spread = self._share(wide if is_few else cluster, min(spread, self.row_bytes // REGISTER_ROW_BYTES))
        if spread > 1:
            self.reasons.append("rows are few, or too long for a cluster, so each is spread over the grid")
        elif cluster > 1:
            few = f"at most {self.rows} rows would leave SMs idle, so each is spread over a cluster"
            self.reasons.append(few if is_few else f"a row of {self.row_bytes} bytes is cut into slabs for a cluster")
        return cluster, spread

    def _spread_to_stay_on_chip(self) -> int:
        """A row that no cluster can hold may still fit in half of the GPU, while the other half loads the next."""
        target, given = self.target, self.given
        in_cluster = self.row_bytes <= target.max_cluster * (target.shared_per_block - EXCHANGE_ROOM)
        if in_cluster or not (self._is_reread and self._may_copy()) or given.memory or given.stages:
            return 1
        blocks = COOPERATIVE_BLOCKS_PER_SM * target.sms
        spread = blocks // max(2, blocks * LARGE_SLAB_BYTES // self.row_bytes)
        room = target.shared_per_block // COOPERATIVE_BLOCKS_PER_SM - 2 * EXCHANGE_ROOM
        return spread if self.row_bytes <= spread * room else 1

    def _share_without_exchange(self) -> tuple[int, int]:
        if self.given.cluster or self.given.preferred_cluster or self.given.spread:
            return self._share(1, 1)
        # In the end each block adds its own counts to a table, and all queue at the same few addresses.
        most = math.ceil(COUNTING_BLOCKS_PER_SM * self.target.sms / self.rows) if self.phase.small_tables else None
        return 1, min(most or MAX_GRID[1], math.ceil(self.row_bytes / REGISTER_ROW_BYTES))

    def _may_copy(self) -> bool:
        allowed = self.target.is_hopper_or_later and self.given.tma is None and bool(self.phase.matrices)
        return self.given.wants_copies or (allowed and self._copies_pay())

    def _copies_pay(self) -> bool:
        return all(self.alignment.granule(access) == WIDEST_ACCESS for access in self.phase.matrices)

    def _fits_shared(self, slab_bytes: int) -> bool:
        room = self.target.shared_per_block // (self._cooperative_blocks if self.cooperative else 1) - EXCHANGE_ROOM
        return slab_bytes * (self.given.rows_per_block or 1) * (self.given.stages or 1) <= room

    def _memory(self, slab_bytes: int) -> str:
        if self.given.memory:
            return self.given.memory
        if self.given.wants_copies or self.given.unroll:
            return self._memory_for_long_rows(slab_bytes)
        # In a single wave nothing overlaps anyway, and registers spare the trip through shared memory.
        limit = SLAB_BYTES if self.is_one_wave else REGISTER_ROW_BYTES // (2 if self._has_skewed_weights else 1)
        if slab_bytes <= limit + self.vector_bytes:
            return "registers"
        memory = self._memory_for_long_rows(slab_bytes)
        return "registers" if memory != "shared" and self._is_reread else memory

    def _memory_for_long_rows(self, slab_bytes: int) -> str:
        if not self._may_copy():
            return "streamed"
        return "shared" if self._is_reread and self._fits_shared(slab_bytes) else self._stream

    @property
    def _stream(self) -> str:
        """How a row that does not stay on chip arrives. A ring goes only forwards."""
        return "streamed" if self.phase.scans_backwards and not self.given.wants_copies else "ring"

    def _deal(self, share: int, blocks: int, memory: str) -> tuple[int, int]:
        """How many threads of a block share `share` vectors, and how many each gets."""
        threads = math.prod(triple(self.given.threads or self._threads(share, memory)))
        return threads, math.ceil(math.ceil(self.alignment.vectors / threads) / blocks)

    def _threads(self, share: int, memory: str) -> int:
        most = min(512, MAX_THREADS // (self.given.rows_per_block or 1))
        least = max((node.detail[1] // self.vector for node in self.phase.groups), default=1)
        if memory == "registers":
            per_thread = max(1, BYTES_PER_THREAD // self.vector_bytes // (2 if self._is_light else 1))
            if self._is_short_and_ragged:  # few threads, since only the first and last tiles of each have masks
                per_thread = max(per_thread, math.ceil(2 * RAGGED_PER_THREAD / self.vector_bytes))
            if self.is_one_wave and share <= MAX_THREADS and self.rows <= ROW_CLASSES[-2] and not self.cooperative:
                per_thread = 2 if self._is_plain_total(share) and share > FEW_ROWS_THREADS else 1
                most = MAX_THREADS // (self.given.rows_per_block or 1)
            elif self.is_one_wave:
                per_thread *= 2
            wanted = math.ceil(share / per_thread)
            # Up to a 128-byte line for each row and instruction. Shorter rows share their lines anyway.
            line = min(8, power_of_two(self.row_bytes // 2 + 1) // WIDEST_ACCESS // 2)
            line //= 2 if self._is_short_and_ragged and not self._has_skewed_weights else 1
            wanted = round_up(wanted, WARP) if wanted > WARP else max(power_of_two(wanted), line)
            # Weights take registers too. Two vectors a thread, where they fit exactly, leave room for more warps.
            if self._weights and share % WARP == 0 and 2 * wanted < share <= 3 * wanted and not self.phase.groups:
                wanted = share // 2
        elif memory == "shared":
            # Few threads spread the cost of an exchange over more elements. More hide the latency of L2.
            wanted = max(BLOCK_THREADS, power_of_two(math.ceil(share / SLAB_VECTORS_PER_THREAD)))
            wanted *= 2 if self._weights and not self._has_skewed_weights else 1
        else:
            wanted = 512 if self.cooperative or (has_special_functions(self.phase) and self.is_one_wave) else 256
        return max(least, min(most, wanted, power_of_two(share)))

    def _is_plain_total(self, share: int) -> bool:
        """Whether one block reduces the whole row with little arithmetic, as for a norm."""
        phase = self.phase
        is_heavy = phase.scans or phase.searches or phase.ranges or has_special_functions(phase)
        return bool(phase.reductions) and share == self.alignment.vectors and not is_heavy

    def _chunk(self, threads: int, per_thread: int) -> int:
        """The vectors that a thread takes from each stage. An exact divisor, if one is near, leaves no short chunk."""
        is_long = self._is_light and per_thread * threads * self.vector_bytes >= 8 * CHUNK_BYTES
        least = min(per_thread, math.ceil(CHUNK_BYTES * (1 + is_long) / (threads * self.vector_bytes)), 8)
        return next((size for size in range(least, min(2 * least, 9)) if per_thread % size == 0), least)

    def _ring_stages(self, threads: int, per_thread: int, unroll: int) -> int:
        stages = min(RING_STAGES + self._is_light, math.ceil(per_thread / unroll))
        while stages > 1 and not self._fits_shared(stages * unroll * threads * self.vector_bytes):
            stages -= 1
        return stages

    @property
    def _cooperative_blocks(self) -> int:
        """For each SM. A light kernel is fastest as one with a deep ring, unless the user has asked for more."""
        is_alone = self._is_light and self.rows == 1 and not self.given.spread
        return 1 if is_alone else COOPERATIVE_BLOCKS_PER_SM

    @property
    def _weights(self) -> set[Access]:
        """The loads along the row that all rows share."""
        return {access for access in self.phase.loads if access.column_part} - self.phase.fallbacks - set(self.loads)

    @property
    def _has_skewed_weights(self) -> bool:
        """Each of their vectors takes two loads, and so many registers that blocks must be small."""
        return any(self.alignment.has_window(each) and not self.alignment.is_aligned(each) for each in self._weights)

    @property
    def _is_short_and_ragged(self) -> bool:
        return self.alignment.is_ragged and self.phase.width <= SHORT_RAGGED_ROW

    def _rows_per_block(self, threads: int, blocks: int, memory: str) -> int:
        if blocks > 1 or memory in ("shared", "ring"):
            return 1
        rows = max(1, BLOCK_THREADS // threads)
        if threads % WARP == WARP // 2 and WARP < threads < MAX_THREADS // 2:  # so that the block is whole warps
            rows = 2 * math.ceil(BLOCK_THREADS / (2 * threads))
        if rows > 1:
            self.reasons.append("rows are short, so several share a block")
        return min(rows, 64) if isinstance(self.given.threads, tuple) else rows  # they then lie along z
