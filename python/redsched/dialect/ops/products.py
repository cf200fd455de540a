"""The op of a matrix product."""

from __future__ import annotations

from typing import Any

import numpy as np
from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.ops.checks import agree, show
from redsched.dialect.ops.record import OpDefinition
from redsched.dialect.shapes.inference import Inference
from redsched.dialect.syntax import dtype_of, static_shape
from redsched.dtypes import DType, bfloat16, float16, float32, float64

PRODUCT = "product"  # also the kind of its fold, in a kernel
FACTOR_TYPES = (bfloat16, float16, float32, float64)


def check_factors(op: ir.Operation, first: DType, second: DType) -> None:
    """Refuses a product of these types, unless a kernel can compute it."""
    if first is not second or first not in FACTOR_TYPES:
        types = ", ".join(each.mlir for each in FACTOR_TYPES)
        raise refuse(op, f"the factors of a product have one type of {types}, not {first.mlir} and {second.mlir}")
    if len(op.results) != 1 or dtype_of(op.result) is not first.compute:
        raise refuse(op, f"a product of {first.mlir} has one result, of {first.compute.mlir}")
    if "tf32" in op.attributes and first is not float32:
        raise refuse(op, f"'tf32' is for factors of f32, not {first.mlir}")


def _verify(op: ir.Operation) -> None:
    check_factors(op, *map(dtype_of, op.operands))
    a, b, result = map(static_shape, (*op.operands, op.result))
    if len(a) < 2 or not agree((*a[:-2], None, a[-1]), b):
        raise refuse(
            op, f"{show(a)} and {show(b)} must be stacks of matrices that differ only in their numbers of rows"
        )
    if not agree(expected := (*a[:-1], b[-2]), result):
        raise refuse(op, f"the result must have shape {show(expected)}, not {show(result)}")


def _shape(known: Inference, op: ir.Operation) -> None:
    a, b = (known.of[each] for each in op.operands)
    known.unify(op, (*a[:-2], a[-1]), (*b[:-2], b[-1]))
    known.unify(op, (*a[:-1], b[-2]), known.of[op.result])


def _derivative(op: Any, g: Any) -> list[Any]:
    """Each gradient is a product too. The result's gradient is one of its factors, and so is rounded like them."""
    a, b = op.operands
    g = g.value().astype(a.dtype)
    return [op.product(g, b.transposed()), op.product(g.transposed(), a.transposed())]


PRODUCT_OPS = (
    OpDefinition(
        PRODUCT,
        "For each row of `first` and each row of `second`, the sum of the products of their elements: "
        "`first @ second.mT`. Those sums are its *scores*, and the length of the rows is its *depth*. With `tf32`, "
        "the factors may be rounded to that type. With `loose`, a kernel that needs few scores may add their terms in "
        "an order of its own. With `swept`, its depth is the columns of a kernel, which computes `first` as it goes. "
        "With `tiled`, its factors are ready to be loaded in tiles.",
        {"first": "tensor", "second": "tensor"},
        {"scores": "tensor"},
        optional={"tf32": "flag", "loose": "flag", "swept": "flag", "tiled": "flag"},
        verify=_verify,
        derivative=_derivative,
        shape=_shape,
        meaning=lambda op, shape, a, b: a @ np.swapaxes(b, -1, -2),
    ),
)
