"""red-split-domains"""

from __future__ import annotations

import math

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.select_schedule import choose_schedules

from redsched.dialect.definition import AXIS, BLOCK_INDICES, CLUSTER_INDICES, LOOP, PHASE, THREAD_INDICES
from redsched.dialect.diagnostics import refuse
from redsched.dialect.function import fusions, is_scheduled
from redsched.dialect.syntax import FLAG, create
from redsched.schedule.options import Schedule, triple
from redsched.schedule.phases import Phase
from redsched.schedule.storage import round_up
from redsched.schedule.target import MAX_GRID, Target


@module_pass("red-split-domains")
def split_domains(module: ir.Operation) -> None:
    """Turns the schedule into axis, split and bind ops, and removes it.

    Columns are split into a vector, threads, the blocks of a cluster, and loops within a thread. Rows are split over
    threads and blocks, and always by the grid too, which leaves a serial loop for the rows that the grid does not
    reach. An incomplete schedule is completed first.
    """
    for op in fusions(module):
        if not is_scheduled(op):
            target = Target.load(module)
            for phase, schedule, why in choose_schedules(op, target):
                with ir.InsertionPoint(phase.function.terminator), phase.frame.location:
                    _build_phase(phase, schedule, why, target)
        elif "red.schedule" in op.attributes:
            raise refuse(op, "this function already has its loops, so a schedule cannot apply; edit the splits instead")
        if "red.schedule" in op.attributes:
            del op.attributes["red.schedule"]


def _build_phase(phase: Phase, schedule: Schedule, why: str, target: Target) -> None:
    loops = _row_loops(phase, schedule, target) + _column_loops(phase, schedule)
    marks = {
        "stores": phase.stored,
        "cluster": FLAG if schedule.cluster else None,
        "preferred_cluster": triple(schedule.preferred_cluster) if schedule.preferred_cluster else None,
        "batch_invariant": FLAG if schedule.batch_invariant else None,
        "why": why,
    }
    handle = create("red.phase", loops, [PHASE], marks).result
    if schedule.memory != "streamed":
        place = {"memory": schedule.memory, "stages": schedule.stages if schedule.memory == "shared" else None}
        held = phase.matrices if schedule.memory == "shared" else [a for a in phase.loads if a.by_row and a.column_part]
        for buffer in dict.fromkeys(access.buffer for access in held or phase.matrices):
            create("red.place", [handle, buffer.value], [], place)


def _split(axis: ir.Value, **marks: object) -> tuple[ir.Value, ir.Value]:
    outer, inner = create("red.split", [axis], [AXIS, AXIS], marks).results
    return outer, inner


def _bind(axis: ir.Value, to: str) -> ir.Value:
    return create("red.bind", [axis], [LOOP], {"to": to}).result


def _thread_shape(schedule: Schedule) -> tuple[int, ...]:
    return schedule.threads if isinstance(schedule.threads, tuple) else (schedule.threads or 1,)


def _row_loops(phase: Phase, schedule: Schedule, target: Target) -> list[ir.Value]:
    """The loops over rows, outermost first."""
    cluster = schedule.cluster_shape or (1, 1, 1)
    # The grid must be a multiple of the preferred cluster too, so rows are dealt over that many clusters.
    preferred = triple(schedule.preferred_cluster or 1) if schedule.cluster else cluster
    unit, *others = (max(1, wanted // size) for wanted, size in zip(preferred, cluster))
    inner = [
        (schedule.rows_per_block or 1, THREAD_INDICES[len(_thread_shape(schedule))]),
        *zip(cluster[1:], CLUSTER_INDICES[1:]),
        *zip(others, BLOCK_INDICES[1:]),
    ]
    grid = MAX_GRID[0] // cluster[0] // unit * unit
    bound = grid * math.prod(factor for factor, _ in inner)
    if (schedule.stages or 1) > 1:
        grid = round_up(_resident_clusters(phase, schedule, target), unit)

    # A run-time row count is assumed to fit the largest grid. The runtime checks that, and lifts it if it fails.
    assumed = phase.rows.symbols and "red.unbounded" not in phase.function.op.attributes
    marks = {"role": "rows", "dims": phase.frame.row_dims, "bound": min(bound, 2**62) if assumed else None}
    axis = create("red.axis", [phase.frame.tensor], [AXIS], marks).result
    loops = []
    for factor, to in inner:
        if factor > 1:
            axis, part = _split(axis, factor=factor)
            loops.append(_bind(part, to))
    waves, blocks = _split(axis, factor=grid, grid=FLAG)
    loops += [_bind(blocks, "blockIdx.x"), _bind(waves, "serial")]
    return loops[::-1]


def _resident_clusters(phase: Phase, schedule: Schedule, target: Target) -> int:
    """About as many clusters as run at once. A few more only queue."""
    cluster, rows = schedule.cluster_shape or (1, 1, 1), schedule.rows_per_block or 1
    row_bytes = phase.width * sum(access.buffer.dtype.itemsize for access in phase.matrices)
    shared = row_bytes // cluster[0] * rows * (schedule.stages or 1) + 2048
    threads = math.prod(_thread_shape(schedule)) * rows
    per_sm = max(1, min(target.shared_per_block // shared, target.threads_per_sm // 2 // threads, 16))
    return max(1, target.sms * per_sm // math.prod(cluster))


def _column_loops(phase: Phase, schedule: Schedule) -> list[ir.Value]:
    """The loops along a row, outermost first."""
    axis = create("red.axis", [phase.frame.tensor], [AXIS], {"role": "columns", "dims": phase.frame.column_dims}).result
    inner = []
    for factor, to in [(schedule.vector, "vector"), *zip(_thread_shape(schedule), THREAD_INDICES)]:
        axis, part = _split(axis, factor=factor)
        inner.append(_bind(part, to))
    outer = []
    if (blocks := triple(schedule.cluster or 1)[0]) > 1:
        rank, axis = _split(axis, parts=blocks)
        outer.append(_bind(rank, CLUSTER_INDICES[0]))
    if schedule.memory != "registers":
        turns, axis = _split(axis, factor=schedule.unroll)
        outer.append(_bind(turns, "serial"))
    return [*outer, _bind(axis, "unroll"), *reversed(inner)]
