"""An entropy of scores in the same sweep as their logsumexp."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from redsched.passes.canonical import axes as canonical_axes
from redsched.passes.canonical.expressions import Expression

from redsched.dialect.methods import EXACT
from redsched.dialect.reductions import MAX_SUM_EXP, MAX_SUM_EXP_MOMENT, reduction_of
from redsched.dialect.syntax import users

_MOST_STEPS = 6  # of scaling or of shifting, that a term is followed through


def sum_by_moment(term: Expression, axes: Sequence[int]) -> Expression | None:
    """Returns the sum of exp(x - a) * (x - b) along some axes, repeated to its shape, if the term has that form.

    With m = max(x), it is exp(m - a) * (sum(exp(x - m) * (x - m)) + (m - b) * sum(exp(x - m))). Any factors and
    divisors that are the same all along the axes stay outside.
    """
    steps: list[tuple[str, Expression]] = []
    factors = _factors(term, axes, steps)
    for power, plain in (factors, factors[::-1]) if len(factors) == 2 else ():
        exponent = power.operands("math.exp")
        x, shifts = _unshifted(exponent[0], axes) if exponent else (None, [])
        other, own_shifts = _unshifted(plain, axes)
        if x != other or not any(each.view.term.depth is None for _, each in shifts):  # no total is waited for
            continue
        builder, kept = term.builder, [dim for dim in range(len(term.shape)) if dim not in axes]
        totals = canonical_axes.reduce(
            builder.graph, other.view, MAX_SUM_EXP_MOMENT, axes, [other.view.term.element] * 3
        )
        peak, total, moment = (Expression(builder, each.broadcast(kept, term.shape)) for each in totals)
        scale = Expression(builder, builder.algebra.apply("math.exp", _applied(peak, shifts).view, method=EXACT))
        return _applied(scale * (moment + _applied(peak, own_shifts) * total), steps)
    return None


def _factors(x: Expression, axes: Sequence[int], steps: list[tuple[str, Expression]]) -> list[Expression]:
    """Returns the factors of x that change along the axes, and adds the others to `steps`."""
    if x.varying.isdisjoint(axes):
        steps.append(("arith.mulf", x))
        return []
    if len(steps) >= _MOST_STEPS:
        return [x]
    if negated := x.operands("arith.negf"):
        steps.append(("arith.mulf", x.like(-1)))
        return _factors(negated[0], axes, steps)
    if (quotient := x.operands("arith.divf")) and quotient[1].varying.isdisjoint(axes):
        steps.append(("arith.divf", quotient[1]))
        return _factors(quotient[0], axes, steps)
    parts = x.operands("arith.mulf")
    return [each for part in parts for each in _factors(part, axes, steps)] if len(set(parts)) == 2 else [x]


def _unshifted(x: Expression, axes: Sequence[int]) -> tuple[Expression, list[tuple[str, Expression]]]:
    """Returns what x is without the totals that are added to it or taken from it, and those steps in their order."""
    shifts: list[tuple[str, Expression]] = []
    while (name := x.view.term.name) in ("arith.addf", "arith.subf") and len(shifts) < _MOST_STEPS:
        rest, shift = x.operands(name)
        if x.view.term.depth is not None or not shift.varying.isdisjoint(axes):
            break
        x, shifts = rest, [(name, shift), *shifts]
    return x, shifts


def _applied(x: Expression, steps: Sequence[tuple[str, Expression]]) -> Expression:
    for name, operand in steps:
        method = EXACT if name == "arith.divf" else None
        x = Expression(x.builder, x.builder.algebra.apply(name, x.view, operand.view, method=method))
    return x


def replace_pairs(moment: ir.Operation) -> None:
    """Lets a reduction with a moment give the maximum and the sum too, in place of a running pair of them."""
    for pair in users(moment.operands[0], "red.reduce"):
        if reduction_of(pair) is MAX_SUM_EXP and pair.attributes["axes"] == moment.attributes["axes"]:
            if pair.is_before_in_block(moment):
                moment.move_before(pair)
            for old, new in zip(pair.results, moment.results):
                old.replace_all_uses_with(new)
            pair.erase()
