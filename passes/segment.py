"""red-segment"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable

from mlir import ir
from redsched.passes.base import module_pass

from redsched.analysis.fuse import NeedsCut
from redsched.analysis.phases import Phase, find_root, nonempty, partition
from redsched.analysis.segments import SEGMENTS, read_segments, write_segments
from redsched.dialect.elementwise import ELEMENTWISE
from redsched.dialect.extents import ONE, product
from redsched.dialect.function import Buffer, Function, fusions, is_scheduled
from redsched.dialect.syntax import attribute, attributes, create, to_attribute
from redsched.dialect.target import Target
from redsched.schedule.inner_outer import riding_reductions

LONG_CHAIN, MANY_LEVELS = 24, 8
MANY_POSITIONS = 8
_ENDS = ("red.cut", "red.reduce", "red.partial")  # their inputs are computed once for each of their own elements

Position = tuple[int | None, frozenset[tuple[Hashable, int]]]


@module_pass("red-segment")
def segment(module: ir.Operation) -> None:
    """Cuts a function where one kernel cannot do the work of both sides.

    A reduction stays in the kernel that uses it if it has that kernel's width and each row needs only its own total.
    Any other gets a `red.cut`, with the reason: its totals go through a workspace. So does a long chain of
    elementwise work, once many dependent reductions have each computed it again, and a value that a
    chain of slices would compute at many positions.

    A reduction down the columns of data that is also used along its rows becomes a `red.partial`, a cut and a small
    final reduction. The partials are then made by the kernel that already has the rows.

    The function's `red.segments` then lists what each kernel stores. A list that is already there is kept, unless the
    maths has changed so that it no longer covers the results and cuts.
    """
    for op in fusions(module):
        if not is_scheduled(op) and not (SEGMENTS in op.attributes and read_segments(Function(op))):
            write_segments(op, _cut_into_phases(op, Target.load(module)))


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


def _cut_repeated_work(function: Function) -> bool:
    """Cuts a value that its kernel would compute at many positions, if it too is made from shifted elements.

    Each step of `x = x[1:] - x[:-1]` asks for the step before it at one more position, and each stage of a butterfly
    doubles them. Uncut, the code would grow with the square of the steps, or exponentially.
    """
    shifted = set[ir.Value]()  # what has a slice or a gather since the last input, cut or reduction
    for op in function.ops:
        if op.name in ("red.slice", "red.gather", "red.concat") or (
            op.name not in _ENDS and shifted.intersection(op.operands)
        ):
            shifted.update(op.results)
    # A position is the last op that mixed the axes, if any, and the sum of the slices' starts since then.
    start: Position = (None, frozenset())
    asked: dict[ir.Value, set[Position]] = defaultdict(set)
    asked |= {value: {start} for value in function.results}
    count = len(function.cuts)
    for op in reversed(function.ops) if shifted else ():
        positions = set().union(*(asked[value] for value in op.results))
        if len(positions) > MANY_POSITIONS and op.name in ELEMENTWISE and op.result in shifted:
            _cut(op.result, f"it is made from shifted elements, and is used at {len(positions)} positions", function)
            positions = {start}
        for number, operand in enumerate(op.operands):
            moves = [
                _moved(function, op, each) if number == 0 or op.name == "red.concat" else each for each in positions
            ]
            asked[operand].update([start] if op.name in _ENDS else moves)
    return len(function.cuts) > count


def _moved(function: Function, op: ir.Operation, position: Position) -> Position:
    """Returns where `op` asks for its first operand, when it is itself asked for at `position`."""
    history, starts = position
    if op.name == "red.slice":
        totals, own = Counter(dict(starts)), function.shapes.slice_starts[op.result]
        totals[attribute(op, "axis"), own.symbols] += own.factor
        return history, frozenset(item for item in totals.items() if item[1])
    if op.name in ("red.gather", "red.concat") or (op.name == "red.reshape" and starts):
        return hash((op, position)), frozenset()
    return position


def _cut_where_needed(function: Function) -> None:
    pending = nonempty(function.stored)
    while pending:
        try:
            Phase(function, [find_root(function, pending[-1])])
            pending.pop()
        except NeedsCut as needed:
            pending.append(_cut(needed.value, needed.reason, function))


def _cut_into_phases(op: ir.Operation, target: Target) -> list[Phase]:
    function = Function(op)
    for cut in (_cut_repeated_work, _cut_long_chains):
        if cut(function):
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
