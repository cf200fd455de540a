"""Totals by atomic operations, for rows so narrow that a sort would cost more than they do."""

from __future__ import annotations

from redsched.passes.canonical.expressions import Expression

from redsched.dialect.reductions import MAX, SUM, Reduction
from redsched.dialect.reductions.groups import identity_of
from redsched.dialect.shapes.inference import Shape
from redsched.dialect.syntax import FLAG
from redsched.dtypes import float32, int32

_MAGNITUDE = 2**31 - 1


def atomic_totals(
    kind: Reduction, ids: Expression, values: Expression, axis: int, shape: Shape, *needed: Expression
) -> Expression:
    """Returns the totals of integers or of f32. For an extreme, floats become integers that are in the same order."""
    empty = values.builder.number(identity_of(kind, values.dtype), values.dtype, shape)
    if kind is SUM or not values.dtype.is_float:
        return empty.scatter(kind.name, ids, values, axis, *needed, any_order=FLAG if values.dtype.is_float else None)
    keys = _flipped(values.cast("red.bitcast", int32))
    keys = keys.where(values.equals(values), _MAGNITUDE if kind is MAX else -_MAGNITUDE - 1)  # NaN wins
    best = _flipped(empty.cast("red.bitcast", int32)).scatter(kind.name, ids, keys, axis, *needed)
    return _flipped(best).cast("red.bitcast", float32)


def _flipped(bits: Expression) -> Expression:
    return bits.apply("arith.xori", (bits >> 31) & bits.like(_MAGNITUDE))
