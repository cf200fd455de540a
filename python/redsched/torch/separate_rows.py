"""Proving from a function's IR that it treats each row alone, so that it may be given its rows in chunks.

The proof goes op by op. A value has at most one axis of rows, and what it holds at a place on that axis depends only on
that row of the arguments. A value without such an axis depends on no row, nor on how many there are.
"""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

from redsched.dialect.diagnostics import Diagnostic
from redsched.dialect.function import Function
from redsched.dialect.ops.elementwise import ELEMENTWISE
from redsched.dialect.shapes.extents import Extent, product
from redsched.dialect.syntax import attribute, is_tensor
from redsched.plan import Formula, symbols_in

# Ops that leave each element at its place on every axis that their operands have.
_IN_PLACE = {"arith.constant", "tensor.dim", "red.broadcast", "red.table", "red.bitcast", "red.when", "red.cut"}
_IN_PLACE |= {"red.stop_gradient", "red.variable"}
# Ops that do so on all but the `axes`, or the `axis`, of their first operand.
_ALONG_AXES = {"red.reduce", "red.scan", "red.topk", "red.cutoff", "red.gather", "red.slice", "red.concat"}
_TAKE_EXTENTS = {"red.broadcast", "red.reshape", "red.iota"}


def why_rows_mix(function: Function, by_row: Sequence[int], axes: int) -> str | None:
    """Returns why a row's results may depend on other rows, or on its place among them. None means that they cannot.

    `by_row` numbers the arguments whose first `axes` count the rows. They must have been traced with those open.
    """
    return next(filter(None, (_why_axis_mixes(function, by_row, axis) for axis in range(axes))), None)


def pairs_rows(function: Function, rows: Sequence[Extent]) -> bool:
    """Whether a value has one of these extents twice, so that it sets each row against each other."""
    shapes = (function.shape(value) for op in function.ops for value in op.results if is_tensor(value))
    return any(shape.count(extent) > 1 for shape in shapes for extent in rows)


def is_at_least_one(assumption: Formula) -> bool:
    """Whether a guard asks only that an extent is not 0."""
    return any(assumption in (("+", name, -1), ("+", -1, name)) for name in symbols_in(assumption))


def _why_axis_mixes(function: Function, by_row: Sequence[int], axis: int) -> str | None:
    symbols = [function.shape(function.arguments[number])[axis].lone_symbol for number in by_row]
    if None in symbols:
        return "it matches the rows with a fixed size, such as that of a keyword argument"
    rows = _Rows(function, {symbol for symbol in symbols if symbol is not None})
    for op in function.ops:
        if cause := rows.flaw_of(op):
            return f"{Diagnostic.at(op.location, '').place} {cause}"
    sizes = function.shapes.sizes.values()
    if any(rows.symbols & set(size.symbols) for size in sizes) or any(map(rows.limits, function.shapes.assumptions)):
        return "it depends on the number of rows"
    return None


class _Rows:
    """Where the rows are in each value of a function."""

    def __init__(self, function: Function, symbols: set[int]) -> None:
        self._function, self.symbols, self._names = function, symbols, {f"s{symbol}" for symbol in symbols}
        derived = function.shapes.derived.items()
        self._dependent = symbols | {symbol for symbol, each in derived if self._names & set(symbols_in(each))}

    def flaw_of(self, op: ir.Operation) -> str | None:
        """Returns how an op breaks the rule, if all ops before it keep it."""
        if any(map(self._is_count, op.operands)) and op.name not in _TAKE_EXTENTS:
            return "reads the number of rows"
        if not all(map(self._is_whole, op.results)):
            return "joins or splits rows"
        first = op.operands[0] if op.operands else op.results[0]
        if op.name in _ALONG_AXES:
            axes = attribute(op, "axes") if "axes" in op.attributes else (attribute(op, "axis"),)
            return "works across rows" if set(axes) & set(self._axes(first)) else None
        if op.name == "red.product":
            return "works across rows" if first.type.rank - 1 in self._axes(first) else None
        axes = self._axes(op.results[0])
        if op.name == "red.iota":
            return "reads a row's position" if attribute(op, "axis") in axes else None
        if op.name == "red.random":
            is_keyed = all(axis < attribute(op, "rows") for axis in axes)
            return None if is_keyed else "draws random numbers without a seed or an offset for each row"
        if op.name == "red.reshape":
            return None if self._before(first) == self._before(op.results[0]) else "joins or splits rows"
        return None if op.name in _IN_PLACE or op.name in ELEMENTWISE else "may work across rows"

    def limits(self, assumption: Formula) -> bool:
        """Whether a guard asks more of the rows than that there is one."""
        return bool(self._names & set(symbols_in(assumption))) and not is_at_least_one(assumption)

    def _axes(self, value: ir.Value) -> list[int]:
        shape = self._function.shape(value) if is_tensor(value) else ()
        return [axis for axis, extent in enumerate(shape) if self._dependent & set(extent.symbols)]

    def _is_whole(self, value: ir.Value) -> bool:
        """Whether the rows are one axis of the value, or none."""
        axes = self._axes(value)
        return len(axes) < 2 and all(self._function.shape(value)[axis].lone_symbol in self.symbols for axis in axes)

    def _before(self, value: ir.Value) -> list[object]:
        """Returns how many places precede the axis of the rows, which a reshape must keep."""
        return [product(self._function.shape(value)[:axis]) for axis in self._axes(value)]

    def _is_count(self, value: ir.Value) -> bool:
        """Whether a value counts rows, as every open extent of an argument does."""
        return getattr(value.owner, "name", None) == "tensor.dim"
