"""The cuts that red-segment makes by choice, where one kernel could do the work but would repeat it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable
from functools import reduce
from operator import or_

from mlir import ir
from redsched.passes.outline.partition import MANY_BUFFERS

from redsched.dialect.function import Buffer, Function
from redsched.dialect.ops.elementwise import ELEMENTWISE
from redsched.dialect.reductions.ops import MOST_INNER_TOTALS, is_swept
from redsched.dialect.shapes.extents import ONE, ZERO, product
from redsched.dialect.syntax import attribute, create, is_tensor, producer
from redsched.schedule.classes import ROW_CLASSES

LONG_CHAIN, MANY_LEVELS = 24, 8
CHAINED_TOTALS = 3  # that end in one number. Fewer are a norm's statistics, which gain nothing.
MANY_POSITIONS, SHORT_ROW = 8, 16
LARGE, MANY_REPEATS = 2**22, 16  # elements of a reduction, and rows that share a total, from which a launch pays

Position = tuple[int | None, frozenset[tuple[Hashable, int]]]


def _gives_totals(op: ir.Operation) -> bool:
    return is_swept(op) or op.name == "red.search"


def _reads_once(op: ir.Operation) -> bool:
    """Whether its input is computed once for each of its own elements, wherever its result is used."""
    return _gives_totals(op) or op.name in (
        "red.cut",
        "red.partial",
        "red.scan",
        "red.range",
        "red.scatter",
        "red.product",
    )


def cut_to_save_work(op: ir.Operation) -> None:
    """Makes all such cuts in a function."""
    function = Function(op)
    for step in (_cut_long_lists, _cut_repeated_work, _cut_long_chains, _cut_results_of_rows, _cut_shared_totals):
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


def end_of_chain(function: Function, depths: dict[ir.Value, int], total: ir.Value, root: ir.Value) -> ir.Value:
    """Returns what to cut, where the kernel that stores `root` cannot compute `total`. Mostly that is the total.

    A cutoff or a top-k, though, is made from many totals, of which each needs those before it. Cut one by one, each
    would take a kernel and read the row again. So the few numbers for each row that they end in are cut instead.
    """
    rows, seen, pending = product(function.shape(total)), set[ir.Value](), [root]
    while pending:
        if (value := pending.pop()) in seen or depths.get(value, 0) < max(2, depths[total]):
            continue
        seen.add(value)
        count = product(function.shape(value)).over(rows)
        is_own_work = value != root and value.owner.operation.name not in ("red.reshape", "red.broadcast")
        if is_own_work and count and count.static and count.factor <= MOST_INNER_TOTALS:
            totals = {each for each in _totals_in(value)[0] if product(function.shape(each)) == rows}
            levels, least = {depths[each] for each in totals}, CHAINED_TOTALS if count == ONE else count.factor
            widths = {function.reduced_width(each.owner.operation) for each in totals}
            if total in totals and len(widths) == 1 and len(levels) >= least and depths[value] in levels:
                return value
        pending += value.owner.operands
    return total


def sweep_depths(function: Function) -> dict[ir.Value, int]:
    """Returns how many sweeps must end, since the last input or cut, before each value is known."""
    depths = dict[ir.Value, int]()
    for op in (op for op in function.ops if op.name != "red.cut"):
        before = max((depths.get(value, 0) for value in op.operands), default=0)
        depths |= dict.fromkeys(op.results, before + _gives_totals(op))
    return depths


def _cut_long_lists(function: Function) -> None:
    """Cuts a value each time that it has taken in many more arguments, as the norm of a long list of arrays does.

    The time to compile a kernel grows faster than its size. And if many results use the value, each would compute it.
    """
    if len(function.arguments) <= MANY_BUFFERS:
        return
    # Sets of buffers, with a bit for each: those that a value goes into, and the tensors that it is loaded from.
    targets = defaultdict(int, {value: 1 << number for number, value in enumerate(function.results)})
    for op in reversed(function.ops):
        for value in op.operands:
            targets[value] |= reduce(or_, (targets[result] for result in op.results))
    sources = defaultdict(int, {each.value: 1 << each.number for each in function.inputs if each.shape})
    for op in (op for op in function.ops if op.name not in ("red.cut", "tensor.dim")):
        loaded = reduce(or_, (sources[value] for value in op.operands), 0)
        sources |= dict.fromkeys(op.results, loaded)
        if op.name not in ELEMENTWISE or not is_tensor(op.result):
            continue
        is_shared = loaded.bit_count() > 1 and targets[op.result].bit_count() >= MANY_BUFFERS
        users = [use.owner.operation for use in op.result.uses if use.owner.operation != function.terminator]
        is_last_shared = is_shared and all(user.name == "red.broadcast" or len(users) > 1 for user in users)
        if users and (loaded.bit_count() >= MANY_BUFFERS or is_last_shared):
            cut(op.result, "it is made from many arguments, or many results use it", function)


def _cut_long_chains(function: Function) -> None:
    """Each sweep computes its terms from the inputs again, so a chain through many reductions would cost its square."""
    depths = dict[ir.Value, int]()  # how many reductions must end before a value is known
    chains: dict[ir.Value, tuple[int, int]] = {}  # the full-size ops since an input or a cut, and the depths among them
    reductions = [op for op in function.ops if is_swept(op)]
    swept = Counter(product(function.shape(op.operands[0])) for op in reductions)
    totals = Counter(product(function.shape(op.results[0])) for op in reductions)
    # A chain of the totals themselves is computed once for each row, even if its end is reduced again.
    sizes = {size for size in swept if not swept[size] < MANY_LEVELS <= totals[size]} - {ONE}
    for op in (op for op in function.ops if op.name != "red.cut"):
        depth = max((depths.get(value, 0) for value in op.operands), default=0) + is_swept(op)
        depths |= dict.fromkeys(op.results, depth)
        if _reads_once(op) or len(op.results) > 1 or product(function.shape(op.results[0])) not in sizes:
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
            not _reads_once(op) and shifted.intersection(op.operands)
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
            asked[operand].update([start] if _reads_once(op) else moves)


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
            pending += () if _reads_once(op) else op.operands
    totals = {each for each in seen if _gives_totals(each.owner.operation)}
    return totals, any(producer(each, "red.gather") for each in seen)


def _totals_of_rows(function: Function, source: ir.Value) -> set[ir.Value]:
    """Returns the totals of whole rows that `source` is computed from, if it has one number for each such row."""
    rows = product(function.shape(source))
    own = {each for each in _totals_in(source)[0] if product(function.shape(each)) == rows}
    is_wide = all(function.reduced_width(each.owner.operation) not in (ZERO, ONE) for each in own)
    return own if is_wide and rows not in (ZERO, ONE) else set()


def _cut_results_of_rows(function: Function) -> None:
    """Cuts a number for each row that is reduced again, such as a loss, in place of the several totals that make it.

    If it also needs a later total across the rows, its kernel would read the rows again. So those totals are cut.
    """
    depths, reason = sweep_depths(function), "it is reduced across the rows that it is computed from"
    sources = list(dict.fromkeys(op.operands[0] for op in function.ops if is_swept(op)))
    for source in sources:
        while (own := _totals_of_rows(function, source)) and depths[source] > max(depths[each] for each in own):
            last = max((value for value in depths if value in own), key=depths.__getitem__)
            cut(end_of_chain(function, depths, last, source), reason, function)
    for source in sources:
        if (own := _totals_of_rows(function, source)) and len(own) + _totals_in(source)[1] > 1:
            cut(source, reason, function)


def _cut_shared_totals(function: Function) -> None:
    """Cuts a small reduction that each of many rows of a large one would otherwise compute for itself."""
    shared: dict[ir.Value, None] = {}
    for op in (op for op in function.ops if is_swept(op)):
        size, width = product(function.shape(op.operands[0])), function.reduced_width(op)
        for total in sorted(_totals_in(op.operands[0])[0], key=lambda each: function.ops.index(each.owner.operation)):
            inner = total.owner.operation
            repeats = size.over(product(function.shape(inner.operands[0])))
            is_large = (
                size.factor * (attribute(function.op, "red.batch", ROW_CLASSES[-1]) if size.symbols else 1) >= LARGE
            )
            if function.reduced_width(inner) == width and is_large and repeats and repeats.factor >= MANY_REPEATS:
                shared[total] = None
    for total in shared:
        cut(total, "many rows use the same total", function)
