"""Rings of stages in shared memory. Each stage has one mbarrier that says it is full, and one that says it is free."""

from __future__ import annotations

from typing import NamedTuple

from redsched.passes.emit import nvvm
from redsched.passes.emit.control import when
from redsched.passes.emit.frame import Frame

from redsched.dialect.lowered.values import Val, constant
from redsched.kernels.tiling import VECTOR_LOADERS, WGMMA, Tiling
from redsched.loops.storage import BARRIER_BYTES
from redsched.target import WARP


class Cursor(NamedTuple):
    """A thread's place in a ring: the stage, and whether it has gone round an odd number of times."""

    stage: Val
    parity: Val

    @classmethod
    def first(cls) -> Cursor:
        return cls(constant(0, "i32"), constant(0, "i32"))


class Ring:
    def __init__(self, frame: Frame, tiling: Tiling, name: str) -> None:
        memory = self._memory = frame.memory.rings[name]
        self._shared, self._is_polled = frame.shared, not frame.target.is_hopper_or_later
        has_vectors = name == "vectors"
        self._is_copied = bool(tiling.copied) and not has_vectors
        # A warp's wait for a `wgmma` holds for all its lanes, so one of them can speak for the others.
        self._frees_by_warp = tiling.units == {WGMMA} and not has_vectors
        loaders = VECTOR_LOADERS if has_vectors else tiling.loaders
        counts = loaders, tiling.workers // WARP if self._frees_by_warp else tiling.workers
        for kind, arrivals in enumerate(counts):
            first = self._barrier(constant(0, "i32"), kind)
            nvvm.init_barriers(first, memory.stages, arrivals, frame.block, is_fenced=not self._is_polled)

    def _barrier(self, stage: Val, kind: int) -> Val:
        return self._shared.offset((stage + kind * self._memory.stages) * BARRIER_BYTES + self._memory.barriers)

    def _wait(self, cursor: Cursor, kind: int) -> Val:
        (nvvm.poll if self._is_polled else nvvm.wait)(self._barrier(cursor.stage, kind), cursor.parity ^ kind)
        return self._shared.offset(cursor.stage * self._memory.pitch + self._memory.offset)

    def after(self, cursor: Cursor) -> Cursor:
        wraps = cursor.stage.eq(self._memory.stages - 1)
        return Cursor((~wraps).select(cursor.stage + 1, 0), wraps.select(cursor.parity ^ 1, cursor.parity))

    def before(self, cursor: Cursor) -> Val:
        """Returns the stage before that of a cursor."""
        return cursor.stage.ne(0).select(cursor.stage - 1, self._memory.stages - 1)

    def full_barrier(self, cursor: Cursor) -> Val:
        return self._barrier(cursor.stage, 0)

    def wait_until_full(self, cursor: Cursor) -> Val:
        """Returns the stage's memory."""
        return self._wait(cursor, 0)

    def wait_until_free(self, cursor: Cursor) -> Val:
        """Returns the stage's memory. The first round need not wait."""
        return self._wait(cursor, 1)

    def free(self, stage: Val) -> None:
        """Every worker says so, once it has read all that it needs of a stage."""
        if self._is_copied and not self._frees_by_warp:
            nvvm.fence_for_copies()
        with when((nvvm.read("tid.x") % WARP).eq(0) if self._frees_by_warp else True):
            nvvm.arrive(self._barrier(stage, 1))
