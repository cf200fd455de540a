"""Elementwise operations, spelled as in NumPy."""

from __future__ import annotations

import builtins
import math
import numbers
from collections.abc import Callable
from typing import Any

from redsched.dialect.elementwise import FLOAT_PREDICATES, INT_PREDICATES
from redsched.dtypes import DType, bool_, int32, int64
from redsched.frontend.promotion import apply, as_compared, common_shape, convert, floating, lift, result_type, stretch
from redsched.frontend.size import Size
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import error


def _dispatch(what: str, names: tuple[str | None, str | None, str | None], *operands: Any) -> Tensor:
    """Records one of `names`, which are the ops for floats, integers and booleans."""
    values = [lift(operand) for operand in operands]
    dtype = result_type(values)
    name = names["fib".index(dtype.kind)]
    if name is None:
        raise error(f"{what} does not take {dtype}; convert with astype first")
    if name in ("arith.maximumf", "arith.minimumf"):
        values = [as_compared(value, dtype) for value in values]
    return apply(name, [(value, dtype.compute) for value in values], dtype)


def _in_floats(name: str, *operands: Any) -> Tensor:
    values = [lift(operand) for operand in operands]
    dtype = floating(result_type(values), all(value.weak for value in values))
    return apply(name, [(value, dtype.compute) for value in values], dtype)


def _binary(what: str, *names: str | None) -> Callable[[Any, Any], Tensor]:
    return lambda a, b: _dispatch(what, (names[0], names[1], names[2]), a, b)


def _unary(name: str, gives: str) -> Callable[[Any], Tensor]:
    return _documented(lambda x: _in_floats(f"math.{name}", x), name, f"Returns {gives}, for each element of x.")


def _documented(function: Callable[..., Tensor], name: str, text: str) -> Callable[..., Tensor]:
    function.__name__, function.__qualname__, function.__doc__ = name, name, text
    return function


def _comparison(for_floats: str, for_integers: str) -> Callable[[Any, Any], Tensor]:
    def compare(a: Any, b: Any) -> Tensor:
        common = result_type(values := [lift(a), lift(b)])
        values, dtype = [as_compared(value, common) for value in values], common.compute
        if dtype.is_float:
            return apply(
                "arith.cmpf", [(v, dtype) for v in values], bool_, predicate=FLOAT_PREDICATES.index(for_floats)
            )
        large = any(isinstance(each, numbers.Integral) and builtins.abs(int(each)) >= 2**31 for each in (a, b))
        large |= any(value.weak and value.record.name != "arith.constant" for value in values)
        dtype = int64 if large else int32 if dtype is bool_ else dtype
        return apply("arith.cmpi", [(v, dtype) for v in values], bool_, predicate=INT_PREDICATES.index(for_integers))

    return compare


add = _binary("+", "arith.addf", "arith.addi", "arith.ori")
subtract = _binary("-", "arith.subf", "arith.subi", None)
multiply = _binary("*", "arith.mulf", "arith.muli", "arith.andi")
bitwise_and = _binary("&", None, "arith.andi", "arith.andi")
bitwise_or = _binary("|", None, "arith.ori", "arith.ori")
bitwise_xor = _binary("^", None, "arith.xori", "arith.xori")
left_shift = _binary("<<", None, "arith.shli", None)
right_shift = _binary(">>", None, "arith.shrsi", None)

equal, not_equal = _comparison("oeq", "eq"), _comparison("une", "ne")
less, less_equal = _comparison("olt", "slt"), _comparison("ole", "sle")

exp, exp2, expm1 = _unary("exp", "e^x"), _unary("exp2", "2^x"), _unary("expm1", "e^x - 1, accurately near 0")
log, log2 = _unary("log", "the natural logarithm"), _unary("log2", "the logarithm to base 2")
log1p = _unary("log1p", "log(1 + x), accurately near 0")
sqrt, rsqrt = _unary("sqrt", "the square root"), _unary("rsqrt", "1 / sqrt(x)")
tanh, erf = _unary("tanh", "the hyperbolic tangent"), _unary("erf", "the error function")
sin, cos = _unary("sin", "the sine"), _unary("cos", "the cosine")


def _round(name: str, x: Any) -> Tensor:
    return _in_floats(name, x) if lift(x).dtype.is_float else lift(x)


def floor(x: Any) -> Tensor:
    """Returns x rounded down to whole numbers, in the type of x."""
    return _round("math.floor", x)


def ceil(x: Any) -> Tensor:
    """Returns x rounded up to whole numbers, in the type of x."""
    return _round("math.ceil", x)


def rint(x: Any) -> Tensor:
    """Returns x rounded to the nearest whole numbers, halves to the even one, in the type of x."""
    return _round("math.roundeven", x)


def maximum(a: Any, b: Any) -> Tensor:
    """Returns the larger of each pair of elements of a and b, or NaN where either is NaN."""
    return _dispatch("maximum", ("arith.maximumf", "arith.maxsi", "arith.ori"), a, b)


def minimum(a: Any, b: Any) -> Tensor:
    """Returns the smaller of each pair of elements of a and b, or NaN where either is NaN."""
    return _dispatch("minimum", ("arith.minimumf", "arith.minsi", "arith.andi"), a, b)


def divide(a: Any, b: Any) -> Tensor:
    return _in_floats("arith.divf", a, b)


def negative(x: Any) -> Tensor:
    return (
        _in_floats("arith.negf", x) if lift(x).dtype.is_float else _dispatch("-", (None, "arith.subi", None), False, x)
    )


def abs(x: Any) -> Tensor:
    """Returns the absolute value of each element of x."""
    return lift(x) if lift(x).dtype is bool_ else _dispatch("abs", ("math.absf", "math.absi", None), x)


def invert(x: Any) -> Tensor:
    return _dispatch("~", (None, "arith.xori", "arith.xori"), x, True if lift(x).dtype is bool_ else -1)


def sigmoid(x: Any) -> Tensor:
    """Returns 1 / (1 + e^-x), for each element of x."""
    return 1 / (1 + exp(negative(multiply(x, 1.0) if not lift(x).dtype.is_float else x)))


def isnan(x: Any) -> Tensor:
    """Returns whether each element of x is NaN."""
    return not_equal(x, x)


def isinf(x: Any) -> Tensor:
    """Returns whether each element of x is +inf or -inf."""
    return equal(abs(x), math.inf)


def isfinite(x: Any) -> Tensor:
    """Returns whether each element of x is neither infinite nor NaN."""
    return less(abs(x), math.inf)


def where(condition: Any, x: Any, y: Any) -> Tensor:
    """Returns x where `condition` is true and y elsewhere. The three are broadcast together."""
    chooser, values = lift(condition), [lift(x), lift(y)]
    dtype: DType = result_type(values)
    if dtype.is_float and all(value.weak for value in values) and not chooser.weak:
        dtype = floating(bool_, weak=False)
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
    clipped = x if low is None else maximum(x, low)
    clipped = clipped if high is None else minimum(clipped, high)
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
    rest = _dispatch("%", ("arith.remf", "arith.remsi", None), a, b)
    return rest, (rest != 0) & ((rest < 0) ^ less(b, 0))


def remainder(a: Any, b: Any) -> Tensor:
    rest, differs = _truncated(a, b)
    return where(differs, rest + b, rest)


def floor_divide(a: Any, b: Any) -> Tensor:
    rest, differs = _truncated(a, b)
    if rest.dtype.is_float:
        quotient = rint(subtract(a, rest) / b)
        return where(equal(b, 0), divide(a, b), where(differs, quotient - 1, quotient))
    quotient = _dispatch("//", (None, "arith.divsi", None), a, b)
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
            return sqrt(x) if exponent == 0.5 else rsqrt(x)
        if exponent in range(-2, 9):
            count = int(float(exponent))
            return _repeated(x, count) if count >= 0 else 1 / _repeated(x, -count)
    return _in_floats("math.powf", x, exponent)


def _repeated(x: Tensor, count: int) -> Tensor:
    if count < 2:
        return x if count else where(True, 1, x)
    square = _repeated(x * x, count // 2)
    return square * x if count % 2 else square
