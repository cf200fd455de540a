"""Creating the ops of a fusion, while following the shape of each value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mlir import ir

from redsched.dialect.definition import SHAPE_RULES
from redsched.dialect.diagnostics import refuse
from redsched.dialect.methods import KEEPS_INFINITY, METHOD
from redsched.dialect.ops.elementwise import COMPARISONS
from redsched.dialect.reductions import Reduction
from redsched.dialect.shapes.extents import ONE, ZERO, Extent, product
from redsched.dialect.shapes.formulas import to_map
from redsched.dialect.shapes.inference import Inference, Shape
from redsched.dialect.syntax import attribute, create, dtype_of, is_tensor, producer, static_shape, to_attribute
from redsched.dtypes import DType, bool_, float8_e5m2, int64
from redsched.plan import Formula, solve

_INDEX_OPS = {"+": "arith.addi", "*": "arith.muli", "floordiv": "arith.divsi"}


class Builder:
    """Adds ops to a `func.func` at the current insertion point."""

    def __init__(self, function: ir.Operation) -> None:
        self.function, self.inference = function, Inference(function, SHAPE_RULES)
        self.equalities = self.inference.equalities
        self._indices: dict[Formula, ir.Value] = {}

    def shape(self, value: ir.Value) -> Shape:
        return tuple(map(self.equalities.resolve, self.inference.of[value]))

    def places(self, op: ir.Operation) -> dict[int, int] | None:
        """Returns where each axis above 1 goes, if an op only moves, adds or drops axes."""
        if op.name not in ("red.broadcast", "red.reshape"):
            return None
        shapes = self.shape(op.operands[0]), self.shape(op.result)
        before, after = ([axis for axis, extent in enumerate(shape) if extent != ONE] for shape in shapes)
        if op.name == "red.broadcast":
            return {axis: attribute(op, "dims")[axis] for axis in before}
        is_same = [shapes[0][axis] for axis in before] == [shapes[1][axis] for axis in after]
        return dict(zip(before, after)) if is_same else None

    def op(self, name: str, operands: Sequence[ir.Value], shape: Shape | None, dtype: DType, **attrs: Any) -> ir.Value:
        """Creates an op with one result, which is a scalar if `shape` is None."""
        kind = ir.Type.parse(dtype.mlir) if shape is None else self._tensor_type(shape, dtype)
        return self._create(name, operands, kind, attrs)

    def _create(self, name: str, operands: Sequence[ir.Value], kind: ir.Type, attrs: dict[str, Any]) -> ir.Value:
        made = create(name, operands, [kind], attrs)
        self.inference.add(made)
        return made.result

    def _tensor_type(self, shape: Shape, dtype: DType) -> ir.Type:
        sizes = [self.equalities.resolve(extent).static for extent in shape]
        if any(size is not None and size < 0 for size in sizes):
            raise refuse(ir.Location.current, f"an extent here is {min(filter(None, sizes))} in every call")
        unknown = ir.ShapedType.get_dynamic_size()
        return ir.RankedTensorType.get([unknown if n is None else n for n in sizes], ir.Type.parse(dtype.mlir))

    def _open_extents(self, shape: Shape) -> list[ir.Value]:
        return [self.index(extent) for extent in map(self.equalities.resolve, shape) if extent.symbols]

    def number(self, value: float, dtype: DType) -> ir.Value:
        kind = ir.Type.parse(dtype.mlir)
        given = ir.FloatAttr.get(kind, float(value)) if dtype.is_float else ir.IntegerAttr.get(kind, int(value))
        return self.op("arith.constant", [], None, dtype, value=given)

    def rewind(self) -> None:
        """Must be called before the insertion point moves back, or ops are erased."""
        self._indices.clear()

    def index(self, extent: Extent) -> ir.Value:
        """Returns an extent as a scalar of type `index`."""
        return self._compute(self.equalities.formula(extent))

    def _compute(self, formula: Formula) -> ir.Value:
        if formula not in self._indices:
            index = ir.IndexType.get()
            if isinstance(formula, int):
                made = self._create("arith.constant", [], index, {"value": ir.IntegerAttr.get(index, formula)})
            elif isinstance(formula, tuple):
                made = self._create(_INDEX_OPS[formula[0]], [*map(self._compute, formula[1:])], index, {})
            else:
                made = self._measure(formula)
            self._indices[formula] = made
        return self._indices[formula]

    def _measure(self, name: str) -> ir.Value:
        """`name` is a symbol, or the place of an extent among those of the arguments."""
        places = [(value, dim, each) for value, extents in self._given().items() for dim, each in enumerate(extents)]
        if name.startswith("s"):
            equations = [(self.equalities.formula(each), f"place{n}") for n, (_, _, each) in enumerate(places)]
            if name not in (solved := dict(solve(equations, ()))):
                raise refuse(ir.Location.current, "a run-time extent here does not follow from the arguments' shapes")
            return self._compute(solved[name])
        value, dim, _ = places[int(name.removeprefix("place"))]
        if is_tensor(value):
            return self._create("tensor.dim", [value, self._compute(dim)], ir.IndexType.get(), {})
        return value if _is_index(value) else self._create("arith.index_cast", [value], ir.IndexType.get(), {})

    def _given(self) -> dict[ir.Value, Shape]:
        """Returns the extents of each argument. An integer is one, and any other scalar has none."""
        known = self.inference
        return {
            value: (known.integers[value],) if value in known.integers else known.of[value] for value in known.arguments
        }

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
        free = [symbol for extents in given.values() for each in extents for symbol in sorted(equalities.sources(each))]
        numbers = {symbol: number for number, symbol in enumerate(dict.fromkeys(free))}
        if not given or used - numbers.keys():  # shape inference will say what is wrong, if anything is
            return

        def as_map(extents: Sequence[Extent]) -> ir.Attribute:
            return to_map([equalities.formula(each, numbers) for each in extents], len(numbers))

        written = "arg_attrs" in self.function.attributes and self.function.attributes["arg_attrs"]
        attrs = [{each.name: each.attr for each in written[n]} if written else {} for n in range(len(known.arguments))]
        for value, extents in given.items():
            attrs[value.arg_number]["red.extents"] = as_map(extents)
        self.function.attributes["arg_attrs"] = to_attribute(attrs)
        if assumed:
            self.function.attributes["red.assume"] = as_map(list(dict.fromkeys(assumed)))
        elif "red.assume" in self.function.attributes:
            del self.function.attributes["red.assume"]

    def apply(
        self, name: str, *operands: ir.Value | float, dtype: DType | None = None, predicate: str | None = None
    ) -> ir.Value:
        """Returns an elementwise op. Scalars are repeated, and a number gets the type of the last value."""
        like = [each for each in operands if isinstance(each, ir.Value)][-1]
        values = [
            self.integer(each) if isinstance(each, ir.Value) else self.number(each, dtype_of(like)) for each in operands
        ]
        tensors = [self.shape(value) for value in values if is_tensor(value)]
        shape = max(tensors, key=len, default=None)
        values = values if shape is None else [self.spread(value, shape) for value in values]
        result = bool_ if name in COMPARISONS else dtype or dtype_of(like)
        attrs: dict[str, Any] = {"predicate": predicate and COMPARISONS[name].index(predicate)}
        if name == "arith.truncf" and result is float8_e5m2:  # as upstream's cast does
            attrs[METHOD] = KEEPS_INFINITY
        return self.op(name, values, shape, result, **attrs)

    def integer(self, value: ir.Value) -> ir.Value:
        """Returns values of the type `index` as i64, and others as they are."""
        shape = self.shape(value) if is_tensor(value) else None
        return self.op("arith.index_cast", [value], shape, int64) if _is_index(value) else value

    def convert(self, value: ir.Value, dtype: DType, is_signed: bool = True) -> ir.Value:
        """Converts between floating types, or between integer ones."""
        source = dtype_of(value)
        if source is dtype:
            return self.integer(value)
        is_wider = dtype.itemsize > source.itemsize or source is bool_
        if dtype.is_float:
            return self.apply("arith.extf" if is_wider else "arith.truncf", value, dtype=dtype)
        return self.apply(
            "arith.trunci" if not is_wider else "arith.extsi" if is_signed else "arith.extui", value, dtype=dtype
        )

    def spread(self, value: ir.Value, shape: Shape, dims: Sequence[int] | None = None) -> ir.Value:
        """Returns a broadcast. By default the value keeps the places of the dimensions that it has."""
        value = self.integer(value)
        dims = tuple(range(len(static_shape(value))) if dims is None else dims)
        if value.type == self._tensor_type(shape, dtype_of(value)) and dims == tuple(range(len(shape))):
            self.equate(self.shape(value), shape)
            return value
        return self.op("red.broadcast", [value, *self._open_extents(shape)], shape, dtype_of(value), dims=dims)

    def equate(self, left: Sequence[Extent], right: Sequence[Extent]) -> None:
        for pair in zip(left, right):
            if not self.equalities.unify(*pair):
                a, b = map(self.equalities.resolve, pair)
                raise refuse(ir.Location.current, f"the extents {a} and {b} must be equal here, which cannot be shown")

    def fit(self, value: ir.Value, kind: ir.Type) -> ir.Value:
        """Returns a tensor in a type that may know more or fewer of its extents."""
        if value.type == kind or (is_tensor(value) and not isinstance(kind, ir.RankedTensorType)):
            return value
        if not isinstance(kind, ir.RankedTensorType):
            return self._create("arith.index_cast", [value], kind, {})
        is_index = isinstance(kind.element_type, ir.IndexType)
        plain = ir.RankedTensorType.get(kind.shape, ir.Type.parse(dtype_of(value).mlir))
        self.equate(
            self.shape(value),
            [e if kind.is_dynamic_dim(d) else Extent(kind.shape[d]) for d, e in enumerate(self.shape(value))],
        )
        extents = [self.index(each) for dim, each in enumerate(self.shape(value)) if kind.is_dynamic_dim(dim)]
        value = self._create("red.broadcast", [self.integer(value), *extents], plain, {"dims": tuple(range(kind.rank))})
        return self._create("arith.index_cast", [value], kind, {}) if is_index else value

    def iota(self, shape: Shape, axis: int) -> ir.Value:
        return self.op("red.iota", self._open_extents(shape), shape, int64, axis=axis)

    def reshape(self, value: ir.Value, shape: Shape) -> ir.Value:
        equalities, before = self.equalities, self.shape(value)
        if before == tuple(map(equalities.resolve, shape)):
            return self.spread(value, shape)
        if product(before) != equalities.resolve(product(shape)):  # then the divisions in the shape leave no rest
            for dividend, divisor in equalities.quotients(equalities.resolve(product(shape))):
                equalities.unify(dividend, (quotient := equalities.fresh()) * divisor, keep=quotient)
        self.equate([product(before)], [product(shape)])
        return self.op("red.reshape", [self.integer(value), *self._open_extents(shape)], shape, dtype_of(value))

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
        is_constant = not (start.symbols or length.symbols)
        bounds = [] if is_constant else [self.index(start), self.index(length)]
        shape = (*shape[:axis], length, *shape[axis + 1 :])
        return self.op(
            "red.slice", [value, *bounds], shape, dtype_of(value), axis=axis, start=start.factor * is_constant
        )

    def concatenate(self, parts: Sequence[ir.Value], axis: int) -> ir.Value:
        parts = [part for part in parts if self.shape(part)[axis] != ZERO] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        first, second = (self.concatenate(half, axis) for half in (parts[: len(parts) // 2], parts[len(parts) // 2 :]))
        shape = list(self.shape(first))
        shape[axis] = self.equalities.add(shape[axis], self.shape(second)[axis])
        return self.op("red.concat", [first, second], tuple(shape), dtype_of(first), axis=axis)

    def reduce(self, kind: Reduction, value: ir.Value, axes: Sequence[int]) -> ir.Value:
        kept = tuple(extent for dim, extent in enumerate(self.shape(value)) if dim not in axes)
        return self.op("red.reduce", [value], kept, kind.result_type(dtype_of(value)), kind=kind.name, axes=tuple(axes))

    def without_units(self, value: ir.Value, axes: Sequence[int]) -> ir.Value:
        """Drops these axes, whose extent is 1."""
        assert all(self.shape(value)[axis] == ONE for axis in axes)
        return self.reshape(value, tuple(each for dim, each in enumerate(self.shape(value)) if dim not in axes))


def _is_index(value: ir.Value) -> bool:
    return isinstance(value.type.element_type if is_tensor(value) else value.type, ir.IndexType)
