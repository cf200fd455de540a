"""`reduce` and `accumulate` of those ufuncs whose order does not matter, as in `np.maximum.accumulate(x)`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from redsched.dtypes import bool_, int64, uint64
from redsched.frontend import combiners, elementwise, reductions, scans
from redsched.frontend.numpy_api import pointwise  # noqa: F401 (it enters the ufuncs themselves)
from redsched.frontend.numpy_api.floats import as_floats
from redsched.frontend.numpy_api.table import FUNCTIONS, Topic
from redsched.frontend.numpy_api.totals import filled
from redsched.frontend.promotion import astype, lift
from redsched.frontend.reductions import Axis
from redsched.frontend.tensor import Tensor

offer = Topic("Methods of ufuncs")


def _by_function(
    name: str, /, array: Any, axis: Axis = 0, dtype: Any = None, out: None = None, **options: Any
) -> Tensor:
    """A method that means what NumPy's function of that name does, but along axis 0 by default."""
    if name in ("sum", "prod", "cumsum", "cumprod"):
        return FUNCTIONS[name].function(array, axis, dtype, **options)
    return FUNCTIONS[name].function(array if dtype is None else astype(array, dtype), axis, **options)


for _method, _function in {
    "add.reduce": "sum",
    "multiply.reduce": "prod",
    "maximum.reduce": "max",
    "minimum.reduce": "min",
    "fmax.reduce": "nanmax",
    "fmin.reduce": "nanmin",
    "logical_and.reduce": "all",
    "logical_or.reduce": "any",
    "add.accumulate": "cumsum",
    "multiply.accumulate": "cumprod",
}.items():
    offer(_method)(partial(_by_function, _function))


def _offer_reduce(name: str, identity: float, prepare: Callable[[Any], Tensor], total: Any = None) -> None:
    """Enters a ufunc's `reduce`. Without a `total` of redsched's own, the ufunc is the combiner."""

    @offer(f"{name}.reduce")
    def reduce(
        array: Any,
        axis: Axis = 0,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Tensor:
        x, combine = prepare(array if dtype is None else astype(array, dtype)), FUNCTIONS[name].function
        x = filled(x, where, lift(identity) if x.dtype.is_float else _bits(identity, x))
        if total:
            result = total(x, axis, keepdims=keepdims)
        else:
            (result,) = combiners.reduce(lambda a, b: (combine(*a, *b),), (_signless(x),), (identity,), axis, keepdims)
            result = astype(result, x.dtype)
        return result if initial is None else combine(result, astype(initial, x.dtype))


def _signless(x: Tensor) -> Tensor:
    """Returns the same bits in a type that a combiner takes."""
    return astype(x, int64) if x.dtype is uint64 else x


def _bits(identity: float, x: Tensor) -> Tensor:
    """Returns 0 in the type of x, or for -1 the number whose bits are all set."""
    zero = astype(0, x.dtype)
    return ~zero if identity else zero


def _offer_accumulate(name: str, running: Callable[[Any, int], Tensor]) -> None:
    @offer(f"{name}.accumulate")
    def accumulate(array: Any, axis: int = 0, dtype: Any = None, out: None = None) -> Tensor:
        return running(array if dtype is None else astype(array, dtype), axis)


def _scan_by(name: str, identity: float, x: Any, axis: int) -> Tensor:
    (totals,) = combiners.scan(lambda a, b: (FUNCTIONS[name].function(*a, *b),), (_signless(x),), (identity,), axis)
    return astype(totals, x.dtype)


def _running_number(scan: Callable[..., Tensor], worst: float, x: Tensor, axis: int) -> Tensor:
    """A running maximum or minimum that skips NaN."""
    if not x.dtype.is_float:
        return scan(x, axis)
    return elementwise.where(scans.cummax(x == x, axis), scan(elementwise.where(x == x, x, worst), axis), math.nan)


def _log_sum_exp(x: Tensor, axis: Axis, keepdims: bool) -> Tensor:
    largest = elementwise.stop_gradient(FUNCTIONS["max"].function(x, axis, keepdims=True, initial=-math.inf))
    shift = elementwise.where(elementwise.isfinite(largest), largest, 0)
    total = reductions.sum(FUNCTIONS["exp"].function(x - shift), axis, keepdims=keepdims)
    return FUNCTIONS["log"].function(total) + shift.reshape(total.shape)


def _parity(x: Tensor, axis: Axis, keepdims: bool) -> Tensor:
    if x.dtype is bool_:
        return (reductions.sum(x, axis, keepdims=keepdims) & 1) != 0
    return reductions.xor(x, axis, keepdims=keepdims)


_offer_reduce("logaddexp", -math.inf, as_floats, _log_sum_exp)
_offer_reduce("logical_xor", 0, lambda x: astype(x, bool_), _parity)
_offer_reduce("bitwise_xor", 0, lift, _parity)
_offer_reduce("bitwise_and", -1, lift)
_offer_reduce("bitwise_or", 0, lift)

_offer_accumulate("maximum", scans.cummax)
_offer_accumulate("minimum", scans.cummin)
_offer_accumulate("fmax", partial(_running_number, scans.cummax, -math.inf))
_offer_accumulate("fmin", partial(_running_number, scans.cummin, math.inf))
_offer_accumulate("logaddexp", scans.logcumsumexp)
_offer_accumulate("logical_and", lambda x, axis: scans.cummin(astype(x, bool_), axis))
_offer_accumulate("logical_or", lambda x, axis: scans.cummax(astype(x, bool_), axis))
_offer_accumulate("logical_xor", lambda x, axis: _scan_by("bitwise_xor", 0, astype(x, bool_), axis))
for _name, _identity in (("bitwise_and", -1), ("bitwise_or", 0), ("bitwise_xor", 0)):
    _offer_accumulate(_name, partial(_scan_by, _name, _identity))
