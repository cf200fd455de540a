"""Run-time extents as terms, computed from the arguments."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mlir import ir
from redsched.passes.canonical.terms import TermGraph, View

from redsched.dialect.function import Function
from redsched.dialect.shapes.arguments import Given, Measurer, declare
from redsched.dialect.shapes.equalities import Equalities
from redsched.dialect.shapes.extents import ONE, ZERO, Extent
from redsched.dialect.shapes.formulas import formula
from redsched.dialect.syntax import static_shape
from redsched.plan import multiply


class Extents:
    """Builds any extent of `function` from its `arguments`, which have views in `graph`."""

    def __init__(self, graph: TermGraph, function: Function, arguments: Mapping[ir.Value, View]) -> None:
        self._graph, self._arguments = graph, arguments
        self._measurer = Measurer(_given(function), formula, self._index_op, function.shapes.derived)
        self._first_new, self._new = function.symbols, list[tuple[Extent, int, int]]()

    def index(self, extent: Extent) -> View:
        """Returns an extent as a scalar of type `index`."""
        if new := [symbol for symbol in extent.symbols if symbol >= self._first_new]:
            dividend, divisor, plus = self._new[new[0] - self._first_new]
            rest = extent.over(Extent(1, (new[0],))) or ONE
            value = self.index(dividend)
            for name, operand in (("divui", Extent(divisor)), ("addi", Extent(plus)), ("muli", rest)):
                is_needless = operand == (ZERO if name == "addi" else ONE)
                value = value if is_needless else self._index_op(f"arith.{name}", value, self.index(operand))
            return value
        given = next((name for name, (_, _, each) in self._measurer.places.items() if each == extent), None)
        return self._measurer.compute(given if given and extent.symbols else multiply([formula(extent)]))

    def quotient(self, extent: Extent, divisor: int, plus: int) -> Extent:
        """Returns `extent // divisor + plus`. If that is known only at run time, it is a new symbol."""
        if extent.static is not None:
            return Extent(extent.factor // divisor + plus)
        if (key := (extent, divisor, plus)) not in self._new:
            self._new.append(key)
        return Extent(1, (self._first_new + self._new.index(key),))

    def count(self, extent: Extent, element: ir.Type) -> View:
        """Returns an extent as a scalar of the floating type `element`."""
        if extent.static is not None:
            return self._graph.constant(extent.static, element)
        integer = self._graph.elementwise("arith.index_cast", [self.index(extent)], ir.IntegerType.get_signless(64))
        return self._graph.elementwise("arith.sitofp", [integer], element)

    def _index_op(self, name: str, first: Any, *others: View) -> View:
        graph, index = self._graph, ir.IndexType.get()
        if name == "arith.constant":
            return graph.constant(first, index)
        first = self._arguments[first] if isinstance(first, ir.Value) else first
        if name == "tensor.dim":
            return graph.add(name, [first, *others], (), (), [index], is_scalar=True)[0]
        return graph.elementwise(name, [first, *others], index) if others or first.term.element != index else first


def declare_ties(function: Function) -> None:
    """Writes `red.extents` on the arguments if only the ops show how their extents are related, as those may go."""
    sizes, given = function.shapes.sizes, _given(function)
    given = {value: extents for value, extents in given.items() if value in sizes or None in static_shape(value)}
    extents = [extent for each in given.values() for extent in each if extent.symbols]
    symbols = {extent.lone_symbol for extent in extents}
    unknowns = sum(value in sizes or static_shape(value).count(None) for value in given)
    are_tied = len(symbols) != unknowns or None in symbols
    are_derived = any(symbol in function.shapes.derived for extent in extents for symbol in extent.symbols)
    if are_tied and not are_derived and not function.shapes.declared:
        declare(function.op, Equalities(), given)


def _given(function: Function) -> Given:
    sizes = function.shapes.sizes
    return {value: [sizes[value]] if value in sizes else function.shape(value) for value in function.arguments}
