"""red-segment"""

from __future__ import annotations

from mlir import ir
from redsched.passes.base import module_pass

from redsched.dialect.elementwise import ELEMENTWISE
from redsched.dialect.extents import ONE, product
from redsched.dialect.function import Buffer, Function, fusions, is_scheduled
from redsched.dialect.syntax import attributes, create, to_attribute
from redsched.schedule.fuse import NeedsCut
from redsched.schedule.inner_outer import riding_reductions
from redsched.schedule.phases import Phase, find_root, nonempty, partition
from redsched.schedule.target import Target

LONG_CHAIN, MANY_LEVELS = 24, 8


@module_pass("red-segment")
def segment(module: ir.Operation) -> None:
    """Cuts a function where one kernel cannot do the work of both sides.

    A reduction stays in the kernel that uses it if it has that kernel's width and each row needs only its own total.
    Any other gets a `red.cut`, with the reason: its totals go through a workspace. So does a long chain of
    elementwise work, once many dependent reductions have each computed it again.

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


def _cut(value: ir.Value, reason: str, function: Function) -> Buffer:
    with ir.InsertionPoint(function.terminator), value.location:
        cut = create("red.cut", [value], [value.type], {"reason": reason})
    cut.move_after(value.owner)
    value.replace_all_uses_except(cut.result, [cut, function.terminator])
    return function.add_cut(cut)


def _cut_long_chains(function: Function) -> bool:
    """Each sweep computes its terms from the inputs again, so a chain through many reductions would cost its square."""
    count, depths = len(function.cuts), dict[ir.Value, int]()  # how many reductions must end before a value is known
    chains: dict[ir.Value, tuple[int, int]] = {}  # the full-size ops since an input or a cut, and the depths among them
    sizes = {product(function.shape(op.operands[0])) for op in function.ops if op.name == "red.reduce"} - {ONE}
    for op in (op for op in function.ops if op.name != "red.cut"):
        depth = max((depths.get(value, 0) for value in op.operands), default=0) + (op.name == "red.reduce")
        depths |= dict.fromkeys(op.results, depth)
        if op.name == "red.reduce" or product(function.shape(op.results[0])) not in sizes:
            continue
        before = [(chains[v][0], chains[v][1] + (depth > depths[v])) for v in op.operands if v in chains]
        length, levels = (max(counts) for counts in zip((0, 0), *before))
        chains[op.result] = length + (op.name in ELEMENTWISE), levels
        users = {use.owner.operation.name for use in op.result.uses}
        if length >= LONG_CHAIN and levels >= MANY_LEVELS and users - {"red.cut", "func.return"}:
            _cut(op.result, f"{levels} sweeps have each computed the steps that lead to it", function)
    return len(function.cuts) > count


def _cut_where_needed(function: Function) -> None:
    pending = nonempty(function.stored)
    while pending:
        try:
            Phase(function, [find_root(function, pending[-1])])
            pending.pop()
        except NeedsCut as needed:
            pending.append(_cut(needed.value, needed.reason, function))


def cut_into_phases(op: ir.Operation, target: Target) -> list[Phase]:
    function = Function(op)
    if _cut_long_chains(function):
        function = Function(op)
    if riding := riding_reductions(function, target):
        for reduction in riding:
            _take_partials(reduction)
        function = Function(op)
    while True:
        try:
            return partition(function)
        except NeedsCut:
            _cut_where_needed(function)
            function = Function(op)
