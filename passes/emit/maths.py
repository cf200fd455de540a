"""Elementwise maths. Nothing is contracted into an FMA: x * s - max(x * s) must stay exactly 0 at the maximum."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from redsched.passes.emit import nvvm
from redsched.passes.emit.divisions import Divisions
from redsched.passes.emit.floats import convert, element_of, widen

from redsched.dialect.lowered import ptx
from redsched.dialect.lowered.values import Val, bit_width, exp, intrinsic
from redsched.dialect.methods import APPROXIMATE, EXACT, ROUGH, SATURATING
from redsched.dialect.ops.elementwise import CASTS, COMPARISONS
from redsched.dtypes import float32
from redsched.kernels.graph import Node
from redsched.target import Target

_DIVISIONS = ("arith.divsi", "arith.remsi", "arith.divui", "arith.remui")
_SHIFTS = ("arith.shli", "arith.shrsi", "arith.shrui")
# The coefficients of x to x^8. They are a minimax fit of log2(erfc(x)) up to 4.2, weighted by erfc(x) ln 2 + 2e-6.
_LOG2_OF_ERFC = (
    *(-1.62791002, -0.918390572, -0.14862749, 0.0286266524),
    *(-0.00126298354, -0.0011519317, 0.000329094357, -2.96613525e-05),
)


def _cheap_exp(value: Val) -> Val:
    """Two instructions fewer, for twice the error: squaring the flushed root still reaches the subnormal results."""
    root = intrinsic(ptx.EXP2_FLUSHED, value * (math.log2(math.e) / 2))
    return root * root


def _absolute_erf(value: Val) -> Val:
    """Has an absolute error below 2^-21. It is 1 - 2^p, where the polynomial p falls to -inf as |x| grows."""
    size, power = value.apply("math.absf"), value.like(_LOG2_OF_ERFC[-1])
    for coefficient in reversed(_LOG2_OF_ERFC[:-1]):
        power = power.apply("math.fma", size, coefficient)
    return _with_sign_of(value, 1.0 - intrinsic(ptx.EXP2_FLUSHED, power * size))


def _absolute_tanh(value: Val) -> Val:
    """Has an absolute error below 2^-21. It is 1 - 2 / (1 + e^2|x|)."""
    power = intrinsic(ptx.EXP2_FLUSHED, value.apply("math.absf") * (2 * math.log2(math.e)))
    return _with_sign_of(value, intrinsic(ptx.INVERSE_FLUSHED, power + 1.0).apply("math.fma", -2.0, 1.0))


def _with_sign_of(value: Val, size: Val) -> Val:
    return (size.bits_as("i32", size.lanes) | (value.bits_as("i32", value.lanes) & -(2**31))).bits_as("f32", size.lanes)


_BY_METHOD: dict[tuple[str, object], Callable[[Val], Val]] = {
    ("math.exp", APPROXIMATE): exp,
    ("math.exp", ROUGH): _cheap_exp,
    ("math.erf", APPROXIMATE): _absolute_erf,
    ("math.tanh", APPROXIMATE): _absolute_tanh,
    ("math.tanh", ROUGH): nvvm.rough_tanh,
}


def exponent_beside_one(node: Node) -> Node | None:
    """Returns x, if a node is exp(x) + 1 and may be inexact. A subnormal exponential would vanish in that sum."""
    if node.op != "arith.addf" or node.dtype is not float32:
        return None
    for power, one in (node.operands, node.operands[::-1]):
        if power.op == "math.exp" and power.detail != EXACT and (one.op, one.detail) == ("constant", 1):
            return power.operands[0]
    return None


def compute(node: Node, operands: Sequence[Val], target: Target, divisions: Divisions) -> Val:
    """The value of an elementwise node."""
    if node.op in ("arith.select", "red.when"):
        return operands[0].select(operands[1], operands[2])
    if node.op in ("red.check", "red.only", "placed"):
        return operands[1]
    source, dtype = node.operands[0].dtype, node.dtype
    if node.op == "red.bitcast":
        return operands[0].bits_as(element_of(dtype), operands[0].lanes)
    if node.op in ("arith.extf", "arith.truncf"):
        return convert(operands[0], source, dtype, target, saturates_infinity=node.detail == SATURATING)
    first, *rest = (widen(value, source) for value in operands)
    if node.op in COMPARISONS:
        return first.compare(COMPARISONS[node.op][node.detail], rest[0])
    if node.op in CASTS:
        result = first.cast(node.op, element_of(dtype.compute if dtype.is_float else dtype))
    elif (node.op, node.detail) in _BY_METHOD and first.element == "f32":
        result = _BY_METHOD[node.op, node.detail](first)
    elif node.op == "arith.divf" and first.element == "f32":
        result = divisions.by(node, rest[0])(first)
    elif node.op == "math.sqrt" and first.element == "f32":
        result = intrinsic(ptx.SQRT, first)  # correctly rounded, where libdevice's need not give exact roots exactly
    elif node.op == "math.absi":
        result = first.max(0 - first)
    elif node.op in _DIVISIONS:
        # LLVM may assume that these never happen, but masked lanes hold anything. NumPy gives 0 for x / 0.
        divisor = rest[0]
        minus_one = divisor.eq(-1) if node.op.endswith("si") else divisor.ne(divisor)
        result = first.apply(node.op, (~(divisor.eq(0) | minus_one)).select(divisor, 1))
        if node.op.startswith("arith.div"):
            result = divisor.ne(0).select(minus_one.select(0 - result, result), 0)
    elif node.op in _SHIFTS:
        bits = bit_width(first.element)
        inside = rest[0].compare("ult", bits)
        result = first.apply(node.op, inside.select(rest[0], bits - 1))
        result = result if node.op == "arith.shrsi" else inside.select(result, 0)
    else:
        result = first.apply(node.op, *rest)
    return convert(result, dtype.compute, dtype, target) if dtype.is_float else result


def scaled_exponential(node: Node) -> tuple[Node, Callable[[Val], Val]] | None:
    """For exp2(x) * 2^n + c, as in rounding to fixed point, returns x and a shorter way to the very same bits.

    The product is exact, so one instruction does it with the sum. A subnormal exponential would vanish in that sum.
    """
    if node.op != "arith.addf" or node.dtype is not float32 or node.operands[0].op != "arith.mulf":
        return None
    (power, factor), addend = node.operands[0].operands, node.operands[1]
    if (power.op, factor.op, addend.op) != ("math.exp2", "constant", "constant"):
        return None
    scale, offset = factor.detail, addend.detail
    if math.frexp(scale)[0] != 0.5 or not (1 <= scale <= 2.0**64 and 2.0**-30 < offset < 2.0**64):
        return None
    return power.operands[0], lambda x: intrinsic(ptx.EXP2_FLUSHED, x).apply("math.fma", scale, offset)
