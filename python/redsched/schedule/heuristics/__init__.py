"""Completing a schedule from a phase's shape and a description of the target."""

from __future__ import annotations

import math
from dataclasses import replace

from redsched.dialect.shapes.extents import ONE
from redsched.kernels.phase import Phase
from redsched.schedule.classes import power_of_two
from redsched.schedule.heuristics.inner import BLOCK_THREADS, InnerChooser
from redsched.schedule.heuristics.inner_outer import InnerOuterChooser
from redsched.schedule.heuristics.invariant import InvariantChooser
from redsched.schedule.heuristics.outer import OuterChooser, transposed_columns
from redsched.schedule.heuristics.searches import SearchChooser
from redsched.schedule.options import Schedule
from redsched.target import MAX_GRID, MAX_THREADS, WARP, Target


def complete(phase: Phase, target: Target, given: Schedule, is_users: bool = True) -> tuple[Schedule, str]:
    """A schedule that keeps every choice of `given`, and the reasons for the rest."""
    if phase.partials:
        return InnerOuterChooser(phase, target, given).complete(is_users)
    if phase.searches:
        return SearchChooser(phase, target, given).complete(is_users)
    along = given.along or ("rows" if (given.run or 1) > 1 else None) or _contiguous_role(phase, given)
    if any(node.by_column for node in phase.ranges) and not given.given() and not phase.scans:
        return _for_ranges(phase, target, along)
    if given.batch_invariant and along == "columns" and phase.reductions:
        return InvariantChooser(phase, target, given).complete(is_users)
    return (InnerChooser if along == "columns" else OuterChooser)(phase, target, given).complete(is_users)


def _for_ranges(phase: Phase, target: Target, along: str) -> tuple[Schedule, str]:
    """A thread walks one range after another, so each gets one vector if it can. Its loop has the loads in flight."""
    chooser = InnerChooser if along == "columns" else OuterChooser
    usual, why = chooser(phase, target, Schedule(along=along)).complete(is_users=False)
    vectors = math.ceil(phase.width / ((usual.vector or 1) if along == "columns" else 1))
    if along == "rows" and (not phase.reductions or vectors > WARP):
        return usual, why
    most = MAX_THREADS // 2 if phase.reductions else BLOCK_THREADS
    threads = max(min(most, power_of_two(vectors)), WARP if phase.groups else 1)
    spread = 1 if phase.reductions else min(MAX_GRID[1], math.ceil(vectors / threads))
    wanted = Schedule(along=along, vector=usual.vector, threads=threads, unroll=1, memory="streamed", cluster=0)
    rows = max(1, (BLOCK_THREADS if along == "columns" else 2 * BLOCK_THREADS) // threads)
    wanted = replace(wanted, rows_per_block=rows, spread=spread if spread > 1 else None)
    if vectors > 4 * threads * spread:
        return usual, why
    return chooser(phase, target, wanted).complete(is_users=False)[0], "each thread walks the ranges of one vector"


def _contiguous_role(phase: Phase, given: Schedule) -> str:
    """Whether more of the bytes that the phase moves are consecutive along its columns, or along its rows."""
    wants_copies = given.wants_copies or (given.stages and given.memory != "cached")
    if phase.groups or given.batch_invariant or (wants_copies and phase.matrices):
        return "columns"
    votes = {"row": 0.0, "column": 0.0}
    # A scattered load wastes a whole sector, where the L2 cache can join scattered stores.
    for weight, accesses in ((1.0, phase.loads), (0.9, [store.access for store in phase.stores])):
        for access in (each for each in accesses if each.by_row and each.column_part):
            for digit, stride in access.offset:
                if stride == ONE and digit.source.op in votes:
                    votes[digit.source.op] += weight * access.buffer.dtype.itemsize
    # With vectors across rows, both kinds keep wide accesses: those along the columns are transposed in registers.
    return "rows" if votes["row"] > (0 if transposed_columns(phase) > 1 else votes["column"]) else "columns"
