"""A gradient as a sum of products, which are multiplied out only when they must be.

Until then, what is the same all along a row can be gathered into one factor for the row, and taken out of a sum along
it. That gives the formulas that one would derive by hand: few operations for each element, and few sweeps.
"""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from redsched.passes.canonical.expressions import Expression, TermBuilder
from redsched.passes.canonical.terms import View

from redsched.dialect.ops.elementwise import INT_PREDICATES
from redsched.dialect.reductions import SUM
from redsched.dialect.shapes.extents import ONE, product
from redsched.dialect.shapes.numbering import Shape
from redsched.dtypes import DType, int64

_MOST_PRODUCTS = 4  # a longer sum is added up, so that a long chain of additions takes linear time
TIMES, OVER, MASK = "times", "over", "mask"


class ChainStep(NamedTuple):
    """A factor, a divisor, or a mask. Where a mask is false, the steps before it give 0, even if they are NaN."""

    action: str
    value: Expression


Steps = tuple[ChainStep, ...]


@dataclass(frozen=True)
class Gradient:
    """The gradient of a value of some shape, in the type that it is computed in. No products at all mean zero."""

    builder: TermBuilder
    shape: Shape
    dtype: DType
    products: tuple[tuple[float, Steps], ...] = ()  # each is a number, and the steps that follow it

    @classmethod
    def of(cls, value: Expression) -> Gradient:
        return cls(value.builder, value.shape, value.dtype, ((1.0, ()),)) * value

    def __add__(self, other: Gradient) -> Gradient:
        numbers: dict[Steps, float] = {}
        for number, steps in self.products + other.products:
            numbers[steps] = numbers.get(steps, 0.0) + number
        total = replace(self, products=tuple((number, steps) for steps, number in numbers.items()))
        return total if len(numbers) <= _MOST_PRODUCTS else total._added_up()

    def __neg__(self) -> Gradient:
        return self * -1.0

    def __sub__(self, other: Gradient) -> Gradient:
        return self + -other

    def __mul__(self, factor: Expression | float) -> Gradient:
        if isinstance(factor, Expression):
            return self._then(ChainStep(TIMES, factor)) if factor.view.number is None else self * factor.view.number
        return replace(self, products=tuple((number * factor, steps) for number, steps in self.products))

    def __truediv__(self, divisor: Expression) -> Gradient:
        number = divisor.view.number
        return self * (1 / number) if number and 1e-30 < abs(number) < 1e30 else self._then(ChainStep(OVER, divisor))

    def where(self, condition: Expression) -> Gradient:
        """Returns this where the condition holds, and 0 elsewhere."""
        return self._then(ChainStep(MASK, condition))

    def _then(self, step: ChainStep) -> Gradient:
        """Applies a step: to each product if that adds no work for each element, and otherwise to their sum."""
        is_cheap = step.value.varying < _varying(step for _, steps in self.products for step in steps) and all(
            any(step.value.varying <= each.value.varying < _varying(steps) for each in steps) or not step.value.varying
            for _, steps in self.products
        )
        source = self if is_cheap else self._added_up()
        return replace(self, products=tuple((number, (*steps, step)) for number, steps in source.products))

    def _added_up(self) -> Gradient:
        return self if len(self.products) < 2 else Gradient.of(self.value())

    def moved(self, move: Callable[[Expression], Expression], shape: Shape) -> Gradient:
        """Returns the gradient in another shape, to which `move` takes each of its factors."""
        products = [(n, tuple(ChainStep(action, move(value)) for action, value in steps)) for n, steps in self.products]
        return replace(self, shape=shape, products=tuple(products))

    def broadcast(self, dims: Sequence[int | None], shape: Shape) -> Gradient:
        return self.moved(lambda value: value.broadcast(dims, shape), shape)

    def astype(self, dtype: DType) -> Gradient:
        return self if dtype is self.dtype else Gradient.of(self.value().astype(dtype))

    def value(self) -> Expression:
        """Multiplies it out. A product that is masked is added only where its mask holds."""
        parts = [self._multiply(number, steps) for number, steps in self.products]
        total = None
        for part, mask in sorted(parts, key=lambda pair: pair[1] is not None):
            added = part if total is None else total + part
            total = added if mask is None else added.where(mask, total or 0)
        return total or self.builder.number(0, self.dtype, self.shape)

    def _multiply(self, number: float, steps: Steps) -> tuple[Expression, Expression | None]:
        """Returns a product, and the mask that is still to be applied to it. Its small factors are combined first."""
        whole = _varying(steps)
        sizes = Counter(step.value.varying for step in reversed(steps) if frozenset() < step.value.varying < whole)
        small = max(sizes, key=sizes.__getitem__, default=frozenset[int]())
        early, late = list[ChainStep](), list[ChainStep]()
        for position, step in enumerate(steps):
            reach = _varying(steps[: position + 1]) if step.action == MASK else step.value.varying
            (early if whole and reach <= small else late).append(step)
        coefficient = self.builder.number(number, self.dtype, self.shape)
        if len(early) == 1 and early[0].action != MASK and number == 1:
            late = list(steps)  # in their own order, so that products which begin alike share that work
        elif early:
            coefficient = replace(self, products=((number, tuple(early)),)).value()
        factors = [value for action, value in late if action == TIMES]
        result = functools.reduce(operator.mul, [*factors, coefficient])
        result = functools.reduce(operator.truediv, [value for action, value in late if action == OVER], result)
        masks = [value for action, value in late if action == MASK]
        return result, functools.reduce(operator.and_, masks) if masks else None

    def of_term(self, view: View) -> Gradient:
        """Turns the gradient of a view into that of its term, by summing over the axes along which it is repeated."""
        axes = frozenset(dim for dim, extent in enumerate(self.shape) if extent != ONE and dim not in view.dims)
        places = [view.dims.index(dim) if dim in view.dims else None for dim in range(len(self.shape))]
        return (self.summed(axes) if axes else self).broadcast(places, view.term.shape)

    def summed(self, axes: frozenset[int]) -> Gradient:
        """Returns the sum along `axes`, repeated to the same shape.

        Each product gets a sum of its own if that saves waiting for an earlier reduction, and so a sweep.
        """
        steps = [step for _, steps in self.products for step in steps]
        waits = any(each.view.term.depth is None and not each.varying & axes for _, each in steps)
        total, source = replace(self, products=()), self if waits else self._added_up()
        for number, each in source.products:
            total += self._product_summed(each, axes) * number
        return total

    def _product_summed(self, steps: Steps, axes: frozenset[int]) -> Gradient:
        for axis in axes:
            along = [step for step in steps if axis in step.value.varying]
            if len(along) == 1 and (index := _picked_index(along[0], axis)):  # only one element is not masked
                size = self.builder.size(self.shape[axis], int64, self.shape)
                is_inside = ChainStep(MASK, (index >= 0) & (index < size))
                return self._product_summed(tuple(is_inside if s is along[0] else s for s in steps), axes - {axis})
        # A factor that a mask along the axes may have to hide stays inside.
        masks = [n for n, step in enumerate(steps) if step.action == MASK and step.value.varying & axes]
        hidden = max(masks, default=0)
        inside = tuple(step for n, step in enumerate(steps) if n < hidden or step.value.varying & axes)
        outside = tuple(step for n, step in enumerate(steps) if not (n < hidden or step.value.varying & axes))
        terms = replace(self, products=((1.0, inside),)).value()
        if _are_deviations(terms, axes):
            return replace(self, products=())
        total = Gradient.of(terms.reduce(SUM, sorted(axes)) if axes else terms)
        return functools.reduce(Gradient._then, outside, total)


def _varying(steps: Iterable[ChainStep]) -> frozenset[int]:
    return frozenset().union(*(step.value.varying for step in steps))


def _picked_index(step: ChainStep, axis: int) -> Expression | None:
    """Returns the index i, if the step is the mask `position along the axis == i`."""
    operands = step.value.operands("arith.cmpi")
    if not operands or INT_PREDICATES[step.value.view.term.attribute("predicate")] != "eq":
        return None
    for position, index in (operands, operands[::-1]):
        if position.view.term.name == "red.iota" and position.varying == {axis} and axis not in index.varying:
            return index.astype(int64)
    return None


def _are_deviations(terms: Expression, axes: frozenset[int]) -> bool:
    """Whether the terms are x - mean(x) along these axes, so that their sum is 0."""
    if not (operands := terms.operands("arith.subf")):
        return False
    (x, mean), unscaled = operands, terms.builder.algebra.unscaled
    total, share = unscaled(mean.view)
    if total.term.name != "red.reduce":
        return False
    summand = total.term.operands[0].term
    if summand.shape != x.view.term.shape:
        return False
    summed = Expression(terms.builder, x.view._replace(term=summand))
    (core, own), (other, weight) = unscaled(x.view), unscaled(summed.view)
    count = product(terms.shape[axis] for axis in axes)
    is_mean = core == other and share.times(weight).times(own.inverse()).is_one_over(count, terms.dtype)
    return is_mean and summed.reduce(SUM, sorted(axes)).view == total
