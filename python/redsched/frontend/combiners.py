"""`rs.reduce` and `rs.scan`: reductions and scans of tuples, with the user's own way to combine two."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from redsched.dialect.ops.elementwise import ELEMENTWISE
from redsched.dialect.reductions import CUSTOM
from redsched.dialect.reductions.programs import TYPES
from redsched.dialect.shapes.extents import ZERO, product, without
from redsched.dialect.syntax import FLAG
from redsched.dtypes import DType, bool_, float64, int32, int64, uint64
from redsched.errors import TraceError
from redsched.frontend.elementwise import where
from redsched.frontend.emit import TracedFunction
from redsched.frontend.indexing import broadcast_to
from redsched.frontend.promotion import astype, common_shape, convert, lift, stretch, view, with_unit_axes
from redsched.frontend.reductions import Axis, membership, normalise_axes, reduced_count
from redsched.frontend.scans import one_axis, restart_flags, with_type
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import Record, Shape, Trace, current, error

Combine = Callable[[tuple[Any, ...], tuple[Any, ...]], Sequence[Any]]
_MOST_ENTRIES = 16


def reduce(
    combine: Combine,
    values: Sequence[Any],
    identity: Sequence[Any],
    axis: Axis = -1,
    keepdims: bool = False,
    *,
    by: Any = None,
) -> tuple[Tensor, ...]:
    """Returns the tuple that is left when `combine(a, b)` has made one of all tuples of `values` along `axis`.

    `combine` must be associative and commutative, and `identity` is the tuple of numbers that changes no other.
    """
    tuples = _Tuples(combine, values, identity)
    first = tuples.values[0]
    if by is not None:
        members = membership(by, first, axis)
        totals = tuples.entries(members.record(tuples.operands, **tuples.attributes))
        return tuple(map(members.spread, totals, identity)) if keepdims else tuple(totals)
    axes = normalise_axes(first, axis)
    reduced_count(first, axes)
    if product(first.extents[dim] for dim in axes) == ZERO:
        sizes = without(first.shape, axes)
        results = [broadcast_to(astype(number, each.dtype), sizes) for number, each in zip(identity, tuples.values)]
    else:
        results = tuples.record("red.reduce", without(first.extents, axes), axes=axes) if axes else tuples.values
    return tuple(Tensor(with_unit_axes(each.record, axes), each.dtype) if keepdims else each for each in results)


def scan(
    combine: Combine,
    values: Sequence[Any],
    identity: Sequence[Any],
    axis: int = -1,
    reverse: bool = False,
    *,
    by: Any = None,
) -> tuple[Tensor, ...]:
    """Returns the inclusive scan of the tuples of `values` along `axis`. `combine` must be associative.

    It is called as `combine(earlier, later)`, where with `reverse` the earlier lies nearer the end.
    """
    tuples = _Tuples(combine, values, identity)
    first = tuples.values[0]
    if by is not None:
        members, operands = membership(by, first, axis, is_scanned=True), tuples.operands
        operands.insert(0, restart_flags(members, reverse, operands[0]))
        attrs = tuples.attributes | {"axes": (members.axis,), "reverse": FLAG if reverse else None, "restarts": FLAG}
        totals = tuples.entries(
            first.trace.record("red.scan", operands, first.extents, operands[0].element, **attrs), 1
        )
        return tuple(where(members.is_member, each, astype(empty, each.dtype)) for each, empty in zip(totals, identity))
    axes = (one_axis(first, axis),)
    return tuple(tuples.record("red.scan", first.extents, axes=axes, reverse=FLAG if reverse else None))


class _Tuples:
    """The arguments of `reduce` or `scan`. The op takes one type, so mixed entries are packed into 64 bits each."""

    def __init__(self, combine: Combine, values: Sequence[Any], identity: Sequence[Any]) -> None:
        are_tuples = isinstance(values, tuple | list) and isinstance(identity, tuple | list)
        if not are_tuples or not 0 < len(values) == len(identity):
            raise error("values and identity must be tuples of one length; for one array, write (x,) and (0.0,)")
        if len(values) > _MOST_ENTRIES or not all(isinstance(each, numbers.Real | np.bool_) for each in identity):
            raise error(f"identity must hold at most {_MOST_ENTRIES} constant numbers, not {identity!r}")
        given = [lift(each) for each in values]
        if any(each.dtype is uint64 for each in given):
            raise error("combine does not take uint64; pass x.view(rs.int64), or convert with astype")
        widest = max(given, key=lambda each: each.ndim)
        shape = Tensor(stretch(widest.record, common_shape([each.extents for each in given])), widest.dtype).shape
        self.values = [broadcast_to(each, shape) for each in given]
        self._combine, self._identity = combine, identity
        self._types = [each.dtype if each.dtype is bool_ else each.dtype.compute for each in self.values]
        wide = {int32 if each is bool_ else each for each in self._types}
        self._carrier = wide.pop() if len(wide) == 1 else float64 if any(each.is_float for each in wide) else int64

    def _packed(self, value: Any, dtype: DType) -> Record:
        value = astype(value, dtype)
        is_in_bits = self._carrier.is_float and not dtype.is_float
        return view(astype(value, int64), float64).record if is_in_bits else convert(value.record, self._carrier)

    def _unpacked(self, record: Record, dtype: DType) -> Tensor:
        value = Tensor(record, self._carrier)
        return astype(view(value, int64) if self._carrier.is_float and not dtype.is_float else value, dtype)

    @property
    def operands(self) -> list[Record]:
        return [stretch(self._packed(each, dtype), each.extents) for each, dtype in zip(self.values, self._types)]

    @property
    def attributes(self) -> dict[str, Any]:
        count = len(self.values)
        combine = self._traced(2 * count, lambda entries: self._combine(entries[:count], entries[count:]))
        return {"kind": CUSTOM, "combine": combine, "identity": self._traced(0, lambda entries: self._identity)}

    def record(self, name: str, shape: Shape, **attrs: Any) -> list[Tensor]:
        return self.entries(current().record(name, self.operands, shape, self._carrier, **self.attributes, **attrs))

    def entries(self, op: Record, first: int = 0) -> list[Tensor]:
        """Returns the results of an op from number `first` on, in the types of the values."""
        places = range(first, first + len(self.values))
        entries = [current().record("entry", [op], op.shape, self._carrier, number=number) for number in places]
        results = map(self._unpacked, entries, self._types)
        return [with_type(result.record, value.dtype) for result, value in zip(results, self.values)]

    def _traced(self, count: int, body: Callable[[tuple[Tensor, ...]], Any]) -> TracedFunction:
        """Traces `body` on `count` scalar arguments."""
        trace = Trace(pins_widths=False)
        trace.no_outsiders = "combine can use only its two tuples and constants; make anything else one of the values"
        with trace.recording():
            arguments = [trace.record("argument", [], None, self._carrier) for _ in range(count)]
            returned = body(tuple(map(self._unpacked, arguments, self._types * 2)))
            if not isinstance(returned, tuple | list) or len(returned) != len(self._types):
                raise error(f"combine must return a tuple of {len(self._types)}, not {returned!r}")
            results = list(map(self._packed, returned, self._types))
        for each in trace.records[count:]:
            is_plain = each.shape is None and (each.name in ELEMENTWISE or each.name == "arith.constant")
            if not is_plain or each.element.mlir not in TYPES:
                cause = "combine takes single numbers, and can only do arithmetic on them in 32 or 64 bits"
                raise TraceError(f"{each.place[0]}:{each.place[1]}: {cause}")
        return TracedFunction(trace, arguments, results)
