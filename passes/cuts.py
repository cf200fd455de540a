"""The cuts that red-segment makes by choice, where one kernel could do the work but would repeat it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable

from mlir import ir

from redsched.analysis.fuse import reduced_width
from redsched.dialect.elementwise import ELEMENTWISE
from redsched.dialect.extents import ONE, ZERO, product
from redsched.dialect.function import Buffer, Function
from redsched.dialect.syntax import attribute, create, producer
from redsched.schedule.classes import ROW_CLASSES

LONG_CHAIN, MANY_LEVELS = 24, 8
MANY_POSITIONS, SHORT_ROW = 8, 16
LARGE, MANY_REPEATS = 2**22, 16  # elements of a reduction, and rows that share a total, from which a launch pays
# Their inputs are computed once for each of their own elements.
_ENDS = ("red.cut", "red.reduce", "red.partial", "red.scan", "red.search")

Position = tuple[int | None, frozenset[tuple[Hashable, int]]]


def cut_to_save_work(op: ir.Operation) -> None:
    """Makes all such cuts in a function."""
    function = Function(op)
    for step in (_cut_repeated_work, _cut_long_chains, _cut_results_of_rows, _cut_shared_totals):
        count = len(function.cuts)
        step(function)
        if len(function.cuts) > count:
            function = Function(op)


def cut(value: ir.Value, reason: str, function: Function) -> Buffer:
    """Sends a value through a workspace, and returns that."""
    with ir.InsertionPoint(function.terminator), value.location:
        op = create("red.cut", [value], [value.type], {"reason": reason})
    op.move_after(value.owner)
    value.replace_all_uses_except(op.result, [op, function.terminator])
    return function.add_cut(op)


def _cut_long_chains(function: Function) -> None:
    """Each sweep computes its terms from the inputs again, so a chain through many reductions would cost its square."""
    depths = dict[ir.Value, int]()  # how many reductions must end before a value is known
    chains: dict[ir.Value, tuple[int, int]] = {}  # the full-size ops since an input or a cut, and the depths among them
    sizes = {product(function.shape(op.operands[0])) for op in function.ops if op.name == "red.reduce"} - {ONE}
    for op in (op for op in function.ops if op.name != "red.cut"):
        depth = max((depths.get(value, 0) for value in op.operands), default=0) + (op.name == "red.reduce")
        depths |= dict.fromkeys(op.results, depth)
        if op.name in ("red.reduce", "red.scan", "red.search") or product(function.shape(op.results[0])) not in sizes:
            continue
        before = [(chains[v][0], chains[v][1] + (depth > depths[v])) for v in op.operands if v in chains]
        length, levels = (max(counts) for counts in zip((0, 0), *before))
        chains[op.result] = length + (op.name in ELEMENTWISE), levels
        users = {use.owner.operation.name for use in op.result.uses}
        if length >= LONG_CHAIN and levels >= MANY_LEVELS and users - {"red.cut", "func.return"}:
            cut(op.result, f"{levels} sweeps have each computed the steps that lead to it", function)


def _cut_repeated_work(function: Function) -> None:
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
    for op in reversed(function.ops) if shifted else ():
        positions = set().union(*(asked[value] for value in op.results))
        if op.name in ELEMENTWISE and op.result in shifted and len(positions) > _most_positions(function, op.result):
            cut(op.result, f"it is made from shifted elements, and is used at {len(positions)} positions", function)
            positions = {start}
        for number, operand in enumerate(op.operands):
            moves = [
                _moved(function, op, each) if number == 0 or op.name == "red.concat" else each for each in positions
            ]
            asked[operand].update([start] if op.name in _ENDS else moves)


def _most_positions(function: Function, value: ir.Value) -> int:
    """A short row, such as the best few of a long one, may be used whole and at each element. So may its totals."""
    width = (function.shape(value) or (ONE,))[-1].static or 0
    return SHORT_ROW + 1 if 0 < width <= SHORT_ROW else MANY_POSITIONS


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


def _totals_in(value: ir.Value) -> tuple[set[ir.Value], bool]:
    """Returns the totals that `value` is computed from without a cut, and whether a gather lies on the way."""
    seen, pending = set[ir.Value](), [value]
    while pending:
        if (each := pending.pop()) not in seen and (op := producer(each)) and op.name != "tensor.dim":
            seen.add(each)
            pending += () if op.name in _ENDS else op.operands
    return {each for each in seen if producer(each, "red.reduce")}, any(producer(each, "red.gather") for each in seen)


def _cut_results_of_rows(function: Function) -> None:
    """Cuts a number for each row that is reduced again, such as a loss, in place of the several totals that make it."""
    for source in dict.fromkeys(op.operands[0] for op in function.ops if op.name == "red.reduce"):
        rows, (totals, has_gather) = product(function.shape(source)), _totals_in(source)
        own = [each for each in totals if product(function.shape(each)) == rows]
        is_wide = all(reduced_width(function, each.owner.operation) not in (ZERO, ONE) for each in own)
        if rows not in (ZERO, ONE) and own and is_wide and len(own) + has_gather > 1:
            cut(source, "it is reduced across the rows that it is computed from", function)


def _cut_shared_totals(function: Function) -> None:
    """Cuts a small reduction that each of many rows of a large one would otherwise compute for itself."""
    shared: dict[ir.Value, None] = {}
    for op in (op for op in function.ops if op.name == "red.reduce"):
        size, width = product(function.shape(op.operands[0])), reduced_width(function, op)
        for total in sorted(_totals_in(op.operands[0])[0], key=lambda each: function.ops.index(each.owner.operation)):
            inner = total.owner.operation
            repeats = size.over(product(function.shape(inner.operands[0])))
            is_large = (
                size.factor * (attribute(function.op, "red.batch", ROW_CLASSES[-1]) if size.symbols else 1) >= LARGE
            )
            if reduced_width(function, inner) == width and is_large and repeats and repeats.factor >= MANY_REPEATS:
                shared[total] = None
    for total in shared:
        cut(total, "many rows use the same total", function)
