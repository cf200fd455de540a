"""Schedules of phases that search histograms. They sweep each row many times, and are bound by instructions."""

from __future__ import annotations

import math

from redsched.dialect.ops.selection import HISTOGRAM_BYTES, TOTALS_BYTES
from redsched.schedule.classes import power_of_two
from redsched.schedule.heuristics.inner import PORTABLE_CLUSTER, SMALL_SLAB_BYTES, InnerChooser
from redsched.target import MAX_THREADS, WARP

BLOCK_THREADS, VECTORS_PER_THREAD, UNROLL = 256, 4, 2
_ON_CHIP = ("shared", "cached")
SPARE_ROOM = 8 * 1024  # for the exchanges of the other reductions, and for rounding a slab up


class SearchChooser(InnerChooser):
    def _blocks(self) -> tuple[int, int]:
        """The fewest blocks of which two fit on an SM, so that one works while the other waits. Few rows get more."""
        given = self.given
        if given.cooperative or (given.spread or 1) > 1 or (given.rows_per_block or 1) > 1:
            raise self._refuse("a histogram takes one row a block, and cannot cross the grid")
        sizes = [1 << bit for bit in range(self.target.max_cluster.bit_length())]
        room = self.target.shared_per_block
        fitting = [size for size in sizes if size <= PORTABLE_CLUSTER and 2 * self._bytes(size) <= room]
        fitting += [size for size in sizes if self._bytes(size) <= room]
        wide = min(self.target.sms // self.rows, self.row_bytes // (4 * SMALL_SLAB_BYTES))
        self._cluster, _ = self._share(max([*fitting, sizes[-1]][0], power_of_two(wide + 1) // 2), 1)
        if self._cluster > 1:
            self.reasons.append(f"a row of {self.row_bytes} bytes is cut into slabs for a cluster")
        return self._cluster, 1

    def _search_bytes(self, blocks: int) -> int:
        return (
            max(len(sweep.searches) for sweep in self.phase.sweeps) * HISTOGRAM_BYTES + 2 * (1 + blocks) * TOTALS_BYTES
        )

    def _bytes(self, blocks: int) -> int:
        return math.ceil(self.row_bytes / blocks) + self._search_bytes(blocks) + SPARE_ROOM

    def _fits_shared(self, slab_bytes: int) -> bool:
        return super()._fits_shared(slab_bytes + self._search_bytes(self._cluster))

    def _memory(self, slab_bytes: int) -> str:
        """A row in registers would have every sweep unrolled, and keep all that they compute."""
        has_lengths = any(mask.condition.by_row for mask in self.phase.masks.values())  # bulk copies skip nothing
        if has_lengths and not self.given.wants_copies and self._fits_shared(slab_bytes):
            return self.given.memory or "cached"
        return self.given.memory or self._memory_for_long_rows(slab_bytes)

    def _threads(self, share: int, memory: str) -> int:
        """The blocks that fit in an SM's shared memory share about as many threads as one block may have."""
        blocks = self.target.shared_per_block // self._bytes(self._cluster) if memory in _ON_CHIP else 2
        is_one_wave = self.rows * self._cluster <= 2 * self.target.sms
        most = MAX_THREADS if blocks < 2 else MAX_THREADS // 2 if blocks == 2 or is_one_wave else BLOCK_THREADS
        wanted = max(BLOCK_THREADS, power_of_two(math.ceil(share / VECTORS_PER_THREAD)))
        return max(WARP, min(most, wanted, power_of_two(share)))

    def _unroll(self, memory: str, per_thread: int, most: int) -> int:
        return super()._unroll(memory, per_thread, UNROLL if memory in _ON_CHIP else most)

    def _rows_per_block(self, threads: int, blocks: int, memory: str) -> int:
        return 1
