"""NumPy's functions that sort short axes, search sorted arrays, and count."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from redsched.dialect.ops.selection import MOST_SELECTED
from redsched.dtypes import float64, int64
from redsched.frontend import functions, reductions
from redsched.frontend.axes import are_equal, as_array, is_at_least, is_size
from redsched.frontend.constants import as_numpy
from redsched.frontend.elementwise import isnan, stop_gradient, where
from redsched.frontend.groups import groups
from redsched.frontend.indexing import arange, broadcast_to, reshape, take
from redsched.frontend.numpy_api.differences import linspace
from redsched.frontend.numpy_api.floats import as_result_of, widened
from redsched.frontend.numpy_api.table import Topic
from redsched.frontend.promotion import astype, lift
from redsched.frontend.reductions import normalise_axis
from redsched.frontend.selection import topk
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import error

offer = Topic("Sorting, searching and counting")
_SHORT = "The axis is compiled in, and may be as long as the k of `rs.topk`."


def _sorted(a: Any, axis: int | None) -> tuple[Tensor, Tensor]:
    x = reshape(a, -1) if axis is None else lift(a)
    length = int(x.shape[at := normalise_axis(axis or 0, x.ndim)])
    if length > MOST_SELECTED:
        way_out = "use rs.topk for the first few, or np.quantile or rs.cutoff for the element of one rank"
        raise error(f"a fusion sorts at most {MOST_SELECTED} elements, not {length}; {way_out}")
    return topk(x, length, at, largest=False) if length else (x, astype(x, int64))


@offer("sort", note=_SHORT)
def _sort(a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Tensor:
    return _sorted(a, axis)[0]


@offer("argsort", note=_SHORT)
def _argsort(a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Tensor:
    return _sorted(a, axis)[1]


offer("partition", note=_SHORT)(lambda a, kth, axis=-1, kind=None: _sorted(a, axis)[0])
offer("argpartition", note=_SHORT)(lambda a, kth, axis=-1, kind=None: _sorted(a, axis)[1])


def _vector(value: Any, name: str) -> Tensor:
    if (x := lift(value)).ndim != 1:
        raise error(f"{name} must have one dimension, not {x.ndim}")
    return x


def _exactly_comparable(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Returns two arrays in types that lose nothing when one is compared with the other."""
    if a.dtype is b.dtype or not (a.dtype.is_float or b.dtype.is_float):
        return a, b
    return astype(a, float64), astype(b, float64)


@offer("searchsorted")
def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Tensor:
    """A binary search, with one step for each bit of the result."""
    if side not in ("left", "right"):
        raise error(f"side is 'left' or 'right', not {side!r}")
    table = _vector(a, "the sorted array")
    table, values = _exactly_comparable(table if sorter is None else take(table, sorter), lift(v))
    values, length = as_array(values)[None], len(table)
    found = broadcast_to(0, values.shape)
    for bit in reversed(range(length.bit_length())):
        further = found + (1 << bit)
        element = take(table, further - 1, fill_value=False)
        is_before = _sorts_before(element, values) if side == "left" else ~_sorts_before(values, element)
        found = where((further <= length) & is_before, further, found)
    return found[0]


def _sorts_before(a: Tensor, b: Tensor) -> Tensor:
    return (a < b) | (isnan(b) & ~isnan(a)) if a.dtype.is_float else a < b


@offer("digitize")
def _digitize(x: Any, bins: Any, right: bool = False) -> Tensor:
    edges, side = _vector(bins, "bins"), "left" if right else "right"
    rising = _searchsorted(edges, x, side)
    if len(edges) < 2:
        return rising
    falling = len(edges) - _searchsorted(edges[::-1], x, side)
    if isinstance(bins, Tensor):
        return where(edges[0] <= edges[-1], rising, falling)
    known = as_numpy(bins)
    if (known[:-1] <= known[1:]).all():
        return rising
    if (known[:-1] >= known[1:]).all():
        return falling
    raise error("the bins must all rise or all fall")


@offer("interp", note="No `period`.")
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Tensor:
    if period is not None:
        raise error("np.interp takes no period here; pass x % period, and points that cover a whole period")
    at, points, values = widened(x, _vector(xp, "xp"), _vector(fp, "fp"))
    if not are_equal(points.shape, values.shape) or not len(points):
        raise error(f"xp and fp must have one length of 1 or more, not {len(points)} and {len(values)}")
    last = len(points) - 1
    index = (_searchsorted(points, at, "right") - 1).clip(0, last)
    following = functions.minimum(index + 1, last)
    start, low = take(points, index), take(values, index)
    is_between = (index < last) & (at > start)
    slope = (take(values, following) - low) / where(is_between, take(points, following) - start, 1)
    result = where(is_between, slope * (at - start) + low, low)
    result = result if left is None else where(at < points[0], left, result)
    result = result if right is None else where(at > points[-1], right, result)
    return as_result_of(where(isnan(at), at, result), x, xp, fp)


@offer("isin", note="Every element is compared with every test element.")
def _isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: str | None = None
) -> Tensor:
    x, tests = _exactly_comparable(lift(element), lift(test_elements))
    is_found = reductions.any(as_array(x)[..., None] == reshape(tests, -1), -1)
    return ~is_found if invert else is_found


def _counts(bins: Tensor, count: Any, weights: Any, shape: tuple[Any, ...]) -> Tensor:
    """Adds up the weights in each bin. An element whose bin is -1 is in none."""
    if weights is not None and not are_equal(lift(weights).shape, shape):
        raise error(f"the weights must have the shape {shape} of the elements, not {lift(weights).shape}")
    terms = broadcast_to(astype(1, int64), bins.shape) if weights is None else reshape(weights, -1)
    return reductions.sum(terms, 0, by=groups(bins, count))


@offer("bincount", note="The length is `minlength`, and a value outside it is like such an index.")
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Tensor:
    if not (is_size(minlength) and is_at_least(minlength, 1)):
        raise error("the length of np.bincount(x) depends on the data; give the number of bins as minlength=")
    if (values := _vector(x, "bincount's array")).dtype.is_float:
        raise error(f"bincount takes integers, not {values.dtype}; for floats, use np.histogram")
    values = astype(values, int64)
    return _counts(where(values < 0, minlength, values), minlength, weights, values.shape)


@offer("histogram_bin_edges", note="`bins` is a number or the edges.")
def _edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Tensor:
    x = as_array(a)
    if isinstance(bins, str):
        raise error(f"with bins={bins!r}, the number of bins depends on the data; give that number, or the edges")
    if not is_size(bins):
        if not isinstance(bins, Tensor) and as_numpy(bins).ndim == 1 and (np.diff(as_numpy(bins)) < 0).any():
            raise error("the edges of the bins must rise")
        return _vector(bins, "bins")
    if (count := int(bins)) < 1:
        raise error(f"a histogram has at least one bin, not {count}")
    dtype = x.dtype.compute if x.dtype.is_float else float64
    range = (0, 1) if range is None and not is_at_least(x.size, 1) else range
    if range is not None and all(isinstance(end, numbers.Real) for end in range):
        try:
            return lift(np.histogram_bin_edges(np.empty(0, dtype), count, range))
        except ValueError as cause:
            raise error(f"range={range} does not suit a histogram: {cause}") from None
    ends = (reductions.min(x), reductions.max(x)) if range is None else range
    low, high = (stop_gradient(astype(end, dtype)) for end in ends)
    margin = astype(low == high, dtype) * 0.5
    return linspace(low - margin, high + margin, count + 1)


@offer("histogram", note="`bins` is a number or the edges.")
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> tuple[Tensor, Tensor]:
    edges, x = _edges(a, bins, range), reshape(a, -1)
    is_widened = x.dtype.compute is edges.dtype
    x, limits = (astype(x, edges.dtype), edges) if is_widened else _exactly_comparable(x, edges)
    count = edges.shape[0] - 1
    found = functions.minimum(_searchsorted(limits, x, "right"), count) - 1  # the last bin has both its edges
    counts = _counts(where(x <= limits[-1], found, -1), count, weights, lift(a).shape)
    return counts / (edges[1:] - edges[:-1]) / reductions.sum(counts) if density else counts, edges


@offer("unravel_index")
def _unravel_index(indices: Any, shape: Any) -> tuple[Tensor, ...]:
    sizes = list(shape) if isinstance(shape, tuple | list) else [shape]
    if (position := lift(indices)).dtype.kind != "i":
        raise error(f"indices must be integers, not {position.dtype}")
    total = 1
    for size in sizes:
        total *= size
    position = take(arange(total), where(position < 0, total, astype(position, int64)))  # which checks its range
    found = []
    for size in reversed(sizes):
        found.append(position % size)
        position = position // size
    return tuple(reversed(found))
