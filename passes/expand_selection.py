"""red-expand-selection"""

from __future__ import annotations

import functools

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.canonical.expressions import Expression
from redsched.passes.canonical.reader import Reader
from redsched.passes.canonical.terms import Term, View
from redsched.passes.selection import cutoffs, top

from redsched.dialect.function import Function, fusions
from redsched.dialect.ops.selection import MOST_STEPS
from redsched.dialect.reductions import reduction_of
from redsched.dialect.shapes.extents import ONE, product
from redsched.dialect.syntax import attribute, children
from redsched.dtypes import float64
from redsched.schedule.classes import ROW_CLASSES
from redsched.schedule.options import Schedule, triple
from redsched.target import WARP

_LARGE = 2**24  # elements


@module_pass("red-expand-selection", needs=["red-choose-arithmetic"])
def expand_selection(module: ir.Operation) -> None:
    """Writes `red.cutoff` and `red.topk` as reductions over integer keys, which are ordered as the values are.

    A cutoff finds its key from the highest bits down. In a long row, each `red.search` settles eight bits by a
    histogram of integers, whose sum does not depend on the order. The first has finer bins near the row's maximum, so
    that the others find few elements to count. In a short row, or if the schedule gives a row anything but whole blocks
    of a cluster, three masked sums settle two bits.

    A top-k of a few takes the largest key below the one before it, k times, and later reductions over those k are
    written out, so that one kernel does it all. A longer one finds the k-th key as a cutoff, numbers the chosen ones by
    a scan, stores each at its number, and sorts them by counting. One whose only use is one value is just a cutoff.
    In a large tensor with long rows, it first finds the chunks that can hold the best, and then looks only at those.
    """
    for op in fusions(module):
        if any(child.name in ("red.cutoff", "red.topk") for child in children(op)):
            _Expander(Function(op)).rewrite()


def _allows_searches(function: ir.Operation) -> bool:
    written = attribute(function, "red.schedule", {})
    given = Schedule() if isinstance(written, list) else Schedule.from_attribute(written, function)
    is_shared = (given.rows_per_block or 1) > 1 or given.along == "rows" or triple(given.threads or WARP)[0] % WARP
    return not (is_shared or given.batch_invariant or given.cooperative or (given.spread or 1) > 1)


class _Expander(Reader):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._allows_searches = _allows_searches(function.op)
        self._few: set[Term] = set()  # the positions from each short top-k, and what is computed from them
        self._long: dict[Term, top.TopK] = {}  # by its positions

    def _line(self, x: View, axis: int) -> cutoffs.Line:
        most = self.function.widths(x.shape[axis]).most
        return cutoffs.Line(axis, most, self._allows_searches and most >= cutoffs.SEARCHED_FROM)

    def read(self, op: ir.Operation, operands: list[View]) -> list[View]:
        values, shape = [Expression(self.builder, each) for each in operands], self.function.shape(op.results[0])
        if op.name == "red.cutoff":
            (axis,), (x, amount, *weights) = attribute(op, "axes"), values
            amount = amount.broadcast([dim for dim in range(len(x.shape)) if dim != axis], x.shape)
            return [cutoffs.cutoff(x, amount, next(iter(weights), None), self._line(x.view, axis)).without(axis).view]
        if op.name == "red.topk":
            (axis,) = attribute(op, "axes")
            is_smallest, is_sorted = "smallest" in op.attributes, "unsorted" not in op.attributes
            size, line = product(values[0].shape), self._line(operands[0], axis)
            rows = attribute(self.function.op, "red.batch", ROW_CLASSES[-1]) if size.symbols else 1
            request = top.TopK(values[0], shape, is_smallest, is_sorted, line, size.factor * rows >= _LARGE)
            positions = request.positions().view
            if request.is_few:
                self._few.add(positions.term)
            elif is_sorted:
                self._long[positions.term] = request
            return [positions]
        if op.name == "red.slice" and (value := self._one_of_the_best(op, operands[0])):
            return [value.view]
        follows_few, known = any(each.term in self._few for each in operands), len(self.graph.terms)
        results = follows_few and op.name == "red.reduce" and self._term_by_term(op, values[0])
        results = results or super().read(op, operands)
        for term in self.graph.terms[known:]:  # those made for this op, each after its operands
            if term.name != "red.reduce" and any(each.term in self._few for each in term.operands):
                self._few.add(term)
        return results

    def _term_by_term(self, op: ir.Operation, x: Expression) -> list[View] | None:
        kind, (axis, *others) = reduction_of(op), attribute(op, "axes")
        count = x.shape[axis].static
        if others or not kind.combining_ops or not count or count > MOST_STEPS or x.dtype.is_narrow:
            return None
        terms = [x.element(axis, place) for place in range(count)]
        return [functools.reduce(lambda a, b: a.apply(kind.combining_op(x.dtype), b), terms).without(axis).view]

    def _one_of_the_best(self, op: ir.Operation, source: View) -> Expression | None:
        """Returns a cutoff, if the slice takes one value from a long top-k whose positions nothing else needs."""
        gather, axis, shape = source.term, attribute(op, "axis"), self.function.shape(op.result)
        if gather.name != "red.gather" or source != View.of(gather) or len(op.operands) > 1 or shape[axis] != ONE:
            return None
        request = self._long.get(gather.operands[1].term)
        if not request or (request.x.view, request.line.axis) != (gather.operands[0], axis):
            return None
        amount = self.builder.number(attribute(op, "start") + 1, float64, request.x.shape)
        value = cutoffs.cutoff(request.x, amount, None, request.line, request.is_smallest)
        return value.broadcast(range(len(shape)), shape)
