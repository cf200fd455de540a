"""Schedules for phases that reduce along rows and down columns at once, and for the sum of their partials."""

from __future__ import annotations

import math
from dataclasses import replace

from redsched.schedule.alignment import Alignment
from redsched.schedule.heuristics.chooser import KIB
from redsched.schedule.heuristics.classes import power_of_two
from redsched.schedule.heuristics.inner import InnerChooser
from redsched.schedule.options import Schedule, triple
from redsched.schedule.phases import Phase
from redsched.schedule.storage import WARP, round_up
from redsched.schedule.target import MAX_THREADS, Target

LARGEST_BLOCK = 512  # which leaves each thread 128 registers
PARTIAL_WORDS = 32  # what a thread would like to keep
MOST_PARTIAL_WORDS = 48
MOST_STAGES, BYTES_IN_FLIGHT = 4, 72 * KIB
SHIFTED_ROW = 192  # a longer one that is misaligned gets a block of its own, so that its vectors can be shifted
NARROW_ROW, NARROW_BLOCK_THREADS, NARROW_STAGES = 1024, 128, 2


def partials_fit(words: int, target: Target) -> bool:
    """Whether one cluster has the registers for so many 32-bit column accumulators."""
    return words <= target.max_cluster * LARGEST_BLOCK * PARTIAL_WORDS


class InnerOuterChooser(InnerChooser):
    """Each thread owns a few vectors of columns for the whole kernel. Rows come to it through shared memory."""

    def _choose(self) -> Schedule:
        given, phase = self.given, self.phase
        rows_share_block = (given.rows_per_block or 1 + (phase.width <= SHIFTED_ROW)) > 1
        shifts = period(phase, replace(given, vector=self.vector, rows_per_block=1 + rows_share_block))
        vectors = Alignment.choose(phase, self.vector, "columns", bool(given.batch_invariant), shifts).vectors
        if given.memory in ("ring", "streamed") or given.spread or given.along == "rows":
            raise self._refuse("column partials need the row in registers or 'shared', within one block or cluster")
        words = self.vector * sum(max(1, store.value.dtype.itemsize // 4) for store in phase.partials)
        per_thread = max(1, min(2, PARTIAL_WORDS // words))
        # Few large blocks leave few partials to sum, and clusters of 2, 4 or 8 strand the fewest SMs.
        cluster = power_of_two(math.ceil(vectors / (LARGEST_BLOCK * per_thread)))
        is_narrow = phase.width <= NARROW_ROW
        if is_narrow and 3 * words <= MOST_PARTIAL_WORDS and 2 * WARP < vectors <= 3 * WARP:
            per_thread = 3  # one warp, and so no barrier
        usable = self.target.max_cluster if self.target.is_hopper_or_later else 1
        cluster = min(cluster, usable) if given.cluster is None else triple(given.cluster or 1)[0]

        wanted = math.ceil(vectors / (cluster * per_thread))
        least = max((node.detail[1] // self.vector for node in phase.groups), default=1)
        wanted = round_up(wanted, WARP) if wanted > WARP else max(least, power_of_two(wanted))
        threads = math.prod(
            triple(given.threads or min(wanted, LARGEST_BLOCK, MAX_THREADS // (given.rows_per_block or 1)))
        )
        rows = given.rows_per_block or (max(1, NARROW_BLOCK_THREADS // threads) if is_narrow and shifts == 1 else 1)
        rows = min(rows, 64) if isinstance(given.threads, tuple) else rows
        shifts = period(phase, replace(given, vector=self.vector, rows_per_block=rows))
        vectors = Alignment.choose(phase, self.vector, "columns", bool(given.batch_invariant), shifts).vectors
        per_thread = math.ceil(math.ceil(vectors / threads) / cluster)

        slab = threads * per_thread * self.vector_bytes * (1 if given.rows_per_block else rows)
        self.cooperative = False
        stages = given.stages or (NARROW_STAGES if is_narrow else max(2, min(MOST_STAGES, BYTES_IN_FLIGHT // slab)))
        while not given.stages and stages > 1 and not self._fits_shared(stages * slab):
            stages -= 1
        memory = given.memory or ("shared" if self._may_copy() and threads >= WARP else "registers")
        memory = "shared" if self._wants_copies else memory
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


def period(phase: Phase, schedule: Schedule) -> int:
    """What the number of resident clusters must be a multiple of, for each to meet rows of one alignment."""
    if not phase.partials or schedule.cooperative or (schedule.rows_per_block or 1) > 1:
        return 1
    vector = schedule.vector or 1
    return vector if Alignment.choose(phase, vector, "columns", bool(schedule.batch_invariant), vector).leader else 1


def resident_clusters(phase: Phase, schedule: Schedule, target: Target) -> int:
    """The most clusters that are worth having resident. The launch lowers it to what really fits."""
    cluster, rows = schedule.cluster_shape or (1, 1, 1), schedule.rows_per_block or 1
    row_bytes = phase.width * sum(access.buffer.dtype.itemsize for access in phase.matrices)
    shared = row_bytes // cluster[0] * rows * (schedule.stages or 0) + 2048
    threads = math.prod(triple(schedule.threads or 1)) * rows
    per_sm = max(1, min(target.shared_per_block // shared, target.threads_per_sm // 2 // threads, 16))
    count, unit = max(1, target.sms * per_sm // math.prod(cluster)), period(phase, schedule)
    return count if unit == 1 else round_up(max(count, unit * unit), unit)  # room for several waves


def ending_schedule(main: Schedule) -> Schedule:
    """What the sum of the partials must keep to, if it is to run in the same kernel."""
    if not main.cooperative:
        return Schedule()
    block = math.prod(triple(main.threads or 1)) * (main.rows_per_block or 1)
    across = math.gcd(block, 8)
    return Schedule(along="rows", cluster=0, spread=1, rows_per_block=across, threads=block // across)
