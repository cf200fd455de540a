"""red-split-domains"""

from __future__ import annotations

import math

from mlir import ir
from redsched.passes.base import module_pass

from redsched.dialect.function import fusions, is_scheduled
from redsched.dialect.ops.loops import AXIS, BLOCK_INDICES, CLUSTER_INDICES, LOOP, PHASE, THREAD_INDICES
from redsched.dialect.shapes.extents import round_up
from redsched.dialect.syntax import FLAG, attribute, create, to_attribute
from redsched.kernels.host import Host
from redsched.kernels.phase import Phase
from redsched.schedule.heuristics.chooser import COOPERATIVE_BLOCKS_PER_SM, expected_rows
from redsched.schedule.heuristics.inner_outer import resident_clusters
from redsched.schedule.heuristics.placement import placed_loads
from redsched.schedule.options import Schedule, triple
from redsched.schedule.products import most_pieces, tiling_of
from redsched.target import MAX_GRID, Target

PREDICATED_BLOCKS_PER_SM = 32
EARLY_VECTORS = 4
SHORT_KERNEL = 2**21  # elements
Parts = list[tuple[int, str]]  # factors to split off an axis, innermost first, and what each is bound to


@module_pass("red-split-domains", needs=["red-select-schedule"])
def split_domains(module: ir.Operation) -> None:
    """Turns the schedule of each kernel into a phase of axis, split and bind ops, and removes `red.schedule`.

    Columns are split into a vector, threads, the blocks of a cluster, and loops within a thread. Rows are split over
    threads and blocks, and always by the grid too, which leaves a serial loop for the rows that the grid does not
    reach. If all kernels of a function are short, each `overlaps` the end of the kernel before it.
    """
    for op in fusions(module):
        if is_scheduled(op):
            continue
        target = Target.load(module)
        joined = None  # the blocks of a kernel that the next phase is to join
        function = Host(op)
        entries = attribute(op, "red.schedule")
        schedules = [Schedule.from_attribute(entry, op) for entry in entries]
        phases = [Phase(function, body, each.terms) for body, each in zip(function.kernels.values(), schedules)]
        are_short = all(phase.copied or _is_short(phase, each) for phase, each in zip(phases, schedules))
        for name, phase, schedule, entry in zip(function.kernels, phases, schedules, entries, strict=True):
            with ir.InsertionPoint(function.terminator), phase.location:
                if phase.products:
                    _build_tiled_phase(name, phase, schedule, entry["why"], target)
                    joined = None
                    continue
                op_of_phase = _build_phase(name, phase, schedule, entry["why"], target, joined)
            if target.is_hopper_or_later and are_short and _is_short(phase, schedule):
                op_of_phase.attributes["overlaps"] = to_attribute(FLAG)
            clusters = resident_clusters(phase, schedule, target)
            joined = clusters * triple(schedule.cluster or 1)[0] if phase.partials and schedule.cooperative else None
        del op.attributes["red.schedule"]


def _is_short(phase: Phase, schedule: Schedule) -> bool:
    """Whether a kernel takes little longer than its launch, and has no grid barrier."""
    has_barrier = schedule.cooperative or ((schedule.spread or 1) > 1 and phase.reductions)
    return expected_rows(phase) * phase.width <= SHORT_KERNEL and not (has_barrier or phase.products)


def _build_phase(
    kernel: str, phase: Phase, schedule: Schedule, why: str, target: Target, joined: int | None
) -> ir.Operation:
    # Neighbouring threads follow the vector. Whichever axes those are, they take x, and the others come after.
    shape = schedule.threads if isinstance(schedule.threads, tuple) else (schedule.threads or 1,)
    vector, rows = [(schedule.vector or 1, "vector")], schedule.rows_per_block or 1
    if schedule.along == "rows":
        row_parts, column_parts = [*vector, (rows, THREAD_INDICES[0])], list(zip(shape, THREAD_INDICES[1:]))
        if (run := schedule.run or 1) > 1:
            column_parts.insert(0, (run, "unroll"))
    else:
        row_parts = [(rows, THREAD_INDICES[len(shape)])] if rows > 1 else []
        column_parts = [*vector, *zip(shape, THREAD_INDICES)]
    loops = _row_loops(phase, schedule, target, row_parts, joined) + _column_loops(phase, schedule, column_parts)
    loops.sort(key=lambda loop: attribute(loop.owner.operation, "to") == "vector")
    loops += _inner_loops(schedule)
    attrs = {
        "kernel": ir.FlatSymbolRefAttr.get(kernel),
        "cluster": FLAG if schedule.cluster else None,
        "preferred_cluster": triple(schedule.preferred_cluster) if schedule.preferred_cluster else None,
        "batch_invariant": FLAG if schedule.batch_invariant else None,
        "joins": FLAG if joined else None,
        "why": why,
    }
    handle = create("red.phase", loops, [PHASE], attrs).result
    for buffer in dict.fromkeys(access.buffer for access in placed_loads(phase, schedule.memory)):
        place = {"memory": schedule.memory, "stages": None if schedule.memory == "registers" else schedule.stages}
        create("red.place", [handle, buffer.value], [], place)
    # What all rows share is loaded before the loop over them. In a single wave, where no other block would hide the
    # wait, it is loaded with the row.
    is_early = schedule.memory == "registers" and (schedule.unroll or 1) <= EARLY_VECTORS and bool(phase.reductions)
    if phase.partials or (is_early and expected_rows(phase) <= target.sms):
        loads = [access for access in phase.loads if access.column_part and not access.is_gathered]
        common = [access.buffer for access in loads if not access.by_row]
        own = [access.buffer for access in phase.row_loads + [each for each in phase.loads if each.by_row]]
        for buffer in dict.fromkeys(each for each in common if each not in own):
            create("red.place", [handle, buffer.value], [], {"memory": "registers"})
    return handle.owner.operation


def _build_tiled_phase(kernel: str, phase: Phase, schedule: Schedule, why: str, target: Target) -> None:
    """Builds a phase with products. One block on each SM takes pieces of the work until there are none left."""
    tiling = tiling_of(phase, target, schedule)
    loops = _nest("rows", [(tiling.rows, "fragment"), (target.sms, "blockIdx.x")])
    loops += _nest(
        "columns", [(tiling.columns // tiling.groups, "fragment"), (tiling.groups, "unroll")], schedule.spread
    )
    loops += _nest("depth", [(tiling.step, "fragment")]) + _inner_loops(schedule)
    attrs = {
        "kernel": ir.FlatSymbolRefAttr.get(kernel),
        "cluster": FLAG if schedule.cluster else None,
        "batch_invariant": FLAG if schedule.batch_invariant else None,
        "tensor_copies": FLAG if tiling.has_copies else None,
        "pieces": most_pieces(phase, target, schedule) if (schedule.spread or 1) > 1 else None,
        "why": why,
    }
    handle = create("red.phase", loops, [PHASE], attrs).result
    for role, stages in (("rows", tiling.row_stages), ("columns", tiling.stages)):
        if stages:
            create("red.ring", [handle], [], {"for": role, "stages": stages})


def _nest(role: str, parts: Parts, pieces: int | None = None) -> list[ir.Value]:
    """Returns the loops of a new axis, outermost first: any pieces, a serial loop, and then those parts."""
    axis, loops = create("red.axis", [], [AXIS], {"role": role}).result, []
    for factor, to in parts:
        axis, part = _split(axis, factor=factor)
        loops.append(_bind(part, to))
    if not pieces:
        return [_bind(axis, "serial"), *reversed(loops)]
    outer, axis = _split(axis, parts=pieces)
    return [_bind(outer, "piece"), _bind(axis, "serial"), *reversed(loops)]


def _inner_loops(schedule: Schedule) -> list[ir.Value]:
    return _nest("inner", [(schedule.terms, "unroll")]) if schedule.terms else []


def _split(axis: ir.Value, **attrs: object) -> tuple[ir.Value, ir.Value]:
    outer, inner = create("red.split", [axis], [AXIS, AXIS], attrs).results
    return outer, inner


def _bind(axis: ir.Value, to: str) -> ir.Value:
    return create("red.bind", [axis], [LOOP], {"to": to}).result


def _row_loops(phase: Phase, schedule: Schedule, target: Target, parts: Parts, joined: int | None) -> list[ir.Value]:
    """The loops over rows, outermost first."""
    cluster = schedule.cluster_shape or (1, 1, 1)
    # The grid must be a multiple of the preferred cluster too, so rows are dealt over that many clusters.
    preferred = triple(schedule.preferred_cluster or 1) if schedule.cluster else cluster
    unit, *others = (max(1, wanted // size) for wanted, size in zip(preferred, cluster))
    beside = [*zip(cluster[1:], CLUSTER_INDICES[1:]), *zip(others, BLOCK_INDICES[1:])]
    inner = [*parts, *(part for part in beside if part[0] > 1)]
    grid = MAX_GRID[0] // cluster[0] // unit * unit
    bound = grid * math.prod(factor for factor, _ in inner)
    if joined:
        grid, bound = joined, phase.function.widths(phase.rows).most
    elif (schedule.spread or 1) > 1 and phase.reductions:  # all blocks must be resident at once
        grid = max(1, COOPERATIVE_BLOCKS_PER_SM * target.sms // (schedule.spread or 1))
        grid = 1 if expected_rows(phase) == 1 else grid
    elif phase.partials or (schedule.memory == "shared" and (schedule.stages or 1) > 1):
        grid = round_up(resident_clusters(phase, schedule, target), unit)
    elif phase.predicate:  # a launch that is skipped costs only the starting of its blocks
        grid = round_up(max(1, PREDICATED_BLOCKS_PER_SM * target.sms // (cluster[0] * (schedule.spread or 1))), unit)

    # A run-time row count is assumed to fit the largest grid. The runtime checks that, and lifts it if it fails.
    assumed = phase.rows.symbols and "red.unbounded" not in phase.function.op.attributes
    attrs = {"role": "rows", "bound": min(bound, 2**62) if assumed else None}
    axis = create("red.axis", [], [AXIS], attrs).result
    loops = []
    for factor, to in inner:
        axis, part = _split(axis, factor=factor)
        loops.append(_bind(part, to))
    waves, blocks = _split(axis, factor=grid, grid=FLAG)
    loops += [_bind(blocks, "blockIdx.x"), _bind(waves, "serial")]
    return loops[::-1]


def _column_loops(phase: Phase, schedule: Schedule, parts: Parts) -> list[ir.Value]:
    """The loops along a row, outermost first."""
    axis = create("red.axis", [], [AXIS], {"role": "columns"}).result
    inner = []
    for factor, to in parts:
        axis, part = _split(axis, factor=factor)
        inner.append(_bind(part, to))
    outer = []
    for blocks, to in [
        (schedule.spread or 1, BLOCK_INDICES[1]),
        (triple(schedule.cluster or 1)[0], CLUSTER_INDICES[0]),
    ]:
        if blocks > 1:
            rank, axis = _split(axis, parts=blocks)
            outer.append(_bind(rank, to))
    if schedule.memory != "registers" and not phase.partials:
        iterations, axis = _split(
            axis, factor=(schedule.unroll or 1) // math.prod(n for n, to in parts if to == "unroll")
        )
        outer.append(_bind(iterations, "serial"))
    return [*outer, _bind(axis, "unroll"), *reversed(inner)]
