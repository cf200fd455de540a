"""NumPy's functions that work element by element. Those that are one op come from that op's record."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from redsched.dialect.ops.elementwise import PUBLIC_OPS
from redsched.dtypes import as_dtype, bool_, finfo, float64
from redsched.frontend import elementwise, functions, reductions
from redsched.frontend.axes import are_equal, as_array
from redsched.frontend.elementwise import isfinite, isinf, isnan, where
from redsched.frontend.indexing import broadcast_to
from redsched.frontend.numpy_api.floats import as_result_of, in_floats, widened
from redsched.frontend.numpy_api.table import Topic
from redsched.frontend.promotion import astype, lift
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import error

offer = Topic("Element by element")

for _op in PUBLIC_OPS:
    if isinstance(_op.meaning, np.ufunc):
        offer(_op.function)(getattr(functions, _op.function))
for _name in ("equal", "not_equal", "less", "less_equal", "isnan", "isinf", "isfinite"):
    offer(_name)(getattr(elementwise, _name))
for _name in ("negative", "invert", "remainder", "floor_divide"):
    offer(_name)(getattr(elementwise, _name))
offer("power", note="An integer base takes only a constant exponent.")(elementwise.power)

offer("greater")(lambda a, b: elementwise.less(b, a))
offer("greater_equal")(lambda a, b: elementwise.less_equal(b, a))
offer("logical_and")(lambda a, b: astype(a, bool_) & astype(b, bool_))
offer("logical_or")(lambda a, b: astype(a, bool_) | astype(b, bool_))
offer("logical_xor")(lambda a, b: astype(a, bool_) ^ astype(b, bool_))
offer("logical_not")(lambda x: ~astype(x, bool_))
offer("positive", "conjugate", "real")(lambda x: lift(x))
offer("imag")(lambda x: broadcast_to(astype(0, as_array(x).dtype), lift(x).shape))
offer("square")(lambda x: functions.multiply(x, x))
offer("fabs")(in_floats(functions.abs))
offer("float_power")(lambda a, b: elementwise.power(astype(a, float64), astype(b, float64)))
offer("divmod")(lambda a, b: (elementwise.floor_divide(a, b), elementwise.remainder(a, b)))
offer("deg2rad", "radians")(in_floats(lambda x: x * (math.pi / 180)))
offer("rad2deg", "degrees")(in_floats(lambda x: x * (180 / math.pi)))
offer("isposinf")(lambda x, out=None: isinf(x) & (lift(x) > 0))
offer("isneginf")(lambda x, out=None: isinf(x) & (lift(x) < 0))


@offer("reciprocal")
def _reciprocal(x: Tensor) -> Tensor:
    return 1 / x if x.dtype.is_float else where(abs(x) == 1, x, 0)


@offer("sign")
def sign(x: Tensor) -> Tensor:
    signs = astype(x > 0, x.dtype) - astype(x < 0, x.dtype)
    return Tensor((where(isnan(x), x, signs) if x.dtype.is_float else signs).record, x.dtype, x.weak)


@offer("signbit")
def _signbit(x: Tensor) -> Tensor:
    return (functions.copysign(1, x) if x.dtype.is_float else x) < 0


@offer("trunc", "fix")
def _trunc(x: Tensor, out: None = None) -> Tensor:
    return functions.copysign(functions.floor(abs(x)), x) if x.dtype.is_float else x


@offer("modf")
def _modf(x: Tensor) -> tuple[Tensor, Tensor]:
    (wide,) = widened(x)
    fraction = functions.copysign(where(isinf(wide), 0, wide - _trunc(wide)), wide)
    return as_result_of(fraction, x), as_result_of(_trunc(wide), x)


@offer("round", "around")
def _round(a: Tensor, decimals: int = 0, out: None = None) -> Tensor:
    if not isinstance(decimals, numbers.Integral):
        raise error(f"round takes a constant whole number of decimals, not {decimals!r}")
    if decimals == 0 or (decimals > 0 and not a.dtype.is_float):
        return functions.rint(a)
    scale = 10.0 ** abs(decimals)
    if not a.dtype.is_float:
        return astype(functions.rint(astype(a, float64) / scale) * scale, a.dtype)
    return functions.rint(a * scale) / scale if decimals > 0 else functions.rint(a / scale) * scale


@offer("heaviside")
@in_floats
def _heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    return where(x == 0, at_zero, functions.maximum(sign(x), 0))


@offer("hypot")
@in_floats
def _hypot(a: Tensor, b: Tensor) -> Tensor:
    # Squares of the operands themselves could overflow or vanish.
    large, small = functions.maximum(abs(a), abs(b)), functions.minimum(abs(a), abs(b))
    ratio = small / where(large == 0, 1, large)
    return where(isinf(a) | isinf(b), math.inf, large * functions.sqrt(1 + ratio * ratio))


def _distance(a: Tensor, b: Tensor) -> Tensor:
    """Returns |a - b|, which is 0 for equal infinities too."""
    return abs(where(a == b, 0, a - b))


@offer("logaddexp")
@in_floats
def _logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return functions.maximum(a, b) + functions.log1p(functions.exp(-_distance(a, b)))


@offer("logaddexp2")
@in_floats
def _logaddexp2(a: Tensor, b: Tensor) -> Tensor:
    return functions.maximum(a, b) + functions.log1p(functions.exp2(-_distance(a, b))) * (1 / math.log(2))


@offer("sinc")
@in_floats
def _sinc(x: Tensor) -> Tensor:
    angle = where(x == 0, 1, x) * math.pi
    return where(x == 0, 1, functions.sin(angle) / angle)


@offer("where", note="It needs all three arguments.")
def _where(condition: Any, x: Any = None, y: Any = None) -> Tensor:
    if x is None or y is None:
        way_out = "write np.where(condition, x, y), or np.argmax(condition) for the first position"
        raise error(f"np.where(condition) has no fixed shape; {way_out}")
    return where(condition, x, y)


@offer("select")
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    if not 0 < len(condlist) == len(choicelist):
        raise error(f"select takes one choice for each condition, not {len(choicelist)} for {len(condlist)}")
    for condition, choice in reversed(list(zip(condlist, choicelist))):
        default = where(condition, choice, default)
    return default


@offer("clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None, out: None = None, **options: Any) -> Tensor:
    return elementwise.clip(a, a_min, a_max, **options)


@offer("nan_to_num")
def _nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    if not copy:
        raise error("a traced value cannot be changed in place; write x = np.nan_to_num(x)")
    x = as_array(x)
    if not x.dtype.is_float:
        return x
    largest = float(finfo(x.dtype).max)
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    infinite = where(x > 0, astype(high, x.dtype), astype(low, x.dtype))
    return where(isnan(x), astype(nan, x.dtype), where(isinf(x), infinite, x))


@offer("isclose")
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    a, b = widened(
        *(each if lift(each).dtype.is_float or lift(each).weak else astype(each, float64) for each in (a, b))
    )
    is_close = ((abs(a - b) <= abs(b) * rtol + atol) & isfinite(b)) | (a == b)
    return is_close | (isnan(a) & isnan(b)) if equal_nan else is_close


@offer("allclose")
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    return reductions.all(_isclose(a, b, rtol, atol, equal_nan))


@offer("array_equal")
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Tensor:
    a, b = lift(a1), lift(a2)
    if not are_equal(a.shape, b.shape):
        for size in (*a.shape, *b.shape):  # the answer holds only for these sizes
            int(size)
        return as_array(False)
    return reductions.all((a == b) | (isnan(a) & isnan(b)) if equal_nan else a == b)


@offer("astype")
def _astype(x: Any, dtype: Any, *, copy: bool = True) -> Tensor:
    return astype(x, as_dtype(dtype))


@offer("polyval")
def _polyval(p: Any, x: Any) -> Tensor:
    if (coefficients := lift(p)).ndim == 0:
        raise error("polyval takes an array of coefficients, the highest power's first")
    x = lift(x)
    x = x if x.weak else x[None]  # so that a single coefficient keeps its type beside the array x
    total = x * False
    for number in range(len(coefficients)):
        total = total * x + coefficients[number][None]
    return total[0]
