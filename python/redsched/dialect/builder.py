"""The builder with which the tracer and the passes create maths, and the private functions that ops name."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from redsched.dialect.methods import KEEPS_INFINITY, METHOD
from redsched.dialect.ops.elementwise import cast_between, comparison
from redsched.dialect.reductions import Reduction
from redsched.dialect.shapes.extents import Extent, replaced, without
from redsched.dialect.shapes.inference import Shape
from redsched.dialect.syntax import attribute, children, create, dtype_of, element_type, is_tensor, static_shape
from redsched.dtypes import DType, bool_, float8_e5m2, int64

_UNKNOWN = Extent(1, (-1,))  # a `?` of which nothing more is known


def tensor_type(shape: Shape, element: ir.Type) -> ir.Type:
    dynamic = ir.ShapedType.get_dynamic_size()
    return ir.RankedTensorType.get([dynamic if extent.symbols else extent.factor for extent in shape], element)


def number_attribute(number: float, element: ir.Type) -> ir.Attribute:
    if isinstance(element, ir.FloatType):
        return ir.FloatAttr.get(element, float(number))
    return ir.IntegerAttr.get(element, (int(number) + 2**63) % 2**64 - 2**63)


class Builder:
    """Adds maths on tensors or scalars at the current insertion point.

    It knows a value only by its type, so shape inference must be able to tie each `?` to the ops around it.
    """

    def shape(self, value: ir.Value) -> Shape:
        return tuple(_UNKNOWN if size is None else Extent(size) for size in static_shape(value))

    def type(self, shape: Shape | None, dtype: DType) -> ir.Type:
        """Returns the type of a tensor, or of a scalar if `shape` is None."""
        return ir.Type.parse(dtype.mlir) if shape is None else tensor_type(shape, ir.Type.parse(dtype.mlir))

    def create(self, name: str, operands: Sequence[ir.Value], types: Sequence[ir.Type], **attrs: Any) -> ir.Value:
        """Creates an op, and returns its first result. All other methods go through this one."""
        return create(name, operands, types, attrs).results[0]

    def op(self, name: str, operands: Sequence[ir.Value], shape: Shape | None, dtype: DType, **attrs: Any) -> ir.Value:
        return self.create(name, operands, [self.type(shape, dtype)], **attrs)

    def extent_operands(self, shape: Shape) -> list[ir.Value]:
        """Returns the operands that give an op the `?`s of its result, if they are known."""
        return []

    def number(self, value: float, dtype: DType) -> ir.Value:
        return self.op("arith.constant", [], None, dtype, value=number_attribute(value, self.type(None, dtype)))

    def index_op(self, name: str, *operands: Any) -> ir.Value:
        """Returns a scalar of type `index`. The operand of a constant is its number."""
        index = ir.IndexType.get()
        if name == "arith.constant":
            return self.create(name, [], [index], value=number_attribute(operands[0], index))
        is_needless = name == "arith.index_cast" and operands[0].type == index
        return operands[0] if is_needless else self.create(name, operands, [index])

    def integer(self, value: ir.Value) -> ir.Value:
        """Returns values of the type `index` as i64, and others as they are."""
        if not isinstance(element_type(value), ir.IndexType):
            return value
        return self.op("arith.index_cast", [value], self.shape(value) if is_tensor(value) else None, int64)

    def apply(self, name: str, *operands: ir.Value | float, dtype: DType | None = None, **attrs: Any) -> ir.Value:
        """Returns an elementwise op. Scalars are repeated. The last value gives numbers and the result their type."""
        like = dtype_of([each for each in operands if isinstance(each, ir.Value)][-1])
        values = [self.integer(each) if isinstance(each, ir.Value) else self.number(each, like) for each in operands]
        shape = max((self.shape(value) for value in values if is_tensor(value)), key=len, default=None)
        values = values if shape is None else [self.spread(value, shape) for value in values]
        if name == "arith.truncf" and dtype is float8_e5m2:  # as upstream's cast does
            attrs[METHOD] = KEEPS_INFINITY
        return self.op(name, values, shape, dtype or like, **attrs)

    def compare(self, word: str, a: ir.Value, b: ir.Value | float) -> ir.Value:
        name, predicate = comparison(dtype_of(a).is_float, word)
        return self.apply(name, a, b, dtype=bool_, predicate=predicate)

    def select(self, condition: ir.Value, a: ir.Value | float, b: ir.Value | float) -> ir.Value:
        return self.apply("arith.select", condition, a, b)

    def convert(self, value: ir.Value, dtype: DType, is_signed: bool = True) -> ir.Value:
        if dtype_of(value) is dtype:
            return self.integer(value)
        return self.apply(cast_between(dtype_of(value), dtype, is_signed), value, dtype=dtype)

    def spread(self, value: ir.Value, shape: Shape, dims: Sequence[int] | None = None) -> ir.Value:
        """Returns a broadcast. By default the value keeps the places of the dimensions that it has."""
        value = self.integer(value)
        dims = tuple(range(len(static_shape(value))) if dims is None else dims)
        if value.type == self.type(shape, dtype_of(value)) and dims == tuple(range(len(shape))):
            self.equate(self.shape(value), shape)
            return value
        return self.op("red.broadcast", [value, *self.extent_operands(shape)], shape, dtype_of(value), dims=dims)

    def equate(self, left: Sequence[Extent], right: Sequence[Extent]) -> None:
        """Takes note that two shapes are equal, if extents are followed."""

    def reshape(self, value: ir.Value, shape: Shape) -> ir.Value:
        return self.op("red.reshape", [self.integer(value), *self.extent_operands(shape)], shape, dtype_of(value))

    def without_units(self, value: ir.Value, axes: Sequence[int]) -> ir.Value:
        """Drops these axes, whose extent is 1."""
        return self.reshape(value, without(self.shape(value), axes))

    def slice(self, value: ir.Value, axis: int, start: Extent, length: Extent) -> ir.Value:
        """Returns a slice whose start and length are constants."""
        shape = replaced(self.shape(value), axis, length)
        return self.op("red.slice", [value], shape, dtype_of(value), axis=axis, start=start.factor)

    def reduce(self, kind: Reduction, x: ir.Value, axes: Sequence[int], *others: ir.Value, count: int = 1) -> ir.Value:
        """Returns the first of `count` results. `others` are the op's other operands."""
        result = self.type(without(self.shape(x), axes), kind.result_type(dtype_of(x)))
        return self.create("red.reduce", [x, *others], [result] * count, axes=tuple(axes), **kind.attributes)


def add_function(
    module: ir.Operation, inputs: Sequence[ir.Type], body: Callable[..., Sequence[ir.Value]], **attrs: Any
) -> ir.Operation:
    """Appends a `func.func` to a module. `body` takes its arguments, creates its ops, and returns its results."""
    with ir.InsertionPoint(module.regions[0].blocks[0]):
        function = create("func.func", attrs=attrs, regions=1)
    block = function.regions[0].blocks.append(*inputs)
    with ir.InsertionPoint(block):
        results = create("func.return", body(*block.arguments)).operands
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, [each.type for each in results]))
    return function


def as_helper(function: ir.Operation, stem: str) -> ir.Attribute:
    """Makes a new function private, names it after `stem`, and returns its symbol. An equal helper takes its place."""

    def unnamed(op: ir.Operation) -> str:
        return str(op.get_asm(use_local_scope=True, assume_verified=True).partition("(")[2])

    others = {attribute(each, "sym_name"): each for each in children(function.parent) if each != function}
    names = (f"{stem}_{number}" if number else stem for number in itertools.count())
    function.attributes["sym_name"] = ir.StringAttr.get(stem)
    function.attributes["sym_visibility"] = ir.StringAttr.get("private")
    while (name := next(names)) in others:
        if attribute(others[name], "sym_visibility") == "private" and unnamed(others[name]) == unnamed(function):
            function.erase()
            break
    else:
        function.attributes["sym_name"] = ir.StringAttr.get(name)
    return ir.FlatSymbolRefAttr.get(name)
