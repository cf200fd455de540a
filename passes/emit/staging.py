"""Bringing rows near ahead of their use: into L2, or by bulk copies into shared memory, whole or through a ring."""

from __future__ import annotations

from collections.abc import Sequence

from redsched.passes.emit import nvvm
from redsched.passes.emit.control import all_of, when
from redsched.passes.emit.frame import Frame
from redsched.passes.emit.scopes import RowScope
from redsched.passes.emit.teams import row_in_block

from redsched.dialect.lowered.values import Val, constant, emit_effect
from redsched.kernels.access import Access
from redsched.kernels.graph import Node
from redsched.loops.prefetch import SECTOR_BYTES, prefetched
from redsched.loops.storage import BARRIER_BYTES


def prefetch(row: RowScope) -> None:
    """Each thread asks for a sector or two of this block's columns."""
    frame, domain = row.frame, row.frame.domain
    for access in prefetched(domain):
        size, start = access.buffer.dtype.itemsize, row.pointer(access, access.row_part)
        step = SECTOR_BYTES // size
        first = frame.block_column + frame.thread_column // domain.vector * step
        for done in range(0, min(domain.slab, frame.phase.width) + step - 1, step * domain.threads):
            nvvm.prefetch(start.offset((first + done).min(frame.width - 1) * size))


def prefetch_scalars(row: RowScope, loads: Sequence[Node]) -> None:
    """The row's first thread asks for them. If all its threads did, that would take longer than it saves."""
    with when(row.frame.thread_column.eq(0)):
        for load in loads:
            nvvm.prefetch(row.pointer(load.detail, load.detail.offset))


def release() -> None:
    """For all threads, once they have loaded from a stage: after this, a copy may fill it again.

    A barrier does not wait for loads to be performed, and a bulk copy can overtake them. The fence forbids that.
    """
    nvvm.fence_for_copies()
    nvvm.block_barrier()


class Stages:
    """The stages of some accesses, each with a barrier that completes when its copies have landed."""

    def __init__(self, frame: Frame, accesses: Sequence[Access], barriers: int) -> None:
        self.frame, self.accesses, self.count = frame, accesses, frame.memory.stages
        self._barriers = barriers
        domain = frame.domain
        self._row = row_in_block(domain.layout, nvvm.thread_number(domain.block)) if domain.rows_per_block > 1 else 0
        attrs = {"count": self.count, "copies": len(accesses) * domain.rows_per_block}
        emit_effect("red.copy_open", [frame.shared.offset(barriers)], attrs)

    def _slab(self, access: Access, stage: Val) -> Val:
        region = self.frame.memory.slabs[access]
        return self.frame.shared.offset(
            (stage * self.frame.domain.rows_per_block + self._row) * region.pitch + region.offset
        )

    def _barrier(self, stage: Val) -> Val:
        return self.frame.shared.offset(stage * BARRIER_BYTES + self._barriers)

    def start(self, row: RowScope, stage: Val, start: Val | int, columns: Val | int) -> None:
        """For a row's first thread: starts the copies of `columns` of this block's columns, from its `start`-th."""
        first = self.frame.block_column - row.shift + start
        for access in self.accesses:
            row.window(access).start_copy(first, columns, self._slab(access, stage), self._barrier(stage))

    def open(self, row: RowScope, stage: Val, start: Val | int) -> None:
        """Makes the row's loads read this stage."""
        first = self.frame.block_column - row.shift + start
        for access in self.accesses:
            row.windows[access] = row.window(access).in_shared(first, self._slab(access, stage))

    def wait(self, stage: Val, parity: Val) -> None:
        emit_effect("red.copy_wait", [self._barrier(stage), parity])


class Ring(Stages):
    """One sweep's ring. Iteration k along the row reads stage k % count, and refills it for k + count."""

    def __init__(self, frame: Frame, level: int) -> None:
        memory = frame.memory
        accesses = [access for access in memory.slabs if access in frame.phase.sweeps[level].loads]
        super().__init__(frame, accesses, memory.copy_barriers + level * memory.stages * BARRIER_BYTES)
        self.chunk, self.iterations = frame.domain.chunk, len(frame.domain.iterations)
        self._is_reused = (
            self.iterations > self.count or len(frame.phase.sweeps) > 1 or frame.domain.row_loop is not None
        )

    def prime(self, row: RowScope) -> None:
        with when(self.frame.thread_column.eq(0)):
            for iteration in range(min(self.count, self.iterations)):
                start = iteration * self.chunk
                self.start(row, constant(iteration, "i32"), start, min(self.chunk, self.frame.domain.slab - start))

    def enter(self, row: RowScope, start: Val, rows_done: Val) -> None:
        """Waits for the chunk from column `start` on."""
        iteration = (start // self.chunk).resize("i32")
        stage = iteration % self.count
        uses = ((self.iterations + self.count - 1) - stage) // self.count  # of this stage, by each earlier row
        self.wait(stage, (iteration // self.count + rows_done * uses) & 1)
        self.open(row, stage, start)

    def leave(self, row: RowScope, start: Val) -> None:
        """Once the chunk is in registers, its stage can take a later one."""
        if self._is_reused:
            release()
        if self.iterations > self.count:
            later, slab = start + self.count * self.chunk, self.frame.domain.slab
            with when(all_of(self.frame.thread_column.eq(0), later.lt(slab))):
                self.start(row, (start // self.chunk).resize("i32") % self.count, later, (slab - later).min(self.chunk))
