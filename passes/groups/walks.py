"""How a few threads walk each run, and what they read on the way."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from redsched.passes.canonical.expressions import Expression
from redsched.passes.canonical.terms import Term, View
from redsched.passes.groups.lines import Line
from redsched.passes.groups.runs import Bounds, Runs

from redsched.dialect.methods import METHOD
from redsched.dialect.ops.elementwise import ELEMENTWISE
from redsched.dialect.reductions import Reduction
from redsched.dialect.reductions.groups import VECTOR, identity_of
from redsched.dialect.shapes.extents import ONE, ZERO, Extent, replaced, without
from redsched.dtypes import DType

Totals = list[Expression]  # one for each entry of a tuple
Gap = tuple[Expression, Expression]
Reading = Callable[[Expression], Expression]
_DEEPEST = 48  # elementwise ops, through which the use of a run's own entry of a table is looked for


def combined(kind: Reduction, a: Sequence[Expression], b: Sequence[Expression]) -> Totals:
    """Returns the totals of two parts together."""
    if kind.combine:
        return a[0].builder.call(kind.combine, [*a, *b])
    return [a[0].apply(kind.combining_op(a[0].dtype), b[0])]


class Walker:
    """Makes the totals of some values over runs of one line."""

    def __init__(self, runs: Runs, kind: Reduction, values: Sequence[Expression], index: DType, are_long: bool) -> None:
        """`index` is the type of the positions, and `are_long` says whether usual runs hold several vectors."""
        self._runs, self.kind, self._values, self.index = runs, kind, values, index
        self._joins = False
        self._uses_own_entry = functools.cache(self._search)
        # A vector reaches into the runs beside its own, so it must be harmless to compute their elements.
        is_dense = runs.line.axis == len(runs.line.shape) - 1 and runs.is_in_place
        self.vector = VECTOR if are_long and is_dense and not self._may_fail() else 1

    def follows(self, walked: Mapping[Term, frozenset[Term]]) -> bool:
        """Whether the values look up only earlier totals of their own runs, and read all that those have `walked`."""
        views, seen, tables = [each.view for each in self._values], set[View](), list[Term]()
        while views:
            if (view := views.pop()) not in seen:
                seen.add(view)
                tables += [table.term] if (table := self._table_of(view)) else []
                views += view.operands(view.term.name) if view.term.name in ELEMENTWISE else ()
        terms = {view.term for view in seen if not self._uses_own_entry(view, 0)}
        return bool(tables) and all(each.name == "red.cut" and walked.get(each, {each}) <= terms for each in tables)

    def totals(
        self, bounds: Bounds, lanes: int, most: Extent, expected: int, gap: Gap | None = None, joins: bool = False
    ) -> Totals:
        """Returns the total of each run, whose elements so many lanes take in turn.

        A run has at most `most` elements to take. From the first number of `gap` on, the second number is left out.
        If it `joins` the totals that it follows, each thread finds those itself, so that its second walk hits a cache.
        """
        line, self._joins = self._runs.line, joins
        if self.vector == 1 or line.length.over(Extent(VECTOR)):
            return self._walk(bounds, lanes, most, expected, gap, self.vector)
        # The elements after the line's last whole vector are taken one by one.
        end = line.size(self._vector_count * Extent(VECTOR), bounds.start).astype(self.index)
        head, tail = (
            Bounds(bounds.start.apply(op, end), bounds.stop.apply(op, end), bounds.group)
            for op in ("arith.minsi", "arith.maxsi")
        )
        totals = self._walk(head, lanes, most, expected, gap, VECTOR)
        return combined(self.kind, totals, self._walk(tail, 1, Extent(VECTOR), 2, None, 1))

    @property
    def _vector_count(self) -> Extent:
        line = self._runs.line
        return line.length.over(Extent(VECTOR)) or line.builder.extents.quotient(line.length, VECTOR, plus=0)

    def _walk(self, bounds: Bounds, lanes: int, most: Extent, expected: int, gap: Gap | None, vector: int) -> Totals:
        line, shift = self._runs.line, vector.bit_length() - 1
        steps = most if most.symbols else Extent(max(2, math.ceil((most.factor // vector + (vector > 1)) / lanes)))

        def by_lane(value: Expression) -> Expression:
            return line.inserted(value, Extent(lanes))

        def by_step(value: Expression) -> Expression:
            return line.inserted(by_lane(value), steps, after=1)

        start, stop = bounds.start >> shift, bounds.stop - gap[1] if gap else bounds.stop
        stop = ((stop + (vector - 1)) >> shift).where(stop > bounds.start, start) if shift else stop
        first = by_lane(start)
        first += self._positions(first, line.axis + 1)
        count = (by_lane(stop) - first + (lanes - 1)) >> (lanes.bit_length() - 1)
        positions = line.inserted(first, steps, after=1)
        positions += self._positions(positions, line.axis + 2) * lanes
        if gap:
            edge, distance = (by_step(each >> shift) for each in gap)
            positions += distance.where(positions >= edge)

        if vector == 1:
            places = self._runs.source(positions)
            terms = self._read(lambda each: line.take(each, places), lambda each: by_step(self._entry(each, bounds)))
        else:
            line, count = Line(line.builder, line.axis, (*line.shape, ONE)), _widened(count, 1)
            terms = self._vectors(line, positions, bounds, by_step)
        totals = line.fold(self.kind, count.like(0), count, terms, math.ceil(expected / vector / lanes))

        shape = totals[0].shape
        axes = (line.axis + 1, line.axis + 2) if vector > 1 else (line.axis + 1,)
        if all(shape[axis] == ONE for axis in axes):
            return [each.reshape(without(shape, axes)) for each in totals]
        return line.builder.totals("red.reduce", totals, without(shape, axes), self.kind, len(totals), axes=axes)

    def _entry(self, table: Expression, bounds: Bounds) -> Expression:
        """Returns each run's own entry of a table."""
        if self._joins:
            return Expression(table.builder, *table.view.operands("red.cut"))
        return self._runs.line.take(table, bounds.group)

    def _positions(self, like: Expression, axis: int) -> Expression:
        return like.builder.positions(like.shape, [axis]).astype(self.index)

    def _vectors(self, line: Line, positions: Expression, bounds: Bounds, by_step: Reading) -> Totals:
        """Returns the aligned vectors at these positions, along a new last axis, with the identity outside each run."""
        count = self._vector_count

        def take(value: Expression) -> Expression:
            if (length := count * Extent(VECTOR)) != line.length:
                views = [value.view, *(line.builder.extents.index(each) for each in (ZERO, length) if length.symbols)]
                value = line.builder.op("red.slice", views, (*value.shape[:-1], length), axis=line.axis, start=0)
            return line.take(value.reshape((*value.shape[:-1], count, Extent(VECTOR))), _widened(positions, 1))

        terms = self._read(take, lambda table: _widened(by_step(self._entry(table, bounds)), VECTOR))
        places = _widened(positions * VECTOR - by_step(bounds.start), VECTOR)
        places += self._positions(places, len(places.shape) - 1)
        is_member = places.is_not_above(_widened(by_step(bounds.stop - bounds.start - 1), VECTOR))  # without a sign
        is_member = is_member.broadcast(range(len(places.shape)), terms[0].shape)
        if self.kind.neutral:
            neutral = [each.broadcast((), terms[0].shape) for each in line.builder.call(self.kind.neutral, [])]
        else:
            neutral = [terms[0].like(identity_of(self.kind, terms[0].dtype))]
        return [each.where(is_member, nothing) for each, nothing in zip(terms, neutral)]

    def _read(self, take: Reading, own_entry: Reading) -> Totals:
        """Returns the values at the places of a walk. What they look up by their ids is the same all along a run."""
        builder = self._runs.line.builder

        @functools.cache
        def read(view: View, depth: int) -> Expression:
            if not self._uses_own_entry(view, depth):
                return take(Expression(builder, view))
            if table := self._table_of(view):
                return own_entry(Expression(builder, table))
            term, operands = view.term, [read(each, depth + 1).view for each in view.operands(view.term.name)]
            details = {"predicate": term.attribute("predicate"), "method": term.attribute(METHOD)}
            return Expression(builder, builder.algebra.apply(term.name, *operands, element=term.element, **details))

        return [read(each.view, 0) for each in self._values]

    def _search(self, view: View, depth: int) -> bool:
        if view.term.name not in ELEMENTWISE or depth == _DEEPEST:
            return self._table_of(view) is not None
        return any(self._uses_own_entry(each, depth + 1) for each in view.operands(view.term.name))

    def _table_of(self, view: View) -> View | None:
        """Returns what a view gathers from, if that has an entry for each group and the indices are the groups' ids."""
        term, runs = view.term, self._runs
        if term.name != "red.gather" or view.dims[axis := term.attribute("axis")] != runs.line.axis:
            return None
        table, index = term.operands
        wraps = "ids" not in dict(term.attributes)
        if table.shape[axis] != runs.count or not runs.has_ids(index.broadcast(view.dims, view.shape), wraps):
            return None
        return table.broadcast(view.dims, replaced(view.shape, runs.line.axis, runs.count))

    def _may_fail(self) -> bool:
        """Whether an element of the values may be an error, apart from what they look up by their ids."""
        views, seen = [each.view for each in self._values], set[Term]()
        while views:
            if (view := views.pop()).term.name == "red.check":
                return True
            if view.term not in seen and view.term.name != "red.cut":
                seen.add(view.term)
                is_aligned = view.term.name in ELEMENTWISE and view.shape == self._values[0].shape
                operands = view.operands(view.term.name) if is_aligned else view.term.operands
                views += [each for each in operands if not (is_aligned and self._table_of(each))]
        return False


def _widened(value: Expression, extent: int) -> Expression:
    """Returns a value that is repeated along a new last axis."""
    return value.broadcast(range(len(value.shape)), (*value.shape, Extent(extent)))
