"""The canonical forms of elementwise maths. Only those of means change a result, and by no more than a rounding."""

from __future__ import annotations

import math
from collections.abc import Callable

from mlir import ir
from redsched.passes.canonical.counts import Ratio, ratio_of
from redsched.passes.canonical.extents import Extents
from redsched.passes.canonical.terms import COMMUTATIVE, TermGraph, View

from redsched.dialect.function import Function
from redsched.dialect.methods import METHOD
from redsched.dialect.ops.elementwise import COMPARISONS
from redsched.dialect.reductions import SUM
from redsched.dialect.shapes.extents import Extent, product

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_MAX_SCALINGS = 4  # how many factors and signs in a row the rules look through


class Algebra:
    """Builds the elementwise ops of `function` in `graph`, each in its canonical form."""

    def __init__(self, graph: TermGraph, function: Function, extents: Extents) -> None:
        self._graph, self._function, self._extents = graph, function, extents
        self._rules: dict[str, Callable[..., View | None]] = {
            "arith.negf": self._negation,
            "arith.addf": self._addition,
            "arith.subf": self._subtraction,
            "arith.mulf": self._multiplication,
            "arith.divf": self._division,
            "math.powf": self._power,
            "math.exp": self._exponential,
        }

    def apply(
        self,
        name: str,
        *operands: View,
        element: ir.Type | None = None,
        predicate: int | None = None,
        method: str | None = None,
    ) -> View:
        """Returns the op `name` of `operands`. Casts and comparisons need `element`, the type of the result."""
        if (name in COMMUTATIVE or name in COMPARISONS) and _goes_first(operands[1], operands[0]):
            operands = operands[::-1]
            if predicate is not None:
                word = COMPARISONS[name][predicate]
                predicate = COMPARISONS[name].index(word[:-2] + _MIRRORED.get(word[-2:], word[-2:]))
        if name in self._rules and (result := self._rules[name](*operands)) is not None:
            return result
        attributes = tuple(item for item in (("predicate", predicate), (METHOD, method)) if item[1] is not None)
        return self._graph.elementwise(name, operands, element, attributes)

    def summand(self, term: View, count: Extent) -> View:
        """Returns the term of a sum of `count` elements, with x / count as x * (1 / count).

        The division cannot move out of the sum, which might then overflow.
        """
        x, ratio = self.unscaled(term)
        if x == term or not ratio.is_one_over(count, term.term.dtype):
            return term
        element = term.term.element
        share = self.apply("arith.divf", self._graph.constant(1, element), self._extents.count(count, element))
        return self.apply("arith.mulf", x, share.broadcast((), x.shape))

    def _like(self, number: float, other: View) -> View:
        return self._graph.constant(number, other.term.element, other.shape)

    def _negation(self, x: View) -> View | None:
        if x.number is not None:
            return self._like(-x.number, x)
        return _negated(x)

    def _addition(self, a: View, b: View) -> View | None:
        if negated := _negated(b):
            return self.apply("arith.subf", a, negated)
        if negated := _negated(a):
            return self.apply("arith.subf", b, negated)
        return None

    def _subtraction(self, a: View, b: View) -> View | None:
        opposite = self._negation(b)
        return opposite and self.apply("arith.addf", a, opposite)

    def _multiplication(self, a: View, b: View) -> View | None:
        if a != b:
            return self._scaling("arith.mulf", a, b) or self._scaling("arith.mulf", b, a)
        # A square does not depend on the sign.
        if inner := a.operands("arith.negf") or a.operands("math.absf"):
            return self.apply("arith.mulf", inner[0], inner[0])
        if turned := self._turned(a):
            return self.apply("arith.mulf", turned, turned)
        return None

    def _division(self, a: View, b: View) -> View | None:
        if a.number is not None and b.number and not a.term.dtype.is_narrow:
            return self._like(a.number / b.number, a)
        return self._scaling("arith.divf", a, b)

    def _power(self, base: View, exponent: View) -> View | None:
        return self.apply("arith.mulf", base, base) if exponent.number == 2 else None

    def _scaling(self, name: str, x: View, factor: View) -> View | None:
        """Returns x times or over `factor` if that is x, -x or a mean, or if a sign can move to the constant."""
        if factor.number in (1, -1):
            return x if factor.number == 1 else self.apply("arith.negf", x)
        if factor.number is not None and (negated := _negated(x)):
            return self.apply(name, negated, self._like(-factor.number, x))
        if not (last := self._ratio(name, factor)):
            return None
        total, ratio = self.unscaled(x)
        if total.term.name != "red.reduce" or total.term.attribute("kind") != SUM.name:
            return None
        count = product(total.term.operands[0].shape[dim] for dim in dict(total.term.attributes)["axes"])
        if not ratio.times(last).is_one_over(count, total.term.dtype):
            return None
        divisor = self._extents.count(count, total.term.element).broadcast((), total.shape)
        return self._graph.elementwise("arith.divf", [total, divisor])

    def _ratio(self, name: str, factor: View) -> Ratio | None:
        """Returns what the op `name` with this second operand multiplies by, if that is a ratio."""
        origin = factor.term.origin
        if not factor.term.is_scalar or factor.term.dtype.is_narrow:
            return None
        ratio = Ratio(factor.number) if factor.number is not None else origin and ratio_of(self._function, origin)
        return ratio.inverse() if ratio and name == "arith.divf" else ratio

    def unscaled(self, value: View) -> tuple[View, Ratio]:
        """Returns x and a ratio whose product is `value`, taking off as many factors as it can."""
        ratio = Ratio(1)
        for _ in range(_MAX_SCALINGS):
            name = value.term.name
            operands = value.operands(name) if name in ("arith.mulf", "arith.divf") else ()
            if not operands or not (factor := self._ratio(name, operands[1])):
                break
            value, ratio = operands[0], ratio.times(factor)
        return value, ratio

    def _turned(self, difference: View) -> View | None:
        """Returns x - c for a difference c - x, where c varies along fewer axes than x."""
        operands = difference.operands("arith.subf")
        if operands and len(operands[0].varying) < len(operands[1].varying) and operands[0].number is None:
            return self.apply("arith.subf", operands[1], operands[0])
        return None

    def _exponential(self, exponent: View) -> View | None:
        """Writes -(c - x) as x - c, also under constant factors. They differ in the sign of 0, which exp ignores."""
        value, is_negated, factors = exponent, False, []
        for _ in range(_MAX_SCALINGS):
            name = value.term.name
            if negated := _negated(value):
                value, is_negated = negated, not is_negated
            elif name in ("arith.mulf", "arith.divf") and (operands := value.operands(name))[1].number is not None:
                value = operands[0]
                factors.append((name, abs(operands[1].number)))
                is_negated ^= math.copysign(1, operands[1].number) < 0
            else:
                break
        if not is_negated or (turned := self._turned(value)) is None:
            return None
        for name, number in reversed(factors):
            turned = self.apply(name, turned, self._like(number, turned))
        return self._graph.elementwise("math.exp", [turned])


def _negated(value: View) -> View | None:
    """Returns x if `value` is -x."""
    return next(iter(value.operands("arith.negf")), None)


def _goes_first(a: View, b: View) -> bool:
    """Whether `a` comes before `b` among commutative operands: larger tensors first, and constants last.

    Later passes rewrite what follows a reduction, so two such values are told apart only by their arguments. The order
    is then the same when a pipeline is run again on its own output.
    """

    def rank(view: View) -> tuple[object, ...]:
        term = view.term
        name = "" if not term.depth else term.name
        size = -len(view.varying), term.is_scalar, view.number is not None
        return *size, term.arguments, term.depth is None, term.depth or 0, name, view.varying

    return rank(a) < rank(b)
