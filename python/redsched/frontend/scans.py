"""The built-in inclusive scans."""

from __future__ import annotations

from typing import Any

from redsched.dialect import reductions as table
from redsched.dialect.reductions import Reduction
from redsched.dialect.reductions.groups import identity_of
from redsched.dialect.syntax import FLAG
from redsched.dtypes import DType, bool_, float32, int32, int64, uint64
from redsched.frontend.elementwise import where
from redsched.frontend.indexing import reshape
from redsched.frontend.promotion import astype, convert, lift, stretch
from redsched.frontend.reductions import membership, normalise_axis, reduced_count
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import Record, error


def one_axis(x: Tensor, axis: Any) -> int:
    """Checks the axis that an op works along, and returns it. Its length is compiled in, as for a reduction."""
    at = normalise_axis(axis, x.ndim)
    reduced_count(x, at)
    return at


def widened(x: Tensor) -> Record:
    """Returns x as a tensor of 32- or 64-bit numbers."""
    return stretch(convert(x.record, int32 if x.dtype is bool_ else x.dtype.compute), x.extents)


def with_type(record: Record, dtype: DType) -> Tensor:
    """Returns the result of an op on wide numbers as a `dtype`. Floats are not rounded yet, and small integers wrap."""
    return Tensor(record if dtype.is_float else convert(record, dtype), dtype)


def _scan(kind: Reduction, x: Tensor, axis: int | None, reverse: bool, by: Any) -> Tensor:
    members = None if by is None else membership(by, x, axis, is_scanned=True)
    x = reshape(x, -1) if axis is None else x
    at, record = members.axis if members else one_axis(x, axis or 0), widened(x)
    attrs = {"kind": kind.name, "axes": (at,), "reverse": FLAG if reverse else None}
    if not members:
        return with_type(x.trace.record("red.scan", [record], x.extents, record.element, **attrs), x.dtype)
    if x.dtype is uint64:
        raise error("a scan by groups does not take uint64; convert with astype first")
    operands = [restart_flags(members, reverse, record), record]
    op = x.trace.record("red.scan", operands, x.extents, record.element, restarts=FLAG, **attrs)
    totals = with_type(x.trace.record("entry", [op], x.extents, record.element, number=1), x.dtype)
    empty = kind is table.MIN if x.dtype is bool_ else identity_of(kind, x.dtype)
    return where(members.is_member, totals, astype(empty, x.dtype))


def restart_flags(members: Any, reverse: bool, like: Record) -> Record:
    """Returns the first operand of a scan that starts again in each group."""
    return stretch(convert(members.starts(reverse).record, like.element), like.shape or ())


def _accumulated(x: Any) -> Tensor:
    return lift(x) if lift(x).dtype.is_float or lift(x).dtype is uint64 else astype(x, int64)


def cumsum(x: Any, axis: int | None = None, reverse: bool = False, *, by: Any = None) -> Tensor:
    """Returns the sum of the elements up to each one along `axis`. Integers and booleans are summed as int64.

    As for every scan, `reverse` takes those from each one to the end, and an `axis` of None flattens x first.
    With `by`, which is `segments` or sorted `groups`, it starts again in each group.
    """
    return _scan(table.SUM, _accumulated(x), axis, reverse, by)


def cumprod(x: Any, axis: int | None = None, reverse: bool = False, *, by: Any = None) -> Tensor:
    """Returns the product of the elements up to each one along `axis`."""
    return _scan(table.PROD, _accumulated(x), axis, reverse, by)


def cummax(x: Any, axis: int | None = None, reverse: bool = False, *, by: Any = None) -> Tensor:
    """Returns the largest of the elements up to each one along `axis`, or NaN from the first NaN on."""
    return _scan(table.MAX, lift(x), axis, reverse, by)


def cummin(x: Any, axis: int | None = None, reverse: bool = False, *, by: Any = None) -> Tensor:
    """Returns the smallest of the elements up to each one along `axis`, or NaN from the first NaN on."""
    return _scan(table.MIN, lift(x), axis, reverse, by)


def logcumsumexp(x: Any, axis: int | None = None, reverse: bool = False, *, by: Any = None) -> Tensor:
    """Returns log(cumsum(exp(x))) along `axis`, without overflow."""
    x = lift(x)
    return _scan(table.LOG_SUM_EXP, x if x.dtype.is_float else astype(x, float32), axis, reverse, by)
