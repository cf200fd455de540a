"""Small steps on the axes of traced values, from which windows, products and NumPy's functions are built."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from redsched.dialect.shapes.extents import ONE, Extent
from redsched.frontend.indexing import broadcast_to
from redsched.frontend.promotion import common_shape, lift
from redsched.frontend.reductions import normalise_axis
from redsched.frontend.size import Size
from redsched.frontend.structure import transpose
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import current, error


def as_array(value: Any) -> Tensor:
    """Returns an operand as an array. A number becomes one without dimensions, of the type that a result would get."""
    x = lift(value)
    return broadcast_to(x, ()) if x.weak else x


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Returns the items of an argument that may be one number or several."""
    is_several = isinstance(value, tuple | list | range) or (isinstance(value, np.ndarray) and value.ndim > 0)
    return tuple(value) if is_several else (value,)


def axes_in_order(axis: Any, rank: int) -> list[int]:
    """Returns one axis or several, counted from the start, in the order in which they were given."""
    axes = [normalise_axis(each, rank) for each in as_tuple(axis)]
    if len(set(axes)) < len(axes):
        raise error(f"axis {axis} names a dimension twice")
    return axes


def along(x: Tensor, axis: int, item: Any) -> Tensor:
    """Returns x subscripted by `item` along one axis."""
    return x[(*[slice(None)] * axis, item)]


def with_new_axes(x: Tensor, axes: Iterable[int]) -> Tensor:
    """Adds dimensions of extent 1, which are these `axes` of the result."""
    for axis in sorted(axes):
        x = along(x, axis, None)
    return x


def moved(x: Tensor, sources: Sequence[int], destinations: Sequence[int]) -> Tensor:
    """Moves some axes to new places. The others keep their order."""
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for destination, source in sorted(zip(destinations, sources)):
        order.insert(destination, source)
    return transpose(x, order)


def shape_of_all(*arrays: Any) -> tuple[Any, ...]:
    """Returns the shape to which the arrays broadcast."""
    return tuple(Size.of(current(), extent) for extent in common_shape([lift(each).extents for each in arrays]))


def is_size(value: Any) -> bool:
    return isinstance(value, numbers.Integral | Size) and not isinstance(value, bool)


def _extent(size: Any) -> Extent:
    return size.extent if isinstance(size, Size) else Extent(int(size))


def is_at_least(size: Any, least: Any) -> bool:
    """Compares two sizes. The answer becomes a guard, and is yes for a size that a `Spec` leaves open."""
    trace = current()
    margin = trace.subtract(_extent(size), _extent(least))
    return trace.assume(margin) or not trace.assume(trace.subtract(Extent(-1), margin))


def is_one(size: Any) -> bool:
    """Whether a size is 1. The answer becomes a guard."""
    return not is_at_least(size, 2) and current().equate(_extent(size), ONE)


def are_equal(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two shapes are equal. If so, that becomes a guard."""
    return len(first) == len(second) and all(map(current().equate, map(_extent, first), map(_extent, second)))
