"""Reductions, spelled as in NumPy."""

from __future__ import annotations

import builtins
import numbers
from collections.abc import Sequence
from typing import Any

from redsched.dialect import reductions as table
from redsched.dialect.reductions import Reduction
from redsched.dialect.shapes.extents import product, without
from redsched.dtypes import DType, bool_, int32, int64, uint64
from redsched.frontend.functions import maximum
from redsched.frontend.promotion import astype, convert, lift, stretch, with_unit_axes
from redsched.frontend.size import Size
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import OPERATIONS, current, error

Axis = int | Sequence[int] | None


def normalise_axis(axis: Any, rank: int) -> int:
    if isinstance(axis, bool) or not isinstance(axis, numbers.Integral) or not -rank <= int(axis) < rank:
        raise error(f"axis {axis!r} is not an axis of a value with {rank} dimensions")
    return int(axis) % rank


def normalise_axes(x: Tensor, axis: Axis) -> tuple[int, ...]:
    given = range(x.ndim) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    axes = sorted(normalise_axis(each, x.ndim) for each in given)
    if len(set(axes)) < len(axes):
        raise error(f"axis {axis} names a dimension twice")
    return tuple(axes)


def reduced_count(x: Tensor, axis: Axis) -> Any:
    """Returns how many elements go into each total, as an int or a traced one. It may compile that number in."""
    axes = normalise_axes(x, axis)
    count = product(x.extents[dim] for dim in axes)
    # The rows of a sum over leading axes stay run-time values, as all other row counts do.
    if x.ndim - 1 in axes or 0 not in axes:
        x.trace.pin_width(count, product(x.extents))
    count = x.trace.resolve(count)
    return lift(Size(x.trace, count)) if count.symbols else count.factor


def membership(by: Any, x: Tensor, axis: Any, is_scanned: bool = False) -> Any:
    """Returns a `Membership`. Its module needs this one, so it cannot be imported here."""
    return OPERATIONS["members_of"](by, x, axis, is_scanned)


def _reduce(kind: Reduction, x: Tensor, axis: Axis, keepdims: bool, by: Any, dtype: DType | None = None) -> Tensor:
    """Records a reduction of x. Its result has type `dtype`, by default that of x, unless it is a position."""
    dtype = dtype or x.dtype
    if dtype.kind not in kind.takes:
        raise error(f"{kind} does not take {dtype}; convert with astype first")
    if by is not None:
        return membership(by, x, axis).reduce(kind, x, dtype, keepdims)  # type: ignore[no-any-return]
    axes, record = normalise_axes(x, axis), convert(x.record, dtype.compute)
    if isinstance(count := reduced_count(x, axis), int) and count == 0 and kind.empty is None:
        raise error(f"{kind} over an empty axis has no value")
    if not axes:
        return Tensor(stretch(lift(0).record, x.extents), int64) if kind.gives_index else Tensor(record, dtype)
    shape, element = without(x.extents, axes), kind.result_type(dtype.compute)
    record = current().record("red.reduce", [record], shape, element, kind=kind.name, axes=axes)
    record = convert(record, dtype) if dtype.kind == "i" and not kind.gives_index else record  # small integers wrap
    return Tensor(with_unit_axes(record, axes) if keepdims else record, kind.result_type(dtype))


def _accumulate(kind: Reduction, x: Any, axis: Axis, dtype: Any, keepdims: bool, by: Any) -> Tensor:
    value = lift(x) if dtype is None else astype(x, dtype)
    is_kept = value.dtype.is_float or value.dtype is uint64 or (dtype is not None and value.dtype is not bool_)
    result = value.dtype if is_kept else int64
    return _reduce(kind, value, axis, keepdims, by, result)


def sum(x: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, by: Any = None) -> Tensor:
    """Returns the sum of x, after a cast to `dtype` if that is given. Integers are summed as int64, or uint64.

    As for every reduction, `axis` is a dimension, a tuple of them or None for all, and `keepdims` leaves them as 1s.
    With `by`, which is `segments` or `groups`, each group along one axis has a total, and `keepdims` gives each
    element that of its own.
    """
    return _accumulate(table.SUM, x, axis, dtype, keepdims, by)


def prod(x: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, by: Any = None) -> Tensor:
    """Returns the product of x along `axis`. Its arguments and its type are as for `sum`."""
    return _accumulate(table.PROD, x, axis, dtype, keepdims, by)


def max(x: Any, axis: Axis = None, *, keepdims: bool = False, by: Any = None) -> Tensor:
    """Returns the largest element of x along `axis`, or NaN if there is one. The axis must not be empty."""
    return _reduce(table.ANY if lift(x).dtype is bool_ else table.MAX, lift(x), axis, keepdims, by)


def min(x: Any, axis: Axis = None, *, keepdims: bool = False, by: Any = None) -> Tensor:
    """Returns the smallest element of x along `axis`, or NaN if there is one. The axis must not be empty."""
    return _reduce(table.ALL if lift(x).dtype is bool_ else table.MIN, lift(x), axis, keepdims, by)


def any(x: Any, axis: Axis = None, *, keepdims: bool = False, by: Any = None) -> Tensor:
    """Returns whether any element of x along `axis` is not zero."""
    return _reduce(table.ANY, lift(x), axis, keepdims, by, bool_)


def all(x: Any, axis: Axis = None, *, keepdims: bool = False, by: Any = None) -> Tensor:
    """Returns whether no element of x along `axis` is zero."""
    return _reduce(table.ALL, lift(x), axis, keepdims, by, bool_)


def xor(x: Any, axis: Axis = None, *, keepdims: bool = False, by: Any = None) -> Tensor:
    """Returns the bitwise exclusive or of the integers x along `axis`, as `np.bitwise_xor.reduce` does."""
    return _reduce(table.XOR, lift(x), axis, keepdims, by)


def argmax(x: Any, axis: int | None = None, *, keepdims: bool = False, by: Any = None) -> Tensor:
    """Returns the int64 position of the first largest element of x along `axis`, or of its first NaN."""
    return _reduce(table.ARGMAX, lift(x), axis, keepdims, by, int32 if lift(x).dtype is bool_ else None)


def argmin(x: Any, axis: int | None = None, *, keepdims: bool = False, by: Any = None) -> Tensor:
    """Returns the int64 position of the first smallest element of x along `axis`, or of its first NaN."""
    return _reduce(table.ARGMIN, lift(x), axis, keepdims, by, int32 if lift(x).dtype is bool_ else None)


def mean(x: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, by: Any = None) -> Tensor:
    """Returns the mean of x along `axis`, after a cast to `dtype` if that is given."""
    value = lift(x) if dtype is None else astype(x, dtype)
    if by is not None:
        return membership(by, value, axis).mean(value, keepdims)  # type: ignore[no-any-return]
    return sum(value, axis, keepdims=keepdims) / reduced_count(value, axis)


def var(
    x: Any, axis: Axis = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False, by: Any = None
) -> Tensor:
    """Returns the variance of x along `axis`: the sum of the squared deviations, over their count minus `ddof`."""
    value = lift(x) if dtype is None else astype(x, dtype)
    deviation = value - mean(value, axis, keepdims=True, by=by)
    if by is not None:
        return membership(by, value, axis).mean(deviation * deviation, keepdims, ddof)  # type: ignore[no-any-return]
    degrees = reduced_count(value, axis) - ddof
    if not isinstance(degrees, Tensor | Size):
        degrees = builtins.max(degrees, 0)
    elif not isinstance(ddof, numbers.Real) or ddof > 1:  # a run-time count is at least 1
        degrees = maximum(degrees, 0)
    return sum(deviation * deviation, axis, keepdims=keepdims) / degrees
