"""The rules for ATen's operations that take indices. An index out of range is skipped, and reported by the region."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import redsched as rs
from redsched.dialect import reductions as table
from redsched.dialect.reductions.groups import SET
from redsched.frontend import updates
from redsched.frontend.groups import Membership, members_of
from redsched.frontend.indexing import flat_index
from redsched.frontend.promotion import lift
from redsched.frontend.tensor import Tensor

_KINDS = {
    **dict.fromkeys(("sum", "mean"), (table.SUM, Tensor.__add__)),
    **dict.fromkeys(("amax", "max"), (table.MAX, rs.maximum)),
    **dict.fromkeys(("amin", "min"), (table.MIN, rs.minimum)),
    "prod": (table.PROD, Tensor.__mul__),
}
BAG_MODES = "sum", "mean", "max"


def _note_range(result: Any, index: Any, size: Any) -> None:
    result.checks.append((index >= 0) & (index < size))


def _is_zero(x: Tensor) -> bool:
    record = x.record
    while record.name in ("expand", "red.broadcast", "red.reshape", "arith.extf", "arith.truncf"):
        record = record.operands[0]
    return record.name == "arith.constant" and record.attributes["value"] == 0


def _gather(result: Any, x: Any, dim: int, index: Any, *, sparse_grad: bool = False) -> Any:
    _note_range(result, index, x.shape[dim])
    return rs.take_along_axis(x, index, dim, fill_value=None if x.dtype.is_float else 0)


def _embedding(result: Any, weight: Any, indices: Any, *options: Any) -> Any:
    _note_range(result, indices, weight.shape[0])
    return rs.take(weight, indices, 0, fill_value=None if weight.dtype.is_float else 0)


def _index(result: Any, x: Any, indices: list[Any]) -> Any:
    is_inside = flat_index(x, {axis: each for axis, each in enumerate(indices) if each is not None})[1]
    result.checks.append(is_inside)
    if not x.dtype.is_float:  # a kernel would stop at such a read
        indices = [None if each is None else rs.where(is_inside, each, 0) for each in indices]
    return x[tuple(slice(None) if each is None else each for each in indices)]


def _combined(x: Any, dim: int, index: Any, values: Any, how: str, include_self: bool, any_order: bool) -> Any:
    """Returns x with the values that each index names combined into it. The index has their number of dimensions."""
    members, (kind, combine) = Membership(index, x.extents[dim], dim, any_order=any_order), _KINDS[how]
    totals = members.reduce(kind, values, x.dtype)
    if kind is table.SUM and _is_zero(x) and how == "sum":
        return totals
    totals = combine(x, totals) if include_self else totals
    if how == "mean":
        count = rs.maximum(members.sizes() + int(include_self), 1)
        totals = totals / count if x.dtype.is_float else totals // count
    return totals if include_self else rs.where(members.sizes() > 0, totals, x)


def _scatter(
    result: Any,
    x: Any,
    dim: int,
    index: Any,
    source: Any,
    how: str = SET,
    *,
    include_self: bool = True,
    repeated: tuple[int, ...] = (),
    any_order: bool = False,
) -> Any:
    """`repeated` lists the dimensions along which the index is a broadcast."""
    dim, source = dim % x.ndim, lift(source)
    if how in (SET, "sum") and include_self and type(index.shape[dim]) is int and index.shape[dim] == 1:
        _note_range(result, index, x.shape[dim])  # one element of each line, as in the gradient of a loss
        places = rs.arange(x.shape[dim])[(..., *[None] * (x.ndim - 1 - dim))]
        value = source if how == SET else x + source
        return rs.where(places == index, value if value.dtype is x.dtype else value.astype(x.dtype), x)
    source = rs.broadcast_to(source.astype(x.dtype) if source.weak else source, index.shape)
    index = index[tuple(slice(1) if each in repeated and each != dim else slice(None) for each in range(x.ndim))]
    _note_range(result, index, x.shape[dim])
    if how == SET:
        return updates.scatter(SET, x, index, source, [dim])
    return _combined(x, dim, index, source, how, include_self, any_order)


def _along(index: Any, dim: int, rank: int) -> Any:
    return index.reshape([-1 if each == dim % rank else 1 for each in range(rank)])


def _index_reduce(
    result: Any, x: Any, dim: int, index: Any, source: Any, how: str, *, include_self: bool = True, any_order: bool
) -> Any:
    _note_range(result, index, x.shape[dim])
    return _combined(x, dim % x.ndim, _along(index, dim, x.ndim), source, how, include_self, any_order)


def _index_add(result: Any, x: Any, dim: int, index: Any, source: Any, *, alpha: Any = 1, any_order: bool) -> Any:
    return _index_reduce(result, x, dim, index, source * alpha, "sum", any_order=any_order)


def _index_put(
    result: Any, x: Any, indices: list[Any], values: Any, accumulate: bool = False, *, any_order: bool
) -> Any:
    """The axes that have indices are adjacent."""
    picks = {axis: each for axis, each in enumerate(indices) if each is not None}
    position, is_inside = flat_index(x, picks)
    result.checks.append(is_inside)
    first, rest = min(picks), x.shape[max(picks) + 1 :]
    count, position = math.prod(x.shape[axis] for axis in picks), rs.where(is_inside, position, -1)
    values = rs.broadcast_to(values, (*x.shape[:first], *position.shape, *rest))
    values = values.reshape((*x.shape[:first], position.size, *rest))
    position = _along(position, first, values.ndim)
    if not accumulate:
        return updates.scatter(SET, x, position, values, list(picks))
    flat = x.reshape((*x.shape[:first], count, *rest))
    return _combined(flat, first, position, values, "sum", True, any_order).reshape(x.shape)


def _masked_index_add(result: Any, x: Any, mask: Any, indices: list[Any], values: Any, *, any_order: bool) -> Any:
    """The gradient of an embedding. An index may be anything where the mask is false."""
    unchecked = result._replace(checks=[])
    return _index_put(unchecked, x, indices, rs.where(mask, values, 0), True, any_order=any_order)


def _segments(x: Any, lengths: Any, offsets: Any) -> tuple[Membership, Any]:
    if offsets is None:
        offsets = rs.take(rs.cumsum(lengths), rs.maximum(rs.arange(lengths.shape[0] + 1) - 1, 0), fill_value=0)
        offsets = rs.materialize(rs.where(rs.arange(offsets.shape[0]) > 0, offsets, 0))
    return members_of(rs.segments(offsets), x, 0, trusts=True), offsets


def _segment_reduce(
    result: Any, x: Any, how: str, *, lengths: Any = None, offsets: Any = None, initial: Any = None, **options: Any
) -> Any:
    (members, offsets), (kind, combine) = _segments(x, lengths, offsets), _KINDS[how]
    following = rs.take(offsets, rs.arange(offsets.shape[0]) + 1, fill_value=x.shape[0])
    is_valid = (offsets >= 0) & (offsets <= following)
    result.checks.append(
        is_valid if lengths is None or options.get("unsafe") else is_valid & (offsets[-1] == x.shape[0])
    )
    totals = members.mean(x, keepdims=False) if how == "mean" else members.reduce(kind, x, x.dtype)
    return totals if initial is None else combine(totals, initial)


def _segment_gradient(
    result: Any,
    gradient: Any,
    totals: Any,
    x: Any,
    how: str,
    *,
    lengths: Any = None,
    offsets: Any = None,
    **options: Any,
) -> Any:
    members = _segments(x, lengths, offsets)[0]
    return members.spread(gradient / members.sizes() if how == "mean" else gradient, 0)


def _bag(
    result: Any,
    weight: Any,
    indices: Any,
    offsets: Any,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    *others: Any,
    **options: Any,
) -> tuple[Any]:
    rows = _embedding(result, weight, indices)
    rows = rows if per_sample_weights is None else rows * per_sample_weights[:, None]
    if not include_last_offset:
        offsets = rs.take(offsets, rs.arange(offsets.shape[0] + 1), fill_value=indices.shape[0])
    members = _segments(rows, None, offsets)[0]
    totals = (
        members.mean(rows, False)
        if BAG_MODES[mode] == "mean"
        else members.reduce(_KINDS[BAG_MODES[mode]][0], rows, rows.dtype)
    )
    return (rs.where(members.sizes() > 0, totals, 0).astype(result.dtype),)


def _histogram(result: Any, x: Any, bins: int = 100, min: float = 0, max: float = 0, *, any_order: bool) -> Any:
    x = x.reshape(-1)
    places = rs.minimum(((x - min) * bins / (max - min)).astype(rs.int32), bins - 1)
    places = rs.where((x >= min) & (x <= max), places, -1)
    return rs.zeros(bins, rs.int64).at[places].add(1, mode="drop")


GATHERS: dict[str, Callable[..., Any]] = {"gather": _gather, "index": _index, "embedding": _embedding}
SCATTERS = ("scatter", "scatter_add", "scatter_reduce")  # of x, dim, index and source
SEGMENTED = ("segment_reduce", "_segment_reduce_backward")
BAGS = ("_embedding_bag", "_embedding_bag_forward_only")
PUTS = ("index_put", "_unsafe_index_put", "_unsafe_masked_index_put_accumulate")
# Those that combine or place elements by an index. Each takes the keyword `any_order`, which allows floating atomics.
GROUPINGS: dict[str, Callable[..., Any]] = {
    "scatter": _scatter,
    "scatter_add": partial(_scatter, how="sum"),
    "scatter_reduce": _scatter,
    "index_add": _index_add,
    "index_reduce": _index_reduce,
    **dict(zip(PUTS, (_index_put, _index_put, _masked_index_add))),
    **dict(zip(SEGMENTED, (_segment_reduce, _segment_gradient))),
    **dict.fromkeys(BAGS, _bag),
    "histc": _histogram,
}
CHECKED = frozenset(GATHERS | GROUPINGS) - {"_unsafe_masked_index_put_accumulate", "_segment_reduce_backward", "histc"}
