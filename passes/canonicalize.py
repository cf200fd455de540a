"""red-canonicalize"""

from __future__ import annotations

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.canonical import axes
from redsched.passes.canonical.algebra import Algebra
from redsched.passes.canonical.extents import Extents, declare_ties
from redsched.passes.canonical.terms import Graph, View
from redsched.passes.canonical.writer import write

from redsched.dialect.elementwise import ELEMENTWISE
from redsched.dialect.extents import product
from redsched.dialect.function import Function, fusions, is_scheduled
from redsched.dialect.reductions import SUM, reduction_of
from redsched.dialect.syntax import attribute, is_tensor, splat_value


@module_pass("red-canonicalize")
def canonicalize(module: ir.Operation) -> None:
    """Rewrites the maths in one canonical spelling, and removes dead and repeated values.

    | Written | Canonical |
    |---|---|
    | Arithmetic on broadcast values, or on totals that keep their reduced axes | The arithmetic, then one broadcast |
    | A chain of reshapes and broadcasts | One reshape, one broadcast, or neither |
    | A reduction over one element | That element |
    | `2 * x`, `w * x`, `0 < x` | `x * 2`, `x * w`, `x > 0`: larger tensors first and constants last |
    | `x + (-m)`, `x - (-m)`, `x - 2`, `-(-x)`, `x * 1`, `x * -1` | `x - m`, `x + m`, `x + -2`, `x`, `x`, `-x` |
    | `powf(d, 2)`, `abs(d) * abs(d)`, `(-d) * (-d)` | `d * d` |
    | `(m - x) * (m - x)`, `exp(-(m - x))` | `(x - m) * (x - m)`, `exp(x - m)` |
    | `sum(x) * (1 / n)`, `sum(x) / h / w` | `sum(x) / n` |
    | `sum(x / n)` | `sum(x * (1 / n))`, since `sum(x)` might overflow |

    The two forms of a mean may change a result by a rounding. The others keep every value, infinities, NaN and the sign
    of zero included.
    """
    for op in fusions(module):
        if is_scheduled(op) or isinstance(attribute(op, "red.schedule"), list):
            continue
        function = Function(op)
        with op.location:
            declare_ties(function)
            reader = _Reader(function)
            write(reader.graph, reader.extents, function, reader.arguments, reader.results())


class _Reader:
    """Turns the ops of a function into a graph of canonical terms."""

    def __init__(self, function: Function) -> None:
        self._function, self.graph = function, Graph(function.op.location)
        self.arguments = [self._argument(number, value) for number, value in enumerate(function.arguments)]
        self.extents = Extents(self.graph, function, self.arguments)
        self._algebra = Algebra(self.graph, function, self.extents)

    def results(self) -> list[View]:
        """Reads every op, and returns what the function returns."""
        views = dict(zip(self._function.arguments, self.arguments))
        for op in self._function.ops:
            self.graph.location = op.location
            for value, view in zip(op.results, self._read(op, [views[operand] for operand in op.operands])):
                views[value], view.term.origin = view, view.term.origin or value
        return [views[value] for value in self._function.results]

    def _argument(self, number: int, value: ir.Value) -> View:
        shape, attributes = self._function.shape(value), (("number", number),)
        (view,) = self.graph.add("argument", (), attributes, shape, [_element(value)], not is_tensor(value))
        view.term.arguments, view.term.origin = 1 << number, value
        return view

    def _read(self, op: ir.Operation, operands: list[View]) -> list[View]:
        name, graph, result = op.name, self.graph, op.results[0]
        shape = self._function.shape(result)
        if name == "red.broadcast":
            return [operands[0].broadcast(attribute(op, "dims"), shape)]
        if name == "red.reshape":
            return [axes.reshape(graph, operands[0], shape)]
        elements = [_element(value) for value in op.results]
        if name in ELEMENTWISE:
            operands = [each if each.shape else each.broadcast((), shape) for each in operands]  # a scalar condition
            return [self._algebra.apply(name, *operands, element=elements[0], predicate=attribute(op, "predicate"))]
        if name == "arith.constant":
            return [graph.constant(splat_value(op), elements[0], shape)]
        if name == "red.reduce" and len(operands) == 1:
            source, kind, dims = operands[0], reduction_of(op), attribute(op, "axes")
            if kind is SUM:
                source = self._algebra.summand(source, product(source.shape[dim] for dim in dims))
            return axes.reduce(graph, source, kind, dims, elements)
        attributes = tuple((op.attributes[i].name, op.attributes[i].attr) for i in range(len(op.attributes)))
        return graph.add(
            name, () if name == "red.iota" else operands, attributes, shape, elements, not is_tensor(result)
        )


def _element(value: ir.Value) -> ir.Type:
    return value.type.element_type if is_tensor(value) else value.type
