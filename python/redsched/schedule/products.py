"""The schedule of a kernel with products: every tiling that fits is estimated, and the fastest is taken."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from redsched.dialect.diagnostics import refuse
from redsched.dialect.shapes.extents import round_up
from redsched.kernels.phase import Phase
from redsched.kernels.products import depth_of
from redsched.kernels.tiling import (
    LINE_BYTES,
    MOST_LINES,
    Tiling,
    has_tensor_copies,
)
from redsched.schedule.estimate import Estimate
from redsched.schedule.estimate.tilings import estimate_tiling, expected_width, has_top, most_waves, row_tiles
from redsched.schedule.options import Schedule
from redsched.target import Target

_CHOICES = {
    "rows_per_block",
    "tile",
    "unroll",
    "depth",
    "memory",
    "stages",
    "tma",
    "spread",
    "batch_invariant",
    "cluster",
}
_ROWS, _COLUMNS = (256, 192, 128, 64, 32, 16), (256, 128, 64, 32, 16)
_TOP_COLUMNS = 64  # Each score has its own code to enter a top-k, and more would overflow the instruction cache.
_MOST_STAGES = 8
_LEAST_PIECE = 1024  # columns, for which it pays to merge a piece's totals with others


def tiling_of(phase: Phase, target: Target, schedule: Schedule) -> Tiling:
    """Returns the tiling that a complete schedule stands for. Rows that stay get a second stage where there is room."""
    assert phase.products is not None
    sizes = (each or 1 for each in (schedule.rows_per_block, schedule.tile, schedule.unroll, schedule.depth))
    rows, columns, groups, step = sizes
    keeps_rows = int(schedule.memory == "shared")
    tiling = Tiling(
        phase.products, target, rows, columns, groups, step, schedule.stages or 2, keeps_rows, bool(schedule.tma)
    )
    doubled = replace(tiling, row_stages=2 * keeps_rows)
    return tiling if doubled.problem() else doubled


def most_pieces(phase: Phase, target: Target, schedule: Schedule) -> int:
    """Returns into how many pieces the work is cut at most, if rows are too few. Each keeps its totals in memory."""
    assert phase.products is not None
    if phase.rows.static:
        tiles = phase.products.batches.factor * -(-phase.products.batch_rows.factor // (schedule.rows_per_block or 1))
        return tiles * (schedule.spread or 1)
    return max(schedule.spread or 1, most_waves(phase) * target.sms)


def choose_tiling(phase: Phase, target: Target, given: Schedule) -> tuple[Schedule, Estimate]:
    """Returns the fastest schedule that keeps every choice of `given`, with its estimate."""
    if ranked := ranked_tilings(phase, target, given):
        return ranked[0]
    cause = _objection(given) or tiling_of(phase, target, [*_candidates(phase, target, given)][-1]).problem()
    raise refuse(phase.location, f"cannot honour {given}: {cause}")


def _objection(given: Schedule) -> str | None:
    """Returns why no tiling at all can keep these choices, if that is so."""
    if others := sorted(given.given().keys() - _CHOICES):
        return f"a kernel with a product has no choice '{others[0]}'"
    if given.cluster not in (None, 0, 1) or given.memory not in (None, "shared", "ring"):
        return "a kernel with a product has no cluster reduction, and its rows are in 'shared' or in the 'ring'"
    if given.batch_invariant and (given.spread or 1) > 1:
        return "the pieces of a row depend on the number of rows, so a spread is not batch-invariant"
    return None


def ranked_tilings(phase: Phase, target: Target, given: Schedule) -> list[tuple[Schedule, Estimate]]:
    """Returns the complete schedules that keep the choices of `given`, fastest first."""
    if _objection(given):
        return []
    found, is_invariant = [], bool(given.batch_invariant)
    for schedule in dict.fromkeys(_candidates(phase, target, given)):
        if not (tiling := tiling_of(phase, target, schedule)).problem():
            spreads = [given.spread] if given.spread else _spreads(phase, tiling, is_invariant)
            options = [(replace(schedule, spread=n), estimate_tiling(phase, tiling, n, is_invariant)) for n in spreads]
            found.append(min(options, key=_rank))
    return sorted(found, key=_rank)


def _rank(pair: tuple[Schedule, Estimate]) -> tuple[bool, float]:
    return pair[1].spills, pair[1].microseconds


def _candidates(phase: Phase, target: Target, given: Schedule) -> Iterator[Schedule]:
    assert phase.products is not None
    first = phase.products.first
    line = max((LINE_BYTES // node.operands[0].dtype.itemsize for node in first), default=LINE_BYTES // 2)
    whole = min(MOST_LINES, round_up(max((depth_of(node).static or line for node in first), default=line), line))
    widest = _TOP_COLUMNS if has_top(phase) else MOST_LINES
    choices: dict[str, tuple[Any, ...]] = {
        "rows_per_block": _ROWS,
        "tile": tuple(each for each in _COLUMNS if each <= widest),
        "unroll": (2, 1),
        "memory": ("shared", "ring"),
        "depth": tuple(dict.fromkeys((whole, min(whole, 2 * line), line))),
        "tma": (has_tensor_copies(target),),
    }
    fixed = given.given()
    for values in itertools.product(*([fixed[name]] if name in fixed else each for name, each in choices.items())):
        schedule = replace(given, **dict(zip(choices, values)), stages=given.stages or 2)
        tiling = tiling_of(phase, target, schedule)
        if given.stages or tiling.problem():
            yield schedule
            continue
        # Short rows are soon done, and the next ones must be there by then.
        for row_stages in dict.fromkeys((tiling.row_stages, min(1, tiling.row_stages))):
            room = target.shared_per_block - replace(tiling, row_stages=row_stages).shared_bytes
            yield replace(schedule, stages=min(_MOST_STAGES, 2 + room // (tiling.stage_bytes + 16)))


def _spreads(phase: Phase, tiling: Tiling, is_invariant: bool) -> list[int]:
    """Returns the numbers of pieces of a row that are worth weighing."""
    has_totals = phase.reductions or tiling.products.second
    if is_invariant and has_totals:
        return [1]
    most = max(1, -(-expected_width(phase) // tiling.columns) if not has_totals else phase.width // _LEAST_PIECE)
    if phase.rows.symbols:  # the kernel itself takes fewer where there are many rows
        return [min(most, most_waves(phase) * tiling.target.sms)]
    tiles = row_tiles(phase, tiling, is_invariant)
    return sorted({max(1, min(most, waves * tiling.target.sms // tiles)) for waves in range(most_waves(phase) + 1)})
