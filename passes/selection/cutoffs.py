"""The largest key from which on the weights reach an amount. All values here have the shape of the input."""

from __future__ import annotations

from typing import NamedTuple

from redsched.passes.canonical.expressions import Expression
from redsched.passes.selection.keys import Keys

from redsched.dialect.reductions import MAX, MIN, SUM
from redsched.dialect.selection import BINS
from redsched.dtypes import float32, float64, int32, int64

_SEARCHED_BITS, _SUMMED_BITS = BINS.bit_length() - 1, 2  # that one sweep settles
_TOTAL_BITS = 30  # of the sum of a histogram's weights. Their roundings have the rest of an int32.


class Line(NamedTuple):
    """The axis that is selected along."""

    axis: int
    longest: int
    is_searched: bool  # whether histograms serve it


def cutoff(
    x: Expression, amount: Expression, weights: Expression | None, line: Line, is_reversed: bool = False
) -> Expression:
    """`amount` is a float64. With `is_reversed`, the elements are taken from the least up."""
    keys = Keys(x, is_reversed)
    return keys.value_of(cutoff_key(keys, amount, weights, line))


def cutoff_key(keys: Keys, amount: Expression, weights: Expression | None, line: Line) -> Expression:
    amount = amount.where(amount.equals(amount), float("inf"))
    if weights is None:
        amount = _between(amount, 1, _width(amount, line))
    elif weights.like(0).view not in [each.view for each in weights.operands("arith.maxsi")]:
        weights = weights.apply("arith.maxnumf" if weights.dtype.is_float else "arith.maxsi", weights.like(0))
    if line.is_searched and line.longest < 2**_TOTAL_BITS and (weights is None or weights.dtype is not float64):
        ones = amount.builder.number(1, int32, amount.shape)
        amount, weights = (amount, ones) if weights is None else _in_fixed_point(amount, weights, line)
        return _by_histograms(keys, _rounded_up(amount, 2.0**31 - 1).astype(int32), weights, line)
    found = _by_sums(keys, amount, weights, line)
    if weights is None:
        return found
    # An amount that is never reached has left the least key that there could be, and one of 0 the greatest.
    least, greatest = (keys.values.reduce(kind, [line.axis]) for kind in (MIN, MAX))
    return found.apply("arith.maxsi", least).apply("arith.minsi", greatest)


def _width(like: Expression, line: Line) -> Expression:
    return like.builder.size(like.shape[line.axis], float64, like.shape)


def _between(amount: Expression, least: float, most: Expression | float) -> Expression:
    return amount.apply("arith.minimumf", amount.like(most)).apply("arith.maximumf", amount.like(least))


def _by_sums(keys: Keys, amount: Expression, weights: Expression | None, line: Line) -> Expression:
    if weights is None:
        weights = amount.builder.number(1, int32 if line.longest < 2**31 else int64, amount.shape)
    elif not weights.dtype.is_float:
        weights = weights.astype(int64)
    needed = amount.astype(weights.dtype) if weights.dtype.is_float else _rounded_up(amount, 2.0**62)
    found = keys.values.like(-(2 ** (keys.bits - 1)))
    for high in range(keys.bits, 0, -_SUMMED_BITS):
        low, start = max(0, high - _SUMMED_BITS), found
        for digit in range(1, 2 ** (high - low)):
            trial = start + _wrapped(digit << low, start)
            total = weights.where(keys.values >= trial).reduce(SUM, [line.axis])
            found = trial.where(total.astype(needed.dtype) >= needed, found)
    return found


def _wrapped(number: int, like: Expression) -> int:
    half = 2 ** (8 * like.dtype.itemsize - 1)
    return (number + half) % (2 * half) - half


def _rounded_up(amount: Expression, most: float) -> Expression:
    """Returns a float64 as an int64, between -1 and `most`."""
    return _between(amount, -1, most).apply("math.ceil").cast("arith.fptosi", int64)


def _in_fixed_point(amount: Expression, weights: Expression, line: Line) -> tuple[Expression, Expression]:
    """Scales the amount and the weights by a power of two, so that the sum of the weights nearly fills an int32.

    An amount of 0, or one above the total, asks for the greatest or the least element. All weights are then 1.
    """
    if weights.dtype.is_float:  # no weight needs to be above the amount, and the others then keep more bits
        weights = weights.apply("arith.minnumf", _between(amount, 0, 2.0**96).astype(float32) * (1 + 2.0**-20))
        total = weights.reduce(SUM, [line.axis]).astype(float64)
    else:
        total = weights.astype(int64).reduce(SUM, [line.axis]).cast("arith.sitofp", float64)
    is_weighed = (amount > 0) & (amount <= total)
    # The power of two that the total lies below, from the exponent's bits. That of a scale must suit a float32.
    shift = (total.cast("red.bitcast", int64) >> 52) - (1022 + _TOTAL_BITS)
    shift = shift.apply("arith.maxsi", shift.like(-126 if weights.dtype.is_float else 0))
    scale = ((1023 - shift) << 52).cast("red.bitcast", float64)
    if weights.dtype.is_float:
        weights = weights * scale.astype(float32).where(is_weighed) + weights.like(0.5).where(is_weighed, 1)
        weights = weights.cast("arith.fptosi", int32)
    else:
        sign = 8 * weights.dtype.itemsize - 1  # with that bit set, and shifted down to the lowest, each is 1
        shift = shift.astype(weights.dtype)
        half = ((weights.like(1) << shift) >> 1).where(is_weighed, -(2**sign))
        weights = (weights + half).apply("arith.shrui", shift.where(is_weighed, sign)).astype(int32)
    return (amount * scale).where(is_weighed, _width(amount, line).where(amount > 0, 1)), weights


def _by_histograms(keys: Keys, amount: Expression, weights: Expression, line: Line) -> Expression:
    """Each search takes the elements whose keys begin with the bits that have been found, by their next eight."""
    shifts = range((keys.bits - 1) // _SEARCHED_BITS * _SEARCHED_BITS, -1, -_SEARCHED_BITS)
    first = keys.values.like(-(2 ** (keys.bits - shifts[0] - 1)))  # the leading bits of the keys in bin 0
    for shift in shifts:
        is_narrowed = shift < shifts[0]
        bins = keys.differences(first << shift) >> shift if is_narrowed else (keys.values >> shift) - first
        if bins.dtype is int64:
            bins = bins.where((bins >= 0) & (bins < BINS), -1).astype(int32)
        if is_narrowed:
            bins = bins.where(keys.may_lie_between(first << shift, ((first + BINS) << shift) - 1), -1)
        found, above = bins.search(amount, weights, line.axis)
        amount, known = amount - above, first + found.astype(first.dtype)
        first = known << _SEARCHED_BITS
    return known
