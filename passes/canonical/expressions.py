"""Terms with Python's operators, for the passes that write new maths."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mlir import ir
from redsched.passes.canonical import axes as canonical_axes
from redsched.passes.canonical.algebra import Algebra
from redsched.passes.canonical.extents import Extents
from redsched.passes.canonical.terms import TermGraph, View

from redsched.dialect.function import Function
from redsched.dialect.methods import EXACT
from redsched.dialect.ops.elementwise import cast_between, comparison
from redsched.dialect.reductions import SUM, Reduction, restarting
from redsched.dialect.reductions.programs import ScalarFunction, ScalarOp
from redsched.dialect.shapes.extents import ONE, Extent, product, replaced, without
from redsched.dialect.shapes.numbering import Shape
from redsched.dialect.syntax import FLAG, element_type, is_tensor, to_attribute
from redsched.dtypes import DType, bool_, int64


def _element(dtype: DType) -> ir.Type:
    return ir.Type.parse(dtype.mlir)


class TermBuilder:
    """Adds terms to the graph of one function."""

    def __init__(self, function: Function) -> None:
        self.function, self.graph = function, TermGraph(function.op.location)
        self.arguments = {value: self._argument(number, value) for number, value in enumerate(function.arguments)}
        self.extents = Extents(self.graph, function, self.arguments)
        self.algebra = Algebra(self.graph, function, self.extents)

    def _argument(self, number: int, value: ir.Value) -> View:
        shape, attributes = self.function.shape(value), (("number", number),)
        (view,) = self.graph.add("argument", (), attributes, shape, [element_type(value)], not is_tensor(value))
        view.term.arguments, view.term.origin = 1 << number, value
        return view

    def read(self, view: View) -> Expression:
        """Returns a view in the type that it is computed in."""
        value = Expression(self, view)
        return value.astype(value.dtype.compute) if value.dtype.is_float else value

    def number(self, value: float, dtype: DType, shape: Shape) -> Expression:
        return Expression(self, self.graph.constant(value, _element(dtype), shape))

    def size(self, extent: Extent, dtype: DType, shape: Shape) -> Expression:
        """Returns an extent as a number, of any type that is computed in."""
        if extent.static is not None:
            return self.number(extent.static, dtype, shape)
        if dtype.is_float:
            return Expression(self, self.extents.count(extent, _element(dtype)).broadcast((), shape))
        index = Expression(self, self.extents.index(extent).broadcast((), shape))
        return index.cast("arith.index_cast", int64).astype(dtype)

    def positions(self, shape: Shape, axes: Sequence[int]) -> Expression:
        """Returns each element's row-major position within these axes."""
        total = None
        for axis in axes:
            (iota,) = self.graph.add("red.iota", (), (("axis", 0),), (shape[axis],), [_element(int64)])
            own = Expression(self, iota.broadcast([axis], shape))
            total = own if total is None else total * self.size(shape[axis], int64, shape) + own
        assert total is not None
        return total

    def op(self, name: str, operands: Sequence[View], shape: Shape, **attributes: Any) -> Expression:
        """Returns an op that moves the elements of its first operand."""
        (view,) = self.graph.add(name, operands, tuple(attributes.items()), shape, [operands[0].term.element])
        return Expression(self, view)

    def totals(
        self, name: str, operands: Sequence[Expression], shape: Shape, kind: Reduction, count: int, **attributes: Any
    ) -> list[Expression]:
        """Returns the `count` results of an op that combines its last operands."""
        views, written = [each.view for each in operands], tuple((kind.attributes | attributes).items())
        results = self.graph.add(name, views, written, shape, [views[-1].term.element] * count)
        return [Expression(self, each) for each in results]

    def call(self, function: ScalarFunction, arguments: Sequence[Expression]) -> list[Expression]:
        """Returns what a user's function makes of these values, element by element."""
        shape = arguments[0].shape if arguments else ()

        def apply(step: ScalarOp, operands: list[Expression]) -> Expression:
            if step.name == "arith.constant":
                return self.number(step.detail, step.types[-1], shape)
            views, element = (each.view for each in operands), _element(step.types[-1])
            method = EXACT if step.name in ("arith.divf", "math.exp", "math.erf", "math.tanh") else None
            return Expression(
                self, self.algebra.apply(step.name, *views, element=element, predicate=step.detail, method=method)
            )

        return function.run(arguments, apply)


def _gathered_at_first(dims: Sequence[int], rank: int) -> list[int]:
    return [*range(dims[0]), *dims, *(dim for dim in range(dims[0], rank) if dim not in dims)]


def _arithmetic(stem: str, for_integers: str, swap: bool = False) -> Callable[[Expression, Any], Expression]:
    def method(self: Expression, other: Any) -> Expression:
        a, b = (self.like(other), self) if swap else (self, self.like(other))
        return a.apply(f"arith.{stem}f" if self.dtype.is_float else f"arith.{for_integers}", b)

    return method


def _comparison(word: str) -> Callable[[Expression, Any], Expression]:
    def method(self: Expression, other: Any) -> Expression:
        name, predicate = comparison(self.dtype.is_float, word)
        operands, flag = (self.view, self.like(other).view), _element(bool_)
        return Expression(self.builder, self.builder.algebra.apply(name, *operands, element=flag, predicate=predicate))

    return method


@dataclass(frozen=True)
class Expression:
    """A view. The other operand of an operator is a number, or an expression of the same shape and type."""

    builder: TermBuilder
    view: View

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def dtype(self) -> DType:
        return self.view.term.dtype

    @property
    def varying(self) -> frozenset[int]:
        """The axes along which its elements may differ."""
        return frozenset(self.view.varying)

    __add__ = __radd__ = _arithmetic("add", "addi")
    __mul__ = __rmul__ = _arithmetic("mul", "muli")
    __sub__, __rsub__ = _arithmetic("sub", "subi"), _arithmetic("sub", "subi", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("div", "divsi"), _arithmetic("div", "divsi", swap=True)
    __lt__, __le__, __gt__, __ge__, equals, differs_from = map(_comparison, ("lt", "le", "gt", "ge", "eq", "ne"))
    is_not_above = _comparison("ule")  # It holds for NaN too, and takes integers to have no sign.

    def __neg__(self) -> Expression:
        return self.apply("arith.negf")

    def __and__(self, other: Expression) -> Expression:
        return self.apply("arith.andi", other)

    def __or__(self, other: Expression) -> Expression:
        return self.apply("arith.ori", other)

    def __invert__(self) -> Expression:
        return self.apply("arith.xori", self.like(1 if self.dtype is bool_ else -1))

    def __lshift__(self, distance: Any) -> Expression:
        return self if distance == 0 else self.apply("arith.shli", self.like(distance))

    def __rshift__(self, distance: Any) -> Expression:
        return self if distance == 0 else self.apply("arith.shrsi", self.like(distance))

    def like(self, other: Any) -> Expression:
        """Returns an expression as it is, and a number in the shape and type of this one."""
        return other if isinstance(other, Expression) else self.builder.number(other, self.dtype, self.shape)

    def apply(self, name: str, *others: Expression) -> Expression:
        """Returns the elementwise op `name` of this and the other operands."""
        return Expression(self.builder, self.builder.algebra.apply(name, self.view, *(each.view for each in others)))

    def where(self, condition: Expression, otherwise: Any = 0) -> Expression:
        return condition.apply("arith.select", self, self.like(otherwise))

    def cast(self, name: str, dtype: DType) -> Expression:
        return Expression(self.builder, self.builder.algebra.apply(name, self.view, element=_element(dtype)))

    def astype(self, dtype: DType) -> Expression:
        if dtype is self.dtype:
            return self
        if self.dtype.is_narrow and dtype is not self.dtype.compute:
            return self.astype(self.dtype.compute).astype(dtype)
        return self.cast(cast_between(self.dtype, dtype, is_signed=self.dtype is not bool_), dtype)

    def operands(self, name: str) -> list[Expression]:
        """Returns its operands if it is the elementwise op `name`, and otherwise none."""
        return [Expression(self.builder, each) for each in self.view.operands(name)]

    def broadcast(self, dims: Sequence[int | None], shape: Shape) -> Expression:
        return Expression(self.builder, self.view.broadcast(dims, shape))

    def reshape(self, shape: Shape) -> Expression:
        return Expression(self.builder, canonical_axes.reshape(self.builder.graph, self.view, shape))

    def merged(self, dims: Sequence[int]) -> Expression:
        """Makes one dimension of some, in the place of the first. What it does not vary along stays a broadcast."""
        order = _gathered_at_first(dims, len(self.shape))
        own = [each if dim in self.varying or dim in dims else ONE for dim, each in enumerate(self.shape)]
        turned = self.broadcast(list(map(order.index, range(len(order)))), tuple(own[dim] for dim in order))
        narrow, shape = (
            replaced(without(each, dims[1:]), dims[0], product(own[dim] for dim in dims)) for each in (own, self.shape)
        )
        return turned.reshape(narrow).broadcast(range(len(shape)), shape)

    def split(self, dims: Sequence[int], shape: Shape) -> Expression:
        """The inverse of `merged`, for a value that had this shape."""
        order = _gathered_at_first(dims, len(shape))
        return self.reshape(tuple(shape[dim] for dim in order)).broadcast(order, shape)

    def without(self, axis: int) -> Expression:
        """Drops an axis along which it does not vary."""
        dims = [None if dim == axis else dim - (dim > axis) for dim in range(len(self.shape))]
        return self.broadcast(dims, without(self.shape, [axis]))

    def element(self, axis: int, place: int) -> Expression:
        """Returns the slice of length 1 at that place."""
        return self.builder.op("red.slice", [self.view], replaced(self.shape, axis, ONE), axis=axis, start=place)

    def gather(self, index: Expression, axis: int, **flags: Any) -> Expression:
        return self.builder.op("red.gather", [self.view, index.view], index.shape, axis=axis, **flags)

    def scatter(
        self, kind: str, index: Expression, values: Expression, axis: int, *needed: Expression, **flags: Any
    ) -> Expression:
        """Returns a `red.scatter` into this."""
        operands = [each.view for each in (self, index, values, *needed)]
        return self.builder.op("red.scatter", operands, self.shape, kind=kind, axis=axis, **flags)

    def grouped(self, kind: Reduction, ids: Expression, count: Extent, axis: int, **flags: Any) -> Expression:
        """Returns the total of each of `count` groups."""
        operands = [ids, Expression(self.builder, self.builder.extents.index(count)), self]
        shape = replaced(self.shape, axis, count)
        return self.builder.totals("red.group", operands, shape, kind, 1, axis=axis, **flags)[0]

    def transposed(self) -> Expression:
        """Swaps the last two axes."""
        rank = len(self.shape)
        return self.broadcast([*range(rank - 2), rank - 1, rank - 2], (*self.shape[:-2], *self.shape[:-3:-1]))

    def product(self, other: Expression, **flags: Any) -> Expression:
        """Returns a `red.product` of this and another stack of matrices."""
        shape, elements = (*self.shape[:-1], other.shape[-2]), [_element(self.dtype.compute)]
        attributes = tuple((name, to_attribute(value)) for name, value in sorted(flags.items()))
        (view,) = self.builder.graph.add("red.product", [self.view, other.view], attributes, shape, elements)
        return Expression(self.builder, view)

    def stored(self, reason: str, *needed: Expression) -> Expression:
        """Returns the same elements, which one kernel stores and later ones load."""
        return self.builder.op("red.cut", [each.view for each in (self, *needed)], self.shape, reason=reason)

    def scan(
        self, kind: Reduction, axis: int, is_reversed: bool = False, starts: Expression | None = None
    ) -> Expression:
        """Returns the running totals. They start again wherever `starts` holds."""
        direction = {"reverse": FLAG} if is_reversed else {}
        if starts is None:
            return self.builder.op("red.scan", [self.view], self.shape, kind=kind.name, axes=(axis,), **direction)
        operands = [self.like(1).where(starts), self]
        return self.builder.totals("red.scan", operands, self.shape, restarting(kind), 2, axes=(axis,), **direction)[1]

    def search(self, amount: Expression, weights: Expression, axis: int) -> list[Expression]:
        """Returns the results of a `red.search` of these bins, repeated to this shape."""
        operands, elements = [self.view, amount.without(axis).view, weights.view], [self.view.term.element] * 2
        results = self.builder.graph.add("red.search", operands, (("axes", (axis,)),), operands[1].shape, elements)
        dims = [dim for dim in range(len(self.shape)) if dim != axis]
        return [Expression(self.builder, each.broadcast(dims, self.shape)) for each in results]

    def reduce(self, kind: Reduction, axes: Sequence[int]) -> Expression:
        """Returns the totals along `axes`, repeated to this shape. A total that many rows share is computed once."""
        kept = [dim for dim in range(len(self.shape)) if dim not in axes]
        skipped = [dim for dim in range(len(self.shape)) if dim not in self.varying and (kind is SUM or dim in kept)]
        narrow = self.view._replace(shape=tuple(ONE if dim in skipped else e for dim, e in enumerate(self.shape)))
        element = _element(kind.result_type(self.dtype))
        (total,) = canonical_axes.reduce(self.builder.graph, narrow, kind, sorted(axes), [element])
        result = Expression(self.builder, total.broadcast(kept, self.shape))
        repeats = product(self.shape[dim] for dim in skipped if dim in axes)
        return result if repeats == ONE else result * self.builder.size(repeats, self.dtype, self.shape)


def joined(parts: Sequence[Expression], axis: int) -> Expression:
    """Concatenates values that each have one element along an axis."""
    if len(parts) == 1:
        return parts[0]
    halves = [joined(half, axis).view for half in (parts[: len(parts) // 2], parts[len(parts) // 2 :])]
    return parts[0].builder.op("red.concat", halves, replaced(parts[0].shape, axis, Extent(len(parts))), axis=axis)
