"""Groups of the elements along an axis, which reductions and scans take as `by=`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from redsched.dialect import reductions as table
from redsched.dialect.reductions import Reduction
from redsched.dialect.reductions.groups import FEW, LONGEST_USUAL, VECTOR, identity_of
from redsched.dialect.shapes.extents import ZERO, Extent, replaced
from redsched.dialect.syntax import FLAG
from redsched.dtypes import DType, bool_, int32, int64, uint64
from redsched.frontend.elementwise import clip, where
from redsched.frontend.functions import maximum
from redsched.frontend.indexing import arange, as_extent, as_indices, broadcast_to, checked, take
from redsched.frontend.promotion import astype, convert, lift, stretch, view
from redsched.frontend.reductions import normalise_axis
from redsched.frontend.size import Size
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import Record, current, error

# A plain tuple, so that it can be an argument of a fusion like any other tuple of arrays.
Groups = tuple[Any, ...]
_SEGMENTS, _IDS = "segments", "groups"
_NO_POSITION = 2**63 - 1


def segments(offsets: Any) -> Groups:
    """Returns groups for `by=`, of which number g has the elements from `offsets[g]` up to `offsets[g + 1]`.

    Offsets that decrease, or that pass the axis, are an error when the kernel runs.
    """
    return _SEGMENTS, offsets


def groups(ids: Any, count: Any, sorted: bool = False) -> Groups:
    """Returns `count` groups for `by=`, where element i is in number `ids[i]`, or in none if that is -1.

    `sorted` promises that the ids never decrease, though the -1s may all stand at the end. That is checked, and so is
    the range of the ids, when the kernel runs.
    """
    return _IDS, ids, count, bool(sorted)


def _is_short(length: Extent, most: int) -> bool:
    """Whether a run-time length is at most that in this call. Each answer gets a kernel of its own."""
    trace = current()
    length = trace.resolve(length)
    is_known = length.symbols and trace.example(length) is not None
    return bool(is_known and trace.is_at_least_zero(trace.subtract(Extent(most), length)))


def has_few(length: Extent) -> object:
    """Returns the attribute `few` for so many indices."""
    return FLAG if _is_short(length, FEW) else None


def _usual_size(length: Extent, count: Extent) -> int | None:
    """Returns the attribute `usual`. Run-time extents get a kernel for each of three sizes."""
    trace = current()
    length, count = trace.resolve(length), trace.resolve(count)

    def is_within(most: Extent) -> bool:
        return bool(trace.is_at_least_zero(trace.subtract(most, length)))

    is_known = (length.symbols or count.symbols) and None not in map(trace.example, (length, count))
    if not is_known or has_few(length) or not is_within(Extent(LONGEST_USUAL)):
        return None
    return next((size for size in (8, 64) if is_within(Extent(3 * size // 2) * count)), 512)


def members_of(by: Any, x: Tensor, axis: Any, is_scanned: bool = False, trusts: bool = False) -> Membership:
    """Returns the groups `by` of the elements of x along one axis. `trusts` leaves out the checks of offsets."""
    is_groups = isinstance(by, tuple | list) and by and isinstance(by[0], str)
    if not is_groups or (by[0], len(by)) not in ((_SEGMENTS, 2), (_IDS, 4)):
        raise error(f"by= takes rs.segments(offsets) or rs.groups(ids, count), not a {type(by).__name__}")
    if isinstance(axis, tuple | list) and len(axis) == 1:
        (axis,) = axis
    if isinstance(axis, tuple | list) or (axis is None and x.ndim != 1):
        raise error(f"by= needs one axis, along which the groups lie, not axis={axis}")
    at, numbers, is_sorted = normalise_axis(axis or 0, x.ndim), as_indices(by[1]), by[0] == _IDS and by[3]
    if numbers.ndim != 1:
        raise error(f"the {'ids' if by[0] == _IDS else 'offsets'} of groups have one dimension, not {numbers.ndim}")
    if by[0] == _SEGMENTS:
        ids, count = _owners(astype(numbers, int64), x.extents[at], trusts, is_scanned)
    elif is_scanned and not is_sorted:
        raise error("a scan takes segments, or groups with sorted=True; order the elements by group first")
    else:
        count = as_extent(by[2], "groups")
        ids = _checked_ids(numbers, x.extents[at], Size.of(x.trace, count), is_sorted)
    return Membership(_along(ids, at, x.ndim), count, at, is_sorted)


def _owners(offsets: Tensor, length: Extent, trusts: bool, checks_all: bool) -> tuple[Tensor, Extent]:
    """Returns each element's group, and their count. A reduction reads every offset, and checks each as it does."""
    trace = offsets.trace
    if offsets.extents[0] == ZERO:
        raise error("segments need at least one offset, since there is one more than there are groups")
    count = as_extent(offsets.shape[0] - 1, "segments")
    if not trusts:
        is_valid = (offsets >= maximum(_before(offsets), 0)) & (offsets <= Size.of(trace, length))
        offsets = checked(is_valid.all() if checks_all else is_valid, offsets)
    return Tensor(trace.record("red.owners", [offsets.record], (length,), int32), int32), count


def _checked_ids(ids: Tensor, length: Extent, count: Any, is_sorted: bool) -> Tensor:
    trace = ids.trace
    if not trace.equate(ids.extents[0], length):
        raise error(f"there are {trace.example(ids.extents[0])} ids for an axis of {trace.example(length)}")
    is_valid = (ids >= -1) & (astype(ids, int64) < count)
    if not is_sorted or trace.resolve(length) == ZERO:
        return checked(is_valid, ids)
    ids = where((ids < 0) & (take(ids, lift(0), fill_value=0) >= 0), count, astype(ids, int64))  # padding at the end
    return checked((is_valid & (ids >= _before(ids))).all(), ids)


def _along(line: Tensor, axis: int, rank: int) -> Tensor:
    return line[(*[None] * axis, slice(None), *[None] * (rank - 1 - axis))]


class Membership:
    """Which of `count` groups each element along `axis` is in. `ids` has 1 for dimensions along which that is fixed.

    `any_order` lets the last bits of a sum differ from run to run.
    """

    def __init__(self, ids: Tensor, count: Extent, axis: int, is_sorted: bool = False, any_order: bool = False) -> None:
        self._ids, self.count, self.axis, self._trace, self._length = ids, count, axis, ids.trace, ids.extents[axis]
        if axis == ids.ndim - 1 and _is_short(self._length, VECTOR - 1):  # a kernel for any length reads whole vectors
            self._trace.pin(self._length, "groups of so few elements")
        self._flags = {"few": has_few(self._length), "sorted": FLAG if is_sorted else None}
        self._flags["usual"] = _usual_size(self._length, count)
        self._order = {"any_order": FLAG if any_order else None}

    @property
    def is_member(self) -> Tensor:
        return (self._ids >= 0) & (astype(self._ids, int64) < Size.of(self._trace, self.count))

    def starts(self, is_reversed: bool) -> Tensor:
        """Returns whether a scan meets each element as the first of its group."""
        neighbours = maximum(arange(self._ids.shape[self.axis]) + (1 if is_reversed else -1), 0)
        return take(self._ids, neighbours, self.axis, fill_value=-2) != self._ids

    def record(self, operands: list[Record], **attrs: Any) -> Record:
        """Records the `red.group` of these values."""
        shape = tuple(map(self._trace.resolve, operands[0].shape or ()))
        operands = [stretch(self._ids.record, shape), *operands]
        result = replaced(shape, self.axis, self.count)
        return self._trace.record(
            "red.group", operands, result, operands[1].element, axis=self.axis, **attrs, **self._flags, **self._order
        )

    def spread(self, totals: Tensor, empty: Any) -> Tensor:
        """Returns, for each element, the total of its own group. One that is in none gets that of an `empty` group."""
        shape = replaced(totals.extents, self.axis, self._length)
        operands = [totals.record, stretch(self._ids.record, shape)]
        record = self._trace.record(
            "red.gather", operands, shape, totals.record.element, axis=self.axis, ids=FLAG, **self._flags
        )
        return where(self.is_member, Tensor(record, totals.dtype), astype(empty, totals.dtype))

    def sizes(self) -> Tensor:
        """Returns the number of elements in each group."""
        return self.reduce(table.SUM, broadcast_to(1, self._ids.shape), int64)

    def reduce(self, kind: Reduction, x: Tensor, dtype: DType, keepdims: bool = False) -> Tensor:
        """Returns the totals of x, as the type `dtype`."""
        if kind.gives_index:
            totals, empty = self._positions(table.MAX if kind is table.ARGMAX else table.MIN, x, dtype), -1.0
        elif dtype is bool_:
            flags = astype(astype(x, bool_), int32)
            totals, empty = (
                self.reduce(table.MAX if kind is table.ANY else table.MIN, flags, int32) > 0,
                kind.identity or 0,
            )
        elif dtype is uint64:
            if kind.picked_results:
                raise error(f"a {kind} by groups does not take uint64; convert with astype first")
            totals, empty = view(self.reduce(kind, view(astype(x, dtype), int64), int64), dtype), kind.identity or 0
        else:
            wide, empty = dtype.compute, identity_of(kind, dtype)
            totals = Tensor(self.record([stretch(convert(x.record, wide), x.extents)], kind=kind.name), wide)
            if dtype.kind == "i" and dtype is not wide:
                limits = np.iinfo(dtype.numpy)
                totals = astype(
                    clip(totals, int(limits.min), int(limits.max)) if kind.picked_results else totals, dtype
                )
            totals = Tensor(totals.record, dtype)
        return self.spread(totals, empty) if keepdims else totals

    def _positions(self, extreme: Reduction, x: Tensor, dtype: DType) -> Tensor:
        x = x if x.dtype is dtype else astype(x, dtype)
        is_best = (x == self.reduce(extreme, x, dtype, keepdims=True)) | (x != x)
        positions = where(is_best, _along(arange(x.shape[self.axis]), self.axis, x.ndim), _NO_POSITION)
        first = self.reduce(table.MIN, positions, int64)
        return where(first == _NO_POSITION, -1, first)

    def mean(self, x: Tensor, keepdims: bool, ddof: Any = 0) -> Tensor:
        """Returns the totals of x over their numbers of elements, less `ddof`."""
        totals = self.reduce(table.SUM, x, x.dtype if x.dtype.is_float else int64)
        means = totals / maximum(self.sizes() - ddof, 0)
        means = Tensor(means.record, x.dtype if x.dtype.is_float else means.dtype)
        return self.spread(means, math.nan) if keepdims else means


def _before(line: Tensor) -> Tensor:
    """Returns each element's predecessor, and for the first one itself."""
    return take(line, maximum(arange(line.shape[0]) - 1, 0), fill_value=0)
