"""`topk` and `cutoff`. Both take NaN as the largest value."""

from __future__ import annotations

import numbers
from typing import Any

from redsched.dialect.ops.selection import MOST_SELECTED, MOST_STEPS
from redsched.dialect.shapes.extents import ONE, ZERO, Extent, replaced, without
from redsched.dialect.syntax import FLAG
from redsched.dtypes import float64, int64
from redsched.frontend.indexing import broadcast_to, reshape
from redsched.frontend.promotion import astype, lift, stretch, with_unit_axes
from redsched.frontend.scans import one_axis, widened, with_type
from redsched.frontend.size import Size
from redsched.frontend.tensor import Tensor
from redsched.frontend.trace import error


def topk(x: Any, k: int, axis: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    """Returns the k largest elements along `axis`, or the smallest, and their int64 positions, best first.

    Of equal elements the earlier comes first. k is compiled in, and is at most 4096. Without `sorted`, the same
    elements come in any order, which is faster for a large k.
    """
    x = lift(x)
    at, trace, k = one_axis(x, axis), x.trace, k.number() if isinstance(k, Size) else k
    if not isinstance(k, numbers.Integral) or not 0 <= (k := int(k)) <= MOST_SELECTED:
        way_out = "for a larger k, or one that varies, keep what is at least rs.cutoff(x, k)"
        raise error(f"topk takes a constant k from 0 to {MOST_SELECTED}, not {k!r}; {way_out}")
    if not trace.assume(trace.subtract(x.extents[at], Extent(k))):
        raise error(f"topk cannot take {k} elements from an axis of {trace.example(x.extents[at])}")
    source, shape = widened(x), replaced(x.extents, at, Extent(k))
    flags = {"smallest": None if largest else FLAG, "unsorted": None if sorted or k <= MOST_STEPS else FLAG}
    positions = trace.record("red.topk", [source], shape, int64, axes=(at,), **flags)
    values = trace.record("red.gather", [source, positions], shape, source.element, axis=at)
    return with_type(values, x.dtype), Tensor(positions, int64)


def cutoff(x: Any, amount: Any, weights: Any = None, axis: int = -1, keepdims: bool = False) -> Tensor:
    """Returns the largest t in x for which the weights of the elements >= t reach `amount`, else the least element.

    Weights default to 1, which gives the k-th largest element. `weights=x` gives top-p's threshold. A weight that is
    not positive counts as 0. `amount` is a number, or has one for each line along `axis`, with or without that axis.
    """
    x, amount = lift(x), astype(amount, float64)
    at, trace = one_axis(x, axis), x.trace
    if x.extents[at] == ZERO:
        raise error("cutoff over an empty axis has no value")
    if amount.ndim == x.ndim:
        if amount.extents[at] != ONE:
            raise error(f"cutoff takes one amount for each line along axis {at}, not {trace.show(amount.extents)}")
        amount = reshape(amount, without(amount.shape, [at]))
    amount = broadcast_to(amount, without(x.shape, [at]))
    operands = [widened(x), stretch(amount.record, amount.extents)]
    if weights is not None:
        operands.append(widened(broadcast_to(weights, x.shape)))
    record = trace.record("red.cutoff", operands, amount.extents, operands[0].element, axes=(at,))
    return with_type(with_unit_axes(record, [at]) if keepdims else record, x.dtype)
