"""Constant arrays in a fusion. Those that follow a pattern are computed, and the others become tables in the PTX."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from redsched.dialect.shapes.extents import Extent
from redsched.dtypes import DType, as_dtype
from redsched.frontend.elementwise import where
from redsched.frontend.indexing import arange, broadcast_to, reshape, subscript
from redsched.frontend.promotion import astype, constant, lift
from redsched.frontend.size import Size
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import current, error

MOST_TABLE_ELEMENTS = 2**16
_MOST_BANDS = 3  # as in `np.eye`, which has zeros, ones and zeros again


def constant_array(value: Any) -> Tensor:
    """Returns a NumPy array, or a list or a tuple of numbers, as a traced value of the same type."""
    array = as_numpy(value)
    if not array.ndim:
        return lift(array.item())
    dtype = as_dtype(array.dtype)
    if not array.size:
        return broadcast_to(_number(np.ones((), dtype.numpy)[()], dtype), array.shape)
    distinct = _without_repeats(array.astype(dtype.numpy, copy=False))
    core = distinct.squeeze()
    for pattern in (_as_number, _as_range, _as_bands, _as_table):
        if (found := pattern(core, dtype)) is not None:
            break
    assert found is not None
    return broadcast_to(reshape(found, distinct.shape) if core.ndim else found, array.shape)


def as_numpy(value: Any) -> np.ndarray:
    """Returns constants as an array. Any sizes among them are compiled in."""

    def plain(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return [plain(each) for each in item]
        if isinstance(item, Tensor):
            raise error("a list of traced values is not an array; join them with np.stack")
        if not isinstance(item, numbers.Real | np.generic | np.ndarray | Size | range):
            raise error(f"a constant array holds numbers, not {type(item).__name__}")
        return int(item) if isinstance(item, Size) else item

    try:
        return np.asarray(plain(value))
    except ValueError:
        raise error("the rows of a constant array must all have one length") from None


def subscript_with_constants(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, where the key may hold lists and NumPy arrays. A constant mask stands for its true positions."""
    return subscript(x, with_constants(x, key))


def with_constants(x: Tensor, key: Any) -> tuple[Any, ...]:
    """Returns the items of a key, with its lists and NumPy arrays as traced values."""
    items: list[Any] = []
    given = key if isinstance(key, tuple) else (key,)
    for place, item in enumerate(given):
        if isinstance(item, Tensor) and item.dtype.kind == "b":
            way_out = "reduce with where=mask, as in x.sum(where=mask), or choose with rs.where(mask, x, 0)"
            raise error(f"x[mask] has no fixed shape; {way_out}")
        if not isinstance(item, np.ndarray | list | tuple | range):
            items.append(item)
        elif (array := as_numpy(item)).dtype == bool and array.ndim:
            _check_mask(x, array, given[:place], given[place:])
            items += map(constant_array, array.nonzero())
        else:
            items.append(constant_array(array if array.size else array.astype(np.int64)) if array.ndim else array[()])
    return tuple(items)


def _check_mask(x: Tensor, mask: np.ndarray, before: tuple[Any, ...], rest: tuple[Any, ...]) -> None:
    def axes_taken(item: Any) -> int:
        if isinstance(item, np.ndarray | list | tuple) and (array := as_numpy(item)).dtype == bool:
            return array.ndim
        return int(item is not None and item is not Ellipsis)

    if any(item is Ellipsis for item in before):
        first = x.ndim - sum(map(axes_taken, rest))
    else:
        first = sum(map(axes_taken, before))
    extents = x.extents[first : first + mask.ndim]
    if len(extents) < mask.ndim or not all(map(x.trace.equate, extents, map(Extent, mask.shape))):
        raise error(f"a mask of shape {mask.shape} does not fit axes of {x.trace.show(extents)}")


def _bits(array: np.ndarray) -> np.ndarray:
    """Returns integers that are equal only where the elements are the same, also for NaN and -0."""
    return array.view(f"u{array.itemsize}")


def _without_repeats(array: np.ndarray) -> np.ndarray:
    """Shortens to 1 each axis along which nothing changes."""
    for axis in range(array.ndim):
        first = array.take([0], axis)
        if (_bits(array) == _bits(first)).all():
            array = first
    return array


def _number(element: Any, dtype: DType) -> Tensor:
    return Tensor(constant(element.item(), dtype), dtype)


def _as_number(array: np.ndarray, dtype: DType) -> Tensor | None:
    return None if array.ndim else _number(array[()], dtype)


def _as_range(array: np.ndarray, dtype: DType) -> Tensor | None:
    """Finds evenly spaced integers, as `np.arange` gives."""
    if array.ndim != 1 or dtype.kind == "b" or not all(abs(each) < 2**31 for each in array[:2].tolist()):
        return None
    first, second = map(int, array[:2].tolist())
    step = second - first
    if not step or (_bits(dtype.round(first + step * np.arange(len(array)))) != _bits(array)).any():
        return None
    return astype(arange(first, first + step * len(array), step), dtype)


def _as_bands(array: np.ndarray, dtype: DType) -> Tensor | None:
    """Finds a matrix of a few diagonal bands with one value each, as `np.eye` and `np.tri` give."""
    if array.ndim != 2 or (_bits(array[1:, 1:]) != _bits(array[:-1, :-1])).any():
        return None
    rows, columns = array.shape
    diagonals = np.concatenate([array[:0:-1, 0], array[0]])  # from the lowest to the highest
    starts = np.flatnonzero(_bits(diagonals[1:]) != _bits(diagonals[:-1])) + 1
    if len(starts) >= _MOST_BANDS:
        return None
    diagonal, matrix = arange(columns) - arange(rows)[:, None], _number(diagonals[0], dtype)
    for start in starts.tolist():
        matrix = where(diagonal > start - rows, _number(diagonals[start], dtype), matrix)
    return matrix


def _as_table(array: np.ndarray, dtype: DType) -> Tensor:
    if array.size > MOST_TABLE_ELEMENTS:
        limit = f"a constant array has at most {MOST_TABLE_ELEMENTS} elements, and this one has {array.size}"
        raise error(f"{limit}; pass it as an argument")
    shape = tuple(map(Extent, array.shape))
    return Tensor(current().record("red.table", [], shape, dtype, bytes=array.tobytes().hex()), dtype)
