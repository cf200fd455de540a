"""Batch-invariant schedules: the order in which a row is summed follows from its width and the function's types alone.

Where the row stays may still follow the layout, since every memory takes the same tiles in the same turns.
"""

from __future__ import annotations

import math

from redsched.kernels.access import WIDEST_ACCESS
from redsched.schedule.classes import power_of_two
from redsched.schedule.heuristics.inner import RING_STAGES, InnerChooser
from redsched.schedule.options import Schedule, triple
from redsched.target import WARP

THREADS, TURN, TURNS = 256, 4, 2  # a block, the vectors of a thread's turn, and the turns from which a cluster pays


class InvariantChooser(InnerChooser):
    def _vector(self) -> int:
        function = self.phase.function
        sizes = [buffer.dtype.itemsize for buffer in function.inputs if buffer.shape and buffer.dtype.is_float]
        return self._within_groups(WIDEST_ACCESS // max(2, min(sizes, default=4)))

    def _choose(self) -> Schedule:
        given, vectors = self.given, self.alignment.vectors
        cluster, spread = self._share(power_of_two(math.ceil(vectors / (THREADS * TURN * TURNS))), 1)
        least = max((node.detail[1] // self.vector for node in self.phase.groups), default=min(WARP // 8, vectors))
        wanted = power_of_two(max(least, math.ceil(vectors / (cluster * spread * TURN))))
        threads = math.prod(triple(given.threads or min(THREADS, wanted)))
        per_thread = math.ceil(math.ceil(vectors / threads) / (cluster * spread))
        self.cooperative, turn_bytes = spread > 1, threads * self.vector_bytes
        is_short = per_thread <= TURN and not (self.given.wants_copies or given.unroll)
        memory = given.memory or ("registers" if is_short else self._memory_for_long_rows(per_thread * turn_bytes))
        unroll = given.unroll or self._unroll(memory, per_thread, TURN)
        if memory == "ring" and not (self.given.wants_copies or self._fits_shared(RING_STAGES * unroll * turn_bytes)):
            memory = "streamed"
        self.reasons.append("it is batch-invariant, so the threads and their turns follow from the width alone")
        self._explain_memory(memory)
        return Schedule(
            cluster=cluster if cluster > 1 else 0,
            spread=spread if spread > 1 else None,
            threads=threads,
            vector=self.vector,
            rows_per_block=self._rows_per_block(threads, cluster * spread, memory),
            stages={"shared": 1, "ring": self._ring_stages(threads, per_thread, unroll)}.get(memory),
            memory=memory,
            unroll=self._unroll(memory, per_thread, unroll),
        )
