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


def as_extent(size: Any, what: str) -> Extent:
    """Returns a size that the function `what` was given."""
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
    extents = [ONE if dim in unknown[:1] else as_extent(size, "reshape") for dim, size in enumerate(sizes)]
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
    extents = tuple(as_extent(size, "broadcast_to") for size in (shape if isinstance(shape, Iterable) else [shape]))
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


def as_indices(indices: Any) -> Tensor:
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
    return checked(is_inside, picked)


def checked(holds: Tensor, value: Tensor) -> Tensor:
    """Returns a value that is not floating. Using it is an error wherever `holds` is false."""
    shape = common_shape([holds.extents, value.extents])
    operands = [stretch(holds.record, shape), stretch(value.record, shape)]
    return Tensor(value.trace.record("red.check", operands, shape, value.record.element), value.dtype)


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1, *, fill_value: Any = None) -> Tensor:
    """Returns, from each line of `arr` along `axis`, the elements that the same line of `indices` names.

    A negative index wraps. One out of range gives `fill_value`; without that NaN, or for other types an error.
    """
    x, index = (reshape(arr, -1) if axis is None else lift(arr)), as_indices(indices)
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
    x, index = (reshape(a, -1) if axis is None else lift(a)), as_indices(indices)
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


def items_of(x: Tensor, key: Any) -> list[Any]:
    """Returns the items of a key, with a whole slice for each axis that it leaves out. An ellipsis stays among them."""
    items = list(key) if isinstance(key, tuple) else [key]
    named = sum(item is not None and item is not Ellipsis for item in items)
    ellipses = [position for position, item in enumerate(items) if item is Ellipsis]
    if named > x.ndim or len(ellipses) > 1:
        raise error(f"too many indices for a value with {x.ndim} dimensions")
    place = ellipses[0] if ellipses else len(items)
    return [*items[:place], *[slice(None)] * (x.ndim - named), *items[place:]]


def _is_pick(item: Any) -> bool:
    return item is not None and item is not Ellipsis and not isinstance(item, slice)


def subscript(x: Tensor, key: Any) -> Tensor:
    """`x[...]` with None, an ellipsis, integers, slices and arrays of indices, by NumPy's rules."""
    items = items_of(x, key)
    picks = list(filter(_is_pick, items))
    if len(picks) > 1 and any(isinstance(item, Tensor) for item in picks):
        return _picked_together(x, items)
    dim = 0
    for item in (item for item in items if item is not Ellipsis):
        rank = x.ndim
        x = _subscript_at(x, dim, item)
        dim += x.ndim - rank + (item is not None)
    return x


class Layout:
    """Where the axes of x go in `x[items]`. With `drops`, an integer need not be in range."""

    def __init__(self, x: Tensor, items: list[Any], drops: bool = False) -> None:
        self.picks: dict[int, Tensor] = {}  # the integers and the arrays of indices, by the axis of x
        self.slices: dict[int, slice] = {}
        others: list[int | None] = []  # the dimensions of the result that are not picked: an axis of x, or a new one
        for item in (item for item in items if item is not Ellipsis):
            axis = len(self.picks) + len(self.slices)
            if _is_pick(item):
                is_free = isinstance(item, Tensor) or (drops and isinstance(item, numbers.Integral | Size))
                self.picks[axis] = as_indices(item if is_free else Size.of(x.trace, _position(item, x.extents[axis])))
                continue
            others.append(None if item is None else axis)
            self.slices |= {} if item is None else {axis: item}
        places = [place for place, item in enumerate(items) if _is_pick(item)]
        is_adjacent = bool(places) and places[-1] - places[0] == len(places) - 1
        first = sum(item is not Ellipsis for item in items[: places[0]]) if is_adjacent else 0
        picked = common_shape([each.extents for each in self.picks.values()] or [()])
        self.picked_dims = list(range(first, first + len(picked)))
        self.sliced = {axis: dim + len(picked) * (dim >= first) for dim, axis in enumerate(others) if axis is not None}
        lengths = [ONE if axis is None else _subscript_at(x, axis, self.slices[axis]).extents[axis] for axis in others]
        self.shape = tuple(Size.of(x.trace, each) for each in (*lengths[:first], *picked, *lengths[first:]))

    def is_whole(self, axis: int) -> bool:
        item = self.slices[axis]
        return item.start is item.stop is item.step is None


def flat_index(x: Tensor, indices: dict[int, Tensor], wraps: bool = True) -> tuple[Tensor, Tensor]:
    """Returns the row-major position that indices name within their axes of x, and whether all are in range."""
    position = is_inside = None
    for axis in sorted(indices):
        index, size = astype(indices[axis], int64), x.shape[axis]
        index = where(index < 0, index + size, index) if wraps else index
        fits = (index >= 0) & (index < size)
        position, is_inside = (index, fits) if position is None else (position * size + index, is_inside & fits)
    assert position is not None and is_inside is not None
    return position, is_inside


def _picked_together(x: Tensor, items: list[Any]) -> Tensor:
    """One gather from the picked axes, merged. An axis whose index is its own range stays, as in `take_along_axis`."""
    layout, trace = Layout(x, items), x.trace
    for axis, item in layout.slices.items():
        x = _subscript_at(x, axis, item)
    first, rank, dims = (layout.picked_dims or [0])[0], len(layout.picked_dims), dict(layout.sliced)
    for axis, index in layout.picks.items():
        own = _counted_dim(index, x.extents[axis])
        if own is not None and len(dims) < x.ndim - 1 and (dim := first + rank - index.ndim + own) not in dims.values():
            dims[axis] = dim
    merged = [axis for axis in layout.picks if axis not in dims]
    position, is_inside = flat_index(x, {axis: layout.picks[axis] for axis in merged})
    order, count = [*sorted(dims), *merged], product(x.extents[axis] for axis in merged)
    turned = stretch(x.record, x.extents)
    if order != sorted(order):
        places = tuple(map(order.index, range(x.ndim)))
        turned = trace.record(
            "red.broadcast", [turned], tuple(x.extents[a] for a in order), turned.element, dims=places
        )
    flat = _reshaped(Tensor(turned, x.dtype), (*(x.extents[axis] for axis in sorted(dims)), count))
    shape = tuple(as_extent(size, "an index") for size in layout.shape)
    index = where(is_inside, position, Size.of(trace, count))[(..., *[None] * (len(shape) - first - rank + 1))]
    source_dims = [*(dims[axis] for axis in sorted(dims)), len(shape)]
    picked = _gather(flat, (*shape, count), source_dims, index, (*shape, ONE), len(shape))
    return _reshaped(_filled(picked, index, count, None), shape)


def _counted_dim(index: Tensor, extent: Extent) -> int | None:
    """Returns the dimension of an index that counts from 0 up to `extent`, if that is all that the index does."""
    record, dim = index.record, 0
    if record.name == "red.broadcast" and len(record.attributes["dims"]) == 1:
        record, dim = record.operands[0], record.attributes["dims"][0]
    if record.name != "red.iota" or ONE in (extent, length := index.trace.resolve((record.shape or ())[0])):
        return None
    is_known = None not in map(index.trace.example, (length, extent))
    return dim if length == extent or (is_known and index.trace.equate(length, extent)) else None


def _position(item: Any, size: Extent) -> Extent:
    """Returns an integer index, counted from the start."""
    trace, is_integer = current(), isinstance(item, numbers.Integral | Size) and not isinstance(item, bool)
    index = _wrapped(item, size) if is_integer else Extent(-1)
    if not (trace.assume(index) and trace.assume(trace.subtract(size, trace.add(index, ONE)))):
        raise error(f"{item!r} is not an index into an axis of size {trace.example(size)}")
    return index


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
    return _reshaped(_slice(x, dim, _position(item, size), ONE), without(x.extents, [dim]))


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
