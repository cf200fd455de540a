"""NumPy's reductions and running totals, with `where=` and `initial=`, and their forms that skip NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from redsched.dialect.shapes.extents import ZERO
from redsched.dtypes import bool_
from redsched.frontend import elementwise, functions, reductions, scans
from redsched.frontend.axes import as_array
from redsched.frontend.indexing import broadcast_to
from redsched.frontend.numpy_api.table import Topic
from redsched.frontend.promotion import astype, lift
from redsched.frontend.reductions import Axis, normalise_axes, normalise_axis
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import error
from redsched.frontend.windows import pad

offer, offer_scan, offer_nan = Topic("Reductions"), Topic("Running totals"), Topic("Skipping NaN")


def mask_for(x: Tensor, where: Any) -> Tensor:
    """Returns the argument `where=` in the shape of x."""
    if lift(where).dtype is not bool_:
        raise error(f"where= takes booleans, not {lift(where).dtype}; compare first, as in where=mask != 0")
    return broadcast_to(where, x.shape)


def filled(a: Any, where: Any, filler: Any) -> Tensor:
    """Returns `a` with `filler` in place of the elements that `where=` leaves out."""
    x = lift(a)
    return x if where is True else elementwise.where(mask_for(x, where), x, astype(filler, x.dtype))


def numbers_of(a: Any, where: Any = True) -> Any:
    """Returns the `where=` that also leaves out NaN."""
    x = lift(a)
    if not x.dtype.is_float:
        return where
    return x == x if where is True else (x == x) & mask_for(x, where)


def _fold(
    reduce: Callable[..., Tensor],
    combine: Callable[[Any, Any], Tensor],
    identity: int,
    skips_nan: bool,
    /,
    a: Any,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    **options: Any,
) -> Tensor:
    terms = filled(a, numbers_of(a, where) if skips_nan else where, identity)
    total = reduce(terms, axis, dtype, keepdims=keepdims, **options)
    return total if initial is None else combine(total, astype(initial, total.dtype))


def _extreme(
    is_largest: bool,
    /,
    a: Any,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    **options: Any,
) -> Tensor:
    x, reduce = lift(a), reductions.max if is_largest else reductions.min
    if initial is None:
        if where is not True:
            start = "-np.inf" if is_largest else "np.inf"
            raise error(f"with where=, no element may be left; give the value for that case, as in initial={start}")
        return reduce(x, axis, keepdims=keepdims, **options)
    initial = astype(initial, x.dtype)
    if any(x.extents[dim] == ZERO for dim in normalise_axes(x, axis)):
        return broadcast_to(initial, reductions.sum(x, axis, keepdims=keepdims, **options).shape)
    best = reduce(filled(x, where, initial), axis, keepdims=keepdims, **options)
    return functions.maximum(best, initial) if is_largest else functions.minimum(best, initial)


def _extreme_number(
    is_largest: bool,
    /,
    a: Any,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    **options: Any,
) -> Tensor:
    x = lift(a)
    if initial is not None or where is not True or not x.dtype.is_float:
        return _extreme(is_largest, x, axis, None, keepdims, initial, numbers_of(x, where), **options)
    best = _extreme(is_largest, _nan_as_worst(x, is_largest), axis, None, keepdims, **options)
    return elementwise.where(reductions.any(x == x, axis, keepdims=keepdims, **options), best, math.nan)


def _nan_as_worst(x: Tensor, is_largest: bool) -> Tensor:
    return elementwise.where(x == x, x, -math.inf if is_largest else math.inf)


def _truth(
    is_all: bool,
    /,
    a: Any,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
    **options: Any,
) -> Tensor:
    return (reductions.all if is_all else reductions.any)(filled(a, where, is_all), axis, keepdims=keepdims, **options)


def _position(
    is_largest: bool,
    skips_nan: bool,
    /,
    a: Any,
    axis: int | None = None,
    out: None = None,
    *,
    keepdims: bool = False,
    **options: Any,
) -> Tensor:
    x, find = lift(a), reductions.argmax if is_largest else reductions.argmin
    if not (skips_nan and x.dtype.is_float):
        return find(x, axis, keepdims=keepdims, **options)
    position = find(_nan_as_worst(x, is_largest), axis, keepdims=keepdims, **options)
    return elementwise.where(reductions.any(x == x, axis, keepdims=keepdims, **options), position, -1)


for _offer, _prefix, _skips in ((offer, "", False), (offer_nan, "nan", True)):
    _offer(f"{_prefix}sum")(partial(_fold, reductions.sum, functions.add, 0, _skips))
    _offer(f"{_prefix}prod")(partial(_fold, reductions.prod, functions.multiply, 1, _skips))
    _note = "Where all elements are NaN, the position is -1." if _skips else ""
    _offer(f"{_prefix}argmax", note=_note)(partial(_position, True, _skips))
    _offer(f"{_prefix}argmin", note=_note)(partial(_position, False, _skips))
offer("max", "amax")(partial(_extreme, True))
offer("min", "amin")(partial(_extreme, False))
offer_nan("nanmax")(partial(_extreme_number, True))
offer_nan("nanmin")(partial(_extreme_number, False))
offer("all")(partial(_truth, True))
offer("any")(partial(_truth, False))


@offer("ptp")
def _ptp(a: Any, axis: Axis = None, out: None = None, keepdims: bool = False) -> Tensor:
    return reductions.max(a, axis, keepdims=keepdims) - reductions.min(a, axis, keepdims=keepdims)


@offer("count_nonzero")
def _count_nonzero(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return reductions.sum(astype(a, bool_), axis, keepdims=keepdims)


def _running(
    scan: Callable[..., Tensor],
    nan_as: int | None,
    /,
    a: Any,
    axis: int | None = None,
    dtype: Any = None,
    out: None = None,
    **options: Any,
) -> Tensor:
    if isinstance(dtype, bool):  # `x.cumsum(axis, reverse)`, in the order of redsched's own function
        dtype, options = None, options | {"reverse": dtype}
    x = lift(a) if nan_as is None else filled(a, numbers_of(a), nan_as)
    if dtype is None:
        return scan(x, axis, **options)
    totals = scan(x := astype(x, dtype), axis, **options)
    return totals if x.dtype.is_float else astype(totals, dtype)


def _cumulative(
    scan: Callable[..., Tensor],
    identity: int,
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: None = None,
    include_initial: bool = False,
) -> Tensor:
    if axis is None and (x := as_array(x)).ndim > 1:
        raise error(f"a running total of an array of {x.ndim} dimensions needs axis=")
    totals = _running(scan, None, x, axis, dtype)
    return pad(totals, {normalise_axis(axis or 0, totals.ndim): (1, 0)}, identity) if include_initial else totals


for _name, _scan, _identity in (("sum", scans.cumsum, 0), ("prod", scans.cumprod, 1)):
    offer_scan(f"cum{_name}")(partial(_running, _scan, None))
    offer_scan(f"cumulative_{_name}")(partial(_cumulative, _scan, _identity))
    offer_nan(f"nancum{_name}")(partial(_running, _scan, _identity))
