"""NumPy's functions that join, split, repeat and pick elements."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from redsched.frontend import indexing, structure
from redsched.frontend.axes import along, as_array, as_tuple, is_at_least, is_size, with_new_axes
from redsched.frontend.constants import as_numpy
from redsched.frontend.indexing import arange, broadcast_to, reshape, take
from redsched.frontend.numpy_api.shapes import with_rank
from redsched.frontend.numpy_api.table import Topic
from redsched.frontend.promotion import astype, lift
from redsched.frontend.reductions import normalise_axis
from redsched.frontend.structure import concatenate
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import error

offer = Topic("Joining, splitting and picking")


def _parts(arrays: Any, dtype: Any) -> list[Tensor]:
    return [lift(each) if dtype is None else astype(each, dtype) for each in arrays]


@offer("concatenate")
def _concatenate(arrays: Any, axis: int | None = 0, out: None = None, *, dtype: Any = None) -> Tensor:
    return concatenate(_parts(arrays, dtype), axis)


@offer("stack")
def _stack(arrays: Any, axis: int = 0, out: None = None, *, dtype: Any = None) -> Tensor:
    return structure.stack(_parts(arrays, dtype), axis)


@offer("hstack")
def _hstack(tup: Any, *, dtype: Any = None) -> Tensor:
    parts = [with_rank(1, each) for each in _parts(tup, dtype)]
    return concatenate(parts, int(parts[0].ndim > 1))


offer("vstack")(lambda tup, *, dtype=None: concatenate([with_rank(2, each) for each in _parts(tup, dtype)], 0))
offer("dstack")(lambda tup: concatenate([with_rank(3, each) for each in tup], 2))
offer("column_stack")(lambda tup: concatenate([x if x.ndim > 1 else with_rank(2, x).T for x in _parts(tup, None)], 1))


@offer("append")
def _append(arr: Any, values: Any, axis: int | None = None) -> Tensor:
    if lift(values).weak:  # a number takes the array's type
        values = astype(values, (lift(arr) * lift(values)).dtype)
    return concatenate([arr, values], axis)


@offer("split")
def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if isinstance(indices_or_sections, Tensor):
        raise error(
            "the parts of a split must have fixed shapes, so its indices cannot be traced; pass a tuple of ints"
        )
    return structure.split(ary, indices_or_sections, axis)


@offer("array_split")
def _array_split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if is_size(indices_or_sections):
        if (count := int(indices_or_sections)) < 1:
            raise error(f"an array is split into 1 or more parts, not {count}")
        length, longer = divmod(int(ary.shape[normalise_axis(axis, ary.ndim)]), count)
        indices_or_sections = [part * length + min(part, longer) for part in range(1, count)]
    return _split(ary, indices_or_sections, axis)


offer("vsplit")(lambda ary, indices_or_sections: _split(ary, indices_or_sections, 0))
offer("hsplit")(lambda ary, indices_or_sections: _split(ary, indices_or_sections, int(ary.ndim > 1)))
offer("dsplit")(lambda ary, indices_or_sections: _split(ary, indices_or_sections, 2))


@offer("unstack")
def _unstack(x: Tensor, *, axis: int = 0) -> tuple[Tensor, ...]:
    at = normalise_axis(axis, x.ndim)
    return tuple(along(x, at, index) for index in range(x.shape[at]))


@offer("roll")
def _roll(a: Tensor, shift: Any, axis: Any = None) -> Tensor:
    if axis is None:
        return reshape(_roll(reshape(a, -1), shift, 0), a.shape)
    shifts, axes = as_tuple(shift), as_tuple(axis)
    count = max(len(shifts), len(axes))
    if {len(shifts), len(axes)} - {1, count}:
        raise error(f"roll takes one shift for each axis, not {shift} for {axis}")
    for step, each in itertools.islice(zip(itertools.cycle(shifts), itertools.cycle(axes)), count):
        a = _rolled(a, step, normalise_axis(each, a.ndim))
    return a


def _rolled(x: Tensor, shift: Any, axis: int) -> Tensor:
    length = x.shape[axis]
    if lift(shift).dtype.kind != "i" or lift(shift).ndim:
        raise error(f"a shift is one integer, not {shift!r}")
    if not is_at_least(length, 1):
        return x
    if not isinstance(shift, int | np.integer):
        # An index that is negative wraps, so this is a line of indices, whose gradient is a gather too.
        return take(x, arange(length) - astype(shift, np.int64) % length, axis)
    shift = int(shift) if is_at_least(length, abs(int(shift))) else int(shift) % int(length)
    return concatenate([along(x, axis, slice(-shift, None)), along(x, axis, slice(None, -shift))], axis)


def _repeated(x: Tensor, axis: int, count: Any, is_tiled: bool) -> Tensor:
    """Repeats a whole axis, or each of its elements."""
    if not (is_size(count) and is_at_least(count, 0)):
        raise error(f"a number of repeats is an integer of 0 or more, not {count!r}")
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    pair = (count, length) if is_tiled else (length, count)
    copies = broadcast_to(along(x, axis if is_tiled else axis + 1, None), (*before, *pair, *after))
    return reshape(copies, (*before, length * count, *after))


@offer("tile")
def _tile(A: Any, reps: Any) -> Tensor:
    counts = as_tuple(reps)
    x = with_new_axes(as_array(A), range(len(counts) - lift(A).ndim))
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = _repeated(x, axis, count, is_tiled=True)
    return x


def _at_constant_places(pick: Any, array: Any, given: Any, axis: int | None) -> Tensor:
    """Takes the elements at the positions that one of NumPy's functions makes of all positions along the axis."""
    x = reshape(array, -1) if axis is None else lift(array)
    at = normalise_axis(axis or 0, x.ndim)
    if isinstance(given, Tensor):
        way_out = "give constants, or pick a fixed number of elements with np.take"
        raise error(f"with traced values there, np.{pick.__name__} has no fixed shape; {way_out}")
    try:
        places = pick(np.arange(int(x.shape[at])), given if isinstance(given, slice) else as_numpy(given))
    except (ValueError, IndexError, TypeError) as cause:
        raise error(f"np.{pick.__name__}: {cause}") from None
    return take(x, places, at)


@offer("repeat", note="The counts are constants.")
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Tensor:
    if not is_size(repeats):
        return _at_constant_places(np.repeat, a, repeats, axis)
    x = reshape(a, -1) if axis is None else lift(a)
    return _repeated(x, normalise_axis(axis or 0, x.ndim), repeats, is_tiled=False)


@offer("delete", note="The positions are constants.")
def _delete(arr: Any, obj: Any, axis: int | None = None) -> Tensor:
    return _at_constant_places(np.delete, arr, obj, axis)


@offer("take")
def _take(
    a: Any, indices: Any, axis: int | None = None, out: None = None, mode: str = "raise", **options: Any
) -> Tensor:
    if mode not in ("raise", "wrap", "clip"):
        raise error(f"mode is 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode != "raise" and (indices := lift(indices)).dtype.kind == "i":
        x, indices = lift(a), astype(indices, np.int64)
        length = x.size if axis is None else x.shape[normalise_axis(axis, x.ndim)]
        indices = indices % length if mode == "wrap" else indices.clip(0, length - 1)
    return take(a, indices, axis, **options)


offer("take_along_axis")(indexing.take_along_axis)
