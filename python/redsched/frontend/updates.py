"""`x.at[index]`: an array with some elements changed."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from redsched.dialect.reductions.groups import SET
from redsched.dialect.syntax import FLAG
from redsched.dtypes import bool_, int32, int64, uint64
from redsched.frontend import indexing
from redsched.frontend.constants import with_constants
from redsched.frontend.elementwise import where
from redsched.frontend.functions import maximum, minimum
from redsched.frontend.groups import has_few
from redsched.frontend.indexing import arange, broadcast_to, reshape
from redsched.frontend.promotion import astype, convert, lift, stretch, view
from redsched.frontend.structure import transpose
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import error


@dataclass(frozen=True)
class Indexer:
    """What `x.at` is."""

    x: Tensor

    def __getitem__(self, key: Any) -> Places:
        return Places(self.x, indexing.items_of(self.x, with_constants(self.x, key)))


@dataclass(frozen=True)
class Places:
    """What `x.at[index]` is. Each method returns x with those elements changed, in the type of x.

    A negative index wraps, and one out of range is an error. With `mode="drop"`, both are skipped.
    """

    x: Tensor
    items: list[Any]

    def set(self, values: Any, *, mode: str | None = None) -> Tensor:
        """Puts the values there. Where indices repeat, the last one is kept."""
        return self._changed(SET, values, mode)

    def add(self, values: Any, *, mode: str | None = None) -> Tensor:
        """Adds the values. Where indices repeat, all are added."""
        return self._changed("sum", values, mode)

    def max(self, values: Any, *, mode: str | None = None) -> Tensor:
        """Keeps the largest of each element and its values."""
        return self._changed("max", values, mode)

    def min(self, values: Any, *, mode: str | None = None) -> Tensor:
        """Keeps the smallest of each element and its values."""
        return self._changed("min", values, mode)

    def _changed(self, kind: str, values: Any, mode: str | None) -> Tensor:
        if mode not in (None, "drop"):
            raise error(f"mode is None or 'drop', not {mode!r}")
        x, layout = self.x, indexing.Layout(self.x, self.items, drops=mode == "drop")
        values = broadcast_to(_as_values(values, x), layout.shape)
        across = sorted(axis for axis in range(x.ndim) if axis not in layout.sliced or not layout.is_whole(axis))
        if not across:
            values = reshape(values, x.shape)
            return astype(
                {SET: lambda a, b: b, "sum": Tensor.__add__, "max": maximum, "min": minimum}[kind](x, values), x.dtype
            )

        # A slice of a part of an axis is one more array of indices.
        partial = [axis for axis in across if axis in layout.sliced]
        indices = {axis: index[(..., *[None] * len(partial))] for axis, index in layout.picks.items()}
        for place, axis in enumerate(partial):
            indices[axis] = arange(x.shape[axis])[layout.slices[axis]][(..., *[None] * (len(partial) - 1 - place))]
        own = [*layout.picked_dims, *(layout.sliced[axis] for axis in partial)]
        index, is_inside = indexing.flat_index(x, indices, wraps=mode is None)
        index = where(is_inside, index, -1) if mode else indexing.checked(is_inside, index)
        index = reshape(
            broadcast_to(index, [layout.shape[dim] for dim in own]), [math.prod(layout.shape[dim] for dim in own)]
        )

        before, after = (
            [layout.sliced[axis] for axis in axes if axis not in across]
            for axes in (range(across[0]), range(across[0], x.ndim))
        )
        order = [*before, *own, *after]
        values = transpose(values, [*order, *(dim for dim in range(values.ndim) if dim not in order)])
        sizes = [[layout.shape[dim] for dim in dims] for dims in (before, after)]
        values = reshape(values, [*sizes[0], *index.shape, *sizes[1]])
        index = index[(..., *[None] * len(after))]
        return scatter(kind, x, index, values, across, is_unique=not any(each.ndim for each in layout.picks.values()))


def _as_values(values: Any, x: Tensor) -> Tensor:
    values = lift(values)
    if values.dtype.is_float and not x.dtype.is_float:
        raise error(f"an array of {x.dtype} cannot take values of {values.dtype}; convert one of them with astype")
    return astype(values, x.dtype.compute) if values.weak and x.dtype.is_float else values


def scatter(kind: str, x: Tensor, index: Tensor, values: Tensor, across: list[int], is_unique: bool = False) -> Tensor:
    """Records a `red.scatter`, whose index counts the elements of the axes `across`. Others than those are skipped."""
    dtype, trace = x.dtype, x.trace
    if (kind != SET and (dtype is bool_ or dtype.is_unsigned)) or dtype is uint64:
        if dtype is uint64 and kind in ("max", "min"):
            raise error(f"an indexed {kind} does not take uint64; convert with astype first")
        own = [astype(each, dtype) for each in (x, values)]
        wide = [
            view(each, int64) if dtype is uint64 else astype(each, int32 if dtype is bool_ else dtype.compute)
            for each in own
        ]
        return astype(scatter(kind, wide[0], index, wide[1], across, is_unique), dtype)
    if kind == SET or not dtype.is_float:
        values = astype(values, dtype)
    operands = [
        stretch(convert(x.record, dtype), x.extents),
        stretch(index.record, values.extents),
        stretch(convert(values.record, dtype if kind == SET else dtype.compute), values.extents),
    ]
    attrs = {"kind": kind, "axis": across[0], "across": tuple(across) if len(across) > 1 else None}
    flags = {"unique": FLAG} if is_unique else {"few": has_few(values.extents[across[0]])}
    return Tensor(trace.record("red.scatter", operands, x.extents, dtype, **attrs, **flags), dtype)
