"""red-segment"""

from __future__ import annotations

from mlir import ir
from redsched.passes.base import module_pass

from redsched.dialect.function import Function, fusions, is_scheduled
from redsched.dialect.syntax import attributes, create, to_attribute
from redsched.schedule.fuse import NeedsCut
from redsched.schedule.inner_outer import riding_reductions
from redsched.schedule.phases import Phase, partition
from redsched.schedule.target import Target


@module_pass("red-segment")
def segment(module: ir.Operation) -> None:
    """Cuts a function where one kernel cannot do the work of both sides.

    A reduction stays in the kernel that uses it if it has that kernel's width and each row needs only its own total.
    Any other gets a `red.cut`, with the reason: its totals go through a workspace.

    A reduction down the columns of data that is also used along its rows becomes a `red.partial`, a cut and a small
    final reduction. The partials are then made by the kernel that already has the rows.
    """
    for op in fusions(module):
        if not is_scheduled(op):
            cut_into_phases(op, Target.load(module))


def _take_partials(reduction: ir.Operation) -> None:
    source, result = reduction.operands[0], reduction.result.type
    kind = ir.RankedTensorType.get([ir.ShapedType.get_dynamic_size(), *result.shape], result.element_type)
    with ir.InsertionPoint(reduction), reduction.location:
        partials = create("red.partial", [source], [kind], attributes(reduction)).result
        cut = create("red.cut", [partials], [kind], {"reason": "each resident block has a part of it"}).result
    reduction.operands[0] = cut
    reduction.attributes["axes"] = to_attribute((0,))


def cut_into_phases(op: ir.Operation, target: Target) -> list[Phase]:
    for reduction in riding_reductions(Function(op), target):
        _take_partials(reduction)
    while True:
        function = Function(op)
        try:
            return partition(function)
        except NeedsCut as needed:
            value = needed.value
            with ir.InsertionPoint(function.terminator), value.location:
                cut = create("red.cut", [value], [value.type], {"reason": needed.reason})
            cut.move_after(value.owner)
            value.replace_all_uses_except(cut.result, [cut, function.terminator])
