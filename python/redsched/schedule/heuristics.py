"""Completing a schedule from a phase's shape and a description of the target."""

from __future__ import annotations

import math
from dataclasses import replace

from redsched.dialect.diagnostics import refuse
from redsched.dialect.syntax import attribute
from redsched.schedule.alignment import WIDEST_ACCESS, Alignment
from redsched.schedule.options import Schedule, triple
from redsched.schedule.phases import Phase
from redsched.schedule.storage import WARP
from redsched.schedule.target import MAX_THREADS, PORTABLE_CLUSTER, REGISTERS_PER_SM, Target

KIB = 1024
# A block's share of a row. Several such blocks fit on an SM, so that one loads while another computes or stores.
SLAB_BYTES = 32 * KIB
LARGE_SLAB_BYTES = 64 * KIB
SMALL_SLAB_BYTES = 4 * KIB  # below this, spreading a row further costs more in latency than it gains
REGISTER_ROW_BYTES = 16 * KIB  # longer slabs are faster from shared memory
BYTES_PER_THREAD = 64  # of a row in registers
BLOCK_THREADS = 128
EXCHANGE_ROOM = 8 * KIB  # shared memory left for slots and barriers

ROW_CLASSES = (32, 256, 2**20)


def row_class(rows: int) -> int:
    """Row counts of one class get one schedule, so that a new count seldom means a new kernel."""
    return next((bound for bound in ROW_CLASSES if rows <= bound), ROW_CLASSES[-1])


def complete(phase: Phase, target: Target, given: Schedule) -> tuple[Schedule, str]:
    """A schedule that keeps every choice of `given`, and the reasons for the rest."""
    return _Chooser(phase, target, given).choose()


class _Chooser:
    def __init__(self, phase: Phase, target: Target, given: Schedule) -> None:
        self.phase, self.target, self.given = phase, target, given
        self.reasons: list[str] = []
        self.vector = given.vector or self._vector()
        self.alignment = Alignment.choose(phase, self.vector, bool(given.batch_invariant))
        self.vectors = self.alignment.vectors
        self.vector_bytes = self.vector * max(2, sum(access.buffer.dtype.itemsize for access in phase.matrices))
        self.row_bytes = phase.width * self.vector_bytes // self.vector
        batch = attribute(phase.function.op, "red.batch", ROW_CLASSES[-1]) if phase.rows.symbols else 1
        self.rows = ROW_CLASSES[-1] if given.batch_invariant else row_class(phase.rows.factor * batch)

    def choose(self) -> tuple[Schedule, str]:
        given = self.given
        self._refuse_contradictions()
        blocks = triple(given.cluster)[0] or 1 if given.cluster is not None else self._blocks()
        share = math.ceil(self.vectors / blocks)
        memory = self._memory(share * self.vector_bytes)
        shape = given.threads or self._threads(share, memory)
        threads = math.prod(triple(shape))
        per_thread = math.ceil(math.ceil(self.vectors / threads) / blocks)
        if memory == "registers" and not self._fits_registers(per_thread, threads):
            if given.memory:
                raise self._refuse(f"{per_thread} vectors a thread do not fit in registers; use more threads or blocks")
            memory = "shared" if self._may_share(share * self.vector_bytes) else "streamed"
        if memory == "registers" and given.unroll not in (None, per_thread):
            raise self._refuse(f"a row in registers is unrolled whole, {per_thread} times, not {given.unroll}")
        self.reasons.append(self._memory_reason(memory))
        chosen = Schedule(
            cluster=blocks if blocks > 1 else 0,
            threads=shape,
            vector=self.vector,
            rows_per_block=self._rows_per_block(threads, blocks, memory),
            stages=1 if memory == "shared" else None,
            memory=memory,
            unroll=per_thread if memory == "registers" else min(per_thread, 4),
        )
        complete = replace(given.overriding(chosen), tma=memory == "shared")
        if fixed := given.given():
            self.reasons.insert(0, "the user fixed " + ", ".join(fixed))
        return complete, "; ".join(self.reasons)

    def _refuse(self, message: str) -> Exception:
        return refuse(self.phase.frame.location, f"cannot honour {self.given}: {message}")

    @property
    def _wants_shared(self) -> bool:
        return bool(self.given.tma) or self.given.memory == "shared" or (self.given.stages or 1) > 1

    def _refuse_contradictions(self) -> None:
        given = self.given
        if given.cooperative:
            raise self._refuse("this kernel has no grid barrier, so it needs no cooperative launch")
        if self.vector & (self.vector - 1) or self.vector > 32:
            raise self._refuse("a vector is a power of two up to 32")
        if self._wants_shared and (given.tma is False or given.memory not in (None, "shared")):
            raise self._refuse("stages, tma and memory='shared' go together, as bulk copies fill shared memory")
        if self._wants_shared and not self.target.is_hopper_or_later:
            raise self._refuse(f"{self.target.chip} has no bulk copies; they need sm_90 or later")
        if self._wants_shared and not self.phase.matrices:
            raise self._refuse("bulk copies need an input whose rows are contiguous")
        threads = math.prod(triple(given.threads or 1)) * (given.rows_per_block or 1)
        if threads > MAX_THREADS:
            raise self._refuse(f"a block would have {threads} threads, and the limit is {MAX_THREADS}")

    def _vector(self) -> int:
        accesses = self.phase.matrices + [store.access for store in self.phase.stores if store.access.is_contiguous]
        sizes = [access.buffer.dtype.itemsize for access in accesses]
        if not sizes:
            return 1
        vector = min(WIDEST_ACCESS // min(sizes), 2 * WIDEST_ACCESS // max(sizes))
        while self.phase.width % vector and self.phase.width < 4 * vector:  # the edges would outweigh the row
            vector //= 2
        return vector

    def _blocks(self) -> int:
        """How many blocks share a row."""
        limit = self.target.max_cluster
        if limit == 1 or self.given.preferred_cluster or not self.target.is_hopper_or_later:
            return 1
        blocks = math.ceil(self.row_bytes / SLAB_BYTES)
        if blocks > PORTABLE_CLUSTER:  # large clusters strand SMs, so let the slabs grow first
            blocks = max(PORTABLE_CLUSTER, math.ceil(self.row_bytes / LARGE_SLAB_BYTES))
        if blocks > 1:
            self.reasons.append(f"a row of {self.row_bytes} bytes is cut into slabs, so that several fit on an SM")
        spread = min(2 * self.target.sms // self.rows, self.row_bytes // SMALL_SLAB_BYTES)
        if spread > blocks and self.row_bytes > REGISTER_ROW_BYTES:
            self.reasons.append(f"at most {self.rows} rows would leave SMs idle, so each is spread further")
            blocks = spread
        return min(blocks, limit)

    def _may_share(self, slab_bytes: int) -> bool:
        room = self.target.shared_per_block - EXCHANGE_ROOM
        allowed = self.target.is_hopper_or_later and self.given.tma is None and bool(self.phase.matrices)
        wide = all(self.alignment.granule(access) == WIDEST_ACCESS for access in self.phase.matrices)
        return allowed and wide and slab_bytes * (self.given.rows_per_block or 1) <= room

    def _memory(self, slab_bytes: int) -> str:
        if self._wants_shared:
            return "shared"
        if self.given.memory:
            return self.given.memory
        if slab_bytes <= REGISTER_ROW_BYTES + self.vector_bytes and not self.given.unroll:
            return "registers"
        if self._may_share(slab_bytes):
            return "shared"
        return "registers" if self._is_reread and not self.given.unroll else "streamed"

    @property
    def _is_reread(self) -> bool:
        return any(len(self.phase.sweeps_reading(access)) > 1 for access in self.phase.matrices)

    def _memory_reason(self, memory: str) -> str:
        if memory == "registers":
            return "the row fits in registers, which cost the least latency"
        if memory == "shared":
            return "a bulk copy keeps the whole slab in flight without taking registers"
        return "the row is not kept on chip, so each sweep loads it" if self._is_reread else "each element is used once"

    def _threads(self, share: int, memory: str) -> int:
        """How many threads of a block share `share` vectors."""
        most = MAX_THREADS // (self.given.rows_per_block or 1)
        if memory != "registers":
            wanted = 128 if share * self.vector_bytes <= SLAB_BYTES else 256
            wanted = 512 if share * self.vector_bytes > LARGE_SLAB_BYTES else wanted
            if any(access.column_part and access not in self.phase.matrices for access in self.phase.loads):
                wanted = min(512, 2 * wanted)  # more warps hide the latency of operands that come from L2
            return min(most, wanted, _power_of_two(share))
        per_thread = max(1, BYTES_PER_THREAD // self.vector_bytes) if self.rows > ROW_CLASSES[1] else 1
        wanted = math.ceil(share / per_thread)
        if wanted <= WARP:
            # At least a 128-byte line for each row and instruction, where the row has one.
            return min(most, max(_power_of_two(wanted), min(8, _power_of_two(share))))
        return min(most, 512, math.ceil(wanted / WARP) * WARP)

    def _fits_registers(self, per_thread: int, threads: int) -> bool:
        available = min(255, REGISTERS_PER_SM // (threads * (self.given.rows_per_block or 1)))
        return per_thread * max(4, self.vector_bytes) // 4 <= available * 5 // 8

    def _rows_per_block(self, threads: int, blocks: int, memory: str) -> int:
        if blocks > 1 or memory == "shared":
            return 1
        rows = max(1, BLOCK_THREADS // threads)
        if isinstance(self.given.threads, tuple):
            rows = min(rows, 64)  # they lie along z
        if rows > 1:
            self.reasons.append("rows are short, so several share a block")
        return rows


def _power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()
