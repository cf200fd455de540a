"""The ops that select elements along one axis. Each takes NaN as the largest value."""

from __future__ import annotations

import numpy as np
from mlir import ir

from redsched.dialect.diagnostics import refuse
from redsched.dialect.ops.checks import agree, check_wide, one_axis, show
from redsched.dialect.ops.record import Array, OpDefinition, Trait, as_rows, shape_of_totals
from redsched.dialect.shapes.extents import replaced, without
from redsched.dialect.shapes.inference import Inference
from redsched.dialect.syntax import attribute, dtype_of, static_shape
from redsched.dtypes import float64, int32, int64

BINS = 256  # of a `red.search`
COUNTERS_OF_A_BIN = 8  # in a block's shared memory
TOTALS_BYTES = 4 * BINS
HISTOGRAM_BYTES = 4 * (BINS * COUNTERS_OF_A_BIN + 32)  # with a counter for each lane, for the weights of no bin
MOST_SELECTED = 4096  # by a `red.topk`
MOST_STEPS = 16  # of one that takes its elements one by one, each in a sweep


def _best_first(x: Array) -> Array:
    """Returns the positions in falling order, and those of equal values in rising order."""
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], axis=-1, kind="stable")[..., ::-1]


def _verify_topk(op: ir.Operation) -> None:
    (axis, shape), result = one_axis(op), static_shape(op.result)
    if dtype_of(op.result) is not int64 or not agree(replaced(shape, axis, None), result):
        raise refuse(op, f"the result must be i64, and match the input {show(shape)} except along axis {axis}")
    most = min(MOST_SELECTED, MOST_SELECTED if shape[axis] is None else shape[axis] or 0)
    if (count := result[axis]) is None or count > most:
        raise refuse(op, f"this takes a constant number of elements, at most {most}, not {show((count,))}")


def _shape_of_topk(known: Inference, op: ir.Operation) -> None:
    (axis,) = attribute(op, "axes")
    known.unify_beside(op, axis)
    known.assumed.append(known.equalities.subtract(known.of[op.operands[0]][axis], known.of[op.result][axis]))


def _topk(op: ir.Operation, shape: tuple[int, ...], x: Array) -> Array:
    (axis,), (x,) = attribute(op, "axes"), as_rows(op, x)
    order = np.argsort(x, axis=-1, kind="stable") if "smallest" in op.attributes else _best_first(x)
    best = order[..., : shape[axis]].astype(np.int64)
    return np.moveaxis(np.sort(best) if "unsorted" in op.attributes else best, -1, axis)


def _verify_weighing(op: ir.Operation) -> None:
    """Verifies a cutoff or a search."""
    (axis, shape), (source, amount, *weights) = one_axis(op), op.operands
    kept, is_search = without(shape, [axis]), op.name == "red.search"
    if not all(agree(kept, static_shape(value)) for value in (amount, *op.results)) or shape[axis] == 0:
        raise refuse(op, f"the axis must have elements, and the amount and the results the shape {show(kept)}")
    for value in weights:
        check_wide(op, value)
        if not agree(shape, static_shape(value)):
            raise refuse(op, f"the weights must have the shape {show(shape)}")
    if is_search and any(dtype_of(value) is not int32 for value in (*op.operands, *op.results)):
        raise refuse(op, "'red.search' takes and gives only i32")
    if not is_search and (dtype_of(amount), dtype_of(op.result)) != (float64, dtype_of(source)):
        raise refuse(op, "the amount must be f64, and the result must have the input's type")


def _cutoff(x: Array, amount: Array, weights: Array | None = None) -> Array:
    order = _best_first(x)
    weights = np.ones(x.shape, np.int64) if weights is None else np.where(weights > 0, weights, 0)
    is_short = ~(np.take_along_axis(weights, order, -1).cumsum(-1) >= amount[..., None])
    place = np.minimum(is_short.sum(-1, keepdims=True), x.shape[-1] - 1)
    return np.take_along_axis(x, np.take_along_axis(order, place, -1), -1)[..., 0]


def search(bins: Array, amount: Array, weights: Array) -> list[Array]:
    rows = bins.reshape(-1, bins.shape[-1])
    totals, inside = np.zeros((len(rows), BINS + 1), np.int64), (rows >= 0) & (rows < BINS)
    np.add.at(totals, (np.nonzero(inside)[0], rows[inside]), weights.reshape(rows.shape)[inside])
    from_here_up = totals[:, ::-1].cumsum(-1)[:, ::-1]
    needed = np.maximum(1, np.minimum(amount.reshape(-1, 1), from_here_up[:, :1]))
    found = (from_here_up[:, :BINS] >= needed).sum(-1) - 1
    above = np.take_along_axis(from_here_up, found[:, None] + 1, -1)
    return [each.astype(np.int32).reshape(amount.shape) for each in (found, above)]


SELECTING_OPS = (
    OpDefinition(
        "topk",
        "The i64 positions of as many of the largest elements, or the `smallest`, as the result has along the one axis "
        "in `axes`, best first, or if `unsorted` lowest first. Of equal elements the earlier is better, and NaN is the "
        "largest.",
        {"input": "tensor"},
        {"positions": "tensor"},
        {"axes": "integers"},
        {"smallest": "flag", "unsorted": "flag"},
        verify=_verify_topk,
        shape=_shape_of_topk,
        meaning=_topk,
    ),
    OpDefinition(
        "cutoff",
        "The largest element t along the one axis in `axes` for which the `weights` of the elements from t up reach "
        "the f64 `amount`, or else the least element. Weights default to 1, and count as 0 unless they are positive.",
        {"input": "tensor", "amount": "tensor", "weights": "optional tensor"},
        {"result": "tensor"},
        {"axes": "integers"},
        derivative=lambda op, g: [op.at_result(g)],
        verify=_verify_weighing,
        shape=shape_of_totals,
        meaning=lambda op, shape, *operands: _cutoff(*as_rows(op, *operands)),
        traits=Trait.PICKS,
    ),
    OpDefinition(
        "search",
        "Adds the `weights` into 256 `bins`, along the one axis in `axes`; others are ignored. Gives the highest bin "
        "from which on they reach `amount`, or their total if that is less, and the weight above it. With no weight "
        "the bin is -1. All are i32, and no sum may overflow.",
        {"bins": "tensor", "amount": "tensor", "weights": "tensor"},
        {"bin": "tensor", "above": "tensor"},
        {"axes": "integers"},
        verify=_verify_weighing,
        shape=shape_of_totals,
        meaning=lambda op, shape, *operands: search(*as_rows(op, *operands)),
    ),
)
