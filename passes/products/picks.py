"""Taking a few scores of each row by reductions, which see them while they are on chip."""

from __future__ import annotations

import math

from mlir import ir
from redsched.passes.canonical import axes as canonical_axes
from redsched.passes.canonical.expressions import Expression, joined
from redsched.passes.products.scores import ScoreReader
from redsched.passes.selection.keys import Keys

from redsched.dialect.ops.elementwise import ELEMENTWISE
from redsched.dialect.reductions import MAX, top_of
from redsched.dialect.shapes.extents import ONE, replaced
from redsched.dtypes import bool_, int32, int64

MOST_PICKED = 4  # of a row, each of which costs a comparison for every score
_LOW_HALF = 2**32 - 1


def picked(reader: ScoreReader, x: Expression, index: Expression, axis: int, wraps: bool) -> Expression:
    """Returns what a `red.gather` takes from floating scores."""
    width = x.builder.size(x.shape[axis], int64, index.shape)
    index = index.astype(int64)
    index = index.where(index >= 0, index + width) if wraps else index
    places = [_pick(reader, x, index.element(axis, n), axis, {}) for n in range(index.shape[axis].factor)]
    return joined(places, axis).where((index >= 0) & (index < width), math.nan)


def _pick(
    reader: ScoreReader, x: Expression, index: Expression, axis: int, known: dict[Expression, Expression]
) -> Expression:
    """A pick from `scores - max(scores)` would have to wait for the maximum. So it picks first, and subtracts then."""
    if x in known:
        return known[x]
    term, same = x.view.term, range(len(x.shape))
    if axis not in x.varying:
        known[x] = x.broadcast(same, index.shape)
    elif not reader.has_scores(x.view):
        known[x] = x.gather(
            index.where((index >= 0) & (index < x.builder.size(x.shape[axis], int64, index.shape))), axis
        )
    elif term.name in ELEMENTWISE and term.depth is None:
        parts = [_pick(reader, each, index, axis, known).view for each in x.operands(term.name)]
        known[x] = reader.expression(reader.graph.elementwise(term.name, parts, term.element, term.attributes))
    else:
        wide, least = (x.astype(x.dtype.compute), -math.inf) if x.dtype.is_float else (x.astype(int64), -(2**63))
        is_wanted = x.builder.positions(x.shape, [axis]).equals(index.broadcast(same, x.shape))
        found = wide.where(is_wanted, least).reduce(MAX, [axis]).broadcast(same, index.shape)
        known[x] = found.differs_from(0) if x.dtype is bool_ else found.astype(x.dtype)
    return known[x]


def best_few(x: Expression, count: int, axis: int, is_smallest: bool) -> tuple[Expression, Expression]:
    """Returns the values and the positions of a top-k of 32-bit elements, from one reduction.

    Each element becomes one integer, whose high half is its key. The low half is larger for an earlier position.
    """
    builder, keys = x.builder, Keys(x, is_smallest)
    numbers = (keys.values.astype(int64) << 32).apply("arith.ori", _LOW_HALF - builder.positions(x.shape, [axis]))
    elements = [ir.Type.parse(int64.mlir)] * count
    totals = canonical_axes.reduce(builder.graph, numbers.view, top_of(count), [axis], elements)
    kept = [dim for dim in range(len(x.shape)) if dim != axis]
    best = joined([Expression(builder, each.broadcast(kept, replaced(x.shape, axis, ONE))) for each in totals], axis)
    return keys.value_of((best >> 32).astype(int32)), _LOW_HALF - (best & best.like(_LOW_HALF))
