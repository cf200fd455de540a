"""Arrays of one value. They take no memory unless they are returned."""

from __future__ import annotations

from typing import Any

from redsched.dtypes import float64
from redsched.frontend.indexing import broadcast_to
from redsched.frontend.promotion import astype, lift
from redsched.frontend.tensor import Tensor


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    """Returns an array of that shape in which every element is `fill_value`, by default in the type of that."""
    return broadcast_to(astype(fill_value, lift(fill_value).dtype if dtype is None else dtype), shape)


def zeros(shape: Any, dtype: Any = float64) -> Tensor:
    """Returns an array of zeros. As in NumPy, it is float64 unless `dtype` says otherwise."""
    return full(shape, 0, float64 if dtype is None else dtype)


def ones(shape: Any, dtype: Any = float64) -> Tensor:
    """Returns an array of ones."""
    return full(shape, 1, float64 if dtype is None else dtype)


def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    """Returns `full` with the shape and the type of `a`, unless others are given."""
    return full(lift(a).shape if shape is None else shape, fill_value, lift(a).dtype if dtype is None else dtype)


def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    """Returns zeros in the shape and the type of `a`."""
    return full_like(a, 0, dtype, shape=shape)


def ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Tensor:
    """Returns ones in the shape and the type of `a`."""
    return full_like(a, 1, dtype, shape=shape)
