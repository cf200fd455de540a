"""Conversions between floating types. A kernel holds fp8 values as their bytes."""

from __future__ import annotations

import math

import numpy as np
from redsched.passes.emit import nvvm

from redsched.dialect.lowered.values import Val, concatenate, constant, elements, vector_of
from redsched.dtypes import DType, bfloat16, finfo, float8_e5m2, float8_e8m0fnu, float32, float64
from redsched.target import Target


def element_of(dtype: DType) -> str:
    """The type of a value in a register."""
    return "i8" if dtype.is_float and dtype.itemsize == 1 else dtype.mlir.removeprefix("u")


def typed_constant(value: float, dtype: DType) -> Val:
    if dtype.is_float and dtype.itemsize == 1:
        return constant(int(dtype.round(value, saturates_infinity=False).view(np.uint8)), "i8")
    return constant(value, element_of(dtype))


def widen(value: Val, dtype: DType) -> Val:
    """A value of type `dtype`, in the type that its arithmetic is done in."""
    if not dtype.is_narrow:
        return value
    if dtype is bfloat16 and value.lanes > 1:
        # One instruction an element. ptxas spends two on converting the upper half of a word.
        words = value.bits_as("i32")
        order = [lane // 2 + lane % 2 * words.lanes for lane in range(value.lanes)]
        return (words << 16).pick(order, words & 0xFFFF0000).bits_as("f32")
    if dtype.itemsize == 2:
        return value.cast("arith.extf", "f32")
    if dtype is float8_e8m0fnu:  # an f32's exponent, but that 0 is 2^-127 and 255 is NaN
        code = value.cast("arith.extui", "i32")
        return ((code << 23) | (code.eq(0) | code.eq(255)).select(code.like(1 << 22), 0)).bits_as("f32", value.lanes)
    bits = value.cast("arith.extui", "i16")
    if dtype is float8_e5m2:  # the upper byte of an fp16
        return (bits << 8).bits_as("f16").cast("arith.extf", "f32")
    # Moved into an fp16's fields, an e4m3 is too small by the difference of the biases, subnormals included.
    magnitude = bits & 0x7F
    half = magnitude.ne(0x7F).select((magnitude << 7) | ((bits & 0x80) << 8), 0x7E00)
    return half.bits_as("f16").cast("arith.extf", "f32") * 256.0


def convert(value: Val, source: DType, to: DType, target: Target, saturates_infinity: bool = False) -> Val:
    """Rounds to nearest. A finite number that is too large for fp8 becomes the largest there is."""
    if source is to:
        return value
    value = widen(value, source)
    if to is float64:
        return value.cast("arith.extf", "f64")
    value = value.cast("arith.truncf", "f32") if source is float64 else value
    if to.itemsize > 1:
        return value if to is float32 else value.cast("arith.truncf", to.mlir)
    if to is float8_e8m0fnu:
        bits = value.bits_as("i32", value.lanes) & 0x7FFFFFFF
        code = ((bits + bits.lt(1 << 23).select(bits.like((1 << 22) - 1), 1 << 22)) >> 23).min(254)
        return (~value.is_nan()).select(code, 255).resize("i8")
    code = _round_to_fp8(value, to) if target.capability < 89 else _convert_to_fp8(value, to)
    if to is float8_e5m2 and not saturates_infinity:  # infinity's code follows that of the largest number
        return value.apply("math.absf").eq(math.inf).select(code + 1, code)
    return code


def _convert_to_fp8(value: Val, to: DType) -> Val:
    scalars = elements(value) if value.lanes else [value]
    if len(scalars) == 1:
        byte = elements(nvvm.to_fp8_pair(scalars[0], scalars[0], to.name))[0]
        return vector_of([byte]) if value.lanes else byte
    return concatenate([nvvm.to_fp8_pair(low, high, to.name) for low, high in zip(scalars[::2], scalars[1::2])])


def _round_to_fp8(value: Val, to: DType) -> Val:
    """Round to nearest even and saturate, for GPUs that have no instruction for it."""
    info = finfo(to)
    dropped, rebias = 23 - info.nmant, 127 - (1 - info.minexp)
    magnitude = value.apply("math.absf").min(float(info.max))
    bits = magnitude.bits_as("i32")
    normal = ((bits + ((bits >> dropped) & 1) + ((1 << (dropped - 1)) - 1)) >> dropped) - (rebias << info.nmant)
    # Adding a number whose last place is the smallest subnormal leaves the rounded count in the low bits.
    subnormal = (magnitude + float(info.smallest_subnormal) * 2**23).bits_as("i32") & 0x7F
    code = magnitude.lt(float(info.smallest_normal)).select(subnormal, normal) | ((value.bits_as("i32") >> 24) & 0x80)
    return (~value.is_nan()).select(code, 0x7F).resize("i8")
