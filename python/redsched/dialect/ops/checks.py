"""The checks that the verifiers of several maths ops share."""

from __future__ import annotations

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.ops.record import check_dims
from redsched.dialect.syntax import dtype_of, static_shape
from redsched.dtypes import bool_, float32, float64, int32, int64

Sizes = tuple[int | None, ...]  # the shape that a type gives, with None for `?`


def check_same_type(op: ir.Operation) -> None:
    source, result = dtype_of(op.operands[0]), dtype_of(op.results[0])
    if source is not result:
        raise refuse(op, f"'{op.name}' cannot turn {source.mlir} into {result.mlir}; convert with an arith op")


def check_wide(op: ir.Operation, value: ir.Value) -> None:
    if dtype_of(value) not in (float32, float64, int32, int64):
        raise refuse(op, f"'{op.name}' takes f32, f64, i32 or i64, not {dtype_of(value).mlir}; convert the input first")


def check_needed(op: ir.Operation, values: list[ir.Value]) -> None:
    """Checks the optional operand that says whether any later kernel reads an op's result."""
    for value in values:
        if static_shape(value) or dtype_of(value) is not bool_:
            raise refuse(op, f"'needed' must be a tensor<i1>, not {value.type}")


def one_axis(op: ir.Operation) -> tuple[int, Sizes]:
    """Returns the axis of an op that works along one, and the shape of its input."""
    if not op.operands or len(axes := check_dims(op, "axes", len(static_shape(op.operands[0])))) != 1:
        raise refuse(op, f"'{op.name}' takes an input, and works along one axis of it")
    check_wide(op, op.operands[0])
    return axes[0], static_shape(op.operands[0])


def agree(a: Sizes, b: Sizes) -> bool:
    """Whether two shapes could be equal at run time."""
    return len(a) == len(b) and all(x == y or None in (x, y) for x, y in zip(a, b))


def show(shape: Sizes) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"
