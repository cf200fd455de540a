"""Finding a cutoff: the largest key for which the weights of all keys at least that large add up to an amount.

All values here are repeated to the shape of the input.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from redsched.passes.canonical.expressions import Expression
from redsched.passes.selection.keys import Keys

from redsched.dialect.ops.selection import BINS
from redsched.dialect.reductions import MAX, MIN, SUM
from redsched.dtypes import float32, float64, int32, int64

SEARCHED_FROM = 1024  # a shorter row has fewer elements than a block has threads and counters for
_SEARCHED_BITS, _SUMMED_BITS = BINS.bit_length() - 1, 2  # that one sweep settles
_FINER_BITS = 4  # that the first search settles besides, near the greatest key
_TOTAL_BITS = 30  # of the sum of a histogram's weights. Their roundings have the rest of an int32.


class Line(NamedTuple):
    """The axis along which elements are selected, and the most elements that it can have."""

    axis: int
    longest: int
    is_searched: bool  # whether histograms are used, rather than masked sums


def cutoff(
    x: Expression, amount: Expression, weights: Expression | None, line: Line, is_reversed: bool = False
) -> Expression:
    """`amount` is a float64. With `is_reversed`, the elements are taken from the least up."""
    keys = Keys(x, is_reversed)
    return keys.value_of(cutoff_key(keys, amount, weights, line))


def cutoff_key(keys: Keys, amount: Expression, weights: Expression | None, line: Line) -> Expression:
    amount = amount.where(amount.equals(amount), float("inf"))
    counted = _condition_for_any(weights) if weights else None
    if weights is None:
        amount = _between(amount, 1, _width(amount, line))
    elif weights.dtype.is_float or not _is_never_negative(weights):
        weights = weights.apply("arith.maxnumf" if weights.dtype.is_float else "arith.maxsi", weights.like(0))
    if weights is not None and weights.dtype is float32:
        amount, weights = _scaled_to_one(amount, weights)
    if line.is_searched and line.longest < 2**_TOTAL_BITS and (weights is None or weights.dtype is not float64):
        if weights is None:
            weights = amount.builder.number(1, int32, amount.shape)
        else:
            amount, weights, is_weighed = _in_fixed_point(amount, weights, line)
            counted = counted and counted | ~is_weighed
        return _by_histograms(keys, _rounded_up(amount, 2.0**31 - 1).astype(int32), weights, counted, line)
    found = _by_sums(keys, amount, weights, line)
    if weights is None:
        return found
    # An amount that is never reached has left the least key that there could be, and one of 0 the greatest.
    least, greatest = (keys.values.reduce(kind, [line.axis]) for kind in (MIN, MAX))
    return found.apply("arith.maxsi", least).apply("arith.minsi", greatest)


def _condition_for_any(weights: Expression) -> Expression | None:
    """Returns c, if the weights are where(c, w, 0). A histogram skips the tiles in which it fails."""
    choice = weights.operands("arith.select")
    return choice[0] if choice and choice[2].view.number == 0 else None


def _scaled_to_one(amount: Expression, weights: Expression) -> tuple[Expression, Expression]:
    """Scales both by the power of two that brings the amount nearest 1. Sums that matter then stay within a float32."""
    scale = _scale_below(_between(amount, 2.0**-127, 2.0**126), 1)[0]
    return amount * scale, weights * scale.astype(float32)


def _scale_below(x: Expression, bits: int, least: int | None = None) -> tuple[Expression, Expression]:
    """Returns 2^-n and n, where n is the least integer from `least` up for which the float64 x * 2^-n < 2^bits."""
    shift = (x.cast("red.bitcast", int64) >> 52) - (1022 + bits)
    shift = shift if least is None else shift.apply("arith.maxsi", shift.like(least))
    return ((1023 - shift) << 52).cast("red.bitcast", float64), shift


def _is_never_negative(x: Expression, depth: int = 6) -> bool:
    """Whether the ops that make x show it to be 0 or more. Of the casts, only that from f32 to i32 makes 0 of NaN."""
    name, number = x.view.term.name, x.view.number
    if number is not None or not depth or name in ("math.exp", "math.exp2"):
        return name in ("math.exp", "math.exp2") if number is None else number >= 0
    is_narrow_cast = name == "arith.fptosi" and (x.operands(name)[0].dtype, x.dtype) == (float32, int32)
    if not is_narrow_cast and name not in ("arith.maxsi", "arith.select", "arith.addf", "arith.mulf"):
        return False
    signs = (_is_never_negative(each, depth - 1) for each in x.operands(name)[-2:])  # not a select's condition
    return any(signs) if name == "arith.maxsi" else all(signs)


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
    return _between(amount, -1, most).apply("math.ceil").astype(int64)


def _in_fixed_point(amount: Expression, weights: Expression, line: Line) -> tuple[Expression, Expression, Expression]:
    """Scales the amount and the weights by a power of two, so that the sum of the weights nearly fills an int32.

    An amount of 0, or one above the total, asks for the greatest or the least element. All weights are then 1, and
    the third result, which says whether the weights count, is false.
    """
    if weights.dtype.is_float:  # no weight needs to be above the amount, and the others then keep more bits
        weights = weights.apply("arith.minnumf", _between(amount, 0, 2.0**96).astype(float32) * (1 + 2.0**-20))
        total = weights.reduce(SUM, [line.axis]).astype(float64)
    else:
        total = weights.astype(int64).reduce(SUM, [line.axis]).astype(float64)
    is_weighed = (amount > 0) & (amount <= total)
    scale, shift = _scale_below(total, _TOTAL_BITS, -126 if weights.dtype.is_float else 0)  # a float32 must hold it
    if weights.dtype.is_float:
        weights = weights * scale.astype(float32).where(is_weighed) + weights.like(0.5).where(is_weighed, 1)
        weights = weights.astype(int32)
    else:
        sign = 8 * weights.dtype.itemsize - 1  # with that bit set, and shifted down to the lowest, each is 1
        shift = shift.astype(weights.dtype)
        # Masking the shift with `sign` changes nothing, but shows LLVM that it is in range.
        half = ((weights.like(1) << shift) >> 1).where(is_weighed, -(2**sign))
        distance = shift.where(is_weighed, sign) & weights.like(sign)
        weights = (weights + half).apply("arith.shrui", distance).astype(int32)
    return (amount * scale).where(is_weighed, _width(amount, line).where(amount > 0, 1)), weights, is_weighed


def _by_histograms(
    keys: Keys, amount: Expression, weights: Expression, counted: Expression | None, line: Line
) -> Expression:
    """Each search takes the elements whose keys begin with the bits that have been found, by their next eight."""
    top, *shifts = range((keys.bits - 1) // _SEARCHED_BITS * _SEARCHED_BITS, -1, -_SEARCHED_BITS)
    start, count, amount = _first_search(keys, amount, weights, counted, line, top)
    for shift in shifts:
        bins = keys.differences(start) >> shift
        if bins.dtype is int64:
            bins = bins.where((bins >= 0) & (bins < count), -1).astype(int32)
        elif count.view.number != BINS:
            bins = bins.where(bins < count, -1)
        bins = bins.where(keys.may_lie_between(start, start + ((count << shift) - 1)), -1)
        found, above = bins.search(amount, weights, line.axis)
        start, count, amount = start + (found.astype(start.dtype) << shift), start.like(BINS), amount - above
    return start


def _first_search(
    keys: Keys, amount: Expression, weights: Expression, counted: Expression | None, line: Line, shift: int
) -> tuple[Expression, Expression, Expression]:
    """Returns the first key of the bin that is found, how many bins of the next search it spans, and the amount left.

    A float's leading bits are its sign and its exponent, so the few bins that are used are crowded. The two highest
    are therefore cut finer, into the empty bins above them. Later searches can then skip nearly all of the row.
    """

    def search(bins: Expression) -> Sequence[Expression]:
        bins = bins.astype(int32)
        return (bins.where(counted, -1) if counted else bins).search(amount, weights, line.axis)

    lowest = -(2 ** (keys.bits - shift - 1))  # the leading bits of the keys in bin 0
    bins, greatest = (keys.values >> shift) - lowest, keys.greatest(line.axis) if shift else None
    if greatest is None:
        found, above = search(bins)
        return (found.astype(bins.dtype) + lowest) << shift, bins.like(BINS), amount - above
    edge = (greatest >> shift) - 1  # the leading bits from which on the bins are fine
    edge = edge.where(edge <= BINS + lowest - (2 << _FINER_BITS), -lowest)
    offset = edge - lowest - (edge << _FINER_BITS)
    bins = bins.apply("arith.maxsi", (keys.values >> (shift - _FINER_BITS)) + offset)
    found, above = search(bins)
    found = found.astype(bins.dtype)
    is_fine = found + lowest >= edge
    start = ((found - offset) << (shift - _FINER_BITS)).where(is_fine, (found + lowest) << shift)
    return start, bins.like(BINS >> _FINER_BITS).where(is_fine, BINS), amount - above
