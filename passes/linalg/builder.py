"""The builder for the conversion, which follows the run-time extents of each value as it goes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mlir import ir

from redsched.dialect.builder import Builder
from redsched.dialect.definition import SHAPE_RULES
from redsched.dialect.diagnostics import refuse
from redsched.dialect.shapes.arguments import Measurer, declare
from redsched.dialect.shapes.extents import ONE, ZERO, Extent, product, replaced
from redsched.dialect.shapes.inference import Inference, Shape
from redsched.dialect.syntax import attribute, dtype_of, is_tensor, producer, static_shape
from redsched.dtypes import DType, int64
from redsched.plan import Formula


class ShapedBuilder(Builder):
    """Adds ops to a `func.func`, and runs shape inference on each."""

    def __init__(self, function: ir.Operation) -> None:
        self.function, self.inference = function, Inference(function, SHAPE_RULES)
        self.equalities = self.inference.equalities
        self._indices: dict[Formula, ir.Value] = {}

    def shape(self, value: ir.Value) -> Shape:
        return tuple(map(self.equalities.resolve, self.inference.of[value]))

    def places(self, op: ir.Operation) -> dict[int, int] | None:
        """If an op only moves, adds or drops axes, maps each axis of its input that is longer than 1 to its place."""
        if op.name not in ("red.broadcast", "red.reshape"):
            return None
        shapes = self.shape(op.operands[0]), self.shape(op.result)
        before, after = ([axis for axis, extent in enumerate(shape) if extent != ONE] for shape in shapes)
        if op.name == "red.broadcast":
            return {axis: attribute(op, "dims")[axis] for axis in before}
        is_same = [shapes[0][axis] for axis in before] == [shapes[1][axis] for axis in after]
        return dict(zip(before, after)) if is_same else None

    def create(self, name: str, operands: Sequence[ir.Value], types: Sequence[ir.Type], **attrs: Any) -> ir.Value:
        result = super().create(name, operands, types, **attrs)
        self.inference.add(result.owner.operation)
        return result

    def type(self, shape: Shape | None, dtype: DType) -> ir.Type:
        shape = shape and tuple(map(self.equalities.resolve, shape))
        if (least := min((extent.static or 0 for extent in shape or ()), default=0)) < 0:
            raise refuse(ir.Location.current, f"an extent here is {least} in every call")
        return super().type(shape, dtype)

    def extent_operands(self, shape: Shape) -> list[ir.Value]:
        return [self.index(extent) for extent in map(self.equalities.resolve, shape) if extent.symbols]

    def rewind(self) -> None:
        """Must be called before the insertion point moves back, or ops are erased."""
        self._indices.clear()

    def index(self, extent: Extent) -> ir.Value:
        """Returns an extent as a scalar of type `index`."""
        if (formula := self.equalities.formula(extent)) not in self._indices:
            self._indices[formula] = Measurer(self._given(), self.equalities.formula, self.index_op).compute(formula)
        return self._indices[formula]

    def _given(self) -> dict[ir.Value, Shape]:
        """Returns the extents of each argument. An integer is one, and any other scalar has none."""
        known = self.inference
        return {each: (known.integers[each],) if each in known.integers else known.of[each] for each in known.arguments}

    def write_guards(self) -> None:
        """Puts what has been learnt or assumed of the arguments' extents into `red.extents` and `red.assume`."""
        equalities, known = self.equalities, self.inference
        assumed = [each for each in map(equalities.resolve, known.assumed) if not equalities.is_never_negative(each)]
        used = set().union(*map(equalities.sources, assumed))
        given = {
            value: [equalities.resolve(each) for each in extents]
            for value, extents in self._given().items()
            if None in static_shape(value) or value in known.declared or (extents and used & set(extents[0].symbols))
        }
        sources = set().union(*(equalities.sources(each) for extents in given.values() for each in extents))
        if given and used <= sources:  # or else shape inference will say what is wrong, if anything is
            if "red.assume" in self.function.attributes:
                del self.function.attributes["red.assume"]
            declare(self.function, equalities, given, assumed)

    def equate(self, left: Sequence[Extent], right: Sequence[Extent]) -> None:
        for pair in zip(left, right):
            if not self.equalities.unify(*pair):
                a, b = map(self.equalities.resolve, pair)
                raise refuse(ir.Location.current, f"the extents {a} and {b} must be equal here, which cannot be shown")

    def fit(self, value: ir.Value, kind: ir.Type) -> ir.Value:
        """Returns a value in the type `kind`, which may have `?` in other places, or `index` for i64."""
        if value.type == kind or (is_tensor(value) and not isinstance(kind, ir.RankedTensorType)):
            return value
        if not isinstance(kind, ir.RankedTensorType):
            return self.create("arith.index_cast", [value], [kind])
        known = [(dim, each, kind.is_dynamic_dim(dim)) for dim, each in enumerate(self.shape(value))]
        self.equate(self.shape(value), [each if is_open else Extent(kind.shape[dim]) for dim, each, is_open in known])
        extents = [self.index(each) for _, each, is_open in known if is_open]
        plain = ir.RankedTensorType.get(kind.shape, self.type(None, dtype_of(value)))
        value = self.create("red.broadcast", [self.integer(value), *extents], [plain], dims=tuple(range(kind.rank)))
        is_index = isinstance(kind.element_type, ir.IndexType)
        return self.create("arith.index_cast", [value], [kind]) if is_index else value

    def row_major(self, outer: ir.Value, extent: Extent, inner: ir.Value) -> ir.Value:
        """Returns the position of an element from its indices along two axes, the inner of which has that extent."""
        return self.apply("arith.addi", self.apply("arith.muli", outer, self.index(extent)), inner)

    def iota(self, shape: Shape, axis: int) -> ir.Value:
        return self.op("red.iota", self.extent_operands(shape), shape, int64, axis=axis)

    def reshape(self, value: ir.Value, shape: Shape) -> ir.Value:
        equalities, before = self.equalities, self.shape(value)
        if before == tuple(map(equalities.resolve, shape)):
            return self.spread(value, shape)
        if product(before) != equalities.resolve(product(shape)):  # then the divisions in the shape leave no rest
            for dividend, divisor in equalities.quotients(equalities.resolve(product(shape))):
                equalities.unify(dividend, (quotient := equalities.fresh()) * divisor, keep=quotient)
        self.equate([product(before)], [product(shape)])
        return super().reshape(value, shape)

    def slice(self, value: ir.Value, axis: int, start: Extent, length: Extent) -> ir.Value:
        start, length, shape = self.equalities.resolve(start), self.equalities.resolve(length), self.shape(value)
        if (start, length) == (ZERO, shape[axis]):
            return value
        if (joined := producer(value, "red.concat")) and attribute(joined, "axis") == axis:
            first, second = joined.operands
            later = self.equalities.subtract(start, self.shape(first)[axis])
            if self.equalities.is_never_negative(later):
                return self.slice(second, axis, later, length)
            if self.equalities.is_never_negative(self.equalities.subtract(ZERO, self.equalities.add(later, length))):
                return self.slice(first, axis, start, length)
        if not (start.symbols or length.symbols):
            return super().slice(value, axis, start, length)
        operands = value, self.index(start), self.index(length)
        return self.op("red.slice", operands, replaced(shape, axis, length), dtype_of(value), axis=axis, start=0)

    def concatenate(self, parts: Sequence[ir.Value], axis: int) -> ir.Value:
        parts = [part for part in parts if self.shape(part)[axis] != ZERO] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        first, second = (self.concatenate(half, axis) for half in (parts[: len(parts) // 2], parts[len(parts) // 2 :]))
        total = self.equalities.add(self.shape(first)[axis], self.shape(second)[axis])
        shape = replaced(self.shape(first), axis, total)
        return self.op("red.concat", [first, second], shape, dtype_of(first), axis=axis)
