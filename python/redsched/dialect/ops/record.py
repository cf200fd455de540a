"""The record that declares an op, and the rules that ops of several levels share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.syntax import attribute

# What an attribute holds: a key of ATTRIBUTE_KINDS, or the tuple of strings that it may be.
Kind = str | tuple[str, ...]
ATTRIBUTE_KINDS = {
    "string": "#builtin.string",
    "count": "#builtin.integer",
    "few": "#builtin.integer",
    "size": "#builtin.integer",
    "integers": "#builtin.dense_array",
    "triple": "#builtin.dense_array",
    "strings": "#builtin.array",
    "map": "#builtin.affine_map",
    "symbol": "#builtin.symbol_ref",
    "flag": "#builtin.unit",
}
CONSTRAINTS = {
    "any": "irdl.any",
    "tensor": 'irdl.base "!builtin.tensor"',
    "index": "irdl.is index",
    "i32": "irdl.is i32",
    "i64": "irdl.is i64",
    "shared": "irdl.is !llvm.ptr<3>",
    "global": "irdl.is !llvm.ptr<1>",
    "axis": "irdl.base @red::@dim",
    "loop": "irdl.base @red::@loop",
    "phase": "irdl.base @red::@nest",
    "seed": "irdl.base @red::@pair",
}


@dataclass(frozen=True)
class OpDefinition:
    """`operands` and `results` map a name to a constraint, which "variadic " or "optional " may precede."""

    name: str
    summary: str
    operands: dict[str, str] = field(default_factory=dict)
    results: dict[str, str] = field(default_factory=dict)
    required: dict[str, Kind] = field(default_factory=dict)
    optional: dict[str, Kind] = field(default_factory=dict)
    verify: Callable[[ir.Operation], None] | None = None  # raises a located error if an op breaks a rule
    # The gradients of its operands, from the op and its result's gradient: a `Moving` and a `Gradient` of
    # passes/gradients. A reduction's rule goes with its kind, and that of a broadcast is a sum over the repeats.
    derivative: Callable[[Any, Any], Sequence[Any]] | None = None


def check_dims(op: ir.Operation, name: str, rank: int) -> tuple[int, ...]:
    value = attribute(op, name)
    dims = value if isinstance(value, tuple) else (value,)
    if len(set(dims)) != len(dims) or any(not 0 <= dim < rank for dim in dims):
        raise refuse(op, f"'{name}' is {list(dims)}, but must name distinct dimensions of a tensor of rank {rank}")
    return dims


def verify_unchanged(op: ir.Operation) -> None:
    if op.operands[0].type != op.result.type:
        raise refuse(op, f"'{op.name}' must keep the type {op.operands[0].type}")
