"""Medians and quantiles. `rs.cutoff` finds the element of a given rank, so nothing is sorted."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from redsched.dialect.shapes.extents import ZERO
from redsched.dtypes import float64
from redsched.frontend import reductions
from redsched.frontend.axes import as_array, moved, shape_of_all, with_new_axes
from redsched.frontend.constants import as_numpy
from redsched.frontend.elementwise import isnan, where
from redsched.frontend.indexing import broadcast_to, reshape, take_along_axis
from redsched.frontend.numpy_api.floats import as_result_of, widened
from redsched.frontend.numpy_api.statistics import offer
from redsched.frontend.numpy_api.totals import offer_nan
from redsched.frontend.promotion import astype
from redsched.frontend.reductions import Axis, normalise_axes
from redsched.frontend.selection import cutoff
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import error


def _between(alpha: float, beta: float) -> Callable[[Any, Any], Any]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _closest_observation(n: Any, q: Any) -> Any:
    place = n * q - 1 - 0.5
    below = np.floor(place)
    return np.where((place == below) & (below % 2 == 1), below, below + 1)


# For each method, the place of the quantile q among n sorted elements. Both may be constants or traced values.
_PICKING: dict[str, Callable[[Any, Any], Any]] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": _closest_observation,
}
_INTERPOLATING: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) * 0.5,
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q)) * 0.5,
    "interpolated_inverted_cdf": _between(0, 1),
    "hazen": _between(0.5, 0.5),
    "weibull": _between(0, 0),
    "median_unbiased": _between(1 / 3, 1 / 3),
    "normal_unbiased": _between(3 / 8, 3 / 8),
}


def _quantile(
    whole: int,
    skips_nan: bool,
    /,
    a: Any,
    q: Any,
    axis: Axis = None,
    out: None = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
    *,
    weights: Any = None,
) -> Tensor:
    """`q` runs from 0 to `whole`."""
    if weights is not None:
        raise error("a quantile takes no weights here; rs.cutoff(x, amount, weights) finds a weighted threshold")
    if method not in (methods := _PICKING | _INTERPOLATING):
        raise error(f"a quantile's method is one of {', '.join(methods)}, not {method!r}")
    array, fractions = as_array(a), _fractions(q, whole)
    axes, leading = normalise_axes(array, axis), np.shape(fractions)
    x = _as_lines(widened(array)[0] if method in _INTERPOLATING else array, axes)
    if x.extents[-1] == ZERO:
        found = broadcast_to(as_result_of(as_array(math.nan), array), (*leading, *x.shape))
        found = reductions.mean(found, -1, keepdims=True)
    else:
        fractions = np.reshape(fractions, (*leading, *[1] * x.ndim)) if leading else fractions
        count = reductions.reduced_count(x, -1)
        if skips_nan and x.dtype.is_float:
            count = reductions.sum(x == x, -1, keepdims=True)
        count = astype(count, float64) if isinstance(count, Tensor) else count
        place = np.maximum(np.minimum(methods[method](count, fractions), count - 1), 0)
        found = _at_place(broadcast_to(x, (*leading, *x.shape)), place, method in _INTERPOLATING)
        if x.dtype.is_float and not skips_nan:
            found = where(reductions.any(isnan(x), -1, keepdims=True), math.nan, found)
        if isinstance(fractions, Tensor):
            found = _if_in_range(found, fractions)
    found = as_result_of(found[..., 0], array) if method in _INTERPOLATING else found[..., 0]
    return with_new_axes(found, [len(leading) + dim for dim in axes]) if keepdims else found


def _fractions(q: Any, whole: int) -> Any:
    if isinstance(q, Tensor):
        return astype(q, float64) / whole
    fractions = as_numpy(q).astype(np.float64) / whole
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise error(f"q must be from 0 to {whole}, not {q}")
    return fractions


def _if_in_range(found: Tensor, fractions: Tensor) -> Tensor:
    """A q that turns out to be out of range is treated like such an index: it gives NaN, or for integers an error."""
    is_outside = ~((fractions >= 0) & (fractions <= 1))
    return take_along_axis(found, broadcast_to(astype(is_outside, np.int64), found.shape), -1)


def _as_lines(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Makes one last axis of the reduced ones."""
    kept = x.ndim - len(axes)
    x = moved(x, axes, range(kept, x.ndim))
    return reshape(x, (*x.shape[:kept], math.prod(x.shape[kept:])))


def _at_place(x: Tensor, place: Any, interpolates: bool) -> Tensor:
    """Returns what each line, if it were sorted, would have at a place that may lie between two elements."""
    rank = np.floor(place)
    amount = astype(x.shape[-1], float64) - rank
    low = cutoff(x, broadcast_to(amount, shape_of_all(amount, x[..., :1])), keepdims=True)
    if not interpolates or (not isinstance(place, Tensor) and np.all(place == rank)):
        return low
    # One more sweep finds the next element, where a second cutoff would take several.
    is_repeated = astype(reductions.sum(x <= low, -1, keepdims=True), float64) > rank + 1
    high = reductions.min(where(x > low, x, math.inf), -1, keepdims=True)
    share = astype(place - rank, x.dtype)
    return where(is_repeated | (share == 0), low, low * (1 - share) + high * share)


def _median(
    skips_nan: bool,
    /,
    a: Any,
    axis: Axis = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Tensor:
    return _quantile(1, skips_nan, a, 0.5, axis, keepdims=keepdims)


_NOTE = "No `weights`. A traced `q` that is out of range is like such an index."
for _offer, _prefix, _skips in ((offer, "", False), (offer_nan, "nan", True)):
    _offer(f"{_prefix}median")(partial(_median, _skips))
    _offer(f"{_prefix}quantile", note=_NOTE)(partial(_quantile, 1, _skips))
    _offer(f"{_prefix}percentile", note=_NOTE)(partial(_quantile, 100, _skips))
