"""Formulas of run-time extents, between affine maps in the IR and the plain data of a plan."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.shapes.extents import Extent, product
from redsched.plan import Formula, factors_of

_BINARY = {
    "+": ir.AffineAddExpr,
    "*": ir.AffineMulExpr,
    "ceildiv": ir.AffineCeilDivExpr,
    "floordiv": ir.AffineFloorDivExpr,
    "mod": ir.AffineModExpr,
}


def formula(extent: Extent) -> Formula:
    start: Formula = extent.factor
    return reduce(lambda total, symbol: ("*", total, f"s{symbol}"), extent.symbols, start)


def to_map(formulas: Sequence[Formula | Extent], symbols: int) -> ir.AffineMapAttr:
    expressions = [_to_affine(formula(item) if isinstance(item, Extent) else item) for item in formulas]
    return ir.AffineMapAttr.get(ir.AffineMap.get(0, symbols, expressions))


def from_map(attribute: ir.AffineMapAttr) -> tuple[Formula, ...]:
    return tuple(_from_affine(expression) for expression in attribute.value.results)


def to_extents(place: ir.Operation, written: object, symbols: int) -> tuple[Extent, ...]:
    """Reads an affine map whose results are products of numbers and of the first so many symbols."""
    is_map = isinstance(written, ir.AffineMapAttr) and not written.value.n_dims and written.value.n_symbols <= symbols
    products = [factors_of(each) for each in from_map(written)] if is_map else []
    if not is_map or any(isinstance(factor, tuple) for each in products for factor in each):
        raise refuse(
            place, f"expected an affine map of products of numbers and at most {symbols} symbols, not {written}"
        )
    return tuple(product(Extent.parse(str(factor)) for factor in each) for each in products)


def _to_affine(item: Formula) -> ir.AffineExpr:
    if isinstance(item, int):
        return ir.AffineConstantExpr.get(item)
    if isinstance(item, str):
        return ir.AffineSymbolExpr.get(int(item[1:]))
    operator, left, right = item
    return _BINARY[operator].get(_to_affine(left), _to_affine(right))


def _from_affine(expression: ir.AffineExpr) -> Formula:
    expression = expression.maybe_downcast()
    if isinstance(expression, ir.AffineConstantExpr):
        return int(expression.value)
    if isinstance(expression, ir.AffineSymbolExpr):
        return f"s{expression.position}"
    operator = next(name for name, kind in _BINARY.items() if isinstance(expression, kind))
    return operator, _from_affine(expression.lhs), _from_affine(expression.rhs)
