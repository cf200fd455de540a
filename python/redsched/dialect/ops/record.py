"""The record that declares an op, and the rules that ops of several levels share."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any, NamedTuple

import numpy as np
from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.shapes.extents import without
from redsched.dialect.shapes.inference import Inference, ShapeRule
from redsched.dialect.syntax import FLAG, attribute

Array = Any


class AttributeKind(NamedTuple):
    base: str  # the builtin attribute that holds it, if there is just one
    description: str
    accepts: Callable[[Any], bool]  # its value in Python


def _is_triple(value: Any) -> bool:
    return type(value) is tuple and len(value) == 3 and min(value) > 0


def _is_map_of_symbols(value: Any) -> bool:
    return isinstance(value, ir.AffineMapAttr) and value.value.n_dims == 0


def _is_extent(value: Any) -> bool:
    return type(value) is int or (
        type(value) is str and bool(re.fullmatch(r"s\d+(\*s\d+)*(\*-?\d+)?", value, re.ASCII))
    )


# What an attribute holds: a key of ATTRIBUTE_KINDS, or the tuple of strings that it may be.
Kind = str | tuple[str, ...]
ATTRIBUTE_KINDS = {
    "string": AttributeKind("string", "a string", lambda v: isinstance(v, str)),
    "count": AttributeKind("integer", "a positive integer", lambda v: type(v) is int and v > 0),
    "few": AttributeKind("integer", "an integer from 1 to 65535", lambda v: type(v) is int and 0 < v < 2**16),
    "size": AttributeKind("integer", "an integer of 0 or more", lambda v: type(v) is int and v >= 0),
    "integers": AttributeKind("dense_array", "an array<i64: ...>", lambda v: isinstance(v, tuple)),
    "triple": AttributeKind("dense_array", "an array<i64: x, y, z> of positive sizes", _is_triple),
    "strings": AttributeKind("array", "a list of strings", lambda v: type(v) is list and set(map(type, v)) <= {str}),
    "map": AttributeKind("affine_map", "an affine map of symbols", _is_map_of_symbols),
    "symbol": AttributeKind("symbol_ref", "a symbol", lambda v: isinstance(v, ir.SymbolRefAttr)),
    "function": AttributeKind("symbol_ref", "a function's name", lambda v: isinstance(v, ir.FlatSymbolRefAttr)),
    "kinds": AttributeKind("array", "a list of reductions, each a name or two functions", lambda v: type(v) is list),
    "extent": AttributeKind("", 'an integer, or a product of symbols and one, such as "s0*4"', _is_extent),
    "flag": AttributeKind("unit", "given without a value", lambda v: v is FLAG),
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


class Trait(Flag):
    """What passes may rely on, for an op of the maths level."""

    NONE = 0
    REPEATS = auto()  # its result has the elements of its first operand, and all of them
    PICKS = auto()  # each element of its result is one of its first operand's
    CONVERTS = auto()  # it gives the same number in another type, as nearly as that can hold it
    COMMUTES = auto()
    COMPARES = auto()  # its result depends on which of two floats is larger
    STEPS = auto()  # the last bit of an operand can change its result by a whole step
    KEEPS_ERROR = auto()  # a relative error in an operand stays a relative error of that size
    SAME_BITS = auto()  # every kernel gets the same bits from it, since it is never approximated or fused
    TRANSCENDENTAL = auto()  # nearly all its results are irrational, so no program can count on their last bit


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
    shape: ShapeRule | None = None  # by default, every operand has the shape of the result
    # Its result in NumPy, or a list of them, from the op, the shape of its result, and the arrays of its operands.
    meaning: Callable[..., Any] | None = None
    traits: Trait = Trait.NONE


def check_dims(op: ir.Operation, name: str, rank: int) -> tuple[int, ...]:
    value = attribute(op, name)
    dims = value if isinstance(value, tuple) else (value,)
    if len(set(dims)) != len(dims) or any(not 0 <= dim < rank for dim in dims):
        raise refuse(op, f"'{name}' is {list(dims)}, but must name distinct dimensions of a tensor of rank {rank}")
    return dims


def verify_unchanged(op: ir.Operation) -> None:
    if op.operands[0].type != op.result.type:
        raise refuse(op, f"'{op.name}' must keep the type {op.operands[0].type}")


def shape_of_totals(known: Inference, op: ir.Operation) -> None:
    """The shape rule of an op whose other operands and results have its input's shape, with or without its `axes`."""
    source, *others = op.operands
    whole = known.of[source]
    kept = without(whole, attribute(op, "axes"))
    for value in (*op.results, *others):
        known.unify(op, whole if len(known.of[value]) == len(whole) else kept, known.of[value])


def as_rows(op: ir.Operation, *arrays: Array) -> list[Array]:
    """Merges the op's `axes` into a last one, in each of its operands that has them."""
    axes, rank = attribute(op, "axes"), arrays[0].ndim
    shape = *without(arrays[0].shape, axes), math.prod(arrays[0].shape[axis] for axis in axes)
    return [np.moveaxis(x, axes, range(-len(axes), 0)).reshape(shape) if x.ndim == rank else x for x in arrays]
