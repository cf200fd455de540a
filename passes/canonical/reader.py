"""Reading the ops of a function as a graph of canonical terms."""

from __future__ import annotations

from functools import cached_property

from mlir import ir
from redsched.passes.canonical import axes
from redsched.passes.canonical.expressions import TermBuilder
from redsched.passes.canonical.extents import declare_ties
from redsched.passes.canonical.terms import View
from redsched.passes.canonical.writer import write

from redsched.dialect.exactness import reaching_steps
from redsched.dialect.function import Function
from redsched.dialect.methods import METHOD
from redsched.dialect.ops.elementwise import ELEMENTWISE
from redsched.dialect.reductions import SUM, reduction_of
from redsched.dialect.shapes.extents import product
from redsched.dialect.syntax import attribute, element_type, is_tensor, splat_value


class Reader:
    """Reads a function as terms, which `builder` holds. A subclass reads some ops as other maths."""

    def __init__(self, function: Function) -> None:
        self.function, self.builder = function, TermBuilder(function)
        self.graph, self.algebra = self.builder.graph, self.builder.algebra
        self.views = dict(self.builder.arguments)  # of the values that have been read

    def rewrite(self) -> None:
        """Replaces the function's ops by those of the terms."""
        with self.function.op.location:
            declare_ties(self.function)
            write(self.builder, self.results())

    def results(self) -> list[View]:
        """Reads every op, and returns what the function returns."""
        views = self.views
        for op in self.function.ops:
            self.graph.location = op.location
            for value, view in zip(op.results, self.read(op, [views[operand] for operand in op.operands])):
                views[value], view.term.origin = view, view.term.origin or value
        return [views[value] for value in self.function.results]

    @cached_property
    def _must_be_exact(self) -> set[ir.Value]:
        return reaching_steps(self.function)

    def read(self, op: ir.Operation, operands: list[View]) -> list[View]:
        """Returns the results of one op."""
        name, graph, result = op.name, self.graph, op.results[0]
        shape = self.function.shape(result)
        if name == "red.broadcast":
            return [operands[0].broadcast(attribute(op, "dims"), shape)]
        if name == "red.reshape":
            return [axes.reshape(graph, operands[0], shape)]
        elements = [element_type(value) for value in op.results]
        if name in ELEMENTWISE:
            operands = [each if each.shape else each.broadcast((), shape) for each in operands]  # a scalar condition
            predicate, method = attribute(op, "predicate"), attribute(op, METHOD)
            return [self.algebra.apply(name, *operands, element=elements[0], predicate=predicate, method=method)]
        if name == "arith.constant":
            return [graph.constant(splat_value(op), elements[0], shape)]
        if name == "red.reduce" and len(operands) == 1 and not reduction_of(op).definition:
            source, kind, dims = operands[0], reduction_of(op), attribute(op, "axes")
            if kind is SUM and op.operands[0] not in self._must_be_exact:
                source = self.algebra.summand(source, product(source.shape[dim] for dim in dims))
            return axes.reduce(graph, source, kind, dims, elements)
        attributes = tuple((op.attributes[i].name, op.attributes[i].attr) for i in range(len(op.attributes)))
        operands = [] if name == "red.iota" else operands
        return graph.add(name, operands, attributes, shape, elements, not is_tensor(result))
