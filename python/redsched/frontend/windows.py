"""Padding and sliding windows. Both are index arithmetic, so neither copies, and their gradients only read."""

from __future__ import annotations

from typing import Any

import numpy as np

from redsched.frontend.axes import along, as_array, as_tuple, is_at_least, is_one, is_size, moved
from redsched.frontend.indexing import arange, broadcast_to, take
from redsched.frontend.promotion import astype, lift
from redsched.frontend.reductions import normalise_axis
from redsched.frontend.structure import concatenate
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import error

_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def pad(x: Any, pad_width: Any, constant_values: Any = 0, *, mode: str = "constant") -> Tensor:
    """Returns x with more elements before and after each axis, as `np.pad` does. Nothing is copied.

    `pad_width` and `constant_values` are each a number, a pair (before, after), or such a pair for every axis.
    The other modes are "edge", "reflect", "symmetric" and "wrap".
    """
    x = as_array(x)
    if isinstance(constant_values, str):
        raise error(f"the third argument of rs.pad is the value to pad with; write mode={constant_values!r}")
    if mode not in _MODES:
        raise error(f"pad has the modes {', '.join(_MODES)}, not {mode!r}; join other borders with rs.concatenate")
    if isinstance(pad_width, dict):
        by_axis = {normalise_axis(axis, x.ndim): width for axis, width in pad_width.items()}
        pad_width = [_pairs(by_axis.get(axis, 0), 1, "pad_width")[0] for axis in range(x.ndim)]
    widths, values = _pairs(pad_width, x.ndim, "pad_width"), _pairs(constant_values, x.ndim, "constant_values")
    if not all(is_size(width) and is_at_least(width, 0) for pair in widths for width in pair):
        raise error(f"pad_width holds integers of 0 or more, not {pad_width!r}; to cut elements off, take a slice")
    for axis, (pair, fills) in enumerate(zip(widths, values)):
        if not any(is_at_least(width, 1) for width in pair):
            continue
        if mode == "constant":
            before, after = (_border(x, axis, _fill(value, x), width) for value, width in zip(fills, pair))
            x = concatenate([before, x, after], axis)
        else:
            x = _continued(x, axis, mode, *pair)
    return x


def _pairs(given: Any, rank: int, name: str) -> list[tuple[Any, Any]]:
    """Returns a value for before and after each axis, from one that broadcasts to that."""
    items = as_tuple(given)
    is_nested = any(isinstance(item, tuple | list | np.ndarray) for item in items)
    rows = [as_tuple(item) for item in items] if is_nested else [items]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise error(f"{name} is a number, a pair, or a pair for each of the {rank} axes, not {given!r}")
    return [(row[0], row[-1]) for row in (rows if len(rows) == rank else rows * rank)]


def _fill(value: Any, x: Tensor) -> Tensor:
    if lift(value).ndim:
        raise error(f"constant_values holds single numbers, not {value!r}; join an array with rs.concatenate")
    return astype(value, x.dtype)


def _border(x: Tensor, axis: int, value: Tensor, width: Any) -> Tensor:
    return broadcast_to(value, (*x.shape[:axis], width, *x.shape[axis + 1 :]))


def _continued(x: Tensor, axis: int, mode: str, before: Any, after: Any) -> Tensor:
    """Pads one axis with x's own elements."""
    length = x.shape[axis]
    if not is_at_least(length, 1):
        raise error(f"axis {axis} is empty, so it can be padded only with constants")
    if mode == "edge" or is_one(length):
        first, last = along(x, axis, slice(None, 1)), along(x, axis, slice(-1, None))
        return concatenate([_border(x, axis, first, before), x, _border(x, axis, last, after)], axis)
    # What follows x and what precedes it, each as far as one copy of x reaches.
    following = preceding = x
    if mode != "wrap":
        following = preceding = along(x, axis, slice(None, None, -1))
    if mode == "reflect":
        following, preceding = along(following, axis, slice(1, None)), along(preceding, axis, slice(None, -1))
    reach = following.shape[axis]
    if is_at_least(reach, before) and is_at_least(reach, after):
        parts = along(preceding, axis, slice(reach - before, None)), x, along(following, axis, slice(None, after))
        return concatenate(parts, axis)
    period = x
    if mode != "wrap":
        period = concatenate([x, along(following, axis, slice(None, -1)) if mode == "reflect" else following], axis)
    size = int(period.shape[axis])
    start = -int(before) % size
    end = start + int(before) + int(length) + int(after)
    return along(concatenate([period] * -(-end // size), axis), axis, slice(start, end))


def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Tensor:
    """Returns every window of x along `axis`, by default along all axes, as NumPy's function does. Nothing is copied.

    Each such axis then counts the windows, and a new last axis runs within them. A stride is a slice with a step of
    the first, and a dilation one of the second.
    """
    x, sizes = as_array(x), as_tuple(window_shape)
    axes = range(x.ndim) if axis is None else [normalise_axis(each, x.ndim) for each in as_tuple(axis)]
    if len(sizes) != len(axes):
        raise error(f"window_shape {window_shape} needs one size for each of {len(axes)} axes; name them with axis=")
    for at, size in zip(axes, sizes):
        if not (is_size(size) and is_at_least(size, 0)):
            raise error(f"window_shape holds integers of 0 or more, not {size!r}")
        if not is_at_least(x.shape[at], size):
            raise error(f"a window of {size} does not fit in axis {at}, which has {x.shape[at]} elements; pad it first")
        # For each place within a window, the indices are consecutive. That makes the gradient a gather too.
        indices = arange(size)[:, None] + arange(x.shape[at] - size + 1)
        windows = take(x, indices, at, fill_value=None if x.dtype.is_float else False)
        x = moved(windows, [at], [x.ndim])
    return x
