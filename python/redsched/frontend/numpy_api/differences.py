"""NumPy's differences, integrals and sliding sums."""

from __future__ import annotations

import math
from typing import Any

from redsched.dtypes import bool_
from redsched.frontend import functions, reductions, scans
from redsched.frontend.axes import along, are_equal, as_array, axes_in_order, is_at_least, is_size, moved
from redsched.frontend.elementwise import where
from redsched.frontend.indexing import arange, broadcast_to, reshape
from redsched.frontend.numpy_api.floats import as_floats, as_result_of, widened
from redsched.frontend.numpy_api.table import Topic
from redsched.frontend.products import matmul
from redsched.frontend.promotion import astype, lift
from redsched.frontend.reductions import normalise_axis
from redsched.frontend.structure import concatenate
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import error
from redsched.frontend.windows import pad, sliding_window_view

offer = Topic("Differences, integrals and windows")


def _part(x: Tensor, axis: int, start: int | None, stop: int | None) -> Tensor:
    return along(x, axis, slice(start, stop))


@offer("diff")
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    x = lift(a)
    at = normalise_axis(axis, x.ndim)
    if not is_size(n) or n < 0:
        raise error(f"the order of a difference is a constant of 0 or more, not {n!r}")
    if n and (prepend is not None or append is not None):
        parts = [lift(each) for each in (prepend, x, append) if each is not None]
        line = (*x.shape[:at], 1, *x.shape[at + 1 :])
        dtype = functions.add(*(parts[0], parts[-1])).dtype if x.dtype.kind != "f" else x.dtype
        parts = [
            each if each.ndim else broadcast_to(astype(each, dtype) if each.weak else each, line) for each in parts
        ]
        x = concatenate(parts, at)
    for _ in range(n):
        later, earlier = _part(x, at, 1, None), _part(x, at, None, -1)
        x = later != earlier if x.dtype is bool_ else later - earlier
    return x


@offer("unwrap")
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Tensor:
    x = as_floats(p)
    at, half = normalise_axis(axis, x.ndim), period / 2
    steps = _diff(x, axis=at)
    short = (steps + half) % period - half
    short = where((short == -half) & (steps > 0), half, short)
    corrections = where(abs(steps) < (half if discont is None else discont), 0, short - steps)
    return x + scans.cumsum(pad(corrections, {at: (1, 0)}), at)


@offer("ediff1d")
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Tensor:
    steps = _diff(reshape(ary, -1))
    parts = [
        steps if each is steps else astype(each, steps.dtype) for each in (to_begin, steps, to_end) if each is not None
    ]
    return concatenate(parts, None)


def _steps(coordinates: Any, y: Tensor, axis: int) -> Tensor:
    """Returns the distances between the coordinates of y along an axis, in a shape that broadcasts with y."""
    x = lift(coordinates)
    if x.ndim != 1:
        return _diff(x, axis=axis - y.ndim)
    if not are_equal(x.shape, [y.shape[axis]]):
        raise error(f"an axis of {y.shape[axis]} elements needs as many coordinates, not {x.shape[0]}")
    return _diff(x)[(..., *[None] * (y.ndim - 1 - axis))]


@offer("trapezoid", "trapz")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    y = as_floats(y)
    at = normalise_axis(axis, y.ndim)
    areas = (_part(y, at, 1, None) + _part(y, at, None, -1)) * (dx if x is None else _steps(x, y, at))
    return reductions.sum(areas, at - y.ndim) * 0.5


@offer("gradient")
def _gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    y = as_floats(f)
    axes = list(range(y.ndim)) if axis is None else axes_in_order(axis, y.ndim)
    if len(spacings) <= 1 and not any(lift(each).ndim for each in spacings):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes) or any(lift(each).ndim > 1 for each in spacings):
        raise error(
            f"np.gradient takes one spacing, or a spacing or a vector of coordinates for each of {len(axes)} axes"
        )
    if edge_order not in (1, 2):
        raise error(f"edge_order is 1 or 2, not {edge_order!r}")
    slopes = tuple(as_result_of(_slope(y, at, each, edge_order), y) for at, each in zip(axes, spacings))
    return slopes[0] if len(slopes) == 1 else slopes


def _slope(y: Tensor, axis: int, spacing: Any, edge_order: int) -> Tensor:
    """Returns the slope of the parabola through each element and its neighbours."""
    if not is_at_least(y.shape[axis], edge_order + 1):
        raise error(f"np.gradient needs {edge_order + 1} elements along axis {axis}, which has {y.shape[axis]}")
    is_even = not lift(spacing).ndim
    steps = spacing if is_even else _steps(as_floats(spacing), y, axis)
    chords = _diff(y, axis=axis) / steps
    first, last = _part(chords, axis, None, 1), _part(chords, axis, -1, None)
    left, right = _part(chords, axis, None, -1), _part(chords, axis, 1, None)
    if is_even:
        inner = (_part(y, axis, 2, None) - _part(y, axis, None, -2)) / functions.multiply(spacing, 2)
    else:
        before, after = steps[:-1], steps[1:]
        inner = (left * after + right * before) / (before + after)
    if edge_order == 2:  # a chord's slope is the mean of the parabola's at its two ends
        first, last = 2 * first - _part(inner, axis, None, 1), 2 * last - _part(inner, axis, -1, None)
    return concatenate([first, inner, last], axis)


@offer("linspace")
def linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: int = 0
) -> Any:
    if not (is_size(num) and is_at_least(num, 0)):
        raise error(f"linspace takes a constant number of samples of 0 or more, not {num!r}")
    (low, high), count = widened(start, stop), int(num)
    intervals = count - 1 if endpoint else count
    span = high - low
    step = span / intervals if intervals > 0 else astype(math.nan, span.dtype)
    numbers = arange(count)[(..., *[None] * span.ndim)]
    samples = astype(numbers, span.dtype) * (step if intervals > 0 else span) + low
    samples = where(numbers == intervals, high, samples) if endpoint and count > 1 else samples
    samples = moved(samples, [0], [normalise_axis(axis, samples.ndim)])
    if dtype is None:
        samples = Tensor(samples.record, as_result_of(samples, start, stop).dtype)
    else:
        samples = astype(samples if astype(0, dtype).dtype.is_float else functions.floor(samples), dtype)
    return (samples, as_result_of(step, start, stop)) if retstep else samples


@offer("correlate")
def _correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    signal, taps = _signal(a), _signal(v)
    if not is_at_least(signal.shape[0], taps.shape[0]):
        return _correlate(taps, signal, mode)[::-1]
    width = taps.shape[0]
    borders = {"valid": (0, 0), "same": (width // 2, (width - 1) // 2), "full": (width - 1, width - 1)}
    if mode not in borders:
        raise error(f"mode is 'valid', 'same' or 'full', not {mode!r}")
    before, after = borders[mode]
    windows = sliding_window_view(pad(signal, (before, after)), width)
    if mode == "valid" or not taps.dtype.is_float:
        return matmul(windows, taps)
    # A tap that lies outside the signal adds nothing, even if it is infinite or NaN.
    place = arange(windows.shape[0])[:, None] + arange(width) - before
    return reductions.sum(windows * where((place >= 0) & (place < signal.shape[0]), taps, 0), -1)


@offer("convolve")
def _convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    signal, taps = _signal(a), _signal(v)
    if not is_at_least(signal.shape[0], taps.shape[0]):
        signal, taps = taps, signal
    return _correlate(signal, taps[::-1], mode)


def _signal(value: Any) -> Tensor:
    x = as_array(value)
    if x.ndim > 1 or not is_at_least(x.size, 1):
        way_out = "along one axis of a larger array, write rs.sliding_window_view(x, len(v), axis) @ v"
        raise error(f"this takes vectors that are not empty, not the shape {x.shape}; {way_out}")
    return reshape(x, -1)


@offer("pad", note='The modes are "constant", "edge", "reflect", "symmetric" and "wrap".')
def _pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tensor:
    return pad(array, pad_width, constant_values, mode=mode)


offer("lib.stride_tricks.sliding_window_view")(sliding_window_view)
