"""NumPy's means, variances and covariances."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from redsched.dtypes import float64
from redsched.frontend import elementwise, functions, reductions
from redsched.frontend.axes import are_equal, as_array, axes_in_order, is_one, with_new_axes
from redsched.frontend.indexing import broadcast_to, reshape
from redsched.frontend.numpy_api.floats import as_floats, as_result_of
from redsched.frontend.numpy_api.table import Topic
from redsched.frontend.numpy_api.totals import filled, mask_for, numbers_of, offer_nan
from redsched.frontend.products import diagonal, einsum
from redsched.frontend.promotion import astype, lift
from redsched.frontend.reductions import Axis
from redsched.frontend.structure import concatenate, transpose
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import error

offer = Topic("Statistics")


def _may_overflow(a: Any) -> bool:
    """Whether the sum of these integers may not fit in 64 bits, as for times in nanoseconds."""
    return lift(a).dtype.kind == "i" and lift(a).dtype.itemsize == 8


def _mean(
    skips_nan: bool,
    /,
    a: Any,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
    **options: Any,
) -> Tensor:
    if dtype is None and _may_overflow(a):
        return as_result_of(_mean(False, a, axis, float64, None, keepdims, where=where, **options), a)
    where = numbers_of(a, where) if skips_nan else where
    if where is True:
        return reductions.mean(a, axis, dtype, keepdims=keepdims, **options)
    total = reductions.sum(filled(a, where, 0), axis, dtype, keepdims=keepdims, **options)
    count = reductions.sum(mask_for(lift(a), where), axis, keepdims=keepdims, **options)
    return total / count


def _spread(
    skips_nan: bool,
    takes_root: bool,
    /,
    a: Any,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
    **options: Any,
) -> Tensor:
    """A variance, or its root."""
    if correction is not None and not (isinstance(ddof, int) and ddof == 0):
        raise error("correction= is another name for ddof=; give only one of them")
    ddof = ddof if correction is None else correction
    if dtype is None and _may_overflow(a):
        given = {"where": where, "mean": mean, **options}
        return as_result_of(_spread(skips_nan, takes_root, a, axis, float64, None, ddof, keepdims, **given), a)
    where = numbers_of(a, where) if skips_nan else where
    if where is True and mean is None:
        variance = reductions.var(a, axis, dtype, ddof=ddof, keepdims=keepdims, **options)
    else:
        x = lift(a) if dtype is None else astype(a, dtype)
        mean = _mean(False, x, axis, keepdims=True, where=where, **options) if mean is None else mean
        deviation = filled(as_floats(x) - mean, where, 0)
        count = reductions.sum(mask_for(x, where), axis, keepdims=keepdims, **options)
        degrees = astype(count, deviation.dtype.compute) - ddof
        degrees = elementwise.where(degrees > 0, degrees, math.nan if skips_nan else 0)
        squares = reductions.sum(deviation * deviation, axis, keepdims=keepdims, **options)
        variance = Tensor((squares / astype(degrees, squares.dtype.compute)).record, squares.dtype)
    return functions.sqrt(variance) if takes_root else variance


for _offer, _prefix, _skips in ((offer, "", False), (offer_nan, "nan", True)):
    _offer(f"{_prefix}mean")(partial(_mean, _skips))
    _offer(f"{_prefix}var")(partial(_spread, _skips, False))
    _offer(f"{_prefix}std")(partial(_spread, _skips, True))


@offer("average", note="Weights that add up to 0 give NaN or an infinity.")
def _average(a: Any, axis: Axis = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    x = as_array(a)
    if weights is None:
        average = _mean(False, x, axis, keepdims=keepdims)
        total = astype(reductions.reduced_count(x, axis), average.dtype)
    else:
        weights = _weights_along(x, lift(weights), axis)
        total = reductions.sum(weights, axis, keepdims=keepdims)
        x = x if weights.dtype.is_float else as_floats(x)
        average = reductions.sum(x * weights, axis, keepdims=keepdims) / total
    return (average, broadcast_to(astype(total, average.dtype), average.shape)) if returned else average


def _weights_along(x: Tensor, weights: Tensor, axis: Axis) -> Tensor:
    if are_equal(weights.shape, x.shape):
        return weights
    axes = [] if axis is None else axes_in_order(axis, x.ndim)
    if axis is None or not are_equal(weights.shape, [x.shape[dim] for dim in axes]):
        shapes = f"{weights.shape} for an array of {x.shape}"
        raise error(f"the weights must have the array's shape, or that of the axes in axis=, not {shapes}")
    ordered = transpose(weights, [axes.index(dim) for dim in sorted(axes)])
    return with_new_axes(ordered, set(range(x.ndim)) - set(axes))


def _variables(array: Any, rowvar: bool) -> Tensor:
    """Returns a matrix with one variable in each row."""
    if (x := as_floats(as_array(array))).ndim > 2:
        raise error(f"a covariance takes arrays of 1 or 2 dimensions, not {x.ndim}; for a batch, use np.einsum")
    return reshape(x, (1, x.size)) if x.ndim < 2 else x if rowvar else x.T


@offer("cov")
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Tensor:
    x = concatenate([_variables(each, rowvar) for each in (m, y) if each is not None])
    x = x if dtype is None else astype(x, dtype)
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = deviations = x - reductions.mean(x, 1, keepdims=True)
        degrees = functions.subtract(x.shape[1], ddof)
    else:
        weights = functions.multiply(*(1 if each is None else each for each in (fweights, aweights)))
        deviations = x - _average(x, 1, weights, keepdims=True)
        weighted, total = deviations * weights, reductions.sum(weights)
        degrees = total - (ddof if aweights is None else ddof * reductions.sum(weights * aweights) / total)
    covariances = einsum("ik,jk->ij", deviations, weighted) / functions.maximum(degrees, 0)
    return covariances[0, 0] if is_one(x.shape[0]) else covariances


@offer("corrcoef")
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Tensor:
    covariances = _cov(x, y, rowvar, dtype=dtype)
    if not covariances.ndim:
        return covariances / covariances
    deviations = functions.sqrt(diagonal(covariances, 0, 1))
    return elementwise.clip(covariances / deviations[:, None] / deviations, -1, 1)
