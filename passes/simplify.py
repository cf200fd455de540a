"""red-simplify"""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.canonical.counts import Ratio, ratio_of
from redsched.passes.linalg.constants import repeated_number
from redsched.passes.stage_reductions import axes_across_pieces

from redsched.dialect.builder import Builder
from redsched.dialect.exactness import centre_of, maximum_behind
from redsched.dialect.function import Function, unsettled
from redsched.dialect.methods import EXACT, METHOD
from redsched.dialect.ops.elementwise import FLOAT_PREDICATES
from redsched.dialect.reductions import M2, MAX, MAX_SUM_EXP, MAX_SUM_SCALED_EXP, MIN, SUM, reduction_of
from redsched.dialect.shapes.extents import ZERO
from redsched.dialect.syntax import attribute, children, dtype_of, producer, remove_dead, static_shape, users
from redsched.dtypes import finfo

# A shorter row always stays on chip, where a second sweep costs less than merging four accumulators would.
LONG_ROW = 16384

_EXACTLY: dict[str, Any] = {METHOD: EXACT}
_build = Builder()


@module_pass("red-simplify", needs=["red-choose-arithmetic"])
def simplify(module: ir.Operation) -> None:
    """Folds dependent reductions into their running forms.

    With m = max(x), the sum of exp(x - m) would need a second sweep and a second exchange. As the running pair
    `max_sum_exp` it needs neither. The same goes for exp((x - m) * c) and exp((x - m) / t), for any c or t that is the
    same all along a row, and where a number replaces an infinite m, as in PyTorch's logsumexp.
    Likewise a long sum of (x - mean(x))^2 becomes `m2`.

    The mean that goes with a variance is made exact where all values are equal, so that their norm is 0.
    """
    for op in unsettled(module):
        function = Function(op)
        sums = [each for each in children(op, "red.reduce") if reduction_of(each) is SUM]
        # Everything is matched first, because `function` knows only the values that are there now.
        variances = [variance for total in sums if (variance := _match_variance(function, total))]
        for variance in variances:
            moments = _fold_deviations(variance) if variance.is_long else None
            if not variance.is_exact:
                _keep_equal_values(variance, moments)
        for total in sums:
            _fold_running_pair(total)
        remove_dead(op)


def _spare_bits(x: ir.Value) -> int:
    """Returns how many low bits of the significand are 0 in every element of `x`, because it was widened."""
    widened = producer(x, "arith.extf")
    own, stored = (finfo(dtype_of(each)) for each in (x, widened.operands[0] if widened else x))
    return int(own.nmant - stored.nmant)


def _fold_running_pair(total: ir.Operation) -> None:
    """Turns the sum `total` into a running pair, if its terms are exp(x - max(x)), perhaps with a factor."""
    exponential = producer(total.operands[0], "math.exp")
    exponent = exponential and producer(exponential.operands[0])
    scaling = exponent if exponent and exponent.name in ("arith.mulf", "arith.divf") else None
    difference = producer(scaling.operands[0]) if scaling else exponent
    if difference is None or difference.name != "arith.subf":
        return
    x, centre = difference.operands[0], centre_of(difference, total)
    guard = _infinity_guard(centre) if centre and scaling is None else None
    centre = guard.operands[2] if guard else centre
    # The maximum may be that of a pair which an earlier sum has made.
    if not centre or not (maximum := maximum_behind(centre, x, total)):
        return
    with ir.InsertionPoint(scaling or maximum), total.location:
        if scaling is None:
            pair = _build.reduce(MAX_SUM_EXP, x, attribute(total, "axes"), count=2).owner.operation
        elif scale := _row_scale(scaling, total):
            pair = _build.reduce(MAX_SUM_SCALED_EXP, x, attribute(total, "axes"), scale, count=2).owner.operation
        else:
            return
    result = pair.results[1]
    if guard:  # the sum is then infinite, or 0, like the exponential of the maximum
        with ir.InsertionPoint(total), total.location:
            result = _build.select(guard.operands[0], _build.apply("math.exp", centre, **_EXACTLY), result)
    total.result.replace_all_uses_with(result)
    if _move_up(pair, maximum):
        centre.replace_all_uses_with(pair.results[0])


def _infinity_guard(centre: ir.Value) -> ir.Operation | None:
    """Returns the select that makes `centre`, if it is where(abs(m) == inf, a finite number, m)."""
    choice = producer(centre, "arith.select")
    test = choice and producer(choice.operands[0], "arith.cmpf")
    if not choice or not test or FLOAT_PREDICATES[attribute(test, "predicate")] != "oeq":
        return None
    size = producer(test.operands[0], "math.absf")
    limit, instead = repeated_number(test.operands[1]), repeated_number(choice.operands[1])
    is_guard = size and size.operands[0] == choice.operands[2] and limit == math.inf
    return choice if is_guard and instead is not None and math.isfinite(instead) else None


def _row_scale(scaling: ir.Operation, total: ir.Operation) -> ir.Value | None:
    """Returns what `scaling` multiplies each row of the reduction `total` by, if that is one number for a row."""
    broadcast, axes = producer(scaling.operands[1], "red.broadcast"), attribute(total, "axes")
    if broadcast is None or dtype_of(total.result).is_narrow:
        return None
    source = broadcast.operands[0]
    dims = [dim for dim, size in zip(attribute(broadcast, "dims"), static_shape(source)) if size != 1]
    if set(dims) & set(axes):
        return None
    if units := [dim for dim, size in enumerate(static_shape(source)) if size == 1]:
        source = _build.without_units(source, units)
    factor = _build.spread(source, _build.shape(total.result), [dim - sum(axis < dim for axis in axes) for dim in dims])
    if scaling.name == "arith.mulf":
        return factor
    # The reciprocal of a subnormal divisor overflows, and would make NaN of the maximum's own term. That of 0 must.
    largest = float(finfo(dtype_of(factor)).max)
    inverse = _build.apply("arith.divf", 1, factor, **_EXACTLY)
    limited = _build.apply("arith.maximumf", _build.apply("arith.minimumf", inverse, largest), -largest)
    return _build.select(_build.compare("oeq", factor, 0), inverse, limited)


def _move_up(op: ir.Operation, place: ir.Operation) -> bool:
    """Moves `op` and what it needs before `place`, unless it needs `place` itself. Returns whether it did."""
    ops, needed = children(place.parent), {op}
    later = ops[ops.index(place) :]
    for each in reversed(later):
        if each in needed:
            needed.update(filter(None, map(producer, each.operands)))
    if place in needed:
        return False
    for each in filter(needed.__contains__, later):
        each.move_before(place)
    return True


class _Variance(NamedTuple):
    """A mean of `x` whose deviations are squared."""

    deviation: ir.Operation  # x - mean
    total: ir.Operation  # the sum that the mean is made of
    mean: ir.Operation  # that sum itself, or its division by the count
    square: ir.Operation
    is_long: bool  # whether `m2` is quicker than a second sweep
    is_exact: bool  # whether the mean of equal values is exact as it is


def _match_variance(function: Function, total: ir.Operation) -> _Variance | None:
    """Returns the variance whose mean is sum(x * a) / b, where `total` is that sum, and a or b may be missing."""
    count, term, dtype = function.reduced_width(total), total.operands[0], dtype_of(total.result)
    if count == ZERO or not dtype.is_float:
        return None
    terms: list[tuple[ir.Value, Ratio | None]] = [(term, Ratio(1))]
    if scaled := producer(term, "arith.mulf"):
        terms.append((scaled.operands[0], ratio_of(function, scaled.operands[1])))
    if (scaled := producer(term, "arith.divf")) and (ratio := ratio_of(function, scaled.operands[1])):
        terms.append((scaled.operands[0], ratio.inverse()))
    means: list[tuple[ir.Operation, Ratio | None]] = [(total, Ratio(1))]
    means += [(op, ratio_of(function, op.operands[1])) for op in users(total.result, "arith.divf")]
    for (x, factor), (mean, divisor) in itertools.product(terms, means):
        if not (factor and divisor and factor.times(divisor.inverse()).is_one_over(count, dtype)):
            continue
        spread = [op for each in users(mean.result, "red.broadcast") for op in users(each.result, "arith.subf")]
        for deviation in (op for op in spread if op.operands[0] == x and centre_of(op, total) == mean.result):
            for square in (op for op in users(deviation.result, "arith.mulf") if op.operands[0] == op.operands[1]):
                most = function.widths(count).most
                is_last = attribute(total, "axes")[-1] == len(static_shape(x)) - 1
                is_long = most >= (LONG_ROW if is_last else LONG_ROW // 16) or bool(axes_across_pieces(function, total))
                # The sum of equal 16-bit values is exact in a wider type, up to some length.
                is_scaled_exactly = not factor.below and math.frexp(factor.number)[0] == 0.5
                is_exact = dtype.is_narrow or (is_scaled_exactly and most <= 2 ** _spare_bits(x))
                return _Variance(deviation, total, mean, square, is_long, is_exact)
    return None


def _fold_deviations(variance: _Variance) -> ir.Operation | None:
    """Turns the sum of the squared deviations into `m2` and returns that, if there is such a sum."""
    axes = attribute(variance.total, "axes")
    for squares in users(variance.square.result, "red.reduce"):
        if reduction_of(squares) is SUM and attribute(squares, "axes") == axes:
            with ir.InsertionPoint(variance.total), squares.location:
                deviations = _build.reduce(M2, variance.deviation.operands[0], axes, count=2)
            squares.result.replace_all_uses_with(deviations)
            return deviations.owner.operation
    return None


def _keep_equal_values(variance: _Variance, moments: ir.Operation | None) -> None:
    """Makes the mean of equal values be that value. A norm would blow the rounding of their sum up to the size of 1."""
    x, mean = variance.deviation.operands[0], variance.mean.result
    uses = [(use.owner.operation, use.operand_number) for use in mean.uses]
    with ir.InsertionPoint.after(variance.mean), variance.mean.location:
        if moments:  # its running mean is exact, and serves wherever both are finite: there, gap - gap is not NaN
            exact = moments.results[1]
            gap = _build.apply("arith.subf", mean, exact)
            compared = [_build.apply("arith.subf", gap, gap)] * 2
        else:
            compared = [_build.reduce(kind, x, attribute(variance.total, "axes")) for kind in (MAX, MIN)]
            exact = compared[0]
        chosen = _build.select(_build.compare("oeq", *compared), exact, mean)
    for user, number in uses:
        user.operands[number] = chosen
