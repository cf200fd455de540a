"""The schedules that are worth estimating for a phase, beside the one that the heuristics give."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from redsched.dialect.ops.loops import MEMORIES
from redsched.dialect.shapes.extents import ONE, round_up
from redsched.kernels.access import WIDEST_ACCESS
from redsched.kernels.alignment import Alignment
from redsched.kernels.phase import Phase
from redsched.schedule.classes import power_of_two
from redsched.schedule.estimate.geometry import typical_rows
from redsched.schedule.heuristics.chooser import cached_stages
from redsched.schedule.heuristics.inner import GRID_SLAB_BYTES, InnerChooser, most_unrolled_from_shared
from redsched.schedule.heuristics.outer import SCAN_RUN, transposed_columns
from redsched.schedule.heuristics.placement import memory_problem
from redsched.schedule.options import Schedule, triple
from redsched.target import MAX_GRID, WARP, Target

_BLOCKS = (128, 256, 512)
_ACROSS = (2, 4, 8, 16, 32, 64, 128, 256)
_EXCHANGE_ROOM = 20 * 1024  # of shared memory, that a cached row leaves for slots
_MOST_TILES_IN_REGISTERS = 32


def candidates(phase: Phase, target: Target, first: Schedule) -> Iterator[Schedule]:
    """Yields schedules with every choice made, but for `unroll` where the row is unrolled whole.

    `first` is the heuristics' schedule, whose vector is the widest that suits the accesses along its own axis.
    """
    asked = [Schedule(memory=memory) for memory in MEMORIES]
    possible = {each.memory for each in asked if not memory_problem(phase, each, each)}
    if phase.partials:  # their rows are in registers wherever that can be
        possible.add("registers")
    return (each for each in _candidates(phase, target, first) if each.memory in possible)


def _candidates(phase: Phase, target: Target, first: Schedule) -> Iterator[Schedule]:
    if phase.partials:
        yield from _with_partials(phase, target, first)
        return
    large = [access for access in phase.accesses if access.by_row and access.column_part]
    contiguous = {digit.source.op for access in large for digit, weight in access.offset if weight == ONE}
    if first.along != "rows":
        yield from _along_columns(phase, target, first.vector or 1)
    elif "column" in contiguous:
        yield from _along_columns(phase, target, InnerChooser(phase, target, Schedule()).vector)
    # Vectors across rows also suit a phase whose loads are all small, and shared by the rows or by the columns.
    is_expansion = not any(access.by_row and access.column_part for access in phase.loads)
    suits_rows = first.along == "rows" or "row" in contiguous or is_expansion or (first.vector or 1) == 1
    if suits_rows and not phase.groups and phase.rows != ONE:
        yield from _along_rows(phase, target)


def _cached(phase: Phase, target: Target, streamed: Schedule) -> Iterator[Schedule]:
    """Yields the same with as much of the row in shared memory as leaves room for one block on an SM, or for two."""
    block = math.prod(triple(streamed.threads or 1)) * (streamed.rows_per_block or 1)
    rooms = [target.shared_per_block // count - _EXCHANGE_ROOM for count in ((1, 2) if block > 256 else (2,))]
    for stages in {cached_stages(phase, streamed, room) for room in rooms}:
        yield replace(streamed, memory="cached", stages=stages)


def _sharings(phase: Phase, target: Target, row_blocks: int, steps: int) -> list[tuple[int, int]]:
    """Returns pairs of a cluster and a spread, for rows that give each thread `steps` tiles if they are not shared."""
    if not phase.reductions:
        return [(0, spread) for spread in {min(MAX_GRID[1], math.ceil(steps / tiles)) for tiles in (4, 8, 32)}]
    largest = min(target.max_cluster if target.is_hopper_or_later else 1, steps)
    clusters = [(size, 1) for size in (0, 2, 4, 8, 16) if size <= largest]
    spreads = {count * target.sms // row_blocks for count in (1, 2)}
    return clusters + [(0, spread) for spread in sorted(spreads) if target.max_cluster // 2 < spread <= steps]


def _along_rows(phase: Phase, target: Target) -> Iterator[Schedule]:
    moving = [access for access in phase.accesses if access.by_row and access.column_part]
    unit = [a for a in moving if any(digit.source.op == "row" and weight == ONE for digit, weight in a.offset)]
    widest = WIDEST_ACCESS // max(2, min((access.buffer.dtype.itemsize for access in unit), default=4))
    vectors = [
        vector
        for vector in (8, 4, 2, 1)
        if vector <= widest and phase.function.divisor(phase.rows) % vector == 0
        if vector == 1 or all(Alignment(phase, vector, "rows").pattern(access) != "scattered" for access in unit)
    ]
    turned = transposed_columns(phase)
    for vector, block in itertools.product(vectors[: 3 if phase.scans else 2], _BLOCKS):
        tiles_across = math.ceil(typical_rows(phase) / vector)
        for across in (size for size in _ACROSS if size <= min(block, power_of_two(tiles_across))):
            down = block // across
            run = turned if turned > 1 or not phase.scans or down == 1 else SCAN_RUN
            if down * run > max(run, power_of_two(phase.width)):
                continue
            steps = math.ceil(phase.width / (down * run))
            for cluster, spread in _sharings(phase, target, math.ceil(tiles_across / across), steps * run):
                blocks = max(1, cluster) * spread
                tiles, is_reread = math.ceil(steps / blocks) * run, bool(phase.reread_loads(blocks > 1))
                shape = Schedule(
                    along="rows",
                    cluster=cluster,
                    spread=spread,
                    threads=down,
                    vector=vector,
                    rows_per_block=across,
                    run=run,
                )
                if is_reread and tiles <= _MOST_TILES_IN_REGISTERS:
                    yield replace(shape, memory="registers")
                depths = (4, 8) if vector == widest else (8, 16, 32) if vector == 1 else (4, 8, 16)
                for unroll in sorted({round_up(min(tiles, depth), run) for depth in depths}):
                    yield (streamed := replace(shape, memory="streamed", unroll=unroll))
                    if is_reread and tiles > unroll:
                        yield from _cached(phase, target, streamed)


def _thread_counts(vectors: int, least: int) -> list[int]:
    """Returns powers of two, and the whole warps that share so many vectors with few left idle."""
    counts = {min(size, power_of_two(vectors)) for size in (*_BLOCKS, 1024)}
    for tiles in (1, 2, 3, 4, 8):
        wanted = math.ceil(vectors / tiles)
        counts.add(round_up(wanted, WARP) if wanted > WARP else power_of_two(wanted))
    return sorted(count for count in counts if least <= count <= 1024)


def _least_threads(phase: Phase, vector: int) -> int:
    return max((node.detail[1] // vector for node in phase.groups), default=1)


def _along_columns(phase: Phase, target: Target, widest: int) -> Iterator[Schedule]:
    """Beside narrow operands, the widest vector makes a thread store 32 bytes. Each half then fills no sector."""
    stored = max((store.access.buffer.dtype.itemsize for store in phase.stores if store.every == 1), default=0)
    is_split = widest * stored > WIDEST_ACCESS and not phase.groups
    for vector in (widest, widest // 2) if is_split else (widest,):
        yield from _with_vector(phase, target, vector)


def _with_vector(phase: Phase, target: Target, vector: int) -> Iterator[Schedule]:
    alignment = Alignment.choose(phase, vector, "columns", False)
    copies = [access for access in phase.matrices if not access.is_gathered]
    may_copy = target.is_hopper_or_later and any(alignment.granule(each) == WIDEST_ACCESS for each in copies)
    most_in_shared = most_unrolled_from_shared(phase)
    if most_in_shared < 4 and alignment.is_ragged and may_copy:  # the estimate sees half of the registers that it takes
        return
    # A row that a cluster can hold needs no cooperative launch.
    row_bytes = phase.width * sum(access.buffer.dtype.itemsize for access in phase.row_loads)
    may_spread = not phase.reductions or row_bytes > target.max_cluster * GRID_SLAB_BYTES
    for cluster, spread in _sharings(phase, target, typical_rows(phase), math.ceil(alignment.vectors / _BLOCKS[0])):
        if spread > 1 and not may_spread:
            continue
        share, is_shared = math.ceil(alignment.vectors / (max(1, cluster) * spread)), bool(cluster) or spread > 1
        is_reread = bool(phase.reread_loads(is_shared))
        for threads in _thread_counts(share, max(_least_threads(phase, vector), WARP if is_shared else 1)):
            tiles, rows = math.ceil(share / threads), 1 if is_shared else max(1, _BLOCKS[0] // threads)
            shape = Schedule(
                along="columns", cluster=cluster, spread=spread, threads=threads, vector=vector, rows_per_block=rows
            )
            if tiles <= 16:
                yield replace(shape, memory="registers")
            if tiles > 2 or is_reread:
                for unroll in sorted({min(tiles, 2), min(tiles, 4)}):
                    yield replace(shape, memory="streamed", unroll=unroll)
            if is_reread and tiles > 4:
                yield from _cached(phase, target, replace(shape, unroll=4))
            if may_copy and threads >= _BLOCKS[0] and tiles > 2:
                for unroll in (2, min(tiles, 4)):
                    if tiles > 4 and not phase.scans_backwards:
                        yield replace(shape, memory="ring", unroll=unroll, stages=3)
                    if is_reread:
                        yield replace(shape, memory="shared", unroll=min(unroll, most_in_shared), stages=1)


def _with_partials(phase: Phase, target: Target, first: Schedule) -> Iterator[Schedule]:
    widest = first.vector or 1
    if phase.widths.divisor % widest or phase.groups:  # the heuristics know what rows that need shifting cost
        return
    clusters = [size for size in (0, 2, 4, 8) if size <= (target.max_cluster if target.is_hopper_or_later else 1)]
    for vector, cluster in itertools.product({widest, max(widest // 2, min(widest, 4))}, clusters):
        share = math.ceil(phase.width / (vector * max(1, cluster)))
        for threads in _thread_counts(share, _BLOCKS[0] if cluster else 1):
            if share > 4 * threads:
                continue
            rows = 1 if phase.row_groups != ONE else max(1, _BLOCKS[0] // threads)
            may_copy = target.is_hopper_or_later and phase.matrices and threads >= WARP
            for stages in (None, 2, 3) if may_copy else (None,):
                yield Schedule(
                    along="columns",
                    cluster=cluster,
                    threads=threads,
                    vector=vector,
                    rows_per_block=rows,
                    memory="shared" if stages else "registers",
                    stages=stages,
                )
