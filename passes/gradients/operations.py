"""The objects through which the derivative of a reduction, a scan or a move reads its op and builds new maths."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from mlir import ir
from redsched.passes.canonical.expressions import Expression, TermBuilder
from redsched.passes.canonical.terms import Term, View
from redsched.passes.gradients.sums import Gradient

from redsched.dialect.builder import Builder, add_function, as_helper
from redsched.dialect.definition import ops_with
from redsched.dialect.ops.record import Trait
from redsched.dialect.reductions import ARGMAX, ARGMIN, CUSTOM, MAX, MIN, SUM, Reduction
from redsched.dialect.reductions.groups import SET
from redsched.dialect.shapes.extents import ONE, ZERO, Extent, product, replaced
from redsched.dialect.shapes.numbering import Shapes
from redsched.dialect.syntax import FLAG
from redsched.dtypes import float64, int64

_MOST_COMPARED = 8
_REPEATABLE = ops_with(Trait.REPEATS | Trait.SAME_BITS) | {"argument", "arith.constant"}


class Reducing:
    """A reduction that is being differentiated. Its operands and results are repeated to the shape of its input."""

    def __init__(self, builder: TermBuilder, term: Term, later_orders: int) -> None:
        self._builder, self._axes = builder, term.attribute("axes")
        self.later_orders = later_orders  # how many more times the gradient will itself be differentiated
        self.x = builder.read(term.operands[0])
        self.kept = [dim for dim in range(len(self.x.shape)) if dim not in self._axes]
        self.results = [builder.read(View.of(each).broadcast(self.kept, self.x.shape)) for each in term.siblings]
        self.parameters = [builder.read(each.broadcast(self.kept, self.x.shape)) for each in term.operands[1:]]

    @property
    def count(self) -> Expression:
        """The number of elements in each total."""
        return self._builder.size(product(self.x.shape[dim] for dim in self._axes), self.x.dtype, self.x.shape)

    def total(self, kind: Reduction, value: Expression) -> Expression:
        """Returns another reduction along the same axes."""
        return value.reduce(kind, self._axes)

    def is_at(self, position: Expression) -> Expression:
        """Returns whether each element has that position among those of its total."""
        return self._builder.positions(self.x.shape, self._axes).equals(position)

    def is_extreme(self, position: Reduction) -> Expression:
        """Returns whether each element equals the first result, which is the one that `position` finds.

        An element that another kernel computes again may differ in its last bit. So that the gradient is not lost, the
        one at that position then counts in any case.
        """
        is_equal = self.x.equals(self.results[0])
        if _is_repeatable(self.x.view.term):
            return is_equal
        return is_equal | self.is_at(self.total(position, self.x))


class Grouping(Reducing):
    """A `red.group`, for the rule of its kind. Each element sees the totals of its own group."""

    def __init__(self, builder: TermBuilder, term: Term, later_orders: int) -> None:
        self._builder, self._axes, self.later_orders = builder, (term.attribute("axis"),), later_orders
        self._ids, self._count = Expression(builder, term.operands[0]), term.shape[self._axes[0]]
        self._flags = _flags_of(term)
        self.x, self.parameters = builder.read(term.operands[2]), []
        self.results = [self.spread(Expression(builder, View.of(term)))]
        ids = self._ids.astype(int64)
        self.is_member = (ids >= 0) & (ids < builder.size(self._count, int64, ids.shape))

    def spread(self, totals: Expression) -> Expression:
        return totals.gather(self._ids, self._axes[0], ids=FLAG, **self._flags)

    def total(self, kind: Reduction, value: Expression) -> Expression:
        if kind.gives_index:
            is_best = value.equals(self.total(MAX if kind is ARGMAX else MIN, value)) | value.differs_from(value)
            return self.total(MIN, self._builder.positions(value.shape, self._axes).where(is_best, 2**62))
        return self.spread(value.grouped(kind, self._ids, self._count, self._axes[0], **self._flags))


def _flags_of(term: Term) -> dict[str, Any]:
    """Returns what an op says about its ids."""
    return {name: value for name, value in term.attributes if name in ("sorted", "few", "usual")}


class Scanning:
    """A scan that is being differentiated. Its derivative takes and gives expressions, and no `Gradient`."""

    def __init__(self, builder: TermBuilder, term: Term, later_orders: int) -> None:
        self.later_orders = later_orders  # as for `Reducing`
        (self._axis,), self._is_reversed = term.attribute("axes"), term.attribute("reverse") is not None
        self.x, self.result = builder.read(term.operands[-1]), builder.read(View.of(term.siblings[-1]))
        self._starts = self._ends = None
        if term.attribute("restarts"):
            self._starts = Expression(builder, term.operands[0]).differs_from(0)
            following = builder.positions(self.x.shape, [self._axis]) + (-1 if self._is_reversed else 1)
            self._ends = self._starts.gather(following, self._axis, ids=FLAG)

    def scan(self, kind: Reduction, value: Expression) -> Expression:
        """Returns another scan along the same axis, in the same direction."""
        return value.scan(kind, self._axis, self._is_reversed, self._starts)

    def scan_back(self, kind: Reduction, value: Expression) -> Expression:
        return value.scan(kind, self._axis, not self._is_reversed, self._ends)

    def sum_back_to(self, is_start: Expression, value: Expression) -> Expression:
        """Returns the sum from each element on, in the direction of the scan, up to the next start."""
        builder, wide = value.builder, value.astype(float64)
        run = builder.number(1, int64, value.shape).where(is_start).scan(SUM, self._axis, self._is_reversed)
        run = run.astype(float64)
        attributes = {"kind": CUSTOM, "axes": (self._axis,), "reverse": None if self._is_reversed else FLAG}
        module, element = builder.function.op.parent, wide.view.term.element
        attributes["combine"] = as_helper(add_function(module, [element] * 4, _sum_by_key), "sum_by_key")
        attributes["identity"] = as_helper(add_function(module, [], _no_key), "no_key")
        operands = run.view, wide.view
        _, sums = builder.graph.add("red.scan", operands, tuple(attributes.items()), value.shape, [element] * 2)
        return Expression(builder, sums).astype(value.dtype)


def _sum_by_key(key: ir.Value, total: ir.Value, next_key: ir.Value, next_total: ir.Value) -> list[ir.Value]:
    """The combiner that adds up the runs of equal keys. A negative key is that of the identity."""
    build = Builder()
    zero = build.number(0, float64)
    is_empty = build.compare("olt", next_key, zero)
    goes_on = build.apply("arith.ori", is_empty, build.compare("oeq", key, next_key))
    last_key = build.select(is_empty, key, next_key)
    return [last_key, build.apply("arith.addf", build.select(goes_on, total, zero), next_total)]


def _no_key() -> list[ir.Value]:
    return [Builder().number(each, float64) for each in (-1, 0)]


def _is_repeatable(term: Term) -> bool:
    seen, pending = set[Term](), [term]
    while pending:
        if (each := pending.pop()) not in seen and each.is_float and not each.is_scalar:
            seen.add(each)
            pending += (view.term for view in each.operands)
    return all(each.name in _REPEATABLE for each in seen)


class Moving:
    """An op that moves elements. Each method takes the gradient of its result back to where the elements came from."""

    def __init__(self, builder: TermBuilder, shapes: Shapes, term: Term) -> None:
        self._builder, self._shapes, self._term = builder, shapes, term
        self.operands = [Expression(builder, view) for view in term.operands]
        self._source, self._axis = term.operands[0].shape, term.attribute("axis")

    def at_result(self, gradient: Gradient) -> Gradient:
        """Returns the gradient of the input of an op that picks one element of each line. Equal ones share it."""
        x, (axis,) = self.operands[0], self._term.attribute("axes")
        kept = [dim for dim in range(len(x.shape)) if dim != axis]
        result = Expression(self._builder, View.of(self._term).broadcast(kept, x.shape))
        is_picked = x.equals(result)
        if not _is_repeatable(x.view.term):  # as for a maximum, the nearest counts in any case
            distance = (x - result).apply("math.absf").where(~is_picked)
            is_picked |= self._builder.positions(x.shape, [axis]).equals(distance.reduce(ARGMIN, [axis]))
        return (gradient.broadcast(kept, x.shape) / x.like(1).where(is_picked).reduce(SUM, [axis])).where(is_picked)

    def product(self, a: Expression, b: Expression) -> Gradient:
        """Returns a product of the same precision as this one, as a gradient."""
        return Gradient.of(a.product(b, **({"tf32": FLAG} if self._term.attribute("tf32") else {})))

    def reshaped(self, gradient: Gradient) -> Gradient:
        return Gradient.of(gradient.value().reshape(self._source))

    def parts(self, gradient: Gradient) -> list[Gradient]:
        """Returns the slices of the gradient that belong to the operands of a concatenation."""
        whole, parts = gradient.value(), []
        for start, operand in zip((ZERO, self._source[self._axis]), self.operands):
            length = operand.shape[self._axis]
            if self._axis not in whole.varying:
                parts.append(whole.broadcast(range(len(operand.shape)), operand.shape))
                continue
            operands = [whole.view]
            if start.symbols or length.symbols:
                operands += map(self._builder.extents.index, (start if start.symbols else ZERO, length))
            part = self._builder.op("red.slice", operands, operand.shape, axis=self._axis, start=start.static or 0)
            parts.append(part)
        return [Gradient.of(part) for part in parts]

    def padded(self, gradient: Gradient) -> Gradient:
        """Returns the gradient of a slice, with zeros on both sides. Joining them keeps loads wide."""
        builder, term, axis = self._builder, self._term, self._axis
        whole, length, start = self._source[axis], term.shape[axis], term.attribute("start")
        is_fixed = len(term.operands) == 1 or term.operands[1].number == 0
        is_open = whole.symbols or length.symbols
        rest = self._shapes.elements_after(term.origin) if is_open else whole.factor - length.factor - start
        if not is_fixed or rest is None or (start and rest and length.symbols) or length == ZERO:
            first = builder.number(start, int64, self._source)
            for offset in self.operands[1:2]:
                first += offset.broadcast((), self._source).cast("arith.index_cast", int64)
            return self._from_places(gradient, builder.positions(self._source, [axis]) - first, 1)
        value = gradient.value()
        if start:
            zeros = builder.number(0, value.dtype, replaced(self._source, axis, Extent(start)))
            shape = replaced(self._source, axis, Extent(start + length.factor)) if rest else self._source
            value = builder.op("red.concat", [zeros.view, value.view], shape, axis=axis)
        if rest:
            zeros = builder.number(0, value.dtype, replaced(self._source, axis, Extent(rest)))
            value = builder.op("red.concat", [value.view, zeros.view], self._source, axis=axis)
        return Gradient.of(value)

    def _from_places(self, gradient: Gradient, distance: Expression, step: int) -> Gradient:
        """Gives each element the gradient at `distance / step` along the axis, or 0 if there is no such place."""
        length, shape = gradient.shape[self._axis], self._source
        if length == ZERO:
            return Gradient(self._builder, shape, gradient.dtype)
        place = distance if step == 1 else distance / step
        exists = (place >= 0) & (place < self._builder.size(length, int64, shape))
        exists = exists if abs(step) == 1 else exists & (place * step).equals(distance)
        return Gradient.of(gradient.value().gather(place.where(exists), self._axis)).where(exists)

    def scattered(self, gradient: Gradient) -> Gradient:
        """Returns the gradient of a gather's source: a sum by the indices.

        If those are few, each element of the source compares its position with them.
        """
        builder, axis, shape = self._builder, self._axis, self._source
        if self._term.attribute("ids"):
            return self._summed_by(self.operands[1], gradient)
        index, same = self.operands[1].astype(int64), range(len(shape))
        positions, width = builder.positions(shape, [axis]), builder.size(shape[axis], int64, shape)
        if index.shape[axis] != ONE and (line := _as_line(index, axis)):
            step, first = line[0], line[1].broadcast(same, shape)
            count, start = index.shape[axis].static, first.view.number
            may_wrap = start is None or start < 0 or (step < 0 and (count is None or start + step * (count - 1) < 0))
            targets = [positions, positions - width] if may_wrap else [positions]
            return functools.reduce(operator.add, (self._from_places(gradient, each - first, step) for each in targets))
        index = index.where(index >= 0, index + width.broadcast(same, index.shape))
        if (product(index.shape[dim] for dim in self._sharing(index)).static or math.inf) > _MOST_COMPARED:
            return self._summed_by(index, gradient)
        if index.shape[axis] == ONE:
            return gradient.broadcast(same, shape).where(positions.equals(index.broadcast(same, shape)))
        pairs, last = (*shape, index.shape[axis]), len(shape)  # every position, with every index
        moved = [last if dim == axis else dim for dim in same]
        matches = positions.broadcast(same, pairs).equals(index.broadcast(moved, pairs))
        total = gradient.broadcast(moved, pairs).where(matches).summed(frozenset([last]))
        return total.broadcast([*same, None], shape)

    def _sharing(self, index: Expression) -> list[int]:
        """Returns the dimensions along which the indices of a gather point into one line of its source."""
        return sorted((index.varying - self.operands[0].varying) | {self._axis})

    def _summed_by(self, ids: Expression, gradient: Gradient) -> Gradient:
        """Where the source is repeated for many lines of indices, the first of them gets the gradients of all."""
        builder, axis, shape, values = self._builder, self._axis, self._source, gradient.value()
        sharing, flags = self._sharing(ids), _flags_of(self._term)
        if sharing == [axis]:
            return Gradient.of(values.grouped(SUM, ids, shape[axis], axis, **flags))
        dims = [axis if dim == sharing[0] else dim for dim in range(len(shape)) if dim not in sharing[1:]]
        total = values.merged(sharing).grouped(SUM, ids.merged(sharing), shape[axis], sharing[0])
        summed = Gradient.of(total.broadcast(dims, shape))
        for dim in (dim for dim in sharing if dim != axis):
            summed = summed.where(builder.positions(shape, [dim]).equals(0))
        return summed

    def unscattered(self, gradient: Gradient) -> list[Gradient | None]:
        """Returns the gradients of a scatter's operands. Elements that tie for a maximum or a minimum share theirs."""
        term, axis, flags = self._term, self._axis, _flags_of(self._term)
        dims, kind = term.attribute("across") or (axis,), term.attribute("kind")
        base, index, values = map(self._builder.read, term.operands[:3])
        base, whole, count = (
            base.merged(dims),
            gradient.value().merged(dims),
            product(self._source[dim] for dim in dims),
        )
        is_inside = (index >= 0) & (index.astype(int64) < self._builder.size(count, int64, index.shape))

        def picked(value: Expression) -> Expression:
            return value.gather(index, axis, ids=FLAG, **flags)

        if kind == SUM.name:
            return [gradient, None, Gradient.of(picked(whole)).where(is_inside)]
        if kind == SET:
            positions = self._builder.positions(index.shape, [axis])
            is_kept = is_inside & picked(positions.grouped(MAX, index, count, axis, **flags)).equals(positions)
            rest = gradient.value().scatter(
                SET, index, picked(whole).like(0), axis, across=term.attribute("across"), **flags
            )
            return [Gradient.of(rest), None, Gradient.of(picked(whole)).where(is_kept)]
        result = self._builder.read(View.of(term)).merged(dims)
        stays, wins = base.equals(result), self._builder.read(values.astype(term.dtype).view).equals(picked(result))
        share = whole / (
            base.like(1).where(stays) + values.like(1).where(wins).grouped(SUM, index, count, axis, **flags)
        )
        of_base = share.where(stays).split(dims, self._source)
        return [Gradient.of(of_base), None, Gradient.of(picked(share)).where(wins & is_inside)]


def _as_line(index: Expression, axis: int) -> tuple[int, Expression] | None:
    """Returns the step and the first value of indices that are evenly spaced along the axis."""
    term = index.view.term
    if term.name == "red.iota" and index.varying == {axis}:
        return 1, index.like(0)
    if term.name not in ("arith.addi", "arith.subi", "arith.muli"):
        return None
    a, b = index.operands(term.name)
    sign = 1
    if axis in b.varying:
        a, b, sign = b, a, -1 if term.name == "arith.subi" else 1
    if axis in b.varying or (line := _as_line(a, axis)) is None:
        return None
    step, first = line
    if term.name == "arith.muli":
        return (step * b.view.number, _folded(operator.mul, first, b)) if b.view.number else None
    if term.name == "arith.addi":
        return step, _folded(operator.add, first, b)
    return step * sign, _folded(operator.sub, *(first, b)[::sign])


def _folded(function: Callable[[Any, Any], Any], a: Expression, b: Expression) -> Expression:
    """Returns function(a, b), as a constant if both are."""
    numbers = a.view.number, b.view.number
    result: Expression = function(a, b) if None in numbers else a.like(function(*numbers))
    return result
