"""What the ops that select elements mean in NumPy. Each works along the last axis, and takes NaN as the largest."""

from __future__ import annotations

from typing import Any

import numpy as np

Array = Any

BINS = 256  # of a `red.search`
COUNTERS_OF_A_BIN = 8  # in a block's shared memory
TOTALS_BYTES = 4 * BINS
HISTOGRAM_BYTES = 4 * (BINS * COUNTERS_OF_A_BIN + 32)  # with a counter for each lane, for the weights of no bin
MOST_SELECTED = 1024  # by a `red.topk`


def _best_first(x: Array) -> Array:
    """Returns the positions in falling order, and those of equal values in rising order."""
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], axis=-1, kind="stable")[..., ::-1]


def topk(x: Array, count: int, is_smallest: bool) -> Array:
    return (np.argsort(x, axis=-1, kind="stable") if is_smallest else _best_first(x))[..., :count].astype(np.int64)


def cutoff(x: Array, amount: Array, weights: Array | None = None) -> Array:
    order = _best_first(x)
    weights = np.ones(x.shape, np.int64) if weights is None else np.where(weights > 0, weights, 0)
    is_short = ~(np.take_along_axis(weights, order, -1).cumsum(-1) >= amount[..., None])
    place = np.minimum(is_short.sum(-1, keepdims=True), x.shape[-1] - 1)
    return np.take_along_axis(x, np.take_along_axis(order, place, -1), -1)[..., 0]


def search(bins: Array, amount: Array, weights: Array) -> tuple[Array, Array]:
    rows = bins.reshape(-1, bins.shape[-1])
    totals, inside = np.zeros((len(rows), BINS + 1), np.int64), (rows >= 0) & (rows < BINS)
    np.add.at(totals, (np.nonzero(inside)[0], rows[inside]), weights.reshape(rows.shape)[inside])
    from_here_up = totals[:, ::-1].cumsum(-1)[:, ::-1]
    needed = np.maximum(1, np.minimum(amount.reshape(-1, 1), from_here_up[:, :1]))
    found = (from_here_up[:, :BINS] >= needed).sum(-1) - 1
    above = np.take_along_axis(from_here_up, found[:, None] + 1, -1)
    return found.astype(np.int32).reshape(amount.shape), above.astype(np.int32).reshape(amount.shape)
