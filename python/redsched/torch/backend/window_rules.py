"""The rules for poolings, depthwise convolutions and their gradients. Each is a sum or a maximum of shifted views.

A gradient reads the windows that hold each element, so nothing is added in memory.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import redsched as rs
from redsched.frontend.axes import along
from redsched.frontend.promotion import lift


class Axis(NamedTuple):
    """The windows along one of the last dimensions, which `dim` counts from the end."""

    dim: int
    size: int
    stride: int
    padding: int
    dilation: int

    def positions(self, count: int) -> Any:
        """Returns 0, 1, ... along this dimension."""
        return rs.arange(count)[(..., *[None] * (-1 - self.dim))]

    def tap(self, x: Any, place: int, count: int) -> tuple[Any, Any]:
        """Returns the element at one place of each of `count` windows, and whether it is no padding."""
        return self.shifted(x, place * self.dilation - self.padding, self.stride, count)

    def holders(self, length: int) -> Iterator[tuple[Callable[[Any], tuple[Any, Any]], Any]]:
        """Yields the windows that may hold each of `length` elements: a reader of results, and its place there."""
        for back in range(0, (self.size - 1) * self.dilation + 1, self.stride):
            distance = (self.positions(length) + self.padding) % self.stride + back if self.stride > 1 else back
            if self.stride > 1 or back % self.dilation == 0:
                yield partial(self._held, back, distance, length), distance // self.dilation

    def _held(self, back: int, distance: Any, length: int, results: Any) -> tuple[Any, Any]:
        value, holds = self.shifted(self.repeated(results), self.padding - back, 1, length)
        if self.stride > 1 and self.dilation > 1:
            holds &= distance % self.dilation == 0
        return value, holds & (distance < self.size * self.dilation) if self._may_pass(back) else holds

    def _may_pass(self, back: int) -> bool:
        return back + self.stride > self.size * self.dilation

    def repeated(self, x: Any) -> Any:
        """Returns each element `stride` times."""
        if self.stride == 1:
            return x
        *before, length = x.shape[: x.ndim + self.dim + 1]
        after = x.shape[len(before) + 1 :]
        copies = rs.broadcast_to(x[(..., None, *[slice(None)] * len(after))], (*before, length, self.stride, *after))
        return copies.reshape((*before, length * self.stride, *after))

    def shifted(self, x: Any, first: int, step: int, count: int) -> tuple[Any, Any]:
        """Returns the elements at `first + step * i`, or the nearest that exist, and whether each exists."""
        axis, length = x.ndim + self.dim, int(x.shape[self.dim])
        if first < 0 or first + step * (count - 1) >= length:
            places = self.positions(count) * step + first
            nearest = (rs.arange(count) * step + first).clip(0, length - 1)
            return rs.take(x, nearest, axis), (places >= 0) & (places < length)
        if step > 1 and length % step == 0:  # without a gather, so that neighbours can share their loads
            parts = x.reshape((*x.shape[:axis], length // step, step, *x.shape[axis + 1 :]))
            x, first, step = along(parts, axis + 1, first % step), first // step, 1
        return along(x, axis, slice(first, first + step * (count - 1) + 1, step)), True


def axes_of(rank: int, size: Any, stride: Any, padding: Any = 0, dilation: Any = 1) -> list[Axis]:
    """Reads ATen's arguments, in which one number serves every axis, and no stride means the size."""
    lists = [[each] if isinstance(each, int) else list(each) for each in (size, stride or size, padding, dilation)]
    return list(map(Axis, range(-rank, 0), *(each * (rank // len(each)) for each in lists)))


def _masked(value: Any, holds: Any, otherwise: Any = 0) -> Any:
    return value if holds is True else rs.where(holds, value, otherwise)


def _total(terms: Any) -> Any:
    return functools.reduce(operator.add, terms)


def _taps(x: Any, axes: Sequence[Axis], shape: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Returns the element at each place of the windows, in row-major order, and whether it is no padding."""
    taps = [(x, True)]
    for axis in axes:
        pairs = itertools.product(taps, range(axis.size))
        moved = [(axis.tap(value, place, int(shape[axis.dim])), holds) for (value, holds), place in pairs]
        taps = [(value, own & holds) for (value, own), holds in moved]
    return taps


def _maxima(x: Any, axes: Sequence[Axis], shape: Sequence[Any]) -> tuple[Any, Any]:
    """Returns each window's maximum and its place there: as in ATen, that of the first maximum, or of the last NaN."""
    best, offset, has_begun = lift(-math.inf), lift(0), False
    for number, (value, holds) in enumerate(_taps(x, axes, shape)):
        is_better = holds & ((value > best) | (value != value) | (has_begun ^ True))
        best, offset = rs.where(is_better, value, best), rs.where(is_better, number, offset).astype(rs.int32)
        has_begun |= holds
    for axis in axes:  # Without dilation, the nearest element to any padding is in the same window.
        taps = [axis.tap(x, place, int(shape[axis.dim])) for place in range(axis.size)]
        x = functools.reduce(rs.maximum, (_masked(v, axis.dilation == 1 or holds, -math.inf) for v, holds in taps))
    return x, offset


def _indices(offsets: Any, axes: Sequence[Axis], sizes: Sequence[Any]) -> Any:
    """Returns the row-major positions, among the pooled dimensions, of the elements at these places of the windows."""
    rest, total, weight = offsets.astype(rs.int32), 0, 1
    for axis in reversed(axes):
        start = axis.positions(offsets.shape[axis.dim]) * axis.stride - axis.padding
        total = total + (start + rest % axis.size * axis.dilation) * weight
        rest, weight = rest // axis.size, weight * sizes[axis.dim]
    return total


def _pool_with_offsets(result: Any, x: Any, size: Any, stride: Any, padding: Any, dilation: Any, _: bool) -> Any:
    best, offsets = _maxima(x, axes_of(len(size), size, stride, padding, dilation), result.shape)
    return best, offsets.astype(rs.int8)


def _offsets_to_indices(result: Any, offsets: Any, size: Any, sizes: Any, *others: Any) -> Any:
    axes = axes_of(len(size), size, *others)
    indices = _indices(offsets, axes, sizes)
    result.offsets.append((indices, offsets, axes))
    return indices


def _max_pool(rank: int, result: Any, x: Any, size: Any, stride: Any = (), *others: Any) -> tuple[Any, Any]:
    axes = axes_of(rank, size, stride, *others[:2])
    best, offsets = _maxima(x, axes, result.shape)
    return best, _indices(offsets, axes, x.shape)


def _from_holders(axes: Sequence[Axis], shape: Sequence[Any], *results: Any) -> Iterator[tuple[Any, ...]]:
    """Yields, for each window that may hold an element: whether it does, the element's place in it, and its results."""
    for choice in itertools.product(*(axis.holders(int(shape[axis.dim])) for axis in axes)):
        values, holds, place = results, True, 0
        for axis, (read, own_place) in zip(axes, choice):
            values, (own, *_) = zip(*map(read, values))
            holds, place = holds & own, place * axis.size + own_place
        yield holds, place, *values


def _max_pool_backward(rank: int, result: Any, gradient: Any, x: Any, *options: Any) -> Any:
    axes, indices = axes_of(rank, *options[:4]), options[-1]
    offsets = next((each for made, each, own in result.offsets if made is indices and own == axes), None)
    own_index = functools.reduce(lambda at, axis: at * x.shape[axis.dim] + axis.positions(x.shape[axis.dim]), axes, 0)
    total = None
    for holds, place, value, chosen in _from_holders(axes, x.shape, gradient, indices if offsets is None else offsets):
        wanted = own_index if offsets is None else rs.where(holds, place, -1).astype(rs.int32)
        takes = (chosen == wanted) & (offsets is not None or holds)
        total = rs.where(takes, value, 0) if total is None else rs.where(takes, total + value, total)  # one instruction
    return total


def _shares(
    axes: Sequence[Axis],
    x: Any,
    counts: Sequence[Any],
    rounds_up: Any = 0,
    counts_padding: Any = 1,
    divisor: Any = None,
) -> Any:
    """Returns 1 over the divisor of the mean of each window of x. The last three arguments are ATen's."""

    def size_along(axis: Axis) -> Any:
        start, extra = axis.positions(counts[axis.dim]) * axis.stride - axis.padding, axis.padding * counts_padding
        size = rs.minimum(start + axis.size, x.shape[axis.dim] + extra) - rs.maximum(start, -extra)
        return size.astype(rs.int32).astype(x.dtype.compute)

    return 1 / (divisor or math.prod(map(size_along, axes)))


def _average_pool(rank: int, result: Any, x: Any, size: Any, stride: Any = (), padding: Any = 0, *options: Any) -> Any:
    axes, total = axes_of(rank, size, stride, padding), x.astype(x.dtype.compute)
    for axis in axes:
        total = _total(_masked(*axis.tap(total, place, int(result.shape[axis.dim]))) for place in range(axis.size))
    return total * _shares(axes, x, result.shape, *options)


def _average_pool_backward(rank: int, result: Any, gradient: Any, x: Any, *options: Any) -> Any:
    axes = axes_of(rank, *options[:3])
    total = gradient * _shares(axes, x, gradient.shape, *options[3:])
    for axis in axes:
        total = _total(_masked(*read(total)) for read, _ in axis.holders(int(x.shape[axis.dim])))
    return total


def _weights(weight: Any, rank: int) -> Any:
    """Returns the weights as [channels, places], with a 1 for each axis of the windows."""
    return weight.astype(weight.dtype.compute).reshape((weight.shape[0], -1, *[1] * rank))


def _convolution(result: Any, x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, *_: Any) -> Any:
    axes = axes_of(x.ndim - 2, list(map(int, weight.shape[2:])), stride, padding, dilation)
    weights, taps = _weights(weight, len(axes)), _taps(x, axes, result.shape)
    total = _total(_masked(*tap) * weights[:, place] for place, tap in enumerate(taps))
    return total if bias is None else total + bias[(..., *[None] * len(axes))]


def _convolution_backward(result: Any, gradient: Any, x: Any, weight: Any, _: Any, *options: Any) -> tuple[Any, ...]:
    axes = axes_of(x.ndim - 2, list(map(int, weight.shape[2:])), *options[:3])
    weights, others = _weights(weight, len(axes)), (0, *range(2, x.ndim))
    taps = []
    for places in itertools.product(*(range(axis.size) for axis in axes)):
        value, holds = gradient, True
        for axis, own in zip(axes, places):
            first, length = axis.padding - own * axis.dilation, int(x.shape[axis.dim])
            value, exists = axis.shifted(axis.repeated(value), first, 1, length)
            holds &= exists & (axis.stride == 1 or (axis.positions(length) + first) % axis.stride == 0)
        taps.append((value, holds))
    wide = gradient.astype(gradient.dtype.compute)
    if all(axis.stride == 1 for axis in axes):  # both gradients then read the same
        products = [_masked(value * x.astype(wide.dtype), holds) for value, holds in taps]
    else:
        products = [_masked(wide * value, holds) for value, holds in _taps(x, axes, gradient.shape)]
    of_input = _total(_masked(*tap) * weights[:, place] for place, tap in enumerate(taps))
    return of_input, rs.stack([each.sum(others) for each in products], -1).reshape(weight.shape), wide.sum(others)


CONVOLUTIONS: dict[str, Callable[..., Any]] = {
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
}
# Those that take indices, with their ranks.
POOL_GRADIENTS = {f"max_pool{rank}d_with_indices_backward": rank for rank in (2, 3)}
WINDOWS: dict[str, Callable[..., Any]] = {
    **CONVOLUTIONS,
    "_low_memory_max_pool_with_offsets": _pool_with_offsets,
    **{name: partial(_max_pool_backward, rank) for name, rank in POOL_GRADIENTS.items()},
    **{f"max_pool{rank}d_with_indices": partial(_max_pool, rank) for rank in (2, 3)},
    **{f"avg_pool{rank}d": partial(_average_pool, rank) for rank in (2, 3)},
    **{f"avg_pool{rank}d_backward": partial(_average_pool_backward, rank) for rank in (2, 3)},
}
OF_OFFSETS = {"_low_memory_max_pool_offsets_to_indices": _offsets_to_indices}
