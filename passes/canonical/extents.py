"""Run-time extents as terms, computed from the arguments."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from mlir import ir
from redsched.passes.canonical.terms import Graph, View

from redsched.dialect.function import Function
from redsched.dialect.shapes.extents import Extent
from redsched.dialect.shapes.formulas import formula, to_map
from redsched.dialect.syntax import attribute, static_shape, to_attribute
from redsched.plan import Formula, multiply, solve

_INDEX_OPS = {"+": "arith.addi", "*": "arith.muli", "floordiv": "arith.divsi"}


class Extents:
    """Builds any extent of `function` from its `arguments`, which are views in `graph`."""

    def __init__(self, graph: Graph, function: Function, arguments: Sequence[View]) -> None:
        self._graph, self._function = graph, function
        self._measured: dict[str, tuple[View, int, Extent]] = {}
        for value, view in zip(function.arguments, arguments):
            for dim, extent in enumerate(_extents_of(function, value)):
                self._measured[f"given{len(self._measured)}"] = view, dim, extent

    def index(self, extent: Extent) -> View:
        """Returns an extent as a scalar of type `index`."""
        given = next((name for name, (_, _, each) in self._measured.items() if each == extent), None)
        return self._build(given if given and extent.symbols else multiply([formula(extent)]))

    def count(self, extent: Extent, element: ir.Type) -> View:
        """Returns an extent as a scalar of the floating type `element`."""
        if extent.static is not None:
            return self._graph.constant(extent.static, element)
        integer = self._graph.elementwise("arith.index_cast", [self.index(extent)], ir.IntegerType.get_signless(64))
        return self._graph.elementwise("arith.sitofp", [integer], element)

    @cached_property
    def _definitions(self) -> dict[str, Formula]:
        equations = [(formula(extent), name) for name, (_, _, extent) in self._measured.items()]
        return dict(solve(equations, [(f"s{symbol}", each) for symbol, each in self._function.shapes.derived.items()]))

    def _build(self, item: Formula) -> View:
        graph, index = self._graph, ir.IndexType.get()
        if isinstance(item, int):
            return graph.constant(item, index)
        if isinstance(item, tuple):
            return graph.elementwise(_INDEX_OPS[item[0]], [self._build(item[1]), self._build(item[2])])
        if item not in self._measured:
            return self._build(self._definitions[item])
        argument, dim, _ = self._measured[item]
        if not argument.term.is_scalar:
            return graph.add("tensor.dim", [argument, graph.constant(dim, index)], (), (), [index], True)[0]
        return argument if argument.term.element == index else graph.elementwise("arith.index_cast", [argument], index)


def declare_ties(function: Function) -> None:
    """Writes `red.extents` on the arguments if only the ops show how their extents are related, as those may go."""
    attrs = attribute(function.op, "arg_attrs") or [{} for _ in function.arguments]
    if any("red.extents" in each for each in attrs):
        return
    given = [_extents_of(function, value) for value in function.arguments]
    unknowns = sum(value in function.shapes.sizes or _count_unknown(value) for value in function.arguments)
    symbols = {extent.lone_symbol for extents in given for extent in extents if extent.symbols}
    if (len(symbols) == unknowns and None not in symbols) or any(
        symbol in function.shapes.derived for extents in given for extent in extents for symbol in extent.symbols
    ):
        return
    count = 1 + max((symbol for extents in given for extent in extents for symbol in extent.symbols), default=-1)
    written = list(function.op.attributes["arg_attrs"]) if "arg_attrs" in function.op.attributes else []
    for number, (value, extents) in enumerate(zip(function.arguments, given)):
        attrs[number] = {named.name: named.attr for named in _entries(written[number])} if written else {}
        if value in function.shapes.sizes or _count_unknown(value):
            attrs[number]["red.extents"] = to_map(extents, count)
    function.op.attributes["arg_attrs"] = to_attribute(attrs)


def _entries(dictionary: ir.DictAttr) -> list[ir.NamedAttribute]:
    return [dictionary[number] for number in range(len(dictionary))]


def _count_unknown(value: ir.Value) -> int:
    return static_shape(value).count(None)


def _extents_of(function: Function, argument: ir.Value) -> Sequence[Extent]:
    """Returns a tensor's shape, or the extent that an integer serves as."""
    sizes = function.shapes.sizes
    return [sizes[argument]] if argument in sizes else function.shape(argument)
