"""Schedules whose vectors follow the kept axes, as in a sum over the first axis of a matrix."""

from __future__ import annotations

import math

from redsched.dialect.reductions import M2
from redsched.dialect.shapes.extents import ONE, round_up
from redsched.kernels.access import WIDEST_ACCESS
from redsched.kernels.alignment import Alignment
from redsched.kernels.phase import Phase
from redsched.plan import PORTABLE_CLUSTER
from redsched.schedule.classes import power_of_two
from redsched.schedule.heuristics.chooser import COOPERATIVE_BLOCKS_PER_SM, RUNS, Chooser
from redsched.schedule.options import Schedule, triple
from redsched.target import MAX_GRID, MAX_THREADS, WARP

LINE_BYTES = 128  # what the threads along x take of one reduced index, at the least
BLOCK_THREADS = 256
BLOCKS_PER_SM = 2  # more would only add exchanges
STATE_WORDS, NARROW_STATE_WORDS = 12, 24  # the most accumulators that a thread keeps in one sweep
LOADS_IN_FLIGHT = 8
MANY_ARRAYS = 3  # of partials. With more, so many loads and their addresses would spill.
HELD_BYTES = 128  # of its rows, that a thread keeps in registers
MOST_HELD = 32  # vectors
SCAN_RUN = 8
GRID_FROM = 64  # vectors for each thread of the largest cluster, from which a grid barrier pays


def transposed_columns(phase: Phase) -> int:
    """The consecutive columns that a thread should take, for the sake of accesses that are contiguous along them."""
    alignment = Alignment(phase, 1, "rows")
    runs = [
        (access, run)
        for access in phase.accesses
        for run in RUNS
        if run * max(2, access.buffer.dtype.itemsize) <= WIDEST_ACCESS
    ]
    return max((run for access, run in runs if alignment.is_transposed(access, run)), default=1)


class OuterChooser(Chooser):
    def _choose(self) -> Schedule:
        phase, given = self.phase, self.given
        self.loads = [access for access in phase.loads if access.by_row and access.column_part]
        vector = given.vector or self._vector()
        vector_bytes = vector * max(2, sum(access.buffer.dtype.itemsize for access in self.loads))
        held = max(1, min(MOST_HELD, HELD_BYTES // vector_bytes))
        row_vectors = math.ceil(self.expected_rows / vector)

        # Threads along x cover a line. The rest of the block goes down the reduced axes, if they are long enough.
        narrowest = min((access.buffer.dtype.itemsize for access in self.loads), default=4)
        line = min(WARP * (1 + self._is_reread), LINE_BYTES // (vector * narrowest), power_of_two(row_vectors)) or 1
        # Longer runs suit DRAM better, while there are rows enough to fill the GPU.
        while not self._is_reread and line < WARP and row_vectors * PORTABLE_CLUSTER >= 1.8 * line * self.target.sms:
            line *= 2
        if self._is_reread and vector > 1 and phase.width * line > held * BLOCK_THREADS * PORTABLE_CLUSTER:
            line = max(1, line // 2)  # half a line, so that the rows stay on chip
        turned = transposed_columns(phase)
        if turned > 1:  # the rest of a warp goes down the columns, and takes whole sectors of those
            line = min(line, WARP // 4)
        is_crowded = turned > 1 and len(self.loads) > MANY_ARRAYS and not phase.reductions  # more blocks then fit
        block, across = BLOCK_THREADS // (1 + is_crowded), given.rows_per_block or line
        down = min(max(1, block // across), power_of_two(math.ceil(phase.width / min(held, LOADS_IN_FLIGHT))))
        down = math.prod(triple(given.threads or down))
        across = given.rows_per_block or min(max(line, block // down), power_of_two(row_vectors), MAX_THREADS // down)
        self.reasons.append("the kept axes are the contiguous ones, so vectors and warps lie across rows")

        groups, steps = math.ceil(row_vectors / across), math.ceil(phase.width / down)
        cluster, spread = self._blocks(groups, steps, held, vector_bytes >= WIDEST_ACCESS)
        per_thread = math.ceil(math.ceil(phase.width / down) / (cluster * spread))
        # The threads of a scan meet once for each run.
        wanted = turned if turned > 1 or not phase.scans else min(SCAN_RUN, power_of_two(per_thread + 1) // 2)
        run = given.run or (wanted if (given.unroll or wanted) % wanted == 0 else 1)
        per_thread = math.ceil(math.ceil(phase.width / (down * run)) / (cluster * spread)) * run
        resident = across * down * (COOPERATIVE_BLOCKS_PER_SM if spread > 1 and phase.reductions else 1)
        # In a scan, each thread leaves a total in shared memory for every run that it takes at once.
        scanned = across * down * sum(power_of_two(vector * size) for size in self._scan_bytes) * (down > 1)
        most_at_once = max(1, self.target.shared_per_block // 2 // scanned) * run if scanned else per_thread + MOST_HELD
        may_keep = self._is_reread and per_thread <= min(held, most_at_once) and not (given.memory or given.unroll)
        keep = given.memory == "registers" or may_keep
        memory = "registers" if keep and self._fits_registers(per_thread, vector_bytes, resident) else "streamed"
        memory = "cached" if given.memory == "cached" else memory
        self._explain_memory(memory)
        loads = LOADS_IN_FLIGHT * max(1, min(2 if vector > 1 else 4, WIDEST_ACCESS // vector_bytes))
        if any(node.detail is M2 for node in phase.reductions) and vector > 1:
            loads = LOADS_IN_FLIGHT  # a variance needs the registers
        if phase.sums_partials and len(self.loads) > MANY_ARRAYS:
            loads //= 2
        return Schedule(
            along="rows",
            cluster=cluster if cluster > 1 else 0,
            spread=spread if spread > 1 else None,
            threads=down,
            vector=vector,
            rows_per_block=across,
            memory=memory,
            unroll=self._unroll(memory, per_thread, round_up(min(loads, most_at_once), run)),
            run=run if wanted > 1 else None,
        )

    @property
    def _scan_bytes(self) -> list[int]:
        """The size of one row's running total, for each scan."""
        prefixes = [node for sweep in self.phase.sweeps for node in sweep.prefixes]
        return [len(node.operands) * node.dtype.itemsize for node in prefixes]

    def _vector(self) -> int:
        phase = self.phase
        unit = [a for a in self.loads if any(d.source.op == "row" and weight == ONE for d, weight in a.offset)]
        states = [sum(each.itemsize for each in phase.accumulator_types(sweep)) for sweep in phase.sweeps]
        vector = WIDEST_ACCESS // max((access.buffer.dtype.itemsize for access in unit), default=WIDEST_ACCESS)
        has_lagging_centre = phase.has_narrow_rows and any(node.detail is M2 for node in phase.reductions)
        words = NARROW_STATE_WORDS if has_lagging_centre else STATE_WORDS
        while vector > 1 and (
            phase.function.divisor(phase.rows) % vector
            or vector * max([*states, *self._scan_bytes], default=0) > 4 * words
            or any(Alignment(phase, vector, "rows").pattern(access) != "run" for access in unit)
        ):
            vector //= 2
        return vector

    def _blocks(self, groups: int, steps: int, held: int, is_wide: bool) -> tuple[int, int]:
        """The blocks that share rows, where `groups` blocks cover the rows once, and each thread has `steps` to do."""
        if not self.phase.reductions and not (self.given.cluster or self.given.spread):
            return 1, min(MAX_GRID[1], math.ceil(steps / LOADS_IN_FLIGHT))
        sms, limit = self.target.sms, self.target.max_cluster
        per_sm = 1 if self._is_light and is_wide else BLOCKS_PER_SM
        cluster = max(1, min(round(per_sm * sms / groups), steps // LOADS_IN_FLIGHT))
        if self._is_reread:  # on chip if it fits, and else in so few rows at once that the L2 cache keeps them
            cluster = max(cluster, min(limit, power_of_two(math.ceil(steps / held))))
        pays = groups * limit < sms and steps >= limit * GRID_FROM
        spread = COOPERATIVE_BLOCKS_PER_SM * sms // groups if pays or self.given.cooperative else 1
        cluster, spread = self._share(cluster, min(spread, steps))
        if cluster * spread > 1:
            self.reasons.append(f"{cluster * spread} blocks share each row, to fill the GPU or to keep the row on chip")
        return cluster, spread
