"""Reductions across ranks: the accumulators that each rank makes of its piece, and how those are merged."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mlir import ir

from redsched.dialect.builder import Builder
from redsched.dialect.methods import EXACT, METHOD
from redsched.dialect.reductions import (
    ARGMAX,
    ARGMIN,
    M2,
    MAX,
    MAX_SUM_EXP,
    MAX_SUM_SCALED_EXP,
    MIN,
    SUM,
    Reduction,
)
from redsched.dialect.syntax import dtype_of
from redsched.dtypes import int64

_build = Builder()
_EXACTLY: dict[str, Any] = {METHOD: EXACT}
Values = list[ir.Value]


class Piece(NamedTuple):
    """One rank's part of a reduction."""

    kind: Reduction
    operands: Values
    axes: tuple[int, ...]
    # For each of those axes: its whole extent, and the indices that this rank has. Both are None if it is open.
    extents: Sequence[tuple[int | None, range | None]]

    def reduce(self, kind: Reduction, *operands: ir.Value) -> Values:
        op = _build.reduce(kind, operands[0], self.axes, *operands[1:], count=kind.results[-1]).owner
        return list(op.results)


class Merge(NamedTuple):
    accumulate: Callable[[Piece], Values]
    finish: Callable[..., Values]  # takes the piece, and each accumulator with a first axis of ranks


def _over_ranks(kind: Reduction, value: ir.Value) -> ir.Value:
    return _build.reduce(kind, value, (0,))


def _for_ranks(value: ir.Value, like: ir.Value) -> ir.Value:
    shape = _build.shape(like)
    return _build.spread(value, shape, range(1, len(shape)))


def _totals(piece: Piece) -> Values:
    return piece.reduce(piece.kind, *piece.operands)


def _totals_of_totals(piece: Piece, *totals: ir.Value) -> Values:
    return piece._replace(axes=(0,)).reduce(piece.kind, *totals)


def _running_pair(piece: Piece, peaks: ir.Value, sums: ir.Value) -> Values:
    peak = _over_ranks(MAX, peaks)
    gaps = _build.apply("arith.subf", peaks, _for_ranks(peak, peaks))
    exponents = _build.apply("arith.mulf", gaps, _for_ranks(piece.operands[1], gaps)) if piece.operands[1:] else gaps
    terms = _build.apply("arith.mulf", sums, _build.apply("math.exp", exponents, **_EXACTLY))
    # A piece that is all -inf brings nothing to the sum, though alone its own is undefined.
    return [peak, _over_ranks(SUM, _build.select(_build.compare("oeq", gaps, -math.inf), 0, terms))]


def _moments(piece: Piece) -> Values:
    x = piece.operands[0]
    is_number = _build.apply("arith.ori", _build.compare("oeq", x, x), _build.compare("une", x, x))
    count = piece.reduce(SUM, _build.convert(is_number, int64, is_signed=False))[0]
    return [*_totals(piece), _build.convert(count, dtype_of(x))]


def _merged_moments(piece: Piece, squares: ir.Value, means: ir.Value, counts: ir.Value) -> Values:
    """The means are taken from one of them, so that equal ones give exactly that mean."""
    base = _over_ranks(MAX, means)
    shifts = _build.apply("arith.mulf", _build.apply("arith.subf", means, _for_ranks(base, means)), counts)
    shift = _build.apply("arith.divf", _over_ranks(SUM, shifts), _over_ranks(SUM, counts), **_EXACTLY)
    mean = _build.apply("arith.addf", base, shift)
    gaps = _build.apply("arith.subf", means, _for_ranks(mean, means))
    between = _build.apply("arith.mulf", _build.apply("arith.mulf", gaps, gaps), counts)
    return [_over_ranks(SUM, _build.apply("arith.addf", squares, between)), mean]


def _position_of(extreme: Reduction) -> Merge:
    def accumulate(piece: Piece) -> Values:
        """Gives the extreme, and its position in the whole tensor."""
        (rest,), position, stride = _totals(piece), None, 1
        for number, (whole, own) in reversed(list(enumerate(piece.extents))):
            size = 1 if own is None else len(own)
            digit = _build.apply("arith.remsi", rest, size) if number else rest
            rest = _build.apply("arith.divsi", rest, size)
            digit = _build.apply("arith.muli", _build.apply("arith.addi", digit, own.start if own else 0), stride)
            position = digit if position is None else _build.apply("arith.addi", position, digit)
            stride *= whole or 1
        return [*piece.reduce(extreme, piece.operands[0]), position]

    def finish(piece: Piece, values: ir.Value, positions: ir.Value) -> Values:
        is_float = dtype_of(values).is_float
        is_best = _build.compare("oeq" if is_float else "eq", values, _for_ranks(_over_ranks(extreme, values), values))
        if is_float:  # NaN beats every number
            is_best = _build.apply("arith.ori", is_best, _build.compare("une", values, values))
        return [_over_ranks(MIN, _build.select(is_best, positions, 2**63 - 1))]

    return Merge(accumulate, finish)


_MERGES = {
    MAX_SUM_EXP: Merge(_totals, _running_pair),
    MAX_SUM_SCALED_EXP: Merge(_totals, _running_pair),
    M2: Merge(_moments, _merged_moments),
    ARGMAX: _position_of(MAX),
    ARGMIN: _position_of(MIN),
}


def merge_of(piece: Piece) -> Merge | None:
    """Returns how a reduction is split among ranks, or None if it cannot be."""
    if piece.kind.is_fold or piece.kind.definition:
        return Merge(_totals, _totals_of_totals)
    if piece.kind.gives_index and any(whole is None for whole, _ in piece.extents[1:]):
        return None
    return _MERGES.get(piece.kind)
