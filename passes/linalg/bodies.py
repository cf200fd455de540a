"""The scalar ops in the region of a `linalg` or `tensor` op, as ops on tensors over all of its loops."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np
from mlir import ir
from redsched.passes.linalg.builder import ShapedBuilder
from redsched.passes.linalg.constants import repeated_number
from redsched.passes.linalg.expansions import EXPANSIONS, constant_power, on_booleans
from redsched.passes.linalg.indices import Indices
from redsched.passes.linalg.reading import Reading

from redsched.dialect.diagnostics import refuse
from redsched.dialect.ops import elementwise
from redsched.dialect.shapes.extents import Extent
from redsched.dialect.shapes.inference import Shape
from redsched.dialect.syntax import attribute, children, dtype_of, producer
from redsched.dtypes import DType, bool_, float32, float64, int64

AFFINE_OPS = ("affine.apply", "affine.min", "affine.max")
_AFFINE = {
    ir.AffineAddExpr: "arith.addi",
    ir.AffineMulExpr: "arith.muli",
    ir.AffineFloorDivExpr: "arith.floordivsi",
    ir.AffineCeilDivExpr: "arith.ceildivsi",
}


class Values:
    """Maps each value of the function that is being converted to its replacement."""

    def __init__(self, function: ir.Operation) -> None:
        self.builder = ShapedBuilder(function)
        self.indices = Indices(self.builder)
        self.converted: dict[ir.Value, ir.Value] = {}

    def __getitem__(self, value: ir.Value) -> ir.Value:
        return self.converted.get(value, value)

    def defined(self, op: ir.Operation, value: ir.Value) -> ir.Value:
        """Returns the replacement of a value whose elements `op` reads, and refuses a tensor that has none yet."""
        if producer(value, "tensor.empty"):
            raise refuse(op, f"'{op.name}' reads a tensor.empty, whose elements are undefined; fill it first")
        return self[value]


class LoopBody:
    """Converts ops for each point of `loops`. A value that is the same at all of them stays a scalar."""

    def __init__(self, values: Values, loops: Shape, known: dict[ir.Value, ir.Value]) -> None:
        self._values, self._builder, self._loops, self.known = values, values.builder, loops, known
        self._branches: list[ir.Value] = []  # the conditions under which the present op runs
        self._assertions: list[ir.Value] = []  # those that depend on data

    def __getitem__(self, scalar: ir.Value) -> ir.Value:
        return self.known[scalar] if scalar in self.known else self._values[scalar]

    def result(self, scalar: ir.Value) -> ir.Value:
        """Returns a scalar over all loops. Where an assertion fails it is NaN, or for other types an error."""
        value = self._builder.spread(self[scalar], self._loops)
        for holds in self._assertions:
            if dtype_of(value).is_float:
                value = self._builder.select(holds, value, math.nan)
            else:
                value = self._builder.apply("red.check", holds, value)
        return value

    def run(self, ops: Iterable[ir.Operation]) -> None:
        for op in ops:
            with op.location:
                self.known.update(zip(op.results, self.convert(op)))

    def convert(self, op: ir.Operation) -> Sequence[ir.Value]:
        builder, operands = self._builder, [self[operand] for operand in op.operands]
        if op.name == "linalg.index":
            return [builder.iota(self._loops, attribute(op, "dim"))]
        if op.name == "arith.constant" and not isinstance(op.result.type, ir.ShapedType):
            return [builder.number(attribute(op, "value"), dtype_of(op.result))]
        if op.name == "tensor.dim":
            dim, shape = self._values.indices.extent(operands[1]).static, builder.shape(operands[0])
            if dim is None or not 0 <= dim < len(shape):
                raise refuse(op, f"'tensor.dim' needs a constant dimension from 0 to {len(shape) - 1}")
            return [builder.index(shape[dim])]
        if op.name == "tensor.extract":
            return [self._extract(self._values.defined(op, op.operands[0]), operands[1:])]
        if op.name in AFFINE_OPS:
            first, *others = self.affine(op.attributes["map"].value, operands)
            for other in others:
                first = builder.apply(f"arith.{op.name[-3:]}si", first, other)
            return [first]
        if op.name == "cf.assert":
            return self._assert(operands[0])
        if op.name == "scf.if":
            return self._choose(op, operands[0])
        if op.name == "builtin.unrealized_conversion_cast" and len(operands) == len(op.results) == 1:
            return [builder.apply("red.bitcast", operands[0], dtype=dtype_of(op.result))]
        if op.name == "math.sincos":
            return [builder.apply(name, operands[0]) for name in ("math.sin", "math.cos")]
        if op.name not in elementwise.ELEMENTWISE and op.name not in EXPANSIONS:
            raise refuse(op, f"'{op.name}' has no elementwise form in a fusion, so it cannot be converted")
        return [self._elementwise(op, operands)]

    def affine(self, indexing: ir.AffineMap, operands: Sequence[ir.Value]) -> list[ir.Value]:
        """Returns the results of a map, whose operands are its dimensions and then its symbols."""
        builder = self._builder

        def build(expression: ir.AffineExpr) -> ir.Value:
            expression = expression.maybe_downcast()
            if isinstance(expression, ir.AffineConstantExpr):
                return builder.number(expression.value, int64)
            if isinstance(expression, ir.AffineDimExpr | ir.AffineSymbolExpr):
                first = indexing.n_dims if isinstance(expression, ir.AffineSymbolExpr) else 0
                return operands[first + expression.position]
            left, right = build(expression.lhs), build(expression.rhs)
            if isinstance(expression, ir.AffineModExpr):
                whole = builder.apply("arith.muli", self._expand("arith.floordivsi", int64, left, right), right)
                return builder.apply("arith.subi", left, whole)
            name = _AFFINE[type(expression)]
            return self._expand(name, int64, left, right) if name in EXPANSIONS else builder.apply(name, left, right)

        return list(map(build, indexing.results))

    def _extract(self, source: ir.Value, places: list[ir.Value]) -> ir.Value:
        """A loop that alone indexes an axis is taken to cover it, where each has a run-time extent of its own.

        Front ends know that a batch of labels is as long as its batch of logits, but do not write it down.
        """
        builder, is_inside = self._builder, not self._branches
        for extent, form in zip(builder.shape(source), map(self._values.indices.linear, places)):
            if is_inside and form and form.offset == Extent(0) and list(form.steps.values()) == [Extent(1)]:
                pair = [builder.equalities.resolve(each) for each in (extent, self._loops[next(iter(form.steps))])]
                is_alike = pair[0].magnitude == pair[1].magnitude and pair[0].symbols
                if is_alike and not any(map(builder.equalities.is_derived, pair[0].symbols + pair[1].symbols)):
                    builder.equalities.unify(*pair)
        return Reading(builder, self._values.indices, self._loops, is_inside).of(source, places)

    def _assert(self, condition: ir.Value) -> list[ir.Value]:
        for branch in self._branches:
            condition = self._builder.select(branch, condition, 1)
        if not self._values.indices.require(condition):
            self._assertions.append(condition)
        return []

    def _choose(self, op: ir.Operation, condition: ir.Value) -> list[ir.Value]:
        """Both branches are computed. Neither can do harm, since a gather reads nothing out of range."""
        yielded = []
        for region, branch in zip(op.regions, (condition, self._builder.apply("arith.xori", condition, 1))):
            for block in region.blocks:
                *ops, end = (each.operation for each in block.operations)
                self._branches.append(branch)
                self.run(ops)
                self._branches.pop()
                yielded.append([self[operand] for operand in end.operands])
        return [self._builder.select(condition, *pair) for pair in zip(*yielded)]

    def _elementwise(self, op: ir.Operation, operands: list[ir.Value]) -> ir.Value:
        builder, dtype, numbers = self._builder, dtype_of(op.result), [*map(repeated_number, operands)]
        if attribute(op, "roundingmode", 0):
            raise refuse(op, f"'{op.name}' can round only to_nearest_even in a fusion; remove its rounding mode")
        if op.name in ("arith.index_cast", "arith.index_castui"):
            return builder.convert(operands[0], dtype, is_signed=op.name == "arith.index_cast")
        is_number = numbers[0] is not None and not builder.shape(operands[0])
        if is_number and op.name in ("arith.extf", "arith.truncf", "arith.sitofp"):
            number = np.array(numbers[0]).astype(dtype_of(operands[0]).numpy)
            return builder.number(float(dtype.round(elementwise.meaning_of(op.name, float64.numpy)(number))), dtype)
        if op.name == "math.powf" and (power := constant_power(builder, operands[0], numbers[1])):
            return power
        if op.name in EXPANSIONS:
            return self._expand(op.name, dtype, *operands)
        is_arithmetic = op.name not in (*elementwise.LOGIC, *elementwise.CASTS, *elementwise.COMPARISONS)
        if dtype is bool_ and op.name.endswith("i") and is_arithmetic:
            return on_booleans(builder, op.name, *operands)
        if op.name == "arith.cmpf":
            operands = self._narrowed(operands)
        return builder.apply(op.name, *operands, dtype=dtype, predicate=attribute(op, "predicate"))

    def _expand(self, name: str, dtype: DType, *operands: ir.Value) -> ir.Value:
        result = EXPANSIONS[name](self._builder, dtype, *operands)
        if "div" in name:
            self._values.indices.quotients[result] = name, operands
        return result

    def _narrowed(self, operands: list[ir.Value]) -> list[ir.Value]:
        """torch-mlir compares with a Python number in f64. Where f32 holds that number, f32 gives the same answer."""

        def narrow(value: ir.Value, dtype: DType) -> ir.Value | None:
            if (number := repeated_number(value)) is not None:
                return self._builder.number(number, dtype) if float(dtype.round(number)) == number else None
            widened = producer(value, "arith.extf")
            return self._builder.convert(widened.operands[0], dtype) if widened else None

        narrowed = [narrow(each, float32) for each in operands if dtype_of(each) is float64]
        return narrowed if narrowed and all(each is not None for each in narrowed) else operands


def body_ops(op: ir.Operation) -> tuple[list[ir.Operation], list[ir.Value]]:
    """Returns the ops of a region without its terminator, and the values that this yields."""
    *ops, end = children(op)
    return ops, list(end.operands)
