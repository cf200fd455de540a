"""Operations that reorder, join and split arrays, spelled as in NumPy. Only `materialize` copies."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Sequence
from typing import Any

from redsched.dialect.shapes.extents import ZERO, Extent
from redsched.frontend.indexing import reshape
from redsched.frontend.promotion import convert, lift, result_type, stretch, with_unit_axes
from redsched.frontend.reductions import normalise_axis
from redsched.frontend.size import Size
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import Record, current, error


def transpose(x: Any, axes: Sequence[int] | None = None) -> Tensor:
    """Returns x with its dimension `axes[i]` as dimension i. By default they are reversed."""
    x = lift(x)
    order = list(reversed(range(x.ndim))) if axes is None else [normalise_axis(axis, x.ndim) for axis in axes]
    if sorted(order) != list(range(x.ndim)):
        raise error(f"transpose needs each of the {x.ndim} dimensions once, not {axes}")
    if order == sorted(order):
        return x
    shape, dims = tuple(x.extents[dim] for dim in order), tuple(map(order.index, range(x.ndim)))
    return Tensor(x.trace.record("red.broadcast", [x.record], shape, x.record.element, dims=dims), x.dtype)


def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Tensor:
    """Returns the arrays joined along `axis`, in their common type. With None they are flattened first."""
    parts = [reshape(each, -1) if axis is None else each for each in _lifted(arrays, "concatenate")]
    first, trace = parts[0], current()
    at = normalise_axis(axis or 0, first.ndim)
    for part in parts:
        others = [(a, b) for dim, (a, b) in enumerate(zip(first.extents, part.extents)) if dim != at]
        if part.ndim != first.ndim or not all(itertools.starmap(trace.equate, others)):
            shapes = " and ".join(trace.show(each.extents) for each in (first, part))
            raise error(f"cannot concatenate {shapes}: they must agree except along axis {at}")
    dtype = result_type(parts)
    element = dtype if all(part.record.element is dtype for part in parts) else dtype.compute
    filled = [part for part in parts if part.extents[at] != ZERO] or [first]
    return Tensor(_join([stretch(convert(part.record, element), part.extents) for part in filled], at), dtype)


def _join(records: list[Record], axis: int) -> Record:
    """Joins by halves, so that equal parts are told apart by the digits of the index alone."""
    if len(records) == 1:
        return records[0]
    half, trace = len(records) // 2, current()
    first, second = _join(records[:half], axis), _join(records[half:], axis)
    shape = list(first.shape or ())
    shape[axis] = trace.as_extent(trace.add(shape[axis], (second.shape or ())[axis]))
    return trace.record("red.concat", [first, second], tuple(shape), first.element, axis=axis)


def stack(arrays: Sequence[Any], axis: int = 0) -> Tensor:
    """Returns arrays of one shape joined along a new dimension, which is `axis` of the result."""
    parts = _lifted(arrays, "stack")
    at = normalise_axis(axis, parts[0].ndim + 1)
    return concatenate([Tensor(with_unit_axes(part.record, [at]), part.dtype, part.weak) for part in parts], at)


def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """Returns x cut along `axis`: into so many equal parts, or before each of the given indices."""
    x = lift(x)
    at = normalise_axis(axis, x.ndim)
    if isinstance(count := indices_or_sections, numbers.Integral):
        length = x.trace.divide_exactly(x.extents[at], Extent(int(count))) if int(count) > 0 else None
        if length is None:
            raise error(f"an axis of {x.trace.example(x.extents[at])} elements does not split into {count} equal parts")
        indices_or_sections = [Size.of(x.trace, length) * part for part in range(1, int(count))]
    bounds = itertools.pairwise([None, *indices_or_sections, None])
    return [x[(*[slice(None)] * at, slice(start, stop))] for start, stop in bounds]


def materialize(x: Any) -> Tensor:
    """Returns x, which one kernel stores and later ones load. What uses the original x still computes it."""
    x = lift(x)
    record = stretch(x.record, x.extents)
    return Tensor(x.trace.record("red.cut", [record], x.extents, record.element, reason="it is materialized"), x.dtype)


def _lifted(arrays: Sequence[Any], name: str) -> list[Tensor]:
    if not isinstance(arrays, list | tuple) or not arrays:
        raise error(f"{name} takes a list or a tuple with at least one array")
    return [lift(each) for each in arrays]
