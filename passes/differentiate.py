"""red-differentiate"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.canonical import axes
from redsched.passes.canonical.expressions import Expression
from redsched.passes.canonical.reader import Reader
from redsched.passes.canonical.terms import Term, View
from redsched.passes.gradients.reverse import gradients

from redsched.dialect.function import Function, fusions
from redsched.dialect.ops.gradients import GRADIENT_OP_NAMES
from redsched.dialect.syntax import children


@module_pass("red-differentiate")
def differentiate(module: ir.Operation) -> None:
    """Replaces each `red.gradient` by the maths that computes it, in reverse mode.

    Gradients are computed in f32 or wider, and rounded once. At ties, zeros and masks they are PyTorch's. The result
    is what one would derive by hand:

    - Factors that are the same all along a row are combined once for the row, and stay outside sums along it.
    - A maximum that is subtracted only to keep exponentials finite gets no gradient, since none depends on it.
    - The sum of the deviations from a mean is 0.
    - The gradient of a gather is a comparison with the index, and that of a sigmoid is y * (1 - y).

    An op that has no rule is refused if a gradient reaches it. A function without gradient ops is left as it is.
    """
    for op in fusions(module):
        if not any(child.name in GRADIENT_OP_NAMES for child in children(op)):
            continue
        _Differentiator(Function(op, with_gradients=True)).rewrite()
        for marker in (child for child in children(op) if child.name in GRADIENT_OP_NAMES):
            marker.result.replace_all_uses_with(marker.operands[0])
            marker.erase()


def _later_orders(function: Function) -> dict[ir.Value, int]:
    """Returns, for each value, the most `red.gradient`s that follow it one after another."""
    orders: dict[ir.Value, int] = defaultdict(int)
    for op in reversed(function.ops):
        count = max(orders[result] for result in op.results) + (op.name == "red.gradient")
        for operand in op.operands:
            orders[operand] = max(orders[operand], count)
    return orders


class _Differentiator(Reader):
    """Reads a function, and differentiates where it meets a request. So a later request may differentiate again."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._requests = children(function.op, "red.gradient")
        self._later_orders = _later_orders(function)
        self._found: dict[Hashable, dict[Term, Expression]] = {}
        self._saved: list[list[View]] = []

    def read(self, op: ir.Operation, operands: list[View]) -> list[View]:
        if op.name not in GRADIENT_OP_NAMES:
            return super().read(op, operands)
        source = operands[0]
        if op.name == "red.gradient":
            return [self._gradient(op, source.term)]
        if op.name == "red.variable":  # each is a term of its own, even beside one with the same input
            return [self.builder.op(op.name, [source], source.shape, number=len(self.graph.terms)).view]
        if op.name == "red.saved":
            self._saved.append(operands)
        elif op.name == "red.stop_gradient" and not source.term.is_scalar:
            stopped = self.builder.op(op.name, [View.of(source.term)], source.term.shape)
            return [source._replace(term=stopped.view.term)]
        return [source]

    def _gradient(self, op: ir.Operation, variable: Term) -> View:
        """Requests with the same seeds share one walk."""
        key = tuple(op.operands)[1:]
        if variable not in self._found.setdefault(key, {}):
            alike = [each.operands[0] for each in self._requests if tuple(each.operands)[1:] == key]
            variables = list(dict.fromkeys(self.views[each].term for each in alike if each in self.views))
            seeds = [(self.views[seed.owner.operands[0]], self.views[seed.owner.operands[1]]) for seed in key]
            orders = max(self._later_orders[each.result] for each in self._requests if each.operands[0] in alike)
            self._found[key] = gradients(self.builder, self.function.shapes, seeds, variables, orders)
        return self._found[key][variable].view

    def results(self) -> list[View]:
        """Each term that was saved becomes a mere copy. That comes last, so that gradients still flow through it."""
        results = super().results()
        for computed, stored in self._saved:
            term = computed.term
            if axes.is_whole(computed) and len(term.siblings) == 1 and term.operands and not term.is_scalar:
                term.name, term.attributes = "red.variable", ()
                term.operands = (axes.reshape(self.graph, stored, term.shape),)
        return results
