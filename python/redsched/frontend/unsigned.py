"""Ops on uint64, written as ops on int64 with the same bits. Other unsigned types are computed in a wider one."""

from __future__ import annotations

from typing import Any

from mlir import ir

from redsched.dialect.builder import Builder
from redsched.dialect.ops.elementwise import ELEMENTWISE_OPS, INT_PREDICATES
from redsched.dialect.shapes.inference import Shape
from redsched.dialect.syntax import dtype_of, is_tensor
from redsched.dtypes import DType, int64, uint64
from redsched.errors import TraceError
from redsched.frontend.trace import Record

_TOP_BIT = -(2**63)
# These take any type as it is.
_MOVES = ("red.bitcast", "red.broadcast", "red.check", "red.concat", "red.cut", "red.reshape", "red.slice", "red.table")
_UNSIGNED_TWINS = {f"arith.{name}si": f"arith.{name}ui" for name in ("div", "rem", "max", "min", "shr")}
_SAME_FOR_ANY_SIGN = ("sum", "prod", "xor")
_BY_ORDER = ("max", "min", "argmax", "argmin")


def needs_signless(record: Record) -> bool:
    """Whether an op has to be built by `build_signless`."""
    has_uint64 = any(each.element is uint64 for each in (record, *record.operands))
    return has_uint64 and record.name not in (*_MOVES, "expand")


def build_signless(
    builder: Builder, record: Record, operands: list[ir.Value], shape: Shape | None, attrs: dict[str, Any]
) -> ir.Value:
    """Returns the result of an op that takes or gives uint64."""
    name, kind = _UNSIGNED_TWINS.get(record.name, record.name), attrs.get("kind")
    if name == "math.absi":
        return operands[0]
    if name == "arith.cmpi":
        attrs = attrs | {"predicate": INT_PREDICATES.index(INT_PREDICATES[attrs["predicate"]].replace("s", "u"))}
    is_ordered = name in ("red.topk", "red.cutoff") or kind in _BY_ORDER
    is_plain = name in ELEMENTWISE_OPS or name in ("red.gather", "red.when") or kind in _SAME_FOR_ANY_SIGN
    if not (is_ordered or is_plain) or (name == "red.cutoff" and dtype_of(operands[-1]) is uint64):
        raise TraceError(f"{record.place[0]}:{record.place[1]}: this does not take uint64; convert with astype first")

    def on_each(name: str, value: ir.Value, *others: ir.Value, dtype: DType = int64) -> ir.Value:
        return builder.create(name, [value, *others], [_with_element(value, dtype)])

    def flipped(value: ir.Value) -> ir.Value:
        """With the top bit flipped, signed numbers are in the order of the unsigned ones."""
        top_bits = builder.create("red.broadcast", [builder.number(_TOP_BIT, int64)], [value.type], dims=())
        return on_each("arith.xori", value, top_bits)

    values = [on_each("red.bitcast", each) if dtype_of(each) is uint64 else each for each in operands]
    values[0] = flipped(values[0]) if is_ordered else values[0]
    if record.element is not uint64:
        return builder.op(name, values, shape, record.element, **attrs)
    result = builder.op(name, values, shape, int64, **attrs)
    return on_each("red.bitcast", flipped(result) if is_ordered else result, dtype=uint64)


def _with_element(value: ir.Value, dtype: DType) -> ir.Type:
    element = ir.Type.parse(dtype.mlir)
    return ir.RankedTensorType.get(value.type.shape, element) if is_tensor(value) else element
