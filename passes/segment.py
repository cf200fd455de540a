"""red-segment"""

from __future__ import annotations

from enum import Enum, auto

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.outline.columns import choose_columns
from redsched.passes.outline.cuts import cut, cut_to_save_work, end_of_chain, sweep_depths
from redsched.passes.outline.fuse import Misfit, NeedsCut
from redsched.passes.outline.partition import partition
from redsched.passes.outline.riding import riding_reductions
from redsched.passes.outline.roots import find_root, fuse_roots
from redsched.passes.outline.segments import SEGMENTS, read_segments, write_segments
from redsched.passes.outline.shared_totals import share_totals, use_totals_in_place

from redsched.dialect.function import COLUMNS, Function, fusions, is_outlined, is_scheduled
from redsched.dialect.reductions import reduction_of
from redsched.dialect.shapes.extents import ONE, product
from redsched.dialect.syntax import attribute, create, reduce, reshape, to_attribute
from redsched.kernels.host import nonempty
from redsched.schedule.selection import (
    CLEAR_GAIN,
    CLEAR_GAIN_WITH_PARTIALS,
    choose_all,
    is_clearly_faster,
    total_microseconds,
)
from redsched.target import Target

_MANY_CUTS = 16


class Riding(Enum):
    """Which reductions down columns are kept as partials by the kernel that has the rows. The first is the default."""

    WHOLE_COLUMNS = auto()
    GROUPS_TOO = auto()  # also those with totals for each group of rows
    NONE = auto()


@module_pass("red-segment")
def segment(module: ir.Operation) -> None:
    """Cuts a function where one kernel cannot do the work of both sides.

    A reduction stays in the kernel that uses it if it has that kernel's width and each row needs only its own total.
    Any other gets a `red.cut`, with the reason: its totals go through a workspace. So does a long chain of
    elementwise work, once many dependent reductions have each computed it again, and a value that a
    chain of slices would compute at many positions. A row's loss, cutoff or best few elements are cut in place of the
    totals that they are made from, and so is a small reduction that many rows share, and a running value of
    a long list of arrays.

    The last bits of a floating sum depend on the kernel that adds it up. So where two kernels need the same one, the
    first stores it, and the other loads it.

    A reduction down the columns of data that is also used along its rows becomes a `red.partial`, a cut and a small
    final reduction. The partials are then made by the kernel that already has the rows. Where the user has fixed no
    schedule, the estimate of time may instead keep partials for each group of rows too, or none at all.

    The function's `red.segments` then lists what each kernel stores. A list that is already there is kept, unless the
    maths has changed so that it no longer covers the results and cuts. A result that no reduction feeds has its last
    dimensions as columns, unless `red.columns` names others.
    """
    for op in fusions(module):
        if is_outlined(op) or is_scheduled(op):
            continue
        if not (SEGMENTS in op.attributes and read_segments(Function(op))):
            target = Target.load(module)
            if COLUMNS in op.attributes:
                del op.attributes[COLUMNS]
            cut_to_save_work(op)
            _segment(op, target, _fastest_partials(op, target))


def _fastest_partials(op: ir.Operation, target: Target) -> Riding:
    """Segments a copy of the function in each way that differs, and compares their estimates."""
    if attribute(op, "red.schedule"):
        return Riding.WHOLE_COLUMNS
    function = Function(op)
    riding = {kind: tuple(_riding(function, target, kind)) for kind in Riding}
    kinds = [next(kind for kind in Riding if riding[kind] == each) for each in dict.fromkeys(riding.values())]
    if len(kinds) == 1:
        return Riding.WHOLE_COLUMNS
    times = {}
    for kind in kinds:
        copy = op.clone(ip=ir.InsertionPoint(op)).operation
        try:
            _segment(copy, target, kind)
            cut_up = Function(copy)
            times[kind] = total_microseconds(choose_all(cut_up, read_segments(cut_up), target))
        finally:
            copy.erase()
    fastest = min(times, key=times.__getitem__)
    gain = CLEAR_GAIN_WITH_PARTIALS if fastest is Riding.NONE else CLEAR_GAIN
    return fastest if is_clearly_faster(times[fastest], times[kinds[0]], gain) else kinds[0]


def _riding(function: Function, target: Target, kind: Riding) -> list[ir.Operation]:
    return [] if kind is Riding.NONE else riding_reductions(function, target, kind is Riding.GROUPS_TOO)


def _take_partials(function: Function, reductions: list[ir.Operation]) -> None:
    """All get partials for the groups of the first. Those whose totals span the groups then reduce over them too."""
    lead, axes = reductions[0].operands[0], attribute(reductions[0], "axes")
    has_groups = product(function.shape(lead)[: axes[0]]) != ONE
    for reduction in reductions:
        source, own, name = reduction.operands[0], attribute(reduction, "axes"), reduction_of(reduction).name
        with ir.InsertionPoint(reduction), reduction.location:
            if has_groups and product(function.shape(source)[: own[0]]) == ONE:
                rows = [(lead, dim) for dim in range(axes[-1] + 1)]
                columns = [(source, dim) for dim in range(own[-1] + 1, source.type.rank)]
                of_groups = reduce(name, _partials(name, reshape(source, rows + columns), axes), (0,))
                totals = reduce(name, of_groups, tuple(range(axes[0])))
                if own[0]:  # the result keeps leading dimensions of extent 1
                    totals = reshape(totals, [(source, dim) for dim in range(own[0])] + columns)
            else:
                totals = reduce(name, _partials(name, source, own), (0,))
        reduction.result.replace_all_uses_with(totals)
    for reduction in reductions:
        reduction.erase()


def _partials(kind: str, source: ir.Value, axes: tuple[int, ...]) -> ir.Value:
    kept = [size for dim, size in enumerate(source.type.shape) if dim not in axes]
    parts = ir.RankedTensorType.get([ir.ShapedType.get_dynamic_size(), *kept], source.type.element_type)
    partials = create("red.partial", [source], [parts], {"kind": kind, "axes": axes}).result
    return create("red.cut", [partials], [parts], {"reason": "each resident block has a part of it"}).result


def _cut_where_needed(function: Function) -> None:
    pending, depths = nonempty(function.stored), sweep_depths(function)
    while pending:
        try:
            fuse_roots(function, [find_root(function, pending[-1])])
            pending.pop()
        except NeedsCut as needed:
            root = function.source_of(pending[-1])
            # One cut may make another needless. Among many, though, looking again after each would cost their square.
            needs = [Misfit(needed.value, needed.reason), *(needed.later if len(needed.later) >= _MANY_CUTS else ())]
            reasons = {end_of_chain(function, depths, each.value, root): each.reason for each in needs}
            pending += [cut(value, reason, function) for value, reason in reasons.items()]


def _segment(op: ir.Operation, target: Target, partials: Riding) -> None:
    function = Function(op)
    if riding := _riding(function, target, partials):
        _take_partials(function, riding)
        function = Function(op)
    may_use_in_place = not isinstance(attribute(op, "red.schedule"), list)
    while True:
        try:
            segments = partition(function)
            if not share_totals(function, segments):
                break
        except NeedsCut:
            chosen_cuts = {buffer.value for buffer in function.cuts}
            _cut_where_needed(function)
            if may_use_in_place:
                use_totals_in_place(Function(op), {buffer.value for buffer in function.cuts} - chosen_cuts)
            may_use_in_place = False
        function = Function(op)
    write_segments(function, [each.body for each in segments])
    schedule = attribute(op, "red.schedule")
    if not isinstance(schedule, list):  # a complete one was made for the last dimensions
        chosen = [item for each in segments for item in choose_columns(function, each, target, not schedule).items()]
        if chosen:
            op.attributes[COLUMNS] = to_attribute({f"store{function.stored.index(key)}": dims for key, dims in chosen})
