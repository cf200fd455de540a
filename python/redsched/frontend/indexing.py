"""Operations that move elements or count them: ranges, gathers, reshapes and subscripts."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import Any

from redsched.dialect.shapes.extents import ONE, ZERO, Extent, product, replaced, without
from redsched.dtypes import float32, int64
from redsched.frontend.elementwise import where
from redsched.frontend.promotion import astype, common_shape, convert, lift, stretch, with_unit_axes
from redsched.frontend.reductions import normalise_axis
from redsched.frontend.size import Size
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import Shape, current, error


def _integer(value: Any) -> Extent:
    return value.extent if isinstance(value, Size) else Extent(int(value))


def _extent(size: Any, what: str) -> Extent:
    if not isinstance(size, numbers.Integral | Size) or not current().assume(_integer(size)):
        raise error(f"{what} takes sizes that are integers of 0 or more, not {size!r}")
    return current().as_extent(_integer(size))


def _count_steps(start: Extent, stop: Extent, step: int) -> Extent:
    """Returns `len(range(start, stop, step))`."""
    trace = current()
    span = trace.subtract(stop, start) if step > 0 else trace.subtract(start, stop)
    if not trace.assume(trace.subtract(span, ONE)):
        trace.assume(trace.subtract(ZERO, span))
        return ZERO
    return trace.as_extent(trace.equalities.floor_divide(trace.add(span, Extent(abs(step) - 1)), Extent(abs(step))))


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    """Returns the integers from `start` up to but not including `stop`, as int64 or else as `dtype`."""
    start, stop = (0, start) if stop is None else (start, stop)
    if not all(isinstance(bound, numbers.Integral | Size) for bound in (start, stop, step)) or int(step) == 0:
        raise error("arange takes integers, and a step that is not 0; scale its result for other ranges")
    plain = not isinstance(start, Size) and start == 0 and int(step) == 1
    if plain and current().assume(_integer(stop)):
        extent = current().as_extent(_integer(stop))
    else:
        extent = _count_steps(_integer(start), _integer(stop), int(step))
    numbers_ = Tensor(current().record("red.iota", [], (extent,), int64, axis=0), int64)
    numbers_ = numbers_ if plain else numbers_ * int(step) + start
    return numbers_ if dtype is None else astype(numbers_, dtype)


def reshape(x: Any, shape: Any) -> Tensor:
    """Returns the same elements, in row-major order, in another shape. One of its sizes may be -1."""
    value, trace = lift(x), current()
    sizes = list(shape) if isinstance(shape, Iterable) else [shape]
    unknown = [dim for dim, size in enumerate(sizes) if isinstance(size, numbers.Integral) and size == -1]
    extents = [ONE if dim in unknown[:1] else _extent(size, "reshape") for dim, size in enumerate(sizes)]
    total = product(value.extents)
    if unknown:
        if (missing := trace.divide_exactly(total, product(extents))) is None:
            count, rest = (trace.pin(extent, "this reshape") for extent in (total, product(extents)))
            missing = Extent(count // rest if rest else 1 + count)
        extents[unknown[0]] = missing
    if not trace.equate(total, product(extents)):
        raise error(f"cannot reshape {trace.show(value.extents)} to {tuple(sizes)}")
    return _reshaped(value, tuple(extents))


def broadcast_to(array: Any, shape: Any) -> Tensor:
    """Returns `array` repeated to the given `shape`, by NumPy's rules. Nothing is copied."""
    x = lift(array)
    extents = tuple(_extent(size, "broadcast_to") for size in (shape if isinstance(shape, Iterable) else [shape]))
    whole = common_shape([extents, x.extents])
    if len(whole) > len(extents) or not all(map(x.trace.equate, whole, extents)):
        raise error(f"cannot broadcast {x.trace.show(x.extents)} to {x.trace.show(extents)}")
    dtype = float32 if x.weak and x.dtype.is_float else x.dtype
    record = convert(x.record, dtype.compute) if x.weak else x.record
    if [*map(x.trace.resolve, extents)] == [*x.extents]:
        return Tensor(stretch(record, extents), dtype)
    dims = tuple(range(len(extents) - x.ndim, len(extents)))
    return Tensor(x.trace.record("expand", [record], extents, record.element, dims=dims), dtype)


def _reshaped(x: Tensor, shape: Shape) -> Tensor:
    shape = tuple(map(x.trace.resolve, shape))
    if shape == x.extents:
        return x
    return Tensor(x.trace.record("red.reshape", [stretch(x.record, x.extents)], shape, x.record.element), x.dtype)


def _indices(indices: Any) -> Tensor:
    value = lift(indices)
    if value.dtype.kind != "i":
        raise error(f"indices must be integers, not {value.dtype}; to mask values, use rs.where")
    return astype(value, value.dtype.compute)


def _gather(x: Tensor, source: Shape, source_dims: Iterable[int], index: Tensor, shape: Shape, axis: int) -> Tensor:
    operands = [stretch(x.record, source, list(source_dims)), stretch(index.record, shape)]
    return Tensor(x.trace.record("red.gather", operands, shape, x.record.element, axis=axis), x.dtype)


def _filled(picked: Tensor, index: Tensor, extent: Extent, fill_value: Any) -> Tensor:
    """Puts `fill_value` where `index` is out of range. Without one, floats are NaN there, and other types an error."""
    if fill_value is None and picked.dtype.is_float:
        return picked
    index, size = astype(index, int64), Size.of(picked.trace, extent)
    is_inside = (index >= -size) & (index < size)
    if fill_value is not None:
        fill = lift(fill_value)
        if fill.dtype.is_float and not picked.dtype.is_float:
            raise error(f"fill_value must be an integer for an array of {picked.dtype}, not {fill_value!r}")
        return where(is_inside, picked, fill if picked.dtype.is_float and fill.weak else astype(fill, picked.dtype))
    operands = [stretch(is_inside.record, picked.extents), picked.record]
    return Tensor(picked.trace.record("red.check", operands, picked.extents, picked.record.element), picked.dtype)


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1, *, fill_value: Any = None) -> Tensor:
    """Returns, from each line of `arr` along `axis`, the elements that the same line of `indices` names.

    A negative index wraps. One out of range gives `fill_value`; without that NaN, or for other types an error.
    """
    x, index = (reshape(arr, -1) if axis is None else lift(arr)), _indices(indices)
    if index.ndim != x.ndim:
        raise error(f"take_along_axis needs indices with {x.ndim} dimensions, not {index.ndim}; try indices[..., None]")
    at = normalise_axis(axis or 0, x.ndim)
    others = common_shape([replaced(each.extents, at, ONE) for each in (x, index)])
    source, shape = (replaced(others, at, each.extents[at]) for each in (x, index))
    return _filled(_gather(x, source, range(x.ndim), index, shape, at), index, x.extents[at], fill_value)


def take(a: Any, indices: Any, axis: int | None = None, *, fill_value: Any = None) -> Tensor:
    """Returns the elements of `a` at `indices` along `axis`, or of the flattened `a` if that is None.

    A negative index wraps. One out of range gives `fill_value`; without that NaN, or for other types an error.
    """
    x, index = (reshape(a, -1) if axis is None else lift(a)), _indices(indices)
    at = normalise_axis(axis or 0, x.ndim)
    return _filled(_take(x, index, at), index[(..., *[None] * (x.ndim - at - 1))], x.extents[at], fill_value)


def _take(x: Tensor, index: Tensor, at: int) -> Tensor:
    before, after, picked = x.extents[:at], x.extents[at + 1 :], index.extents or (ONE,)
    # As a gather along the indices' last dimension, from a source that is repeated over their others.
    extra = len(picked) - 1
    source = (*before, *picked[:-1], x.extents[at], *after)
    dims = [dim if dim < at else dim + extra for dim in range(x.ndim)]
    spread = Tensor(stretch(index.record, (*picked, *[ONE] * len(after)), range(index.ndim)), index.dtype)
    result = _gather(x, source, dims, spread, (*before, *picked, *after), at + extra)
    return _reshaped(result, (*before, *index.extents, *after))


def subscript(x: Tensor, key: Any) -> Tensor:
    """`x[...]` with None, an ellipsis, integers, slices, and at most one array of indices."""
    items = list(key) if isinstance(key, tuple) else [key]
    named = sum(item is not None and item is not Ellipsis for item in items)
    ellipses = [position for position, item in enumerate(items) if item is Ellipsis]
    if named > x.ndim or len(ellipses) > 1:
        raise error(f"too many indices for a value with {x.ndim} dimensions")
    picks = [item for item in items if item is not None and item is not Ellipsis and not isinstance(item, slice)]
    if len(picks) > 1 and any(isinstance(item, Tensor) for item in picks):
        raise error("an array of indices cannot be combined with other indices; use rs.take_along_axis")
    if ellipses:
        items[ellipses[0] : ellipses[0] + 1] = [slice(None)] * (x.ndim - named)
    dim = 0
    for item in items:
        rank = x.ndim
        x = _subscript_at(x, dim, item)
        dim += x.ndim - rank + (item is not None)
    return x


def _subscript_at(x: Tensor, dim: int, item: Any) -> Tensor:
    if item is None:
        return Tensor(with_unit_axes(x.record, [dim]), x.dtype)
    if isinstance(item, Tensor):
        return take(x, item, dim)
    if isinstance(item, slice) and item.start is item.stop is item.step is None:
        return x
    trace, size = x.trace, x.extents[dim]
    if isinstance(item, slice):
        if not all(isinstance(each, numbers.Integral | Size | None) for each in (item.start, item.stop, item.step)):
            raise error(f"a slice takes integers and sizes, not {item}; name an int argument in dynamic= to vary it")
        if (step := 1 if item.step is None else int(item.step)) == 0:
            raise error("a slice's step cannot be 0")
        # As in Python, a step down runs from the last element to -1, which is before the first.
        low, high = (ZERO, size) if step > 0 else (Extent(-1), trace.subtract(size, ONE))
        first, last = (low, high) if step > 0 else (high, low)
        start, stop = (
            default if bound is None else _clipped(_wrapped(bound, size), low, high)
            for bound, default in ((item.start, first), (item.stop, last))
        )
        if step == 1:
            return _slice(x, dim, start, _count_steps(start, stop, 1))
        count = _count_steps(start, stop, step)
        if step > 1 and start.static in range(step) and count * Extent(step) == size:  # one element of each block
            blocks = _reshaped(x, (*x.extents[:dim], count, Extent(step), *x.extents[dim + 1 :]))
            return _reshaped(_slice(blocks, dim + 1, start, ONE), replaced(x.extents, dim, count))
        return _take(x, arange(Size.of(trace, start), Size.of(trace, stop), step), dim)
    is_integer = isinstance(item, numbers.Integral | Size) and not isinstance(item, bool)
    index = _wrapped(item, size) if is_integer else Extent(-1)
    if not (trace.assume(index) and trace.assume(trace.subtract(size, trace.add(index, ONE)))):
        raise error(f"{item!r} is not an index into an axis of size {trace.example(size)}")
    return _reshaped(_slice(x, dim, index, ONE), without(x.extents, [dim]))


def _wrapped(index: Any, size: Extent) -> Extent:
    """Returns an index counted from the start. A negative one counts from the end."""
    trace, position = current(), _integer(index)
    is_open = trace.example(position) is None
    is_negative = trace.equalities.is_never_negative(trace.subtract(ZERO, position)) if is_open else False
    if not is_negative and trace.assume(position):
        return position
    trace.assume(trace.subtract(Extent(-1), position))
    return trace.add(size, position)


def _clipped(position: Extent, low: Extent, high: Extent) -> Extent:
    """Returns a slice's bound within its axis. Whether it had to be clipped becomes a guard."""
    trace = current()
    for limit, room in ((low, trace.subtract(position, low)), (high, trace.subtract(high, position))):
        if not trace.assume(room):
            trace.assume(trace.subtract(ZERO, room))
            return limit
    return position


def _slice(x: Tensor, dim: int, start: Extent, length: Extent) -> Tensor:
    shape = replaced(x.extents, dim, x.trace.resolve(length))
    if shape == x.extents:
        return x
    start = ZERO if shape[dim] == ZERO else x.trace.equalities.add(start)
    return Tensor(x.trace.record("red.slice", [x.record], shape, x.record.element, axis=dim, start=start), x.dtype)
