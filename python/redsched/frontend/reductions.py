"""Reductions, spelled as in NumPy."""

from __future__ import annotations

import builtins
import numbers
from collections.abc import Sequence
from typing import Any

from redsched.dialect.extents import ONE, product
from redsched.dtypes import DType, bool_, int32, int64
from redsched.frontend.elementwise import maximum
from redsched.frontend.promotion import astype, convert, lift, stretch
from redsched.frontend.size import Size
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import current, error

Axis = int | Sequence[int] | None


def normalise_axis(axis: Any, rank: int) -> int:
    if isinstance(axis, bool) or not isinstance(axis, numbers.Integral) or not -rank <= int(axis) < rank:
        raise error(f"axis {axis!r} is not an axis of a value with {rank} dimensions")
    return int(axis) % rank


def _axes(x: Tensor, axis: Axis) -> tuple[int, ...]:
    given = range(x.ndim) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    axes = sorted(normalise_axis(each, x.ndim) for each in given)
    if len(set(axes)) < len(axes):
        raise error(f"axis {axis} names a dimension twice")
    return tuple(axes)


def _count(x: Tensor, axis: Axis) -> Any:
    """How many elements go into each total: an integer, or a traced one if that is a run-time value."""
    axes = _axes(x, axis)
    count = product(x.extents[dim] for dim in axes)
    # The rows of a sum over leading axes stay run-time values, as all other row counts do.
    if x.ndim - 1 in axes:
        x.trace.pin_width(count, product(x.extents))
    count = x.trace.resolve(count)
    return lift(Size(x.trace, count)) if count.symbols else count.factor


def _reduce(kind: str, x: Tensor, axis: Axis, keepdims: bool, accumulator: DType, dtype: DType) -> Tensor:
    axes, record = _axes(x, axis), convert(x.record, accumulator)
    if isinstance(count := _count(x, axis), int) and count == 0 and kind not in ("sum", "prod", "any", "all"):
        raise error(f"{kind} over an empty axis has no value")
    if not axes:
        return astype(stretch_like(0, x), int64) if kind.startswith("arg") else Tensor(record, dtype)
    kept = [dim for dim in range(x.ndim) if dim not in axes]
    element = int64 if kind.startswith("arg") else accumulator
    record = current().record("red.reduce", [record], tuple(x.extents[d] for d in kept), element, kind=kind, axes=axes)
    if keepdims:
        record = stretch(record, tuple(ONE if dim in axes else size for dim, size in enumerate(x.extents)), kept)
    return Tensor(record, dtype)


def stretch_like(value: Any, x: Tensor) -> Tensor:
    value = lift(value)
    return Tensor(stretch(value.record, x.extents), value.dtype)


def _accumulate(kind: str, x: Any, axis: Axis, dtype: Any, keepdims: bool) -> Tensor:
    value = lift(x) if dtype is None else astype(x, dtype)
    result = value.dtype if value.dtype.is_float or (dtype is not None and value.dtype is not bool_) else int64
    return _reduce(kind, value, axis, keepdims, result.compute, result)


def sum(x: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    return _accumulate("sum", x, axis, dtype, keepdims)


def prod(x: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    return _accumulate("prod", x, axis, dtype, keepdims)


def max(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    value = lift(x)
    return _reduce("any" if value.dtype is bool_ else "max", value, axis, keepdims, value.dtype.compute, value.dtype)


def min(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    value = lift(x)
    return _reduce("all" if value.dtype is bool_ else "min", value, axis, keepdims, value.dtype.compute, value.dtype)


def any(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return _reduce("any", lift(x), axis, keepdims, bool_, bool_)


def all(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return _reduce("all", lift(x), axis, keepdims, bool_, bool_)


def argmax(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    value = lift(x)
    return _reduce("argmax", value, axis, keepdims, int32 if value.dtype is bool_ else value.dtype.compute, int64)


def argmin(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    value = lift(x)
    return _reduce("argmin", value, axis, keepdims, int32 if value.dtype is bool_ else value.dtype.compute, int64)


def mean(x: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    value = lift(x) if dtype is None else astype(x, dtype)
    return sum(value, axis, keepdims=keepdims) / _count(value, axis)


def var(x: Any, axis: Axis = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    """From the deviations, in a second sweep: the mean of squares minus the squared mean would cancel."""
    value = lift(x) if dtype is None else astype(x, dtype)
    deviation = value - mean(value, axis, keepdims=True)
    degrees = _count(value, axis) - ddof
    if not isinstance(degrees, Tensor | Size):
        degrees = builtins.max(degrees, 0)
    elif not isinstance(ddof, numbers.Real) or ddof > 1:  # a run-time count is at least 1
        degrees = maximum(degrees, 0)
    return sum(deviation * deviation, axis, keepdims=keepdims) / degrees
