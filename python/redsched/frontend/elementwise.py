"""The elementwise functions that take several ops, or choose among them. They are spelled as in NumPy."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable
from typing import Any

from redsched.dialect.ops.elementwise import comparison
from redsched.dtypes import DType, bool_, float32, int32, int64, uint64
from redsched.frontend import functions, promotion
from redsched.frontend.promotion import (
    apply,
    as_compared,
    astype,
    common_shape,
    convert,
    lift,
    result_type,
    stretch,
    view,
)
from redsched.frontend.size import Size
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import error


def _comparison(word: str) -> Callable[[Any, Any], Tensor]:
    def compare(a: Any, b: Any) -> Tensor:
        values = [lift(a), lift(b)]
        signed = [value for value in values if value.dtype.kind == "i" and not value.dtype.is_unsigned]
        if signed and any(value.dtype is uint64 for value in values):  # a negative number is below them all
            if_negative = getattr(operator, word)(*(value.dtype is uint64 for value in values))
            bits = [value if value.dtype is uint64 else view(astype(value, int64), uint64) for value in values]
            return where(signed[0] < 0, if_negative, compare(*bits))
        common = result_type(values)
        values, dtype = [as_compared(value, common) for value in values], common.compute
        if not dtype.is_float and dtype is not uint64:
            large = any(isinstance(each, numbers.Integral) and abs(int(each)) >= 2**31 for each in (a, b))
            large |= any(value.weak and value.record.name != "arith.constant" for value in values)
            dtype = int64 if large else int32 if dtype is bool_ else dtype
        name, predicate = comparison(dtype.is_float, word)
        return apply(name, [(value, dtype) for value in values], bool_, predicate=predicate)

    return compare


equal, not_equal, less, less_equal = map(_comparison, ("eq", "ne", "lt", "le"))


def negative(x: Any) -> Tensor:
    """Returns -x, element by element."""
    x = lift(x)
    return apply("arith.negf", [(x, x.dtype.compute)], x.dtype) if x.dtype.is_float else functions.subtract(False, x)


def invert(x: Any) -> Tensor:
    if (dtype := lift(x).dtype).is_float:
        raise error(f"~ does not take {dtype}; convert with astype first")
    return functions.bitwise_xor(x, True if dtype is bool_ else 2**64 - 1 if dtype is uint64 else -1)


def sigmoid(x: Any) -> Tensor:
    """Returns 1 / (1 + e^-x), for each element of x."""
    return 1 / (1 + functions.exp(negative(functions.multiply(x, 1.0) if not lift(x).dtype.is_float else x)))


def isnan(x: Any) -> Tensor:
    """Returns whether each element of x is NaN."""
    return not_equal(x, x)


def isinf(x: Any) -> Tensor:
    """Returns whether each element of x is +inf or -inf."""
    return equal(functions.abs(x), math.inf)


def isfinite(x: Any) -> Tensor:
    """Returns whether each element of x is neither infinite nor NaN."""
    return less(functions.abs(x), math.inf)


def where(condition: Any, x: Any, y: Any) -> Tensor:
    """Returns x where `condition` is true and y elsewhere. The three are broadcast together."""
    chooser, values = lift(condition), [lift(x), lift(y)]
    dtype: DType = result_type(values)
    if dtype.is_float and all(value.weak for value in values) and not chooser.weak:
        dtype = float32
    return apply("arith.select", [(chooser, bool_), *((as_compared(v, dtype), dtype.compute) for v in values)], dtype)


def when(predicate: Any, value: Any, otherwise: Any) -> Tensor:
    """`where`, for a predicate that is one value for the whole call. The result has the type of `otherwise`.

    If `otherwise` is an argument and also the `out=` of this result, a false predicate costs no memory traffic.
    """
    chooser, new, old = lift(predicate), lift(value), lift(otherwise)
    if chooser.ndim:
        raise error(f"the predicate of rs.when must be one value, not {chooser!r}; rs.where chooses by element")
    shape, dtype = common_shape([new.extents, old.extents]), result_type([new, old]) if old.weak else old.dtype
    choices = [stretch(convert(each.record, dtype), shape) for each in (new, old)]
    operands = [stretch(convert(chooser.record, bool_), ()), *choices]
    return Tensor(chooser.trace.record("red.when", operands, shape, dtype), dtype)


def clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tensor:
    """Returns x limited to the range from `a_min` (or `min`) to `a_max` (or `max`). None means no limit."""
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    x = lift(x)
    clipped = x if low is None else functions.maximum(x, low)
    clipped = clipped if high is None else functions.minimum(clipped, high)
    if clipped is x or not (x.trace.is_differentiated and clipped.dtype.is_float):
        return clipped
    # As in PyTorch, an element that equals a limit keeps its whole gradient, where `maximum` would share it.
    low, high, result = -math.inf if low is None else low, math.inf if high is None else high, stop_gradient(clipped)
    if isinstance(low, Tensor):
        result = where((x < low) & less(low, high), low, result)
    if isinstance(high, Tensor):
        result = where((x > high) | less(high, low), high, result)
    return where((x >= low) & (x <= high), x, result)


def stop_gradient(x: Any) -> Tensor:
    """Returns x as a constant, through which no gradient flows."""
    x = lift(x)
    if not (x.trace.is_differentiated and x.dtype.is_float) or x.record.shape is None:
        return x
    return Tensor(x.trace.record("red.stop_gradient", [x.record], x.extents, x.record.element), x.dtype)


def _truncated(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    """The remainder of a division that rounds toward zero, and whether rounding down would give another."""
    rest = functions.fmod(a, b)
    return rest, (rest != 0) & ((rest < 0) ^ less(b, 0))


def remainder(a: Any, b: Any) -> Tensor:
    rest, differs = _truncated(a, b)
    return where(differs, rest + b, rest)


def floor_divide(a: Any, b: Any) -> Tensor:
    rest, differs = _truncated(a, b)
    if rest.dtype.is_float:
        quotient = functions.rint(functions.subtract(a, rest) / b)
        return where(equal(b, 0), functions.divide(a, b), where(differs, quotient - 1, quotient))
    quotient = apply("arith.divsi", [(lift(each), rest.dtype.compute) for each in (a, b)], rest.dtype)
    return where(differs, quotient - 1, quotient)


def power(base: Any, exponent: Any) -> Tensor:
    """Returns `base` to the power of `exponent`. An integer base takes only a constant exponent of 0 or more."""
    x, exponent = lift(base), exponent.number() if isinstance(exponent, Size) else exponent
    if not x.dtype.is_float and not lift(exponent).dtype.is_float:
        if not isinstance(exponent, numbers.Integral) or int(exponent) < 0:
            raise error("an integer can be raised only to a constant power of 0 or more; convert it with astype first")
        return _repeated(x, int(exponent))
    if isinstance(exponent, numbers.Real) and x.dtype.is_float:
        if exponent in (0.5, -0.5):
            return functions.sqrt(x) if exponent == 0.5 else functions.rsqrt(x)
        if exponent in range(-2, 9):
            count = int(float(exponent))
            return _repeated(x, count) if count >= 0 else 1 / _repeated(x, -count)
    return promotion.apply_in_floats("math.powf", x, exponent)


def _repeated(x: Tensor, count: int) -> Tensor:
    if count < 2:
        return x if count else where(True, 1, x)
    square = _repeated(x * x, count // 2)
    return square * x if count % 2 else square
