"""The schedules that are worth estimating for a phase, beside the one that the heuristics give."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from redsched.dialect.shapes.extents import ONE, round_up
from redsched.kernels.alignment import WIDEST_ACCESS, Alignment
from redsched.kernels.phase import Phase
from redsched.schedule.classes import power_of_two
from redsched.schedule.estimate.geometry import typical_rows
from redsched.schedule.heuristics.outer import transposed_columns
from redsched.schedule.options import Schedule
from redsched.target import MAX_GRID, WARP, Target

_BLOCKS = (128, 256, 512)
_MOST_TILES_IN_REGISTERS = 32


def candidates(phase: Phase, target: Target, first: Schedule) -> Iterator[Schedule]:
    """Yields schedules with every choice made, but for `unroll` where the row is unrolled whole.

    `first` is the heuristics' schedule, whose vector is the widest that suits the accesses along its own axis.
    """
    if phase.partials:
        yield from _with_partials(phase, target, first)
        return
    if first.along != "rows":
        yield from _along_columns(phase, target, first)
    # Vectors across rows also suit a phase whose loads are all small, and shared by the rows or by the columns.
    is_expansion = not any(access.by_row and access.column_part for access in phase.loads)
    if (first.along == "rows" or is_expansion or (first.vector or 1) == 1) and not phase.groups and phase.rows != ONE:
        yield from _along_rows(phase, target)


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
    run, is_reread = transposed_columns(phase), any(len(phase.sweeps_reading(access)) > 1 for access in moving)
    for vector, block in itertools.product(vectors[:2], _BLOCKS):
        tiles_across = math.ceil(typical_rows(phase) / vector)
        for across in (
            size for size in (2, 4, 8, 16, 32, 64, 128, 256) if size <= min(block, power_of_two(tiles_across))
        ):
            if (down := block // across) > power_of_two(phase.width):
                continue
            steps = math.ceil(phase.width / down)
            for cluster, spread in _sharings(phase, target, math.ceil(tiles_across / across), steps):
                tiles = round_up(math.ceil(steps / (max(1, cluster) * spread)), run)
                ways: list[tuple[str, int | None]] = [
                    ("streamed", n) for n in sorted({round_up(min(tiles, n), run) for n in (2, 4, 8)})
                ]
                ways += [("registers", None)] * (is_reread and tiles <= _MOST_TILES_IN_REGISTERS)
                for memory, unroll in ways:
                    yield Schedule(
                        along="rows",
                        cluster=cluster,
                        spread=spread,
                        threads=down,
                        vector=vector,
                        rows_per_block=across,
                        memory=memory,
                        unroll=unroll,
                    )


def _thread_counts(vectors: int, least: int) -> list[int]:
    """Returns powers of two, and the whole warps that share so many vectors with few left idle."""
    counts = {min(size, power_of_two(vectors)) for size in (*_BLOCKS, 1024)}
    for tiles in (1, 2, 3, 4, 8):
        wanted = math.ceil(vectors / tiles)
        counts.add(round_up(wanted, WARP) if wanted > WARP else power_of_two(wanted))
    return sorted(count for count in counts if least <= count <= 1024)


def _least_threads(phase: Phase, vector: int) -> int:
    return max((node.detail[1] // vector for node in phase.groups), default=1)


def _along_columns(phase: Phase, target: Target, first: Schedule) -> Iterator[Schedule]:
    """A grid barrier is among the choices only if the heuristics chose one: the estimate knows few such kernels."""
    vector, may_spread = first.vector or 1, (first.spread or 1) > 1 or not phase.reductions
    alignment = Alignment.choose(phase, vector, "columns", False)
    copies = [access for access in phase.matrices if not access.is_gathered]
    may_copy = target.is_hopper_or_later and copies and all(alignment.granule(a) == WIDEST_ACCESS for a in copies)
    is_reread = any(len(phase.sweeps_reading(access)) > 1 for access in phase.row_loads)
    for cluster, spread in _sharings(phase, target, typical_rows(phase), math.ceil(alignment.vectors / _BLOCKS[0])):
        if spread > 1 and not may_spread:
            continue
        share = math.ceil(alignment.vectors / (max(1, cluster) * spread))
        for threads in _thread_counts(share, _least_threads(phase, vector)):
            tiles, is_shared = math.ceil(share / threads), bool(cluster) or spread > 1
            ways: list[tuple[str, int | None, int | None]] = [("registers", None, None)] * (tiles <= 16)
            if tiles > 2 or is_reread:
                ways += [("streamed", unroll, None) for unroll in sorted({min(tiles, 2), min(tiles, 4)})]
            if may_copy and threads >= _BLOCKS[0] and tiles > 2:
                ways += [("ring", 2, 3), ("ring", min(tiles, 4), 3)] * (tiles > 4)
                ways += [("shared", 2, 1), ("shared", min(tiles, 4), 1)] * is_reread
            for memory, unroll, stages in ways if threads >= WARP or not is_shared else ():
                yield Schedule(
                    along="columns",
                    cluster=cluster,
                    spread=spread,
                    threads=threads,
                    vector=vector,
                    rows_per_block=1 if is_shared or stages else max(1, _BLOCKS[0] // threads),
                    memory=memory,
                    unroll=unroll,
                    stages=stages,
                )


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
            may_copy = target.is_hopper_or_later and phase.matrices and threads >= WARP and first.memory == "shared"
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
