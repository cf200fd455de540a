"""Reducing a thread's accumulators across its warp, its block, and then a cluster or the grid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from redsched.passes.emit import nvvm
from redsched.passes.emit.floats import convert, widen
from redsched.passes.emit.frame import Frame

from redsched.dialect.lowered.values import Val, constant, elements, emit, make_struct, struct_fields
from redsched.dialect.reductions import Reduction
from redsched.dialect.reductions.combiners import Combiner, Deviations, LaggingDeviations, Portion, State
from redsched.dialect.syntax import FLAG
from redsched.dtypes import int32
from redsched.kernels.graph import Node
from redsched.kernels.layout import ThreadLayout
from redsched.loops.storage import GridScratch, grid_crossings


def combiner_for(frame: Frame, kind: Reduction, operand: Node) -> Combiner:
    accumulators = [dtype.mlir for dtype in kind.accumulator_types(operand.dtype, frame.phase.index_type)]
    is_across = frame.alignment.along == "rows"
    combiner = kind.combiner(accumulators, frame.domain.vector if is_across else 0)
    # Across rows, every lane of a vector would pay for finding the mean of its own new terms.
    if isinstance(combiner, Deviations) and is_across and frame.phase.has_narrow_rows:
        return LaggingDeviations(combiner.total)
    return combiner


def flatten(combiners: Sequence[Combiner], states: Sequence[State | None]) -> list[Val]:
    return [value for combiner, state in zip(combiners, states) for value in state or combiner.identity()]


def regroup(combiners: Sequence[Combiner], values: Sequence[Val]) -> list[State]:
    left = iter(values)
    return [tuple(next(left) for _ in combiner.identity()) for combiner in combiners]


def _described(layout: ThreadLayout) -> dict[str, Any]:
    return {"threads": layout.threads, "rows": layout.rows, "stride": layout.stride if layout.stride > 1 else None}


def reduce_in_block(kind: Reduction, state: State, layout: ThreadLayout, slots: Val) -> State:
    """Returns the merge of the states of all threads that share a row of `layout`."""
    struct, attrs = make_struct(state), {"kinds": kind.listed, "blocks": 1} | _described(layout)
    operands = [struct, slots, slots, constant(0, "i32")]
    return tuple(struct_fields(emit("red.all_reduce", operands, struct.element, 0, attrs)))


def reduce_across_threads(frame: Frame, level: int, partials: list[Val], iteration: Val) -> list[Val]:
    """The totals of a sweep's reductions, in every thread of the row. `iteration` counts this block's earlier rows."""
    domain, reductions = frame.domain, frame.phase.sweeps[level].merged
    attrs = {"kinds": [each for node in reductions for each in node.detail.listed]} | _described(domain.layout)
    with reductions[0].location:
        struct = make_struct(partials)
        for step in frame.memory.exchange_steps[level]:
            if step.slots is None:
                name, operands = "red.grid_gather", grid_operands(frame, level, iteration)
            else:
                name = "red.all_reduce"
                operands = [frame.shared.offset(step.slots.offset), frame.shared.offset(step.barriers), iteration]
            own = {"blocks": step.blocks, "merged": FLAG if step.merged else None}
            struct = emit(name, [struct, *operands], struct.element, 0, attrs | own)
        return struct_fields(struct)


def grid_operands(frame: Frame, crossing: Node | int, iteration: Val) -> list[Val]:
    """Returns the slots and the counter of one of `grid_crossings`, and how many have come before it."""
    assert frame.scratch is not None
    scratch, crossings = GridScratch(frame.domain), grid_crossings(frame.phase)
    crossed, block = iteration * len(crossings) + crossings.index(crossing), nvvm.read("ctaid.x")
    slots = frame.scratch.offset((block * 2 + (crossed & 1)) * scratch.pitch + scratch.slots)
    return [slots, frame.scratch.offset(block * scratch.COUNTER_BYTES), crossed]


def reduce_group(frame: Frame, node: Node, term: Portion) -> Val:
    """The total of the block of columns that a tile lies in. Those threads are neighbours in one warp."""
    kind, size, result = node.detail
    combiner, threads = combiner_for(frame, kind, node.operands[0]), size // frame.domain.vector
    state = combiner.absorb(None, [replace(term, columns=term.tile.columns % size if kind.gives_index else None)])
    layout = ThreadLayout(threads, frame.domain.layout.size // threads)
    return combiner.finish(reduce_in_block(kind, state, layout, frame.shared))[result]


@dataclass(frozen=True)
class _Term:
    """Stands in for the tile of one term of an inner fold, all of whose lanes count."""

    columns: Val
    valid: Val | bool = True
    lanes: Val | None = None

    def unmasked(self) -> _Term:
        return self


def fold_terms(frame: Frame, node: Node, values: Sequence[Val]) -> Val:
    """Returns a result of an unrolled inner fold. Each lane has a total of its own."""
    (kind, count, result), dtype = node.detail, node.operands[0].dtype
    lanes = max(value.lanes for value in values)
    combiner = kind.combiner([each.mlir for each in kind.accumulator_types(dtype, int32)], max(1, lanes))
    portions = []
    for number in range(count):
        first, *others = (widen(value, dtype).splat(max(1, lanes)) for value in values[number::count])
        term = _Term(constant(number, "i32", max(1, lanes)))
        parameter = others.pop() if kind.has_parameter else None
        portions.append(Portion(term, first, parameter=parameter, others=tuple(others)))
    total = combiner.finish(combiner.absorb(None, portions))[result]
    return convert(total if lanes else elements(total)[0], node.dtype.compute, node.dtype, frame.target)
