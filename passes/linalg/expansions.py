"""The ops of `arith` and `math` that a fusion does not have, written with those that it has."""

from __future__ import annotations

import math
from collections.abc import Callable

from mlir.ir import Value
from redsched.passes.linalg.constants import repeated_number

from redsched.dialect.builder import Builder
from redsched.dialect.syntax import dtype_of
from redsched.dtypes import DType, bool_, finfo, float64, int32, int64

_MULTIPLIED_OUT = range(-2, 9)  # the constant exponents for which a fusion's own `x ** n` multiplies


def _like(b: Builder, number: float, x: Value) -> Value:
    return b.select(b.number(1, bool_), number, x)


def _multiplied(b: Builder, x: Value, count: int) -> Value:
    if count < 2:
        return x if count else _like(b, 1, x)
    name = "arith.mulf" if dtype_of(x).is_float else "arith.muli"
    square = _multiplied(b, b.apply(name, x, x), count // 2)
    return b.apply(name, square, x) if count % 2 else square


def constant_power(b: Builder, x: Value, exponent: float | None) -> Value | None:
    """Returns a float to a small constant power, without the cost of `powf`. Returns None for other exponents."""
    dtype = dtype_of(x)
    if exponent not in _MULTIPLIED_OUT and exponent != 0.5:
        return None
    x = b.convert(x, dtype.compute)
    if exponent == 0.5:  # unlike a square root, this power is positive at -0 and at -inf
        root = b.apply("math.absf", b.apply("math.sqrt", x))
        return b.convert(b.select(b.compare("oeq", x, -math.inf), math.inf, root), dtype)
    assert exponent is not None
    power = _multiplied(b, x, abs(int(exponent)))
    return b.convert(b.apply("arith.divf", 1, power) if exponent < 0 else power, dtype)


def _float_to_integer_power(b: Builder, dtype: DType, x: Value, n: Value) -> Value:
    if power := constant_power(b, x, repeated_number(n)):
        return power
    # A large exponent is rounded to an even one on its way to a float, so the sign is settled apart.
    x = b.convert(x, dtype.compute)
    size = b.apply("math.powf", b.apply("math.absf", x), b.apply("arith.sitofp", n, dtype=dtype.compute))
    return b.convert(b.select(b.convert(n, bool_), b.apply("math.copysign", size, x), size), dtype)


def _integer_power(b: Builder, dtype: DType, x: Value, n: Value) -> Value:
    if (count := repeated_number(n)) is not None and count >= 0:
        return _multiplied(b, x, int(count))
    power, square = _like(b, 1, x), x
    for bit in range(8 * dtype.itemsize - 1):
        has_bit = b.convert(b.apply("arith.shrsi", n, bit), bool_)
        power = b.select(has_bit, b.apply("arith.muli", power, square), power)
        square = b.apply("arith.muli", square, square)
    vanishes = b.apply("arith.andi", b.compare("slt", n, 0), b.compare("ne", b.apply("math.absi", x), 1))
    return b.select(vanishes, 0, power)


def _rounded_quotient(b: Builder, x: Value, y: Value, kind: str, step: int) -> Value:
    """Division rounds towards 0. Where that leaves a rest and is the wrong way, `step` is added."""
    quotient, is_off = b.apply(f"arith.div{kind}", x, y), b.compare("ne", b.apply(f"arith.rem{kind}", x, y), 0)
    if kind == "si":
        is_off = b.apply("arith.andi", is_off, b.compare("sge" if step > 0 else "slt", b.apply("arith.xori", x, y), 0))
    return b.select(is_off, b.apply("arith.addi", quotient, step), quotient)


def _to_unsigned(b: Builder, dtype: DType, x: Value) -> Value:
    x = b.convert(x, float64)
    below_half = b.select(b.compare("oge", x, 2.0**63), b.apply("arith.subf", x, 2.0**64), x)
    return b.convert(b.apply("arith.fptosi", below_half, dtype=int64), dtype)


def _count_ones(b: Builder, dtype: DType, x: Value) -> Value:
    """Neighbouring fields of 1, 2, 4, ... bits are added up."""
    bits = 8 * dtype.itemsize
    for width in (1 << level for level in range(bits.bit_length() - 1)):
        mask = (2**bits - 1) // (2**width + 1)
        low, high = (b.apply("arith.andi", each, mask) for each in (x, b.apply("arith.shrui", x, width)))
        x = b.apply("arith.addi", low, high)
    return x


def _count_leading_zeros(b: Builder, dtype: DType, x: Value) -> Value:
    for level in range((8 * dtype.itemsize).bit_length() - 1):
        x = b.apply("arith.ori", x, b.apply("arith.shrui", x, 1 << level))
    return _count_ones(b, dtype, b.apply("arith.xori", x, -1))


def _count_trailing_zeros(b: Builder, dtype: DType, x: Value) -> Value:
    return _count_ones(b, dtype, b.apply("arith.andi", b.apply("arith.xori", x, -1), b.apply("arith.subi", x, 1)))


def _size(b: Builder, x: Value) -> Value:
    return b.apply("math.absf", b.convert(x, dtype_of(x).compute))


def _is_normal(b: Builder, dtype: DType, x: Value) -> Value:
    least = float(finfo(dtype_of(x)).smallest_normal)
    return b.apply("arith.andi", b.compare("oge", _size(b, x), least), b.compare("olt", _size(b, x), math.inf))


# Each takes a builder, the type of the result, and the operands.
EXPANSIONS: dict[str, Callable[..., Value]] = {
    "math.fpowi": _float_to_integer_power,
    "math.ipowi": _integer_power,
    "math.trunc": lambda b, _, x: b.apply("math.copysign", b.apply("math.floor", b.apply("math.absf", x)), x),
    "math.clampf": lambda b, _, x, low, high: b.apply("arith.maximumf", b.apply("arith.minimumf", x, high), low),
    "math.isnan": lambda b, _, x: b.compare("uno", x, x),
    "math.isinf": lambda b, _, x: b.compare("oeq", _size(b, x), math.inf),
    "math.isfinite": lambda b, _, x: b.compare("olt", _size(b, x), math.inf),
    "math.isnormal": _is_normal,
    "math.ctpop": _count_ones,
    "math.ctlz": _count_leading_zeros,
    "math.cttz": _count_trailing_zeros,
    "arith.floordivsi": lambda b, _, x, y: _rounded_quotient(b, x, y, "si", -1),
    "arith.ceildivsi": lambda b, _, x, y: _rounded_quotient(b, x, y, "si", 1),
    "arith.ceildivui": lambda b, _, x, y: _rounded_quotient(b, x, y, "ui", 1),
    "arith.fptoui": _to_unsigned,
    "arith.index_castui": lambda b, dtype, x: b.convert(x, dtype, is_signed=False),
    "arith.bitcast": lambda b, dtype, x: b.apply("red.bitcast", x, dtype=dtype),
}


def on_booleans(b: Builder, name: str, *operands: Value) -> Value:
    """Returns integer arithmetic on i1, by way of i32."""
    return b.convert(b.apply(name, *(b.convert(each, int32, not name.endswith("ui")) for each in operands)), bool_)
