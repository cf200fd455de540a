"""Kernel-level values with Python operators. Python code around them unrolls at compile time."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

from mlir import ir

from redsched.dialect.lowered import ptx
from redsched.dialect.ops.elementwise import comparison
from redsched.dialect.syntax import to_attribute

GLOBAL, SHARED, CLUSTER = "!llvm.ptr<1>", "!llvm.ptr<3>", "!llvm.ptr<7>"

_pool: ContextVar[tuple[ir.Block, dict[tuple[str, str, int], Val]]] = ContextVar("constants")


@cache
def mlir_type(element: str, lanes: int = 0) -> ir.Type:
    return ir.Type.parse(f"vector<{lanes}x{element}>" if lanes else element)


@cache
def parsed(text: str) -> ir.Attribute:
    return ir.Attribute.parse(text)


def bit_width(element: str) -> int:
    digits = element.lstrip("bfi")
    return int(digits) if digits.isdigit() else 0


def _operator(name: str) -> Callable[[Val, Operand], Val]:
    return lambda a, b: a.apply(name, b)


def _comparison(word: str) -> Callable[[Val, Operand], Val]:
    return lambda a, b: a.compare(word, b)


@dataclass(frozen=True, eq=False, slots=True)
class Val:
    """A scalar (`lanes` is 0) or a vector. Integer `//`, `%` and `>>` are unsigned; comparisons are signed."""

    ir: ir.Value
    element: str
    lanes: int = 0

    @property
    def is_float(self) -> bool:
        return self.element[0] in "fb"

    def like(self, other: Operand) -> Val:
        """`other` with this value's lanes, and for a number its type too."""
        return other.splat(self.lanes) if isinstance(other, Val) else constant(other, self.element, self.lanes)

    def splat(self, lanes: int) -> Val:
        return self if self.lanes or not lanes else emit("vector.broadcast", [self], self.element, lanes)

    def apply(self, name: str, *others: Operand, result: str | None = None, **attrs: Any) -> Val:
        """An elementwise op. Numbers and scalars among the operands are spread over the lanes."""
        first = self.splat(max((other.lanes for other in others if isinstance(other, Val)), default=0))
        return emit(name, [first, *map(first.like, others)], result or self.element, first.lanes, attrs)

    def _arithmetic(self, stem: str, other: Operand, neutral: int) -> Val:
        if self.is_float:
            return self.apply(f"arith.{stem}f", other)
        return self if other == neutral else self.apply(f"arith.{stem}i", other)

    def __add__(self, other: Operand) -> Val:
        return self._arithmetic("add", other, 0)

    def __sub__(self, other: Operand) -> Val:
        return self._arithmetic("sub", other, 0)

    def __mul__(self, other: Operand) -> Val:
        return self._arithmetic("mul", other, 1)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Val:
        return self.like(other) - self

    def __floordiv__(self, other: Operand) -> Val:
        return self if other == 1 else self.apply("arith.divui", other)

    def __mod__(self, other: Operand) -> Val:
        return self.like(0) if other == 1 else self.apply("arith.remui", other)

    def __invert__(self) -> Val:
        return self ^ -1

    __truediv__, __lshift__, __rshift__ = map(_operator, ("arith.divf", "arith.shli", "arith.shrui"))
    __and__, __xor__ = _operator("arith.andi"), _operator("arith.xori")

    def __or__(self, other: Operand) -> Val:
        return self.apply("arith.ori", other)

    def max(self, other: Operand) -> Val:
        return self.apply("arith.maximumf" if self.is_float else "arith.maxsi", other)

    def min(self, other: Operand) -> Val:
        return self.apply("arith.minimumf" if self.is_float else "arith.minsi", other)

    def compare(self, word: str, other: Operand) -> Val:
        name, predicate = comparison(self.is_float, word)
        return self.apply(name, other, result="i1", predicate=predicate)

    eq, ne, lt, gt = map(_comparison, ("eq", "ne", "lt", "gt"))

    def is_nan(self) -> Val:
        return self.compare("uno", self)

    def select(self, chosen: Val, otherwise: Operand) -> Val:
        """This value is the condition."""
        chosen = chosen.splat(max(self.lanes, otherwise.lanes if isinstance(otherwise, Val) else 0))
        return emit("arith.select", [self, chosen, chosen.like(otherwise)], chosen.element, chosen.lanes)

    def cast(self, name: str, element: str) -> Val:
        return emit(name, [self], element, self.lanes)

    def resize(self, element: str) -> Val:
        """A signed integer in another width."""
        if element == self.element:
            return self
        return self.cast("arith.extsi" if bit_width(element) > bit_width(self.element) else "arith.trunci", element)

    def bits_as(self, element: str, lanes: int | None = None) -> Val:
        if lanes is None:
            lanes = self.lanes * bit_width(self.element) // bit_width(element)
        return self if (element, lanes) == (self.element, self.lanes) else emit("llvm.bitcast", [self], element, lanes)

    def pick(self, lanes: Sequence[int], second: Val | None = None) -> Val:
        """These lanes of this vector, followed by `second`."""
        return emit("vector.shuffle", [self, second or self], self.element, len(lanes), {"mask": tuple(lanes)})

    def offset(self, distance: Val | int) -> Val:
        """This pointer, so many bytes on."""
        if distance == 0:
            return self
        distance = distance if isinstance(distance, Val) else constant(distance, "i64")
        attrs = {"elem_type": parsed("i8"), "rawConstantIndices": parsed("array<i32: -2147483648>")}
        return emit("llvm.getelementptr", [self, distance], self.element, 0, attrs)

    def load(self, element: str, lanes: int = 0, read_only: bool = False) -> Val:
        """Loads and stores are aligned to their whole size."""
        attrs = {"alignment": _bytes(element, lanes), "invariant": parsed("unit") if read_only else None}
        return emit("llvm.load", [self], element, lanes, attrs)

    def store(self, value: Val) -> None:
        emit_effect("llvm.store", [value, self], {"alignment": _bytes(value.element, value.lanes)})


Operand = Val | int | float


def _bytes(element: str, lanes: int) -> int:
    return bit_width(element) // 8 * max(lanes, 1)


def _create(name: str, operands: Sequence[Val], types: list[ir.Type], attrs: Mapping[str, Any] | None) -> ir.Operation:
    attrs = {key: to_attribute(value) for key, value in attrs.items() if value is not None} if attrs else None
    return ir.Operation.create(name, types, [value.ir for value in operands], attrs)


def emit(
    name: str, operands: Sequence[Val], element: str, lanes: int = 0, attrs: Mapping[str, Any] | None = None
) -> Val:
    return Val(_create(name, operands, [mlir_type(element, lanes)], attrs).results[0], element, lanes)


def emit_effect(name: str, operands: Sequence[Val] = (), attrs: Mapping[str, Any] | None = None) -> None:
    _create(name, operands, [], attrs)


def wrap(value: ir.Value) -> Val:
    if isinstance(value.type, ir.VectorType):
        return Val(value, str(value.type.element_type), value.type.shape[0])
    return Val(value, str(value.type))


@contextmanager
def constants_in(entry: ir.Block) -> Iterator[None]:
    """While this is open, each constant is made once, at the top of `entry`."""
    token = _pool.set((entry, {}))
    try:
        yield
    finally:
        _pool.reset(token)


def constant(value: float, element: str, lanes: int = 0) -> Val:
    entry, made = _pool.get()
    key = repr(value), element, lanes
    if key not in made:
        scalar = mlir_type(element)
        if element[0] in "fb":
            number = ir.FloatAttr.get(scalar, float(value))
        else:
            half = 1 << (bit_width(element) - 1)
            number = ir.IntegerAttr.get(scalar, (int(value) + half) % (2 * half) - half if half > 1 else int(value) & 1)
        number = ir.DenseElementsAttr.get_splat(mlir_type(element, lanes), number) if lanes else number
        with ir.InsertionPoint.at_block_begin(entry):
            made[key] = emit("arith.constant", [], element, lanes, {"value": number})
    return made[key]


def lane_numbers(element: str, lanes: int) -> Val:
    """The vector 0, 1, 2, ..."""
    numbers = parsed(f"dense<{list(range(lanes))}> : vector<{lanes}x{element}>")
    return emit("arith.constant", [], element, lanes, {"value": numbers})


def elements(vector: Val) -> list[Val]:
    op = _create("vector.to_elements", [vector], [mlir_type(vector.element)] * vector.lanes, None)
    return [Val(result, vector.element) for result in op.results]


def vector_of(scalars: Sequence[Val]) -> Val:
    return emit("vector.from_elements", scalars, scalars[0].element, len(scalars))


def intrinsic(name: str, *operands: Val) -> Val:
    """Calls an LLVM intrinsic on f32 values, or on each lane of vectors of them."""
    if lanes := max(each.lanes for each in operands):
        return vector_of([intrinsic(name, *lane) for lane in zip(*(elements(each.splat(lanes)) for each in operands))])
    segments = parsed(f"array<i32: {len(operands)}, 0>")
    attrs = {"op_bundle_sizes": parsed("array<i32>"), "operandSegmentSizes": segments}
    return emit("llvm.call_intrinsic", operands, "f32", 0, attrs | {"intrin": name})


def exp(value: Val, flush: bool = False) -> Val:
    """Returns e^value, for f32 by `ex2.approx`. `flush` makes results below 2^-126 zero, and saves 3 instructions."""
    if value.element != "f32":
        return value.apply("math.exp")
    return intrinsic(ptx.EXP2_FLUSHED if flush else ptx.EXP2, value * math.log2(math.e))


def concatenate(vectors: Sequence[Val]) -> Val:
    whole = vectors[0]
    for part in vectors[1:]:
        whole = whole.pick(range(whole.lanes + part.lanes), part)
    return whole


def make_struct(fields: Sequence[Val]) -> Val:
    kind = "!llvm.struct<(" + ", ".join(str(field.ir.type) for field in fields) + ")>"
    struct = emit("llvm.mlir.poison", [], kind)
    for position, field in enumerate(fields):
        struct = emit("llvm.insertvalue", [struct, field], kind, 0, {"position": (position,)})
    return struct


def struct_fields(struct: Val) -> list[Val]:
    """Empty for anything but a struct of numbers and vectors."""
    kinds = struct.element.removeprefix("!llvm.struct<(").removesuffix(")>").split(", ")
    matches = [re.fullmatch(r"(?:vector<(\d+)x)?([fi]\d+)>?", kind) for kind in kinds]
    if not struct.element.startswith("!llvm.struct") or None in matches:
        return []
    fields = [(match[2], int(match[1] or 0)) for match in matches if match]
    return [emit("llvm.extractvalue", [struct], *field, {"position": (at,)}) for at, field in enumerate(fields)]
