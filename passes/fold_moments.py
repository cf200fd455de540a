"""red-fold-moments"""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from redsched.passes.base import module_pass
from redsched.passes.canonical import axes as canonical_axes
from redsched.passes.canonical.expressions import Expression
from redsched.passes.canonical.terms import View
from redsched.passes.products.scores import ScoreReader
from redsched.passes.simplify import LONG_ROW

from redsched.dialect.function import Function, unsettled
from redsched.dialect.methods import EXACT
from redsched.dialect.reductions import MAX_SUM_EXP, MAX_SUM_EXP_MOMENT, SUM, reduction_of
from redsched.dialect.shapes.extents import without
from redsched.dialect.syntax import attribute, children, dtype_of, users

_MOST_STEPS = 6  # of scaling or of shifting, that a term is followed through


@module_pass("red-fold-moments", needs=["red-simplify"])
def fold_moments(module: ir.Operation) -> None:
    """Finds an entropy, or the mean of x under softmax(x), in the same sweep as the logsumexp.

    A sum of exp(x - a) * (x - b), where a is a total, becomes `max_sum_exp_moment`. That saves the second sweep and
    its exponentials, and the row need not stay on chip. It is done for long rows, and for the scores of a product.
    """
    for op in unsettled(module):
        if {MAX_SUM_EXP, SUM} <= set(map(reduction_of, children(op, "red.reduce"))):
            (trial := _Folder(Function(op))).results()
            if trial.has_folded:
                _Folder(Function(op)).rewrite()
            for each in [each for each in children(op, "red.reduce") if reduction_of(each) is MAX_SUM_EXP_MOMENT]:
                _replace_pairs(each)


class _Folder(ScoreReader):
    has_folded = False

    def read(self, op: ir.Operation, operands: list[View]) -> list[View]:
        if op.name == "red.reduce" and reduction_of(op) is SUM and not dtype_of(op.result).is_narrow:
            axes, shape = attribute(op, "axes"), self.function.shape(op.result)
            is_long = self.function.widths(self.function.reduced_width(op)).most >= LONG_ROW
            is_worth = is_long or self.has_scores(operands[0])
            if is_worth and (total := _sum_by_moment(self.expression(operands[0]), axes)):
                self.has_folded, dims = True, range(len(total.shape))
                kept = without(dims, axes)
                return [total.broadcast([kept.index(dim) if dim in kept else None for dim in dims], shape).view]
        return super().read(op, operands)


def _sum_by_moment(term: Expression, axes: Sequence[int]) -> Expression | None:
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
        # The sum is normalized before it meets the peak, which in a masked row is near the end of its type's range.
        return _applied(scale * moment, steps) + _applied(peak, own_shifts) * _applied(scale * total, steps)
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


def _replace_pairs(moment: ir.Operation) -> None:
    """Lets a reduction with a moment give the maximum and the sum too, in place of a running pair of them."""
    for pair in users(moment.operands[0], "red.reduce"):
        if reduction_of(pair) is MAX_SUM_EXP and pair.attributes["axes"] == moment.attributes["axes"]:
            if pair.is_before_in_block(moment):
                moment.move_before(pair)
            for old, new in zip(pair.results, moment.results):
                old.replace_all_uses_with(new)
            pair.erase()
